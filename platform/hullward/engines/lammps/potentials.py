"""The pair style and the elements of a potential's files. LAMMPS itself reads the rest."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ase.data import atomic_masses, chemical_symbols

from hullward.crystals.formulas import ATOMIC_NUMBERS
from hullward.errors import InputError

MAX_BYTES = 1 << 30
# By the end of the file's name, as in LAMMPS's own collection. The first that fits is taken.
_STYLES = {
    ".fs": "eam/fs",
    ".alloy": "eam/alloy",
    ".setfl": "eam/alloy",
    ".adp": "adp",
    ".cdeam": "eam/cd",
    ".eam.he": "eam/he",
    ".yace": "pace",
    ".ace": "pace",
    ".snapcoeff": "snap",
    ".tersoff": "tersoff",
    ".tersoff.zbl": "tersoff/zbl",
    ".tersoff.mod": "tersoff/mod",
    ".tersoff.modc": "tersoff/mod/c",
    ".sw": "sw",
    ".vashishta": "vashishta",
    ".meam.spline": "meam/spline",
}
_SETFL = ("eam/alloy", "eam/fs", "adp")
_LIBRARY_FIELDS = 19  # per element
_NUMBER, _MASS, _COHESIVE_ENERGY = 3, 4, 11  # their places among them
_LABEL = re.compile(r"[A-Za-z][\w()+.-]*")


class Files(NamedTuple):
    """A pair style, and for each of the potential's types its label in the files and its element."""

    style: str
    labels: list[str]
    elements: list[str]


def read_text(file: str) -> str:
    """The bytes as LAMMPS sees them: only a line feed ends a line."""
    if Path(file).stat().st_size > MAX_BYTES:
        raise InputError(f"{file} is larger than {MAX_BYTES >> 30} GiB, so it is no potential")
    return Path(file).read_bytes().decode("latin-1")


def describe(files: Sequence[str], style: str | None, order: Sequence[str]) -> Files | None:
    """What LAMMPS must be told about the files; None if they are of no kind that is known here.

    A given `style` is taken as it is. `order` names the types, where the files leave a choice.
    """
    texts = [read_text(file) for file in files]
    named = next((style for end, style in _STYLES.items() if files[0].lower().endswith(end)), None)
    if len(files) == 1 and (found := _setfl(texts[0], named)):
        # Of two types for one element, the first is used: the one asked for, or else the one with its symbol.
        asked = set(order) - set(ATOMIC_NUMBERS)
        types = sorted(
            zip(found.labels, found.elements, strict=True),
            key=lambda pair: (pair[0] not in asked, pair[0] != pair[1]),
        )
        labels, elements = map(list, zip(*types, strict=True))
        return Files(style or found.style, labels, elements)
    if (style or named) in _SETFL:
        raise InputError(f"{files[0]} is not an {style or named} potential: its header names no elements")
    if style in ("eam", None) and all(symbols := [_funcfl_element(text) for text in texts]):
        return Files("eam", symbols, symbols)
    if len(files) == 2 and (style or named or "meam") == "meam":
        return _meam(texts[0], texts[1], files, order)
    if not (style := style or named):
        return None
    labels = _mentioned_elements(texts[0])
    if not set(order) <= set(labels):
        labels = list(order)
    if not labels:
        raise InputError(f"{files[0]} names no element. Give its names for them as the option `order`")
    return Files(style, labels, [element_of(label) for label in labels])


def element_of(label: str, number: float = 0, mass: float = 0) -> str:
    """The element behind a label such as `AlS`, `nmFe` or `CU`, told apart by its atomic number or mass."""
    if label in ATOMIC_NUMBERS:
        return label
    if _LABEL.fullmatch(label) and number in range(1, 100) and abs(atomic_masses[int(number)] - mass) < 0.5:
        return chemical_symbols[int(number)]
    symbols = [start for start in (label[:2].capitalize(), label[:1].upper()) if start in ATOMIC_NUMBERS]
    if not _LABEL.fullmatch(label) or not symbols:
        raise InputError(f"the name {label[:20]!r} in a potential does not start with an element's symbol")

    def misfit(symbol: str) -> tuple[bool, float, bool]:
        z = ATOMIC_NUMBERS[symbol]
        return z != number, abs(atomic_masses[z] - mass) if mass else 0, not label.startswith(symbol)

    return min(symbols, key=misfit)


