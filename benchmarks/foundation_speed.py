"""The foundation potential on one thread, beside both back ends of its makers; its memory and its start-up.

    python benchmarks/foundation_speed.py [PYTHON]

PYTHON is the interpreter of an environment for `foundation_peer.py`. Without it only our side is measured.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ase.io
from public_data import WEIGHTS

from hullward.crystals import get_prototype
from hullward.crystals.prototypes.first_geometry import first_geometry
from hullward.foundation import FoundationCalculator

FRESH = f"""
import resource, sys, time, ase.io
from hullward.foundation import FoundationCalculator
atoms = ase.io.read(sys.argv[1], 0).repeat(int(sys.argv[2]))
FoundationCalculator({str(WEIGHTS)!r}, threads=1).calculate(atoms)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(f"{{len(atoms):,}} atoms: {{time.process_time():.1f}} CPU s, {{int(peak) / 1024:.0f}} MiB")
"""


def ours(atoms):
    calculator, times = FoundationCalculator(WEIGHTS, threads=1), []
    for _ in range(2 + 2000 // len(atoms)):
        start = time.process_time()
        calculator.calculate(atoms)
        times.append(time.process_time() - start)
    return min(times)


def main():
    cell = first_geometry(get_prototype("elpasolite"), ("Al", "Na", "K", "F"))
    frames = [cell.repeat(repeats) for repeats in [(1, 1, 1), (2, 2, 1), (5, 5, 2)]]
    for atoms in frames:
        atoms.rattle(0.05)
    times = {"hullward": list(map(ours, frames))}
    with tempfile.TemporaryDirectory() as folder:
        ase.io.write(file := Path(folder, "cells.extxyz"), frames)
        for backend in ("jax", "torch") if sys.argv[1:] else ():
            command = [
                sys.argv[1],
                Path(__file__).with_name("foundation_peer.py"),
                "forces",
                WEIGHTS,
                backend,
                file,
            ]
            times[backend] = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        for place, atoms in enumerate(frames):
            own, *others = (each[place] for each in times.values())
            line = ", ".join(f"{name} {1000 * each[place]:.2f} ms" for name, each in times.items())
            print(
                f"{len(atoms)} atoms: {line}" + (f"; {min(others) / own:.0f} times as fast" if others else "")
            )
        empty = os.environ | {"NUMBA_CACHE_DIR": folder}
        for name, repeats in ("first process", 1), ("later process", 1), ("later", 5), ("later", 10):
            line = subprocess.check_output(
                [sys.executable, "-c", FRESH, file, str(repeats)], env=empty, text=True
            )
            print(f"{name}, {line}", end="")


if __name__ == "__main__":
    main()
