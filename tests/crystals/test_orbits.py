"""The quick search for symmetry, against spglib."""

import numpy as np
import pytest
from ase.build import bulk, make_supercell

from hullward.crystals.orbits import made_symmetric, smallest_cell, space_group_of
from hullward.crystals.random.filters import hard_radii
from hullward.crystals.random.generation import crystal_seeds, grow
from hullward.crystals.symmetry import RELAXED, symmetry


def test_it_finds_spglibs_groups_in_skewed_and_noisy_cells():
    formulas = [(("Al", n), ("O", m)) for n, m in [(1, 1), (2, 4), (3, 6), (6, 6), (4, 8), (8, 24), (16, 32)]]
    seeds = {seed.group: seed for seed in crystal_seeds(formulas)}
    groups = set()
    for seed in seeds.values():
        atoms = grow(seed, hard_radii(["Al", "O"]), 4.0, 0)
        atoms.set_cell(np.array([[1, 2, 0], [0, 1, 0], [-3, 1, 1]]) @ atoms.cell.array)
        atoms.rattle(1e-5)
        expected = symmetry(atoms, 1e-3)
        assert space_group_of(atoms, 1e-3) == (expected.number, expected.international)
        exact, found = made_symmetric(atoms, 1e-3)
        assert len(found.rotations) == len(expected.rotations)
        assert np.abs(exact.positions - atoms.positions).max() < 1e-4
        groups.add(expected.number)
    assert len(groups) > 140


@pytest.mark.parametrize("noise", [0.004, 0.008, 0.012])
def test_the_operations_hold_exactly_where_the_tolerance_is_marginal(noise):
    for seed in range(10):
        atoms = make_supercell(bulk("NaCl", "rocksalt", 5.6), [[2, 0, 0], [0, 1, 1], [0, -1, 1]])
        atoms.rattle(noise, seed=seed)
        exact, found = made_symmetric(atoms, RELAXED)
        gaps = exact.positions @ found.rotations.mT - exact.positions[found.images]
        fractions = (gaps - gaps[:, :1]) @ np.linalg.inv(exact.cell.array)
        assert fractions == pytest.approx(fractions.round(), abs=1e-8)


def test_a_supercell_has_the_group_and_the_primitive_cell_of_its_crystal():
    atoms = make_supercell(bulk("ZnO", "wurtzite", 3.25, c=5.2, u=0.38), [[2, 1, 0], [0, 3, 1], [-1, 0, 1]])
    assert space_group_of(atoms) == (186, "P6_3mc")
    assert sorted(smallest_cell(atoms)[0].cell.lengths()) == pytest.approx([3.25, 3.25, 5.2])


def test_opposite_moments_lower_the_symmetry():
    atoms = bulk("Cr", cubic=True)
    assert len(made_symmetric(atoms)[1].rotations) == 96
    atoms.set_initial_magnetic_moments([1, -1])
    assert len(made_symmetric(atoms)[1].rotations) == 48
