import copy
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st

from hullward.crystals.batches import Cells
from hullward.crystals.neighbours import Neighbours
from hullward.errors import InputError
from hullward.mtp import MTPCalculator, generate_basis, read_cfg, read_mtp
from hullward.mtp.grades import equations
from hullward.mtp.kernels.jacobian import design_matrix

LEVELS = range(2, 28, 2)
CASES = [f"cubic_{n:02d}" for n in LEVELS] + [
    f"{k}_{n:02d}" for k in ("multi", "noncubic") for n in LEVELS[:5]
]


@pytest.mark.parametrize("case", CASES)
def test_agrees_with_mlip_to_the_digits_of_its_files(shared, case):
    elements = ["Al", "Cu", "Ni"] if case.startswith("multi") else ["Cu"]
    calculator = MTPCalculator(shared / "mtp-conformance" / f"{case}.mtp", elements=elements)
    frames = list(read_cfg(shared / "mtp-conformance" / f"{case}.cfg", elements))
    assert len(frames) == 3
    for atoms in frames:
        assert calculator.get_potential_energy(atoms) == pytest.approx(
            atoms.get_potential_energy(), abs=2e-12
        )
        assert np.abs(calculator.get_forces(atoms) - atoms.get_forces()).max() < 5.01e-7
        assert np.abs(calculator.get_stress(atoms) - atoms.get_stress()).max() * atoms.get_volume() < 5.01e-6


def test_the_basis_has_as_many_functions_as_mlips():
    sizes = [1, 2, 5, 9, 16, 29, 52, 92, 163, 288, 500, 864, 1464]
    assert [(len(generate_basis(n)), generate_basis(n).level) for n in LEVELS] == list(
        zip(sizes, LEVELS, strict=True)
    )


@pytest.mark.parametrize("level", LEVELS)
def test_the_basis_has_each_of_mlips_functions(shared, random_potential, level):
    ours = random_potential(level, ("Cu",))
    theirs = replace(
        ours, basis=read_mtp(shared / "mtp-conformance" / f"cubic_{level:02d}.mtp", ["Cu"]).basis
    )
    atoms = bulk("Cu") * 2
    atoms.rattle(0.3, seed=0)
    cells = Cells.of([atoms])
    values = [
        equations(p, Neighbours(cells, p.cutoff), cells.species(["Cu"]), "atom")[:, -len(p.basis) :]
        for p in (ours, theirs)
    ]
    ours_sorted, theirs_sorted = (v[:, np.argsort(np.abs(v).sum(axis=0))] for v in values)
    assert np.abs((ours_sorted - theirs_sorted) / np.abs(theirs_sorted).max(axis=0)).max() < 1e-9


@pytest.mark.parametrize("level", [0, 7, 28, 8.5, "8"])
def test_other_levels_are_refused(level):
    with pytest.raises(InputError, match="even number from 2 to 26"):
        generate_basis(level)


@pytest.mark.parametrize("level", [2, 12, 24])
def test_forces_and_stress_match_finite_differences(random_potential, triclinic, level):
    triclinic.calc = MTPCalculator(random_potential(level))
    forces, stress = triclinic.get_forces(), triclinic.get_stress()
    assert np.abs(forces - calculate_numerical_forces(triclinic, 1e-5)).max() < 1e-6 * np.abs(forces).max()
    assert np.abs(stress - calculate_numerical_stress(triclinic, 1e-6)).max() < 1e-6 * np.abs(stress).max()
    assert triclinic.get_potential_energies().sum() == pytest.approx(triclinic.get_potential_energy())


@pytest.mark.parametrize(("level", "elements"), [(2, ("Al", "Cu")), (16, ("Al", "Ni", "Cu"))])
def test_the_design_matrix_matches_finite_differences(random_potential, triclinic, level, elements):
    potential = random_potential(level, elements)
    large = triclinic * (3, 2, 2)
    large.rattle(0.05, seed=1)
    frames = [bulk("Al"), triclinic, large, Atoms("Cu", cell=[3, 3, 3])]
    cells = Cells.of(frames)

    def predictions(**changes):
        energies, forces, stresses = zip(*replace(potential, **changes).predict(frames), strict=True)
        return np.concatenate(
            [energies, (stresses * cells.volumes[:, None]).ravel(), np.vstack(forces).ravel()]
        )

    matrix = design_matrix(potential.model, cells, cells.species(elements), radial=True)
    linear = np.concatenate([potential.species_energies, potential.linear])
    np.testing.assert_allclose(matrix[:, : len(linear)] @ linear, predictions(), atol=1e-10)
    step = np.random.default_rng(0).normal(0, 1e-5, potential.radial.shape)
    change = (predictions(radial=potential.radial + step) - predictions(radial=potential.radial - step)) / 2
    expected = matrix[:, len(linear) :] @ step.ravel() * potential.scaling
    np.testing.assert_allclose(expected, change, atol=1e-6 * np.abs(change).max())