def _setfl(text: str, named: str | None) -> Files | None:
    """The EAM and ADP formats share a header, and differ in their number of tables.

    LAMMPS stops reading once it has the tables of the style it was told, so a wrong one goes unnoticed.
    """
    try:
        *_, names, grid, tables = text.split("\n", 5)
        count, *labels = names.partition("#")[0].split()
        n, n_rho, n_r = int(count), int(grid.split()[0]), int(grid.split()[2])
    except (ValueError, IndexError):
        return None
    if len(labels) != n or not all(map(_LABEL.fullmatch, labels)):
        return None
    words, pairs = re.sub(r"#.*", "", tables).split(), n * (n + 1) // 2
    alloy = n * (4 + n_rho + n_r) + pairs * n_r
    sizes = {"eam/alloy": alloy, "eam/fs": alloy + n * (n - 1) * n_r, "adp": alloy + 2 * pairs * n_r}
    fitting = [style for style, size in sizes.items() if -2 * n <= len(words) - size < n_r / 2]
    keeps_name = named and (named in fitting or named not in _SETFL or not fitting)
    style = named if named and keeps_name else next(iter(fitting), "eam/alloy")
    # The variant for helium has one more number here: the highest density.
    if "eam/fs" in fitting and re.fullmatch(r"(\s*[-+.\deE]+(?=\s|$)){6}\s*", grid):
        style = "eam/he"
    block, elements = 4 + n_rho + n_r * (n if style in ("eam/fs", "eam/he") else 1), []
    for index, label in enumerate(labels):
        hints = []
        with contextlib.suppress(ValueError):
            hints = [float(word) for word in words[index * block : index * block + 2]]
        elements.append(element_of(label, *hints))
    return Files(style, labels, elements)


def _funcfl_element(text: str) -> str:
    """The element of a single-element EAM file; empty if the text is none."""
    try:
        _, element, grid, _ = text.split("\n", 3)
        number, sizes = int(element.split()[0]), [float(word) for word in grid.split()[:5]]
    except (ValueError, IndexError):
        return ""
    return chemical_symbols[number] if len(sizes) == 5 and 0 < number < len(chemical_symbols) else ""


def _mentioned_elements(text: str) -> list[str]:
    """The symbols on ACE's line of elements, or else all that stand alone outside comments."""
    line = re.search(r"(?m)^elements\s*[:=].*", text)
    words = re.split(r"""[\s,=\[\]'"]+""", line[0] if line else re.sub(r"#.*", "", text))
    return [word for word in dict.fromkeys(words) if word in ATOMIC_NUMBERS]


def _library(text: str) -> dict[str, list[float]]:
    """A MEAM library's entries by label. As in LAMMPS, one ends with the line that completes it."""
    entries: dict[str, list[float]] = {}
    words: list[str] = []
    for line in text.split("\n"):
        words += line.partition("#")[0].replace("'", " ").split()
        if len(words) >= _LIBRARY_FIELDS:
            # A heading that is not marked as a comment is an entry that nobody asks for.
            with contextlib.suppress(ValueError):
                if _LABEL.fullmatch(words[0]):
                    entries.setdefault(words[0], [0, 0, *map(float, words[2 : _COHESIVE_ENERGY + 1])])
            words = []
    return entries


def _meam(library: str, parameters: str, files: Sequence[str], order: Sequence[str]) -> Files:
    """A parameter file numbers its elements without naming them, and a wrong order would go unnoticed."""
    entries, parameters = _library(library), re.sub(r"#.*", "", parameters)
    if not entries:
        raise InputError(
            f"{files[0]} is not a MEAM library. The library comes first, then the parameter file"
        )

    def element(label: str) -> str:
        return element_of(label, entries[label][_NUMBER], entries[label][_MASS])

    def label_of(name: str) -> str:
        """An element's symbol also stands for its only entry."""
        alike = [label for label in entries if label.startswith(name) and element(label) == name]
        return alike[0] if name not in entries and len(alike) == 1 else name

    numbered = max(map(int, re.findall(r"[(,]\s*(\d+)\s*(?=[,)])", parameters)), default=1)
    labels = [label_of(name) for name in order] or list(entries)
    advice = "Name them in that file's order with the option `order`, as in Al,Mg"
    if len(labels) != numbered or not set(labels) <= set(entries):
        raise InputError(
            f"{files[1]} numbers {numbered} elements among {', '.join(sorted(entries))}. {advice}"
        )
    for number, energy in re.findall(r"Ec\(\s*(\d+)\s*,\s*\1\s*\)\s*=\s*([\d.]+)", parameters):
        if abs(float(energy) - entries[label := labels[int(number) - 1]][_COHESIVE_ENERGY]) > 0.05:
            raise InputError(
                f"element {number} of {files[1]} is not {label}: its cohesive energy differs. {advice}"
            )
    return Files("meam", labels, [element(label) for label in labels])
