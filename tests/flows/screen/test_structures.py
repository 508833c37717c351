"""Validating any structures, in two stages, and chained with other flows."""

import itertools

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from ase.spacegroup import crystal
from jobflow import Flow
from pymatgen.io.ase import AseAtomsAdaptor

from hullward.crystals import get_prototype
from hullward.crystals.prototypes.first_geometry import first_geometry
from hullward.db import connect
from hullward.db.calculations import Calculation, load_calculations, method_id
from hullward.db.references import add_reference
from hullward.db.structures import structure_id
from hullward.engines import make_engine
from hullward.errors import InputError
from hullward.flows.engines import choose_engine
from hullward.flows.label import LabelMaker
from hullward.flows.launch.submit import submit, wait_for
from hullward.flows.run import run_flow
from hullward.flows.screen import ScreenMaker
from hullward.flows.validate import ValidateMaker
from hullward.progress import log
from hullward.schemas.studies.validations import Validated
from hullward.screening.twins import find_twins
from hullward.thermo import bundled_reference
from hullward.thermo.entries import Entry
from hullward.thermo.references import ReferenceTable

EMT = choose_engine("ase:emt", options={"energy_scale": "pbe"})


def named(atoms, name):
    atoms.info["name"] = name
    return atoms


def layered(first, second):
    atoms = bulk(first, cubic=True, a=3.8)
    atoms.symbols[1:3] = second
    return atoms


def test_a_folder_is_ranked_by_the_foundation_potential(db, cli, weights, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "notes.txt").write_text("no structure")
    bulk("MgO", "rocksalt", 4.4).write(folder / "periclase.cif")
    crystal("SrTiO", [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)], spacegroup=221, cellpar=4.0).write(
        folder / "POSCAR"
    )
    strained = bulk("MgO", "rocksalt", 4.1, cubic=True)
    strained.set_cell(strained.cell @ np.diag([1.03, 1, 0.98]), scale_atoms=True)
    frames = [
        named(strained, "=strained"),
        named(bulk("MgO", "cesiumchloride", 2.7), "../B2"),
        bulk("KAu", "rocksalt", 6.5),
    ]
    ase.io.write(folder / "more.extxyz", frames)
    cli("validate", folder, "Cs2NaAlI6", "--engine", "foundation", "--out", tmp_path / "out")

    table = pd.read_csv(tmp_path / "out/validated.csv")
    assert table.e_above_hull.is_monotonic_increasing and len(table) == 6
    assert table.source.nunique() == 1 and "nequix" in table.source[0].lower()
    oxide = table[table.formula == "MgO"].set_index("space_group")
    rocksalt, dense = oxide.loc["Fm-3m"], oxide.loc["Pm-3m"]
    assert {name.split("/")[-1] for name in rocksalt.name} == {"periclase.cif", "'=strained"}
    assert rocksalt.same_as.notna().sum() == 1
    assert list(rocksalt.status) == ["on hull"] * 2 and rocksalt.matches_known.all()
    assert list(rocksalt.e_form_reference_scale) == pytest.approx(
        [bundled_reference().phases["MgO"]] * 2, abs=0.03
    )
    assert dense.e_above_hull == pytest.approx(dense.e_form - rocksalt.e_form.min(), abs=2e-6)
    assert (dense["name"], dense.file, dense.matches_known) == ("../B2", "structures/B2.cif", False)
    assert "more.extxyz, frame 3" in table.set_index("formula").name["KAu"]
    for row in table.itertuples():
        atoms = ase.io.read(tmp_path / "out" / row.file)
        assert atoms.get_volume() / len(atoms) == pytest.approx(row.volume, abs=1e-3)
    assert "not DFT" in (tmp_path / "out/report.html").read_text()
    # No element was relaxed, and a plain query finds the rows.
    assert not db.labels.find_one({"elements": {"$size": 1}})
    assert db.validated.count_documents({"elements": "O", "known": True, "space_group_number": 225}) == 2
    assert list(connect().validated("Mg O", max_hull=0).space_group) == ["Fm-3m"] * 2
    for row in Validated.objects:
        row.validate()


def test_the_best_go_on_from_their_relaxed_geometries(db, cli, weights, tmp_path):
    add_reference(ReferenceTable("alloys", "mp-2019", "made up", {"Cu3Au": -0.01, "Al3Ni": -0.01}), [])
    frames = [
        named(layered("Cu", "Au"), "CuAu"),
        named(layered("Al", "Ni"), "AlNi"),
        named(bulk("AlNi", "rocksalt", 4.8), "B1"),
    ]
    ase.io.write(file := tmp_path / "alloys.xyz", frames)
    cli("validate", file, "--engine", "foundation", "--reference", "alloys", "--out", tmp_path / "a")
    second = ("--first", "foundation", "--engine", "ase:emt", "--energy-scale", "pbe", "--top", 1)
    cli("validate", file, *second, "--reference", "alloys", "--out", tmp_path / "b")
    before, after = (pd.read_csv(tmp_path / out / "validated.csv", index_col="name") for out in "ab")
    assert before.index[0] == "AlNi" and set(after.index) == set(before.index)
    assert list(after.index[after.source != before.source.iloc[0]]) == ["AlNi"]
    assert after.e_above_hull_predicted["AlNi"] == before.e_above_hull["AlNi"]
    assert after.e_form["CuAu"] == before.e_form["CuAu"]
    start = db.labels.find_one({"task": "full", "final_structure": after.structure["AlNi"]})["structure"]
    assert start == before.structure["AlNi"]


