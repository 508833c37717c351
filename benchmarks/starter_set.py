"""Choose, compute and write the bundled `starter` labels.

    python benchmarks/starter_set.py --list      # the formulas, in the order they were chosen
    python benchmarks/starter_set.py             # compute what is missing, and write the files
    python benchmarks/starter_set.py --stored    # write the files from what the database holds

The set starts with 50 crystals chosen for variety. Then come those of the present file, and those that the
database's campaigns have labelled, as far as --size.
"""

import argparse
import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np

from hullward.crystals import get_prototype

ELEMENTS = ["Li", "F", "Na", "Mg", "Al", "Cl", "K"]
# The share of crystals with each element on D. That site decides the energy most, so each element
# gets some; it also decides the cost, which is several times as high for K as for F.
SHARES = {"F": 11, "Cl": 6, "Li": 11, "Mg": 9, "Al": 9, "Na": 3, "K": 1}
# Elpasolite itself, and the three crystals of these elements that Faber et al. computed.
FIRST = ["AlNaK2F6", "AlClLi2Mg6", "FKNa2Mg6", "MgFK2Al6"]
# The first draws, kept as they were computed before the shares were cut to cost.
FIRST += ["LiNaMg2Cl6", "ClKAl2Li6", "LiMgF2Na6"]
PROTOTYPE = get_prototype("elpasolite")
FOLDER = Path(__file__).resolve().parents[1] / "platform/hullward/db/data"


def features(sites):
    """What a crystal teaches: each element on its site, alone and beside the element on D."""
    a, b, c, d = sites
    return [("AB", a), ("AB", b), ("C", c), ("AB", a, d), ("AB", b, d), ("C", c, d), ("ABC", a, b, c)]


def choose(size):
    """Each next crystal has the D that is furthest behind its share, and repeats the fewest features."""
    every = sorted({PROTOTYPE.canonical(sites) for sites in itertools.permutations(ELEMENTS, 4)})
    left = [every[index] for index in np.random.default_rng(0).permutation(len(every))]
    chosen = [PROTOTYPE.canonical(PROTOTYPE.assign(formula)) for formula in FIRST]
    while len(chosen) < size:
        seen = Counter(feature for sites in chosen for feature in features(sites))
        d = min(SHARES, key=lambda d: (sum(sites[3] == d for sites in chosen) + 0.5) / SHARES[d])
        open_ = [sites for sites in left if sites[3] == d and sites not in chosen]
        chosen.append(min(open_, key=lambda sites: sum(seen[f] * len(f) ** 2 for f in features(sites))))
    return chosen


def grown():
    from hullward.db import store
    from hullward.db.label_tables import read_labels
    from hullward.schemas import Task

    tasks = store.collection(Task).find({"kind": "label", "state": "done"}).sort("created")
    labelled = [tuple(task["item"].split("-")) for task in tasks]
    bundled = [sites for sites, _ in read_labels("starter", PROTOTYPE).rows]
    return [PROTOTYPE.canonical(s) for s in bundled + labelled if len(s) == 4 and set(s) <= set(ELEMENTS)]


def write(fillings, stored):
    from hullward.db.calculations import method_id
    from hullward.db.formations import find_formations, formation_of
    from hullward.db.structures import site_document
    from hullward.engines import make_engine
    from hullward.flows.run import run_flow
    from hullward.flows.validate import ValidateMaker
    from hullward.io.tables import write_table

    engine = make_engine("qe", ELEMENTS, "screening")
    if stored:
        labels = {
            s: formation_of(site_document(PROTOTYPE, s)["_id"], method_id(engine)).label for s in fillings
        }
        found = find_formations(labels.values())
        fillings = [sites for sites in fillings if labels[sites] in found]
    rows = run_flow(ValidateMaker(engine=engine).make(["-".join(sites) for sites in fillings])).rows()
    rows = sorted(
        (r for r in rows if "e_form" in r), key=lambda r: fillings.index(tuple(r[s] for s in "ABCD"))
    )
    write_table(FOLDER / "starter.csv", rows, ["A", "B", "C", "D", "e_form", "a", "x"])
    method = {
        "engine": engine.name,
        "program": "Quantum ESPRESSO 7.5",
        "pseudopotentials": "SSSP 1.1.2 PBE efficiency",
        "preset": "screening",
        "scale": engine.scale,
        "settings": engine.method,
        "columns": {
            "e_form": "eV/atom",
            "a": "cubic lattice constant, Å",
            "x": "distance from A to D, over a",
        },
    }
    (FOLDER / "starter.json").write_text(json.dumps(method, indent=2, ensure_ascii=False) + "\n", "utf-8")
    steps, starts = (np.array([row[key] for row in rows]) for key in ("steps", "starts"))
    print(f"{len(rows)} of {len(fillings)} crystals; {np.sum(starts > 1)} relaxed from both sides")
    print("On D:", dict(Counter(row["D"] for row in rows)))
    print(f"{steps.sum() / starts.sum():.1f} self-consistent calculations per relaxation")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--stored", action="store_true")
    arguments = parser.parse_args()
    fillings = list(dict.fromkeys([*choose(50), *grown()]))[: arguments.size]
    if arguments.list:
        print(*map(PROTOTYPE.formula, fillings))
    else:
        write(fillings, arguments.stored)
