"""Does DFT confirm the finds of the last screen? It takes the best that Quantum ESPRESSO can afford.

    hullward screen --elements Li N O F Na Mg Al S Cl K Ca Sc Rb Cs Ba Sr Y Br --site D=O,F,Cl,Br --out cheap
    python benchmarks/screen_dft.py [CRYSTALS=10] [ESTIMATED CORE SECONDS OF ONE STEP=60]

The list is printed before any DFT runs. A rerun goes on where the last one stopped.
"""

import itertools
import sys

from hullward.db import screens
from hullward.db.structures import load_structures
from hullward.flows.engines import EngineRequest
from hullward.flows.label import LabelMaker
from hullward.flows.screen import stages as screen_stages
from hullward.flows.validate import plan as validate_plan
from hullward.flows.validate import steps as validate_steps

count, limit = (int(word) for word in [*sys.argv[1:], *["10", "60"][len(sys.argv) - 1 :]])
screen, request = screens.find_screen(), EngineRequest("qe", "screening")
prototype = screens.screen_prototype(screen)
listed = {prototype.canonical(row["sites"]): row for row in screens.top_candidates(screen)}


def cost(form: dict) -> float:
    engine = validate_plan.for_verdicts(request).engine(form["elements"])
    return engine.static_cost(next(load_structures([form["structure"]])))


affordable = (form for form in screen_stages.for_dft(screen, request) if cost(form) <= limit)
chosen = list(itertools.islice(affordable, count))
for form in chosen:
    row = listed[tuple(form["sites"])]
    print(
        f"{row['rank']:>4} {prototype.formula(form['sites']):<12} {row['space_group']:<8} "
        f"{row['e_above_reference_hull']:+.3f}, about {cost(form):.0f} s a step"
        + ", excess anions"
        * row["excess_anions"],
        flush=True,
    )
for form in chosen:
    inputs = validate_plan.Inputs(prototype)
    inputs.add_form(form)
    (row,) = validate_steps.place(*validate_steps.relax_here(inputs, request, screen.reference, LabelMaker()))
    found = f"{row['e_above_hull']:+.3f}" if "e_above_hull" in row else row["failure"]
    print(f"DFT: {row['name']:<12} {found}, {row.get('steps')} steps, {row['seconds']:.0f} s", flush=True)
