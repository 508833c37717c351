"""CIF and POSCAR."""

import io

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms, FixScaled
from ase.spacegroup import crystal

from hullward.crystals.extras import fixed_axes
from hullward.errors import InputError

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


def test_cif_blocks_with_one_name_are_all_read(read):
    text = "data_global\n_journal_year 1990\n" + ROCKSALT + ROCKSALT.replace("Na", "K")
    assert [atoms.get_chemical_formula() for atoms in read(text, "a.cif")] == ["Cl4Na4", "Cl4K4"]
    assert read(POSCAR, "POSCAR")[0].get_chemical_symbols() == ["Na", "Cl"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.cif", ROCKSALT.replace("F m -3 m", "f m -3 m"), "space group of data_salt"),
        ("a.cif", ROCKSALT.replace("0.5 0.5 0.5", "0.25 0.25 0.25"), "give Na4Cl8"),
        ("a.cif", ROCKSALT.replace("'Na Cl'", "'Na Cl H'"), "not what it states"),
        ("a.cif", ROCKSALT.replace("_c 5.6", "_c 7.5"), "does not fit its cell"),
        (
            "a.cif",
            ROCKSALT.replace("_cell_length_a", "_cell_formula_units_Z 8\n_cell_length_a"),
            "not what it states",
        ),
        ("a.cif", ROCKSALT.replace("F m -3 m", "P 1") + "Na1 0 0 0\n" * 20_000, "limits are 10,000 sites"),
        ("a.cif", ROCKSALT.replace("F m -3 m", "P 1") + "Na1 0 0 0\n", "Occupancy"),
        ("POSCAR", POSCAR.replace("0.5 0.5 0.5", "1e300 0 0"), "position of atom 2"),
        ("POSCAR", POSCAR.replace("0 0 0", "0.00 0.00 0.00").replace("0.5", "0.55")[:-2], "cut inside"),
        ("POSCAR", POSCAR.replace("NA cl\n", ""), "names no elements"),
        ("POSCAR", POSCAR.replace("1 1", "1 1 1"), "2 elements, but 3 counts"),
        ("POSCAR", POSCAR[:-9], "line 10: expected three"),
        ("POSCAR", POSCAR.replace("1 1", "1 1000000000"), "limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_structure_in_doubt_is_refused(read, name, text, message):
    with pytest.raises(InputError, match=message):
        read(text, name)


def cif(group, cell, *sites):
    names = [f"_cell_length_{axis}" for axis in "abc"] + [
        f"_cell_angle_{a}" for a in ("alpha", "beta", "gamma")
    ]
    return "\n".join(
        [
            f"data_x\n_symmetry_space_group_name_H-M '{group}'",
            *map("{} {}".format, names, cell),
            "loop_\n_atom_site_label\n_atom_site_fract_x\n_atom_site_fract_y\n_atom_site_fract_z",
            *sites,
        ]
    )


def distances(atoms):
    return np.sort(atoms.get_all_distances(mic=True), axis=None)


@pytest.mark.parametrize(
    ("group", "number", "setting", "cell", "sites"),
    [
        ("R -3 c", 167, 2, [5.13] * 3 + [55.3] * 3, {"Al": (0.352,) * 3, "O": (0.556, 0.944, 0.25)}),
        ("R -3 m", 166, 2, [4.51] * 3 + [57.1] * 3, {"Sb": (0.2335,) * 3}),
        ("R -3 m", 166, 1, [4.31, 4.31, 11.27, 90, 90, 120], {"Sb": (0, 0, 0.2335)}),
        (
            "P 63/m m c",
            194,
            1,
            [5.29, 5.29, 4.24, 90, 90, 120],
            {"Sn": (0.333, 0.667, 0.25), "Ni": (0.8385, 0.6771, 0.25)},
        ),
    ],
    ids=["corundum", "rhombohedral axes", "hexagonal axes", "rounded sites"],
)
def test_a_cif_gives_the_crystal_that_ase_builds(read, group, number, setting, cell, sites):
    [ours] = read(cif(group, cell, *(f"{s}1 {x} {y} {z}" for s, (x, y, z) in sites.items())), "a.cif")
    theirs = crystal(
        list(sites), list(sites.values()), spacegroup=number, setting=setting, cellpar=cell, symprec=0.01
    )
    assert ours.get_chemical_formula() == theirs.get_chemical_formula()
    assert np.allclose(distances(ours), distances(theirs), atol=0.02)


def test_a_cif_may_list_sites_that_its_group_implies(read):
    [atoms] = read(ROCKSALT + "Na2 0.5 0.5 0\nCl2 0 0 0.5\n", "a.cif")
    assert atoms.get_chemical_formula() == "Cl4Na4"
    halves = (
        ROCKSALT.replace("_z\n", "_z\n_atom_site_occupancy\n")
        .replace("0 0 0", "0 0 0 0.5")
        .replace("0.5\n", "0.5 1\n")
    )
    with pytest.raises(InputError, match="Occupancy"):
        read(halves.replace("0.5 1\nCl", "0.5\nCl") + "Na2 0.5 0.5 0 0.5\nNa3 0.5 0 0.5 0.5\n", "a.cif")


def test_a_magnetic_cif_keeps_its_moments(read):
    from pymatgen.core import Structure
    from pymatgen.io.cif import CifWriter

    chromium = Structure(
        2.9 * np.eye(3), ["Cr"] * 2, [[0] * 3, [0.5] * 3], site_properties={"magmom": [1.5, -1.5]}
    )
    [atoms] = read(str(CifWriter(chromium, write_magmoms=True)), "a.mcif")
    assert sorted(atoms.get_initial_magnetic_moments()) == pytest.approx([-1.5, 1.5])


@pytest.mark.parametrize("direct", [True, False])
def test_a_poscar_reads_as_ase_reads_it(read, direct):
    atoms = bulk("NaCl", "rocksalt", 5.6) * (3, 1, 1)
    atoms.rattle(0.1)
    atoms.constraints = [FixAtoms([0]), FixScaled(3, (True, False, True))]
    text = io.StringIO()
    ase.io.write(text, atoms, "vasp", direct=direct)
    scaled = text.getvalue().replace("1.0000000000000000", "1.05", 1)
    [ours], theirs = read(scaled, "CONTCAR"), ase.io.read(io.StringIO(scaled), format="vasp")
    assert ours == theirs
    assert (fixed_axes(ours) == fixed_axes(atoms)).all()


@pytest.mark.parametrize(
    "text",
    [
        POSCAR.replace("NA cl\n", "").replace("0 0 0", "0 0 0 Na").replace("0.5\n", "0.5 ! Cl1-\n"),
        POSCAR.replace("NA cl\n1 1", "Na_pv/8f2\nCl/1a3\n1\n1 # counts"),
        POSCAR.replace("\n1\n", "\n-43.904 ! volume\n").replace("2.8", "1"),
        POSCAR.replace("0.5 0.5 0.5", "5D-1 .5 0.5").rstrip(),
    ],
    ids=["named atoms", "wrapped", "volume", "fortran"],
)
def test_poscars_as_people_have_them(read, text):
    [atoms], [clean] = read(text, "POSCAR"), read(POSCAR, "POSCAR")
    assert atoms.get_chemical_symbols() == ["Na", "Cl"]
    assert np.allclose(atoms.positions, clean.positions)
