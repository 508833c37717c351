"""Near pairs of atoms in a periodic cell of any shape."""

from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce
from scipy.spatial import cKDTree

_FEW = 50  # atoms, up to which trying all pairs is quicker than building trees


class Pairs(NamedTuple):
    """Atom indices (n,), and the vectors (n, 3) from the first to the second in Å. Each pair comes twice."""

    first: np.ndarray
    second: np.ndarray
    vectors: np.ndarray


def near_pairs(atoms: Atoms, cutoff: float) -> Pairs:
    """All pairs closer than `cutoff`. For a small cell, ASE's neighbour list takes longer than LAMMPS."""
    cell = atoms.cell.array
    inverse = np.linalg.inv(cell)
    # The cutoff as a share of the cell's least thickness.
    depth = cutoff * np.sqrt((inverse**2).sum(axis=0).max())
    if depth < 0.5 and len(atoms) <= _FEW:  # only the nearest image can be near
        fractional = atoms.positions @ inverse
        offsets = fractional - fractional[:, None]
        vectors = (offsets - offsets.round()) @ cell
        near = (vectors**2).sum(axis=2) <= cutoff**2
        np.fill_diagonal(near, False)
        first, second = near.nonzero()
        return Pairs(first, second, vectors[near])
    if depth > 2:
        cell = np.array(minkowski_reduce(cell)[0])
        inverse = np.linalg.inv(cell)
    reach = np.ceil(cutoff * np.linalg.norm(inverse, axis=0)).astype(int)
    shifts = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    home = atoms.positions @ inverse % 1 @ cell
    images = (home + (shifts @ cell)[:, None]).reshape(-1, 3)
    found = cKDTree(home).sparse_distance_matrix(
        cKDTree(images, balanced_tree=False), cutoff, output_type="ndarray"
    )
    # The unshifted copy of the cell is the middle one.
    found = found[found["j"] != found["i"] + len(shifts) // 2 * len(home)]
    return Pairs(found["i"], found["j"] % len(home), images[found["j"]] - home[found["i"]])
