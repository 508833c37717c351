"""The strains and displacements that keep a structure's symmetry, and its fixed atoms in place."""

import numpy as np
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from scipy import sparse
from scipy.linalg import orth
from scipy.spatial import cKDTree

from hullward.crystals.forces import free_directions
from hullward.crystals.symmetry import operations

# The six symmetric strains in Voigt order, orthonormal as 3×3 matrices.
STRAINS = np.array([voigt_6_to_full_3x3_stress(row) for row in np.diag([1, 1, 1, *[0.5**0.5] * 3])])


def _allowed_operations(atoms: Atoms, fixed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The operations that also keep the boundaries, and the directions in which each atom is free."""
    if not atoms.pbc.all():
        return np.eye(3, dtype=int)[None], np.zeros((1, 3))
    rotations, translations = operations(atoms, fixed @ [1, 2, 4])
    keep = np.ones(len(rotations), bool)
    for held in np.unique(fixed, axis=0) if fixed.any() else ():
        keep &= ~rotations[:, held][:, :, ~held].any(axis=(1, 2))
    return rotations[keep], translations[keep]


def symmetric_motions(atoms: Atoms, fixed: np.ndarray | None = None) -> tuple[np.ndarray, sparse.csr_array]:
    """Orthonormal bases of the symmetric strains (6, s), over `STRAINS`, and displacements (3n, d).

    `fixed` (n, 3) says which fractional coordinates are held.
    """
    fixed = np.zeros((len(atoms), 3), bool) if fixed is None else fixed
    rotations, translations = _allowed_operations(atoms, fixed)
    lattice = atoms.cell[:].T
    cartesian = lattice @ rotations @ np.linalg.inv(lattice)
    turned = np.einsum("oab,sbc,odc->sad", cartesian, STRAINS, cartesian, optimize=True) / len(cartesian)
    strains = orth(np.einsum("sad,tad->ts", turned, STRAINS), rcond=1e-2)

    fractional = atoms.get_scaled_positions()
    sites = cKDTree(fractional % 1, boxsize=1)
    blocks, orbits = [], []
    seen = np.zeros(len(atoms), bool)
    for atom in range(len(atoms)):
        if seen[atom]:
            continue
        images = sites.query(rotations @ fractional[atom] + translations)[1]
        seen[images] = True
        orbit, places = np.unique(images, return_inverse=True)
        # Averaging a move of this atom over the group leaves the part that its site allows.
        moves = np.zeros((len(orbit), 3, 3))
        np.add.at(moves, places, cartesian / np.sum(images == atom))
        if fixed[atom].any():
            moves = moves @ free_directions(fixed[atom, None], atoms.cell.array)
        vectors, weights, _ = np.linalg.svd(moves.reshape(-1, 3), full_matrices=False)
        blocks.append(vectors[:, weights > 0.1])
        orbits.append(orbit)
    by_orbit = sparse.block_diag([sparse.coo_array(blocks[0]), *blocks[1:]], "coo")
    rows = (3 * np.concatenate(orbits)[:, None] + np.arange(3)).ravel()[by_orbit.row]
    return strains, sparse.csr_array(
        (by_orbit.data, (rows, by_orbit.col)), (3 * len(atoms), by_orbit.shape[1])
    )


def on_strains(stress: np.ndarray) -> np.ndarray:
    """A Voigt stress (6,) as components along `STRAINS`."""
    return np.einsum("sab,ab->s", STRAINS, voigt_6_to_full_3x3_stress(stress))


def as_voigt(components: np.ndarray) -> np.ndarray:
    """The inverse of `on_strains`."""
    return full_3x3_to_voigt_6_stress(np.tensordot(components, STRAINS, 1))
