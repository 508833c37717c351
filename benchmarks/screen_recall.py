"""How many of a space's stable crystals the rounds find, and with what share of the relaxations.

    python benchmarks/screen_recall.py [SEED]

The seed draws 22 cations, which with five anions make 23,100 crystals. All are relaxed
and distorted first, so that the answer is known, and the rounds then look their outcomes up.
"""

import sys
from dataclasses import replace

import numpy as np

from hullward.crystals import get_prototype
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.first_geometry import first_geometry
from hullward.db.references import load_reference
from hullward.engines import make_engine
from hullward.flows.screen.stages import complete_reference
from hullward.flows.screen.steps import freeze_reference
from hullward.screening.distortions import lowest_forms, reach
from hullward.screening.rounds import Rounds
from hullward.screening.search.relaxers import KernelRelaxer
from hullward.screening.space import usual_elements
from hullward.thermo import bundled_reference, conversion
from hullward.thermo.mp_elements import MP_ELEMENTS

ANIONS = ["O", "F", "Cl", "Br", "I"]
prototype, hull, engine = get_prototype("elpasolite"), bundled_reference().hull, make_engine("foundation", [])
others = [
    symbol for symbol in usual_elements(hull.elements.intersection(engine.elements)) if symbol not in ANIONS
]
cations = (
    np.random.default_rng(int(sys.argv[1]) if sys.argv[1:] else 0).choice(others, 22, replace=False).tolist()
)
axes = [cations] * 3 + [ANIONS]
hull = load_reference(complete_reference(freeze_reference("mp-2019", []), [prototype.as_dict()], [axes])).hull
floor = hull.energies(prototype, axes)
wanted = spaces.one_per_crystal(prototype, axes, np.zeros(floor.shape))
flat = np.flatnonzero(wanted)
print(f"{len(flat):,} crystals of", *cations, flush=True)

relaxer = KernelRelaxer(replace(engine, max_force=0.02, max_stress=6e-4))
to_reference = conversion(engine.scale, hull.scale)


def distances(places: np.ndarray, ends: list) -> np.ndarray:
    def formation(atoms, energy):
        zero = sum(MP_ELEMENTS[symbol] for symbol in atoms.symbols)
        return (energy - zero) / len(atoms) + to_reference.of_structure(atoms)

    return np.array([formation(*end) if end else np.nan for end in ends]) - floor.flat[places]


fillings = spaces.fillings(axes, flat).tolist()
cubic = relaxer.relax([first_geometry(prototype, sites) for sites in fillings], lambda _: np.inf)
ideal, known = np.full(floor.shape, np.nan), np.zeros(floor.shape, bool)
ideal.flat[flat] = distances(flat, cubic)
known.flat[flat] = [hull.lookup(prototype.amounts(sites)) is not None for sites in fillings]
near, lowest = np.flatnonzero(ideal.flat[flat] <= reach(prototype)), ideal.copy()
lowest.flat[flat[near]] = distances(flat[near], lowest_forms(prototype, [cubic[i] for i in near], relaxer))
stable = ((lowest <= 0) & ~known).sum()
print(
    f"{len(near):,} are distorted, {known.sum()} are known, and {stable} new ones lie below the hull",
    flush=True,
)

for seed in range(3):
    rounds = Rounds(prototype, axes, floor, wanted, known, top=2500, seed=seed)
    for batch in rounds.batches():
        rounds.record(batch, ideal.flat[batch], lowest.flat[batch])
    early = (rounds.finds < len(flat) // 10).sum()
    print(
        f"Seed {seed}: {early / stable:.1%} found within 10% of the relaxations. The rounds end after "
        f"{len(rounds.tried) / len(flat):.1%}, with {len(rounds.finds) / stable:.1%}",
        flush=True,
    )
