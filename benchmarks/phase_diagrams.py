"""Al–Mg from an ASSYST potential, beside the diagram of the engine that labelled it and the CALPHAD one.

    python benchmarks/phase_diagrams.py OUT [engine] [mtp]

The EAM potential of Liu and Adams (1998) stands in for DFT. β and ε are left out of the CALPHAD diagram, as
there are no structures for them. `mtp` draws over the diagram that `engine` has left in OUT.
"""

import sys
from pathlib import Path

import pandas as pd
from public_data import POTENTIALS, hullward, write_phase

ENGINE = POTENTIALS / "almg.liu.eam.alloy"
RECIPE = "Al Mg --budget 1000 --cutoff 6.7 --radial-size 14 --stress-weight 0.005 --parts bulk hulls defects"
PROTOCOL = "--temperatures 550 1000 --atoms 200 --steps 3000 --repeats 2 --defect-atoms 120 --samples 16"

out, parts = Path(sys.argv[1]), sys.argv[2:] or ["engine", "mtp"]
gamma = write_phase("Mg17Al12", out)


def diagram(name, potential, *overlays):
    hullward(
        *("diagram", "Al-Mg", "--potential", potential, "--phase", f"gamma={gamma}", *PROTOCOL.split()),
        *("--without", "ALMG_BETA", "ALMG_EPSILON", "--tdb", POTENTIALS / "Al-Mg_Zhong.tdb", *overlays),
        *("--out", out / name),
    )
    print(pd.read_csv(out / name / "invariants.csv").to_string(index=False))


if "engine" in parts:
    diagram("engine", ENGINE)
if "mtp" in parts:
    hullward("assyst", *RECIPE.split(), "--potential", ENGINE, "--phases", gamma, "--out", out / "assyst")
    (out / "engine.tdb").write_bytes((out / "engine/model.tdb").read_bytes())
    diagram("mtp", out / "assyst/potential.almtp", "--tdb", out / "engine.tdb")
