"""fit_mtp against `mlp train` on mlearn Mo: the same level, cutoff and loss, on one thread, in CPU time.

OPENBLAS_NUM_THREADS=1 python benchmarks/mtp_training.py [LEVEL]
"""

import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ase.io
import numpy as np
from public_data import DATA

from hullward.mtp import Loss, fit_mtp, measure_errors, read_mtp, write_cfg
from hullward.programs import install


def loss(potential, frames):
    """MLIP's default loss, computed here in the same way for both potentials."""
    total = 0.0
    for atoms, (energy, forces, stress) in zip(frames, potential.predict(frames), strict=True):
        virial = (stress - atoms.get_stress()) * atoms.get_volume()
        total += (
            (energy - atoms.get_potential_energy()) ** 2 + 0.001 * virial**2 @ [1, 1, 1, 2, 2, 2]
        ) / len(atoms)
        total += 0.01 * np.sum((forces - atoms.get_forces()) ** 2)
    return total / len(frames)


def mlp_train(level, frames):
    """From an untrained template, with every default."""
    trained = (DATA / f"mtp-conformance/cubic_{level:02d}.mtp").read_text()
    template = re.sub(r"(?s)scaling = \S+\n|\tradial_coeffs.*?(?=alpha)|species_coeffs.*", "", trained)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pot.mtp").write_text(
            template.replace("min_dist = 5.000000000000000e-01", "min_dist = 2.0")
        )
        write_cfg(Path(folder, "train.cfg"), frames, ["Mo"])
        command = [install("mlip") / "bin/mlp", "train", "pot.mtp", "train.cfg"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        print("mlp's last step:", re.findall("BFGS iter.*", log)[-1])
        return read_mtp(Path(folder, "pot.mtp"), ["Mo"]), seconds


def main(level):
    train, test = (ase.io.read(DATA / f"dft/mlearn_Mo_{part}.extxyz.gz", ":") for part in ("train", "test"))
    fit_mtp(train[:2], 2, steps=1, threads=1)  # loads the compiled kernels
    start = time.process_time()
    results = {"fit_mtp": (fit_mtp(train, level, 5.0, loss=Loss(), threads=1), time.process_time() - start)}
    results["mlp train"] = mlp_train(level, train)
    for name, (potential, seconds) in results.items():
        rmse = measure_errors(potential, test).rmse
        print(
            f"{name}: {seconds:.1f} s, loss {loss(potential, train):.5f}, "
            f"test RMSE {1000 * rmse['energy']:.1f} meV/atom and {rmse['force']:.3f} eV/Å"
        )
    print(f"{results['mlp train'][1] / results['fit_mtp'][1]:.0f} times as fast")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8)
