import json
import pickle
import shutil
from dataclasses import dataclass
from typing import ClassVar

import ase.io
import numpy as np
import pytest
from ase.build import bulk

from hullward import engines
from hullward.db.calculations import method_id
from hullward.engines import Engine, Result, load_engine, make_engine
from hullward.errors import InputError
from hullward.flows.engines import EngineRequest, choose_engine
from hullward.flows.mtp import MTPFitMaker
from hullward.flows.run import run_flow
from hullward.mtp import read_mtp


@dataclass(frozen=True, kw_only=True)
class Flat(Engine):
    name: ClassVar[str] = "flat"

    def physics(self):
        return {}

    def check(self, elements):
        pass

    def static(self, atoms):
        return Result(atoms, -1.0, np.zeros((len(atoms), 3)), np.zeros(6), "flat")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("word", "name", "options"),
    [
        ("VASP", "vasp", {}),
        ("foundation", "foundation", {}),
        ("ase:emt", "ase", {"calculator": "emt"}),
        ("ase:my.module:Class", "ase", {"calculator": "my.module:Class"}),
        ("forcefield:CHGNet", "forcefield", {"calculator": "CHGNet"}),
        ("my.module:Engine", "my.module:Engine", {}),
        ("stored", "mtp", {"files": ["stored"]}),
        ("p.MTP", "mtp", {"files": ["p.MTP"]}),
        ("p.nqx", "foundation", {"files": ["p.nqx"]}),
        ("p.yace", "lammps", {"files": ["p.yace"]}),
    ],
)
def test_an_engine_and_a_potential_are_named_in_the_same_ways(folder, word, name, options):
    for file in ("p.MTP", "p.nqx", "p.yace"):
        (folder / file).touch()
    assert choose_engine(word) == choose_engine(potential=word) == EngineRequest(name, "accurate", options)
    assert choose_engine(name, word) == choose_engine(word)


def test_what_is_no_engine_is_named_with_the_choices(db):
    assert choose_engine().name == "qe"
    with pytest.raises(InputError, match=r"'vsap'. Stored: none. The engines are ase, .* vasp"):
        choose_engine("vsap").engine()
    with pytest.raises(InputError, match="not a potential for the engine qe"):
        choose_engine("qe", "ase:emt")
    with pytest.raises(InputError, match="given twice"):
        choose_engine("ase:emt", options={"calculator": "lj"})
    with pytest.raises(InputError, match="takes one potential"):
        choose_engine("mtp").engine()
    with pytest.raises(InputError, match="not a subclass"):
        choose_engine("json:dumps").engine()


def test_an_engine_is_one_file(folder, monkeypatch):
    (folder / "level.py").write_text(
        f"from {__name__} import Flat\n\nclass Level(Flat):\n    name = 'even'\n"
    )
    monkeypatch.setattr(engines, "__path__", [*engines.__path__, str(folder)])
    try:
        assert choose_engine("even").engine(["Al"]).run(bulk("Al")).energy == -1
    finally:
        engines.KINDS.pop("even", None)
    outside = choose_engine(f"{__name__}:Flat").engine()
    assert load_engine(json.loads(json.dumps(outside.spec))) == outside


def test_an_mtp_is_one_method_stored_or_as_a_file_and_labels_like_any_engine(db, cli, folder, training):
    fit = run_flow(MTPFitMaker(level=6, steps=2).make(training[:30], model_name="mine"))
    cli("mtp", "export", "mine", "--out", "a")
    shutil.copy("a/potential.almtp", "copy.almtp")
    stored, copied = (choose_engine(word).engine(["Al"]) for word in ("mine", "copy.almtp"))
    assert (stored.title, stored.model, copied.title) == ("mine", fit.id, "copy.almtp")
    assert method_id(stored) == method_id(copied) == method_id(make_engine("mtp", [], files="copy.almtp"))
    assert stored.grades(training[:30]).max() < 1.01 < stored.grades([bulk("Cu", a=2.9)])[0]

    # A worker on another machine has the database but not the file, and one of our own has neither.
    (folder / "copy.almtp").unlink()
    expected = [p.energy for p in read_mtp("a/potential.mtp").predict(training[40:43])]
    assert [r.energy for r in load_engine(copied.spec).run_many(training[40:43])] == pytest.approx(expected)
    ase.io.write("new.extxyz", [atoms.copy() for atoms in training[40:43]])
    cli("label", "new.extxyz", "--potential", "mine", "--out", "labelled.extxyz")
    assert [a.get_potential_energy() for a in ase.io.read("labelled.extxyz", ":")] == pytest.approx(expected)
    sent = pickle.dumps(stored)
    db["arrays.files"].drop()
    assert pickle.loads(sent).run(training[40]).energy == pytest.approx(expected[0])
    with pytest.raises(InputError, match="mine covers Al, Cu, but not Fe"):
        stored.run(bulk("Fe"))


def test_potentials_of_schema_1_keep_their_names_and_coefficients(migrated, stored_by_release, cli, folder):
    released = {model["name"]: model for model in stored_by_release("models") if "name" in model}
    assert "copper" in released
    assert migrated.models.count_documents({"name": {"$exists": True}}) == 0
    for name, model in released.items():
        engine = choose_engine(name).engine()
        assert (engine.model, engine.arrays, engine.title) == (model["_id"], model["arrays"], name)
    cli("mtp", "export", "copper", "--out", "a")
    assert json.loads((folder / "a/summary.json").read_text())["errors"] == released["copper"]["errors"]
