"""Every format that holds labels: what comes out, and that the id follows it."""

import re
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hullward.db.imports import import_frames
from hullward.errors import InputError
from hullward.io.structures import Reading, read_structures

RUNS = Path(ase.__file__).parent / "test/testdata/vasp"
PW = """     Program PWSCF v.7.5 starts on
     number of atoms/cell      =            2
     kinetic-energy cutoff     =      40.0000  Ry
     celldm(1)=   7.000000  celldm(2)=   0.000000
     crystal axes: (cart. coord. in units of alat)
               a(1) = (   1.000000   0.000000   0.000000 )
               a(2) = (   0.100000   1.000000   0.000000 )
               a(3) = (   0.000000   0.200000   1.000000 )
     site n.     atom                  positions (alat units)
         1           Al  tau(   1) = (   0.0000000   0.0000000   0.0000000  )
         2           Al  tau(   2) = (   0.5000000   0.4000000   0.5000000  )

!    total energy              =     -78.50000000 Ry
     Forces acting on atoms (cartesian axes, Ry/au):
     atom    1 type  1   force =     0.01000000    0.02000000    0.03000000
     atom    2 type  1   force =    -0.01000000   -0.02000000   -0.03000000
          total   stress  (Ry/bohr**3)                   (kbar)     P=   14.71
   0.00010000   0.00000000   0.00000000           14.71        0.00        0.00
   0.00000000   0.00010000   0.00000000            0.00       14.71        0.00
   0.00000000   0.00000000   0.00010000            0.00        0.00       14.71
   JOB DONE.
"""
XYZ = (
    '2\nLattice="3.0 0.0 0.0 0.1 3.0 0.0 0.0 0.2 3.0" energy=-1.5 charge=1.0 '
    'stress="0.1 0.2 0.3 0.0 0.0 0.0" '
    "Properties=species:S:1:pos:R:3:forces:R:3:initial_magmoms:R:1:initial_charges:R:1\n"
    "Fe 0.0 0.0 0.0 0.1 0.2 0.3 2.0 0.5\nAl 1.5 1.5 1.5 -0.1 -0.2 -0.3 0.0 -0.5\n"
)


def cells():
    frames = [bulk("CuAu", "rocksalt", 5.0) * (2, 1, 1) for _ in range(3)]
    for seed, atoms in enumerate(frames):
        atoms.set_cell(atoms.cell @ [[1, 0.02 * seed, 0.01], [0, 1, -0.03], [0, 0, 1]], scale_atoms=True)
        atoms.rattle(0.1, seed)
        atoms.calc = EMT()
    return frames


