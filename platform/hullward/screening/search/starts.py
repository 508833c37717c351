"""Fresh starts: random symmetric crystals, and their size."""

from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols, covalent_radii

from hullward.crystals.neighbours import reduced_lattice
from hullward.crystals.pairs import near_pairs
from hullward.crystals.random import wyckoff
from hullward.crystals.random.generation import Seed, grow
from hullward.crystals.random.packing import clearance
from hullward.screening.search.forms import Counts

# Inorganic crystals crowd into a few space groups.
_COMMON = {
    2, 11, 12, 14, 15, 62, 63, 71, 123, 129, 139, 140, 148, 164, 166, 189, 191, 194, 216, 221, 225, 227,
}  # fmt: skip
_FREQUENT = {
    4, 5, 8, 9, 10, 13, 19, 31, 33, 36, 38, 44, 51, 55, 57, 58, 59, 60, 61, 64, 65, 70, 72, 74, 82, 87, 88,
    107, 119, 121, 122, 127, 136, 137, 141, 146, 147, 150, 155, 156, 160, 161, 162, 167, 173, 174, 176,
    186, 187, 193, 198, 204, 205, 215, 217, 220, 223, 229,
}  # fmt: skip
_CENTRINGS = {
    (): np.eye(3),
    ((0.5, 0.5, 0.0),): [[0.5, 0.5, 0], [-0.5, 0.5, 0], [0, 0, 1]],
    ((0.0, 0.5, 0.5),): [[1, 0, 0], [0, 0.5, 0.5], [0, -0.5, 0.5]],
    ((0.5, 0.5, 0.5),): [[-0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.5, 0.5, -0.5]],
}
_MAX_ASPECT = 6.0
_CONTACT = 0.62  # of two covalent radii: no start has a closer pair
_SNUG = 0.75  # of the distances in a relaxed crystal


@cache
def _centring(group: int) -> np.ndarray:
    """The primitive cell's vectors, in terms of the conventional one's."""
    maps = wyckoff.positions(group)[0].maps
    shifts = maps[(maps[:, :, :3] == np.eye(3)).all(axis=(1, 2)), :, 3] % 1
    shifts = shifts[shifts.any(axis=1)]
    if len(shifts) == 3:
        return shifts * np.linalg.det(shifts) / abs(np.linalg.det(shifts))
    if len(shifts) == 2:
        return np.array([[2, 1, 1], [-1, 1, 1], [-1, -2, 1]]) / 3
    return np.array(_CENTRINGS[tuple(map(tuple, shifts.tolist()))])


@cache
def _multiple(group: int) -> int:
    return round(1 / abs(np.linalg.det(_centring(group))))


@cache
def holders(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """The space groups whose primitive cell can hold these sorted counts, and how often to try each."""
    groups = [g for g in wyckoff.GROUPS if wyckoff.can_hold(g, [_multiple(g) * n for n in counts])]
    weights = np.array([8.0 if g in _COMMON else 3.0 if g in _FREQUENT else 1.0 for g in groups])
    return np.array(groups), weights


def random_start(
    numbers: Iterable[int],
    counts: Counts,
    volume: float | None,
    radii: Mapping[str, float],
    rng: np.random.Generator,
) -> Atoms:
    """The primitive cell of a random symmetric crystal with these counts, at about `volume` Å³/atom."""
    groups, weights = holders(tuple(sorted(filter(None, counts))))
    group = int(rng.choice(groups, p=weights / weights.sum()))
    formula = tuple(
        (chemical_symbols[z], n * _multiple(group)) for z, n in zip(numbers, counts, strict=True) if n
    )
    whole = grow(Seed(formula, group), radii, _MAX_ASPECT, int(rng.integers(2**62)), volume)
    cell = reduced_lattice(_centring(group) @ whole.cell.array)
    sites = whole.positions @ np.linalg.inv(cell)
    gaps = sites[:, None] - sites
    first = (np.abs(gaps - np.rint(gaps)).max(axis=2) < 1e-6).argmax(axis=1) == np.arange(len(sites))
    return Atoms(whole.numbers[first], sites[first] % 1 @ cell, cell=cell, pbc=True)


def resized(atoms: Atoms, volume: float | None = None) -> Atoms:
    """A copy with `volume` Å³/atom, or with more if its atoms would then overlap."""
    cell = reduced_lattice(atoms.cell.array)
    sites = atoms.positions @ np.linalg.inv(cell)
    if volume:
        cell *= (volume * len(atoms) / atoms.cell.volume) ** (1 / 3)
    cell /= max(0.2, clearance(cell, sites, _CONTACT * covalent_radii[atoms.numbers], 0))
    return Atoms(atoms.numbers, sites @ cell, cell=cell, pbc=True)


def measured_radii(atoms: Atoms) -> dict[str, float]:
    """Hard spheres that fit a good crystal of these elements, in Å. In a salt they keep the anions apart."""
    from scipy.optimize import linprog

    numbers, kinds, counts = np.unique(atoms.numbers, return_inverse=True, return_counts=True)
    first, second, vectors = near_pairs(atoms, 5.0)
    least = np.full((len(numbers),) * 2, 5.0)
    np.minimum.at(least, (kinds[first], kinds[second]), np.linalg.norm(vectors, axis=1))
    i, j = np.triu_indices(len(numbers))
    sums = np.eye(len(numbers))[i] + np.eye(len(numbers))[j]
    radii = linprog(-counts, sums, least[i, j], bounds=(min(0.5, least.min() / 2), None)).x
    return {chemical_symbols[z]: _SNUG * float(radius) for z, radius in zip(numbers, radii, strict=True)}
