"""Which labels may enter a hull: not wrong tables, not retracted ones, and force fields only by name."""

import json
from dataclasses import replace

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk

from hullward.crystals import get_prototype
from hullward.db import connect, store
from hullward.db.calculations import method_id
from hullward.db.entries import retract
from hullward.db.phase_hulls import gather
from hullward.db.references import find_reference, load_reference, save_reference
from hullward.db.structures import CHEMISTRY, site_document
from hullward.engines import make_engine
from hullward.errors import InputError, ScaleError
from hullward.flows.hull import check_scale
from hullward.flows.hull.maker import HullMaker
from hullward.flows.label import LabelMaker
from hullward.flows.run import run_flow
from hullward.schemas import Label, Method, Reference
from hullward.schemas.migrations.stored import Stored
from hullward.schemas.migrations.to_2.references import migrate
from hullward.thermo import bundled_reference
from hullward.thermo.probes import check_force_field
from hullward.thermo.references import published_reference

# Plain PBE formation energies, to two decimals.
PEROVSKITES = {"Sr Ti O": -3.14, "Ba Ti O": -3.09, "Ba Zr O": -3.24, "Ca Ti O": -3.15, "Sr Mg O": -2.0}


def store_table(name, offset):
    """Unchecked, as the first release stored any table."""
    store.save(Method(id=name, name=f"{name}.csv", engine="table", scale="pbe"))
    for sites, energy in PEROVSKITES.items():
        crystal = site_document(get_prototype("perovskite"), sites.split())
        label = {"structure": crystal["_id"], "method": name, "task": "formation", "status": "done"}
        label |= {"_id": name + sites, "formation": {"energy": energy + offset, "scale": "pbe"}}
        store.insert_missing(Label, [label | {key: crystal[key] for key in CHEMISTRY}])


def sources(section):
    return {entry.source for entry in section.entries} - {"mp-2019"}


def test_a_stored_wrong_table_spoils_no_hull(db):
    store_table("right", 0.0)
    store_table("wrong", -0.2)
    # The reference knows none of the table's compounds in this system.
    section = gather(["Sr", "Mg", "O"])
    assert sources(section) == {"right.csv"}
    assert "wrong.csv contradicts the reference mp-2019" in section.hull.notes[0]
    with pytest.raises(ScaleError, match="contradicts"):
        gather(["Sr", "Ti", "O"], methods=["wrong.csv"])


def test_a_screen_of_a_wrong_table_adds_no_predictions(db, cli, tmp_path):
    metals = ["Ca", "Sr", "Ba", "Ti", "Zr", "Hf"]
    rows = [
        f"{a},{b},O,{-4.0 + 0.01 * len(a + b) + 0.02 * metals.index(a)}"
        for a in metals
        for b in metals
        if a != b
    ]
    (tmp_path / "low.csv").write_text("\n".join(["A,B,C,e_form", *rows]))
    (tmp_path / "small.csv").write_text("formula,e_form\nCaO,-3\n")
    cli("reference", "load", tmp_path / "small.csv", "--name", "small", "--scale", "pbe")
    screen = ("--prototype", "perovskite", "--scale", "pbe", "--reference", "small", "--model", "krr")
    cli(
        "screen",
        "--labels",
        tmp_path / "low.csv",
        *screen,
        "--elements",
        *metals,
        "O",
        "--out",
        tmp_path / "out",
    )
    section = gather(["Sr", "Ca", "O"])
    assert not sources(section) and ["contradicts" in note for note in section.hull.notes] == [True, True]


def test_a_table_is_retracted_and_brought_back(db, cli):
    store_table("mine", 0.0)
    cli("retract", "mine.csv")
    section = gather(["Sr", "Ti", "O"])
    assert not sources(section) and not section.hull.notes
    with pytest.raises(InputError, match="is retracted"):
        gather(["Sr", "Ti", "O"], methods=["mine.csv"])
    retract("mine.csv", undo=True)
    assert sources(gather(["Sr", "Ti", "O"])) == {"mine.csv"}
    store.save(Method(id="other", name="mine.csv", engine="table", scale="mp-2019"))
    assert "other (scale mp-2019" in cli("retract", "mine.csv", fails=True).output


def test_old_results_keep_their_reference_and_new_work_gets_the_mended_one(db):
    old = save_reference(published_reference())
    assert "AlMg149" in load_reference(old).phases
    assert find_reference(old).phases == find_reference("mp-2019").phases == bundled_reference().phases
    own = save_reference(replace(published_reference(), name="mine", phases={"AlMg149": -0.02}))
    assert "AlMg149" in find_reference(own).phases


