"""Test errors on mlearn Li, Mo and Si beside the published ones, and on NbMoTaW. One thread, CPU time.

OPENBLAS_NUM_THREADS=1 python benchmarks/mtp_accuracy.py [Li Mo Si NbMoTaW]
"""

import sys
import time

from public_data import DATA

from hullward.io.structures import read_structures
from hullward.mtp import Loss, fit_mtp

# Cutoff (Å) and published test MAE in meV/atom and eV/Å (Zuo et al. 2020, as quoted by ACEpotentials.jl).
MLEARN = {"Li": (5.1, 0.49, 0.01), "Mo": (5.2, 2.83, 0.09), "Si": (4.7, 2.21, 0.06)}
# The order of the shear stresses is uncertain in part of mlearn, so stresses are left out.
LOSS = Loss(energy=20, stress=0)


def fit(name, cutoff, ladder):
    """Each (level, steps) of `ladder` starts from the radial functions of the one before."""
    train, test = (read_structures([DATA / f"dft/{name}_{part}.extxyz.gz"]) for part in ("train", "test"))
    start, potential = time.process_time(), None
    for level, steps in ladder:
        potential = fit_mtp(
            train, level, cutoff, loss=LOSS, test=test, start=potential, steps=steps, grades=None, threads=1
        )
        mae, rmse = potential.report.test.mae, potential.report.test.rmse
        print(
            f"{name}, level {level}, {time.process_time() - start:.0f} s in all: "
            f"MAE {1000 * mae['energy']:.2f} meV/atom, {mae['force']:.3f} eV/Å; "
            f"RMSE {1000 * rmse['energy']:.2f}, {rmse['force']:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or [*MLEARN, "NbMoTaW"]:
        if name in MLEARN:
            cutoff, energy, force = MLEARN[name]
            fit(f"mlearn_{name}", cutoff, [(16, 20), (20, 16), (24, 0)])
            print(f"  published MAE {energy} meV/atom, {force} eV/Å")
        else:
            fit(name, 5.0, [(16, 60)])
