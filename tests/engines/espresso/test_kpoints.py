import itertools

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from hypothesis import given
from hypothesis import strategies as st

from hullward.crystals.ground_states import ground_state
from hullward.crystals.symmetry import operations
from hullward.engines.espresso.kpoints import Grid, irreducible_points, k_grid

CRYSTALS = [
    *(bulk("Cu", kind, 3.6) for kind in ("sc", "fcc", "bcc", "diamond")),
    bulk("Cu", cubic=True),
    bulk("Mg"),
    Atoms("CuAu", cell=[3, 4, 5, 70, 80, 115], scaled_positions=[(0, 0, 0), (0.4, 0.3, 0.6)], pbc=True),
]


@given(st.sampled_from(CRYSTALS), st.floats(0.35, 1.2))
def test_the_grid_integrates_every_symmetric_fourier_term_within_its_reach(atoms, spacing):
    grid = k_grid(atoms, spacing)
    points = (np.indices(grid.size).reshape(3, -1).T + grid.shifted / 2) / grid.size
    vectors = np.array([v for v in itertools.product(range(-10, 11), repeat=3) if any(v)])
    vectors = vectors[np.linalg.norm(vectors @ atoms.cell, axis=1) < 2 * np.pi / spacing]
    rotations = np.unique(operations(atoms)[0], axis=0)
    sums = sum(np.cos(2 * np.pi * vectors @ rotation.T @ points.T).mean(axis=1) for rotation in rotations)
    assert np.allclose(sums, 0)


def test_an_elpasolite_gets_the_two_points_of_chadi_and_cohen():
    atoms = bulk("K", "fcc", 8.2)
    assert k_grid(atoms, 0.4) == Grid((2, 2, 2), shifted=True)
    assert k_grid(atoms, 0.4, centred=True) == Grid((3, 3, 3))
    assert len(irreducible_points(Grid((4, 4, 4)), operations(atoms)[0])) == 8


def test_vacuum_is_not_sampled():
    assert k_grid(fcc111("Al", (1, 1, 3), vacuum=6, periodic=True), 0.3).size == (8, 8, 1)


@pytest.mark.parametrize("symbol", ["O", "S"])
def test_a_molecule_needs_only_gamma(symbol):
    assert k_grid(ground_state(symbol).atoms, 0.1) == Grid((1, 1, 1))
