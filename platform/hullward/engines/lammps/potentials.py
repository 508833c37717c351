"""What LAMMPS must be told about an EAM or MEAM potential's files."""

import re
from collections.abc import Sequence
from pathlib import Path

from ase.data import chemical_symbols

from hullward.crystals.formulas import ATOMIC_NUMBERS
from hullward.errors import InputError

_STYLES = {".fs": "eam/fs", ".alloy": "eam/alloy", ".setfl": "eam/alloy", ".eam": "eam", ".adp": "adp"}
STYLES = {*_STYLES.values(), "meam"}
_LIBRARY_FIELDS = 19  # per element
_COHESIVE_ENERGY = 11  # its place among them


def pair_style(files: Sequence[str]) -> str:
    """The style that the names of the files imply."""
    if len(files) == 2:
        return "meam"
    if len(files) != 1 or Path(files[0]).suffix.lower() not in _STYLES:
        raise InputError(
            f"give one potential file ending in {', '.join(_STYLES)}, or MEAM's library and parameter file "
            "in that order. For another name, add --set pair_style=eam/alloy or the like"
        )
    return _STYLES[Path(files[0]).suffix.lower()]


def potential_elements(style: str, files: Sequence[str], order: Sequence[str] = ()) -> list[str]:
    """The elements that a potential covers, in the order of its own numbering."""
    if style not in STYLES or len(files) != 1 + (style == "meam"):
        raise InputError(
            f"the pair styles are {', '.join(sorted(STYLES))}; meam takes two files, the others one"
        )
    texts = [Path(file).read_text("latin-1") for file in files]
    if style == "meam":
        return _meam_elements(texts[0], texts[1], files, order)
    lines = texts[0].split("\n", 4)
    try:
        words = [chemical_symbols[int(lines[1].split()[0])]] if style == "eam" else lines[3].split()[1:]
    except (IndexError, ValueError):
        words = []
    if not words or not set(words) <= set(ATOMIC_NUMBERS):
        raise InputError(f"{files[0]} is not an {style} potential: its header names no elements")
    return words


def _meam_elements(library: str, parameters: str, files: Sequence[str], order: Sequence[str]) -> list[str]:
    """A parameter file numbers its elements without naming them, and a wrong order would go unnoticed."""
    library, parameters = (re.sub(r"#.*", "", text) for text in (library, parameters))
    words = library.replace("'", " ").split()
    entries = [words[start : start + _LIBRARY_FIELDS] for start in range(0, len(words), _LIBRARY_FIELDS)]
    try:
        cohesive = {entry[0]: float(entry[_COHESIVE_ENERGY]) for entry in reversed(entries)}
    except (IndexError, ValueError):
        cohesive = {}
    if (
        not cohesive
        or len(words) % _LIBRARY_FIELDS
        or not all(s[0].isalpha() for s in cohesive)
        or "=" in library
    ):
        raise InputError(
            f"{files[0]} is not a MEAM library. The library comes first, then the parameter file"
        )
    numbered = max(map(int, re.findall(r"[(,]\s*(\d+)\s*(?=[,)])", parameters)), default=1)
    elements = list(order) or list(dict.fromkeys(entry[0] for entry in entries))
    advice = "Name them in that file's order, as in --set order=Al,Mg"
    if len(elements) != numbered or not set(elements) <= set(cohesive):
        raise InputError(
            f"{files[1]} numbers {numbered} elements among {', '.join(sorted(cohesive))}. {advice}"
        )
    for number, energy in re.findall(r"Ec\(\s*(\d+)\s*,\s*\1\s*\)\s*=\s*([\d.]+)", parameters):
        if abs(float(energy) - cohesive[symbol := elements[int(number) - 1]]) > 0.05:
            raise InputError(
                f"element {number} of {files[1]} is not {symbol}: its cohesive energy differs. {advice}"
            )
    return elements
