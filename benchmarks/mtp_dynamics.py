"""100 ps of NVE dynamics with a potential fitted to mlearn Mo, in the crystal and in the liquid.

OPENBLAS_NUM_THREADS=1 python benchmarks/mtp_dynamics.py
"""

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.md.bussi import Bussi
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list
from public_data import DATA

from hullward.mtp import Loss, MTPCalculator, fit_mtp

TRAIN = DATA / "dft/mlearn_Mo_train.extxyz.gz"
STEP_FS, PICOSECONDS = 2, 100


def run(potential, name, lattice, temperatures):
    rng = np.random.default_rng(0)
    atoms = bulk("Mo", a=lattice, cubic=True) * 4
    atoms.calc = MTPCalculator(potential, threads=1)
    velocities = rng.normal(0, np.sqrt(units.kB * temperatures[0] / atoms.get_masses()[0]), (len(atoms), 3))
    atoms.set_velocities(velocities - velocities.mean(axis=0))
    for kelvin in temperatures:
        Bussi(atoms, STEP_FS * units.fs, kelvin, taut=100 * units.fs, rng=rng).run(1500)
    start, dynamics, rows = atoms.positions.copy(), VelocityVerlet(atoms, STEP_FS * units.fs), []
    for _ in range(2 * PICOSECONDS):
        dynamics.run(500 // STEP_FS)
        shortest, grade = neighbor_list("d", atoms, 3.0).min(), atoms.calc.get_grades(atoms).max()
        rows.append((1000 * atoms.get_total_energy() / len(atoms), atoms.get_temperature(), shortest, grade))
    energy, kelvin, shortest, grade = np.transpose(rows)
    drift = np.polyfit(np.linspace(0, 1, len(energy)), energy, 1)[0]
    moved = np.mean(np.sum((atoms.positions - start) ** 2, axis=1))
    print(
        f"{name}: {kelvin.mean():.0f} K, drift {drift:.4f} meV/atom in {PICOSECONDS} ps, fluctuation "
        f"{energy.std():.4f} meV/atom, mean square displacement {moved:.1f} Å², closest pair "
        f"{shortest.min():.2f} Å, highest grade {grade.max():.1f}",
        flush=True,
    )


if __name__ == "__main__":
    fitted = fit_mtp(ase.io.read(TRAIN, ":"), 16, 5.2, loss=Loss(), threads=1)
    run(fitted, "crystal", 3.17, [1000])
    run(fitted, "liquid", 3.25, [6000, 3500])
