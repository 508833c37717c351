import shutil
from pathlib import Path

import ase
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.eam import EAM
from ase.calculators.lj import LennardJones
from ase.calculators.tersoff import Tersoff
from ase.io import read

from hullward.engines import make_engine
from hullward.errors import InputError, ProgramError


@pytest.fixture
def folder(shared):
    return shared / "potentials"


@pytest.fixture
def fs_file(folder):
    return folder / "Al-Mg.eam.fs"


def test_eam_agrees_with_ases_own_implementation(folder, tmp_path):
    file = shutil.copy(folder / "almg.liu.eam.alloy", tmp_path / 'a "b" $c #d.eam.alloy')
    atoms = alloy()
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
    with pytest.raises(ProgramError, match="has changed"):
        engine.check(["Al"])
    with pytest.raises(ProgramError, match="could not be loaded"):
        make_engine("lammps", ["Al"], files=[copy])


@pytest.mark.parametrize(
    ("case", "files", "energy"),
    [
        ("adp-named-alloy", ["Cu.adp.alloy"], -8.88397),
        ("setfl-named-eam", ["Ag.eam"], -7.71619),
        ("setfl-extra-type", ["Co.eam.alloy"], -8.71930),
        ("setfl-line-ends", ["Au.eam.alloy"], -7.70798),
        ("meam-library-heading", ["Ag.library.meam", "Ag.meam"], -11.11797),
        ("meam-entry-label", ["Al.library.meam", "Al.meam"], -12.83374),
    ],
)
def test_files_as_people_have_them_give_the_energy_of_lammps_itself(shared, case, files, energy):
    folder = shared / "user-files" / case
    atoms = read(next(folder.glob("*.extxyz")))
    engine = make_engine("lammps", atoms.symbols, files=[folder / name for name in files])
    assert engine.run(atoms).energy == pytest.approx(energy, abs=1e-5)


def alloy():
    atoms = bulk("Al", cubic=True, a=4.2) * (2, 1, 1)
    atoms.symbols[[1, 6]] = "Mg"
    atoms.rattle(0.1, seed=0)
    return atoms


@pytest.mark.parametrize("name", ["potential.eam.alloy", "potential.txt"])
def test_the_number_of_tables_decides_the_style(folder, tmp_path, name):
    renamed = make_engine("lammps", ["Al"], files=shutil.copy(folder / "Al-Mg.eam.fs", tmp_path / name))
    assert renamed.method == make_engine("lammps", ["Al"], files=folder / "Al-Mg.eam.fs").method


def test_a_type_with_a_label_of_its_own_can_be_chosen(fs_file, tmp_path):
    twice = tmp_path / "twice.eam.fs"
    twice.write_text(fs_file.read_text().replace("2  Al  Mg", "2 AL2 Al", 1))
    plain, chosen = (make_engine("lammps", ["Al"], files=twice, order=order) for order in ("Al", "AL2"))
    original = make_engine("lammps", ["Al"], files=fs_file)
    assert chosen.run(bulk("Al")).energy == pytest.approx(original.run(bulk("Al")).energy)
    assert plain.run(bulk("Al")).energy == pytest.approx(original.run(bulk("Mg", "fcc", 4.05)).energy)
    assert plain.method != chosen.method


def test_a_label_that_starts_like_another_element_goes_by_its_number_and_mass(fs_file, tmp_path):
    (tmp_path / "p.eam.fs").write_text(fs_file.read_text().replace("2  Al  Mg", "2 Al nmMg", 1))
    assert make_engine("lammps", [], files=tmp_path / "p.eam.fs").elements == ("Al", "Mg")


def test_tersoff_agrees_with_ases_own_implementation():
    file = Path(ase.__file__).parent / "test/testdata/tersoff/SiC.tersoff"
    atoms = bulk("SiC", "zincblende", 4.4, cubic=True)
    atoms.rattle(0.1, seed=0)
    engine = make_engine("lammps", ["Si", "C"], files=file)
    atoms.calc = Tersoff.from_lammps(file)
    assert engine.run(atoms).energy == pytest.approx(atoms.get_potential_energy(), abs=1e-6)
    assert engine.run(atoms).forces == pytest.approx(atoms.get_forces(), abs=1e-6)


def test_snap_takes_its_two_files(tmp_path):
    files = tmp_path / "W.snapcoeff", tmp_path / "W.snapparam"
    files[0].write_text("# Made up, and not for Mo\n1 3\nW 0.5 1\n-2.5\n0\n0\n")
    files[1].write_text("rcutfac 4.7\ntwojmax 1\n")
    engine = make_engine("lammps", ["W"], files=files)
    assert engine.elements == ("W",)
    assert engine.run(bulk("W", cubic=True)).energy == pytest.approx(-5)


