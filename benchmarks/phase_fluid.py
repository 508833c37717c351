"""The excess free energy of the Uhlenbeck–Ford fluid, by integrating its energy over its strength from 0.

python benchmarks/phase_fluid.py
"""

import numpy as np
from ase import units

from hullward.thermo.free_energy.dynamics import Langevin
from hullward.thermo.free_energy.ideal import EXCESS, STRENGTH, UhlenbeckFord
from hullward.thermo.free_energy.integration import fluid_cell

SIZE, KELVIN, STEPS, POINTS = 500, 1000.0, 3000, 8

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    atoms = fluid_cell({"Al": 1}, 18.0, SIZE, KELVIN, rng)
    nodes, weights = np.polynomial.legendre.leggauss(POINTS)
    total, variance = 0.0, 0.0
    # The strength is STRENGTH t³, which makes the integrand smooth: dF = U d(ln strength) = 3 U dt / t.
    for t, weight in zip((1 - nodes) / 2, weights / 2, strict=True):
        state = Langevin(UhlenbeckFord(SIZE, atoms.cell[0, 0], KELVIN, STRENGTH * t**3), atoms, KELVIN, rng)
        state.run(400)
        energies = [state.step() or state.now.energy for _ in range(STEPS)]
        blocks = np.reshape(energies, (10, -1)).mean(axis=1) * 3 * weight / t / (SIZE * units.kB * KELVIN)
        total, variance, atoms = total + blocks.mean(), variance + blocks.var(ddof=1) / 10, state.atoms
    print(f"{total:.4f} ± {variance**0.5:.4f} kT per atom with {SIZE} atoms; hullward uses {EXCESS}")
