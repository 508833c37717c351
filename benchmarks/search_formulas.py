"""How often `search` finds, from the formula alone, a crystal as low as the Materials Project's stable one.

    python benchmarks/search_formulas.py           # with default options, through flow and database
    python benchmarks/search_formulas.py random    # with random crystals as the only source

The 40 crystals are drawn from every second stable row of the table. The search was tuned on the other rows.
With `random` a search is cut short once it has succeeded, so its times are not those of a whole search.
"""

import sys
import time
import warnings

import pandas as pd
from public_data import DATA
from pymatgen.core import Structure

from hullward.engines import make_engine
from hullward.flows.run import run_flow
from hullward.flows.search import SearchMaker
from hullward.schemas import Label
from hullward.screening.search.loop import Search
from hullward.screening.search.relaxers import KernelRelaxer
from hullward.screening.search.target import Target

MARGIN = 0.003  # eV/atom


def by_default(formula, goal):
    best = run_flow(SearchMaker(max_atoms=20).make(formula)).rows()[0]
    return Label.objects.get(id=best["relaxation"]).energy / best["nsites"]


def by_random_crystals(formula, goal):
    search, lowest = Search(Target.parse(formula, 20), sources=["random"]), float("inf")
    while lowest > goal + MARGIN and search.relaxed < search.usual_budget and not search.settled():
        search.run_round(KernelRelaxer(engine))
        lowest = min((form.energy for form in search.lowest()), default=lowest)
    return lowest


table = pd.read_csv(DATA / "materials-project/binaries-and-ternaries.csv.gz")
table = table[table.e_above_hull == 0].iloc[1::2]
unseen = table[~table.elements.str.contains("'(?:He|Ne|Ar|Kr|Xe)'")]
engine, hits, seconds = make_engine("foundation", []), [], []
for row in unseen.sample(40, random_state=2027).itertuples():
    with warnings.catch_warnings(action="ignore"):
        known = Structure.from_str(row.cif, "cif").to_ase_atoms()
    goal, start = engine.run(known, "full").energy / len(known), time.process_time()
    above = (by_random_crystals if sys.argv[1:] == ["random"] else by_default)(
        row.pretty_formula, goal
    ) - goal
    seconds.append(time.process_time() - start)
    hits.append(above <= MARGIN)
    print(f"{row.pretty_formula:14} {len(known):2} atoms {1000 * above:+7.1f} meV/atom {seconds[-1]:4.0f} s")
print(f"{sum(hits)} of {len(hits)} within 3 meV/atom, at {sum(seconds) / len(seconds):.0f} CPU s each")