def test_each_element_can_have_an_fs_file_of_its_own(tmp_path):
    files = [tmp_path / "Cu.eam", tmp_path / "Ag.eam"]
    for file, number, energy in zip(files, (29, 47), (-3, -2), strict=True):
        tables = f"{energy}\n" * 9 + "0\n" * 18  # A constant embedding energy, and no interaction.
        file.write_text(f"made up\n{number} 60.0 3.6 fcc\n9 0.5 9 0.5 4.0\n{tables}")
    atoms = bulk("Cu", cubic=True)
    atoms.symbols[0] = "Ag"
    assert make_engine("lammps", ["Ag", "Cu"], files=files).run(atoms).energy == pytest.approx(-11)


def test_a_file_of_commands_overlays_its_styles_and_follows_the_files_that_it_names(fs_file, tmp_path):
    shutil.copy(fs_file, tmp_path / "my alloy.fs")
    script = tmp_path / "potential.mod"
    script.write_text(
        "# EAM with a pair term\r\nunits metal\r\nvariable reach equal 6.0\r\n"
        "pair_style hybrid/overlay eam/fs &\r\n  lj/cut ${reach}\r\n"
        'pair_coeff * * eam/fs "my alloy.fs" Mg Al\r\npair_coeff * * lj/cut 0.1 2.5\r\n'
        "pair_modify shift yes\r\nneighbor 2.0 bin\r\n"
    )
    engine, atoms = make_engine("lammps", ["Al", "Mg"], files=script), alloy()
    both, eam = engine.run(atoms), make_engine("lammps", ["Al", "Mg"], files=fs_file).run(atoms)
    atoms.calc = LennardJones(epsilon=0.1, sigma=2.5, rc=6.0)
    assert both.energy == pytest.approx(eam.energy + atoms.get_potential_energy())
    assert both.stress == pytest.approx(eam.stress + atoms.get_stress())
    assert engine.title == "potential.mod"

    with (tmp_path / "my alloy.fs").open("a") as file:
        file.write("\n")
    assert make_engine("lammps", ["Al"], files=script).method != engine.method
    with pytest.raises(InputError, match="has the types Mg, Al, not Al, Mg"):
        make_engine("lammps", ["Al"], files=script, order="Al,Mg")


@pytest.mark.parametrize(
    ("lines", "error", "message"),
    [
        ("pair_coeff * * 0.1 2.5", InputError, "only numbers its types"),
        ("mass 1 26.98\nmass 2 24.305\npair_coeff 1 1 0.1 2.5", ProgramError, "pair coeffs are not set"),
        ("units lj", InputError, "does not define a potential"),
        ("run 1000", InputError, "does not define a potential"),
    ],
)
def test_commands_that_make_no_whole_potential_are_refused(tmp_path, lines, error, message):
    (tmp_path / "in.lj").write_text(f"pair_style lj/cut 6\n{lines}\n")
    with pytest.raises(error, match=message):
        make_engine("lammps", ["Al"], files=tmp_path / "in.lj")


def test_real_units_are_converted(tmp_path):
    script, atoms = tmp_path / "in.lj", bulk("Al")
    script.write_text(f"units real\npair_style lj/cut 6\npair_coeff 1 1 {0.1 * units.mol / units.kcal} 2.5\n")
    real = make_engine("lammps", ["Al"], files=script, order="Al").run(atoms)
    metal = make_engine("lammps", ["Al"], pair_style="lj/cut 6", pair_coeff="1 1 0.1 2.5", order="Al").run(
        atoms
    )
    assert [real.energy, *real.stress] == pytest.approx([metal.energy, *metal.stress], rel=1e-6)


def test_charges_give_the_madelung_energy_of_rock_salt(tmp_path):
    script, atoms = tmp_path / "in.ionic", bulk("NaCl", "rocksalt", 5.64)
    script.write_text(
        "pair_style coul/long 10\npair_coeff * *\npair_modify table 0\nkspace_style ewald 1e-8\n"
    )
    engine = make_engine("lammps", [], files=script, order="Na,Cl")
    with pytest.raises(InputError, match="needs charges"):
        engine.run(atoms)
    madelung = -1.747565 * units.Hartree * units.Bohr / 2.82
    for charge in (1, 2):
        atoms.set_initial_charges([charge, -charge])
        assert engine.run(atoms).energy == pytest.approx(charge**2 * madelung, rel=1e-5)

    script.write_text(script.read_text() + "set type 1 charge 1\nset type 2 charge -1\n")
    by_type = make_engine("lammps", [], files=script, order="Na,Cl")
    assert by_type.run(bulk("NaCl", "rocksalt", 5.64)).energy == pytest.approx(madelung, rel=1e-5)
    with pytest.raises(InputError, match="initial charges"):
        by_type.run(atoms)
