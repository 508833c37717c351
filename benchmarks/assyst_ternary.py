"""Mg–Al–Ca at the paper's breadth, with a MEAM potential standing in for DFT.

    python benchmarks/assyst_ternary.py OUT [paper] [active] [Mg-Ca] [Al-Ca]

`paper` is the recipe on 2,100 crystals, and `active` the default mode; both end with the whole verification.
The other two are diagrams of the potential that `active` has left in OUT, in small cells, with line phases.
"""

import sys
from pathlib import Path

from public_data import MEAM, hullward, write_phase

MODES = {"paper": "--mode paper --crystals 2100 --robust 0", "active": "--mode active"}
DIAGRAMS = {"Mg-Ca": (["CaMg2"], 600, 1500), "Al-Ca": (["CaAl2", "CaAl4"], 800, 1500)}
PROTOCOL = "--atoms 120 --steps 2400 --repeats 2 --defects none --samples 16"

out, parts = Path(sys.argv[1]), sys.argv[2:] or [*MODES, *DIAGRAMS]
files = {formula: write_phase(formula, out) for formula in ("Mg17Al12", "CaAl2", "CaMg2", "CaAl4")}
for part in parts:
    if part in MODES:
        hullward(
            *("assyst", "Mg", "Al", "Ca", *MODES[part].split(), "--phases", *files.values()),
            *("--potential", MEAM[0], "--potential", MEAM[1], "--out", out / part),
        )
    else:
        compounds, low, high = DIAGRAMS[part]
        hullward(
            *("diagram", part, "--potential", out / "active/potential.almtp", *PROTOCOL.split()),
            *("--phase", "Ca:bcc", *(f"{name}={files[name]}" for name in compounds)),
            *("--temperatures", low, high, "--out", out / part),
        )
