import re

import numpy as np
import pandas as pd
import pytest

from hullward.crystals import get_prototype
from hullward.crystals.formulas import parse_formula
from hullward.errors import ScaleError
from hullward.thermo import bundled_reference, conversion
from hullward.thermo.agreement import check, fit_shifts, shared_compounds
from hullward.thermo.entries import Entry, formula_of

TO_MP = conversion("pbe", "mp-2019")


def entries(formulas, energies):
    return [Entry(formula, energy) for formula, energy in zip(formulas, energies, strict=True)]


def as_pbe(table):
    def shift(formula):
        amounts = parse_formula(formula)
        total = sum(n * TO_MP.shifts.get(symbol, 0) for symbol, n in amounts.items())
        return total / sum(amounts.values()) if TO_MP.reaches(amounts) else np.nan

    return [entry._replace(e_form=entry.e_form + shift(entry.formula)) for entry in table]


@pytest.fixture(scope="module")
def oqmd(shared):
    table = pd.read_csv(shared / "perovskites/oqmd-ABO3.csv").dropna(subset="e_form")
    return table[table["atom a"] != table["atom b"]]


@pytest.fixture(scope="module")
def wbm(wbm_frames):
    return [Entry(formula_of(atoms), atoms.info["e_form"]) for atoms in wbm_frames]


def test_right_tables_pass_whole_and_in_small_parts(shared, wbm):
    reference = bundled_reference()
    assert len(check("wbm", wbm, reference)) > 700
    known, rng = [entry for entry in wbm if entry.formula in reference.phases], np.random.default_rng(0)
    for size in (3, 5, 10, 30, 100) * 20:
        check("part", [known[index] for index in rng.choice(len(known), size, replace=False)], reference)
    for name in ("elpasolite.csv", "elpasolite-IIItoVI.csv"):
        table = pd.read_csv(shared / "elpasolites" / name)
        assert check(name, as_pbe(entries(table.Composition, table.Energy)), reference)


def test_a_broken_entry_of_the_reference_is_no_contradiction():
    reference = bundled_reference()
    assert not check("mine", [Entry("Ba2ScSbO6", reference.phases["Ba2O6SbSc"] - 2.2)] * 3, reference)


def test_wrong_scales_are_refused(shared, oqmd, wbm):
    faber = pd.read_csv(shared / "elpasolites/elpasolite.csv")
    castelli = pd.read_csv(shared / "perovskites/castelli.csv.gz")
    today = pd.read_csv(shared / "materials-project/binaries-and-ternaries.csv.gz")
    for table, words in (
        (as_pbe(entries(oqmd.formula, oqmd.e_form)), "0.20 eV/atom below"),
        (entries(oqmd.formula, oqmd.e_form), "0.18 eV/atom above"),
        (as_pbe(wbm), "compounds of O that"),
        (entries(faber.Composition, faber.Energy), "corrections were missing"),
        (entries(castelli.formula, castelli.heat_all), "above"),
        (entries(today.pretty_formula, today.formation_energy_per_atom), "compounds of Se that"),
    ):
        with pytest.raises(ScaleError, match=re.escape(words)):
            check("mine", table, bundled_reference())


def test_an_engines_poor_polymorphs_are_no_contradiction():
    reference, rocksalt = bundled_reference(), get_prototype("rocksalt")
    salts = [rocksalt.formula([m, x]) for m in ("Li", "Na", "K", "Rb") for x in ("F", "Cl", "Br")]
    high = [Entry(f, reference.hull.lookup(parse_formula(f)) + 0.2) for f in salts]
    assert len(check("engine", high, reference, table=False)) > 8
    with pytest.raises(ScaleError):
        check("table", high, reference)


def test_fitted_shifts_recover_known_ones():
    reference, true = bundled_reference(), {"Li": 0.1, "Al": -0.2, "Si": 0.05, "O": 0.3, "Mg": 0.0}
    table = []
    for number, entry in enumerate(reference.within([*true, "Ac"])):
        amounts = parse_formula(entry.formula)
        shift = sum(n * true.get(symbol, 0) for symbol, n in amounts.items()) / sum(amounts.values())
        # Every fourth is a higher polymorph.
        table.append(entry._replace(e_form=entry.e_form - shift + 0.3 * (number % 4 == 0)))
    shifts = fit_shifts(table, reference)
    assert {symbol: shifts.shifts[symbol] for symbol in true} == pytest.approx(true, abs=0.005)
    assert shifts.error < 0.005 and np.isnan(shifts.of("NaLiO"))
    with pytest.raises(ScaleError, match="too few"):
        fit_shifts(table[:4], reference)


def test_fitted_shifts_bring_oqmds_stable_perovskites_to_the_reference(oqmd, shared):
    reference = bundled_reference()
    shifts = fit_shifts(entries(oqmd.formula, oqmd.e_form), reference)
    stable = oqmd[oqmd.e_hull <= 0]
    mended = entries(stable.formula, stable.e_form + stable.formula.map(shifts.of))
    excess = [compound.excess for compound in shared_compounds(mended, reference)]
    assert shifts.error < 0.05 and abs(np.median(excess)) < 0.01 and np.median(np.abs(excess)) < shifts.error
    castelli = pd.read_csv(shared / "perovskites/castelli.csv.gz")
    with pytest.raises(ScaleError, match="would still miss"):
        fit_shifts(entries(castelli.formula, castelli.heat_all), reference)
