"""What every engine must do, whatever program is behind it."""

import json
import pickle
import re

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.constraints import FixAtoms
from ase.stress import voigt_6_to_full_3x3_stress
from monty.json import MontyDecoder, jsanitize
from scipy.spatial.transform import Rotation

from hullward.engines import CalculationError, load_engine, make_engine
from hullward.errors import InputError
from hullward.mtp import fit_mtp

WEIGHTS = np.array([[0.3, 0.9, 0.5], [0.9, 0.6, 0.2], [0.5, 0.2, 0.1]])


# A made-up atomic cluster expansion, with a pair term and an angular term for each element.
ACE = "\n".join(
    [
        "elements: [Al, Cu]\nE0: [-0.5, -0.7]\ndeltaSplineBins: 0.001\nembeddings:",
        *(
            f"  {i}: {{ndensity: 1, FS_parameters: [1, 1], npoti: FinnisSinclairShiftedScaled, "
            "rho_core_cutoff: 100000, drho_core_cutoff: 250}"
            for i in (0, 1)
        ),
        "bonds:",
        *(
            f"  [{i}, {j}]: {{nradmax: 1, lmax: 1, nradbasemax: 2, radbasename: ChebExpCos, "
            "radparameters: [2], radcoefficients: [[[1, 0], [0.6, 0.1]]], prehc: 9000, lambdahc: 1, "
            "rcut: 4.6, dcut: 0.01, rcut_in: 0, dcut_in: 0, inner_cutoff_type: density}"
            for i in (0, 1)
            for j in (0, 1)
        ),
        "functions:",
        *(
            f"  {i}:\n"
            + "".join(
                f"    - {{mu0: {i}, rank: 1, ndensity: 1, num_ms_combs: 1, mus: [{j}], ns: [1], ls: [0], "
                "ms_combs: [0], ctildes: [-0.9]}\n"
                for j in (0, 1)
            )
            + f"    - {{mu0: {i}, rank: 2, ndensity: 1, num_ms_combs: 3, mus: [0, 0], ns: [1, 1], "
            "ls: [1, 1], ms_combs: [-1, 1, 0, 0, 1, -1], ctildes: [-0.05, 0.05, -0.05]}"
            for i in (0, 1)
        ),
    ]
)


@pytest.fixture(scope="module")
def mtp_file(tmp_path_factory):
    rng, frames = np.random.default_rng(0), []
    for index in range(40):
        atoms = triclinic("Cu", "Al") if index % 4 == 0 else bulk("Al", a=rng.uniform(3.6, 4.5)) * (1, 1, 2)
        atoms.symbols[0] = rng.choice(["Al", "Cu"])
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.03, (3, 3))), scale_atoms=True)
        atoms.rattle(0.08, rng=rng)
        frames.append(make_engine("ase", [], calculator="emt").run(atoms).labelled())
    path = tmp_path_factory.mktemp("mtp") / "AlCu.mtp"
    fit_mtp(frames, level=8, steps=8, holdout=0).write(path)
    return path


