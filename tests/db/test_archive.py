import zipfile
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk

from hullward.db import connect, connection, store
from hullward.db.potentials import stored_potential
from hullward.engines import make_engine
from hullward.flows.label import label_structures
from hullward.schemas import DOCUMENTS, migrations

VERSION_1 = Path(__file__).parent / "schema-1.zip"


def everything(database):
    names = set(database.list_collection_names()) - {"schema", "claims"}
    return {
        name: found for name in names if (found := sorted(database[name].find(), key=lambda d: str(d["_id"])))
    }


def empty(database):
    for name in set(database.list_collection_names()) - {"schema"}:
        database[name].delete_many({})


def test_a_dump_moves_everything_and_merges(db, cli, tmp_path):
    (label,) = label_structures([bulk("Al")], make_engine("ase", ["Al"], calculator="emt")).labels
    arrays = store.save_arrays({"x": np.arange(10**6)})
    db.notes.insert_one({"text": "a user's own collection"})
    before = everything(db)
    cli("db", "dump", tmp_path / "all.zip")
    assert "exists" in cli("db", "dump", tmp_path / "all.zip", fails=True).output

    empty(db)
    db.labels.insert_one({"_id": label, "status": "failed"})
    cli("db", "restore", tmp_path / "all.zip")
    assert everything(db) == before
    assert store.load_arrays(arrays)["x"][-1] == 10**6 - 1
    assert "Added 0 " in cli("db", "restore", tmp_path / "all.zip").output

    empty(db)
    with (
        zipfile.ZipFile(tmp_path / "all.zip") as whole,
        zipfile.ZipFile(tmp_path / "edited.zip", "w") as edited,
    ):
        for name in whole.namelist():
            edited.writestr(name, whole.read(name).replace(b"user's", b"USER'S"))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "all.zip").read_bytes()[:-100])
    for name in ("edited.zip", "cut.zip"):
        assert "not a whole dump" in cli("db", "restore", tmp_path / name, fails=True).output
    assert everything(db) == {}


def test_a_merge_keeps_the_formation_energy_from_more_starts(db, cli, tmp_path):
    def label(name, starts):
        return {"_id": name, "structure": name, "status": "done", "properties": {"starts": starts}}

    db.labels.insert_many([label("a", 2), label("b", 1)])
    cli("db", "dump", tmp_path / "all.zip")
    empty(db)
    db.labels.insert_many([label("a", 1), label("b", 2)])
    cli("db", "restore", tmp_path / "all.zip")
    assert db.labels.distinct("properties.starts") == [2]


def test_the_stored_dump_of_version_1_opens_whole(db, cli, tmp_path):
    cli("db", "restore", VERSION_1)
    for kind in DOCUMENTS:
        assert kind.objects.count() > 0, kind
        for record in kind.objects:
            record.validate()
    found = connect()
    listed = found.candidates()
    assert list(found.predict(listed.formula).e_above_hull) == pytest.approx(
        list(listed.e_above_hull), abs=1e-5
    )
    assert found.campaign("halides").attrs["labels"] == 12
    assert next(found.structures("Al")).get_volume() > 0
    potential = stored_potential("aluminium")
    assert np.isfinite(next(iter(potential.predict([bulk("Al")]))).energy)


def test_migrations_run_on_opening_and_on_restoring(db, cli, tmp_path, monkeypatch):
    db.methods.insert_one({"_id": "m", "title": "old"})
    cli("db", "dump", tmp_path / "old.zip")
    current = migrations.SCHEMA_VERSION
    monkeypatch.setattr(migrations, "SCHEMA_VERSION", current + 1)
    monkeypatch.setitem(
        migrations.MIGRATIONS,
        current,
        lambda opened: opened.methods.update_many({}, {"$rename": {"title": "name"}}),
    )

    connection.close_database()
    opened = connection.database()
    assert (opened.methods.find_one()["name"], opened.schema.find_one()["version"]) == ("old", current + 1)
    assert "empty database" in cli("db", "restore", tmp_path / "old.zip", fails=True).output
    empty(opened)
    cli("db", "restore", tmp_path / "old.zip")
    assert opened.methods.find_one() == {"_id": "m", "name": "old"}
