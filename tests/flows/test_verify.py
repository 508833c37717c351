"""Verifications, with EMT standing in for DFT."""

import csv
import json
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, hcp0001
from ase.calculators.emt import EMT
from ase.eos import EquationOfState
from ase.optimize import BFGS
from ase.units import GPa
from pymatgen.io.ase import AseAtomsAdaptor

from hullward.db.structures import load_structures
from hullward.engines import make_engine
from hullward.errors import InputError
from hullward.flows.engines import choose_engine
from hullward.flows.run import run_flow
from hullward.flows.verify import VerifyMaker


def energy(atoms):
    return EMT().get_potential_energy(atoms)


def read_rows(folder):
    with (folder / "verification.csv").open(encoding="utf-8-sig", newline="") as file:
        return {(row["quantity"], row["name"]): row for row in csv.DictReader(file)}


def test_an_engine_against_itself_has_no_error_and_ases_numbers(db, cli, tmp_path, monkeypatch):
    pytest.importorskip("icet")
    monkeypatch.setenv("HULLWARD_CORES", "1")
    compound = bulk("Cu", a=3.8, cubic=True)
    compound.symbols[:2] = "Au"
    ase.io.write(tmp_path / "CuAu.cif", compound)
    ase.io.write(tmp_path / "POSCAR", bulk("Cu"))
    ase.io.write(
        tmp_path / "large.cif", Atoms("Cu8Au", np.random.default_rng(0).random((9, 3)) * 30, cell=[30] * 3)
    )
    command = ("verify", "ase:emt", "--elements", "Cu", "Au", "--calculator", "emt", "--out", tmp_path)
    command += (
        "--phases",
        tmp_path / "POSCAR",
        tmp_path / "CuAu.cif",
        tmp_path / "large.cif",
        "--cell-cap",
        8,
    )
    command += ("--max-index", 1, "--sqs-grid", 2, "--md-steps", 20)
    assert "Left out Cu8Au P1: over the cap" in cli(*command).output

    summary, rows = json.loads((tmp_path / "summary.json").read_text()), read_rows(tmp_path)
    assert len(summary["errors"]) == 17 and summary["over_the_cap"]["boundaries"]
    for error in summary["errors"].values():
        assert error["compared"] and not error["failed"] and error["max"] < 0.5, error
    assert summary["checks"] == {"repulsion": {"run": 7, "passed": 7}, "dynamics": {"run": 3, "passed": 3}}
    assert db.structures.count_documents({"nsites": {"$gt": 9}}) == 0

    def value(quantity, name):
        return float(rows[quantity, name]["reference"])

    frames = [bulk("Cu", a=a) for a in np.linspace(3.55, 3.63, 7)]
    fit = EquationOfState([f.get_volume() for f in frames], list(map(energy, frames)), "birchmurnaghan")
    volume, copper, modulus = fit.fit()
    a = (4 * volume) ** (1 / 3)
    assert value("lattice constant", "Cu fcc") == pytest.approx(a, rel=1e-3)
    assert value("bulk modulus", "Cu fcc") == pytest.approx(modulus / GPa, rel=0.01)
    assert value("pressure derivative", "Cu fcc") == pytest.approx(fit.eos_parameters[2], rel=0.05)
    assert sum(quantity == "curve" and name.startswith("Cu fcc") for quantity, name in rows) >= 30
    vacancy = bulk("Cu", a=a, cubic=True)[1:]
    vacancy.calc = EMT()
    BFGS(vacancy, logfile=None).run(0.01)
    expected = vacancy.get_potential_energy() - 3 * copper
    assert value("point defect", "Cu fcc: vacancy on site 1 (Cu, a)") == pytest.approx(expected, abs=0.01)

    # EMT's copper prefers hcp, by a hair.
    a = value("lattice constant", "Cu hcp")
    slab = hcp0001("Cu", (1, 1, 6), a, 4 * value("volume", "Cu hcp") / 3**0.5 / a**2, 6, periodic=True)
    surface = (energy(slab) - 6 * value("energy", "Cu hcp")) / (2 * slab.cell.area(2))
    assert value("surface", "Cu hcp (0001)") == pytest.approx(surface, rel=0.01)

    labels = db.labels.count_documents({})
    cli(*command, "--parts", "bulk")
    assert db.labels.count_documents({}) == labels


