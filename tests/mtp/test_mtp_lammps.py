"""Our kernel as a pair style, in the LAMMPS that hullward installs."""

import os
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import psutil
import pytest
from ase import Atoms
from ase.build import bulk

from hullward import programs
from hullward.mtp import MTPCalculator
from hullward.mtp.lammps import pair
from hullward.mtp.lammps.export import fast_input, write_bridge

BAR = 1.6021765e6  # per eV/Å³, as LAMMPS has it
START = "units metal\natom_modify map yes\nread_data data\n"
REPORT = """
compute e all pe/atom
compute s all stress/atom NULL virial
dump 1 all custom 100000 atoms xu yu zu fx fy fz c_e c_s[1] c_s[2] c_s[3] c_s[6] c_s[5] c_s[4]
dump_modify 1 sort id format float %.15g first yes
thermo_style custom pe pxx pyy pzz pyz pxz pxy
run 0
print "$(pe) $(pxx) $(pyy) $(pzz) $(pyz) $(pxz) $(pxy)" file totals
"""
# Open MPI on shared memory alone, on a machine that may be busy, as a user who may be root.
MPI = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "btl", "self,sm"]
MPI += ["--mca", "pml", "ob1", "--mca", "mpi_yield_when_idle", "1"]


@pytest.fixture
def export(tmp_path):
    def write(potential, atoms):
        potential.write(tmp_path / "potential.mtp")
        write_bridge(tmp_path / "bridge.py")
        (tmp_path / "fast.in").write_text(fast_input(potential, "potential.mtp", "bridge.py"))
        ase.io.write(tmp_path / "data", atoms, format="lammps-data", specorder=potential.elements)

    return write


