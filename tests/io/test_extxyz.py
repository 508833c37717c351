import gzip
import io
import tracemalloc

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.constraints import FixAtoms
from hypothesis import given
from hypothesis import strategies as st

from hullward.crystals.extras import extras
from hullward.errors import InputError
from hullward.io.keys import Keys
from hullward.io.structures import read_structures


def frame(keys="energy=-1.5", columns="forces"):
    return (
        f'2\nLattice="3 0 0 0 3 0 0 0 3" Properties=species:S:1:pos:R:3:{columns}:R:3 {keys}\n'
        "Cu 0 0 0 0.1 0.2 0.3\nAu 1.5 1.5 1.5 -0.1 -0.2 -0.3\n"
    )


@pytest.mark.parametrize(
    ("keys", "columns"),
    [
        ('energy=-1.5 stress="1 6 5 6 2 4 5 4 3"', "forces"),
        ('REF_energy=-1.5 REF_stress="1 2 3 4 5 6"', "REF_forces"),
        ('dft_energy=-1.5 dft_virial="-27 -162 -135 -162 -54 -108 -135 -108 -81"', "dft_forces"),
        ('Energy=-1.5 virial="-27 -162 -135 -162 -54 -108 -135 -108 -81"', "force"),
        ('energy=-1.4 free_energy=-1.5 stress="1 6 5 6 2 4 5 4 3"', "forces"),
    ],
)
def test_labels_are_found_under_their_usual_keys(read, keys, columns):
    [atoms] = read(frame(keys, columns))
    assert atoms.get_potential_energy() == -1.5
    assert np.allclose(atoms.get_forces()[0], [0.1, 0.2, 0.3])
    assert np.allclose(atoms.get_stress(), [1, 2, 3, 4, 5, 6])


def test_files_as_people_save_them(read):
    text = "\ufeff" + (frame() + "\n" + frame("energy=-2") + "\n\n").replace("\n", "\r\n")
    assert [atoms.get_potential_energy() for atoms in read(text, "A.XYZ")] == [-1.5, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (frame() + frame(""), r"frame 2 \(line 5\): it has forces but no energy"),
        (frame("pbe_energy=1"), "but has pbe_energy"),
        (frame("energy=1 REF_energy=2"), "energy and REF_energy differ"),
        (frame("energy=nan"), "not a finite energy"),
        (frame() + frame()[:-30], r"frame 2 .* is not extended XYZ"),
        (frame().replace("1.5 1.5 1.5", "2.9 0 0"), "overlap"),
        (frame().replace("Au", "Qq"), "frame 1"),
        ("1\n\nCu 0 0 0\n", "no cell"),
        ("999999999999\n", "number of atoms"),
        (frame().replace("1.5 1.5 1.5", "1e300 0 0"), "position of atom 2"),
        (frame("energy=1e300"), "not a finite energy"),
        (frame().replace('"3 0', '"nan 0'), "cell vector is not finite"),
        (
            '1\nLattice="3 0 0 0 3 0 0 0 3" '
            "Properties=species:S:1:pos:R:3:initial_magmoms:R:1\nFe 0 0 0 nan\n",
            "moment of atom 1",
        ),
        (frame("energy=1 charge=nan"), "charge must be"),
        (frame().replace("0.3", "0.3125")[:-2], "cut inside that number"),
        (frame()[:-3], "cut inside that number"),
        (frame("energy=1 energy=2"), "given twice"),
        (frame('energy=1 note="open'), "not closed"),
        (frame("energy=1 energy-unit=bohr"), "not a known unit of energy"),
        (frame("energy=1 energy-unit=Ry"), "does not state the unit of forces"),
        (frame('energy=1 stress="1 1 1 0 0 0" virial="27 27 27 0 0 0"'), "stress and virial differ"),
        ("", "holds no structure"),
    ],
)
def test_bad_frames_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "bad.xyz")


def test_a_chosen_key_wins(read):
    [atoms] = read(frame("energy=1 REF_energy=2"), keys=Keys(energy="REF_energy"))
    assert atoms.get_potential_energy() == 2


def test_keys_in_any_case_and_a_label_left_out(read):
    text = frame('energy=1 stress_GPa="1 2 3 4 5 6" config_weight=5')
    for written in (text.lower().replace(":s:", ":S:").replace(":r:", ":R:"), text.upper()):
        [atoms] = read(written, keys=Keys(stress="none"))
        assert (str(atoms.symbols), atoms.get_volume()) == ("CuAu", pytest.approx(27))
        assert atoms.calc.results.keys() == {"energy", "forces"}


