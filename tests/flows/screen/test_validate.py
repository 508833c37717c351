"""The flow, with EMT standing in for DFT; and once with Quantum ESPRESSO."""

import itertools
import json
from pathlib import Path

import ase.io
import pandas as pd
import phonopy
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

from hullward.crystals import get_prototype
from hullward.db.calculations import save_method
from hullward.db.references import add_reference
from hullward.db.site_labels import computed_labels
from hullward.engines import make_engine
from hullward.thermo.references import ReferenceTable

AS_PBE = ("--calculator", "emt", "--set", "energy_scale=pbe", "--preset", "accurate")
PHASES = {"AlCu": 0.3, "AlNi": -0.05, "CuAu": -0.02, "NiAu3": 0.1}


@pytest.fixture
def validate(db, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HULLWARD_CORES", "1")
    add_reference(ReferenceTable("small", "pbe", "made up", PHASES), [])

    def run(*arguments, reference="small"):
        cli("validate", *arguments, "--reference", reference, "--out", tmp_path / "out")
        return pd.read_csv(tmp_path / "out/validated.csv", index_col="formula")

    return run


def relaxed_energy(atoms):
    atoms.calc = EMT()
    BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-3)
    return atoms.get_potential_energy() / len(atoms)


def test_formation_energy_and_hull_distance_match_ase_and_pymatgen(validate, db, tmp_path):
    table = validate("AuNiAl2Cu6", "Cu6Al2NiAu", *AS_PBE)
    [row] = table.itertuples()
    crystal = ase.io.read(tmp_path / "out/structures/AuNiAl2Cu6.cif")
    assert crystal.get_distance(1, 4, mic=True) == pytest.approx(row.a * row.x, abs=1e-3)
    zero = sum(relaxed_energy(bulk(s)) * n for s, n in {"Au": 0.1, "Ni": 0.1, "Al": 0.2, "Cu": 0.6}.items())
    assert row.e_form == pytest.approx(relaxed_energy(crystal) - zero, abs=5e-4)

    phases = PHASES | dict.fromkeys(["Al", "Ni", "Cu", "Au"], 0)
    diagram = PhaseDiagram([PDEntry(f, e * Composition(f).num_atoms) for f, e in phases.items()])
    hull = diagram.get_hull_energy_per_atom(Composition("AuNiAl2Cu6"))
    assert row.e_above_hull == pytest.approx(row.e_form - hull, abs=2e-6)
    assert json.loads((tmp_path / "out/methods.json").read_text())[row.method]["calculator"] == "emt"

    [label] = computed_labels(get_prototype("elpasolite"), "pbe")
    assert label["sites"] == ["Ni", "Au", "Al", "Cu"]
    stored = db.labels.count_documents({})
    assert validate("NiAuAl2Cu6", *AS_PBE).x.item() == pytest.approx(0.5 - row.x, abs=2e-6)
    assert db.labels.count_documents({}) == stored

    both = validate("AuNiAl2Cu6", *AS_PBE, "--both-sides")
    assert both.starts.item() == 2
    assert both.e_form.item() <= row.e_form


def test_confirmed_crystals_compete(validate, tmp_path):
    add_reference(ReferenceTable("bare", "pbe", "made up", {"CuAu": 1.0}), [])
    layered = bulk("Cu", cubic=True, a=3.8)
    layered.symbols[1:3] = "Au"
    layered.write(tmp_path / "POSCAR")
    alone = validate("CuAu", *AS_PBE, "--prototype", "rocksalt", reference="bare").iloc[0]
    assert alone.e_above_hull == alone.e_form
    better = validate("CuAu", *AS_PBE, "--prototype", tmp_path / "POSCAR", reference="bare").iloc[0]
    assert better.status == "below hull"
    beaten = validate("CuAu", *AS_PBE, "--prototype", "rocksalt", reference="bare").iloc[0]
    assert beaten.e_above_hull == pytest.approx(alone.e_form - better.e_form, abs=2e-6)
    assert beaten.e_above_reference_hull == beaten.e_decomposition == alone.e_form


def test_coarse_dft_neither_competes_nor_joins_better_labels(validate, db, tmp_path):
    add_reference(ReferenceTable("bare", "pbe", "made up", {"CuAu": 1.0}), [])
    layered = bulk("Cu", cubic=True, a=3.8)
    layered.symbols[1:3] = "Au"
    layered.write(tmp_path / "POSCAR")
    validate("CuAu", *AS_PBE, "--prototype", tmp_path / "POSCAR", reference="bare")
    validate("AlNi", *AS_PBE, "--prototype", "rocksalt")
    rough = make_engine("qe", ["Al"], "coarse")
    db.labels.update_many(
        {"formation": {"$exists": True}}, {"$set": {"method": save_method("qe", rough.method, "pbe")}}
    )

    def computed(alone):
        return [label["sites"] for label in computed_labels(get_prototype("rocksalt"), "pbe", alone)]

    assert (computed(alone=False), computed(alone=True)) == ([], [["Al", "Ni"]])
    unbeaten = validate("CuAu", *AS_PBE, "--prototype", "rocksalt", reference="bare").iloc[0]
    assert unbeaten.e_above_hull == unbeaten.e_form
    assert computed(alone=False) == computed(alone=True) == [["Cu", "Au"]]


