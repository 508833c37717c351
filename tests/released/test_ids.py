"""The ids under which commit b424b3d stored structures and labels. With a new id, users pay for DFT again."""

import json
from pathlib import Path

import pytest
from ase import Atoms
from ase.build import bulk

from hullward.crystals import get_prototype
from hullward.db.calculations import Calculation, method_id
from hullward.db.structures import site_document, structure_id
from hullward.engines import make_engine
from hullward.engines.calculators import ForceField
from hullward.engines.lammps.engine import Lammps
from hullward.engines.vasp.engine import Vasp
from hullward.flows.label import label_structures

IDS = json.loads(Path(__file__).with_name("ids.json").read_text())
PRESETS = ("coarse", "screening", "accurate")
SKEWED = [[3.1, 0.2, 0], [-0.4, 2.9, 0.3], [0.1, 0.5, -3.3]]
STRUCTURES = {
    "fcc": bulk("Al"),
    "skewed and unwrapped": Atoms("MgO", [[0.1, -0.2, 7], [1.5, 1.4, -1.6]], cell=SKEWED, pbc=True),
    "antiferromagnet": Atoms("Cr2", [[0, 0, 0], [1.44] * 3], cell=[2.88] * 3, pbc=True, magmoms=[1.5, -1.5]),
    "iron with no moments": Atoms("Fe", cell=bulk("Fe").cell, pbc=True),
}
ENGINES = {
    **{f"qe {preset}": ("qe", "Mg Al", preset, {}) for preset in PRESETS},
    "qe screening halide": ("qe", "Li Na K Al F", "screening", {}),
    "qe screening steel": ("qe", "Fe Si", "screening", {}),
    "qe accurate oxide": ("qe", "Fe O", "accurate", {}),
    "qe options": ("qe", "Al", "accurate", {"kspacing": 0.2, "ecutwfc": 35, "smearing": 0.01}),
    **{f"vasp {preset}": ("vasp", "Mg Al", preset, {}) for preset in ("coarse", "accurate")},
    # This preset now takes the Materials Project's POTCARs by default, which is another method for Mg.
    "vasp screening": ("vasp", "Mg Al", "screening", {"potcars": "atomate2"}),
    "vasp mp": ("vasp", "Fe O", "mp", {}),
    "vasp options": ("vasp", "Al", "accurate", {"incar": {"ENCUT": 600}}),
    **{f"emt {preset}": ("ase", "Cu", preset, {"calculator": "emt"}) for preset in PRESETS},
    "emt as pbe": ("ase", "Cu", "accurate", {"calculator": "emt", "energy_scale": "pbe"}),
    "ase arguments": ("ase", "Ar", "accurate", {"calculator": "lj", "arguments": {"sigma": 2.5}}),
    "ase file": ("ase", "Ar", "accurate", {"calculator": "lj", "arguments": {"model": "Al.eam.alloy"}}),
    "forcefield": ("forcefield", "Mg O", "accurate", {"calculator": "CHGNet"}),
    "lammps eam": ("lammps", "Al", "accurate", {"files": ["Al.eam.alloy"]}),
}
TASKS = ("static", "volume", "positions", "full", "gap", "charges")


@pytest.fixture
def without_programs(monkeypatch, tmp_path):
    for kind in (Vasp, ForceField, Lammps):
        monkeypatch.setattr(kind, "check", lambda self, elements: None)
    monkeypatch.chdir(tmp_path)
    Path("Al.eam.alloy").write_text("\n\n\n1 Al\n5 1.0 5 1.0 4.0\n13 26.98 4.05 fcc\n" + "0.0\n" * 15)


@pytest.mark.parametrize("name", STRUCTURES)
def test_structures(name):
    assert structure_id(STRUCTURES[name]) == IDS[name]


def test_a_filled_prototype():
    assert site_document(get_prototype("elpasolite"), ["Al", "Na", "K", "F"])["_id"] == IDS["elpasolite"]


@pytest.mark.parametrize("name", ENGINES)
def test_methods(without_programs, name):
    engine, elements, preset, options = ENGINES[name]
    assert method_id(make_engine(engine, elements.split(), preset, **options)) == IDS[name]


@pytest.mark.parametrize("task", TASKS)
def test_labels(task):
    assert Calculation(IDS["fcc"], IDS["qe accurate"], task).label == IDS[f"label {task}"]


def test_a_computed_label_is_stored_under_its_id(db):
    run = label_structures([bulk("Al")], make_engine("ase", ["Al"], calculator="emt"))
    assert list(run.labels) == [IDS["computed"]]
