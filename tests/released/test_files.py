"""The files, columns and keys that the manual of commit b424b3d promises."""

import itertools
import json
from pathlib import Path

import ase.io
import pandas as pd
import pytest

from hullward.db import connect

EXAMPLE = Path(__file__).parents[2] / "examples/aluminium"
CANDIDATES = "A B C D formula e_form e_form_labels e_above_hull uncertainty p_stable status labelled known"
CANDIDATES += " lptos decomposition"
AS_PBE = "--calculator emt --set energy_scale=pbe"


@pytest.fixture
def run(db, cli, tmp_path, monkeypatch):
    """Runs a command with `--out out`, and checks that the files are there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HULLWARD_CORES", "1")
    Path("small.csv").write_text("formula,e_form\nAlCu,0.3\nAlNi,-0.05\nCuAu,-0.02\nNiAu3,0.1\n")
    cli("reference", "load", "small.csv", "--name", "small", "--scale", "pbe")
    Path("al.mtp").write_bytes((EXAMPLE / "potential.mtp").read_bytes())
    ase.io.write("al.extxyz", ase.io.read(EXAMPLE / "training.extxyz.gz", "40:60"))
    outputs = (Path(f"out{number}") for number in itertools.count())

    def command(words, files):
        cli(*words.split(), "--out", out := next(outputs))
        assert [name for name in files.split() if not (out / name).exists()] == []
        return out

    return command


def has(table, columns):
    found = pd.read_csv(table) if isinstance(table, Path) else table
    assert [column for column in columns.split() if column not in found] == []


def test_screen_validate_hull_and_queries(run):
    fillings = list(itertools.permutations(["Al", "Ni", "Cu", "Au"]))[::3]
    rows = [f"{','.join(sites)},{-0.3 - 0.01 * index}\n" for index, sites in enumerate(fillings)]
    Path("labels.csv").write_text("A,B,C,D,e_form\n" + "".join(rows))
    tables = "candidates.csv next_batch.csv"
    screen = "screen --labels labels.csv --scale pbe --reference small --propose 2 --learning-curve"
    out = run(screen, f"{tables} report.html summary.json")
    for name in tables.split():
        has(out / name, CANDIDATES)
    counts = "n_screened n_negative n_distinct n_allowed n_no_reference n_bound n_below_hull"
    has(json.loads((out / "summary.json").read_text()), counts)

    out = run(f"validate --top 1 {AS_PBE}", "validated.csv methods.json structures")
    has(
        out / "validated.csv",
        "formula e_form scale e_above_hull status e_decomposition decomposition e_above_reference_hull "
        "e_form_reference_scale e_form_known e_above_hull_predicted volume a x starts steps seconds method "
        "structure failure",
    )
    out = run(f"validate CuAu --prototype rocksalt --reference small {AS_PBE} --phonons 1", "phonons")
    has(out / "validated.csv", "phonons lowest_frequency")
    files = "report.html hull.pdf hull.png phases.csv chemical_potentials.csv equilibria.csv summary.json"
    has(
        run("hull Au-Cu --reference small", files) / "phases.csv",
        "formula e_form e_above_hull stable e_above_reference_hull origin source id uncertainty "
        "decomposition",
    )

    db = connect()
    best = db.candidates("Cu", without="Pb", limit=3)
    has(best, f"{CANDIDATES} id")
    has(db.predict(["AuNiAl2Cu6"]), CANDIDATES)
    has(
        db.labels("Au-Cu", subsystems=True, formula=None, method=None, failed=False, limit=9),
        "energy e_form scale",
    )
    assert db.structure("AuNiAl2Cu6", kind="pymatgen").composition["Cu"] == 6
    assert db.phase_diagram("Au-Cu", predictions=False, reference="small").stable_entries
    model = db.provenance(best.id[0])["screen"]["model"]
    assert model["errors"] and sum(method["labels"] for method in model["dataset"]["methods"]) == 8
    for name in ("map", "contributions", "pairs", "lowest", "lptos", "parity", "learning_curves"):
        assert db.figure(name).axes


def test_labels_and_potentials(run):
    run("label al.extxyz --calculator emt", "labels.extxyz")
    files = "potential.mtp potential.almtp lammps.in parity.png summary.json"
    run("mtp fit al.extxyz --level 4 --name al", files)
    run("mtp export al", files)
    run("mtp grade al al.extxyz", "grades.csv")
    run("mtp select al al.extxyz --limit 1", "selected.extxyz")


def test_verify_and_free_energy(run):
    out = run("verify al.mtp --calculator emt --parts bulk", "report.html summary.json test_parity.png")
    has(
        out / "verification.csv",
        "part quantity name reference potential unit error error_unit grade passed note failure",
    )
    out = run("free-energy Al --potential al.mtp --quasi-harmonic --atoms 100", "summary.json")
    has(out / "free_energies.csv", "phase temperature gibbs error")


def test_assyst(run):
    run(
        "assyst Cu --calculator emt --max-atoms 2 --level 4 --cutoff 4.5 --budget 31 --no-verify",
        "potential.mtp potential.almtp lammps.in training.extxyz.gz report.html summary.json "
        "stoichiometries.png energy_volume.png parity.png",
    )


def test_the_rounds_of_a_campaign(run, cli):
    Path("table.csv").write_text("formula,e_form\nAlNiCu2Au6,-0.2\nAlCuNi2Au6,0.3\n")
    Path("trial.toml").write_text(
        'name = "trial"\nelements = ["Al", "Ni", "Cu", "Au"]\nbudget.labels = 2\n'
        'screen = {replay = "table.csv", reference = "small"}\n'
    )
    cli("campaign", "init", "trial.toml")
    cli("campaign", "run", "trial")
    run("campaign status trial", "campaign.html campaign.json")
    rounds = connect().campaign("trial")
    has(rounds, "model screen n_labels error labels finds core_hours")
    has(rounds.attrs, "state failures found")
