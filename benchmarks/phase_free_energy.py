"""Free energies of an EAM potential against LAMMPS's own, and aluminium's melting point against coexistence.

python benchmarks/phase_free_energy.py [ours] [lammps] [coexistence]
"""

import sys

import numpy as np
import phase_lammps as peer
from ase.build import bulk

from hullward.engines import make_engine
from hullward.thermo.free_energy import Protocol, crossings, liquid_free_energy, solid_free_energy

KELVIN = 930
CRYSTAL = bulk("Al", a=4.11, cubic=True)


def ours():
    """Neither phase is anchored at KELVIN, so the sweeps are tested too."""
    model = make_engine("lammps", ["Al"], files=[peer.EAM]).dynamics
    protocol = Protocol(800, 1050, atoms=500, steps=2400, repeats=2)
    solid, liquid = (
        solid_free_energy(model, CRYSTAL, protocol, 1),
        liquid_free_energy(model, {"Al": 1}, 18.7, protocol, 2),
    )
    for name, g in (("fcc Al", solid), ("liquid Al", liquid)):
        error = 1000 * np.interp(KELVIN, g.temperatures, g.errors)
        print(
            f"hullward, {name}: {g(KELVIN):.5f} eV/atom ± {error:.2f} meV; "
            f"dissipation {g.dissipation:.4f} kT {g.notes}"
        )
    print(crossings(solid, liquid))


def lammps():
    for name, method in (("fcc Al", peer.solid), ("liquid Al", peer.liquid)):
        gibbs, error = method(CRYSTAL * 5, KELVIN, 2400, 2)
        print(f"LAMMPS, {name}: {gibbs:.5f} eV/atom ± {1000 * error:.2f} meV", flush=True)


def coexistence():
    atoms = CRYSTAL * (5, 5, 14)
    kelvin, order = peer.coexistence(atoms, KELVIN, 24_000)
    blocks = kelvin[len(kelvin) // 3 :].reshape(4, -1).mean(axis=1)
    print(f"Coexistence of {len(atoms)} atoms: {blocks.mean():.1f} ± {blocks.std(ddof=1) / 2:.1f} K")
    print(f"  along the run: {kelvin.reshape(12, -1).mean(axis=1).round()}, Q6 {order[::6].round(3)}")


if __name__ == "__main__":
    for part in (ours, lammps, coexistence):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            start = peer.cpu_seconds()
            part()
            print(f"  {peer.cpu_seconds() - start:.0f} CPU seconds", flush=True)
