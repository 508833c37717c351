"""Whole runs, with EMT standing in for DFT."""

import json
import shutil
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from hullward.assyst.recipe import Made, Recipe
from hullward.assyst.stages import crystals
from hullward.crystals.random.filters import dimer
from hullward.crystals.symmetry import symmetry
from hullward.db import connect, store
from hullward.db.assyst import save_stage, stage_structures
from hullward.db.calculations import labelled_atoms
from hullward.db.datasets import dataset_members
from hullward.db.potentials import find_model, stored_potential
from hullward.db.structures import load_structures
from hullward.engines import make_engine
from hullward.flows.assyst import AssystMaker, perturbed_stage
from hullward.flows.launch.worker import work
from hullward.flows.run import run_flow
from hullward.flows.verify import write_report
from hullward.mtp import MTPCalculator, measure_errors, read_mtp
from hullward.schemas import Label, Origin, Structure
from hullward.schemas.studies.assyst import TrainingRun
from hullward.schemas.studies.verification import Verification

EXAMPLE = Path(__file__).parents[2] / "examples/aluminium"
SMALL = ("--calculator", "emt", "--max-atoms", 3, "--level", 6, "--cutoff", 4.5)


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    monkeypatch.setenv("HULLWARD_CORES", "1")


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def test_the_papers_recipe_through_fireworks_keeps_parents_and_counts_rejections(db, cli, tmp_path):
    command = ("assyst", "cu", *SMALL, "--mode", "paper", "--crystals", 8, "--every", 3, "--max-force", 3)
    command += ("--no-verify", "--out", tmp_path)
    cli(*command, "--submit")
    work()
    assert set(db.fireworks.distinct("state")) == {"COMPLETED"}
    labels = db.labels.count_documents({})
    assert "rattle" in cli(*command).output and db.labels.count_documents({}) == labels

    summary = summary_of(tmp_path)
    rows = {row["step"]: row for row in summary["stages"]}
    assert set(rows) == {"random", "volume", "full", "volume path", "full path", "rattle", "stretch"}
    assert rows["random"]["kept"] + sum(rows["random"]["rejected"].values()) == 8
    assert rows["rattle"]["rejected"]["force"] and rows["stretch"]["rejected"]["pair distance"]
    assert sum(row["kept"] for row in rows.values()) == summary["total_weight"]

    origins = list(db.origins.find({"run": {"$exists": True}}))
    made_by = {step: {o["structure"] for o in origins if o["step"] == step} for step in rows}
    for step, before in (("volume", "random"), ("full", "volume"), ("rattle", "full"), ("stretch", "full")):
        assert {o["parent"] for o in origins if o["step"] == step} <= made_by[before]
    # The coarse runs are a method of their own, and none of their energies is fitted.
    members = list(store.stream(Label, dataset_members(summary["dataset"])[0]))
    assert {label["method"] for label in members}.isdisjoint(db.labels.distinct("method", {"task": "full"}))
    assert max(np.linalg.norm(atoms.get_forces(), axis=1).max() for atoms in labelled_atoms(members)) <= 3
    assert summary["spent"]["calls"] > summary["n_structures"] + 16


def test_the_active_mode_keeps_its_budget_goes_on_when_it_is_raised_and_gives_a_good_potential(
    db, cli, tmp_path
):
    command = ("assyst", "Cu", *SMALL, "--name", "copper", "--out", tmp_path)
    cli(*command, "--budget", 55, "--no-verify")
    first = set(db.labels.distinct("_id"))
    assert len(first) == summary_of(tmp_path)["spent"]["calls"] == 55

    cli(*command, "--budget", 58, "--no-verify")
    assert (
        summary_of(tmp_path)["spent"]["calls"] == 55
        and summary_of(tmp_path)["ended"] == "the labels are spent"
    )

    cli(*command, "--budget", 80, "--parts", "bulk", "hulls")
    summary = summary_of(tmp_path)
    assert summary["spent"]["calls"] == 80 and [r["items"] for r in summary["rounds"]] == [31, 24, 25]
    assert summary["rounds"][-1]["model"] and "full" in {row["step"] for row in summary["stages"]}
    assert find_model("copper")["_id"] == summary["potential"]["id"]
    assert summary["verification"]["errors"]["lattice constant"]["mae"] < 1
    for origin in db.origins.find({"run": {"$exists": True}, "parent": {"$exists": True}}):
        assert db.origins.find_one({"structure": origin["parent"]})

    chosen = {
        step: db.origins.distinct("structure", {"step": "selected", "details.step_of": step})
        for step in ("minimum", "slab")
    }
    assert {194, 225} <= {symmetry(atoms).number for atoms in load_structures(chosen["minimum"])}
    assert min(atoms.get_volume() / len(atoms) for atoms in load_structures(chosen["slab"])) > 14

    atoms = bulk("Cu", a=3.6)
    ours, theirs = (c.get_potential_energy(atoms) for c in (MTPCalculator(tmp_path / "potential.mtp"), EMT()))
    assert ours == pytest.approx(theirs, abs=0.03)
    close = dimer("Cu", "Cu", 1.45)
    ours, theirs = (c.get_forces(close)[1, 2] for c in (MTPCalculator(tmp_path / "potential.mtp"), EMT()))
    assert 0.2 * theirs < ours < 2 * theirs
    assert summary["stages"][-1] == {"step": "close dimer", "kept": 1, "rejected": {}}
    assert len(ase.io.read(tmp_path / "training.extxyz.gz", ":")) == summary["n_structures"]
    page = (tmp_path / "report.html").read_text()
    assert "stands in for DFT" in page and page.count("<img") == 5 and "did not run: curves," in page
    run = db.training_runs.find_one({"chemsys": "Cu", "recipe.level": 6, "spent.calls": {"$gt": 60}})
    assert db.verifications.find_one({"model": run["model"], "errors.volume.mae": {"$lt": 3}})
    assert list(connect().campaign().labels) == [31, 55, 55, 80, 80]
    assert cli("campaign", "tick").output == ""

    labels = db.labels.count_documents({})
    cli(*command, "--budget", 55, "--no-verify")
    assert summary_of(tmp_path)["spent"]["calls"] == 55 and db.labels.count_documents({}) == labels
    assert not (tmp_path / "verification.csv").exists()