@given(
    st.integers(0, 60), st.integers(0, 3), st.sampled_from(["", " ", "\n", "x", '"', "=", "nan", "9" * 30])
)
def test_a_damaged_frame_is_read_with_finite_labels_or_named(tmp_path_factory, place, length, junk):
    text = frame()
    start = place * len(text) // 60
    file = tmp_path_factory.getbasetemp() / "a.xyz"
    file.write_text(text[:start] + junk + text[start + length :])
    try:
        frames = read_structures([file])
    except InputError as error:
        assert "a.xyz" in str(error)
    else:
        [atoms] = frames
        assert len(atoms) == 2
        assert all(np.isfinite(value).all() for value in atoms.calc.results.values())


def test_a_last_line_needs_no_end_if_its_number_is_whole(read):
    assert read(frame().rstrip())[0].get_forces()[1, 2] == -0.3


def test_stated_units_are_converted(read):
    keys = 'energy=-0.5 energy-unit=hartree force-unit="Ry/Bohr" stress="1 2 3 0 0 0" stress_unit=GPa'
    [atoms] = read(frame(keys))
    assert atoms.get_potential_energy() == pytest.approx(-13.605693)
    assert atoms.get_forces()[0, 0] == pytest.approx(2.571103)
    assert atoms.get_stress()[2] == pytest.approx(3 / 160.21766)
    keys = 'energy=1 energy-unit=kcal/mol force-unit=kcal/mol/Å virial="27 0 0 0 0 0" length-unit=bohr'
    [atoms] = read(frame(keys))
    assert atoms.get_volume() == pytest.approx(27 * units.Bohr**3)
    assert atoms.get_stress()[0] == pytest.approx(-0.0433641 / units.Bohr**3)


def test_a_stress_and_a_virial_may_differ_by_their_rounding(read):
    [atoms] = read(frame('energy=1 virial="-0.33333 0 0 0 0 0" stress="0.01235 0 0 0 0 0"'))
    assert atoms.get_stress()[0] == 0.01235


def test_an_isolated_atom_with_no_cell_is_a_label(read):
    alone, _ = read('1\nProperties=species:S:1:pos:R:3 energy=-0.25 pbc="F F F"\nCu 0 0 0\n' + frame())
    assert alone.get_potential_energy() == -0.25
    assert not alone.pbc.any()
    assert alone.cell.lengths().min() >= 30


def test_what_ase_writes_comes_back_as_ase_reads_it(read):
    atoms = bulk("FeO", "rocksalt", 4.3) * (2, 1, 1)
    atoms.pbc = [True, True, False]
    atoms.set_initial_magnetic_moments([0, 0, 0, 0])
    atoms.set_initial_charges([2, -2, 3, -2])
    atoms.set_tags([1, 2, 3, 4])
    atoms.new_array("kind", np.array(["a", "b", "c", "d"]))
    atoms.constraints = FixAtoms([1])
    atoms.info = {
        "charge": 1,
        "two words": 'a "quoted" = text',
        "done": True,
        "grid": np.array([4, 4, 1]),
        "nested": {"a": [1, 2]},
        "matrix": np.eye(2),
        "source": "our run",
    }
    text = io.StringIO()
    ase.io.write(text, atoms, "extxyz")
    [ours], theirs = (
        read(text.getvalue(), labels=False),
        ase.io.read(io.StringIO(text.getvalue()), format="extxyz"),
    )
    assert ours == theirs
    assert extras(ours) == extras(theirs) == extras(atoms)
    np.testing.assert_equal(ours.arrays, theirs.arrays)
    theirs.info["user_source"] = theirs.info.pop("source")
    np.testing.assert_equal({key: ours.info[key] for key in theirs.info}, theirs.info)


def test_labels_that_are_not_read_are_set_aside(read):
    [atoms] = read(frame("energy=1 REF_energy=2"), labels=False)
    assert atoms.calc is None
    assert (atoms.info["input_energy"], atoms.info["REF_energy"], atoms.arrays["input_forces"][0, 0]) == (
        1,
        2,
        0.1,
    )


def test_frames_whose_calculation_failed_are_left_out(read, said):
    assert len(read(frame() + frame("failure=timeout", "input_forces") + frame())) == 2
    assert "left out 1 frames" in said.text


@pytest.mark.parametrize("lattice", ["90 0 0 0 90 0 0 0 90", "0.02 0 0 0 900 0 0 0 900"])
def test_coincident_atoms_are_refused_in_little_memory(read, lattice):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="overlap"):
            read(f'20000\nLattice="{lattice}"\n' + "Cu 1 1 1\n" * 20_000)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.xyz", "a.cif", "POSCAR", "OUTCAR", "vasprun.xml", "pw.out"])
def test_a_small_gzip_of_line_ends_is_refused(read, name):
    with pytest.raises(InputError, match=r"limit|line 2"):
        read(gzip.compress(b"\n" * 2 * 10**7), f"{name}.gz", format="pw" if name == "pw.out" else None)


def test_a_cut_gzip_is_refused(read):
    with pytest.raises(InputError, match="cannot be unpacked"):
        read(gzip.compress(frame().encode())[:-12], "a.xyz.gz")