def test_dft_starts_a_filling_from_a_stored_geometry_but_repeats_nothing(db, foundation):
    def start(formula, engine):
        plan = ValidateMaker(engine=engine, prototype="rocksalt").make_planned([formula])[0].function_args[0]
        return next(c.structure for c in load_calculations(plan))

    dft = make_engine("qe", ["Na", "Cl"], "screening")
    rocksalt, improved = get_prototype("rocksalt"), start("NaCl", dft)
    guess = structure_id(first_geometry(rocksalt, rocksalt.canonical(("Na", "Cl"))))
    [row] = run_flow(ValidateMaker(engine=foundation, prototype="rocksalt").make("NaCl")).rows()
    assert start("NaCl", dft) == row["structure"] == improved != guess
    begun = Calculation(guess, method_id(dft), "full")
    db.labels.insert_one({"_id": begun.label, **begun._asdict(), "status": "done"})
    assert start("NaCl", dft) == guess


@pytest.mark.parametrize("through", ["this process", "FireWorks"])
def test_a_screen_chains_into_validation_and_on(db, cli, tmp_path, through):
    add_reference(ReferenceTable("small", "pbe", "made up", {"AlCu": 0.3, "NiAu3": 0.1}), [])
    fillings = list(itertools.permutations(["Al", "Ni", "Cu", "Au"]))[::3]
    rows = [f"{','.join(sites)},{-0.3 - 0.01 * index}" for index, sites in enumerate(fillings)]
    (tmp_path / "l.csv").write_text("\n".join(["A,B,C,D,e_form", *rows]))
    screen = ScreenMaker(model="krr", reference="small").make(tmp_path / "l.csv", scale="pbe")
    checked = ValidateMaker(engine=EMT, top=2).make(screen.output, tmp_path / "out")
    again = ScreenMaker(model="krr", reference="small").make(
        [tmp_path / "l.csv", checked.output], scale="pbe"
    )
    forces = LabelMaker(engine=make_engine("ase", [], calculator="emt")).make(checked.output)
    flow = Flow([screen, checked, again, forces], [each.output for each in (screen, checked, again, forces)])
    assert db.labels.count_documents({}) == db.structures.count_documents({}) == 0
    if through == "FireWorks":
        number = submit(flow)
        cli("worker")
    first, validation, second, labelled = (
        wait_for(number, flow.output) if through == "FireWorks" else run_flow(flow)
    )
    best = connect().candidates(screen=first.id).query("not labelled").formula[:2]
    assert set(pd.read_csv(validation.table).formula) == set(best)
    assert (validation.load().screen, validation.reference) == (first.id, first.reference)
    assert (second.n_training, labelled.done) == (first.n_training + 2, 2)


def test_pymatgens_structures_are_taken_and_a_molecule_is_not(db):
    maker = ValidateMaker(engine=EMT)
    [row] = run_flow(maker.make(AseAtomsAdaptor.get_structure(layered("Cu", "Au")))).rows()
    assert (row["name"], row["formula"], row["space_group"]) == ("structure 1", "CuAu", "P4/mmm")
    slab = named(layered("Cu", "Au"), "slab")
    slab.pbc[2] = False
    with pytest.raises(InputError, match="slab is no neutral, periodic crystal"):
        run_flow(maker.make(slab))


def test_dft_that_cannot_reach_the_reference_says_so_before_any_work(db, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    ValidateMaker(prototype="rocksalt").make_planned(["NiO", "MgO"])
    assert "NiO will have no comparable reference: the reference treats them with +U" in caplog.text


def test_polytypes_differ_and_cells_of_one_crystal_do_not():
    turned = bulk("Cu", "fcc", 3.61, cubic=True).repeat((2, 1, 1))
    turned.rotate(30, (1, 2, 3), rotate_cell=True)
    turned.rattle(0.01, seed=0)
    frames = [bulk("Cu", "fcc", 3.6), bulk("Cu", "hcp", 3.6 / 2**0.5), turned, bulk("Cu", "fcc", 3.6)]
    energies = [0.001, 0.002, 0.0, 0.05]
    entries = [Entry("Cu", energy, structure=str(index)) for index, energy in enumerate(energies)]
    assert find_twins(entries, lambda ids: [frames[int(index)] for index in ids]) == [2, 1, 2, 3]


def test_an_elements_ground_state_is_on_the_hull(db, foundation):
    frames = [bulk("Al", "bcc", 3.3), bulk("Al", "fcc", 4.2)]
    fcc, bcc = run_flow(ValidateMaker(engine=foundation).make(frames)).rows()
    assert (fcc["space_group"], fcc["status"], bcc["status"]) == ("Fm-3m", "on hull", "above hull")
    assert bcc["e_above_hull"] == pytest.approx(bcc["e_form"] - fcc["e_form"])
