import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_stress
from ase.units import GPa

from hullward.engines import make_engine
from hullward.errors import InputError, ProgramError


class Probe(Calculator):
    """Its energy spells out what the structure states."""

    implemented_properties = ("energy", "forces", "stress")

    def __init__(self, **arguments):
        super().__init__()
        if "folder" in arguments and (table := Path(arguments["folder"], "table")).exists():
            table.read_text()

    def calculate(self, atoms, properties, changes):
        super().calculate(atoms)
        stated = atoms.info.get("charge", 0) + 10 * atoms.info.get("spin", 0) + 100 * atoms.pbc.sum()
        energy = stated + 1000 * atoms.get_initial_charges()[0]
        self.results = {"energy": energy, "forces": np.zeros((len(atoms), 3)), "stress": np.zeros(6)}


def probe(**arguments):
    return make_engine("ase", [], calculator=f"{__name__}:Probe", arguments=arguments)


@pytest.mark.parametrize(
    "value",
    [
        "models/a.txt",
        Path("models/a.txt"),
        ["models/b.txt", "models/a.txt"],
        {"committee": [{"file": "models/a.txt"}]},
        "models",
        "models/*.txt",
        "models/b.txt,models/a.txt",
        ["pair_style eam/alloy", "pair_coeff * * models/a.txt Al"],
    ],
    ids=str,
)
def test_a_model_counts_by_content_however_an_argument_names_it(value, tmp_path, monkeypatch):
    engines = []
    for place in ("here", "there"):
        (tmp_path / place / "models").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / place)
        for name in "ab":
            Path(f"models/{name}.txt").write_text(name)
        engines.append(probe(model=value))
    assert engines[0].method == engines[1].method
    assert str(tmp_path.resolve() / "here") in str(engines[0].arguments)
    Path("models/a.txt").write_text("edited")
    assert probe(model=value).method != engines[1].method
    with pytest.raises(ProgramError, match="has changed"):
        engines[1].check([])


def test_in_a_folder_that_it_may_work_in_only_what_the_calculator_reads_counts(tmp_path):
    assert probe(folder=str(tmp_path)).method["arguments"] == {"folder": str(tmp_path)}
    methods = []
    for name, text in ("table", "1"), ("calls", "1"), ("table", "2"), ("net.pt", "1"):
        (tmp_path / name).write_text(text)
        methods.append(probe(folder=tmp_path).method)
    assert methods[0] == methods[1] != methods[2] != methods[3]


def test_a_setting_is_not_taken_for_a_folder_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = {"xc": "PBE", "species": ["Al"], "directory": "run", "sigma": "2.5"}
    for name in ("PBE", "Al", "run"):
        Path(name).mkdir()
    assert probe(**arguments).method["arguments"] == arguments


def test_a_calculator_is_given_all_that_a_structure_states():
    engine, cell = probe(), {"cell": [9, 9, 9], "pbc": True}
    frames = [
        Atoms("Al", **cell),
        Atoms("Al", **cell, info={"charge": 1}),
        Atoms("Al", **cell, info={"charge": 1, "spin": 3}),
        Atoms("Al", **cell, charges=[2]),
        Atoms("Al", cell=[9, 9, 9]),
    ]
    assert [result.energy for result in engine.run_many(frames)] == [300, 301, 331, 2300, 0]


def test_a_calculator_that_cannot_be_made_is_named():
    with pytest.raises(ProgramError, match="nowhere:Calculator"):
        make_engine("ase", [], calculator="nowhere:Calculator")
    with pytest.raises(ProgramError, match="NoSuchField"):
        make_engine("forcefield", [], calculator="NoSuchField")


@pytest.mark.filterwarnings("ignore:The default M3GNet")
def test_a_force_field_whose_own_unit_is_gpa_gives_stress_in_ases(monkeypatch):
    class PESCalculator(EMT):
        """Stands in for matgl's, with its default."""

        def __init__(self, potential, stress_unit="GPa"):
            super().__init__()
            self.unit = {"GPa": GPa, "eV/A3": 1.0}[stress_unit]

        def get_stress(self, atoms):
            return super().get_stress(atoms) / self.unit

    monkeypatch.setitem(sys.modules, "matgl", SimpleNamespace(load_model=str))
    monkeypatch.setitem(sys.modules, "matgl.ext.ase", SimpleNamespace(PESCalculator=PESCalculator))
    atoms = bulk("Al", a=3.9)
    engine = make_engine("forcefield", ["Al"], calculator="M3GNet")
    assert engine.static(atoms).stress == pytest.approx(EMT().get_stress(atoms))
    assert engine.method["arguments"] == {"stress_unit": "eV/A3"}


def test_a_declared_scale_is_read_in_any_letter_case():
    assert make_engine("ase", [], calculator="emt", energy_scale="PBE").scale == "pbe"


def test_a_force_field_that_divides_by_a_signed_volume_gives_the_right_stress(monkeypatch):
    class CHGNetCalculator(EMT):
        """Stands in for chgnet's, whose volume is the determinant of the cell."""

        def get_stress(self, atoms):
            return super().get_stress(atoms) * np.sign(np.linalg.det(atoms.cell))

    monkeypatch.setitem(
        sys.modules, "chgnet.model.dynamics", SimpleNamespace(CHGNetCalculator=CHGNetCalculator)
    )
    atoms = bulk("Al", a=3.9) * (2, 1, 1)
    atoms.set_cell(atoms.cell[[1, 0, 2]])
    atoms.rattle(0.1, seed=0)
    result = make_engine("forcefield", ["Al"], calculator="CHGNet").static(atoms)
    assert result.atoms == atoms and atoms.cell.handedness == -1
    atoms.calc = EMT()
    assert result.stress == pytest.approx(calculate_numerical_stress(atoms), abs=1e-6)
    assert result.forces == pytest.approx(atoms.get_forces())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("foundation", {"files": 3}),
        ("mtp", {"files": [None]}),
        ("lammps", {"order": {"Al": 1}}),
        ("ase", {"calculator": "emt", "max_steps": 10**20}),
    ],
)
def test_an_option_of_the_wrong_kind_is_named(name, options):
    with pytest.raises(InputError, match=f"option {list(options)[-1]}"):
        make_engine(name, ["Al"], **options)
