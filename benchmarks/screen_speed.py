"""The screen beside a plain scikit-learn and pymatgen script, in one run.

    python benchmarks/screen_speed.py

The script's predictions and hulls are timed on a random sample and scaled to the whole.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
from screen_peer import PeerModel, hull_of_system, index_phases, timed

from hullward.crystals import get_prototype
from hullward.crystals.formulas import NOBLE_GASES, parse_formula
from hullward.crystals.prototypes import spaces
from hullward.db import server
from hullward.db.label_tables import read_labels
from hullward.surrogate import SiteKRR
from hullward.thermo import bundled_reference, hull_energies

SIGMA, LAM = 15.0, 1e-3
CRYSTALS, SYSTEMS = 20_000, 1000

warnings.filterwarnings("ignore", "No Pauling")
rng = np.random.default_rng(0)
rows = read_labels("faber2016", get_prototype("elpasolite")).rows
X, y = np.array([sites for sites, _ in rows]), np.array([energy for _, energy in rows])

model = SiteKRR(symmetric=False, sigma=SIGMA, lam=LAM, validate=False).fit(X, y)
elements = model.elements_
axes = [elements] * 4
different = spaces.all_different(axes)
predicted, ours = min((timed(model.predict_all, elements) for _ in range(3)), key=lambda run: run[1])
peer_model, peer_fit = timed(PeerModel, X, y, SIGMA, LAM)
sample = rng.choice(np.flatnonzero(different), CRYSTALS, replace=False)
expected, seconds = timed(peer_model.predict, spaces.fillings(axes, sample))
peer_predict = seconds * different.sum() / CRYSTALS
miss = np.abs(predicted.flat[sample] - expected).max()
print(
    f"predict_all    {ours:6.3f} s, KernelRidge {peer_predict:4.0f} s: {peer_predict / ours:,.0f} times; "
    f"differ by {miss:.0e}"
)

phases = {f: e for f, e in bundled_reference().phases.items() if set(parse_formula(f)) <= set(elements)}
hull, ours = min((timed(hull_energies, phases, elements=elements) for _ in range(3)), key=lambda run: run[1])
by_system, peer_parse = timed(index_phases, phases)


def peer_hull(systems):
    """Seconds for all these lists of crystals, from a sample, and the largest difference from our hull."""
    seconds, miss = peer_parse, 0.0
    for index in rng.choice(len(systems), SYSTEMS, replace=False):
        crystals = list(systems[index])
        energies, spent = timed(hull_of_system, by_system, crystals)
        seconds += spent * len(systems) / SYSTEMS
        miss = max(miss, np.abs(hull.flat[spaces.flat_indices(axes, np.array(crystals))] - energies).max())
    return seconds, miss


seconds, miss = peer_hull([itertools.permutations(system) for system in itertools.combinations(elements, 4)])
print(
    f"hull_energies  {ours:6.3f} s, PhaseDiagram {seconds:4.0f} s: {seconds / ours:,.0f} times; "
    f"differ by {miss:.0e}"
)

# The script builds only the hulls that the paper's funnel needs, and neither tunes, stores nor draws.
negative = defaultdict(list)
for crystal in spaces.fillings(
    axes, np.flatnonzero(different & ~spaces.contains(axes, NOBLE_GASES) & (predicted < 0))
).tolist():
    negative[frozenset(crystal)].append(tuple(crystal))
peer_hulls = peer_hull(list(negative.values()))[0]
script = peer_fit + peer_predict + peer_hulls
print(
    f"plain script   {script:.0f} s: fit {peer_fit:.0f}, predictions {peer_predict:.0f}, "
    f"hulls {peer_hulls:.0f}"
)

with tempfile.TemporaryDirectory() as folder:

    def hullward(*arguments):
        """Seconds, and the peak resident GB of the command itself."""
        command = [Path(sys.executable).with_name("hullward"), *arguments]
        private = {**os.environ, "HULLWARD_HOME": folder, "HULLWARD_URI": ""}
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, env=private, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
        assert process.returncode == 0, command
        return time.perf_counter() - start, peak / 1e9

    screen = ("screen", "--labels", "faber2016", "--model", "krr", "--out", folder)
    try:
        (first, memory), (again, _) = hullward(*screen), hullward(*screen)
        mongod = server.find(Path(folder).resolve()).process.memory_info().rss / 1e9
    finally:
        hullward("db", "stop")
    print(
        f"whole command  {first:.1f} s from an empty database: {script / first:.1f} times; "
        f"repeated {again:.1f} s"
    )
    print(f"memory         {memory:.2f} GB, and mongod {mongod:.2f} GB")
    print(f"--help         {min(hullward('--help')[0] for _ in range(3)):.2f} s")
    print(f"n_negative     {json.loads(Path(folder, 'summary.json').read_text())['n_negative']:,}")
