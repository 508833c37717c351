"""What schema version 1 stored about labels, in the form in which it stored it."""

import json

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT

from hullward.db import store
from hullward.db.calculations import (
    Calculation,
    label_document,
    load_calculations,
    method_id,
    missing,
    save_engine,
    save_method,
    scale_of,
)
from hullward.db.structures import structure_document, structure_id
from hullward.engines import make_engine
from hullward.flows.label import LabelMaker, label_structures
from hullward.flows.run import run_flow
from hullward.schemas import Label, Method
from hullward.schemas.labels import Work
from hullward.schemas.migrations import Stored
from hullward.schemas.migrations.to_2.labels import migrate


@pytest.fixture
def upgrade(db):
    """Twice, as after a kill."""
    return lambda: [migrate(Stored(db)) for _ in range(2)]


def stored_label(db, atoms, method, task="static", **fields):
    structure = {key: value for key, value in structure_document(atoms).items() if key != "extras"}
    calculation = Calculation(structure["_id"], method, task)
    db.structures.replace_one({"_id": structure["_id"]}, structure, upsert=True)
    db.labels.insert_one(label_document(calculation, structure, **fields))
    return calculation


def test_a_list_of_work_keeps_its_name(db, upgrade):
    engine, structure = make_engine("ase", ["Al"], calculator="emt"), structure_document(bulk("Al"))
    db.structures.insert_one(structure)
    table = np.array([(structure["_id"], save_engine(engine), "static")], dtype="S")
    name = store.save_arrays(
        {"calculations": table, "engines": np.array(json.dumps({method_id(engine): engine.spec}))}
    )
    other = store.save_ids(["a"])
    upgrade()
    assert run_flow(LabelMaker().make(name)).computed == 1
    assert store.load_ids(other) == ["a"] and not db["arrays.files"].find_one({"filename": name})


def test_the_label_of_an_open_structure_goes_to_the_periodic_one_that_was_computed(db, upgrade):
    engine, periodic = make_engine("ase", ["Al"], calculator="emt"), bulk("Al", cubic=True)
    periodic.translate([-0.3, 5.0, 0.1])
    cluster = periodic.copy()
    cluster.pbc = False
    stored_label(db, cluster, save_engine(engine), energy=-7.0)
    imported = stored_label(db, cluster, save_method("import", {"name": "mine"}, None), energy=-8.0)
    upgrade()
    run = label_structures([periodic, cluster], engine)
    assert run.computed == 1
    assert [a.get_potential_energy() for a in run.atoms()] == pytest.approx(
        [-7, EMT().get_potential_energy(cluster)]
    )
    kept = store.load(Label, imported.label)
    assert (kept.status, kept.extras) == ("done", ["open"])


def test_shifted_grids_of_turned_cells_and_killed_runs_are_computed_again(db, upgrade):
    qe, upright = save_method("qe", {}, "pbe"), bulk("Si")
    turned = Atoms(
        "Si2", cell=upright.cell.cellpar(), scaled_positions=upright.get_scaled_positions(), pbc=True
    )

    def failure(status):
        return {
            "status": "failed",
            "failure": {"cause": "crash", "message": f"the process ended with status {status}"},
        }

    wrong = [
        stored_label(db, turned, qe, properties={"grid": [3, 3, 3, 1]}),
        stored_label(
            db, turned, qe, "full", properties={"grid": [3, 3, 3, 1]}, final_structure=structure_id(turned)
        ),
        stored_label(db, bulk("Al"), qe, **failure(-9)),
    ]
    wrong.append(
        stored_label(
            db, turned, qe, "formation", formation={"energy": 0, "scale": "pbe", "source": wrong[1].label}
        )
    )
    right = [
        stored_label(db, upright, qe, properties={"grid": [3, 3, 3, 1]}),
        stored_label(
            db, turned, save_method("qe", {"centred": True}, "pbe"), properties={"grid": [5, 5, 5, 0]}
        ),
        stored_label(db, bulk("Mg"), qe, **failure(-11)),
    ]
    upgrade()
    assert missing(wrong + right) == wrong
    for label in Label.objects:
        label.validate()


def test_vasp_methods_state_what_is_on_the_materials_projects_scale(db, upgrade):
    usual = save_method("vasp", {"input_set": "StaticSetGenerator", "incar": {}, "hubbard": False}, "pbe")
    theirs = save_method("vasp", {"input_set": "MPStaticSet", "incar": {}, "hubbard": True}, None)
    formed = [
        stored_label(
            db, bulk(name, "rocksalt", 5), usual, "formation", formation={"energy": -1, "scale": "pbe"}
        )
        for name in ("CaO", "YbO")
    ]
    upgrade()
    method = store.load(Method, usual)
    assert [scale_of(method, [metal, "O"]) for metal in ("Ca", "Yb")] == ["pbe", method.name]
    assert [store.load(Label, each.label).formation.scale for each in formed] == ["pbe", method.name]
    assert store.load(Method, theirs).scale == "mp-uncorrected"


def test_every_label_that_the_release_computed_rightly_stays_as_it_was(stored_by_release, migrated):
    for old in stored_by_release("labels"):
        label = store.load(Label, old["_id"])
        assert (label.status, label.energy, label.forces) == (
            old["status"],
            old.get("energy"),
            old.get("forces"),
        )
        assert (label.properties.to_mongo() if label.properties else None) == old.get("properties")
    assert {each.method for work in Work.objects for each in load_calculations(work.id)} <= set(
        Method.objects.scalar("id")
    )
    assert Work.objects.count() > 10


def test_misread_hybrids_are_withdrawn_and_their_files_give_the_right_energy(db, upgrade, cli, shared):
    functionals = {
        "PBE": "1 4 3 4 0 0 0",
        "SCAN": "0 0 0 0 0 263",
        "PBE0": "6 4 8 4 0",
        "HSE": "1 4 12 4 0",
    }
    for name, numbers in functionals.items():
        method = save_method("import", {"name": "qe", "functional": numbers}, None)
        stored_label(db, bulk("Kr"), method, energy=-481.0, replica="-481.0", version=name)
    upgrade()
    assert sorted(db.labels.distinct("version", {"failure.cause": "outdated"})) == ["HSE", "PBE0"]
    cli("import", shared / "user-files/pw-hybrid-energy/Kr.out")
    energies = db.labels.distinct("energy", {"status": "done", "version": {"$nin": ["PBE", "SCAN"]}})
    assert energies == pytest.approx([-504.032], abs=1e-3)
