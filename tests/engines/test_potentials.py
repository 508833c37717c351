import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.eam import EAM
from ase.calculators.emt import EMT
from ase.calculators.fd import calculate_numerical_stress
from ase.units import GPa

from hullward.engines import make_engine
from hullward.errors import InputError, ProgramError


@pytest.fixture
def folder(shared):
    return shared / "potentials"


def test_eam_agrees_with_ases_own_implementation(folder, tmp_path):
    file = shutil.copy(folder / "almg.liu.eam.alloy", tmp_path / 'a "b" $c #d.eam.alloy')
    atoms = bulk("Al", cubic=True, a=4.2) * (2, 1, 1)
    atoms.symbols[[1, 6]] = "Mg"
    atoms.rattle(0.1, seed=0)
    result = make_engine("lammps", ["Al", "Mg"], files=[file]).static(atoms)
    atoms.calc = EAM(potential=str(folder / "almg.liu.eam.alloy"))
    assert result.energy == pytest.approx(atoms.get_potential_energy(), abs=1e-3)
    assert np.allclose(result.forces, atoms.get_forces(), atol=2e-3)


def test_meam_gives_the_published_cohesive_energies(folder):
    engine = make_engine("lammps", ["Ca"], files=[folder / "MgAlCa.library.meam", folder / "AlCaMg.meam"])
    energies = [engine.run(bulk(symbol), "full").energy / len(bulk(symbol)) for symbol in ("Al", "Ca", "Mg")]
    assert energies == pytest.approx([-3.360, -1.840, -1.549], abs=1e-3)


def test_the_order_of_a_meam_potentials_elements_is_never_guessed(folder):
    files = [folder / "Kim2009_MgAl/library.meam", folder / "Kim2009_MgAl/AlMg.meam"]
    with pytest.raises(InputError, match="numbers 2 elements"):
        make_engine("lammps", ["Al"], files=files)
    with pytest.raises(InputError, match=r"element 1 .* is not Mg"):
        make_engine("lammps", ["Al"], files=files, order="Mg,Al")
    with pytest.raises(InputError, match="not a MEAM library"):
        make_engine("lammps", ["Al"], files=files[::-1])
    with pytest.raises(InputError, match="but not Ca"):
        make_engine("lammps", ["Ca"], files=files, order="Al,Mg")


def test_a_method_follows_the_content_of_its_potential(folder, tmp_path):
    original = folder / "almg.liu.eam.alloy"
    copy = tmp_path / "copy.eam.alloy"
    copy.write_bytes(original.read_bytes())
    engine = make_engine("lammps", ["Al"], files=[copy])
    assert engine.method == make_engine("lammps", ["Al"], files=[original]).method
    copy.write_bytes(original.read_bytes()[:5000])
    with pytest.raises(InputError, match="has changed"):
        engine.check(["Al"])
    with pytest.raises(ProgramError, match="could not be loaded"):
        make_engine("lammps", ["Al"], files=[copy])


def test_a_calculators_files_count_by_content(folder):
    def method(name):
        return make_engine("ase", [], calculator="eam", arguments={"potential": folder / name}).method

    assert method("almg.liu.eam.alloy")["arguments"] != method("Al-Mg.eam.fs")["arguments"]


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