def test_a_snapshots_details_become_fields(db):
    details = {"database_version": "2026.04", "thermo_type": "GGA_GGA+U", "elements": ["Al", "Mg"]}
    columns = {"formula": np.array(["AlMg"], "S"), "e_form": np.array([-0.1])}
    arrays = store.save_arrays(columns | {"details": np.array(json.dumps(details))})
    store.save(Reference(id="old", name="today", scale="mp-2020", credit="MP", size=1, arrays=arrays))
    for _ in range(2):
        migrate(Stored(db))
    assert (load_reference("old").details, load_reference("old").phases) == (details, {"AlMg": -0.1})
    assert store.load_arrays(db.references.find_one()["arrays"]).keys() == columns.keys()


def test_a_force_field_enters_only_by_name_and_needs_no_element(db, foundation):
    salts = [bulk("MnO", "rocksalt", a=4.5), bulk("MgO", "rocksalt", a=4.25)]
    labelled = LabelMaker(engine=foundation, task="full").make(salts)
    run_flow(labelled)
    default = gather(["Mg", "Mn", "O"])
    assert not sources(default) and "force field" in default.hull.notes[0]
    rows = gather(["Mg", "Mn", "O"], methods=[method_id(foundation)]).rows
    ours = {row["formula"]: row for row in rows if row["origin"] != "reference"}
    assert {row["origin"] for row in ours.values()} == {"potential"}
    assert ours["MgO"]["e_form"] == pytest.approx(ours["MgO"]["e_form_known"], abs=0.02)
    assert ours["MnO"]["e_form"] == pytest.approx(ours["MnO"]["e_form_known"], abs=0.1)
    # Alone too, an oxide with +U must not be held against the plain metal.
    alone = gather(["Mn", "O"], "none")
    assert alone.hull.scale == "mp-2020" and alone.energies.min() == pytest.approx(-1.98, abs=0.1)


def test_the_foundation_potentials_hull_is_drawn_on_the_references_scale(db, cli, weights, tmp_path):
    ase.io.write(tmp_path / "salt.cif", bulk("MgO", "rocksalt", a=4.2))
    cli("hull", "Mg-O", "--engine", "foundation", "--structures", tmp_path / "salt.cif", "--out", tmp_path)
    drawn = pd.read_csv(tmp_path / "overlay.csv").set_index("formula")
    assert drawn.e_form["MgO"] == pytest.approx(bundled_reference().phases["MgO"], abs=0.02)
    assert drawn.origin["MgO"] == "potential" and db.labels.distinct("chemsys") == ["Mg-O"]


def test_a_declared_scale_is_checked(foundation):
    check_scale(foundation, ["Fe", "O", "N", "H", "Gd"])
    with pytest.raises(ScaleError, match="energy of pure"):
        check_scale(make_engine("ase", ["Cu"], calculator="emt", energy_scale="mp-uncorrected"), ["Cu"])
    with pytest.raises(ScaleError, match="no energy of Ra"):
        check_scale(foundation, ["Ra"])

    def trained_on_corrected(atoms):
        from hullward.thermo import conversion

        shift = conversion("mp-uncorrected", "mp-2020").of_structure(atoms)
        return foundation.run(atoms).energy + shift * len(atoms)

    with pytest.raises(ScaleError, match="below the reference"):
        check_force_field("other", "mp-uncorrected", ["Mg", "O"], trained_on_corrected)


def test_the_maker_stores_a_hull_that_a_query_can_filter(db):
    first = run_flow(HullMaker().make("Al-Ca"))
    assert "CaAl2" in first.stable and first.load().chemsys == "Al-Ca"
    assert {row["formula"] for row in first.phases() if row["stable"]} == set(first.stable)
    assert db.hull_phases.find_one({"formula": "CaAl2"})["e_decomposition"] < 0
    assert run_flow(HullMaker().make(["Ca", "Al"])).id == first.id
    store_table("mine", 0.0)
    with_labels, without = (run_flow(HullMaker(labels=flag).make("Sr-Ti-O")) for flag in (True, False))
    assert len(with_labels.phases()) == len(without.phases()) + 1


def test_a_retracted_method_is_exported_and_listed_only_by_name(db, cli, alloys, tmp_path):
    for seed, name in enumerate(("wrong", "right")):
        ase.io.write(tmp_path / f"{name}.extxyz", alloys(2 + seed, seed))
        cli("import", tmp_path / f"{name}.extxyz", "--method", name)
    retract("wrong")
    assert "Wrote 3 " in cli("export", tmp_path / "all.extxyz").output
    assert "Wrote 2 " in cli("export", tmp_path / "named.extxyz", "--method", "wrong").output
    assert (len(connect().labels()), len(connect().labels(method="wrong"))) == (3, 2)
    assert connect().methods().retracted.tolist() == [True, False]
