"""What earlier releases stored opens whole. Each study's own tests check its migrated values."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk
from monty.json import MontyDecoder

from hullward.db import archive, connect, connection, names, store
from hullward.db.datasets import dataset_members, freeze_dataset
from hullward.db.potentials import stored_potential
from hullward.schemas import DOCUMENTS, Dataset, Link, Model, migrations

HERE = Path(__file__).parent
KINDS = {kind.__name__: kind for kind in DOCUMENTS}


def assert_whole():
    for kind in DOCUMENTS:
        for record in kind.objects:
            record.validate()
            for name, field in kind._fields.items():
                if isinstance(field, Link) and record[name]:
                    store.load(KINDS[field.target], record[name])
            if getattr(record, "arrays", None):
                store.load_arrays(record.arrays)


def contents(database):
    """All but the times, and the ids that GridFS draws."""
    found = {kind: list(store.collection(kind).find({}, {"created": 0}).sort("_id")) for kind in DOCUMENTS}
    return found, sorted(database["arrays.files"].distinct("filename"))


def test_the_first_dump_opens_whole(db, cli):
    cli("db", "restore", HERE / "schema-1.zip")
    assert_whole()
    found = connect()
    screen = found.campaign("halides").screen.iloc[-1]
    listed = found.candidates(screen=screen)
    again, new = found.predict(listed.formula, screen=screen), ~listed.known
    assert list(again.e_above_reference_hull) == pytest.approx(list(listed.e_above_reference_hull), abs=1e-5)
    # A known compound now gets the reference's verdict, and the stored row keeps the one that it had.
    assert list(again.e_above_hull[new]) == pytest.approx(list(listed.e_above_hull[new]), abs=1e-5)
    assert found.campaign("halides").attrs["labels"] == 12
    assert next(found.structures("Al")).get_volume() > 0
    potential = stored_potential("aluminium")
    assert np.isfinite(next(iter(potential.predict([bulk("Al")]))).energy)


def test_the_dump_of_version_2_opens_whole(db):
    """It is never rewritten: a change to what is stored needs a migration."""
    archive.restore(HERE / "schema-2.zip")
    assert_whole()
    studies = ("screens", "validations", "searches", "training_runs", "verifications", "diagrams")
    assert all(db[name].count_documents({}) for name in studies)
    assert stored_potential("copper").level == 6
    for name in studies:
        assert "'missing': True" not in str(connect().provenance(db[name].find_one()["_id"]))
    # Queued jobs name functions and classes, which must still be there.
    for firework in db.fireworks.find({"state": {"$ne": "COMPLETED"}}):
        assert callable(json.loads(firework["spec"]["_tasks"][0]["job"], cls=MontyDecoder).function)


def test_a_database_opens_whole_and_its_names_keep_their_meanings(migrated, stored_by_release):
    assert migrated.schema.find_one()["version"] == migrations.SCHEMA_VERSION
    assert_whole()
    for name in ("structures", "labels", "methods", "datasets", "references", "models", "screens", "tasks"):
        assert {each["_id"] for each in stored_by_release(name)} <= set(migrated[name].distinct("_id"))
    assert "results" not in migrated.list_collection_names()
    assert len(dataset_members(names.resolve(Dataset, "copper"))[0]) == 24
    assert stored_potential(names.resolve(Model, "copper")).level == 6


def test_a_migration_may_be_repeated(migrated):
    before = contents(migrated)
    migrations.migrate(migrations.Stored(migrated), 1)
    assert contents(migrated) == before


def test_an_older_dump_joins_a_database_that_is_not_empty(migrated):
    whole = contents(migrated)
    for name in set(migrated.list_collection_names()) - {"schema"}:
        migrated[name].delete_many({})
    archive.restore(HERE / "schema-1-work.zip")
    assert contents(migrated) == whole

    newer = freeze_dataset("copper", ["a label"])
    assert sum(archive.restore(HERE / "schema-1-work.zip").values()) == 0
    archive.restore(HERE / "schema-1.zip")
    assert names.resolve(Dataset, "copper") == newer
    assert set(names.listed(Model)) >= {"copper", "aluminium"}
    assert not [name for name in migrated.list_collection_names() if "restore" in name]


def test_a_later_schema_is_refused(db, cli, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "later.zip", "w") as later:
        later.writestr("manifest.json", '{"schema_version": 99}')
    assert "Upgrade hullward" in cli("db", "restore", tmp_path / "later.zip", fails=True).output
    connection.close_database()
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "SCHEMA_VERSION", 1)
        assert "Upgrade hullward" in cli("db", "start", fails=True).output
