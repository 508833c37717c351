import re
import tracemalloc
from dataclasses import replace
from itertools import cycle, islice

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

from hullward.crystals.random.filters import dimer
from hullward.errors import InputError
from hullward.mtp import FitError, Loss, fit_mtp, measure_errors, write_cfg
from hullward.mtp.fitting import core, fit

QUICK = {"level": 6, "cutoff": 4.5, "loss": Loss(), "grades": None}


def relabelled(atoms, **labels):
    copy = atoms.copy()
    copy.calc = SinglePointCalculator(copy, **(atoms.calc.results | labels))
    return copy


def test_recovers_the_potential_that_made_the_labels(fitted, training, alloys):
    frames = [relabelled(a, **p._asdict()) for a, p in zip(training, fitted.predict(training), strict=True)]
    student = fit_mtp(frames, level=10, cutoff=5.0, loss=Loss(), grades=None)
    unseen = alloys(10, seed=4)
    for ours, theirs in zip(student.predict(unseen), fitted.predict(unseen), strict=True):
        assert ours.energy == pytest.approx(theirs.energy, abs=1e-3)
        assert np.abs(ours.forces - theirs.forces).max() < 2e-3


def test_beats_mlp_train_on_molybdenum(shared):
    train, test = (ase.io.read(shared / "dft" / f"mlearn_Mo_{k}.extxyz.gz", ":") for k in ("train", "test"))
    errors = fit_mtp(train, level=8, cutoff=5.0, loss=Loss(), test=test, grades=None).report.test
    assert errors.rmse["energy"] < 0.0113
    assert errors.rmse["force"] < 0.275


def test_the_loss_is_mlips(training, program, tmp_path, monkeypatch):
    # MLIP reports its loss after one step, so the fit must end at a minimum among all of MLIP's functions.
    monkeypatch.setattr(core, "_EXTRA", [0])
    potential = fit_mtp(training, **QUICK, steps=20, holdout=0, wall=False)
    potential.write(tmp_path / "pot.mtp")
    write_cfg(tmp_path / "train.cfg", training, potential.elements)
    options = "--iteration_limit=1", "--no_mindist_update=true", "--penalty_weight=0"
    log = program("mlip", "mlp", "train", "pot.mtp", "train.cfg", *options)
    assert potential.report.loss == pytest.approx(float(re.search(r"iter 0: f=(\S+)", log)[1]), rel=1e-2)


def test_reported_errors_are_the_real_ones(fitted, training, alloys):
    predictions = list(fitted.predict(training))
    energies = [
        (p.energy - a.get_potential_energy()) / len(a) for a, p in zip(training, predictions, strict=True)
    ]
    forces = np.vstack([p.forces - a.get_forces() for a, p in zip(training, predictions, strict=True)])
    stresses = [p.stress - a.get_stress() for a, p in zip(training, predictions, strict=True)]
    for name, errors in {"energy": energies, "force": forces, "stress": stresses}.items():
        assert fitted.report.train.mae[name] == pytest.approx(np.abs(errors).mean())
        assert fitted.report.train.rmse[name] == pytest.approx(np.sqrt(np.square(errors).mean()))
    assert 15 <= fitted.report.test.n_structures < 40
    fresh = measure_errors(fitted, alloys(30, seed=5))
    assert fresh.rmse["force"] < 0.02
    assert 0.5 < fitted.report.test.rmse["force"] / fresh.rmse["force"] < 2


def test_order_threads_and_an_energy_offset_change_nothing(training):
    plain = fit_mtp(training, **QUICK, steps=4, threads=1)
    shifted = (relabelled(a, energy=a.get_potential_energy() - 3000 * len(a)) for a in training[::-1])
    other = fit_mtp(shifted, **QUICK, steps=4, threads=2)
    assert other.report.test.rmse == pytest.approx(plain.report.test.rmse, rel=1e-5)
    np.testing.assert_allclose(other.species_energies, plain.species_energies - 3000, atol=1e-4)


def test_dimers_are_never_held_out(training):
    dimers = [dimer("Al", "Cu", distance) for distance in np.linspace(1.8, 3, 20)]
    for atoms in dimers:
        atoms.calc = EMT()
        atoms.get_forces()
    report = fit_mtp([*training[:40], *dimers], **QUICK, holdout=0.5, steps=0).report
    assert (report.train.n_structures, report.held_out) == (60, "compositions")
    assert report.test.parity["energy"][:, 0].max() < 1 < min(a.get_potential_energy() / 2 for a in dimers)
    assert fit_mtp(dimers, **QUICK, holdout=0.5, steps=0).report.test.n_structures == 10


