import csv
import json

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms
from jobflow import Flow

from hullward.db import store
from hullward.db.calculations import Calculation, label_document
from hullward.db.datasets import freeze_dataset
from hullward.db.imports import import_frames
from hullward.engines import make_engine
from hullward.flows.label import LabelMaker
from hullward.flows.mtp import MTPFitMaker
from hullward.flows.mtp_files import load_potential
from hullward.flows.run import run_flow
from hullward.mtp import fit_mtp, measure_errors, read_mtp, write_cfg
from hullward.schemas import Label

QUICK = "--level", 6, "--steps", 3


@pytest.fixture
def folder(tmp_path, monkeypatch, training):
    monkeypatch.chdir(tmp_path)
    ase.io.write("train.extxyz", training[:40])
    return tmp_path


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_fit_stores_exports_and_is_not_repeated(db, cli, folder, training):
    output = cli("mtp", "fit", "train.extxyz", *QUICK, "--name", "alloy", "--out", "a").output
    assert "Held out (4 structures)" in output
    assert "Species in order: Al Cu" in output
    summary = json.loads((folder / "a/summary.json").read_text())
    errors = measure_errors(read_mtp("a/potential.mtp"), training[:40])
    assert summary["errors"]["train"] == pytest.approx(errors.summary(), rel=1e-5)
    assert "pair_style mlip load_from=potential.mtp" in (folder / "a/lammps.in").read_text()
    assert (folder / "a/parity.png").read_bytes().startswith(b"\x89PNG")

    assert "reusing the stored fit" in cli("mtp", "fit", "train.extxyz", *QUICK, "--out", "b").output
    cli("mtp", "export", "alloy", "--out", "c")
    assert (folder / "c/potential.almtp").read_bytes() == (folder / "a/potential.almtp").read_bytes()
    assert "Al-Cu  level 6  5 Å  40 structures  alloy" in cli("mtp", "list").output
    assert f"{1000 * errors.rmse['force']:.2f}" in cli("mtp", "errors", "alloy", "train.extxyz").output


def test_fit_from_cfg_files_stored_labels_and_a_start(db, cli, folder, training):
    cli("mtp", "convert", "train.extxyz", "--to", "train.cfg", "--elements", "Cu", "Al")
    write_cfg("test.cfg", training[40:50], ["Cu", "Al"])
    assert "Give their elements" in cli("mtp", "fit", "train.cfg", *QUICK, "--out", "a", fails=True).output
    first = cli(
        "mtp", "fit", "train.cfg", "--test", "test.cfg", "--elements", "Cu", "Al", *QUICK, "--out", "a"
    )
    assert "Test set (10 structures)" in first.output
    assert "Species in order: Cu Al" in first.output
    cli(
        "mtp",
        "fit",
        "--dataset",
        "train",
        "--start",
        "a/potential.mtp",
        "--level",
        8,
        "--steps",
        0,
        "--out",
        "b",
    )
    losses = [json.loads((folder / name / "summary.json").read_text())["loss"] for name in "ab"]
    assert losses[1] < losses[0]


def test_labels_under_unusual_keys(db, cli, folder):
    (folder / "odd.xyz").write_text((folder / "train.extxyz").read_text().replace("energy=", "pbe_energy="))
    assert "--energy-key" in cli("mtp", "fit", "odd.xyz", *QUICK, "--out", "a", fails=True).output
    keys = "--energy-key", "pbe_energy", "--stress-key", "none"
    output = cli("mtp", "fit", "odd.xyz", *keys, "--elements", "cu-al", *QUICK, "--out", "a").output
    assert "Species in order: Cu Al" in output
    assert "stress" not in output
    assert "(40 structures)" in cli("mtp", "errors", "a/potential.mtp", "odd.xyz", *keys).output
    assert "Wrote 40 " in cli("mtp", "convert", "odd.xyz", "--to", "usual.extxyz", *keys).output
    energies = [
        [a.get_potential_energy() for a in ase.io.read(f"{n}.extxyz", ":")] for n in ("usual", "train")
    ]
    assert energies[0] == energies[1]


def test_the_job_weighs_by_multiplicity_and_skips_failures(db, training):
    imported = import_frames(training[:30])
    calculation = Calculation(imported.structures[0], "some method")
    store.insert_missing(Label, [label_document(calculation, {}, status="failed")])
    dataset = freeze_dataset("set", [*imported.labels, *imported.labels[:1] * 20, calculation.label])
    stored = load_potential(run_flow(MTPFitMaker(level=6, steps=0).make(dataset)).id)
    direct = fit_mtp(training[:30] + training[:1] * 20, level=6, steps=0, grades=None)
    np.testing.assert_allclose(stored.linear, direct.linear, rtol=1e-6)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("method", "two methods"),
        ("forces", "frame 4 (line 23) has no forces"),
        ("energy", "not a finite energy"),
    ],
)
def test_a_refused_fit_stores_no_model(db, cli, folder, fault, message):
    frames = ase.io.read("train.extxyz", ":")
    if fault == "method":
        frames[3].info["method"] = "another code"
    elif fault == "forces":
        del frames[3].calc.results["forces"]
    else:
        frames[3].calc.results["energy"] = 1e200
    ase.io.write("bad.extxyz", frames)
    assert message in cli("mtp", "fit", "bad.extxyz", *QUICK, "--out", "a", fails=True).output
    assert db.models.count_documents({}) == 0
    assert not (folder / "a").exists()


