"""`hullward search` with no options on the ASSYST paper's systems, on Al–Li, and on three double perovskites.

python benchmarks/search_systems.py OUT [TARGET...]
"""

import sys
import time
from pathlib import Path

from public_data import hullward

TARGETS = "Na3AlF6", "Ca2HoSbO6", "Cs2NaInCl6", "Al-Li", "Mg-Ca", "Al-Mg", "Al-Ca", "Mg-Al-Ca"

for target in sys.argv[2:] or TARGETS:
    start = time.process_time()
    hullward("search", target, "--out", Path(sys.argv[1], target))
    print(f"{target}: {time.process_time() - start:.0f} CPU s\n", flush=True)