def test_a_minimum_that_is_reached_twice_gets_twice_the_copies(db):
    recipe = Recipe.of("Cu")
    minima = save_stage(recipe, "full", "", lambda _: [Made(bulk("Cu", cubic=True), "full")] * 2)
    assert len(stage_structures(minima)) == 2
    assert len(set(stage_structures(perturbed_stage(recipe, minima, "rattle")))) == 8


def test_an_interrupted_stage_resumes_with_nothing_lost_or_doubled(db, monkeypatch):
    recipe = Recipe.of("Cu", crystals=600, max_atoms=8)
    first = save_stage(recipe, "random", None, lambda rejected: crystals(recipe, rejected))
    insert, calls = store.insert_missing, Counter()

    def interrupted(kind, documents):
        calls[kind] += 1
        if calls[Origin] == 2:
            raise KeyboardInterrupt
        return insert(kind, documents)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "insert_missing", interrupted)
        perturbed_stage(recipe, first, "stretch")
    ids = stage_structures(perturbed_stage(recipe, first, "stretch"))
    assert len(ids) > store.BATCH and store.collection(Structure).count_documents({}) == 600 + len(ids)
    assert db.origins.count_documents({"step": "stretch"}) == len(ids) == sum(1 for _ in load_structures(ids))
    assert save_stage(recipe, "random", None, None) == first
    assert db.stages.find_one({"step": "stretch"})["size"] == len(ids)


def test_a_queue_and_a_flow_run_the_same_rounds_from_the_same_settings(db, cli, tmp_path):
    def campaign(name, labels, target):
        (tmp_path / "c.toml").write_text(
            f'name = "{name}"\nelements = "Cu"\nseed = 4\nengine.potential = "ase:emt"\n'
            f"[budget]\nlabels = {labels}\n"
            f"[potential]\nlevel = 6\ncutoff = 4.5\nmax_atoms = 3\nsigma = 0.2\ntarget = {target}\n"
        )
        return cli("campaign", "init", tmp_path / "c.toml").output

    assert "take 30 labels" in campaign("short", 6, 1)
    campaign("copper", 40, 0.1)
    assert "emt stands in for DFT" in cli("campaign", "run", "copper").output
    labels = db.labels.count_documents({})

    settings = {"level": 6, "cutoff": 4.5, "max_atoms": 3, "sigma": 0.2, "seed": 4}
    maker = AssystMaker(
        engine=make_engine("ase", ["Cu"], calculator="emt"), settings=settings, budget={"labels": 40}
    )
    flow = maker.make("Cu")
    assert db.campaigns.count_documents({}) == 2
    output = run_flow(flow)
    assert output.model == find_model("copper")["_id"] and db.labels.count_documents({}) == labels == 40
    assert [record.items for record in output.load().rounds] == [31, 9]

    guided = list(db.tasks.find({"campaign": "copper", "kind": "label", "round": 2}))
    potential = MTPCalculator(stored_potential(output.load().rounds[1].model))
    for task, atoms in zip(guided, load_structures(task["item"] for task in guided), strict=True):
        error = abs(potential.get_potential_energy(atoms) - EMT().get_potential_energy(atoms)) / len(atoms)
        assert (task["score"], task["found"]) == (pytest.approx(error, abs=1e-6), error > 0.1)


