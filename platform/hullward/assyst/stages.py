"""The paper's stages that need no engine: random crystals, their filter, and perturbed copies of minima."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from ase import Atoms

from hullward.assyst.recipe import Made, Recipe
from hullward.engines import Task
from hullward.progress import progress

RELAXATIONS: tuple[Task, ...] = ("volume", "full")
PERTURBATIONS = ("rattle", "stretch")


def allowed(recipe: Recipe, made: Iterable[Made], rejected: Counter[str]) -> Iterator[Made]:
    """Those whose geometry passes the filters. The others are counted in `rejected`, by reason."""
    geometry = recipe.geometry
    for each in made:
        if fault := geometry.fault(each.atoms):
            rejected[fault] += 1
        else:
            yield each


def crystals(recipe: Recipe, rejected: Counter[str]) -> Iterator[Made]:
    """The recipe's random crystals."""
    seeds = progress(recipe.seeds(recipe.crystals), "Random crystals")
    return allowed(recipe, map(recipe.crystal, seeds), rejected)


def perturbed(recipe: Recipe, minima: Iterable[Atoms], step: str, rejected: Counter[str]) -> Iterator[Made]:
    """Copies by one of `PERTURBATIONS`. Each minimum has its id in `info["structure"]`."""
    geometry, perturbations, met = recipe.geometry, recipe.perturbations, Counter[str]()
    for atoms in minima:
        parent = atoms.info["structure"]
        # A minimum that was reached twice gets twice the copies, and no two are alike.
        met[parent] += 1
        rng = np.random.default_rng([recipe.seed, PERTURBATIONS.index(step), met[parent], int(parent, 16)])
        for copy in perturbations.of(atoms, step, geometry, rng, rejected):
            yield Made(copy, step, parent, {"seed": recipe.seed})