def assert_same(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert one.get_chemical_symbols() == other.get_chemical_symbols()
        for getter in ("get_positions", "get_cell", "get_potential_energy", "get_forces", "get_stress"):
            assert np.allclose(getattr(one, getter)(), getattr(other, getter)(), atol=1e-9)


def write_deepmd(system, frames, raw=False):
    folder = system if raw else system / "set.000"
    folder.mkdir(parents=True, exist_ok=True)
    (system / "type_map.raw").write_text("Au\nCu\n")
    np.savetxt(system / "type.raw", frames[0].symbols == "Cu", "%d")
    for name, value in {
        "coord": lambda a: a.positions,
        "box": lambda a: a.cell.array,
        "energy": lambda a: a.get_potential_energy(),
        "force": lambda a: a.get_forces(),
        "virial": lambda a: -a.get_stress(voigt=False) * a.get_volume(),
    }.items():
        table = np.array([np.ravel(value(atoms)) for atoms in frames])
        np.savetxt(folder / f"{name}.raw", table) if raw else np.save(folder / f"{name}.npy", table)


def test_deepmd_folders(tmp_path):
    frames = cells()
    write_deepmd(tmp_path / "data/a", frames[:2])
    write_deepmd(tmp_path / "data/b", frames[2:], raw=True)
    assert_same(read_structures([tmp_path / "data"]), frames)
    np.save(tmp_path / "data/a/set.000/energy.npy", [1.0])
    with pytest.raises(InputError, match="different numbers of frames"):
        read_structures([tmp_path / "data"])
    (tmp_path / "data/b/type_map.raw").unlink()
    with pytest.raises(InputError, match="does not name its elements"):
        read_structures([tmp_path / "data/b"])


def test_a_pickle_is_loaded_only_when_its_format_is_named(db, cli, tmp_path):
    frames, file = cells(), tmp_path / "set.pckl.gzip"
    rows = [
        {
            "ase_atoms": atoms.copy(),
            "energy": atoms.get_potential_energy(),
            "energy_corrected": atoms.get_potential_energy() - 1,
            "forces": atoms.get_forces(),
            "stress": atoms.get_stress(),
        }
        for atoms in frames
    ]
    pd.DataFrame(rows).to_pickle(file, compression="gzip")
    assert "runs any code" in cli("import", file, fails=True).output
    assert "3 labels" in cli("import", file, "--format", "pacemaker").output
    assert_same(read_structures([file], Reading(format="pacemaker")), frames)


@pytest.mark.parametrize(
    ("name", "formulas", "energies"),
    [
        ("pw-hybrid-energy/Kr.out", ["Kr"], [-504.032]),
        ("pw-hubbard/Cu.out", ["Cu"], [-121.25 * 13.605693]),
        ("pw-card-without-units/Ca.out", ["Ca"], [-75.25 * 13.605693]),
        ("pw-makov-payne/Be.out", ["Be"], [-29.125 * 13.605693]),
        ("xyz-stated-units/Li.xyz", ["Li2"], [-3.8096]),
        ("xyz-voigt-stress/Fe.xyz", ["Fe2"], [-16.4]),
        ("xyz-isolated-atom/Na.xyz", ["Na", "Na2"], [-0.22, -2.6]),
        ("xyz-rounded-virial-and-stress/Mo.xyz", ["Mo2"], [-21.5]),
        ("cif-rhombohedral-axes/Bi.cif", ["Bi2"], []),
        ("cif-rounded-site/Mg3Cd.cif", ["Cd2Mg6"], []),
        ("cif-all-sites-listed/NaCl.cif", ["Cl4Na4"], []),
        ("poscar-vasp4/MgO.vasp", ["MgO"], []),
        ("poscar-wrapped-species/CuAu.vasp", ["Au12Cu12"], []),
    ],
)
def test_files_as_people_have_them(shared, name, formulas, energies):
    frames = read_structures([shared / "user-files" / name])
    assert [atoms.get_chemical_formula() for atoms in frames] == formulas
    assert [atoms.get_potential_energy() for atoms in frames if atoms.calc] == pytest.approx(
        energies, abs=1e-3
    )


def texts(kind, folder):
    """The path to read, and the text files in it whose numbers are to be changed."""
    if kind == "deepmd":
        write_deepmd(folder / "system", cells()[:1], raw=True)
        return folder / "system", [
            folder / f"system/{name}.raw" for name in ("coord", "box", "energy", "force", "virial")
        ]
    name = {"extxyz": "a.xyz", "pw": "a.out", "cif": "a.cif", "poscar": "POSCAR"}.get(kind, kind)
    if kind in ("cif", "poscar"):
        ase.io.write(folder / name, cells()[1].copy())
    else:
        (folder / name).write_text({"extxyz": XYZ, "pw": PW}.get(kind) or (RUNS / kind).read_text("latin-1"))
    return folder / name, [folder / name]


def outcome(frames):
    """All that a frame gives to a fit, a hull or an engine."""
    [atoms] = frames
    results = atoms.calc.results if atoms.calc else {}
    numbers = (
        atoms.cell,
        atoms.get_scaled_positions(),
        atoms.get_initial_magnetic_moments(),
        atoms.get_initial_charges(),
    )
    values = np.concatenate([np.ravel(v) for v in (*numbers, atoms.info.get("charge", 0), *results.values())])
    return values, repr([atoms.info.get(key) for key in ("settings", "pseudopotentials")])


# In a DFT code's output, most numbers are no input of ours. These come just before those that are.
LEADS = {
    "vasprun_pstress.xml": r'"(?:ENMAX|SIGMA|NELECT|PSTRESS|forces|stress|positions|basis|e_fr_energy)"',
    "OUTCAR_example_1": r"ENCUT  =|SIGMA  =|NELECT =|TOTAL-FORCE|in kB|energy   TOTEN|direct lattice",
}


@pytest.mark.parametrize("kind", ["extxyz", "pw", "cif", "poscar", "deepmd", *LEADS])
def test_a_change_of_input_that_changes_the_result_changes_the_id(db, tmp_path, kind):
    path, files = texts(kind, tmp_path)

    def identity(frames):
        imported = import_frames(frames, "one name")
        return imported.labels or imported.structures

    first = read_structures([path])
    (values, method), before, changes = outcome(first), identity(first), []
    lead = rf"(?s)(?:{LEADS[kind]}).*?" if kind in LEADS else ""
    places = [
        (file, found.span(1))
        for file in files
        for found in re.finditer(rf"{lead}(\d+\.\d+)", file.read_text())
    ]

    @settings(max_examples=25, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(places), st.sampled_from([0.01, 0.125, 0.3]))
    def check(place, step):
        file, (start, end) = place
        text = file.read_text()
        file.write_text(f"{text[:start]}{float(text[start:end]) + step:.6f}{text[end:]}")
        try:
            frames = read_structures([path])
        except InputError:
            return
        finally:
            file.write_text(text)
        other_values, other_method = outcome(frames)
        changes.append(other_method != method or not np.allclose(other_values, values, rtol=0, atol=1e-6))
        assert not changes[-1] or identity(frames) != before

    check()
    assert sum(changes) >= 3
    assert identity(read_structures([path])) == before
