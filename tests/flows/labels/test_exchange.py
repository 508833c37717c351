import gzip
import weakref

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.stress import voigt_6_to_full_3x3_stress
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Lattice, Structure
from pymatgen.core.structure_matcher import StructureMatcher

from hullward.db import store
from hullward.db.imports import import_frames
from hullward.errors import InputError
from hullward.io.keys import Keys
from hullward.io.structures import Reading, read_structures, stream_structures
from hullward.progress import log
from hullward.schemas import Label


def triclinic(strain=0.0):
    atoms = bulk("CuAu", "rocksalt", 5.0)
    atoms.positions[1] += (0.1, 0.2, -0.1)
    atoms.set_cell(atoms.cell @ [[1.02, 0.05, 0.01], [0, 0.96, -0.08], [0, 0, 1]], scale_atoms=True)
    atoms.set_cell(atoms.cell @ (np.eye(3) + strain * SHEAR), scale_atoms=True)
    atoms.calc = EMT()
    atoms.get_stress()
    return atoms


SHEAR = np.array([[0.3, 0.9, -0.5], [0.9, -0.6, 0.2], [-0.5, 0.2, 0.1]])


def frame(keys="energy=-1.5", columns="forces"):
    return (
        f'2\nLattice="3 0 0 0 3 0 0 0 3" Properties=species:S:1:pos:R:3:{columns}:R:3 {keys}\n'
        "Cu 0 0 0 0.1 0.2 0.3\nAu 1.5 1.5 1.5 -0.1 -0.2 -0.3\n"
    )


def read(tmp_path, text, name="a.xyz", **reading):
    (tmp_path / name).write_bytes(text.encode())
    return read_structures([tmp_path / name], Reading(**reading))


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
def test_labels_are_found_under_their_usual_keys(tmp_path, keys, columns):
    [atoms] = read(tmp_path, frame(keys, columns))
    assert atoms.get_potential_energy() == -1.5
    assert np.allclose(atoms.get_forces()[0], [0.1, 0.2, 0.3])
    assert np.allclose(atoms.get_stress(), [1, 2, 3, 4, 5, 6])


def test_files_as_people_save_them(tmp_path):
    text = "\ufeff" + (frame() + "\n" + frame("energy=-2") + "\n\n").replace("\n", "\r\n")
    assert [atoms.get_potential_energy() for atoms in read(tmp_path, text, "A.XYZ")] == [-1.5, -2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (frame() + frame(""), r"frame 2 \(line 5\) has forces but no energy"),
        (frame("pbe_energy=1"), "but has pbe_energy"),
        (frame("energy=1 REF_energy=2"), "--energy-key"),
        (frame("energy=nan"), "not a finite energy"),
        (frame() + frame()[:-30], r"frame 2 .* is not extended XYZ"),
        (frame().replace("1.5 1.5 1.5", "2.9 0 0"), "overlap"),
        (frame().replace("Au", "Qq"), "frame 1"),
        ("1\n\nCu 0 0 0\n", "no cell"),
        ("999999999999\n", "number of atoms"),
        ("", "holds no structure"),
    ],
)
def test_bad_frames_are_named_and_nothing_is_stored(db, cli, tmp_path, text, message):
    (tmp_path / "good.xyz").write_text(frame())
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, "bad.xyz")
    assert "bad.xyz" in cli("import", tmp_path / "good.xyz", tmp_path / "bad.xyz", fails=True).output
    assert db.structures.count_documents({}) == db.methods.count_documents({}) == 0


def test_a_chosen_key_wins(tmp_path):
    [atoms] = read(tmp_path, frame("energy=1 REF_energy=2"), keys=Keys(energy="REF_energy"))
    assert atoms.get_potential_energy() == 2


def test_keys_in_any_case_and_a_label_left_out(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    text = frame('energy=1 stress_GPa="1 2 3 4 5 6" config_weight=5')
    for written in (text.lower().replace(":s:", ":S:").replace(":r:", ":R:"), text.upper()):
        [atoms] = read(tmp_path, written, keys=Keys(stress="none"))
        assert (str(atoms.symbols), atoms.get_volume()) == ("CuAu", pytest.approx(27))
        assert atoms.calc.results.keys() == {"energy", "forces"}
    assert "config_weight, which is not kept" in caplog.text


def test_an_import_holds_few_frames_at_a_time(db, tmp_path):
    (tmp_path / "a.xyz").write_text("".join(frame(f"energy={n}") for n in range(120)))
    seen, most = [], 0

    def watched():
        nonlocal most
        for atoms in stream_structures([tmp_path / "a.xyz"]):
            seen.append(weakref.ref(atoms))
            most = max(most, sum(earlier() is not None for earlier in seen))
            yield atoms

    imported = import_frames(watched())
    assert most < 5
    assert (imported.new_labels, imported.lacking) == (120, {"stress": 120})
    assert [label["energy"] for label in store.stream(Label, imported.labels)] == list(range(120))


ROCKSALT = """data_salt
_chemical_formula_sum 'Na Cl'
_symmetry_space_group_name_H-M 'F m -3 m'
_cell_length_a 5.6
_cell_length_b 5.6
_cell_length_c 5.6
_cell_angle_alpha 90
_cell_angle_beta 90
_cell_angle_gamma 90
loop_
_atom_site_label
_atom_site_fract_x
_atom_site_fract_y
_atom_site_fract_z
Na1 0 0 0
Cl1 0.5 0.5 0.5
"""
POSCAR = "salt\n1\n0 2.8 2.8\n2.8 0 2.8\n2.8 2.8 0\nNA cl\n1 1\nDirect\n0 0 0\n0.5 0.5 0.5\n"


def test_cif_blocks_with_one_name_are_all_read(tmp_path):
    text = "data_global\n_journal_year 1990\n" + ROCKSALT + ROCKSALT.replace("Na", "K")
    assert [atoms.get_chemical_formula() for atoms in read(tmp_path, text, "a.cif")] == ["Cl4Na4", "Cl4K4"]
    assert read(tmp_path, POSCAR, "POSCAR")[0].get_chemical_symbols() == ["Na", "Cl"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.cif", ROCKSALT.replace("F m -3 m", "f m -3 m"), "space group of data_salt"),
        ("a.cif", ROCKSALT.replace("0.5 0.5 0.5", "0.25 0.25 0.25"), "give Na4Cl8"),
        ("a.cif", ROCKSALT.replace("'Na Cl'", "'Na Cl H'"), "not what it states"),
        ("POSCAR", POSCAR[:-9], "line 10: expected three"),
        ("POSCAR", POSCAR.replace("1 1", "1 1000000000"), "limit"),
    ],
    ids=["group", "counts", "hydrogen", "cut", "huge"],
)
def test_a_structure_in_doubt_is_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, name)