def test_a_potentials_energies_are_not_held_against_dft(validate):
    table = validate("AuNiAl2Cu6", "--calculator", "emt")
    assert table.status.item() == "no comparable reference"
    assert table.e_above_hull.isna().all() and table.e_form.notna().all()


def test_an_element_that_the_reference_lacks_is_never_stable(validate):
    assert validate("AgNiAl2Cu6", *AS_PBE).status.item() == "no comparable reference"


def test_a_failed_crystal_stops_no_other(validate, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(folder := Path(__file__).parents[1] / "labels")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    arguments = json.dumps({"folder": str(tmp_path)})
    options = (
        "--calculator",
        "troubled:Troubled",
        "--set",
        f"arguments={arguments}",
        "--prototype",
        "rocksalt",
    )
    table = validate("CuAl", "CuPd", *options)
    assert table.e_form.notna().to_dict() == {"CuAl": True, "CuPd": False}
    assert "no licence" in table.failure["CuPd"]
    (tmp_path / "healed").touch()
    assert validate("CuAl", "CuPd", *options, "--retry").e_form.notna().all()


def test_phonons_on_request(validate, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/charges.csv").write_text("the user's own")
    table = validate("CuAu", *AS_PBE, "--prototype", "rocksalt", "--phonons", "2")
    assert table.phonons.item() == "unstable"
    reloaded = phonopy.load(tmp_path / "out/phonons/CuAu.yaml")
    reloaded.run_qpoints([[0, 0, 0]])
    gamma = pd.read_csv(tmp_path / "out/phonons/CuAu-gamma.csv").frequency
    assert list(gamma) == pytest.approx(reloaded.qpoints.frequencies[0], abs=0.01)

    validate("CuAu", "--calculator", "emt", "--prototype", "rocksalt")
    assert not list(tmp_path.glob("out/phonons/*")), "they belong to another method"
    assert (tmp_path / "out/charges.csv").read_text() == "the user's own"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["NaCl"], "does not fit"),
        (["AmNaK2F6"], "AmNaK2F6: there is no reference state for Am"),
        (["AuNiAl2Cu6", "--calculator", "emt", "--gap"], "cannot do the task 'gap'"),
        (["--top", "3"], "no screen"),
        (["missing.cif"], "no file missing.cif"),
        ([], "either formulas"),
    ],
)
def test_what_is_missing_is_named_before_any_work(db, cli, tmp_path, arguments, message):
    assert message in cli("validate", *arguments, "--out", tmp_path, fails=True).output
    assert db.labels.count_documents({}) == 0


def test_the_top_of_a_screen_is_validated_and_joins_the_next_fit(validate, cli, tmp_path):
    fillings = list(itertools.permutations(["Al", "Ni", "Cu", "Au"]))[::3]
    rows = [f"{','.join(sites)},{-0.3 - 0.01 * index}" for index, sites in enumerate(fillings)]
    (tmp_path / "labels.csv").write_text("\n".join(["A,B,C,D,e_form", *rows]))
    screen = (
        "screen",
        "--labels",
        tmp_path / "labels.csv",
        "--scale",
        "pbe",
        "--model",
        "krr",
        "--reference",
        "small",
    )
    cli(*screen, "--out", tmp_path / "before")
    table = validate("--top", "2", *AS_PBE)
    assert len(table) == 2 and (table.e_above_hull_predicted < 0).all()
    cli(*screen, "--out", tmp_path / "after")
    assert set(validate("--top", "2", *AS_PBE).index).isdisjoint(table.index)


def test_quantum_espresso_gives_the_formation_energy_of_mg2si(validate):
    cheap = ("--set", "ecutwfc=20", "--set", "ecutrho=80", "--set", "kspacing_pure_metal=0.3")
    table = validate("Mg2Si", "--prototype", "fluorite", *cheap, "--gap", reference="mp-2019")
    row = table.iloc[0]
    assert row.e_form == pytest.approx(row.e_form_known, abs=0.04)
    assert (row.source, row.space_group) == ("DFT", "Fm-3m")
    assert row.e_decomposition < 0
    assert (12 * row.volume) ** (1 / 3) == pytest.approx(6.36, abs=0.06)
    assert row.gap == pytest.approx(0.22, abs=0.1)