def test_any_engine_stands_on_either_side_and_the_result_is_a_plain_query(db, cli, tmp_path):
    file = tmp_path / "al.mtp"
    shutil.copyfile(Path(__file__).parents[2] / "examples/aluminium/potential.mtp", file)
    ours, emt = choose_engine(potential=file).engine(), make_engine("ase", ["Al"], calculator="emt")
    stored = {name: db[name].count_documents({}) for name in db.list_collection_names()}
    flow = VerifyMaker(engine=ours, parts=["bulk"]).make(
        emt, ["Al"], AseAtomsAdaptor.get_structure(bulk("Al"))
    )
    assert stored == {name: db[name].count_documents({}) for name in db.list_collection_names()}
    there = run_flow(flow)
    back = run_flow(VerifyMaker(engine=emt, parts=["bulk"]).make(ours))
    assert there.mae["energy"] == pytest.approx(back.mae["energy"], abs=1) and there.mae["energy"] > 1000
    assert back.uses["Point defects"] == "not tested"

    found = db.verifications.find_one(
        {"chemsys": "Al", "potential": "al.mtp", "errors.volume.mae": {"$gt": 1}}
    )
    row = db.comparison_rows.find_one(
        {"study": {"$in": found["comparisons"]}, "quantity": "lattice constant", "name": "Al fcc"}
    )
    assert (row["reference"], row["potential"]) == pytest.approx((3.994, 4.04), abs=0.01)


def test_an_antiferromagnet_stays_one_in_every_cell_and_a_charged_phase_is_refused(db):
    phase = bulk("NiAl", "cesiumchloride", a=2.9).repeat((1, 1, 4))
    phase.set_initial_magnetic_moments([1, 0, -1, 0] * 2)
    emt = make_engine("ase", ["Al", "Ni"], calculator="emt")
    maker = VerifyMaker(engine=emt, parts=["bulk"])
    run_flow(maker.make(emt, ["Al", "Ni"], phase))
    computed = db.labels.distinct("structure", {"formula": "AlNi"})
    moments = [sorted(atoms.get_initial_magnetic_moments()) for atoms in load_structures(computed)]
    assert len(moments) >= 8 and all(each == [-1, 0, 0, 1] for each in moments)
    phase.info["charge"] = 1
    with pytest.raises(InputError, match="no bulk phase"):
        run_flow(maker.make(emt, ["Al", "Ni"], phase))


def test_a_potential_that_is_edited_only_at_short_range_is_verified_anew(db, cli, tmp_path):
    def dimer_forces(wall):
        distances = np.arange(500) * 0.01
        pair = 0.3 * (np.exp(-3 * (distances - 2.6)) - 2 * np.exp(-1.5 * (distances - 2.6)))
        pair = pair * (1 - (distances / 4.99) ** 8) ** 2 + wall * np.clip(1.7 - distances, 0, None) ** 3
        table = "\n".join(map(repr, [0.0] * 1000 + (distances * pair).tolist()))
        (tmp_path / "Cu.eam.alloy").write_text(
            f"\n\n\n1 Cu\n500 0.01 500 0.01 4.99\n29 63.5 3.6 fcc\n{table}\n"
        )
        cli(
            "verify",
            tmp_path / "Cu.eam.alloy",
            "--calculator",
            "emt",
            "--parts",
            "repulsion",
            "--out",
            tmp_path,
        )
        return max(
            float(row["potential"]) for key, row in read_rows(tmp_path).items() if key[0] == "dimer force"
        )

    assert dimer_forces(1000.0) > dimer_forces(0.0) + 100


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ase:emt"], "--elements"),
        (["nothing"], "no file or stored potential"),
        (["lost.mtp"], "Cannot read"),
    ],
)
def test_an_unknown_potential_is_refused(db, cli, tmp_path, words, message):
    assert message in cli("verify", *words, "--calculator", "emt", "--out", tmp_path, fails=True).output
