"""Screens that follow others in one database, and search spaces of unusual shape."""

import itertools

import numpy as np
import pandas as pd
import pytest

from hullward.crystals import get_prototype
from hullward.db import connect, screens
from hullward.db.calculations import save_method
from hullward.db.formations import save_formations
from hullward.db.references import add_reference
from hullward.db.structures import save_structures, site_document
from hullward.flows.run import run_flow
from hullward.flows.screen import ScreenMaker
from hullward.thermo.references import ReferenceTable

METALS, HALOGENS = ["Li", "Na", "K", "Rb"], ["F", "Cl", "Br"]
SALTS = ReferenceTable("salts", "pbe", "made up", dict.fromkeys(["Li2F", "Na2Cl", "K2Br", "Rb2F"], -1.0))


def salts(file, spread=0.1):
    rows = [(a + b, -1.5 + spread * (i % 5)) for i, (a, b) in enumerate(itertools.product(METALS, HALOGENS))]
    pd.DataFrame(rows, columns=["formula", "e_form"]).to_csv(file, index=False)
    return file


def screen(labels, out=None, scale="pbe", **options):
    add_reference(SALTS, [])
    options = {"model": "krr", "prototype": "rocksalt", "reference": "salts", **options}
    return run_flow(ScreenMaker(**options).make(labels, out, scale))


def relaxed(method, sites, *energies):
    """Store what `validate` would after relaxations that end at these formation energies."""
    prototype = get_prototype("rocksalt")
    (structure,) = save_structures([prototype.build(sites)])
    common = {"method": method, "final_structure": structure, "version": "1", "steps": 1, "seconds": 1.0}
    starts = [{**common, "_id": str(energy), "energy": 2 * energy, "nsites": 2} for energy in energies]
    elements = {symbol: {**common, "_id": symbol, "energy": 0.0, "nsites": 1} for symbol in sites}
    save_formations([(site_document(prototype, sites), starts, elements)])


def test_a_lower_minimum_reaches_the_next_screen_and_leaves_the_last_alone(db, tmp_path):
    method, table = save_method("ase", {"calculator": "made up"}, "pbe"), salts(tmp_path / "salts.csv")
    relaxed(method, ("Li", "Na"), -0.2)
    before = screen(table).id
    relaxed(method, ("Li", "Na"), -0.2, -0.7)
    after = screen(table).id
    for identity, energy in ((after, -0.7), (before, -0.2)):
        assert connect().candidates("Li Na", screen=identity).e_form.item() == pytest.approx(energy)
        assert connect().predict("LiNa", screen=identity).e_form.item() == pytest.approx(energy)


def test_crystals_computed_with_the_materials_projects_settings_are_labels_on_its_scale(db):
    method = save_method("vasp", {"input_set": "MPStaticSet", "incar": {}, "hubbard": True}, "mp-uncorrected")
    for sites, energy in {("Fe", "O"): -0.1, ("Ni", "O"): -0.2, ("Fe", "Ni"): 0.3}.items():
        relaxed(method, sites, energy)
    add_reference(ReferenceTable("oxides", "mp-2020", "made up", {"Fe2O3": -1.7, "NiO2": -0.1}), [])
    screen("computed", scale="mp-uncorrected", reference="oxides")
    assert connect().predict("FeO").e_form.item() == pytest.approx(-0.1 - (0.687 + 2.256) / 2)


def test_the_learning_curve_is_that_of_the_table_screened_last(db, tmp_path):
    curves = []
    for spread in (0.1, 0.3, 0.1):
        screen(salts(tmp_path / "salts.csv", spread), learning_curve=True)
        [points] = screens.stored_curves().values()
        curves.append(points[-1]["mae"])
    assert curves[0] == curves[2] != curves[1]


def test_the_report_names_a_conversion_that_is_no_shift_per_element(db, tmp_path):
    add_reference(ReferenceTable("today", "mp-2020", "made up", SALTS.phases), [])
    screen(salts(tmp_path / "salts.csv"), tmp_path, reference="today")
    row = pd.read_csv(tmp_path / "candidates.csv", index_col="formula").loc["LiF"]
    assert row.e_form_reference_scale - row.e_form_labels == pytest.approx(-0.462 / 2)
    page = (tmp_path / "report.html").read_text()
    assert "nothing is converted" not in page
    assert "MaterialsProject2020Compatibility" in page


def test_a_short_list_does_not_shorten_the_proposal(db, tmp_path):
    table, batches = salts(tmp_path / "salts.csv"), []
    for top in (2500, 2):
        screen(table, tmp_path, model="gp", top=top, propose=4)
        batches.append(pd.read_csv(tmp_path / "next_batch.csv"))
    assert len(pd.read_csv(tmp_path / "candidates.csv")) == 2
    assert len(batches[0]) == 4
    pd.testing.assert_frame_equal(*batches)


def test_eight_equivalent_orders_with_a_list_for_each_site(db, tmp_path):
    def crystal(ring):
        """Up to shifts and reversals, four elements on a ring are fixed by who faces whom."""
        return frozenset({frozenset(ring[::2]), frozenset(ring[1::2])})

    rng, every = np.random.default_rng(0), list(itertools.permutations(METALS + HALOGENS, 4))
    rows = {crystal(every[i]): (*every[i], rng.uniform(-2, -1)) for i in rng.choice(len(every), 30)}
    pd.DataFrame(rows.values(), columns=[*"ABCD", "e_form"]).to_csv(tmp_path / "rings.csv", index=False)
    sites = {"A": ["K", "F"], "B": METALS, "C": ["Li", "K", "F", "Br"], "D": ["Na", "Li", "Cl"]}
    wanted = {crystal(ring) for ring in itertools.product(*sites.values()) if len(set(ring)) == 4}
    for symmetric in (True, False):
        screen(tmp_path / "rings.csv", prototype="quaternary-heusler", sites=sites, symmetric=symmetric)
        listed = connect().candidates()
        found = [crystal(ring) for ring in listed[list("ABCD")].to_numpy().tolist()]
        assert len(found) == len(wanted) and set(found) == wanted
        labelled = {
            key: row.e_form for key, row in zip(found, listed.itertuples(), strict=True) if row.labelled
        }
        assert labelled == pytest.approx({key: rows[key][-1] for key in wanted & rows.keys()})
