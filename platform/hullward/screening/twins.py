"""Which relaxed structures are one crystal."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from ase import Atoms

from hullward.crystals.pairs import near_pairs
from hullward.thermo.entries import Entry

# In eV/atom: how far apart two relaxations of one crystal may end, with one method and with two.
_SAME_METHOD, _OTHER_METHOD = 0.005, 0.1
_NEIGHBOURS = 14
_ALIKE = 0.04  # in the units of `_fingerprint`


def find_twins(entries: Sequence[Entry], load: Callable[[list[str]], Iterable[Atoms]]) -> list[int]:
    """For each entry, the index of the lowest entry that is the same crystal. That may be its own.

    `load` gives the geometries with some ids. It is asked only about formulas that occur more than once.
    """
    twins, by_formula = list(range(len(entries))), defaultdict(list)
    for index in sorted(twins, key=lambda index: entries[index].e_form):
        by_formula[entries[index].formula].append(index)
    groups = [group for group in by_formula.values() if len(group) > 1]
    geometries = iter(load([entries[index].structure for group in groups for index in group]))
    for group in groups:
        found = _within_formula([entries[index] for index in group], [next(geometries) for _ in group])
        for index, first in zip(group, found, strict=True):
            twins[index] = group[first]
    return twins


def _within_formula(entries: Sequence[Entry], frames: Sequence[Atoms]) -> list[int]:
    """The entries rise in energy. Only pairs alike in energy and in neighbours go to the slow matcher."""
    prints, energies = np.array(list(map(_fingerprint, frames))), np.array([e.e_form for e in entries])
    sources = np.unique([entry.source for entry in entries], return_inverse=True)[1]
    twins = np.arange(len(entries))
    for index, entry in enumerate(entries):
        near = np.arange(energies.searchsorted(entry.e_form - _OTHER_METHOD), index)
        near = near[twins[near] == near]
        near = near[(sources[near] != sources[index]) | (entry.e_form - energies[near] <= _SAME_METHOD)]
        near = near[np.abs(prints[near] - prints[index]).max(axis=1) < _ALIKE]
        twins[index] = next((other for other in near if _match(frames[other], frames[index])), index)
    return list(twins.tolist())


def _fingerprint(atoms: Atoms) -> np.ndarray:
    """The logarithm of the spacing (V/n)^⅓, then the mean distance to each next neighbour in spacings."""
    spacing = (atoms.get_volume() / len(atoms)) ** (1 / 3)
    first, _, vectors = near_pairs(atoms, 2 * spacing)
    distances = np.linalg.norm(vectors, axis=1) / spacing
    order = np.lexsort((distances, first))
    first, distances = first[order], distances[order]
    place = np.arange(len(first)) - first.searchsorted(first)
    table, kept = np.full((len(atoms), _NEIGHBOURS), 2.0), place < _NEIGHBOURS
    table[first[kept], place[kept]] = distances[kept]
    return np.append(np.log(spacing), table.mean(axis=0))


def _match(first: Atoms, second: Atoms) -> bool:
    from pymatgen.core import Structure

    if first == second:
        return True
    pair = (Structure(a.cell.array, a.numbers, a.get_scaled_positions()) for a in (first, second))
    return bool(_matcher().fit(*pair))


@cache
def _matcher() -> Any:
    from pymatgen.core.structure_matcher import StructureMatcher

    return StructureMatcher(ltol=0.06, stol=0.1, angle_tol=3)
