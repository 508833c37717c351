"""No VASP runs here: these check the inputs, and custodian on a stand-in."""

import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers
from pymatgen.core import SETTINGS
from pymatgen.io.vasp import Incar
from pymatgen.io.vasp.sets import MPStaticSet

from hullward.engines import CalculationError, make_engine
from hullward.engines.vasp.engine import Vasp
from hullward.errors import InputError, ProgramError


def inputs(atoms, preset, folder, **options):
    engine = Vasp.for_elements(atoms.symbols, preset, **options)
    engine.write_inputs(atoms, folder, potcar_spec=True)
    return engine, Incar.from_file(folder / "INCAR")


def test_labels_get_the_settings_of_assyst(tmp_path):
    engine, incar = inputs(bulk("MgAl", "cesiumchloride", 3.4), "accurate", tmp_path)
    expected = {
        "ENCUT": 550,
        "KSPACING": 0.1,
        "SIGMA": 0.05,
        "EDIFF": 1e-8,
        "ISMEAR": 0,
        "ISPIN": 1,
        "NSW": 0,
    }
    assert {tag: incar[tag] for tag in expected} == expected
    assert incar["GGA"].upper() == "PE"
    assert not (tmp_path / "KPOINTS").exists()
    assert engine.scale == "pbe"


def test_labels_of_an_iron_oxide_have_spin_and_no_hubbard_term(tmp_path):
    _, incar = inputs(bulk("FeO", "rocksalt", 4.3), "accurate", tmp_path)
    assert (incar["ISPIN"], incar["MAGMOM"]) == (2, [0, 4])
    assert not incar.get("LDAU")


def test_the_materials_project_preset_has_its_u_and_its_scale(tmp_path):
    engine, incar = inputs(bulk("FeO", "rocksalt", 4.3), "mp", tmp_path)
    assert (incar["ENCUT"], incar["LDAUU"], incar["ISMEAR"]) == (520, [0, 5.3], -5)
    assert (tmp_path / "POTCAR.spec").read_text().split() == ["O", "Fe_pv"]
    assert (engine.scale, engine.off_scale) == ("mp-uncorrected", set())
    assert Vasp.for_elements(["Mg", "O"], "mp").scale == "pbe"


def test_a_potcar_is_the_materials_projects_or_its_element_is_off_the_scale(tmp_path):
    theirs = MPStaticSet.CONFIG["POTCAR"]
    symbols = [symbol for symbol in theirs if atomic_numbers[symbol] < 95]
    atoms = Atoms(symbols, [(3 * n, 0, 0) for n in range(len(symbols))], cell=[300, 3, 3], pbc=True)
    for preset, count in {"coarse": 16, "screening": 1, "accurate": 16, "mp": 0}.items():
        engine, _ = inputs(atoms, preset, tmp_path)
        ours = set((tmp_path / "POTCAR.spec").read_text().split())
        assert engine.off_scale == {symbol for symbol in symbols if theirs[symbol] not in ours}
        assert len(engine.off_scale) == count

    def method(elements, **options):
        return Vasp.for_elements(elements, "accurate", **options).method

    assert method(["Al"], potcars="mp") == method(["Al"]) == method(["Yb"]) != method(["Yb"], potcars="mp")


def test_a_potcar_of_ones_own_counts_by_its_content(tmp_path, monkeypatch):
    monkeypatch.setitem(SETTINGS, "PMG_VASP_PSP_DIR", str(tmp_path))
    (folder := tmp_path / "POT_GGA_PAW_PBE_54").mkdir()

    def engine(valence):
        (folder / "POTCAR.Al").write_text(
            f"PAW_PBE Al\n {valence}\n parameters from PSCTR are:\n VRHFIN =Al: s2p1\n LEXCH = PE\n"
            f" TITEL = PAW_PBE Al 01Jan2000\n ZVAL = {valence}\n END of PSCTR-controll parameters\n"
            " local part\n 1.0 2.0\n End of Dataset\n"
        )
        return Vasp.for_elements(["Al"], "accurate")

    first = engine(3.0)
    assert first.method == engine(3.0).method != engine(11.0).method
    assert first.scale is None
    with pytest.raises(ProgramError, match="POTCAR of Al is not the one"):
        first.static(bulk("Al"))


