"""Quantum ESPRESSO itself, on the smallest cells that show each point."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import rattler
from ase import Atoms
from ase.build import bulk

from hullward import programs
from hullward.engines import CalculationError, make_engine, processes
from hullward.engines.espresso import engine as espresso
from hullward.engines.espresso.kpoints import Grid
from hullward.engines.espresso.pseudopotentials import read_library
from hullward.engines.spins import starting_moments
from hullward.errors import InputError, ProgramError
from hullward.io.structures import read_structures


def quick(*elements, **options):
    return make_engine(
        "qe", elements, "screening", **{"ecutwfc": 14, "ecutrho": 80, "kspacing": 0.7} | options
    )


def test_the_xml_agrees_with_the_printed_output_as_ase_reads_it(tmp_path):
    atoms = bulk("Si")
    atoms.set_cell(atoms.cell @ [[1.03, 0.02, 0.01], [0, 0.98, 0.04], [0, 0, 1]], scale_atoms=True)
    atoms.positions[1] += 0.05
    result = quick("Si").solve(atoms, tmp_path, Grid((2, 2, 2))).result(atoms)
    [printed] = read_structures([tmp_path / "output.txt"])
    assert printed.get_potential_energy() == pytest.approx(result.energy, abs=1e-4)
    assert np.allclose(printed.get_forces(), result.forces, atol=1e-4)
    assert np.allclose(printed.get_stress(), result.stress, atol=1e-5)
    assert printed.info["program"] == result.program == "Quantum ESPRESSO 7.5"
    assert printed.info["settings"]["ecutwfc"] == "14.0000"
    assert {"functional", "smearing"} <= printed.info["settings"].keys()
    assert list(printed.info["pseudopotentials"]) == ["Si"]

    text = (tmp_path / "output.txt").read_text()
    (tmp_path / "cut.out").write_text(text[: text.index("Computing stress")])
    with pytest.raises(InputError, match="did not finish"):
        read_structures([tmp_path / "cut.out"])


def test_a_stalled_scf_is_retried_with_the_same_result(monkeypatch):
    engine = quick("Si", scf_tolerance=1e-9)
    expected = engine.static(bulk("Si")).energy
    hopeless = {"electron_maxstep": 1}
    monkeypatch.setattr(espresso, "_SOLVERS", (hopeless, espresso._SOLVERS[2]))
    assert engine.static(bulk("Si")).energy == pytest.approx(expected, abs=1e-6)
    monkeypatch.setattr(espresso, "_SOLVERS", (hopeless,))
    with pytest.raises(CalculationError) as failure:
        engine.static(bulk("Si"))
    assert failure.value.cause == "unconverged"


def test_oxygen_is_a_triplet():
    pair = Atoms("O2", [(0, 0, 0), (0, 0, 1.23)], magmoms=[1, 1], cell=[4.5, 4.5, 5.5], pbc=True)
    result = quick("O", ecutwfc=25, ecutrho=120, kspacing=2, scf_tolerance=1e-4).static(pair)
    assert result.properties["magnetization"] == pytest.approx(2, abs=0.05)


def test_silicon_has_its_indirect_gap_and_aluminium_none():
    assert quick("Si", kspacing=0.45).run(bulk("Si", a=5.47), "gap").properties["gap"] == pytest.approx(
        0.6, abs=0.08
    )
    assert quick("Al", kspacing_pure_metal=1).run(bulk("Al"), "gap").properties["gap"] == 0


def test_charges_of_an_ionic_crystal():
    found = quick("Mg", "S", ecutwfc=16, ecutrho=64).run(bulk("MgS", "rocksalt", 5.23), "charges").properties
    # Bader charges of the alkaline earth chalcogenides lie near 1.6; the other two near a quarter of that.
    assert found["bader"] == pytest.approx([1.65, -1.65], abs=0.12)
    for kind in ("hirshfeld", "voronoi"):
        assert 0.15 < found[kind][0] < 0.7
        assert sum(found[kind]) == pytest.approx(0, abs=1e-3)


def test_a_users_own_program_launcher_and_pseudopotentials(tmp_path, monkeypatch):
    expected = quick("Si").static(bulk("Si")).energy
    folder = tmp_path / "it's mine"
    folder.mkdir()
    shutil.copy(espresso.library().members["Si"].file, folder / "silicon.UPF")
    monkeypatch.setenv("HULLWARD_PW_COMMAND", shlex.join(espresso.command()))
    monkeypatch.setenv("HULLWARD_MPI_COMMAND", "env OMPI_MCA_btl=self OMPI_MCA_pml=ob1")
    monkeypatch.setenv("HULLWARD_PSEUDO_DIR", str(folder))
    assert quick("Si").static(bulk("Si")).energy == pytest.approx(expected, abs=1e-6)
    with pytest.raises(InputError, match="no cutoffs are known"):
        make_engine("qe", ["Si"])
    with pytest.raises(ProgramError, match="no pseudopotential for C, O"):
        quick("Si", "O", "C")
    text = (folder / "silicon.UPF").read_text()
    (tmp_path / "si.upf").write_text(re.sub(r'functional="[^"]*"', 'functional="SLA PW PSX PSC"', text))
    with pytest.raises(ProgramError, match="made for the functional"):
        read_library(tmp_path)
    monkeypatch.setenv("HULLWARD_PW_COMMAND", str(tmp_path / "pw.x"))
    with pytest.raises(ProgramError, match=r"pw\.x was not found.*pw_command"):
        quick("Si")


def test_a_pseudopotential_that_is_edited_makes_another_method(tmp_path, monkeypatch):
    file = Path(shutil.copy(espresso.library().members["Si"].file, tmp_path / "Si.upf"))
    monkeypatch.setenv("HULLWARD_PSEUDO_DIR", str(tmp_path))
    before, times = quick("Si"), file.stat()
    # As `cp -p` would leave it: of the same size and age.
    file.write_bytes(file.read_bytes().replace(b"1.0", b"1.1", 1))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert quick("Si").method != before.method
    with pytest.raises(ProgramError, match="not those that this work was set up with"):
        before.static(bulk("Si"))


def test_a_cubic_crystal_gives_one_result_however_it_is_turned():
    engine, upright = quick("Si", kspacing=0.4, scf_tolerance=1e-9), bulk("Si", a=5.468)
    expected = engine.static(upright)
    assert expected.properties["grid"][3] == 1
    # A CIF's cell has its first vector along x, and a POSCAR's numbers may have five decimals.
    from_cif = Atoms(
        "Si2", cell=upright.cell.cellpar(), scaled_positions=upright.get_scaled_positions(), pbc=True
    )
    rounded = from_cif.copy()
    rounded.set_cell(-from_cif.cell.array.round(5), scale_atoms=True)
    for atoms in (from_cif, rounded):
        result = engine.static(atoms)
        assert result.energy == pytest.approx(expected.energy, abs=2e-3)
        assert result.stress == pytest.approx(expected.stress, abs=1e-4)
        assert np.array_equal(result.atoms.cell, atoms.cell)


def test_forces_are_turned_back_with_the_crystal():
    # The atoms on the faces of this cubic cell are free to move along its axes.
    sites = np.vstack([0.3 * np.eye(3), -0.3 * np.eye(3)])
    upright = Atoms("H6", scaled_positions=sites, cell=[3.2] * 3, pbc=True)
    turned = upright.copy()
    turned.rotate(37, (1, 2, 3), rotate_cell=True)
    first, second = map(quick("H", kspacing=1.5).static, (upright, turned))
    assert abs(first.forces).max() > 0.1
    assert second.forces == pytest.approx(first.forces @ turned.cell.array / 3.2, abs=1e-3)


def test_stated_zero_moments_turn_spin_off_and_a_charge_removes_electrons(tmp_path):
    engine, metal = quick("V", ecutwfc=20, kspacing_pure_metal=3, kspacing=3, scf_tolerance=1e-3), bulk("V")
    assert "magnetization" in engine.static(metal).properties
    metal.set_initial_magnetic_moments([0])
    assert "magnetization" not in engine.static(metal).properties

    stated, summed = bulk("Si"), bulk("Si")
    stated.info["charge"] = 1
    summed.set_initial_charges([-0.5, -1.5])
    assert [quick("Si").solve(a, tmp_path, Grid((1, 1, 1))).electrons for a in (stated, summed)] == [7, 10]
    stated.pbc = [True, True, False]
    with pytest.raises(InputError, match="not periodic in all three directions"):
        quick("Si").run(stated, "gap")


def test_more_moments_than_pw_x_has_species_keep_their_order(tmp_path):
    atoms = bulk("H", "sc", 1.6).repeat((3, 2, 2))
    atoms.set_initial_magnetic_moments(np.linspace(0.3, 0.9, 12) * np.tile([1, -1], 6))
    quick("H", ecutwfc=10, ecutrho=40, scf_tolerance=1e-2).solve(atoms, tmp_path, Grid((1, 1, 1)))
    text = (tmp_path / "pw.in").read_text()
    starts = [float(value) for value in re.findall(r"starting_magnetization\(\d+\) = (\S+)", text)]
    written = [starts[int(species)] for species in re.findall(r"^H(\d) [-\d.]+ [-\d]", text, re.MULTILINE)]
    assert len(set(written)) == 10
    assert written == pytest.approx(atoms.get_initial_magnetic_moments(), abs=0.06)


def test_a_killed_pw_x_is_no_crash_and_gets_no_other_solver(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "HULLWARD_PW_COMMAND", shlex.join(["sh", "-c", f"echo >> {tmp_path}/runs; kill -9 $$"])
    )
    with pytest.raises(CalculationError) as failure:
        quick("Si").static(bulk("Si"))
    assert (failure.value.cause, (tmp_path / "runs").read_text()) == ("killed", "\n")


def test_launches_that_share_a_machine_are_not_bound_to_its_first_core(tmp_path, monkeypatch):
    mpirun = str(programs.install("qe") / "bin/mpirun")
    monkeypatch.setenv("HULLWARD_MPI_COMMAND", f"{mpirun} --allow-run-as-root -np 1")
    probe = [*processes.launcher(), sys.executable, "-c", "import os; print(sorted(os.sched_getaffinity(0)))"]
    status, text = processes.run_program(probe, tmp_path, processes.NO_NETWORK)
    assert status == 0 and str(sorted(os.sched_getaffinity(0))) in text
    monkeypatch.delenv("HULLWARD_MPI_COMMAND")
    assert [processes.ranks(text) for text in ("pw.x -nk 2", "mpirun -np 4 pw.x", "srun pw.x")] == [
        1,
        4,
        None,
    ]


def test_it_installs_from_a_channel_that_has_no_bader(tmp_path, monkeypatch):
    (channel := tmp_path / "channel" / "noarch").mkdir(parents=True)
    packages = {
        f"{name}-{version}-0.tar.bz2": {"name": name, "version": version, "build": "0", "build_number": 0}
        for name, version in {"qe": "7.5.0", "sssp": "1.1.2"}.items()
    }
    (channel / "repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": packages}))
    solve, installed = rattler.solve, []

    async def install(records, target, **_):
        installed.extend(record.name.normalized for record in records)
        target.mkdir()

    monkeypatch.setattr(
        rattler, "solve", lambda _, specs, **kw: solve([channel.parent.as_uri()], specs, **kw)
    )
    monkeypatch.setattr(rattler, "install", install)
    monkeypatch.setenv("HULLWARD_PROGRAMS", str(tmp_path / "programs"))
    programs.install("qe")
    assert sorted(installed) == ["qe", "sssp"]


def test_without_bader_only_charges_are_refused(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for program in ("pw.x", "pp.x"):
        (tmp_path / "bin" / program).symlink_to(programs.install("qe") / "bin" / program)
    (tmp_path / "share").symlink_to(programs.install("qe") / "share")
    monkeypatch.setattr(programs, "install", lambda name: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    quick("Si").check_task("gap")
    with pytest.raises(ProgramError, match=r"charges need .* `bader`"):
        quick("Si").check_task("charges")


def test_one_cutoff_serves_the_whole_set_of_elements():
    cutoffs = {
        (elements, preset): (engine.ecutwfc, engine.ecutrho)
        for elements in ("Mg Al", "Mg Al O", "Mo O", "Fe O")
        for preset in ("accurate", "screening")
        for engine in [make_engine("qe", elements.split(), preset)]
    }
    assert cutoffs["Mg Al", "accurate"] == (30, 240)
    assert cutoffs["Mg Al O", "accurate"] == (50, 400)
    assert cutoffs["Mg Al", "screening"] == cutoffs["Mg Al O", "screening"] == (40, 160)
    assert cutoffs["Mo O", "screening"] == (40, 160)
    assert cutoffs["Fe O", "accurate"] == cutoffs["Fe O", "screening"] == (90, 1080)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kspacin": 1}, "nearest is 'kspacing'"),
        ({"ecutwfc": "high"}, "positive number"),
        ({"ecutrho": 20}, "4 times"),
        ({"ecutwfc": None}, "ecutwfc must be a positive number"),
        ({"ecutwfc": {"Si": 30}}, "ecutwfc must be a positive number"),
        ({"ecutrho": 1e6}, "at most 20,000"),
        ({"ecutrho": 1e300}, "far too large"),
        ({"kspacing": float("nan")}, "positive number"),
        ({"pseudopotentials": None}, "pseudo_dir"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        quick("Si", **options)


@pytest.mark.parametrize(
    ("formula", "total"),
    [
        ("Fe", 4),
        ("Cu", 0),
        ("CuO", 2),
        ("MgO", 0),
        ("F2", 0),
        ("AlNaK2F6", 0),
        ("NaAlCa2O6", 4),
        ("NFAl2Ca6", 0),
    ],
)
def test_spin_where_the_elements_need_it(formula, total):
    assert starting_moments(Atoms(formula)).sum() == pytest.approx(total)


def test_a_metal_gets_the_finer_grid_and_an_insulator_does_not():
    for atoms, spacing in (
        (bulk("MgAl", "cesiumchloride", 3.38), 0.45),
        (bulk("MgS", "rocksalt", 5.23), 0.9),
    ):
        elements = atoms.symbols.species()
        found = quick(*elements, kspacing=0.9, kspacing_metal=0.45).static(atoms)
        assert found.energy == pytest.approx(
            quick(*elements, kspacing=spacing).static(atoms).energy, abs=1e-6
        )
