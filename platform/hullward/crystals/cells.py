"""Simple cells, strained cells and supercells."""

import itertools
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.geometry import minkowski_reduce
from ase.neighborlist import neighbor_list

from hullward.crystals.symmetry import conventional, standard_cell

LATTICES = ("fcc", "hcp", "bcc")


def elemental(symbol: str, lattice: str, volume: float, *, cubic: bool = False) -> Atoms:
    """fcc, bcc or ideal hcp with `volume` Å³ per atom."""
    shape: dict[str, Any] = {"covera": (8 / 3) ** 0.5} if lattice == "hcp" else {"cubic": cubic}
    atoms = bulk(symbol, lattice, a=1.0, **shape)
    return scaled(atoms, volume * len(atoms) / atoms.get_volume())


def scaled(atoms: Atoms, factor: float) -> Atoms:
    """A copy with `factor` times the volume."""
    return deformed(atoms, factor ** (1 / 3) * np.eye(3))


def deformed(atoms: Atoms, deformation: np.ndarray) -> Atoms:
    copy = atoms.copy()
    copy.set_cell(atoms.cell.array @ deformation, scale_atoms=True)
    return copy


def bond_length(atoms: Atoms) -> float:
    """The shortest distance between two atoms, in Å."""
    # Some pair is always closer than in a close packing of the same density.
    return float(neighbor_list("d", atoms, 1.13 * (atoms.get_volume() / len(atoms)) ** (1 / 3)).min())


def image_distance(cell: np.ndarray) -> float:
    """From a point to its nearest periodic image, in Å."""
    return float(np.linalg.norm(minkowski_reduce(cell)[0], axis=1).min())


def supercell(atoms: Atoms, distance: float, max_atoms: int) -> Atoms | None:
    """The smallest multiple of a primitive cell, or of its conventional one, with images `distance` Å apart.

    If none has at most `max_atoms` atoms, the one that comes nearest; None if the cell itself is too large.
    """
    options = []
    for unit in (atoms, conventional(atoms)):
        lengths = unit.cell.lengths()
        for target in itertools.chain.from_iterable(length * np.arange(1, 9) for length in lengths):
            repeats = np.ceil(target / lengths - 1e-3).astype(int)
            if (size := len(unit) * repeats.prod()) <= max_atoms:
                apart = min(distance, image_distance(repeats[:, None] * unit.cell.array))
                options.append((-round(apart, 3), size, unit, repeats))
    if not options:
        return None
    *_, unit, repeats = min(options, key=lambda option: option[:2])
    return unit.repeat(repeats)


def repeats(atoms: Atoms, size: int) -> np.ndarray:
    """(3,) copies along each vector that give about `size` atoms, and equal widths as far as possible."""
    widths = 1 / atoms.cell.reciprocal().lengths()
    counts = np.ones(3, dtype=int)
    while True:
        more = counts + (counts * widths < 1.001 * (counts * widths).min())
        if len(atoms) ** 2 * counts.prod() * more.prod() > size**2:
            return counts
        counts = more


def block(atoms: Atoms, size: int) -> Atoms:
    """About `size` atoms of the crystal, in a box as near to a cube as its standard cell allows."""
    cell = standard_cell(atoms)
    return cell.repeat(repeats(cell, size).tolist())
