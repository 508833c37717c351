"""Every command as a user calls it, on an input and on one ten times as large, beside its peer if it has one.

    python benchmarks/commands.py [WORD...]

Each size gets an empty database. The CPU time includes start-up, worker processes, LAMMPS and mongod. With
WORDs, only the rows whose name holds one are timed, after the import and the fit that others need.
"""

import ctypes
import itertools
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import ase.io
import psutil
from made_up import EAM, alloy_cells, labelled_cells, perovskites

from hullward.mtp import write_cfg
from hullward.programs import install


class Row(NamedTuple):
    """`{n}` in the command is the size, which is `usual` or ten times that. `{crystals}` are as many."""

    name: str
    usual: int
    unit: str
    command: str
    peer: str = ""


SCREEN = "screen --labels table.csv --scale pbe --prototype perovskite --out screen"
MTP, PEER = "fit/potential.almtp", f"python {Path(__file__).with_name('command_peers.py')}"
FIT = "--level 16 --cutoff 5 --energy-weight 1 --ridge 1e-12 --robust 0"  # so that it chooses nothing
PROTOCOL = f"--potential {MTP} --atoms 108 --repeats 2 --max-dissipation 1 --steps {{n}}"
MELTS = "--temperatures 700 1200 --atoms 108 --steps 1500 --repeats 2 --defects none --max-dissipation 1"
CRYSTALS = [
    "-".join(sites) for sites in itertools.permutations(["Al", "Ni", "Cu", "Pd", "Ag", "Pt", "Au"], 3)
]
CAMPAIGN = """name = "trial"
elements = {elements}
screen = {{prototype = "perovskite", replay = "table.csv", max_hull = 0.5}}
budget = {{labels = {labels}, batch = {batch}}}
"""
ROWS = [Row(*row) for row in (
    ("import", 500, "structures", "import cells.extxyz --name cells", "ase convert cells.extxyz cells.db"),
    ("mtp fit", 500, "structures", f"mtp fit --dataset cells {FIT} --name alloy --out fit"),
    ("mtp export", 500, "structures", "mtp export alloy --out exported"),
    ("export", 500, "structures", "export out.extxyz --dataset cells", "ase convert cells.db peer.extxyz"),
    ("mtp convert", 500, "structures", "mtp convert cells.extxyz --to out.cfg --elements Al Mg"),
    ("mtp errors", 500, "structures", f"mtp errors {MTP} cells.cfg", f"mlp check_errors {MTP} cells.cfg"),
    ("mtp grade", 500, "structures", f"mtp grade {MTP} other.cfg --out grades",
        f"mlp calculate_grade {MTP} other.cfg peer.cfg"),
    ("mtp select", 500, "structures", f"mtp select {MTP} other.cfg --out chosen",
        f"mlp select_add {MTP} cells.cfg other.cfg peer.cfg"),
    ("mtp relax", 20, "structures", f"mtp relax {MTP} few.cfg --out relaxed",
        f"mlp relax {MTP} few.cfg peer.cfg --extrapolation_control=true"),
    ("label", 500, "structures", f"label other.extxyz --potential {EAM}",
        f"{PEER} label other.extxyz {EAM} static"),
    ("label --task full", 20, "structures", f"label few.extxyz --task full --potential {EAM}",
        f"{PEER} label few.extxyz {EAM} full"),
    ("label --submit", 500, "structures", f"label cells.extxyz --potential {EAM} --submit"),
    ("worker", 500, "structures", "worker"),
    ("validate", 10, "crystals", "validate {crystals} --prototype perovskite --calculator emt --out checked"),
    ("screen --model krr", 1000, "labels", f"{SCREEN} --model krr"),
    ("screen", 1000, "labels", SCREEN),
    ("screen, repeated", 1000, "labels", SCREEN),
    ("reference load", 1000, "phases", "reference load table.csv --name table --scale pbe"),
    ("hull", 1000, "phases", "hull Li-Mg-Al-O --reference table --no-labels --no-predictions --out hull",
        f"{PEER} hull table.csv Li-Mg-Al-O"),
    ("hull, with predictions", 1000, "labels", "hull Li-Mg-Al-O --out hull"),
    ("db dump", 2000, "labels", "db dump all.zip"),
    ("db restore", 2000, "labels", "db restore all.zip"),
    ("db status", 2000, "labels", "db status"),
    ("campaign init", 10, "labels", "campaign init trial.toml"),
    ("campaign run", 10, "labels", "campaign run trial"),
    ("campaign status", 10, "labels", "campaign status trial --out status"),
    ("free-energy", 240, "steps", f"free-energy Al {PROTOCOL} --temperatures 300 400 --out gibbs"),
    ("diagram", 8, "samples", f"diagram Al-Mg --potential {EAM} {MELTS} --samples {{n}} --out diagram"),
    ("assyst", 40, "labels",
        f"assyst Al --potential {EAM} --budget {{n}} --max-atoms 6 --no-verify --out run"),
    ("verify", 200, "steps",
        f"verify alloy --potential {EAM} --parts bulk dynamics --md-steps {{n}} --out checks"),
    ("doctor", 0, "", "doctor"),
)]  # fmt: skip


