import pandas as pd
import pytest
from ase.build import bulk
from pymatgen.core import Structure

from hullward.db import connect
from hullward.db.structures import save_structures
from hullward.errors import InputError
from hullward.flows.run import run_flow
from hullward.flows.screen import ScreenMaker


def test_a_screen_from_a_notebook(db, made_up):
    table, file = made_up
    summary = run_flow(ScreenMaker(model="krr").make(file, scale="pbe"))
    found = connect()
    assert list(found.screens().id) == [summary.id]

    everything = found.candidates()
    held = everything[list("ABCD")].apply(set, axis=1)
    for selection, expected in [
        ({"elements": "Al-F", "without": ["K"]}, held.map(lambda s: {"Al", "F"} <= s and "K" not in s)),
        ({"within": "Li Na K Al F"}, held.map({"Li", "Na", "K", "Al", "F"}.issuperset)),
        ({"max_hull": 0.05, "lptos": [0, 1]}, (everything.e_above_hull <= 0.05) & (everything.lptos < 2)),
    ]:
        assert list(found.candidates(**selection).id) == list(everything.id[expected]) != []
    assert len(found.candidates(limit=3, screen=summary.id[:6])) == 3

    predicted = found.predict(everything.formula[::7])
    pd.testing.assert_frame_equal(predicted, everything[::7][predicted.columns].reset_index(drop=True))
    assert found.predict("K2NaFeF6").status.item() == "no comparable reference"
    with pytest.raises(InputError, match="Cs"):
        found.predict("Cs2NaAlF6")

    assert sorted(found.labels(method=file.name).e_form) == sorted(table.e_form)
    inside = table[list("ABCD")].isin(["Li", "Na", "K", "Al", "F"]).all(axis=1)
    assert len(found.labels("Li-Na-K-Al-F", subsystems=True)) == inside.sum() > 0
    assert found.labels("Li-Na-K-Al-F").empty
    assert found.labels(formula=table.formula[0]).e_form.item() == table.e_form[0]
    assert [len(chunk) for chunk in found.stream_labels(chunk=50)] == [50, 50, 20]

    chain = found.provenance(everything.id[0])["screen"]
    assert (chain["model"]["kind"], chain["reference"]["name"]) == ("krr", "mp-2019")
    assert [(m["name"], m["labels"]) for m in chain["model"]["dataset"]["methods"]] == [(file.name, 120)]

    assert found.structure("K2NaAlF6").get_chemical_formula() == "AlF6K2Na"
    assert isinstance(found.structure(save_structures([bulk("Al")])[0], kind="pymatgen"), Structure)
    assert found.figure("parity").axes[0].collections[0].get_offsets().shape == (120, 2)

    other = connect(database=f"{db.name}_2")
    assert (len(other.labels()), len(found.labels())) == (0, 120)