def test_a_campaign_takes_a_potentials_file_from_its_own_folder(db, cli, tmp_path):
    shutil.copyfile(EXAMPLE / "potential.mtp", tmp_path / "teacher.mtp")
    (tmp_path / "c.toml").write_text(
        'name = "pupil"\nelements = "Al"\nengine.potential = "teacher.mtp"\n'
        "[budget]\nlabels = 4\nbatch = 4\n[potential]"
    )
    cli("campaign", "init", tmp_path / "c.toml")
    assert "teacher.mtp stands in for DFT" in cli("campaign", "run").output
    assert db.labels.count_documents({"status": "done"}) == 4


def test_what_the_first_release_stored_opens_whole_and_goes_on_with_no_label_repeated(
    migrated, cli, tmp_path
):
    copper, nickel = (TrainingRun.objects.get(chemsys=symbol) for symbol in ("Cu", "Ni"))
    assert (copper.recipe["max_atoms"], copper.spent.calls, nickel.recipe["crystals"]) == (3, 45, 4)
    assert (copper.model, copper.is_dft) == (find_model("active")["_id"], False)
    whole, _ = write_report(Verification.objects.get(chemsys="Au-Cu").id, tmp_path / "old")
    assert len(whole["errors"]) > 10 and whole["parts_not_run"] == ["elastic", "faults"]
    old = Verification.objects.get(model=copper.model)
    before = list(migrated.labels.find({}, ["energy"]))

    tests = ("--parts", "bulk", "defects", "repulsion", "--cell-cap", 8)
    cli("assyst", "Cu", *SMALL, "--budget", 45, *tests, "--out", tmp_path)
    assert summary_of(tmp_path)["dataset"] == copper.dataset
    # The labels are fitted anew, with a repulsive core. The stored potential is as it was.
    cli("verify", copper.model, "--calculator", "emt", *tests, "--out", tmp_path / "again")
    for name, error in summary_of(tmp_path / "again")["errors"].items():
        assert error["mae"] == pytest.approx(old.errors[name].mae, rel=0.02, abs=0.01)
    cli(
        "assyst",
        "Ni",
        *SMALL,
        "--mode",
        "paper",
        "--crystals",
        4,
        "--every",
        3,
        "--no-verify",
        "--out",
        tmp_path,
    )
    assert summary_of(tmp_path)["dataset"] == nickel.dataset
    assert list(migrated.labels.find({}, ["energy"])) == before

    assert "44 of 44 labels" in cli("campaign", "run", "silver").output
    assert migrated.labels.count_documents({}) == len(before) + 7
    assert find_model("silver")["_id"] == connect().campaign("silver").model.iloc[-1]


def test_an_engine_that_always_fails_stops_the_run_after_one_round(db, cli, tmp_path):
    result = cli("assyst", "Mg", *SMALL, "--no-verify", "--out", tmp_path, fails=True)
    assert "rejected for: failed (crash)" in result.output
    assert db.labels.count_documents({}) == 31


def test_a_dry_run_counts_the_stages_and_stores_nothing(db, cli):
    output = cli("assyst", "Cu-Au", *SMALL, "--mode", "paper", "--parts", "bulk", "--dry-run").output
    counts = {line[:24].strip(): line[24:36].strip().replace(",", "") for line in output.splitlines()}
    count = len(Recipe.of("Au Cu", max_atoms=3).seeds())
    assert [int(counts[stage]) for stage in ("random crystals", "copies by stretch")] == [
        count,
        4 * count,
    ]
    assert int(counts["verify bulk"]) == 2 * 3 * 7
    total = cli("assyst", "Cu", *SMALL, "--budget", 321, "--no-verify", "--dry-run").output
    assert "321" in next(line for line in total.splitlines() if line.startswith("total"))
    assert not db.structures.count_documents({})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--radii", "Au=1"], "not among the elements"),
        (["--radii", "Cu"], "ELEMENT=NUMBER"),
        (["--sigma", "nan"], "sigma"),
        (["--level", 7], "level"),
        (["--budget", 5], "at least that budget"),
        (["--budget", 10**20], "budget"),
        (["--batch", 0], "batch"),
        (["--hydro", 0.9], "hydro"),
        (["--max-force", 0], "max_force"),
        (["--kelvin", 20], "kelvin"),
        (["--target", -1], "target"),
        (["--crystals", 5], "for the paper's recipe"),
        (["--mode", "paper", "--budget", 500], "for the active mode"),
        (["--parts", "bulck"], "no part 'bulck'"),
    ],
)
def test_bad_settings_are_refused_before_any_work(db, cli, tmp_path, options, message):
    assert message in cli("assyst", "Cu", *SMALL, *options, "--out", tmp_path, fails=True).output
    assert not db.labels.count_documents({})


def test_the_aluminium_example_fits_its_own_labels():
    errors = measure_errors(
        read_mtp(EXAMPLE / "potential.mtp"), ase.io.read(EXAMPLE / "training.extxyz.gz", ":")
    )
    assert errors.n_structures == 196 and errors.mae["energy"] < 0.02 and errors.mae["force"] < 0.03
