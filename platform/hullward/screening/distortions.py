"""The distortions that a prototype's crystals are likely to undergo, and the lowest form among them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.build import make_supercell

from hullward.crystals.prototypes.prototype import Prototype
from hullward.screening.search.distortions import distorted
from hullward.screening.search.relaxers import End, Relaxer
from hullward.screening.search.starts import resized

LOWER = 1e-3
"""In eV/atom: a form with less symmetry must gain this much to count as another."""

_TILTING = ("elpasolite", "perovskite")
# In units of the distance between octahedra: the cells in which neighbours can tilt against each other.
_ROCKSALT, _ROOT_TWO = ((1, 1, 0), (1, 0, 1), (0, 1, 1)), ((1, 1, 0), (-1, 1, 0), (0, 0, 2))


class Distortion(NamedTuple):
    """`start` distorts a relaxed ideal cell. It is tried if those before it gained `after` eV/atom."""

    start: Callable[[Atoms], Atoms]
    after: float = 0.0


def reach(prototype: Prototype) -> float:
    """In eV/atom: an ideal cell further above the hull is not distorted.

    Tilts lower measured perovskites by up to 0.4. A cell that lies higher falls apart into another structure.
    """
    return 0.5 if prototype.name in _TILTING else 0.2


def likely_distortions(prototype: Prototype) -> list[Distortion]:
    """The cheap ones first. All fillings get the same, so that a model can learn their gain."""
    if prototype.name not in _TILTING:
        shaken = [Distortion(partial(_shaken, seed=seed)) for seed in range(3)]
        return [Distortion(partial(_stretched, ratio=1.3)), *shaken]
    tilts = [
        Distortion(partial(_tilted, cell=_ROCKSALT, against=(0, 0, 0.2))),  # a⁰a⁰c⁻, as in SrTiO3
        Distortion(partial(_tilted, cell=_ROCKSALT, against=0.15)),  # a⁻a⁻a⁻, as in LaAlO3
        # a⁻a⁻c⁺, as in GdFeO3 and cryolite
        Distortion(partial(_tilted, cell=_ROOT_TWO, against=(0.16, 0.16, 0), along=0.16), LOWER),
        Distortion(partial(_tilted, cell=_ROCKSALT, against=0.2, polar=0.05), 0.03),  # as in LiNbO3
    ]
    if prototype.name == "elpasolite":
        return tilts
    polar = [partial(_tilted, cell=np.eye(3), polar=shift) for shift in ((0, 0, 0.08), 0.04)]  # as in PbTiO3
    return [*map(Distortion, polar), *tilts]


def lowest_forms(prototype: Prototype, ideals: Sequence[End], relaxer: Relaxer) -> list[End]:
    """For each relaxed ideal cell, the lowest end of the likely distortions; or itself, if none is lower."""
    best = list(ideals)

    def level(end: End) -> float:
        return end.energy / len(end.atoms)

    for start, after in likely_distortions(prototype):
        tried = [i for i, ideal in enumerate(ideals) if level(ideal) - level(best[i]) >= after]
        starts = [start(ideals[i].atoms) for i in tried]
        for index, atoms in zip(tried, starts, strict=True):
            atoms.info["to_beat"] = level(best[index]) - LOWER
        ends = relaxer.relax(starts, lambda atoms: len(atoms) * atoms.info["to_beat"])
        for index, end in zip(tried, ends, strict=True):
            if end and level(end) < level(best[index]) - LOWER:
                best[index] = end
    return best


def _tilted(
    cubic: Atoms,
    cell: Sequence[Sequence[int]] | np.ndarray,
    against: float | Sequence[float] = 0.0,
    along: float = 0.0,
    polar: float | Sequence[float] = 0.0,
) -> Atoms:
    """A perovskite or an elpasolite with tilted octahedra.

    Args:
        cell: The new cell, in distances between octahedra.
        against: The angles (radians) about x, y and z by which each octahedron turns against all neighbours.
        along: The angle about z by which it turns with those above and below it.
        polar: The shift of the cations between the octahedra along x, y and z, in the units of `cell`.
    """
    spacing = (cubic.get_volume() * 5 / len(cubic)) ** (1 / 3)
    matrix = np.rint(np.array(cell) * spacing @ np.linalg.inv(cubic.cell.array)).astype(int)
    atoms = make_supercell(cubic, matrix, wrap=False)
    # The second atom of both prototypes is the centre of an octahedron.
    places = (atoms.positions - cubic.positions[1]) / spacing
    centres = np.rint(places)
    arms = np.sign(places - centres) * (np.abs(places - centres) > 0.1) / 2
    corner, between = (np.count_nonzero(arms, axis=1)[:, None] == n for n in (1, 3))
    angles = np.broadcast_to(against, 3)
    turns = (-1.0) ** centres.sum(axis=1, keepdims=True) * angles
    turns[:, 2] += (-1.0) ** centres[:, :2].sum(axis=1) * along
    atoms.positions += spacing * (corner * np.cross(turns, arms) + between * np.asarray(polar))
    # The cell shrinks as the octahedra turn, so that they keep their size.
    atoms.set_cell(atoms.cell.array * (1 - (angles @ angles + along**2) / 4), scale_atoms=True)
    return atoms


def _stretched(atoms: Atoms, ratio: float) -> Atoms:
    """Drawn out along z at the same volume, as many Heusler alloys are."""
    strain = np.array([1, 1, ratio]) / ratio ** (1 / 3)
    return Atoms(atoms.numbers, atoms.positions * strain, cell=atoms.cell.array * strain, pbc=True)


def _shaken(atoms: Atoms, seed: int) -> Atoms:
    return resized(distorted(atoms, max(len(atoms), min(2 * len(atoms), 20)), np.random.default_rng(seed)))
