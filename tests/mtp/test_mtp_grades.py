from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS

from hullward.errors import InputError
from hullward.mtp import (
    ExtrapolationError,
    MTPCalculator,
    grade,
    read_cfg,
    read_mtp,
    relax,
    select,
    with_active_set,
    write_cfg,
)


def scaled(atoms, factor):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell * factor, scale_atoms=True)
    return atoms


def grades_by_mlp(program, folder, name, frames):
    write_cfg(folder / "in.cfg", frames, ["Al", "Cu"])
    program("mlip", "mlp", "calculate_grade", name, "in.cfg", "out.cfg")
    (path,) = folder.glob("out.cfg*")
    return [float(atoms.info["MV_grade"]) for atoms in read_cfg(path, ["Al", "Cu"])]


@pytest.mark.parametrize("mode", ["atom", "structure"])
def test_mlp_gives_our_grades_with_our_active_set(fitted, training, alloys, program, tmp_path, mode):
    potential, frames = with_active_set(fitted, training, mode), alloys(10, seed=1)
    potential.write(tmp_path / "pot.almtp")
    theirs = grades_by_mlp(program, tmp_path, "pot.almtp", frames)
    np.testing.assert_allclose(grade(potential, frames), theirs, rtol=1e-5)


@pytest.mark.parametrize("mode", ["nbh", "cfg"])
def test_we_give_mlps_grades_with_its_active_set(fitted, training, alloys, program, tmp_path, mode):
    fitted.write(tmp_path / "pot.mtp")
    write_cfg(tmp_path / "train.cfg", training, fitted.elements)
    options = "--iteration_limit=0", f"--al_mode={mode}", "--save_to=pot.almtp"
    program("mlip", "mlp", "train", "pot.mtp", "train.cfg", *options)
    frames = alloys(10, seed=1)
    theirs = grades_by_mlp(program, tmp_path, "pot.almtp", frames)
    np.testing.assert_allclose(grade(read_mtp(tmp_path / "pot.almtp"), frames), theirs, rtol=1e-5)


def test_grades_tell_inside_from_outside(fitted, training):
    assert 0.999 < grade(fitted, training).max() < 1.0011
    assert grade(fitted, [scaled(bulk("Cu"), 0.8)]) > 100
    per_atom = MTPCalculator(fitted).get_grades(training[5])
    assert per_atom.shape == (12,)
    assert per_atom.max() == pytest.approx(grade(fitted, training[5:6])[0])


def test_selection_skips_copies_and_known_structures(fitted, training):
    squeezed, stretched = scaled(bulk("Cu"), 0.85), scaled(bulk("Al"), 1.3)
    candidates = [*training[:20], stretched, squeezed, squeezed.copy(), stretched * 2]
    chosen = select(fitted, candidates, threshold=1.5)
    assert len(chosen) == 2
    assert chosen[0] in (21, 22)
    assert chosen[1] in (20, 23)
    assert select(fitted, candidates, limit=1) == chosen[:1]


def test_the_selection_brings_every_candidate_into_range(fitted, training, alloys):
    candidates = [scaled(atoms, 1.08) for atoms in alloys(60, seed=2)]
    chosen = [candidates[i] for i in select(fitted, candidates)]
    assert grade(fitted, candidates).max() > 10
    assert len(chosen) < 50
    assert grade(with_active_set(fitted, training + chosen), candidates).max() < 1.5


def test_grades_need_an_active_set(fitted, training):
    with pytest.raises(InputError, match="no active set"):
        grade(replace(fitted, active_set=None), training)


def test_relaxation_finds_the_minima_that_ase_finds(fitted, alloys):
    frames = alloys(8, seed=3)
    before = [atoms.copy() for atoms in frames]
    results = list(relax(fitted, frames, fmax=1e-4, smax=1e-5, threads=2))
    assert frames == before
    for atoms, result in zip(before, results, strict=True):
        atoms.calc = MTPCalculator(fitted)
        BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-4)
        assert result.status == "converged"
        assert result.atoms.get_potential_energy() == pytest.approx(atoms.get_potential_energy(), abs=1e-5)
        assert np.abs(MTPCalculator(fitted).get_stress(result.atoms)).max() < 1e-5