def test_grade_select_and_relax(cli, folder, fitted, training):
    fitted.write("p.almtp")
    ase.io.write("new.extxyz", [training[1].copy(), bulk("Cu", a=2.6)])
    assert "1 of 2 extrapolate" in cli("mtp", "grade", "p.almtp", "new.extxyz", "--out", "a").output
    assert [float(row["grade"]) > 1.001 for row in rows(folder / "a/grades.csv")] == [False, True]
    cli("mtp", "select", "p.almtp", "new.extxyz", "--out", "a")
    assert [len(atoms) for atoms in ase.io.read("a/selected.extxyz", ":")] == [1]
    output = cli("mtp", "relax", "p.almtp", "new.extxyz", "--out", "a", fails=True).output
    assert "Cu left the training range" in output
    assert [row["status"] for row in rows(folder / "a/relaxations.csv")] == ["converged", "extrapolating"]
    (relaxed,) = ase.io.read("a/relaxed.extxyz", ":")
    assert np.abs(relaxed.get_forces()).max() < 1e-3


def test_unknown_elements_and_potentials_are_named(db, cli, folder, fitted):
    fitted.write("p.almtp")
    ase.io.write("iron.extxyz", bulk("Fe"))
    assert "holds Fe" in cli("mtp", "grade", "p.almtp", "iron.extxyz", "--out", "a", fails=True).output
    assert "Stored: none" in cli("mtp", "export", "other", "--out", "a", fails=True).output
    assert "Cannot read" in cli("mtp", "errors", "other.mtp", "train.extxyz", fails=True).output


def test_a_name_means_the_potential_last_stored_under_it(db, cli, folder):
    ids = []
    for steps in (0, 1, 0):
        cli("mtp", "fit", "train.extxyz", "--level", 4, "--steps", steps, "--name", "mine", "--out", "a")
        cli("mtp", "export", "mine", "--out", "b")
        ids.append(json.loads((folder / "b/summary.json").read_text())["id"])
    assert ids[0] == ids[2] != ids[1]


def test_a_users_files_are_kept_and_the_new_lines_load_the_new_potential(db, cli, folder, training):
    (folder / "a").mkdir()
    for name in ("lammps.in", "potential.mtp"):
        (folder / "a" / name).write_text("mine")
    output = cli("mtp", "fit", "train.extxyz", *QUICK, "--out", "a").output
    assert {(folder / "a" / name).read_text() for name in ("lammps.in", "potential.mtp")} == {"mine"}
    assert "a/lammps.new.in" in output
    assert "held out of the same data set" in (folder / "a/report.html").read_text()
    by_lammps = make_engine("lammps", ["Al", "Cu"], files="a/lammps.new.in").run(training[1])
    assert by_lammps.energy == pytest.approx(
        next(read_mtp("a/potential.new.mtp").predict(training[1:2])).energy
    )


def test_labels_flow_into_a_fit_and_a_fit_into_the_next(db, training):
    labelling = LabelMaker(engine=make_engine("ase", [], calculator="emt")).make(training[:20])
    first = MTPFitMaker(level=4, steps=1, holdout=0).make(labelling.output)
    second = MTPFitMaker(level=6, steps=0).make(first.output, test=training[20:25], start=first.output)
    fitted = run_flow(Flow([labelling, first, second], output=second.output))
    assert [fitted.errors[part]["n_structures"] for part in ("train", "test")] == [20, 5]
    errors = measure_errors(fitted.engine.potential, training[20:25])
    assert fitted.errors["test"] == pytest.approx(errors.summary())


def test_relax_holds_the_atoms_that_a_file_fixes(cli, folder, fitted, training):
    fitted.write("p.mtp")
    start = training[5].copy()
    start.set_constraint(FixAtoms([0, 1]))
    ase.io.write("POSCAR", start)
    cli("mtp", "relax", "p.mtp", "POSCAR", "--task", "positions", "--out", "a")
    moved = np.linalg.norm(ase.io.read("a/relaxed.extxyz").positions - start.positions, axis=1)
    assert moved[:2].max() < 1e-7 < 0.01 < moved[2:].min()