@given(
    st.integers(0, 60), st.integers(0, 3), st.sampled_from(["", " ", "\n", "x", '"', "=", "nan", "9" * 30])
)
def test_a_damaged_frame_is_read_with_finite_labels_or_named(tmp_path_factory, place, length, junk):
    text = frame()
    start = place * len(text) // 60
    try:
        frames = read(tmp_path_factory.getbasetemp(), text[:start] + junk + text[start + length :])
    except InputError as error:
        assert "a.xyz" in str(error)
    else:
        [atoms] = frames
        assert len(atoms) == 2
        assert all(np.isfinite(value).all() for value in atoms.calc.results.values())


def test_partial_occupancies_are_named(db, cli, tmp_path):
    mixed = Structure(Lattice.cubic(3), [{"Cu": 0.5, "Au": 0.5}, "Al"], [(0, 0, 0), (0.5, 0.5, 0.5)])
    mixed.to(str(tmp_path / "mixed.cif"))
    ase.io.write(tmp_path / "mixed.xyz", ase.io.read(tmp_path / "mixed.cif"))
    for name in ("mixed.cif", "mixed.xyz"):
        assert (
            "partial occupancies" in cli("label", tmp_path / name, "--calculator", "emt", fails=True).output
        )


@pytest.mark.parametrize(
    "options", [(), ("--virial",), ("--prefix", "REF_"), ("--prefix", "dft_", "--virial")]
)
def test_exported_stress_is_the_strain_derivative_and_comes_back(db, cli, tmp_path, options):
    import_frames([triclinic()], "emt")
    cli("export", tmp_path / "out.extxyz.gz", *options)
    [back] = read_structures([tmp_path / "out.extxyz.gz"])
    slope = (triclinic(1e-5).get_potential_energy() - triclinic(-1e-5).get_potential_energy()) / 2e-5
    stress = voigt_6_to_full_3x3_stress(back.get_stress())
    assert np.sum(stress * SHEAR) * back.get_volume() == pytest.approx(slope, rel=1e-5)
    assert np.allclose(back.get_forces(), triclinic().get_forces())
    assert (b"virial=" in gzip.decompress((tmp_path / "out.extxyz.gz").read_bytes())) == (
        "--virial" in options
    )


def test_cif_and_poscar_keep_the_structures(db, cli, tmp_path):
    frames = [triclinic(), triclinic(0.2)]
    import_frames(frames, "emt")
    cli("export", tmp_path / "all.cif")
    cli("export", tmp_path / "poscars", "--format", "poscar")
    matcher = StructureMatcher(ltol=1e-4, stol=1e-4, angle_tol=1e-2, scale=False)
    for files in ([tmp_path / "all.cif"], sorted((tmp_path / "poscars").iterdir())):
        structures = [Structure.from_ase_atoms(atoms.copy()) for atoms in (*frames, *read_structures(files))]
        assert [len(group) for group in matcher.group_structures(structures)] == [2, 2]


def test_methods_never_mix(db, cli, tmp_path):
    for name, energy in {"one": 1, "two": 2}.items():
        (tmp_path / f"{name}.xyz").write_text(frame(f"energy={energy}"))
        cli("import", tmp_path / f"{name}.xyz")
    assert "Choose one with --method" in cli("export", tmp_path / "out.xyz", fails=True).output
    cli("export", tmp_path / "out.xyz", "--method", "two")
    assert ase.io.read(tmp_path / "out.xyz").get_potential_energy() == 2
    assert "no stored label" in cli("export", tmp_path / "out.xyz", "--elements", "Cu-Al", fails=True).output

    def with_potcar(title):
        atoms = triclinic()
        atoms.info = {"source": "run", "program": "VASP 6", "pseudopotentials": {"Cu": title}}
        return [atoms]

    import_frames(with_potcar("Cu"))
    with pytest.raises(InputError, match="treats Cu with Cu_pv"):
        import_frames(with_potcar("Cu_pv"))


def test_a_published_set_goes_in_once_and_comes_out_whole(db, cli, shared, tmp_path):
    file = shared / "dft/mlearn_Li_test.extxyz.gz"
    assert "29 labels (29 new)" in cli("import", file).output
    assert "29 labels (0 new)" in cli("import", file).output
    cli("export", tmp_path / "out.xyz", "--dataset", "mlearn_Li_test")
    before, after = (
        sorted(ase.io.read(f, ":"), key=ase.Atoms.get_potential_energy) for f in (file, tmp_path / "out.xyz")
    )
    for old, new in zip(before, after, strict=True):
        assert np.allclose(old.get_forces(), new.get_forces())
        assert np.allclose(old.get_stress(), new.get_stress())
