"""The network against its makers' code, finite differences, and itself where it takes short cuts."""

from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress

from hullward.crystals.batches import Cells
from hullward.crystals.orbits import made_symmetric
from hullward.crystals.random.filters import hard_radii
from hullward.crystals.random.generation import crystal_seeds, grow
from hullward.errors import InputError
from hullward.foundation import FoundationCalculator, load_network

NETWORKS = Path(__file__).with_name("networks")


def assert_agrees(expected, calculator):
    atoms = expected.copy()
    atoms.calc = calculator
    assert atoms.get_potential_energy() == pytest.approx(
        expected.get_potential_energy(), abs=1e-5 * len(atoms)
    )
    assert atoms.get_forces() == pytest.approx(expected.get_forces(), abs=3e-4)
    assert atoms.get_stress() == pytest.approx(expected.get_stress(), abs=2e-5)


def test_the_default_weights_give_what_their_makers_code_gives(shared, weights):
    frames = ase.io.read(shared / "foundation/conformance.extxyz", ":")
    assert len(frames) == 7
    for expected in frames:
        assert_agrees(expected, FoundationCalculator())


@pytest.mark.parametrize("name", ["normed", "plain"])
def test_the_sizes_of_the_layers_come_from_the_file(name):
    expected = ase.io.read(NETWORKS / f"{name}.extxyz")
    assert np.abs(expected.get_forces()).max() > 0.03
    assert_agrees(expected, FoundationCalculator(NETWORKS / f"{name}.nqx"))


def test_forces_and_stress_are_derivatives_of_the_energy(weights):
    atoms = Atoms("FeOLiF", [(0, 0, 0), (1.9, 0.2, 0), (2, 2.1, 0.3), (0.1, 2, 1.2)], pbc=True)
    atoms.cell = [[4, 0.2, 0], [0.1, 4.1, 0.3], [-0.4, 0, 3.1]]
    atoms.calc = FoundationCalculator()
    assert atoms.get_forces() == pytest.approx(calculate_numerical_forces(atoms, 5e-3), abs=3e-3)
    assert atoms.get_stress() == pytest.approx(calculate_numerical_stress(atoms, 2e-3), abs=3e-4)


def test_symmetry_changes_no_result_in_any_space_group():
    network, radii = load_network(NETWORKS / "normed.nqx"), hard_radii(["Al", "O"])
    formulas = [
        (("Al", n), ("O", m))
        for n, m in [(1, 1), (2, 4), (3, 6), (6, 6), (4, 4), (4, 8), (9, 9), (8, 12), (8, 24), (16, 32)]
    ]
    seeds = {seed.group: seed for seed in crystal_seeds(formulas)}
    assert len(seeds) == 230
    pairs = []
    for seed in seeds.values():
        atoms = grow(seed, radii, 4.0, 0)
        atoms.rotate(seed.group, (1, 2, 3), rotate_cell=True)
        atoms.set_cell(atoms.cell.array.round(6))
        atoms.positions = atoms.positions.round(6)
        pairs.append(made_symmetric(atoms))
        assert np.abs(pairs[-1][0].positions - atoms.positions).max() < 1e-4
    cells = Cells.of([atoms for atoms, _ in pairs])
    assert np.mean([len(found.rotations) for _, found in pairs]) > 10
    whole = network.evaluate(cells)
    short = network.evaluate(cells._replace(symmetries=[found for _, found in pairs]), threads=2)
    for name, tolerance in ("energies", 2e-5), ("forces", 1e-4), ("virials", 2e-3), ("nearest", 1e-9):
        assert getattr(short, name) == pytest.approx(getattr(whole, name), abs=tolerance, rel=1e-4), name


def test_threads_and_batches_change_no_result():
    network = load_network(NETWORKS / "plain.nqx")
    large, lone = bulk("AlO", "rocksalt", 4.2).repeat(5), Atoms("Cu")
    large.rattle(0.1)
    frames = [lone, large, molecule("O2"), bulk("Cu")]
    together = network.evaluate(Cells.of(frames), threads=3)
    alone = [network.evaluate(Cells.of([atoms])) for atoms in frames]
    for found, parts in zip(together, zip(*alone, strict=True), strict=True):
        assert found == pytest.approx(np.concatenate(parts), abs=2e-4, rel=1e-5)


def test_the_energy_has_no_step_at_the_cutoff(weights):
    def dimer(distance):
        atoms = Atoms("CsF", [(0, 0, 0), (distance, 0, 0)], calculator=FoundationCalculator())
        return atoms.get_potential_energy(), atoms.get_forces()[0, 0]

    assert dimer(5.999) == pytest.approx(dimer(6.001), abs=1e-5)
    assert dimer(3.0)[0] < dimer(6.001)[0] - 1


def test_unknown_elements_and_atoms_in_one_place_are_refused(weights):
    with pytest.raises(InputError, match="not trained on Po, Ra"):
        Atoms("RaPoO", np.eye(3) * 2, calculator=FoundationCalculator()).get_forces()
    with pytest.raises(InputError, match="same place"):
        Atoms("O2", calculator=FoundationCalculator()).get_forces()
