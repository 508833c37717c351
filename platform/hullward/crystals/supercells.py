"""A crystal's symmetry, and supercells that are close to cubes."""

from typing import Any

import numpy as np
from ase import Atoms

from hullward.crystals import cells

TOLERANCE = 0.02  # Å: above the noise of a relaxation, below any distortion that matters


def symmetry(atoms: Atoms) -> Any:
    """spglib's data set."""
    return cells.symmetry(atoms, TOLERANCE)


def space_group(atoms: Atoms) -> int:
    return int(symmetry(atoms).number)


def conventional_cell(atoms: Atoms) -> Atoms:
    """The standard cell, with its symmetry made exact."""
    found = symmetry(atoms)
    return Atoms(found.std_types, cell=found.std_lattice, scaled_positions=found.std_positions, pbc=True)


def repeats(atoms: Atoms, size: int) -> np.ndarray:
    """(3,) copies along each vector that give about `size` atoms, and equal widths as far as possible."""
    widths = 1 / atoms.cell.reciprocal().lengths()
    counts = np.ones(3, dtype=int)
    while True:
        more = counts + (counts * widths < 1.001 * (counts * widths).min())
        if len(atoms) ** 2 * counts.prod() * more.prod() > size**2:
            return counts
        counts = more


def supercell(atoms: Atoms, size: int) -> Atoms:
    """About `size` atoms of the crystal."""
    cell = conventional_cell(atoms)
    return cell.repeat(repeats(cell, size).tolist())