@given(seed=st.integers(0, 10**6), pbc=st.tuples(*[st.booleans()] * 3), size=st.integers(1, 12))
def test_neighbours_are_those_of_ase(seed, pbc, size):
    rng = np.random.default_rng(seed)
    cell = np.diag(rng.uniform(2, 12, 3)) @ (np.eye(3) + rng.uniform(-0.3, 0.3, (3, 3)))
    atoms = Atoms(f"Cu{size}", scaled_positions=rng.uniform(-1, 2, (size, 3)), cell=cell, pbc=pbc)
    neighbours = Neighbours(Cells.of([bulk("Al"), atoms]), 4.5)
    (shard,), points = neighbours.shards, neighbours.points
    centres, others, distances = neighbor_list("ijd", atoms, 4.5)
    for i in range(size):
        found = shard.listed[shard.ends[i + 1] : shard.ends[i + 2]]
        lengths = np.linalg.norm(points.positions[found] - points.positions[points.home[i + 1]], axis=1)
        expected = (100 * others + distances)[centres == i]
        np.testing.assert_allclose(np.sort(100 * (points.atom[found] - 1) + lengths), np.sort(expected))


def test_a_badly_skewed_cell_gives_the_same_crystal(random_potential, triclinic):
    skewed = triclinic.copy()
    skewed.cell = np.array([[1, 0, 0], [310, 1, 0], [-97, 45, 1]]) @ triclinic.cell.array
    plain, other = random_potential(12).predict([triclinic, skewed])
    for a, b in zip(plain, other, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8)
    assert len(Neighbours(Cells.of([skewed]), 5.0).points.atom) < 300


def test_batches_threads_and_supercells_agree(random_potential, triclinic):
    potential = random_potential(12)
    (single,) = potential.predict([triclinic])
    *_, last = potential.predict([bulk("Al"), triclinic] * 500, threads=3)
    np.testing.assert_allclose(last.forces, single.forces, atol=1e-12)
    large = triclinic * (4, 4, 5)
    large.calc = MTPCalculator(potential, threads=3)
    assert large.get_potential_energy() == pytest.approx(80 * single.energy)
    np.testing.assert_allclose(large.get_forces(), np.tile(single.forces, (80, 1)), atol=1e-10)
    np.testing.assert_allclose(large.get_stress(), single.stress, atol=1e-10)


def test_slabs_and_molecules_need_no_vacuum(random_potential):
    potential = random_potential(8)
    for atoms in (fcc111("Al", (2, 1, 3)), Atoms("AlCu", [[0, 0, 0], [0, 0, 2.4]]), Atoms("Cu")):
        boxed = atoms.copy()
        boxed.center(vacuum=6, axis=np.flatnonzero(~atoms.pbc))
        boxed.pbc = True
        energies = [MTPCalculator(potential).get_potential_energy(a) for a in (atoms, boxed)]
        assert energies[0] == pytest.approx(energies[1], abs=1e-11)
    assert energies[0] == potential.species_energies[1]


def test_only_a_structure_with_three_cell_vectors_has_a_stress(random_potential):
    cells = [None, [5, 5, 0], [9, 9, 9]]
    frames = [Atoms("AlCu", [(0, 0, 0), (0, 0, 2.4)], cell=cell) for cell in cells]
    found = random_potential(8).predict(frames)
    assert [np.isfinite(prediction.stress).all() for prediction in found] == [False, False, True]


def test_a_reused_list_misses_no_pair(random_potential, triclinic):
    potential, rng, atoms = random_potential(8), np.random.default_rng(0), triclinic * 2
    atoms.calc = MTPCalculator(potential)
    for step in range(80):
        atoms.positions += rng.normal(0, 0.03, (len(atoms), 3))
        if step > 30:
            atoms.set_cell(atoms.cell @ (0.997 * np.eye(3) + rng.normal(0, 0.003, (3, 3))), scale_atoms=True)
        if step == 50:
            atoms.symbols[0] = "Cu"
        np.testing.assert_allclose(atoms.get_forces(), next(potential.predict([atoms])).forces, atol=1e-10)
    assert 3 < atoms.calc.list_builds < 30


def test_the_calculator_works_with_the_rest_of_ase(random_potential, triclinic, tmp_path):
    triclinic.calc = calculator = MTPCalculator(random_potential(8))
    energy = triclinic.get_potential_energy()
    ase.io.write(tmp_path / "a.traj", triclinic)
    assert ase.io.read(tmp_path / "a.traj").get_potential_energy() == energy
    calculator.calculate(bulk("Al"))
    assert triclinic.get_potential_energy() == energy
    assert copy.deepcopy(calculator).get_potential_energy(triclinic * 2) == pytest.approx(8 * energy)


def test_dynamics_conserve_energy(fitted):
    atoms = bulk("Cu", cubic=True) * 2
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.04, (32, 3)))
    atoms.calc = MTPCalculator(fitted)
    energies = [atoms.get_total_energy() for _ in VelocityVerlet(atoms, 2 * units.fs).irun(500)]
    assert np.ptp(energies) / len(atoms) < 2e-4


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (bulk("Fe"), "holds Fe, but the potential is for Al, Cu"),
        (Atoms("Cu2", cell=[4, 4, 4], pbc=True), "atom 0 of Cu2 is not finite"),
        (Atoms("Cu", [[np.nan, 0, 0]]), "not finite"),
        (Atoms("Cu", pbc=True), "has no cell"),
        (Atoms("Cu", cell=[[3, 0, 0], [0, 3, 0], [3, 3, 0]], pbc=True), "no volume"),
        (Atoms("Cu", cell=[0.01, 0.01, 0.01], pbc=True), "Lengths must be in Å"),
        (Atoms(), "no atoms"),
    ],
)
def test_bad_structures_are_refused(random_potential, atoms, message):
    with pytest.raises(InputError, match=message):
        MTPCalculator(random_potential(8)).get_potential_energy(atoms)
