"""Whole runs, with EMT standing in for DFT."""

import json
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from hullward.crystals.cells import symmetry
from hullward.crystals.random.filters import dimer
from hullward.db import assyst as stages
from hullward.db import store
from hullward.db.assyst import Made, load_stage, save_stage
from hullward.db.calculations import labelled_atoms
from hullward.db.datasets import dataset_members
from hullward.db.potentials import find_model
from hullward.db.structures import load_structures
from hullward.flows.assyst.paper import crystal_stage, perturbed_stage
from hullward.flows.assyst.recipe import Recipe
from hullward.flows.campaigns.loop import make_loop
from hullward.flows.campaigns.settings import CampaignSettings
from hullward.flows.label import label_structures
from hullward.flows.launch.worker import work
from hullward.mtp import MTPCalculator, measure_errors, read_mtp
from hullward.progress import log
from hullward.schemas import Label, Origin, Round, Structure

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
        and summary_of(tmp_path)["ended"] == "the budget is spent"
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
    assert "stands in for DFT" in page and page.count("<img") == 5


def test_a_minimum_that_is_reached_twice_gets_twice_the_copies(db):
    recipe = Recipe.of("Cu")
    minima = save_stage(recipe.id, "full", "", lambda _: [Made(bulk("Cu", cubic=True), "full")] * 2)
    assert len(load_stage(minima).structures) == 2
    assert len(set(load_stage(perturbed_stage(recipe, minima, "rattle")).structures)) == 8


def test_an_interrupted_stage_resumes_with_nothing_lost_or_doubled(db, monkeypatch):
    recipe = Recipe.of("Cu", crystals=600, max_atoms=8)
    crystals, insert, calls = crystal_stage(recipe), store.insert_missing, Counter()

    def interrupted(kind, documents):
        calls[kind] += 1
        if calls[Origin] == 2:
            raise KeyboardInterrupt
        return insert(kind, documents)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "insert_missing", interrupted)
        perturbed_stage(recipe, crystals, "stretch")
    ids = load_stage(perturbed_stage(recipe, crystals, "stretch")).structures
    assert len(ids) > store.BATCH and store.collection(Structure).count_documents({}) == 600 + len(ids)
    assert db.origins.count_documents({"step": "stretch"}) == len(ids) == sum(1 for _ in load_structures(ids))
    monkeypatch.setattr(stages, "save_made", None)
    assert crystal_stage(recipe) == crystals


def test_a_campaign_runs_the_same_rounds_and_finds_what_its_potential_got_wrong(db, caplog, monkeypatch):
    potential = {"level": 6, "cutoff": 4.5, "max_atoms": 4, "target": 1e-9}
    engine = {"name": "ase", "options": {"calculator": "emt"}}
    settings = CampaignSettings(
        name="copper", elements="Cu", budget={"labels": 60}, engine=engine, potential=potential
    )
    monkeypatch.setattr(log, "propagate", True)
    make_loop(CampaignSettings(**settings.model_dump() | {"budget": {"labels": 6}}), {}).freeze()
    assert "take 30 labels" in caplog.text
    loop = make_loop(settings, make_loop(settings, {}).freeze())
    first = loop.plan(1, [], set(), 40)
    assert len(set(first.items)) == 40 and first.model is None

    label_structures(load_structures(first.items), loop.run.engine)
    assert not loop.label(first.items[-1], False).found
    store.save(Round(id="first", campaign="copper", number=1, n_labels=0))
    second = loop.plan(2, [], set(first.items), 6)
    assert len(second.items) == 6 and set(second.items).isdisjoint(first.items) and second.error > 0
    assert find_model("copper")["_id"] == second.model
    outcome = loop.label(second.items[0], False)
    assert outcome.found and store.load(Label, outcome.label).structure == second.items[0]
    settings.potential.target = 10.0
    assert not loop.label(second.items[0], False).found


def test_an_engine_that_always_fails_stops_the_run_after_one_round(db, cli, tmp_path):
    result = cli("assyst", "Mg", *SMALL, "--no-verify", "--out", tmp_path, fails=True)
    assert "every calculation of the first round failed" in result.output
    assert db.labels.count_documents({}) == 31


def test_a_dry_run_counts_the_stages_and_stores_nothing(db, cli):
    output = cli("assyst", "Cu-Au", *SMALL, "--mode", "paper", "--parts", "bulk", "--dry-run").output
    counts = {line[:24].strip(): line[24:36].strip().replace(",", "") for line in output.splitlines()}
    crystals = len(Recipe.of("Au Cu", max_atoms=3).seeds())
    assert [int(counts[stage]) for stage in ("random crystals", "copies by stretch")] == [
        crystals,
        4 * crystals,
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
        (["--crystals", 5], "for the paper's recipe"),
        (["--mode", "paper", "--budget", 500], "for the active mode"),
        (["--parts", "bulck"], "no part 'bulck'"),
    ],
)
def test_bad_settings_are_refused_before_any_work(db, cli, tmp_path, options, message):
    assert message in cli("assyst", "Cu", *SMALL, *options, "--out", tmp_path, fails=True).output
    assert not db.labels.count_documents({})


def test_the_aluminium_example_fits_its_own_labels():
    folder = Path(__file__).parents[2] / "examples/aluminium"
    errors = measure_errors(
        read_mtp(folder / "potential.mtp"), ase.io.read(folder / "training.extxyz.gz", ":")
    )
    assert errors.n_structures == 196 and errors.mae["energy"] < 0.02 and errors.mae["force"] < 0.03
