"""Aluminium from nothing with Quantum ESPRESSO, in cells of up to four atoms, against the same DFT.

    python benchmarks/assyst_aluminium.py OUT [OPTION...]

Options go to `hullward assyst`, in place of the engine's: `--calculator emt` tries the script in seconds, and
`--dry-run` with none other gives the cost.
"""

import csv
import sys
from pathlib import Path

from hullward.cli.main import main

out, options = Path(sys.argv[1]), sys.argv[2:]
recipe = "Al --max-atoms 4 --level 12 --budget 205 --parts bulk surfaces --max-index 1 --cell-cap 6"
settings = ("kspacing=0.2", "ecutwfc=24", "ecutrho=144", "scf_tolerance=1e-7")
engine = [] if set(options) - {"--dry-run"} else [f"--set={setting}" for setting in settings]
main(["assyst", *recipe.split(), "--out", str(out), *engine, *options], standalone_mode=False)
if "--dry-run" in options:
    sys.exit()

with (out / "verification.csv").open(encoding="utf-8-sig", newline="") as file:
    rows = {(row["quantity"], row["name"]): row for row in csv.DictReader(file)}
for quantity, name, target in (
    ("lattice constant", "Al fcc", 1),
    ("bulk modulus", "Al fcc", 10),
    ("surface", "Al fcc (111)", 15),
):
    row = rows[quantity, name]
    reference, potential = float(row["reference"]), float(row["potential"])
    error = 100 * (potential / reference - 1)
    print(
        f"{name}, {quantity}: {potential:.4g} against {reference:.4g} {row['unit']}, "
        f"{error:+.1f}% (target {target}%)"
    )
for side in ("reference", "potential"):
    heights = {lattice: float(rows["height", f"Al {lattice}"][side]) for lattice in ("fcc", "hcp", "bcc")}
    print(
        f"{side}:",
        " < ".join(f"{name} {1000 * heights[name]:.0f}" for name in sorted(heights, key=heights.get)),
        "meV/atom",
    )
