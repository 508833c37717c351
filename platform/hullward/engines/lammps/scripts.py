"""A potential given as LAMMPS commands, as people keep them in a file to `include`."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ase.data import atomic_masses, chemical_symbols

from hullward.crystals.formulas import ATOMIC_NUMBERS
from hullward.engines.lammps.potentials import element_of
from hullward.errors import InputError

_KEPT = re.compile(
    r"pair_(style|coeff|modify) |kspace_(style|modify) |comm_modify |dielectric "
    r"|variable \S+ (equal|string|index) "
    r"|units (metal|real)$|atom_style charge$|set type \S+ charge \S+$|fix \S+ all (qeq|acks2)/"
)
# These change no energy, or say what the engine sets anyway.
_DROPPED = re.compile(
    r"(mass|neighbor|neigh_modify|timestep|thermo(_style|_modify)?|min_style|min_modify|atom_modify) "
    r"|atom_style atomic$|newton on$|dimension 3$|boundary p p p$"
)


class Script(NamedTuple):
    """The commands with each file replaced by its `link`, those files, and the element of each type."""

    commands: list[str]
    files: list[str]
    elements: list[str]


def link(index: int, file: str) -> str:
    """The name under which LAMMPS sees a file. It keeps the user's names out of the command language."""
    # Some styles choose their reader by the file's ending.
    return f"potential{index}{re.sub(r'[^.a-z]', '', Path(file).suffix.lower())}"


def is_script(text: str) -> bool:
    return bool(re.search(r"(?m)^[ \t]*pair_style\s", text))


def parse_script(text: str, where: str, folders: Sequence[Path], order: Sequence[str]) -> Script:
    """`where` is for messages. Files are looked for in `folders`, and then where LAMMPS keeps its own."""
    folders = [*folders, *map(Path, filter(None, os.environ.get("LAMMPS_POTENTIALS", "").split(os.pathsep)))]
    files: list[str] = []
    commands, masses, named = [], {}, []

    def linked(word: str, before: str) -> str:
        key, equals, name = word.rpartition("=") if word.startswith("load_from=") else ("", "", word)
        if name in ATOMIC_NUMBERS or not re.search(r"[A-Za-z]", name):
            return word
        for path in (folder / name for folder in folders):
            if os.path.isfile(path) or (before == "dir" and os.path.isdir(path)):  # noqa: PTH112, PTH113
                files.append(str(path.resolve()))
                return key + equals + link(len(files) - 1, files[-1])
        return word

    for line in re.sub(r"&[ \t\r]*\n", " ", text).splitlines():
        try:
            words = shlex.split(line, comments=True)
        except ValueError as error:
            raise InputError(f"{where}: {error} in {line[:80]!r}") from None
        plain = " ".join(words)
        if words[:1] == ["mass"] and len(words) == 3:
            masses[words[1]] = words[2]
        if not words or _DROPPED.match(plain):
            continue
        if not _KEPT.match(plain):
            raise InputError(
                f"{where}: {plain[:80]!r} does not define a potential in metal or real units. Keep only the "
                "lines for pair_style, pair_coeff and the like"
            )
        words[2:] = map(linked, words[2:], words[1:])
        if words[:3] == ["pair_coeff", "*", "*"]:
            last = max(
                (i for i, word in enumerate(words) if word.startswith("potential")), default=len(words)
            )
            named.append(words[last + 1 :])
        commands.append(" ".join(f'"{word}"' if re.search(r"[\s#]", word) else word for word in words))
    return Script(commands, files, _elements(where, order, named, masses))


def _elements(where: str, order: Sequence[str], named: list[list[str]], masses: dict[str, str]) -> list[str]:
    """From the names that end `pair_coeff` lines; else from the `order` given; else from the masses."""
    lists = [names for names in named if names and all(n == "NULL" or n in ATOMIC_NUMBERS for n in names)]
    stated = [next((name for name in names if name != "NULL"), "") for names in zip(*lists, strict=False)]
    given = [element_of(name) for name in order]
    if (
        given
        and stated
        and (len(given) != len(stated) or any(s not in ("", g) for g, s in zip(given, stated, strict=True)))
    ):
        raise InputError(
            f"{where} has the types {', '.join(s or 'NULL' for s in stated)}, not {', '.join(given)}"
        )
    weighed = [_element_weighing(masses.get(str(number), "")) for number in range(1, len(masses) + 1)]
    for elements in (given, stated, weighed):
        if elements and all(elements):
            if len(set(elements)) < len(elements):
                raise InputError(
                    f"{where} has two types for one element, which a structure cannot tell apart"
                )
            return elements
    raise InputError(
        f"{where} only numbers its types. Name their elements with the option `order`, as in Al,Mg"
    )


def _element_weighing(mass: str) -> str:
    """The one element with this mass, or nothing."""
    value = float(mass) if re.fullmatch(r"\d+\.?\d*", mass) else -1
    near = [chemical_symbols[z] for z in range(1, 95) if abs(atomic_masses[z] - value) < 0.02]
    return near[0] if len(near) == 1 else ""
