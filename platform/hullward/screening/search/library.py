"""Known crystal structures as frames for other elements, and their names.

The library is pymatgen's copy of the AFLOW prototypes (Mehl et al., Comput. Mater. Sci. 136, S1 (2017)).
"""

import gzip
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import metadata
from typing import NamedTuple

import numpy as np
from ase import Atoms

from hullward.crystals.orbits import smallest_cell, space_group_of
from hullward.screening.search.forms import Counts

_MOST_FILLINGS = 4096


class Frame(NamedTuple):
    """A primitive cell, the orbit (n_atoms,) that each atom is in, and the structure's name if it has one."""

    atoms: Atoms
    orbits: np.ndarray
    name: str = ""

    @classmethod
    def of(cls, atoms: Atoms, name: str = "") -> "Frame":
        crystal, found = smallest_cell(atoms)
        return cls(crystal, np.unique(found.images.min(axis=0), return_inverse=True)[1], name)


@cache
def library() -> list[Frame]:
    # Importing pymatgen's own loader would take seconds.
    path = next(f for f in metadata.files("pymatgen") or () if f.name == "aflow_prototypes.json.gz")
    frames = []
    for entry in json.loads(gzip.decompress(path.read_binary())):
        sites, tags = entry["snl"]["sites"], entry["tags"]
        atoms = Atoms(
            [site["species"][0]["element"] for site in sites], cell=entry["snl"]["lattice"]["matrix"]
        )
        atoms.set_scaled_positions([site["abc"] for site in sites])
        atoms.pbc = True
        # Some are filed under a mere letter, as "alpha".
        mineral = "" if re.fullmatch("[a-z]*", tags["mineral"]) else tags["mineral"]
        report = "" if tags["strukturbericht"] == "None" else tags["strukturbericht"].replace("_", "")
        known = ", ".join(filter(None, [mineral, report]))
        frames.append(Frame.of(atoms, f"{known} ({tags['aflow']})" if known else tags["aflow"]))
    return frames


def fillings(frame: Frame, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """Ways to put a composition on a frame: each atom's element (n, n_atoms), and which are substitutions.

    A substitution gives one new element to each old one. The other ways give one to each orbit, so that
    α-manganese's frame also makes Mg17Al12.
    """
    present = np.flatnonzero(counts)
    old = np.unique(frame.atoms.numbers, return_inverse=True)[1]
    groups = frame.orbits if len(present) ** (int(frame.orbits.max()) + 1) <= _MOST_FILLINGS else old
    choices, totals = _choices(tuple(np.bincount(groups).tolist()), len(present))
    filled = choices[(totals * sum(counts) == np.array(counts)[present] * len(old)).all(axis=1)][:, groups]
    like_first = (filled == filled[:, np.unique(old, return_index=True)[1][old]]).all(axis=1)
    return present[filled], like_first & (old.max() + 1 == len(present))


@cache
def _choices(sizes: tuple[int, ...], elements: int) -> tuple[np.ndarray, np.ndarray]:
    """Every choice of an element for each group of atoms, and the atoms that each element then has."""
    ways = (
        itertools.product(range(elements), repeat=len(sizes))
        if elements ** len(sizes) <= _MOST_FILLINGS
        else ()
    )
    choices = np.array(list(ways), np.int8).reshape(-1, len(sizes))
    return choices, np.array(sizes) @ (choices[:, :, None] == np.arange(elements))


def _pattern(frame: Frame) -> tuple[int, tuple[tuple[int, ...], ...]]:
    """The space group, and for each element the sizes of its orbits."""
    sizes = defaultdict(list)
    for (number, _), size in Counter(zip(frame.atoms.numbers, frame.orbits, strict=True)).items():
        sizes[number].append(size)
    return space_group_of(frame.atoms)[0], tuple(sorted(tuple(sorted(own)) for own in sizes.values()))


def prototype_names(crystals: Iterable[Atoms], more: Sequence[Frame] = ()) -> list[str]:
    """For each crystal, the name of the known structure that it is with other elements; or an empty text."""
    from pymatgen.core import Structure
    from pymatgen.core.structure_matcher import StructureMatcher

    def matches(*pair: Atoms) -> bool:
        first, second = (Structure(a.cell.array, a.numbers, a.get_scaled_positions()) for a in pair)
        return bool(StructureMatcher(primitive_cell=False).fit_anonymous(first, second))

    def name(frame: Frame) -> str:
        alike = [f for f in (*library(), *more) if f.name and len(f.atoms) == len(frame.atoms)]
        pattern = _pattern(frame)
        return next((f.name for f in alike if patterns(f) == pattern and matches(frame.atoms, f.atoms)), "")

    known: dict[int, tuple] = {}

    def patterns(frame: Frame) -> tuple:
        if id(frame) not in known:
            known[id(frame)] = _pattern(frame)
        return known[id(frame)]

    return [name(Frame.of(atoms)) for atoms in crystals]
