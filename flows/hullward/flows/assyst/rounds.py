"""One round of the cheaper mode: refit, explore with the potential, and choose. Campaigns run it too."""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

from hullward.db import store
from hullward.db.assyst import Made, save_made
from hullward.db.datasets import freeze_dataset
from hullward.db.potentials import stored_potential
from hullward.db.structures import structure_id
from hullward.flows.assyst import exploration
from hullward.flows.assyst.limits import Probes, accepted
from hullward.flows.assyst.minima import low_lying
from hullward.flows.assyst.recipe import Recipe, Run
from hullward.flows.run import run_flow
from hullward.mtp import generate_basis
from hullward.schemas import Model, Origin

SELECTED = "selected"
_LOWEST_LEVEL = 6
_ATOMS_PER_COEFFICIENT = 2
_STEPS = 10  # of a round's fit, which starts from the last one
_LOW_SHARE = 1 / 3  # of a batch at most, for minima and their slabs
_POOL = (100, 3000)  # the fewest and the most crystals that a round explores


@dataclass(frozen=True)
class Planned:
    """`items` are the ids of the structures to label. `model` chose them, or is None before the first fit.

    `error` is that model's held-out MAE in eV/atom, and `rejected` counts the candidates that it left out.
    `room` is how many it might have chosen.
    """

    items: list[str]
    n_labels: int
    model: str | None = None
    level: int | None = None
    error: float | None = None
    candidates: int = 0
    rejected: dict[str, int] = field(default_factory=dict)
    room: int = 0


def plan_round(run: Run, number: int, taken: Collection[str], size: int, previous: str | None) -> Planned:
    """Choose up to `size` new structures, from what is labelled of those `taken`.

    The first are the dimers, and random crystals until a potential can be fitted. `previous` is the last
    round's model. With a `size` of 0, the fit is the final one, at the recipe's level.
    """
    recipe, probes = run.recipe, Probes(run, walled=True)
    probe_ids, limits = probes.save(), probes.limits()
    training = list(accepted(run, limits, sorted(set(taken) - set(probe_ids)), Counter()))
    level = affordable_level(recipe, training)
    first = [probe for probe in probe_ids if probe not in taken][:size]
    wanted, rng = size - len(first), np.random.default_rng([recipe.seed, number])
    # Repeats that no other round has, so that each explores new crystals.
    count = min(max(wanted if level is None else 3 * wanted // 2, _POOL[0]), max(_POOL[1], wanted))
    seeds = [s._replace(repeat=s.repeat + number * recipe.n_spg) for s in recipe.seeds(count, number)]
    if level is None:
        fresh = (c for c in exploration.first_batch(recipe, seeds, rng) if structure_id(c.atoms) not in taken)
        return Planned(first + _save(run, list(itertools.islice(fresh, wanted)), None), len(training))

    walls = [] if size else probes.wall_labels()
    dataset = freeze_dataset(f"{run.name} round", weighted_labels(training) + walls)
    if size:
        maker = recipe.fitter(level=level, steps=_STEPS * (1 if previous else 3))
        fit = maker.make(dataset, start=stored_potential(previous) if previous else None)
    else:
        level, fit = recipe.level, recipe.fitter().make(dataset)
    model = run_flow(fit)
    error = store.load(Model, model).errors.get("test", {}).get("energy_mae")
    if not wanted:
        return Planned(first, len(training), model, level, error)

    potential, rejected = stored_potential(model), Counter[str]()
    explored = exploration.explore(potential, recipe, seeds, limits, rng, rejected)
    pool = [c for key, c in {structure_id(c.atoms): c for c in explored}.items() if key not in taken]
    new = (c for c in low_lying(potential, recipe, training, pool, rng) if structure_id(c.atoms) not in taken)
    low = list(itertools.islice(new, round(_LOW_SHARE * wanted)))
    items = _save(run, low + exploration.choose(potential, training, pool, wanted - len(low)), model)
    return Planned(first + items, len(training), model, level, error, len(pool), dict(rejected), size)


def affordable_level(recipe: Recipe, training: Sequence[Atoms]) -> int | None:
    """The highest level that the labels can pin down; None if they are too few, or lack an element."""
    if {symbol for atoms in training for symbol in atoms.symbols.species()} != set(recipe.elements):
        return None
    n, atoms = len(recipe.elements), sum(map(len, training))

    def coefficients(level: int) -> int:
        basis = generate_basis(level)
        return len(basis) + n + n * n * basis.n_radial * recipe.radial_size

    levels = range(min(_LOWEST_LEVEL, recipe.level), recipe.level + 1, 2)
    return max(
        itertools.takewhile(lambda level: _ATOMS_PER_COEFFICIENT * coefficients(level) <= atoms, levels),
        default=None,
    )


def weighted_labels(training: Sequence[Atoms]) -> list[str]:
    """The ids of the labels, each as often as its weight."""
    repeats = exploration.weights(training) if training else []
    return [atoms.info["label"] for atoms, n in zip(training, repeats, strict=True) for _ in range(n)]


def _save(run: Run, chosen: Sequence[exploration.Candidate], model: str | None) -> list[str]:
    """Store the chosen with their ancestors, and with what the model expects of them."""
    save_made(run.id, (made for candidate in chosen for made in candidate.lineage()))
    notes = (
        Made(c.atoms, SELECTED, None, {"step_of": c.made.step, "model": model, "energy": c.energy})
        for c in chosen
    )
    return list(dict.fromkeys(save_made(run.id, notes)))


def selection_notes(run: Run, structures: Sequence[str]) -> dict[str, dict]:
    """By structure: the `step_of` the recipe that made it, the `model` that chose it, its `energy` (eV)."""
    query = {"run": run.id, "step": SELECTED}
    return {
        origin["structure"]: origin["details"]
        for batch in store.batches(structures)
        for origin in store.collection(Origin).find(
            {**query, "structure": {"$in": batch}}, sort=[("created", 1)]
        )
    }
