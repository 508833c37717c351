"""Free energies computed wholly inside LAMMPS, as answers that share no code with hullward's.

The other phase benchmarks import this. It uses real masses, Nosé–Hoover pressure control, `fix ti/spring`
and `pair_style ufm`, and the textbook term for the centre of mass.
"""

import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from public_data import POTENTIALS
from scipy import constants

from hullward.programs import install

EAM = POTENTIALS / "Al-Mg.eam.fs"
KB = constants.k / constants.e
STEP = 0.004  # ps
SMOOTH = "({0})^5*(70*({0})^4-315*({0})^3+540*({0})^2-420*({0})+126)"


def cpu_seconds():
    """Of this process and the programs that it has run."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def run(atoms, script, outputs, files=()):
    """The tables that the script writes. Atom types are the elements in alphabetical order."""
    with tempfile.TemporaryDirectory() as folder:
        ase.io.write(Path(folder, "data"), atoms, "lammps-data", masses=True)
        for file in files:
            Path(folder, file.name).symlink_to(file.resolve())
        done = subprocess.run(
            [install("lammps") / "bin/lmp_serial", "-log", "none"],
            input=f"units metal\nread_data data\ntimestep {STEP}\nneighbor 1.2 bin\n{script}",
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(done.stdout[-1000:])
        return [np.loadtxt(Path(folder, name), ndmin=2)[:, 1:] for name in outputs]


def eam(atoms):
    return f"pair_style eam/fs\npair_coeff * * {EAM.name} {' '.join(sorted(atoms.symbols.species()))}\n"


def log_wavelength(atoms, kelvin):
    masses = atoms.get_masses() * constants.atomic_mass
    return np.log(1e10 * constants.h / np.sqrt(2 * np.pi * masses * constants.k * kelvin)).mean()


def at_zero_pressure(kelvin, settle, coupling):
    """Lines that leave the box at its mean size, and the mean square displacement in `msd`."""
    return f"""
        compute moved all msd com yes
        velocity all create {kelvin} 1 mom yes
        fix npt all npt temp {kelvin} {kelvin} 0.1 {coupling} 0 0 1 drag 1
        run {settle}
        reset_timestep 0
        variable lx equal lx
        variable ly equal ly
        variable lz equal lz
        fix mean all ave/time 1 {2 * settle} {2 * settle} v_lx v_ly v_lz c_moved[4] file means
        run {2 * settle}
        variable msd equal $(f_mean[4])
        variable volume equal $(f_mean[1]*f_mean[2]*f_mean[3])
        change_box all x scale $(f_mean[1]/lx) y scale $(f_mean[2]/ly) z scale $(f_mean[3]/lz) remap
        unfix mean
        unfix npt
    """


def round_trips(works):
    """The mean of there and back, from rows that alternate, with its standard error."""
    halves = (works[::2] - works[1::2]) / 2
    return halves.mean(), halves.std(ddof=1) / np.sqrt(len(halves))


def solid(atoms, kelvin, steps, repeats, pair=None, files=(EAM,), high=None):
    """G and its error in eV/atom by Frenkel–Ladd; with `high`, after a reversible sweep to that
    temperature.
    """
    size, rest, settle = len(atoms), max(100, steps // 10), max(300, steps // 4)
    pair = pair or eam(atoms)
    (means,) = run(atoms, pair + at_zero_pressure(kelvin, settle, "aniso"), ["means"], files)
    atoms, spring = atoms.copy(), 3 * KB * kelvin / means[-1, 3]
    atoms.set_cell(means[-1, :3], scale_atoms=True)
    leg = steps + rest
    script = f"""{pair}
        velocity all create {2 * kelvin} 2 mom yes
        fix nve all nve
        compute inner all temp/com
    """
    for trip in range(repeats):
        # The fix takes the present positions for its sites, so each trip starts from the lattice.
        script += f"""
            read_dump start 0 x y z ix iy iz box no
            reset_timestep 0
            fix spring all ti/spring {spring} {steps} {rest} function 2
            fix bath all langevin {kelvin} {kelvin} 0.1 {3 + trip} zero yes
            fix_modify bath temp inner
            fix work all ave/time 1 1 1 c_thermo_pe f_spring f_spring[1] file work{trip} format " %.12g"
            run {2 * leg}
            unfix work
            unfix spring
            unfix bath
        """
    script = "write_dump all custom start id x y z ix iy iz modify format float %.12g\n" + script
    tables = run(atoms, script, [f"work{trip}" for trip in range(repeats)], files)
    works = [
        np.trapezoid(t[:, 1] - t[:, 0], t[:, 2]) for table in tables for t in (table[: leg + 1], table[leg:])
    ]
    work, error = round_trips(np.array(works) / size)
    width = np.sqrt(2 * np.pi * KB * kelvin / spring)
    centre = np.log(size / atoms.get_volume() * width**3 / size**1.5) / size
    gibbs = KB * kelvin * (3 * log_wavelength(atoms, kelvin) - 3 * np.log(width) + centre) - work
    if high is None:
        return gibbs, error
    script = f"{pair}velocity all create {2 * kelvin} 4 mom yes\nfix nph all nph aniso 0 0 1 drag 1\n"
    for trip, (start, end) in enumerate([(kelvin, high), (high, kelvin)] * repeats):
        script += f"""
            fix bath all langevin {start} {start} 0.1 {9 + trip} zero yes
            run {rest}
            reset_timestep 0
            fix bath all langevin {start} {end} 0.1 {99 + trip} zero yes
            fix work all ave/time 1 1 1 c_thermo_pe file sweep{trip} format " %.12g"
            run {steps}
            unfix work
        """
    tables = run(atoms, script, [f"sweep{trip}" for trip in range(2 * repeats)], files)
    ramp = 1 / np.linspace(kelvin, high, steps + 1)
    work, spread = round_trips(
        np.array([np.trapezoid(t[:, 0], ramp[:: (-1) ** i]) for i, t in enumerate(tables)]) / size
    )
    return high * (gibbs / kelvin + work - 1.5 * KB * np.log(high / kelvin)), high * np.hypot(
        error / kelvin, spread
    )


def liquid(atoms, kelvin, steps, repeats):
    """G and its error in eV/atom, by a switch to LAMMPS's Uhlenbeck–Ford fluid at p = 50 and x = 0.5."""
    size, names = len(atoms), " ".join(sorted(atoms.symbols.species()))
    script = f"""{eam(atoms)}
        velocity all create 4000 5 mom yes
        fix melt all npt temp 2000 {kelvin} 0.1 iso 0 0 1 drag 1
        run 1000
        unfix melt
        {at_zero_pressure(kelvin, max(300, steps // 4), "iso")}
        variable real equal 1
        variable ideal equal 1-v_real
        variable sigma equal $((v_volume/atoms)^(1/3)/sqrt(PI))
        pair_style hybrid/scaled v_real eam/fs v_ideal ufm $(4*v_sigma)
        pair_coeff * * eam/fs {EAM.name} {names}
        pair_coeff * * ufm {50 * KB * kelvin} ${{sigma}}
        compute metal all pair eam/fs
        compute fluid all pair ufm
        fix nve all nve
        fix bath all langevin {kelvin} {kelvin} 0.1 6 zero yes
    """
    for trip in range(2 * repeats):
        script += f"""
            variable real equal {1 - trip % 2}
            run {max(100, steps // 10)}
            variable real equal {SMOOTH.format(f"ramp({1 - trip % 2},{trip % 2})")}
            fix work all ave/time 1 1 1 c_metal c_fluid v_real file work{trip} format " %.12g"
            run {steps}
            unfix work
        """
    means, *tables = run(atoms, script, ["means", *(f"work{trip}" for trip in range(2 * repeats))], [EAM])
    work, error = round_trips(np.array([np.trapezoid(t[:, 0] - t[:, 1], t[:, 2]) for t in tables]) / size)
    shares = np.unique(atoms.numbers, return_counts=True)[1] / size
    ideal = (
        np.log(size / means[-1, :3].prod()) + 3 * log_wavelength(atoms, kelvin) - 1 + shares @ np.log(shares)
    )
    return KB * kelvin * (ideal + 10.1576) - work, error


def coexistence(atoms, guess, steps):
    """The temperature (K) and the mean bond order Q6 along a run at constant enthalpy in which half
    of a long crystal is molten.
    """
    script = f"""{eam(atoms)}
        region half block INF INF INF INF {atoms.cell[2, 2] / 2} INF
        group molten region half
        {at_zero_pressure(guess, 300, "aniso")}
        fix melt molten npt temp 2000 2000 0.1 z 0 0 1 drag 1 dilate all
        run 700
        fix melt molten npt temp {guess} {guess} 0.1 z 0 0 1 drag 1 dilate all
        run 500
        unfix melt
        velocity all zero linear
        fix npt all npt temp {guess} {guess} 0.1 z 0 0 1 drag 1
        run 500
        unfix npt
        reset_timestep 0
        fix nph all nph z 0 0 2
        compute bonds all orientorder/atom degrees 1 6 nnn 12 cutoff 4.5
        compute order all reduce ave c_bonds[1]
        fix heat all ave/time 10 50 500 c_thermo_temp file heat
        fix order all ave/time 500 1 500 c_order file order
        run {steps}
    """
    heat, order = run(atoms, script, ["heat", "order"], [EAM])
    return heat[:, 0], order[:, 0]
