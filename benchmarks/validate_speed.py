"""Elpasolites that `validate` relaxes per CPU second with the foundation potential, from formula to folder.

    python benchmarks/validate_speed.py [NUMBER]

It runs in a database of its own, on one core. The CPU time of mongod is not counted.
"""

import os
import sys
import tempfile
import time
import uuid

import numpy as np

os.environ |= {"HULLWARD_DATABASE": f"speed_{uuid.uuid4().hex}", "HULLWARD_CORES": "1"}

from hullward.db.connection import database
from hullward.engines import make_engine
from hullward.flows.run import run_flow
from hullward.flows.validate import ValidateMaker

METALS = [
    "Li",
    "Na",
    "K",
    "Rb",
    "Cs",
    "Mg",
    "Ca",
    "Sr",
    "Ba",
    "Al",
    "Ga",
    "In",
    "Tl",
    "Sn",
    "Pb",
    "Sb",
    "Bi",
    "Ag",
    "Sc",
    "Y",
]
ANIONS = ["F", "Cl", "Br", "I", "O", "S"]
rng, maker = np.random.default_rng(0), ValidateMaker(engine=make_engine("foundation", [], "screening"))
try:
    # The first run loads the kernels and the reference.
    for number in (20, int(sys.argv[1]) if sys.argv[1:] else 1000):
        fillings = [
            "-".join([*rng.choice(METALS, 3, replace=False), rng.choice(ANIONS)]) for _ in range(number)
        ]
        with tempfile.TemporaryDirectory() as out:
            start = time.process_time()
            done = run_flow(maker.make(fillings, out))
            seconds = time.process_time() - start
    print(
        f"{done.n_crystals} crystals, {done.n_failed} failed: {done.n_crystals / seconds:.0f} per CPU second"
    )
finally:
    database().client.drop_database(database().name)