def write_inputs(folder, scale):
    sets = {
        "cells": labelled_cells(500 * scale, seed=scale),
        "other": list(alloy_cells(500 * scale, seed=scale + 1)),
        "few": list(alloy_cells(20 * scale, seed=scale + 2)),
    }
    for name, frames in sets.items():
        ase.io.write(folder / f"{name}.extxyz", frames)
        write_cfg(folder / f"{name}.cfg", frames, ["Al", "Mg"])
    sites, energies = perovskites(1000 * scale, seed=scale)
    rows = (f"{a},{b},{c},{a}{b}{c}3,{energy}" for (a, b, c), energy in zip(sites, energies, strict=True))
    (folder / "table.csv").write_text("\n".join(["A,B,C,formula,e_form", *rows]))
    elements = sorted(set(sites.ravel().tolist()))
    (folder / "trial.toml").write_text(CAMPAIGN.format(elements=elements, labels=10 * scale, batch=5 * scale))


def run(folder, command):
    """The CPU seconds of a command and all its descendants, and the peak MB of the largest."""
    programs = [Path(sys.executable).parent, install("mlip") / "bin"]
    environment = os.environ | {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "LMP": str(install("lammps") / "bin/lmp"),
        "HULLWARD_HOME": str(folder / "home"),
        "HULLWARD_URI": "",
        "HULLWARD_CORES": "1",
        "HULLWARD_DATABASE": "restored" if "restore" in command else "hullward",
    }
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with (folder / "log").open("w+") as log:
        # GNU time forks the command, whose peak would otherwise start at this script's own.
        words = ["time", "--format=%M", "--output=peak", "--quiet", *shlex.split(command)]
        failed = subprocess.run(words, cwd=folder, env=environment, stdout=log, stderr=log).returncode
        # `mtp relax` fails if one structure leaves the range, and `doctor` if one program is missing.
        if failed and not command.startswith(("hullward mtp relax", "hullward doctor")):
            log.seek(0)
            sys.exit(f"{command}\n{log.read()[-1000:]}")
    time.sleep(0.2)  # for orphans to end
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, int(
        (folder / "peak").read_text()
    ) / 1024


@contextmanager
def workplace(scale):
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name), scale)
        run(folder, "hullward db start")
        try:
            yield folder
        finally:
            run(folder, "hullward db stop")


def measure(row, folder, scale):
    mongod = psutil.Process(int((folder / "home/db/mongod.lock").read_text()))
    before = sum(mongod.cpu_times()[:2])
    size = row.usual * scale
    seconds, peak = run(folder, "hullward " + row.command.format(n=size, crystals=" ".join(CRYSTALS[:size])))
    seconds += sum(mongod.cpu_times()[:2]) - before
    peer = f"{run(folder, row.peer)[0]:.1f}" if row.peer else ""
    return f"{seconds:.1f} | {peak:.0f} | {peer}"


if __name__ == "__main__":
    # Linux's PR_SET_CHILD_SUBREAPER, so that a worker's LAMMPS is counted once the worker has gone.
    ctypes.CDLL(None).prctl(36, 1)
    chosen = [*ROWS[:2], *(row for row in ROWS[2:] if any(word in row.name for word in sys.argv[1:] or [""]))]
    print("| Command | Usual input | CPU s | MB | Peer | Ten times: CPU s | MB | Peer |")
    with workplace(1) as small, workplace(10) as large:
        for row in chosen:
            size = f"{row.usual:,} {row.unit}" if row.usual else ""
            print(
                f"| `{row.name}` | {size} | {measure(row, small, 1)} | {measure(row, large, 10)} |",
                flush=True,
            )
