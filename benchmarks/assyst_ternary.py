"""Mg–Al–Ca at the paper's breadth, with a MEAM potential standing in for DFT.

    python benchmarks/assyst_ternary.py OUT [paper] [active] [Mg-Ca] [Al-Ca] [Al-Ca-engine]

`paper` is the recipe on 2,100 crystals, and `active` the default mode; both end with the whole verification.
The others are diagrams in small cells, with line phases: of the potential that `active` has left in OUT, and
of its stand-in.
"""

import sys
from pathlib import Path

from public_data import MEAM, hullward, write_phase

MODES = {"paper": "--mode paper --crystals 2100 --robust 0", "active": "--mode active"}
DIAGRAMS = {"Mg-Ca": (["CaMg2"], 600, 1500), "Al-Ca": (["CaAl2", "CaAl4"], 800, 1500)}
STAND_IN = ("--potential", MEAM[0], "--potential", MEAM[1])
PROTOCOL = "--atoms 120 --steps 2400 --repeats 2 --defects none --samples 16"

out, parts = (
    Path(sys.argv[1]),
    sys.argv[2:] or [*MODES, *DIAGRAMS, "Al-Ca-engine"],
)
files = {formula: write_phase(formula, out) for formula in ("Mg17Al12", "CaAl2", "CaMg2", "CaAl4")}
for part in parts:
    if part in MODES:
        hullward(
            *("assyst", "Mg", "Al", "Ca", *MODES[part].split(), "--phases", *files.values()),
            *(*STAND_IN, "--out", out / part),
        )
    else:
        system = part.removesuffix("-engine")
        potential = ("--potential", out / "active/potential.almtp") if part == system else STAND_IN
        compounds, low, high = DIAGRAMS[system]
        hullward(
            *("diagram", system, *potential, *PROTOCOL.split()),
            *("--phase", "Ca:bcc", *(f"{name}={files[name]}" for name in compounds)),
            *("--temperatures", low, high, "--out", out / part),
        )
