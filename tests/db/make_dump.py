"""Writes a dump with every kind of result, two half-finished campaigns, and flows in the queue.

    python make_dump.py DUMP.zip

`schema-1-work.zip` was written by commit b424b3d, and `schema-2.zip` by the first release of schema 2.
EMT and a second-moment potential stand in for DFT, except in one very coarse run of Quantum ESPRESSO.
"""

import itertools
import os
import sys
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT
from click.testing import CliRunner

from hullward.cli.main import main
from hullward.db.connection import database
from hullward.flows.launch import worker
from hullward.schemas.migrations import SCHEMA_VERSION

# Queued jobs name their files by absolute path. Tests put a folder of their own in its place.
FOLDER = Path("/tmp/hullward-dump")
AS_PBE = "--calculator emt --set energy_scale=pbe"
SMALL = "--calculator emt --max-atoms 3 --level 6 --cutoff 4.5"
DYNAMICS = "--atoms 108 --steps 240 --repeats 2 --max-dissipation 0.3"
DIAGRAM = f"diagram Au-Cu --potential AuCu.eam.alloy {DYNAMICS} --temperatures 700 1500 --mixtures 1"
DIAGRAM += " --melt-order 0 --defect-atoms 32 --samples 4"
SINCE_VERSION_2 = (
    f"search CuAu --max-atoms 2 --reference small {AS_PBE} --out search",
    "hull Au-Cu --reference small --out hull",
)
CAMPAIGNS = {
    "metals": """
        elements = "Al Ni Cu Au"
        engine = {name = "ase", options = {calculator = "emt", energy_scale = "pbe"}}
        screen = {labels = "made-up.csv", scale = "pbe", reference = "small", max_hull = 0.2}
        budget = {labels = 6, batch = 3}""",
    "silver": """
        elements = "Ag"
        engine = {name = "ase", options = {calculator = "emt"}}
        potential = {level = 6, cutoff = 4.5, max_atoms = 3}
        budget = {labels = 44, batch = 32}""",
}


def write_inputs():
    frames = []
    for seed in range(24):
        atoms = bulk("Cu", a=3.45 + 0.012 * seed, cubic=True)
        atoms.rattle(0.08, seed)
        atoms.calc = EMT()
        atoms.get_stress()
        frames.append(atoms)
    ase.io.write("train.extxyz", frames)
    ase.io.write("half.extxyz", frames[::2])
    ase.io.write("some.extxyz", [bulk("Cu", a=3.4), bulk("Au", a=4.3), bulk("Mg")])
    ase.io.write("more.extxyz", [bulk("Cu", a=3.4), bulk("Cu", a=3.7), bulk("Au", a=4.0)])
    Path("small.csv").write_text("formula,e_form\nAlCu,0.3\nAlNi,-0.05\nCuAu,-0.02\nNiAu3,0.1\n")
    fillings = list(itertools.permutations(["Al", "Ni", "Cu", "Au", "Pd"], 4))[::4]
    rows = [f"{','.join(sites)},{-0.3 + 0.01 * index:.2f}\n" for index, sites in enumerate(fillings)]
    Path("made-up.csv").write_text("A,B,C,D,e_form\n" + "".join(rows))
    for name, text in CAMPAIGNS.items():
        Path(f"{name}.toml").write_text(f'name = "{name}"\n{text}\n')
    write_potential(Path("AuCu.eam.alloy"))


def write_potential(path):
    """After Cleri and Rosato, Phys. Rev. B 48, 22 (1993), cut off smoothly."""
    r, density = np.arange(1000) * 0.0055, np.arange(1000) * 0.2
    fade = np.cos(np.pi / 2 * np.clip((r - 4.5) / 0.95, 0, 1)) ** 2
    lines, pairs = ["", "", "", "2 Au Cu", "1000 0.2 1000 0.0055 5.45"], []
    for number, mass, a, xi, p, q, bond in (
        (79, 196.97, 0.2061, 1.790, 10.229, 4.036, 2.884),
        (29, 63.546, 0.0855, 1.224, 10.960, 2.278, 2.556),
    ):
        lines += [f"{number} {mass} {bond * 2**0.5:.3f} fcc"]
        lines += [f"{x:.8g}" for x in (*-np.sqrt(density), *(xi**2 * np.exp(2 * q * (1 - r / bond)) * fade))]
        pairs.append(2 * a * np.exp(p * (1 - r / bond)) * fade * r)
    lines += [f"{x:.8g}" for x in (*pairs[0], *np.sqrt(pairs[0] * pairs[1]), *pairs[1])]
    path.write_text("\n".join(lines) + "\n")