@pytest.fixture(params=["ase", "eam", "meam", "ace", "overlay", "mtp", "foundation", "vasp", "qe"])
def case(request, tmp_path):
    """An engine, two elements that it covers, and how closely it follows its own derivatives."""
    if request.param == "ase":
        return make_engine("ase", ["Al", "Cu"], calculator="emt"), ("Cu", "Al"), 1e-3
    if request.param == "foundation":
        return request.getfixturevalue("foundation"), ("Cu", "Al"), 5e-3
    if request.param == "mtp":
        return make_engine("mtp", ["Al", "Cu"], files=request.getfixturevalue("mtp_file")), ("Cu", "Al"), 1e-3
    if request.param in ("ace", "overlay"):
        (tmp_path / "AlCu.yace").write_text(ACE)
        (tmp_path / "overlay.in").write_text(
            "pair_style hybrid/overlay pace zbl 2.5 3.0\npair_coeff * * pace AlCu.yace Cu Al\n"
            "pair_coeff 1 1 zbl 29 29\npair_coeff 1 2 zbl 29 13\npair_coeff 2 2 zbl 13 13\n"
        )
        file = tmp_path / ("AlCu.yace" if request.param == "ace" else "overlay.in")
        return make_engine("lammps", ["Al", "Cu"], files=file), ("Cu", "Al"), 1e-3
    if request.param == "vasp":
        request.getfixturevalue("fake_vasp")
        return make_engine("vasp", ["Al", "Cu"], "coarse"), ("Cu", "Al"), 1e-3
    if request.param == "qe":
        options = {"ecutwfc": 32, "ecutrho": 128, "kspacing": 1.1, "scf_tolerance": 1e-10, "smearing": 0.05}
        return make_engine("qe", ["P", "Si"], "screening", **options), ("P", "Si"), 0.05
    folder = request.getfixturevalue("shared") / "potentials"
    names = ["Al-Mg.eam.fs"] if request.param == "eam" else ["MgAlCa.library.meam", "AlCaMg.meam"]
    return make_engine("lammps", ["Al", "Mg"], files=[folder / name for name in names]), ("Al", "Mg"), 1e-3


def crystal(element):
    return bulk(element, "diamond", 5.7) if element == "Si" else bulk(element, "fcc", 4.3)


def triclinic(first, second):
    """Left-handed, turned at random, with its elements out of order and an atom outside the cell."""
    cell = np.array([[0.3, 3.9, 0.2], [3.7, 0.1, -0.3], [0.7, -0.5, 3.4]])
    positions = [(0.02, 0, -1), (0.52, 0.45, 0.1), (0.1, 0.55, 0.57)]
    turned = Rotation.random(random_state=0).apply(cell)
    return Atoms([first, second, first], cell=turned, scaled_positions=positions, pbc=True)


def test_forces_and_stress_are_derivatives_of_the_energy(case):
    engine, elements, tolerance = case
    atoms = triclinic(*elements)
    result = engine.static(atoms)
    assert result.atoms == atoms == triclinic(*elements)
    assert result.program

    # Each component of the stress has a weight of its own, and none cancels another.
    stress = voigt_6_to_full_3x3_stress(result.stress)
    strains = WEIGHTS * np.sign(stress)
    moves = np.random.default_rng(0).normal(size=(3, 3))

    def energy(move, strain):
        changed = atoms.copy()
        changed.positions += move * moves
        changed.set_cell(atoms.cell @ (np.eye(3) + strain * strains), scale_atoms=True)
        return engine.static(changed).energy

    step = 2e-3 if tolerance < 0.01 else 1e-2
    by_force = -np.sum(result.forces * moves)
    by_stress = np.sum(stress * strains) * atoms.get_volume()
    assert min(abs(by_force), abs(by_stress)) > 0.3
    assert (energy(step, 0) - energy(-step, 0)) / (2 * step) == pytest.approx(by_force, rel=tolerance)
    assert (energy(0, step) - energy(0, -step)) / (2 * step) == pytest.approx(by_stress, rel=tolerance)


def test_relaxations_end_within_the_limits_and_keep_what_they_must(case):
    engine, (_, element), _ = case
    engine = load_engine(engine.spec | {"max_force": 0.05, "max_stress": 5e-3, "max_gain": 2e-3})
    start = crystal(element)
    start.set_cell(start.cell @ np.diag([1, 1, 1.04]), scale_atoms=True)

    (scaled,) = engine.run_many([start], "volume", every=1)
    assert scaled.steps > 1 and scaled.energy < engine.run(start).energy
    assert all(step.atoms.cell.volume != start.cell.volume for step in scaled.path)
    assert abs(scaled.stress[:3].mean()) <= engine.max_stress
    ratio = (scaled.atoms.get_volume() / start.get_volume()) ** (1 / 3)
    assert np.allclose(scaled.atoms.cell, ratio * start.cell.array)

    free = engine.run(scaled.atoms, "full")
    assert np.abs(free.stress).max() <= engine.max_stress
    assert free.energy <= scaled.energy + 1e-6


