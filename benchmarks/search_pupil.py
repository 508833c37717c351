"""What a search gains from teaching a moment tensor potential: the same seed and budget, with it and without.

python benchmarks/search_pupil.py [TARGET [MAX_ATOMS [ROUNDS]]]
"""

import sys
import time

import numpy as np

from hullward.engines import make_engine
from hullward.screening.search.loop import Search
from hullward.screening.search.relaxers import KernelRelaxer
from hullward.screening.search.target import Target

text, max_atoms, rounds = [*sys.argv[1:], *["Cu-Mg-Zn", 30, 3][len(sys.argv) - 1 :]]
target, relaxer = Target.parse(text, int(max_atoms)), KernelRelaxer(make_engine("foundation", []))
searches = [Search(target, teach=teach) for teach in (False, True)]
for search in searches:
    marks = [time.process_time()]
    for _ in range(int(rounds)):
        search.run_round(relaxer)
        marks.append(time.process_time())
    taught = f"with a pupil that errs by {search.pupil.error:.3f} eV/atom" if search.pupil else "without"
    print(f"{taught}: rounds of {np.diff(marks).round(1)} CPU s", flush=True)
gaps = [searches[1].floor(c) - searches[0].floor(c) for c in {*searches[0].forms, *searches[1].forms}]
print(f"With it, the lowest energies found differ by {1000 * np.mean(gaps):+.1f} meV/atom on average")
