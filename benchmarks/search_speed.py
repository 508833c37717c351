"""Random crystals of Mg8Ca4 relaxed per CPU second, beside PyXtal with ASE and the makers' calculator.

    python benchmarks/search_speed.py [PYTHON [jax|torch]]

PYTHON is the interpreter of an environment for `foundation_peer.py`. Both sides keep the symmetry and relax
every crystal to the end: nothing is given up early here.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from public_data import WEIGHTS

from hullward.crystals.random.filters import hard_radii
from hullward.engines import make_engine
from hullward.screening.search.relaxers import KernelRelaxer
from hullward.screening.search.starts import random_start, resized

relaxer, rng = KernelRelaxer(make_engine("foundation", [], files=WEIGHTS)), np.random.default_rng(0)
for count in 5, 300:  # The first loads the kernels.
    start = time.process_time()
    starts = [
        resized(random_start([20, 12], (4, 8), None, hard_radii(["Ca", "Mg"]), rng)) for _ in range(count)
    ]
    done = sum(end is not None for end in relaxer.relax(starts, lambda atoms: np.inf))
    rate = done / (time.process_time() - start)
print(f"hullward: {rate:.1f} per CPU second; {done} of {count} converged")
if sys.argv[1:]:
    backend = [*sys.argv, "jax"][2]
    command = [sys.argv[1], Path(__file__).with_name("foundation_peer.py"), "search", WEIGHTS, backend, "5"]
    seconds, steps = np.array(json.loads(subprocess.check_output(command, text=True).splitlines()[-1]))[1:].T
    print(f"peer, {backend}: {seconds.round(1)} CPU s for {steps} steps, after a first that is not counted")
    print(f"{rate * seconds.mean():.0f} times as many; {rate * np.median(seconds):.0f} by the peer's median")
