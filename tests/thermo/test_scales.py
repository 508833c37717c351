import csv
import itertools
import math

import numpy as np
import pytest
from ase.build import bulk
from ase.spacegroup import crystal

from hullward.crystals import get_prototype
from hullward.crystals.formulas import parse_formula
from hullward.errors import ScaleError
from hullward.thermo import conversion

ELPASOLITE = get_prototype("elpasolite")
TO_MP = conversion("PBE", "mp-2019")


def test_the_papers_energies_reach_the_materials_project(shared):
    with (shared / "elpasolites" / "scale-check.csv").open() as file:
        rows = list(csv.DictReader(file))
    misses = [
        float(r["e_paper"]) + TO_MP.of_sites(ELPASOLITE, [r[s] for s in "ABCD"]) - float(r["e_mp2019"])
        for r in rows
    ]
    assert len(misses) == 9
    assert max(map(abs, misses)) < 0.0145


@pytest.mark.parametrize(
    ("sites", "a", "x", "shift"),
    [
        ("S Br Cs Cl", 10.2, 0.225, 0.6 * -0.595),
        ("S Na Cs Ca", 10.6, 0.25, 0.1 * -0.663),
        ("Li Na S F", 7.6, 0.24, 0.6 * -0.491),
        ("Sn Sb Ba S", 10.2, 0.25, 0.6 * -0.663),
        ("O Cs Ba S", 9.8, 0.19, 0.1 * -0.702),
        ("Mg Te Ba O", 8.2, 0.26, 0.6 * -0.702),
    ],
)
def test_sulphur_is_shifted_as_pymatgen_would_on_the_geometry(sites, a, x, shift):
    a_site, b_site, *rest = symbols = sites.split()
    atoms = crystal(
        symbols,
        [(0, 0, 0), (0.5,) * 3, (0.25,) * 3, (x, 0, 0)],
        spacegroup=225,
        cellpar=[a] * 3 + [90] * 3,
        primitive_cell=True,
    )
    assert TO_MP.of_structure(atoms) == pytest.approx(shift)
    assert TO_MP.of_sites(ELPASOLITE, symbols) == pytest.approx(shift)
    assert TO_MP.of_sites(ELPASOLITE, [b_site, a_site, *rest]) == pytest.approx(shift)


def test_no_shift_reaches_hubbard_oxides_and_fluorides():
    assert math.isnan(TO_MP.of_sites(ELPASOLITE, ["Fe", "Na", "K", "F"]))
    assert math.isnan(TO_MP.of_structure(ELPASOLITE.build(["O", "W", "K", "Cl"])))
    assert TO_MP.of_sites(ELPASOLITE, ["Fe", "Na", "K", "Br"]) == 0
    assert conversion("mp-2019", "mp-2019").of_sites(ELPASOLITE, ["Fe", "Na", "K", "F"]) == 0


@pytest.mark.parametrize(("source", "target"), [("r2scan", "mp-2019"), ("mp-2019", "pbe")])
def test_unknown_conversions_are_refused(source, target):
    with pytest.raises(ScaleError, match=source):
        conversion(source, target)


def test_todays_corrections_of_a_space_are_pymatgens():
    from hullward.thermo.mp2020 import correction

    prototype, rng = get_prototype("elpasolite"), np.random.default_rng(1)
    elements = ["H", "Li", "N", "F", "Al", "Si", "Cl", "K", "Ca", "Se", "Br", "Sb", "Te", "I", "Fe"]
    shifts = conversion("pbe", "mp-2020").of_space(prototype, [elements] * 4)
    for _ in range(150):
        index = tuple(rng.permutation(len(elements))[:4])
        amounts = prototype.amounts([elements[i] for i in index])
        expected = np.nan if {"Fe", "F"} <= amounts.keys() else correction(amounts, None)
        assert shifts[index] == pytest.approx(expected, nan_ok=True), amounts
    assert conversion("pbe", "mp-2020").of_structure(bulk("MgO", "rocksalt", a=4.2)) == pytest.approx(
        -0.687 / 2
    )
    oxide = bulk("FeO", "rocksalt", a=4.3)
    assert np.isnan(conversion("pbe", "mp-2020").of_structure(oxide))
    assert conversion("mp-uncorrected", "mp-2020").of_structure(oxide) == pytest.approx((-0.687 - 2.256) / 2)
    with pytest.raises(ScaleError):
        conversion("mp-2019", "mp-2020")


def test_a_space_with_hubbard_energies_gets_pymatgens_terms():
    from hullward.thermo.mp2020 import correction, hubbard_parameters

    prototype, axes = get_prototype("elpasolite"), [["Fe", "Al", "O"], ["Na", "Mo"], ["K"], ["F", "O", "Cl"]]
    shifts = conversion("mp-uncorrected", "mp-2020").of_space(prototype, axes)
    for sites, shift in zip(itertools.product(*axes), shifts.flat, strict=True):
        if len(set(sites)) == 4:
            assert shift == pytest.approx(
                correction(prototype.amounts(sites), None, hubbard_parameters(sites))
            )


def test_an_entrys_own_kind_of_sulphur_is_heeded():
    from hullward.thermo.mp2020 import correction

    sulphate = parse_formula("CaSO4")
    assert correction(sulphate, None, data={"sulfide_type": "sulfate"}) == pytest.approx(-0.687 * 4 / 6)
