"""Which atoms of a crystal are equivalent, for potentials that compute each orbit only once."""

from dataclasses import dataclass

import numpy as np
from ase import Atoms

from hullward.crystals.symmetry import operations
from hullward.lanes import kernel

MAX_ATOMS = 400
"""In a larger cell, finding the symmetry takes longer than it is likely to save."""


@dataclass(frozen=True, eq=False)
class Operations:
    """A structure's symmetry. It stays true while the structure moves in a symmetric way.

    Attributes:
        rotations: (n_operations, 3, 3) Cartesian, the identity first.
        images: (n_operations, n_atoms) the atom onto which each operation takes each atom.
    """

    rotations: np.ndarray
    images: np.ndarray


def made_symmetric(atoms: Atoms, change_cell: bool = True) -> tuple[Atoms, Operations]:
    """A copy that has, to rounding, the symmetry that `atoms` has within spglib's tolerance.

    Without `change_cell`, only the operations that the cell has exactly are kept.
    """
    atoms, count = atoms.copy(), len(atoms)
    if count > MAX_ATOMS or atoms.constraints or not atoms.pbc.all():
        return atoms, Operations(np.eye(3)[None], np.arange(count)[None])
    rotations, translations = operations(atoms)
    cell = atoms.cell.array
    metrics = rotations.mT @ (cell @ cell.T) @ rotations
    if change_cell:
        # The least stretch that gives the cell the mean of these metrics.
        inverse = np.linalg.inv(cell)
        squares, axes = np.linalg.eigh(inverse @ metrics.mean(axis=0) @ inverse.T)
        symmetric = cell @ (axes * np.sqrt(squares)) @ axes.T
    else:
        exact = np.abs(metrics - cell @ cell.T).max(axis=(1, 2)) < 1e-11 * np.abs(metrics).max()
        rotations, translations, symmetric = rotations[exact], translations[exact], cell
    fractional = atoms.positions @ np.linalg.inv(cell)
    images, misses = np.empty((len(rotations), count), np.int64), np.empty((len(rotations), count, 3))
    _match(fractional @ rotations.mT + translations[:, None], fractional, atoms.numbers, cell, images, misses)
    # The translations are no more exact than the positions: each is that which moves the atoms least.
    misses -= misses.mean(axis=1, keepdims=True)
    np.add.at(fractional, images, misses / len(rotations))
    atoms.cell, atoms.positions = symmetric, fractional @ symmetric
    first = np.argsort((rotations != np.eye(3)).any(axis=(1, 2)), kind="stable")
    return atoms, Operations(symmetric.T @ rotations[first] @ np.linalg.inv(symmetric.T), images[first])


@kernel
def _match(
    moved: np.ndarray,
    sites: np.ndarray,
    kinds: np.ndarray,
    cell: np.ndarray,
    images: np.ndarray,
    misses: np.ndarray,
) -> None:
    """For each `moved` atom, the nearest site of its kind, and by how much it misses that, in fractions."""
    for operation in range(len(moved)):
        for atom in range(len(sites)):
            least = np.inf
            for site in range(len(sites)):
                if kinds[site] != kinds[atom]:
                    continue
                a = moved[operation, atom, 0] - sites[site, 0]
                b = moved[operation, atom, 1] - sites[site, 1]
                c = moved[operation, atom, 2] - sites[site, 2]
                a, b, c, squared = a - np.rint(a), b - np.rint(b), c - np.rint(c), 0.0
                for axis in range(3):
                    squared += (a * cell[0, axis] + b * cell[1, axis] + c * cell[2, axis]) ** 2
                if squared < least:
                    least, images[operation, atom] = squared, site
                    misses[operation, atom, 0], misses[operation, atom, 1], misses[operation, atom, 2] = (
                        a,
                        b,
                        c,
                    )
                    if squared < 1e-4:
                        break
