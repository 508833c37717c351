"""Verification error against engine calls: the active mode, the paper's recipe, and subsets of it.

    python benchmarks/assyst_modes.py [SERIES=SIZE,SIZE...]

Al–Mg at level 12, with a MEAM potential standing in for DFT. The series are

    active   the active mode, by its budget
    paper    the whole recipe, by its most atoms per cell
    subset   the recipe on so many random crystals
    labels   so many random labels of the largest subset, as if its relaxations had cost nothing
    weighted the same labels, with the weights that the active mode gives to low energies

All but `active` are fitted as in the paper, with no robust loss. Stored results are reused.
Each row is the mean over the seeds, which `seeds=1,2,3` sets.
"""

import sys

import numpy as np
from ase import Atoms
from ase.spacegroup import crystal
from public_data import MEAM

from hullward.assyst.recipe import Recipe
from hullward.db.assyst import weighted_labels
from hullward.db.datasets import dataset_members, freeze_dataset
from hullward.db.potentials import dataset_frames
from hullward.engines import make_engine
from hullward.flows.assyst import AssystMaker
from hullward.flows.mtp import MTPFitMaker
from hullward.flows.run import run_flow
from hullward.flows.verify import VerifyMaker

ELEMENTS, LEVEL, CUTOFF, MAX_ATOMS = ["Al", "Mg"], 12, 6.0, 8
QUANTITIES = ("energy", "volume", "bulk modulus", "curve", "point defect", "surface", "solution")
SERIES = "active=150,300,600 paper=2 subset=25,100 labels=300,1000 weighted=300,1000"

series = {
    name: list(map(int, sizes.split(",")))
    for name, sizes in (word.split("=") for word in sys.argv[1:] or SERIES.split())
}
seeds = series.pop("seeds", [1, 2, 3])
engine, coarse = (make_engine("lammps", ELEMENTS, preset, files=MEAM) for preset in ("accurate", "coarse"))
gamma_sites = [(0, 0, 0), (0.324, 0.324, 0.324), (0.358, 0.358, 0.039), (0.095, 0.095, 0.273)]
compounds = [
    crystal(["Mg", "Mg", "Mg", "Al"], gamma_sites, spacegroup=217, cellpar=10.55),
    crystal(["Mg", "Al"], [(0, 0, 0), (0, 0.5, 0.5)], spacegroup=221, cellpar=4.15),
    Atoms("MgAl", scaled_positions=[(0, 0, 0), (0.5, 0.5, 0.5)], cell=[3.4] * 3, pbc=True),
]
verifier = VerifyMaker(
    engine=engine,
    parts=["bulk", "curves", "defects", "surfaces", "sqs"],
    scope={"max_atoms": 33, "max_index": 2, "sqs_grid": 4},
)


def train(seed, budget=None, **settings):
    """A run of the active mode, or with no budget of the paper's recipe."""
    settings = {"level": LEVEL, "cutoff": CUTOFF, "max_atoms": MAX_ATOMS, "seed": seed} | settings
    if budget:
        maker = AssystMaker(engine=engine, settings=settings, budget={"labels": budget})
    else:
        maker = AssystMaker(engine=engine, mode="paper", settings=settings | {"robust": 0}, coarse=coarse)
    return run_flow(maker.make(ELEMENTS)).load()


def run(name, size, seed):
    """The model, and the calls that it took."""
    if name in ("labels", "weighted"):
        whole = train(seed, crystals=max(series["subset"])).dataset
        labels = np.random.default_rng(seed).permutation(np.repeat(*dataset_members(whole)))
        dataset = freeze_dataset("random labels", labels[:size].tolist())
        if name == "weighted":
            dataset = freeze_dataset("random labels", weighted_labels(list(dataset_frames(dataset))))
        recipe = Recipe.of(ELEMENTS, level=LEVEL, cutoff=CUTOFF, robust=0)
        return MTPFitMaker(**recipe.fit_settings).fit(dataset), size
    study = train(seed, **{{"active": "budget", "subset": "crystals", "paper": "max_atoms"}[name]: size})
    return study.model, study.spent.calls


def measure(name, size, seed):
    model, calls = run(name, size, seed)
    found = run_flow(verifier.make(model, ELEMENTS, compounds)).load().errors
    errors = [found[quantity].mae or np.inf for quantity in QUANTITIES]
    failed = sum(found[quantity].failed for quantity in QUANTITIES)
    return calls, *errors, failed, np.exp(np.log(errors).mean())


print("series", "size", "calls", *QUANTITIES, "failed", "geometric mean", "its range", sep=" | ")
for name, sizes in series.items():
    for size in sizes:
        rows = np.array([measure(name, size, seed) for seed in seeds])
        means, extent = rows.mean(axis=0), f"{rows[:, -1].min():.1f} to {rows[:, -1].max():.1f}"
        print(
            name, size, round(means[0]), *(f"{mean:.3g}" for mean in means[1:]), extent, sep=" | ", flush=True
        )