@pytest.mark.parametrize("preset", ["screening", "mp"])
def test_phonons_get_a_tight_ediff_and_zero_moments_stay_zero(tmp_path, preset):
    iron = Atoms("Fe", cell=bulk("Fe").cell, pbc=True, magmoms=[0])
    Vasp.for_elements(["Fe"], preset).for_phonons().write_inputs(iron, tmp_path, potcar_spec=True)
    incar = Incar.from_file(tmp_path / "INCAR")
    assert incar["EDIFF"] == 1e-8
    assert incar["ISPIN"] == 1 or incar["MAGMOM"] == [0]


@pytest.mark.parametrize(
    "options",
    [
        {"incar": None},
        {"incar": {"ENCUT": None}},
        {"incar": {"AMIX": np.nan}},
        {"potcars": 1},
        {"hubbard": False},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(InputError, match=r"incar|INCAR|potcars|hubbard"):
        Vasp.for_elements(["Fe", "O"], "accurate", **options)


def test_a_u_or_functional_of_ones_own_leaves_the_pbe_scale(tmp_path):
    hubbard = {"LDAUU": {"O": {"Ti": 3}}, "LDAUL": {"O": {"Ti": 2}}}
    engine, incar = inputs(bulk("TiO", "rocksalt", 4.2), "mp", tmp_path, incar=hubbard)
    assert (incar["LDAU"], incar["LDAUU"], engine.scale) == (True, [0, 3], None)
    assert Vasp.for_elements(["Al"], "accurate", incar={"xc": "SCAN"}).scale is None
    assert Vasp.for_elements(["Al"], "accurate", incar={"ENCUT": 600, "GGA_COMPAT": False}).scale == "pbe"


def test_solver_tags_are_no_part_of_the_method():
    def method(**incar):
        return Vasp.for_elements(["Al"], "accurate", incar=incar).method

    assert method(NCORE=8, algo="Fast") == method() != method(ENCUT=600)


def test_a_missing_program_or_potcar_is_named(monkeypatch):
    with pytest.raises(ProgramError, match="vasp_command"):
        make_engine("vasp", ["Al"])
    monkeypatch.setenv("HULLWARD_VASP_COMMAND", "true")
    monkeypatch.setitem(SETTINGS, "PMG_VASP_PSP_DIR", None)
    with pytest.raises(ProgramError, match="no POTCAR for Al"):
        make_engine("vasp", ["Al"])


def test_a_repair_that_changes_the_physics_gives_no_label(fake_vasp, monkeypatch):
    monkeypatch.setenv("FAKE_VASP_BAD_GRID", "1")
    with pytest.raises(CalculationError, match="only with another SIGMA"):
        make_engine("vasp", ["Al"], "coarse").static(bulk("Al"))


def test_vasp_dies_with_its_caller_though_custodian_detaches_it(fake_vasp, tmp_path, monkeypatch):
    record = tmp_path / "pid"
    monkeypatch.setenv("FAKE_VASP_HANGS", str(record))
    Vasp.for_elements(["Al"], "coarse").write_inputs(bulk("Al"), tmp_path)
    script = (
        "import sys, pathlib, hullward.engines.vasp.engine as v\nv._run_custodian(pathlib.Path(sys.argv[1]))"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as caller:
        while caller.poll() is None and not (record.exists() and record.read_text()):
            time.sleep(0.1)
        vasp = psutil.Process(int(record.read_text()))
        caller.kill()
    psutil.wait_procs([vasp], 5)
    assert not vasp.is_running() or vasp.status() == psutil.STATUS_ZOMBIE