def run(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, f"{command}\n{result.output}"


def finish():
    screen = "screen --labels made-up.csv --scale pbe --reference small"
    for command in (
        "import half.extxyz --method emt-file --name copper",
        "import train.extxyz --method emt-file --name copper",
        "label some.extxyz --calculator emt --task volume --every 2 --name minima",
        "mtp fit --dataset copper --level 4 --cutoff 4 --name copper --out mtp",
        "mtp fit --dataset copper --level 6 --cutoff 4 --name copper --out mtp",
        "reference load small.csv --name small --scale pbe",
        f"{screen} --propose 3 --learning-curve --top 20 --out screen",
        f"validate --top 1 {AS_PBE} --out top",
        f"validate CuAu --prototype rocksalt --reference small {AS_PBE} --phonons 1 --out phonons",
        "validate MgAl --prototype rocksalt --reference small --preset coarse --set ecutwfc=20 "
        "--set ecutrho=80 --set kspacing=0.7 --gap --charges --out gap",
        f"assyst Cu {SMALL} --budget 45 --name active --parts bulk defects repulsion --cell-cap 8 "
        "--out active",
        f"assyst Ni {SMALL} --mode paper --crystals 4 --every 3 --no-verify --name paper --out paper",
        "verify ase:emt --elements Cu Au --calculator emt --cell-cap 8 --max-index 1 --sqs-grid 2 "
        "--md-steps 20 --out verify",
        "free-energy Cu --potential active --quasi-harmonic --atoms 100 --temperatures 100 300 --out phonon",
        f"{DIAGRAM} --out diagram",
        *(SINCE_VERSION_2 if SCHEMA_VERSION > 1 else ()),
    ):
        run(command)


def begin():
    """Each flow is submitted, and workers run so many of its jobs."""
    for command, jobs in (
        ("label more.extxyz --calculator emt --task volume", 1),
        ("mtp fit --dataset copper --level 2 --cutoff 4 --name queued --out queued/mtp", 0),
        ("screen --labels made-up.csv --scale pbe --reference small --model krr --out queued/screen", 4),
        (f"validate AlNi --prototype rocksalt --reference small {AS_PBE} --out queued/validate", 3),
        (f"assyst Pd {SMALL} --budget 45 --no-verify --out queued/active", 5),
        (f"assyst Pt {SMALL} --mode paper --crystals 3 --no-verify --out queued/paper", 5),
        ("verify copper --calculator emt --parts bulk --out queued/verify", 2),
        ("free-energy Cu --potential active --quasi-harmonic --atoms 100 --out queued/free-energy", 0),
        (f"{DIAGRAM} --without Cu_fcc --out queued/diagram", 1),
    ):
        run(f"{command} --submit")
        newest = database().fireworks.find_one(sort=[("fw_id", -1)])
        worker.OURS = {"spec.hullward": newest["spec"]["hullward"]}
        worker.work(max_jobs=jobs)
    for name, limits in (("metals", (1, 1)), ("silver", (1, 32, 1, 5))):
        run(f"campaign init {name}.toml")
        for limit in limits:  # plans and batches of labels take turns
            run(f"campaign tick {name}")
            worker.work(max_jobs=limit, campaign=name)
    database().launches.update_many({}, {"$set": {"host": "node", "ip": "", "fworker.name": "node"}})
    database().launches.update_many({}, {"$unset": {"process": ""}})


if __name__ == "__main__":
    dump = Path(sys.argv[1]).absolute()
    FOLDER.mkdir(exist_ok=True)
    os.chdir(FOLDER)
    os.environ |= {"HULLWARD_HOME": str(FOLDER / "home"), "HULLWARD_CORES": "1"}
    write_inputs()
    finish()
    begin()
    run(f"db dump {dump}")
    run("db stop")
