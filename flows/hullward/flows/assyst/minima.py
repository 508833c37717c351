"""The labels that no grade asks for: the potential's own ground states, and slabs cut from them.

They lie inside the training range, so selection passes them over. But they are what a potential is used on,
and a few meV/atom decide between them.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from ase import Atoms

from hullward import mtp
from hullward.crystals import cells
from hullward.crystals.random.perturbations import cleaved
from hullward.flows.assyst.exploration import WINDOWS, Candidate, predict
from hullward.flows.assyst.recipe import Recipe
from hullward.flows.verify.heights import EnergyHull, formula_of

_SAME_VOLUME = 0.04
_CLEAVED_BELOW = 0.05  # eV/atom above the hull
_SLABS, _DRAWS = 2, 8


def low_lying(
    potential: mtp.Potential,
    recipe: Recipe,
    training: Sequence[Atoms],
    pool: Sequence[Candidate],
    rng: np.random.Generator,
) -> Iterator[Candidate]:
    """The pool's minima near the hull that have no label yet, lowest first, each followed by its slabs."""
    hull, geometry = EnergyHull(training), recipe.geometry
    known = {_kind(_ideal(atoms)) for atoms in training if hull.height(atoms) <= WINDOWS[0]}
    heights = {c: hull.height(c.atoms, c.energy) for c in pool if c.made.step == "full"}
    for found in sorted((c for c in heights if heights[c] <= WINDOWS[0]), key=heights.__getitem__):
        crystal = _ideal(found.atoms)
        if _kind(crystal) in known or geometry.fault(crystal):
            continue
        known.add(_kind(crystal))
        minimum = found.child(crystal, "minimum")
        predict(potential, [minimum])
        yield minimum
        if heights[found] <= _CLEAVED_BELOW:
            drawn = (cleaved(crystal, recipe.max_atoms, rng) for _ in range(_DRAWS))
            slabs = [minimum.child(slab, "slab") for slab in drawn if not geometry.fault(slab)]
            predict(potential, slabs)
            yield from sorted(slabs, key=lambda c: hull.height(c.atoms, c.energy))[:_SLABS]


def _ideal(atoms: Atoms) -> Atoms:
    return cells.primitive(atoms, cells.LOOSE)


def _kind(crystal: Atoms) -> tuple[str, int, int, int]:
    volume = math.log(crystal.get_volume() / len(crystal)) / _SAME_VOLUME
    return formula_of(crystal), len(crystal), cells.symmetry(crystal).number, round(volume)
