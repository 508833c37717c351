"""The makers' side of `foundation_speed.py` and `search_speed.py`. It prints one line of JSON.

It runs in an environment of its own, with `nequix`, JAX, PyTorch, e3nn, torch-geometric and PyXtal.
"""

import json
import os
import shutil
import sys
import tempfile
import time

import ase.io


def forces(calculator, file):
    """The least CPU seconds of a call, for each structure, once its shape is compiled."""
    found = []
    for atoms in ase.io.read(file, ":"):
        times = []
        for call in range(2 + 200 // len(atoms)):
            start = time.process_time()
            calculator.calculate(atoms, system_changes=[] if call else ["numbers"])
            times.append(time.process_time() - start)
        found.append(min(times))
    return found


def search(calculator, count):
    """CPU seconds for each random crystal of Mg8Ca4, from PyXtal to the end of its relaxation, and steps."""
    import numpy as np
    from ase.constraints import FixSymmetry
    from ase.filters import FrechetCellFilter
    from ase.optimize import LBFGS
    from pyxtal import pyxtal
    from pyxtal.symmetry import Group

    rng, found = np.random.default_rng(0), []
    while len(found) < int(count):
        start, group = time.process_time(), Group(int(rng.integers(2, 231)))
        if group.symbol[0] != "P" or not group.check_compatible([8, 4])[0]:
            continue
        crystal = pyxtal()
        crystal.from_random(3, group, ["Mg", "Ca"], [8, 4], random_state=rng)
        atoms = crystal.to_ase()
        atoms.set_constraint(FixSymmetry(atoms))
        atoms.calc = calculator
        optimiser = LBFGS(FrechetCellFilter(atoms), logfile=None)
        optimiser.run(fmax=5e-3, steps=150)
        found.append([time.process_time() - start, optimiser.nsteps])
    return found


def load(**options):
    # Before JAX and PyTorch start their threads.
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    from nequix.calculator import NequixCalculator

    return NequixCalculator(**options)


task, weights, backend, argument = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    # For PyTorch, the package writes converted weights beside the file.
    made = load(model_path=shutil.copy(weights, folder), backend=backend, use_kernel=False)
    print(json.dumps({"forces": forces, "search": search}[task](made, argument)))
