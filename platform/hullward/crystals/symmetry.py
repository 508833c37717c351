"""The symmetry of a structure, and the motions that keep it."""

import warnings

import numpy as np
import spglib
from ase import Atoms
from ase.stress import full_3x3_to_voigt_6_stress, voigt_6_to_full_3x3_stress
from scipy import sparse
from scipy.linalg import orth
from scipy.spatial import cKDTree

from hullward.crystals.pairs import near_pairs

TOLERANCE = 1e-4  # Å
_LARGE = 50  # atoms

# The six symmetric strains in Voigt order, orthonormal as 3×3 matrices.
STRAINS = np.array([voigt_6_to_full_3x3_stress(row) for row in np.diag([1, 1, 1, *[0.5**0.5] * 3])])


def operations(atoms: Atoms) -> tuple[np.ndarray, np.ndarray]:
    """Rotations (n, 3, 3) and translations (n, 3) in fractional coordinates. Spins count as species."""
    traits = [atoms.numbers, atoms.get_initial_magnetic_moments().round(3)]
    if len(atoms) > _LARGE:
        traits.append(_surroundings(atoms))
    kinds = np.unique(np.column_stack(traits), axis=0, return_inverse=True)[1].ravel()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        found = spglib.get_symmetry((atoms.cell[:], atoms.get_scaled_positions(), kinds.tolist()), TOLERANCE)
    if found is None:
        return np.eye(3, dtype=int)[None], np.zeros((1, 3))
    return found["rotations"], found["translations"]


def _surroundings(atoms: Atoms) -> np.ndarray:
    """(n,) classes of atoms by how crowded they are. Equivalent atoms always share one.

    spglib tries to map one atom of the rarest kind onto each other one. Around a vacancy nearly all of them
    nearly fit, which takes a time of n³ unless the vacancy's neighbours are a kind of their own.
    """
    reach = min(1.5 * (atoms.get_volume() / len(atoms)) ** (1 / 3), 5.0)
    first, _, vectors = near_pairs(atoms, reach)
    crowding = np.bincount(first, reach - np.linalg.norm(vectors, axis=1), len(atoms))
    ordered = np.sort(crowding)
    return np.searchsorted(ordered[1:][np.diff(ordered) > 1000 * TOLERANCE], crowding, "right")


def symmetric_motions(atoms: Atoms) -> tuple[np.ndarray, sparse.csr_array]:
    """Orthonormal bases of the symmetric strains (6, s), over `STRAINS`, and displacements (3n, d)."""
    rotations, translations = operations(atoms)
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