def test_a_weight_counts_as_copies(training):
    heavy = relabelled(training[0])
    heavy.info["weight"] = 30
    weighted = fit_mtp([heavy, *training[1:40]], **QUICK, steps=0)
    copied = fit_mtp(training[:1] * 30 + training[1:40], **QUICK, steps=0)
    np.testing.assert_allclose(weighted.linear, copied.linear, rtol=1e-6)


def test_each_quantity_has_a_weight_of_its_own(training):
    frames = [relabelled(a) for a in training[:40]]
    for atoms in frames:
        atoms.info |= {"config_energy_weight": 20, "virial_weight": 0}
    weighted = fit_mtp(frames, **QUICK, steps=0)
    same = fit_mtp(training[:40], **QUICK | {"loss": Loss(energy=20, stress=0)}, steps=0)
    np.testing.assert_allclose(weighted.linear, same.linear, rtol=1e-6)
    frames[3].info["weight"] = "heavy"
    with pytest.raises(InputError, match=r"Structure 3 .* weight must be a number"):
        fit_mtp(frames, **QUICK)


def test_energies_alone_are_fitted(training, alloys):
    energies = [relabelled(a, forces=None, stress=None) for a in training]
    alone = fit_mtp(energies, 6, 4.5, steps=4, grades=None)
    assert alone.report.train.mae.keys() == {"energy"}
    unseen = alloys(20, seed=5)
    assert measure_errors(alone, unseen).mae["energy"] < 0.1 * np.std(
        [a.get_potential_energy() / len(a) for a in unseen]
    )
    mixed = fit_mtp([*training[:20], *energies[20:]], **QUICK, steps=0)
    assert mixed.report.train.mae["force"] == pytest.approx(measure_errors(mixed, training[:20]).mae["force"])


def test_a_missing_stress_is_not_taken_for_zero(training):
    without = fit_mtp([relabelled(a, stress=None) for a in training], **QUICK, steps=0)
    ignored = fit_mtp(training, **QUICK | {"loss": Loss(stress=0)}, steps=0)
    np.testing.assert_allclose(without.linear, ignored.linear)
    assert "stress" not in without.report.train.mae


def test_a_start_carries_its_radial_functions_over(fitted, training):
    options = {"cutoff": 5.0, "steps": 0, "grades": None}
    options["loss"] = fitted.report.weights
    swapped = fit_mtp(training, 10, elements=["Cu", "Al"], start=fitted, **options)
    assert swapped.report.loss == pytest.approx(fitted.report.loss, rel=1e-3)
    wider = [*training, relabelled(training[0])]
    wider[-1].positions[1] = wider[-1].positions[0] + [1.7, 0, 0]
    wider[-1].calc = SinglePointCalculator(wider[-1], **next(fitted.predict(wider[-1:]))._asdict())
    higher, closer = (fit_mtp(frames, 14, start=fitted, **options) for frames in (training, wider))
    assert higher.report.loss < fitted.report.loss < fit_mtp(training, 10, **options).report.loss / 5
    # A closer pair moves the core, and with it the functions that are allowed.
    assert closer.min_dist < fitted.min_dist
    assert closer.report.loss < 1.5 * fitted.report.loss


