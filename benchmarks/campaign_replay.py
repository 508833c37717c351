"""A campaign on the paper's complete III–VI set, whose table stands in for DFT, beside the paper's way.

    python benchmarks/campaign_replay.py [--labels 300] [--batch 20] [--seeds 3]

The measure is how many of the 100 crystals nearest the hull have been labelled. The paper's way is
random labels, one fit of its model, then labels for the best predictions; it gets the best split of
each budget, chosen in hindsight from the mean of three seeds.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

from hullward.crystals import get_prototype
from hullward.db import server
from hullward.db.connection import close_database, database
from hullward.db.label_tables import read_labels
from hullward.flows.campaigns import control, tick
from hullward.surrogate import SiteKRR
from hullward.thermo import bundled_reference, conversion

parser = argparse.ArgumentParser()
for option, default in (("--labels", 300), ("--batch", 20), ("--seeds", 3)):
    parser.add_argument(option, type=int, default=default)
given = parser.parse_args()
prototype, lowest = get_prototype("elpasolite"), {}
for sites, energy in sorted(read_labels("faber2016-iii-vi", prototype).rows, key=lambda row: -row[1]):
    lowest[prototype.canonical(sites)] = energy
X, y = np.array(list(lowest)), np.array(list(lowest.values()))
hull, to_mp = bundled_reference().hull, conversion("pbe", "mp-2019")
offset = np.array(
    [to_mp.of_sites(prototype, s) - hull.decompose(prototype.amounts(s)).energy for s in lowest]
)
nearest = np.zeros(len(y), dtype=bool)
nearest[(y + offset).argsort()[:100]] = True
print(
    f"{len(y):,} crystals; the nearest 100 lie within {(y + offset)[nearest].max():.3f} eV/atom of the hull"
)

orders = {}
for size in (25, 50, 100, 150, 200, 300, 400, 600):
    for seed in range(3):
        first, rest = np.split(np.random.default_rng(seed).permutation(len(y)), [size])
        model = SiteKRR(symmetric=False, extrapolate=True, validate=False).fit(X[first], y[first])
        order = np.concatenate([first, rest[(model.predict(X[rest]) + offset[rest]).argsort()]])
        orders.setdefault(size, []).append(nearest[order].cumsum())
paper = np.max([np.mean(found, axis=0) for found in orders.values()], axis=0)


def campaign(seed):
    """The finds after each label."""
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HULLWARD_HOME=home, HULLWARD_URI="")
        Path(home, "replay.toml").write_text(
            f'name = "replay"\nseed = {seed}\nelements = "{" ".join(sorted(set(X.ravel())))}"\n'
            f'[screen]\nreplay = "faber2016-iii-vi"\nmax_hull = {(y + offset)[nearest].max():.1f}\n'
            f"[budget]\nlabels = {given.labels}\nbatch = {given.batch}\n"
        )
        try:
            tick.run(control.init(Path(home, "replay.toml")), interval=0.1, workers=1)
            items = [item for record in database().rounds.find().sort("number") for item in record["items"]]
        finally:
            close_database()
            server.stop(Path(home).resolve())
    wanted = {"-".join(sites) for sites in X[nearest]}
    return np.cumsum([item in wanted for item in items] + [0] * (given.labels - len(items)))


finds = np.array([campaign(seed) for seed in range(given.seeds)])
print("labels  campaign  (least, most)  paper's way  labels that it needs for as many")
for spent in range(given.batch, given.labels + 1, given.batch):
    found = finds[:, spent - 1]
    print(
        f"{spent:>6}  {found.mean():>8.0f}  {found.min():>6} {found.max():>6}  {paper[spent - 1]:>11.0f}  "
        f"{paper.searchsorted(found.mean()) + 1:>6}"
    )
