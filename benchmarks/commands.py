"""Every command as a user calls it, on an input and on one ten times as large.

    python benchmarks/commands.py [WORD...]

Each size gets an empty database. The CPU time includes start-up, worker processes and mongod. The inputs are
Cu–Au cells labelled by EMT and made-up perovskite energies, which no setting was tuned on. With WORDs, only
the commands that hold one of them are timed, after the imports that they need.
"""

import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
import psutil
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

ELEMENTS = "Li Na K Rb Cs Mg Ca Sr Ba Al Ga In Si Ge Sn Pb P As Sb Bi O S Se Te F Cl Br I".split()  # noqa: SIM905
# What is counted, its usual number, and the command.
COMMANDS = (
    ("", 0, "--help"),
    ("structures", 1000, "import cells.extxyz --method emt-file --name cells"),
    ("structures", 1000, "mtp fit --dataset cells --level 10 --name alloy --out fit"),
    ("structures", 1000, "export again.extxyz --dataset cells"),
    ("structures", 1000, "mtp errors alloy cells.extxyz"),
    ("structures", 1000, "mtp grade alloy cells.extxyz --out grades"),
    ("structures", 1000, "mtp select alloy other.extxyz --limit 100 --out chosen"),
    ("structures", 1000, "mtp relax alloy other.extxyz --out relaxed"),
    ("structures", 1000, "mtp convert cells.extxyz --to cells.cfg --elements Au Cu"),
    ("structures", 1000, "label other.extxyz --calculator emt --out labelled.extxyz"),
    ("labels", 1000, "screen --labels table.csv --scale pbe --prototype perovskite --model krr --out krr"),
    ("phases", 1000, "reference load table.csv --name table --scale pbe"),
    ("phases", 1000, "hull Li-Mg-Al-O --reference table --out hull"),
    ("labels", 3000, "db dump all.zip"),
    ("labels", 3000, "db status"),
    ("atoms", 108, "free-energy Cu --potential alloy --atoms {n} --steps 240 --repeats 2 "
        "--temperatures 300 400 --out gibbs"),
    ("labels", 60, "assyst Cu --calculator emt --budget {n} --level 10 --max-atoms 6 --no-verify --out run"),
    ("steps", 100, "verify alloy --calculator emt --parts bulk dynamics --md-steps {n} --out checks"),
)  # fmt: skip


def write_inputs(folder, scale):
    rng, cells = np.random.default_rng(scale), []
    for number in range(2000 * scale):
        atoms = bulk("Cu", a=rng.uniform(3.6, 4.1), cubic=True) * (1, 1, 1 + number % 2)
        atoms.symbols = rng.choice(["Cu", "Au"], len(atoms))
        atoms.rattle(0.08, rng=rng)
        cells.append(atoms)
    for atoms in cells[: 1000 * scale]:
        calculator = EMT()
        labels = {name: calculator.get_property(name, atoms) for name in ("stress", "energy", "forces")}
        atoms.calc = SinglePointCalculator(atoms, **labels)
    ase.io.write(folder / "cells.extxyz", cells[: 1000 * scale])
    ase.io.write(folder / "other.extxyz", cells[1000 * scale :])
    traits = dict(zip(ELEMENTS, rng.normal(size=len(ELEMENTS)), strict=True))
    fillings = rng.permutation(list(itertools.permutations(ELEMENTS, 3)))[: 1000 * scale]
    rows = (
        f"{a},{b},{c},{a}{b}{c}3,{0.3 * traits[c] * (traits[a] + 0.5 * traits[b]):.4f}"
        for a, b, c in fillings
    )
    (folder / "table.csv").write_text("\n".join(["A,B,C,formula,e_form", *rows]))


def hullward(folder, command):
    """The CPU seconds and peak MB of the command and its children."""
    words = [Path(sys.executable).with_name("hullward"), *shlex.split(command)]
    environment = os.environ | {"HULLWARD_HOME": str(folder / "home"), "HULLWARD_URI": ""}
    with (folder / "log").open("w+") as log:
        process = subprocess.Popen(words, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status and not command.startswith("mtp relax"):  # which fails if any structure leaves the range
            log.seek(0)
            sys.exit(f"{command}\n{log.read()[-1000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(scale, commands):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, scale)
        hullward(folder, "db start")
        try:
            mongod = psutil.Process(int((folder / "home/db/mongod.lock").read_text()))
            for _, usual, command in commands:
                before = sum(mongod.cpu_times()[:2])
                seconds, peak = hullward(folder, command.format(n=usual * scale))
                yield f"{seconds + sum(mongod.cpu_times()[:2]) - before:.1f} s, {peak:.0f} MB"
        finally:
            hullward(folder, "db stop")


wanted = sys.argv[1:]
chosen = [*COMMANDS[:3], *(row for row in COMMANDS[3:] if not wanted or any(w in row[2] for w in wanted))]
for (unit, usual, command), *costs in zip(chosen, measure(1, chosen), measure(10, chosen), strict=True):
    name = " ".join(command.split()[: 2 if command.startswith(("mtp", "db", "reference")) else 1])
    print(f"| `{name}` | {f'{usual:,} {unit}' if usual else ''} | {' | '.join(costs)} |", flush=True)
