"""`fit_mtp` with no options on public DFT, against the test sets that it never sees. One thread, CPU time.

OPENBLAS_NUM_THREADS=1 python benchmarks/mtp_accuracy.py [Li Mo Si Li-Al NbMoTaW]
"""

import itertools
import sys
import time

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import thermalize_momenta
from public_data import DATA

from hullward.io.structures import read_structures
from hullward.mtp import MTPCalculator, energy_difference, fit_mtp, measure_errors, relax

# Test MAE in meV/atom and eV/Å (Zuo et al. 2020, as quoted by ACEpotentials.jl).
PUBLISHED = {"Li": (0.49, 0.01), "Mo": (2.83, 0.09), "Si": (2.21, 0.06)}
FILES = {name: f"dft/mlearn_{name}_" for name in PUBLISHED} | {"Li-Al": "li-al/", "NbMoTaW": "dft/NbMoTaW_"}
# DFT formation energies in meV/atom.
COMPOUNDS = {"LiAl_mp-1067": -183, "Li3Al2_mp-16506": -189, "LiAl3_mp-10890": -98}


def show(title, errors):
    mae, rmse = errors.mae, errors.rmse
    print(
        f"  {title} ({errors.n_structures}): MAE {1000 * mae['energy']:.2f} meV/atom, "
        f"{mae['force']:.4f} eV/Å; RMSE {1000 * rmse['energy']:.2f}, {rmse['force']:.4f}"
    )


def coverage(potential, frames):
    """The share of differences per atom, among up to 300 pairs of frames, that lie within two errors."""
    pairs, inside = list(itertools.combinations(frames, 2)), []
    for number in np.random.default_rng(0).permutation(len(pairs))[:300]:
        factors = 1 / len(pairs[number][0]), -1 / len(pairs[number][1])
        value, error = energy_difference(potential, pairs[number], factors)
        true = np.dot(factors, [atoms.get_potential_energy() for atoms in pairs[number]])
        inside.append(abs(value - true) <= 2 * error)
    return np.mean(inside)


def formation_energies(potential):
    crystals = [bulk("Li"), bulk("Al"), *(ase.io.read(DATA / f"li-al/{name}.vasp") for name in COMPOUNDS)]
    lithium, aluminium, *compounds = results = list(relax(potential, crystals, max_grade=None))
    assert all(result.status == "converged" for result in results)
    for (name, dft), compound in zip(COMPOUNDS.items(), compounds, strict=True):
        atoms = compound.atoms
        share = atoms.symbols.count("Li") / len(atoms)
        frames, factors = [atoms, lithium.atoms, aluminium.atoms], [1 / len(atoms), -share, share - 1]
        value, error = energy_difference(potential, frames, factors)
        print(f"  {name}: {1000 * value:.1f} ± {1000 * error:.1f} meV/atom; DFT {dft}")


def melt(potential, steps=2500):
    """128 atoms of LiAl, expanded by 15%, at 1,200 K in steps of 2 fs."""
    atoms, rng = bulk("Li", a=3.185 * 1.15 ** (1 / 3), cubic=True) * 4, np.random.default_rng(0)
    atoms.symbols[rng.permutation(len(atoms))[:64]] = "Al"
    atoms.calc, start, closest = MTPCalculator(potential, threads=1), atoms.get_positions(), np.inf
    thermalize_momenta(atoms, 1200, rng=rng)
    dynamics = Langevin(
        atoms, 2 * units.fs, temperature_K=1200, friction=0.01 / units.fs, fixcm=False, rng=rng
    )
    kelvin = []
    for _ in range(steps // 100):
        dynamics.run(100)
        closest = min(closest, atoms.get_all_distances(mic=True)[np.triu_indices(len(atoms), 1)].min())
        kelvin.append(atoms.get_temperature())
    moved = ((atoms.positions - start) ** 2).sum(axis=1).mean()
    print(f"  Melt: {np.mean(kelvin):.0f} K, moved {moved:.0f} Å² on average, closest pair {closest:.2f} Å")


if __name__ == "__main__":
    for name in sys.argv[1:] or FILES:
        train, test = (
            read_structures([DATA / f"{FILES[name]}{part}.extxyz.gz"]) for part in ("train", "test")
        )
        start = time.process_time()
        potential = fit_mtp(train, threads=1)
        print(f"{name}: {potential} in {time.process_time() - start:.0f} s, {potential.report.weights}")
        show(f"Held-out {potential.report.held_out}", potential.report.test)
        show("Test set", measure_errors(potential, test, threads=1))
        if name in PUBLISHED:
            print("  Published MAE {} meV/atom, {} eV/Å".format(*PUBLISHED[name]))
        if potential.error_factor is not None:
            print(f"  Test differences within two errors: {coverage(potential, test):.0%}")
        if name == "Li-Al":
            formation_energies(potential)
            melt(potential)
