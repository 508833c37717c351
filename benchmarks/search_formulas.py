"""How often `search` finds, from the formula alone, a crystal as low as the Materials Project's stable one.

    python benchmarks/search_formulas.py [--count 40] [--sources random]

The crystals are drawn from every second stable row of the table. The search was tuned on the other rows.
"""

import argparse
import time
import warnings

import pandas as pd
from public_data import DATA
from pymatgen.core import Structure

from hullward.flows.run import run_flow
from hullward.flows.search import SearchMaker
from hullward.schemas import Label
from hullward.screening.search.forms import SOURCES

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--count", type=int, default=40)
parser.add_argument("--sources", nargs="+", default=SOURCES)
given = parser.parse_args()
table = pd.read_csv(DATA / "materials-project/binaries-and-ternaries.csv.gz")
table = table[table.e_above_hull == 0].iloc[1::2]
unseen = table[~table.elements.str.contains("'(?:He|Ne|Ar|Kr|Xe)'")]
maker, hits, seconds = SearchMaker(max_atoms=20, sources=given.sources), [], []
for row in unseen.sample(40, random_state=2027)[: given.count].itertuples():
    with warnings.catch_warnings(action="ignore"):
        known = Structure.from_str(row.cif, "cif").to_ase_atoms()
    goal = maker.checked_engine(sorted(known.symbols.species())).run(known, "full").energy / len(known)
    start = time.process_time()
    best = run_flow(maker.make(row.pretty_formula)).rows()[0]
    seconds.append(time.process_time() - start)
    above = Label.objects.get(id=best["relaxation"]).energy / best["nsites"] - goal
    hits.append(above <= 0.003)
    print(
        f"{row.pretty_formula:14} {len(known):2} atoms {1000 * above:+7.1f} meV/atom {best['space_group']:9} "
        f"{seconds[-1]:4.0f} s, by {' '.join(best['found_by'])}",
        flush=True,
    )
print(f"{sum(hits)} of {len(hits)} within 3 meV/atom, at {sum(seconds) / len(seconds):.0f} CPU s each")
