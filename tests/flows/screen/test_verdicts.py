"""Known compounds, wrong scales, several tables, and whose screen is the last."""

import json

import pandas as pd
import pytest

from hullward.crystals import get_prototype
from hullward.db import connect
from hullward.db.label_tables import read_labels
from hullward.db.references import add_reference
from hullward.errors import InputError, ScaleError
from hullward.flows.run import run_flow
from hullward.flows.screen import ScreenMaker
from hullward.screening.tables import check_scale
from hullward.thermo import bundled_reference
from hullward.thermo.references import ReferenceTable

SALTS = {"LiF": -3.0, "NaF": -2.9, "LiCl": -2.0, "NaCl": -2.1, "KCl": -0.2, "K2Cl": -1.5, "KCl2": -1.5}


def table(file, **energies):
    pd.DataFrame(energies.items(), columns=["formula", "e_form"]).to_csv(file, index=False)
    return file


def screen(labels, **options):
    add_reference(ReferenceTable("salts", "pbe", "made up", SALTS), [])
    maker = ScreenMaker(**{"model": "krr", "prototype": "rocksalt", "reference": "salts", **options})
    return run_flow(maker.make(labels, scale="pbe"))


def test_the_reference_decides_on_its_own_compounds_unless_a_label_undercuts_it(db, tmp_path):
    done = screen(table(tmp_path / "a.csv", LiF=-2.98, NaF=-2.91, KCl=-2.2, KF=-2.8, LiNa=0.1), model="gp")
    rows = connect().predict(["LiF", "NaF", "NaCl", "KCl", "KF"]).set_index("formula")
    assert list(rows.source) == ["reference"] * 3 + ["label"] * 2
    assert list(rows.status) == ["on hull"] * 3 + ["below hull"] * 2
    assert list(rows.e_form) == [-3.0, -2.9, -2.1, -2.2, -2.8]
    assert list(rows.e_form_reference_scale[:2]) == [-2.98, -2.91]
    assert list(rows.p_stable[:3]) == [1, 1, 1]
    assert (rows.e_decomposition["LiF"], rows.e_above_hull["KCl"]) == pytest.approx((-3.0, -0.7))
    listed = connect().candidates()
    assert (done.n_known, done.n_known_stable) == (5, 5)
    assert done.n_below_hull == (~listed.known & (listed.status == "below hull")).sum() > 0


def test_the_mineral_elpasolite_is_stable(db):
    run_flow(ScreenMaker(model="krr").make("starter"))
    [row] = connect().candidates("K Na Al F").query("C == 'K' and D == 'F'").itertuples()
    assert (row.status, row.e_above_hull, row.e_form) == (
        "on hull",
        0,
        bundled_reference().phases["AlF6K2Na"],
    )
    assert row.e_decomposition < 0
    assert 0 < row.e_form_reference_scale - row.e_form < 0.07


def test_several_tables_all_count(db, cli, tmp_path):
    add_reference(ReferenceTable("salts", "pbe", "made up", SALTS), [])
    first, second = table(tmp_path / "a.csv", KF=-2.8, LiK=0.1), table(tmp_path / "b.csv", NaK=0.2, ClF=-0.2)
    options = ("--scale", "pbe", "--prototype", "rocksalt", "--reference", "salts", "--model", "krr")
    cli("screen", "--labels", first, "--labels", second, *options, "--out", tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["labels"], summary["n_training"], summary["n_screened"]) == ("a.csv + b.csv", 4, 20)


def test_a_corrected_table_replaces_its_old_rows(db, tmp_path):
    for energy in (-9.0, -2.8, -9.0):
        screen(table(tmp_path / "a.csv", KF=energy, LiK=0.1))
        assert db.labels.distinct("formation.energy", {"formula": "FK", "status": "done"}) == [energy]
    connect().retract("a.csv")
    with pytest.raises(InputError, match="is retracted"):
        screen(tmp_path / "a.csv")


def test_a_screen_keeps_the_batch_that_it_learns_from(db, cli, made_up, tmp_path):
    options = ("--scale", "pbe", "--elements", "Li", "Na", "K", "F", "--out", tmp_path)
    cli("screen", "--labels", made_up[1], "--propose", 2, *options)
    batch = (tmp_path / "next_batch.csv").read_bytes()
    cli("screen", "--labels", made_up[1], "--labels", tmp_path / "next_batch.csv", "--model", "krr", *options)
    assert (tmp_path / "next_batch.csv").read_bytes() == batch


def test_the_last_screen_is_the_users_own(db, tmp_path, monkeypatch):
    screens = {}
    for user, energy in (("ada", -2.8), ("bo", -2.7)):
        monkeypatch.setenv("LOGNAME", user)
        screens[user] = screen(table(tmp_path / f"{user}.csv", KF=energy, LiK=0.1)).id
    for user, expected in (("ada", "ada"), ("bo", "bo"), ("reader", "bo")):
        monkeypatch.setenv("LOGNAME", user)
        assert connect().screens().id[0] == screens[expected]


def test_a_table_on_another_scale_is_refused_and_can_be_shifted(db, shared):
    file, options = shared / "perovskites/oqmd-ABO3.csv", {"model": "krr", "prototype": "perovskite"}
    with pytest.raises(
        ScaleError, match=r"contradicts the reference.*fit_shifts` would apply.*error of 0\.0"
    ):
        ScreenMaker(**options).make(file, scale="pbe")
    assert db.labels.count_documents({}) == 0
    run_flow(ScreenMaker(**options, fit_shifts=True, sites={"A": ["Sr"], "C": ["O"]}).make(file))
    [row] = connect().predict("Sr-Ti-O").itertuples()
    assert row.e_form_reference_scale == pytest.approx(row.e_form_known, abs=0.05)


@pytest.mark.parametrize(
    ("name", "rows"), [("starter", 100), ("faber2016", 10_590), ("faber2016-iii-vi", 11_358)]
)
def test_the_named_sets_agree_with_the_bundled_reference(paper_data, name, rows):
    found = read_labels(name, get_prototype("elpasolite"))
    assert len(found.rows) == rows
    check_scale(name, found.prototype, found.rows, found.scale, bundled_reference())
