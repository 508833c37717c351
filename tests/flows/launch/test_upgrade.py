"""The unfinished work in a database or dump of commit b424b3d runs to its end, and repeats no engine call."""

import json
import runpy
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from hullward.db import archive, connect, names
from hullward.db.calculations import Calculation, method_id
from hullward.db.structures import structure_id
from hullward.engines.calculators import Calculator
from hullward.engines.lammps.engine import Lammps
from hullward.flows.launch.worker import work
from hullward.schemas import Model

DUMPS = Path(__file__).parents[2] / "db"
SCRIPT = runpy.run_path(str(DUMPS / "make_dump.py"))


@pytest.fixture
def computed(monkeypatch):
    """The ids of the labels that EMT computes from now on, in this process."""
    seen, run = [], Calculator.run

    def noting(self, atoms, task="static"):
        seen.append(Calculation(structure_id(atoms), method_id(self), task).label)
        return run(self, atoms, task)

    monkeypatch.setenv("HULLWARD_CORES", "1")
    monkeypatch.setattr(Calculator, "in_process", True)
    monkeypatch.setattr(Calculator, "run", noting)
    return seen


def move_files(database, folder):
    SCRIPT["write_potential"](folder / "AuCu.eam.alloy")
    for firework in database.fireworks.find():
        text = firework["spec"]["_tasks"][0]["job"].replace(str(SCRIPT["FOLDER"]), str(folder))
        database.fireworks.update_one({"_id": firework["_id"]}, {"$set": {"spec._tasks.0.job": text}})


def test_submitted_flows_of_a_database(migrated, stored_by_release, computed, tmp_path, monkeypatch):
    move_files(migrated, tmp_path)
    monkeypatch.setattr(Lammps, "dynamics", lambda *_: pytest.fail("the diagram's free energies are stored"))
    work()
    unfinished = migrated.launches.find({"state": {"$ne": "COMPLETED"}})
    assert [launch["action"]["stored_data"] for launch in unfinished] == []
    assert migrated.workflows.distinct("state") == ["COMPLETED"]

    before = stored_by_release("labels")
    assert computed and len(set(computed)) == len(computed)
    assert set(computed).isdisjoint(label["_id"] for label in before)
    # Nor has any of them been repeated under another id.
    old, new = (
        Counter((x["formula"], x["task"]) for x in labels) for labels in (before, migrated.labels.find())
    )
    assert new["AlNi", "full"] == old["AlNi", "full"] == 1
    assert new["Pt", "volume"] == old["Pt", "volume"] == 3
    assert old["Pd", "static"] == 31 and new["Pd", "static"] == 45
    assert new["Au", "volume"] == old["Au", "volume"] + 1

    assert migrated.models.find_one(names.resolve(Model, "queued"))["fitted"]["level"] == 2
    assert len(pd.read_csv(tmp_path / "queued/screen/candidates.csv")) > 0
    assert set(pd.read_csv(tmp_path / "queued/free-energy/free_energies.csv").phase) == {"Cu_fcc"}
    stable = json.loads((tmp_path / "queued/diagram/summary.json").read_text())["stable"]
    assert "Cu_fcc" not in stable and "Au_fcc" in stable


def test_campaigns_of_a_dump(computed, db, cli, stored_by_release):
    archive.restore(DUMPS / "schema-1-work.zip")
    # Four metals make twelve crystals, of which the table holds all but three.
    for name, labels in (("metals", 3), ("silver", 44)):
        cli("campaign", "run", name, "--workers", 1, "--interval", 0.01)
        status = connect().campaign(name).attrs
        assert (status["state"], status["labels"], status["failures"]) == ("finished", labels, [])
    assert len(set(computed)) == len(computed)
    assert set(computed).isdisjoint(label["_id"] for label in stored_by_release("labels"))
    assert db.labels.count_documents({"_id": {"$in": computed}, "formula": "Ag"}) == 7
    assert db.labels.count_documents({"_id": {"$in": computed}, "nsites": 10, "task": "full"}) == 2

    archive.restore(DUMPS / "schema-1-work.zip")
    assert db.campaigns.distinct("state") == ["finished"]