@pytest.fixture
def lammps(tmp_path):
    """Runs a script. As for a user, our own Python comes first on the PATH, unless `path` is given."""

    def run(script, ranks=1, fails=False, path=Path(sys.executable).parent):
        folder = programs.install("lammps" if ranks == 1 else "lammps-mpi") / "bin"
        launcher = [] if ranks == 1 else [folder / "mpirun", *MPI, "-n", str(ranks)]
        (tmp_path / "in").write_text(script)
        done = subprocess.run(
            [*launcher, folder / "lmp", "-in", "in"],
            cwd=tmp_path,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PATH": f"{path}:/usr/bin:/bin"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def results(folder):
    return np.loadtxt(folder / "totals"), np.loadtxt(folder / "atoms", skiprows=9, ndmin=2)


def check_against_ase(potential, atoms, folder):
    (energy, *pressures), table = results(folder)
    atoms.calc = MTPCalculator(potential, threads=1)
    assert energy / len(atoms) == pytest.approx(atoms.get_potential_energy() / len(atoms), abs=1e-10)
    np.testing.assert_allclose(table[:, 3:6], atoms.get_forces(), atol=1e-8)
    np.testing.assert_allclose(table[:, 6], atoms.get_potential_energies(), atol=1e-9)
    np.testing.assert_allclose(-np.array(pressures) / BAR, atoms.get_stress(), atol=1e-9)
    np.testing.assert_allclose(table[:, 7:].sum(0) / BAR / atoms.get_volume(), atoms.get_stress(), atol=1e-9)


def alloy(repeats):
    atoms = bulk("Al", a=3.9, cubic=True) * repeats
    atoms.symbols[np.random.default_rng(0).random(len(atoms)) < 0.4] = "Cu"
    atoms.rattle(0.05, seed=0)
    return atoms


def test_a_triclinic_cell_with_a_close_pair(fitted, triclinic, export, lammps, tmp_path):
    atoms = triclinic * (2, 1, 1)
    atoms.positions[1] = atoms.positions[0] + (0.6, 0.7, 0.5)
    atoms.wrap()
    export(fitted, atoms)
    lammps(f"{START}include fast.in\n{REPORT}")
    check_against_ase(fitted, atoms, tmp_path)


def test_more_atoms_and_pairs_than_are_passed_at_once(random_potential, export, lammps, tmp_path):
    potential, dense = random_potential(8), alloy(8)
    lone = Atoms("Cu", cell=[5.2] * 3, pbc=True) * 17
    lone.translate((40, 0, 0))
    atoms = Atoms(dense + lone, cell=[130, 90, 90])
    atoms.wrap()
    assert len(lone) > pair.ATOMS
    assert 40 * len(dense) > pair.PAIRS
    export(potential, atoms)
    lammps(f"{START}atom_modify sort 0 0\ninclude fast.in\n{REPORT}")
    check_against_ase(potential, atoms, tmp_path)


@pytest.mark.parametrize("ranks", [1, 2])
def test_constant_pressure_follows_mlip(fitted, export, lammps, tmp_path, ranks):
    export(fitted, alloy(3))
    run = "velocity all create 800 1 loop geom\nfix 1 all npt temp 800 800 0.1 tri 0 0 0.5\nrun 50\n"
    box = "change_box all triclinic\n"
    lammps(f"{START}{box}{fitted.lammps_input('potential.mtp')}{run}{REPORT}")
    their_totals, theirs = results(tmp_path)
    lammps(f"{START}{box}include fast.in\n{run}{REPORT}", ranks)
    totals, ours = results(tmp_path)
    assert np.abs(theirs[:, :3] - alloy(3).positions).max() > 0.1
    np.testing.assert_allclose(ours[:, :7], theirs[:, :7], atol=1e-9)
    np.testing.assert_allclose(totals, their_totals, atol=1e-5)


def test_a_rank_with_no_atoms(fitted, export, lammps, tmp_path):
    atoms = Atoms("AlCu", [[1, 1, 1], [1, 1, 3.4]], cell=[60, 20, 20], pbc=True)
    export(fitted, atoms)
    lammps(f"{START}include fast.in\n{REPORT}", ranks=2)
    check_against_ase(fitted, atoms, tmp_path)


def test_swaps_and_a_second_include_share_one_process(fitted, export, lammps, tmp_path):
    export(fitted, alloy(2))
    swaps = "fix 1 all atom/swap 1 20 1 3000 types 1 2 ke no\nrun 1\nunfix 1\nwrite_data swapped nocoeff\n"
    count = "shell 'cat /proc/$PPID/task/*/children > children'\n"
    lammps(f"{START}include fast.in\nrun 0\nclear\n{START}include fast.in\n{swaps}{count}{REPORT}")
    swapped = ase.io.read(tmp_path / "swapped", format="lammps-data")
    assert (swapped.numbers != alloy(2).numbers).any()
    check_against_ase(fitted, swapped, tmp_path)
    children = (tmp_path / "children").read_text().split()
    assert len(children) == 2  # The other is the shell that counts.
    assert not any(psutil.pid_exists(int(child)) for child in children)


def test_lammps_as_a_library(fitted, triclinic, export, tmp_path):
    export(fitted, triclinic)
    (tmp_path / "in").write_text(f"{START}include fast.in\n{REPORT}")
    script = "import lammps; PAIRS = np = None; lammps.lammps().file('in'); assert PAIRS is np is None"
    subprocess.run([programs.install("lammps") / "bin/python", "-c", script], cwd=tmp_path, check=True)
    check_against_ase(fitted, triclinic, tmp_path)


def test_an_export_moves_to_another_machine(fitted, triclinic, export, lammps, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(sys, "executable", '/gone/Zoë\'s """ $x #/python')
        export(fitted, triclinic)
    script = f"{START}include fast.in\n{REPORT}"
    assert "hullward is not on this machine's PATH" in lammps(script, fails=True, path=tmp_path)
    lammps(script)
    check_against_ase(fitted, triclinic, tmp_path)


def test_mistakes_are_named(fitted, triclinic, export, lammps, tmp_path):
    export(fitted, triclinic)
    assert "needs `units metal`" in lammps("units real\nread_data data\ninclude fast.in\n", fails=True)
    path = tmp_path / "potential.mtp"
    path.write_text(path.read_text()[:400])
    assert "Cannot use the potential" in lammps(f"{START}include fast.in\n", fails=True)
