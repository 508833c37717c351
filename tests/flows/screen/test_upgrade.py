"""What version 1 stored of screens and validations opens with its values."""

import pandas as pd
import pytest

from hullward.db import connect, screens, store
from hullward.flows.validate.report import write_report
from hullward.schemas.studies.validations import Validation


def test_a_screen_can_be_queried_and_is_still_the_last(migrated, stored_by_release):
    rounds = {each.get("screen") for each in stored_by_release("rounds")}
    old = max((s for s in stored_by_release("screens") if s["_id"] not in rounds), key=lambda s: s["used"])
    assert screens.find_screen().id == old["_id"]
    db = connect()
    assert (db.screens().n_distinct[0], db.screens().labels[0]) == (
        old["counts"]["n_distinct"],
        "made-up.csv",
    )
    listed = db.candidates(max_hull=1)
    assert list(db.predict(listed.formula).e_above_hull) == pytest.approx(list(listed.e_above_hull))
    assert list(db.predict(listed.formula).source) == list(listed.source)
    for name in ("map", "lptos", "learning_curves"):
        assert db.figure(name).axes


def test_validations_keep_their_rows_and_properties(migrated, stored_by_release, tmp_path):
    old = [
        result for result in stored_by_release("results") if result["kind"] in ("validation", "properties")
    ]
    tables = {}
    for result in (result for result in old if result["kind"] == "validation"):
        write_report(store.load(Validation, result["_id"]), out := tmp_path / result["_id"])
        tables |= {row.formula: (row, out) for row in pd.read_csv(out / "validated.csv").itertuples()}
    for formula, (row, _) in tables.items():
        label = migrated.labels.find_one({"final_structure": row.structure, "task": "formation"})
        assert row.e_form == pytest.approx(label["formation"]["energy"], abs=1e-6), formula
    values = {k: v for result in old if result["kind"] == "properties" for k, v in result["values"].items()}
    row, out = tables["MgAl"]
    assert (row.source, row.gap) == ("DFT", values["MgAl"]["gap"])
    assert list(pd.read_csv(out / "charges.csv").bader) == pytest.approx(values["MgAl"]["bader"], abs=1e-6)
    row, out = tables["CuAu"]
    assert row.phonons == values["CuAu"]["phonons"]["verdict"]
    assert "force_constants" in (out / "phonons/CuAu.yaml").read_text()