def test_each_task_moves_only_what_it_names(fitted, training):
    start = training[5].copy()
    start.set_constraint(FixAtoms([0, 3]))
    volume, cell, positions = (
        next(relax(fitted, [start], task, pressure=0.01)).atoms for task in ("volume", "cell", "positions")
    )
    np.testing.assert_allclose(volume.cell.angles(), start.cell.angles())
    assert volume.get_stress()[:3].mean() == pytest.approx(-0.01, abs=1e-4)
    np.testing.assert_allclose(cell.get_stress(), [-0.01] * 3 + [0] * 3, atol=1e-4)
    np.testing.assert_allclose(
        cell.get_scaled_positions(wrap=False), start.get_scaled_positions(wrap=False), atol=1e-12
    )
    assert np.array_equal(positions.cell, start.cell)
    assert np.array_equal(positions.positions[[0, 3]], start.positions[[0, 3]])
    assert np.abs(positions.get_forces()).max() < 1e-3


def test_an_unfinished_relaxation_says_so_and_keeps_its_path(fitted, training):
    (result,) = relax(fitted, [training[5]], max_steps=5, sample_every=2)
    assert (result.status, result.steps, len(result.path)) == ("unconverged", 5, 2)
    energies = [atoms.get_potential_energy() for atoms in (*result.path, result.atoms)]
    assert energies == sorted(energies, reverse=True)


@pytest.mark.parametrize("graded", [True, False])
def test_a_collapse_is_stopped_at_the_edge_of_the_training_range(fitted, graded):
    potential = fitted if graded else replace(fitted, active_set=None)
    crushed, overlapping = relax(potential, [bulk("Cu"), scaled(bulk("Cu"), 0.3)], pressure=500.0)
    assert crushed.status == overlapping.status == "extrapolating"
    assert "left the training range" in crushed.message
    assert crushed.atoms.cell.lengths().min() >= fitted.min_dist
    assert crushed.outside.get_volume() < crushed.atoms.get_volume()
    assert not graded or crushed.grade <= 10 < grade(fitted, [crushed.outside])
    assert (overlapping.steps, overlapping.atoms.calc) == (0, None)


def test_the_calculator_can_stop_an_ase_optimiser(fitted):
    atoms = bulk("Cu")
    atoms.calc = MTPCalculator(fitted, max_grade=10)
    with pytest.raises(ExtrapolationError, match="left the training range"):
        BFGS(FrechetCellFilter(atoms, scalar_pressure=50.0), logfile=None).run()


def test_selection_copes_with_a_training_set_of_symmetric_crystals(fitted, alloys):
    # Every site is a centre of inversion, so the odd moments hold rounding errors only.
    sheared = [bulk(symbol, a=a) for symbol in ("Al", "Cu") for a in (3.7, 3.9, 4.1)]
    for atoms in sheared:
        atoms.set_cell(atoms.cell @ [[1, 0.05, 0], [0, 1, 0.02], [0.03, 0, 1]], scale_atoms=True)
    candidates, graded = alloys(60, seed=3), with_active_set(fitted, sheared)
    assert grade(graded, candidates).max() < 1e13
    chosen = [candidates[i] for i in select(graded, candidates)]
    assert grade(with_active_set(fitted, sheared + chosen), candidates).max() < 1.5


def test_a_stream_may_change_one_structure_in_place(fitted):
    frames = [bulk("Cu", a=a) for a in (3.5, 3.7, 3.9)]

    def stream():
        atoms = bulk("Cu")
        for frame in frames:
            atoms.cell[:] = frame.cell
            yield atoms

    energies = [MTPCalculator(fitted).get_potential_energy(atoms) for atoms in frames]
    assert [found.energy for found in fitted.predict(stream())] == pytest.approx(energies)
    assert grade(fitted, stream()) == pytest.approx([MTPCalculator(fitted).get_grades(a)[0] for a in frames])
    volumes = [result.atoms.get_volume() for result in relax(fitted, stream(), "positions")]
    assert volumes == pytest.approx([atoms.get_volume() for atoms in frames])


def test_selection_sweeps_a_stream_as_often_as_a_list(fitted, alloys):
    candidates = [scaled(atoms, 1.08) for atoms in alloys(600, seed=2)]
    assert select(fitted, iter(candidates)) == select(fitted, candidates)
