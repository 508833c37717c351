"""ASSYST with a teacher beside the active mode, on the verification's test set.

    python benchmarks/assyst_teacher.py OUT Mg-Al-Ca [RUN...] [-- options of `hullward verify`]

The runs are `teacher` and `active` with the foundation potential as the engine, and `corrected` and `direct`
with a MEAM potential standing in for DFT: 150 calls per element, which correct the teacher or go to the
active mode. `uncorrected` holds the potential of `teacher` against that stand-in. No run is told
the compounds of the test set.
"""

import itertools
import json
import sys
import time
from pathlib import Path

from public_data import MEAM, hullward, write_phase

from hullward.crystals.formulas import parse_formula

out, elements = Path(sys.argv[1]), sys.argv[2].split("-")
runs = list(itertools.takewhile(lambda word: word != "--", sys.argv[3:]))
scope = sys.argv[4 + len(runs) :]
FOUNDATION, STAND_IN = ("--engine", "foundation"), ("--potential", MEAM[0], "--potential", MEAM[1])
RUNS = {
    "teacher": (FOUNDATION, ()),
    "active": (FOUNDATION, ("--mode", "active")),
    "corrected": (STAND_IN, ("--mode", "teacher")),
    "direct": (STAND_IN, ("--budget", 150 * len(elements))),
    "uncorrected": (STAND_IN, None),
}
phases = [
    write_phase(formula, out)
    for formula in ("Mg17Al12", "CaAl2", "CaMg2", "CaAl4")
    if parse_formula(formula).keys() <= set(elements)
]
for run in runs or RUNS:
    (engine, options), start = RUNS[run], time.process_time()
    if options is not None:
        hullward("assyst", *elements, *engine, *options, "--no-verify", "--out", out / run)
    made = time.process_time()
    potential = out / ("teacher" if options is None else run) / "potential.almtp"
    hullward("verify", potential, *engine, "--phases", *phases, *scope, "--out", out / run / "checks")
    errors = json.loads((out / run / "checks/summary.json").read_text())["errors"]
    print(f"{run}: {made - start:.0f} CPU s in this process, and {time.process_time() - made:.0f} to verify")
    print({name: error["mae"] and round(error["mae"], 2) for name, error in errors.items()}, flush=True)