@pytest.mark.parametrize("saves, robust", [(3, 0), (10, 0), (5, 4)])
def test_an_interrupted_fit_resumes_to_the_same_potential(training, tmp_path, monkeypatch, saves, robust):
    monkeypatch.setattr(fit, "_FIRST_SAMPLE", 100)
    monkeypatch.setattr(fit, "_ATOMS_PER_COEFFICIENT", 1)
    options, save, seen = QUICK | {"steps": 8, "checkpoint": tmp_path / "fit.npz"}, fit.save_checkpoint, []
    options["loss"] = Loss(robust=robust)
    whole = fit_mtp(training, **options)

    def save_and_stop(path, fingerprint, state):
        save(path, fingerprint, state)
        seen.append(state.steps)
        if len(seen) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(fit, "save_checkpoint", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        fit_mtp(training, **options)
    with pytest.raises(InputError, match="other data or settings"):
        fit_mtp(training[1:], **options)
    resumed = fit_mtp(training, **options)
    assert seen == sorted(seen)
    assert np.array_equal(resumed.linear, whole.linear)
    assert not options["checkpoint"].exists()


def test_another_file_is_not_overwritten_as_a_checkpoint(training, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="not a checkpoint"):
        fit_mtp(training, **QUICK, checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_memory_does_not_grow_with_the_data(fitted, training):
    peaks = []
    for count in (500, 5000):
        tracemalloc.start()
        fit_mtp(
            islice(cycle(training), count), level=10, cutoff=4.0, loss=Loss(), steps=0, grades=None, threads=1
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 150 * 4500  # bytes of indices; one structure's own numbers take 500


def test_bad_data_is_refused_by_name(training):
    good = training[:10]
    methods = [relabelled(a) for a in good]
    methods[0].info["method"], methods[7].info["method"] = "qe", "vasp"
    overlapping = good[1].copy()
    overlapping.positions[1] = overlapping.positions[0]
    overlapping.calc = SinglePointCalculator(overlapping, **good[1].calc.results)
    stale, calculator = [a.copy() for a in good], EMT()
    for atoms in stale:
        atoms.calc = calculator
        atoms.get_forces()
    for frames, message in (
        ([], "no structures"),
        ([*good, relabelled(good[0], energy=None)], "Structure 10 .* no energy"),
        ([*good, relabelled(good[0], energy=np.nan)], "Structure 10 .* finite"),
        (methods, "Structure 7 .* by vasp, but earlier ones by qe"),
        ([*good, overlapping], "Structure 10 has atoms 0 Å apart"),
        (stale, "Structure 0 .* changed after labelling"),
    ):
        with pytest.raises(InputError, match=message):
            fit_mtp(frames, **QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 1.0}, "No two atoms"),
        ({"cutoff": 500}, "at most 20"),
        ({"elements": ["Al"]}, "hold Al, Cu"),
        ({"radial_size": 1}, "at least 2"),
        ({"holdout": 1.0}, "held-out fraction"),
        ({"grades": "nbh"}, "'atom' or by 'structure'"),
    ],
)
def test_bad_settings_are_refused(training, options, message):
    with pytest.raises(InputError, match=message):
        fit_mtp(training[:10], **(QUICK | options))


def test_a_fit_that_overflows_gives_no_potential(fitted, training):
    with pytest.raises(FitError, match="non-finite"):
        fit_mtp([*training[:10], relabelled(training[0], energy=1e200)], **QUICK)
    with pytest.raises(InputError, match="not finite"):
        replace(fitted, linear=fitted.linear * np.nan)


def test_a_robust_fit_sets_a_few_wrong_labels_aside(training, alloys):
    spoilt = [relabelled(a, energy=a.get_potential_energy() + 0.5 * len(a)) for a in training[:8]]
    unseen = alloys(30, seed=5)

    def error(frames, robust):
        potential = fit_mtp(frames, **QUICK | {"loss": Loss(robust=robust)}, steps=10, holdout=0)
        return measure_errors(potential, unseen).mae["energy"]

    clean = error(training, 0)
    assert error([*spoilt, *training[8:]], 0) > 3 * clean
    assert error([*spoilt, *training[8:]], 4) < 1.3 * clean


@pytest.mark.parametrize("repeat", [1, 2])
def test_rounding_errors_of_symmetric_crystals_are_not_fitted(repeat):
    # Every site is a centre of inversion, so the odd moments are zero but for rounding.
    rng, frames = np.random.default_rng(0), []
    for _ in range(30):
        atoms = bulk("Cu", a=rng.uniform(3.4, 3.9)) * (repeat, 1, 1)
        atoms.set_cell(atoms.cell @ (np.eye(3) + rng.normal(0, 0.03, (3, 3))), scale_atoms=True)
        atoms.calc = EMT()
        atoms.get_stress()
        frames.append(atoms)
    potential = fit_mtp(frames, 12, 5.0, loss=Loss(), steps=2, holdout=0, grades=None)
    shaken = frames[0] * 2
    shaken.rattle(1e-4)
    same = [frames[0], frames[0] * 4, shaken]
    energies = [found.energy / len(a) for a, found in zip(same, potential.predict(same), strict=True)]
    assert energies[1] == pytest.approx(energies[0], abs=1e-9)
    assert energies[2] == pytest.approx(frames[0].get_potential_energy() / repeat, abs=1e-3)


def test_a_warm_fit_resumes_on_a_processor_that_rounds_otherwise(fitted, training, tmp_path, monkeypatch):
    options = QUICK | {"steps": 1, "start": fitted, "checkpoint": tmp_path / "fit.npz"}
    guess = fit.first_guess

    def stop(*_):
        raise KeyboardInterrupt

    def last_digit_off(*arguments):
        found, core = guess(*arguments)
        return replace(found, radial=np.nextafter(found.radial, 9)), core

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fit, "errors_on", stop)
        fit_mtp(training[:20], **options)
    with pytest.raises(InputError, match="other data or settings"):
        fit_mtp(training[:20], **options | {"start": replace(fitted, radial=fitted.radial + 0.1)})
    monkeypatch.setattr(fit, "first_guess", last_digit_off)
    assert fit_mtp(training[:20], **options).report.steps == 1
