"""MTPCalculator against MLIP-3 in LAMMPS on the same files; then threads, size, tiny cells and compilation.

OPENBLAS_NUM_THREADS=1 python benchmarks/mtp_speed.py
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk
from public_data import DATA

from hullward.mtp import MTPCalculator, read_mtp
from hullward.programs import install

CONFORMANCE = DATA / "mtp-conformance"
ELEMENTS = ("Al", "Ca", "Mg")
RNG = np.random.default_rng(0)
FIRST_CALL = """
import time
from ase.build import bulk
from hullward.mtp import MTPCalculator
start = time.perf_counter()
MTPCalculator({path!r}, ["Al"]).get_forces(bulk("Al"))
print(f"{{time.perf_counter() - start:.1f}} s")
"""


def potential(level, cutoff, n_species):
    """MLIP's own tables for the level, with coefficients so small that the atoms barely move."""
    base = read_mtp(CONFORMANCE / f"cubic_{level}.mtp", ["Al"])
    return replace(
        base,
        elements=ELEMENTS[:n_species],
        cutoff=cutoff,
        radial=RNG.normal(size=(n_species, n_species, *base.radial.shape[2:])),
        species_energies=np.zeros(n_species),
        linear=RNG.normal(0, 1e-3, len(base.linear)),
        scaling=1e-3,
    )


def crystal(repeats, elements):
    atoms = bulk("Al", cubic=True) * repeats
    atoms.rattle(0.05, rng=RNG)
    atoms.symbols = RNG.choice(elements, len(atoms))
    return atoms


def ours(model, atoms, threads=1, rebuild=False, calls=15):
    """µs per atom for energy, forces and stress in the fastest call, since other work can only add time."""
    atoms, times = atoms.copy(), []
    atoms.calc = MTPCalculator(model, threads=threads)
    for _ in range(calls + 1):
        atoms.positions += RNG.normal(0, 0.002, (len(atoms), 3))
        if rebuild:
            atoms.calc.reset()
        start = time.perf_counter()
        atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress()
        times.append(time.perf_counter() - start)
    return 1e6 * min(times[1:]) / len(atoms)


def lammps(model, atoms):
    """µs per atom in the fastest of three runs, with no start-up and no rebuilding of the neighbour list."""
    with tempfile.TemporaryDirectory() as folder:
        model.write(Path(folder, "pot.mtp"))
        ase.io.write(Path(folder, "data"), atoms, "lammps-data", specorder=model.elements)
        steps = 10 if model.level < 20 else 2
        script = (
            f"units metal\nread_data data\n{model.lammps_input('pot.mtp')}neighbor 0.6 bin\nfix 1 all nve\n"
        )
        log = subprocess.run(
            install("lammps") / "bin/lmp_serial",
            input=script + f"run {steps}\n" * 3,
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            check=True,
        ).stdout
    return 1e6 * min(map(float, re.findall(r"Loop time of (\S+)", log))) / steps / len(atoms)


def against_lammps():
    print(
        "256 atoms, µs per atom: level, cutoff, species | LAMMPS | list reused | list rebuilt at every call"
    )
    for level, cutoff, n_species in product((16, 24), (5.0, 8.2), (1, 3)):
        model = potential(level, cutoff, n_species)
        atoms = crystal(4, model.elements)
        peer, reused, rebuilt = lammps(model, atoms), ours(model, atoms), ours(model, atoms, rebuild=True)
        print(
            f"{level} {cutoff} {n_species} | {peer:.0f} | {reused:.1f} ({peer / reused:.0f}×) | "
            f"{rebuilt:.1f} ({peer / rebuilt:.0f}×)"
        )


def threads():
    print("Speed-up on two threads, three species: level, cutoff | 256 atoms | 4,000 atoms")
    for level, cutoff in product((16, 24), (5.0, 8.2)):
        model = potential(level, cutoff, 3)
        gains = []
        for atoms, calls in (
            (crystal(4, ELEMENTS), 600 // level),
            (crystal(10, ELEMENTS), 3 if level > 20 else 15),
        ):
            times = np.min([[ours(model, atoms, n, calls=calls) for n in (1, 2)] for _ in range(4)], axis=0)
            gains.append(times[0] / times[1])
        print(f"{level} {cutoff} | {gains[0]:.2f} | {gains[1]:.2f}")


def sizes():
    print("Level 16, 5 Å, three species, µs per atom: atoms | list reused | list rebuilt")
    model = potential(16, 5.0, 3)
    for repeats in (4, 10, 30):
        atoms, calls = crystal(repeats, ELEMENTS), 15 if repeats < 30 else 3
        print(
            f"{len(atoms)} | {ours(model, atoms, calls=calls):.1f} | {ours(model, atoms, 1, True, calls):.1f}"
        )
    frames = [crystal(1, ELEMENTS) for _ in range(5000)]
    for atoms in frames:
        atoms.cell = np.array([[1, 0, 0], [7, 1, 0], [-5, 9, 1]]) @ atoms.cell.array
    start = time.perf_counter()
    list(model.predict(frames, threads=1))
    print(f"5,000 skewed cells of 4 atoms in `predict`: {(time.perf_counter() - start) / 0.02:.1f}")


def first_call():
    script = FIRST_CALL.format(path=str(CONFORMANCE / "cubic_16.mtp"))
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "filled"):
            print(f"First call of a process, cache {state}:", end=" ", flush=True)
            subprocess.run(
                [sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
            )


if __name__ == "__main__":
    for part in (against_lammps, threads, sizes, first_call):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