def test_a_job_can_carry_the_engine(case):
    engine, elements, _ = case
    copy = load_engine(json.loads(json.dumps(engine.spec)))
    assert copy.method == engine.method
    assert MontyDecoder().process_decoded(jsanitize(engine, strict=True)) == engine
    assert pickle.loads(pickle.dumps(engine)).method == engine.method
    assert not re.search(r'["\s]/', json.dumps(engine.method))
    atoms = triclinic(*elements)
    assert 0 < engine.cost(atoms) < engine.cost(atoms, "full")


def test_a_batch_dynamics_and_the_calculator_give_what_one_calculation_does(case):
    engine, (first, second), _ = case
    frames = [crystal(second), crystal(second) * (1, 1, 1 if engine.is_dft else 3)]
    frames[1].symbols[0] = first
    frames[1].rattle(0.1, seed=0)
    _, batched = engine.run_many(frames)
    atoms = frames[1].copy()
    atoms.calc = engine.as_calculator()
    assert batched.atoms == frames[1]
    assert batched.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-5)
    assert batched.forces == pytest.approx(atoms.get_forces(), abs=1e-5)
    assert batched.stress == pytest.approx(atoms.get_stress(), abs=1e-6)
    energy, forces, virial = engine.dynamics(atoms)(atoms.positions, atoms.cell.array)
    assert energy == pytest.approx(batched.energy, abs=1e-5)
    assert forces == pytest.approx(batched.forces, abs=1e-5)
    assert virial == pytest.approx(atoms.get_stress(voigt=False) * atoms.get_volume(), abs=1e-4)


def test_one_failure_does_not_lose_the_batch(case):
    engine, (_, element), _ = case
    engine = load_engine(engine.spec | {"max_steps": 1})
    good, bad = crystal(element), crystal(element) * (1, 1, 1 if element == "Si" else 2)
    bad.positions[0] += 0.25
    failure, result = engine.run_many([bad, good], "positions")
    assert isinstance(failure, CalculationError) and failure.cause in ("unconverged", "extrapolating")
    assert result.atoms == good


def test_fixed_atoms_are_held(case):
    engine, elements, _ = case
    if engine.name == "qe":
        engine = load_engine(engine.spec | {"max_force": 0.3, "max_gain": 0.02})
    start = crystal(elements[1]) * (1, 1, 1 if engine.name == "qe" else 3)
    start.positions[-1] += 0.15
    start.set_constraint(FixAtoms([0]))
    end = engine.run(start, "positions").atoms
    assert (end.positions[0] == start.positions[0]).all()
    assert np.linalg.norm(end.positions[-1] - start.positions[-1]) > 0.05


@pytest.mark.parametrize("pbc", [False, (True, False, True)])
def test_open_boundaries_are_honoured_or_refused(case, pbc):
    engine, elements, _ = case
    atoms = triclinic(*elements)
    atoms.wrap()
    atoms.pbc = pbc
    if engine.is_dft:
        with pytest.raises(InputError, match="not periodic"):
            engine.run(atoms)
        return
    apart = atoms.copy()
    apart.set_cell(atoms.cell.array * np.where(atoms.pbc, 1, 9)[:, None])
    apart.pbc = True
    result, expected = engine.run(atoms), engine.run(apart)
    assert result.atoms == atoms
    assert result.energy == pytest.approx(expected.energy)
    assert result.forces == pytest.approx(expected.forces, abs=1e-5)  # single precision
    assert result.stress * atoms.cell.volume == pytest.approx(expected.stress * apart.cell.volume, abs=1e-4)
    with pytest.raises(InputError, match="only its positions"):
        engine.run(atoms, "full")


def test_a_charge_is_honoured_or_refused(case):
    engine, (_, element), _ = case
    charged = crystal(element)
    charged.info["charge"] = 1
    if "charge" in engine.honours:
        engine.check_structure(charged)
    else:
        with pytest.raises(InputError, match="charged cell"):
            engine.run(charged)
