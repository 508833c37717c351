"""One round of the active mode: which structures are worth a label, and how much each weighs in the fit."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms

from hullward import mtp
from hullward.assyst.exploration import Candidate, explore, first_batch, predict
from hullward.assyst.limits import Probes
from hullward.assyst.recipe import Recipe
from hullward.crystals.random.filters import LabelFilter
from hullward.crystals.random.generation import Seed
from hullward.crystals.random.perturbations import cleaved
from hullward.crystals.symmetry import LOOSE, primitive, symmetry
from hullward.settings import load_settings
from hullward.thermo.entries import formula_of
from hullward.thermo.hull import Hull

# Heights above the hull in eV/atom, and the weight in the fit of a label below each. The paper's recipe
# meets low minima many times over. Selection labels each once, so the weight has to stand for the repeats.
WINDOWS = (0.1, 0.4, np.inf)
WEIGHTS = (16, 4, 1)

CALLS_PER_ELEMENT = 1000  # the default budget

_BATCH_PER_ELEMENT = 25
_POOL = (100, 3000)  # the fewest and the most crystals that a round explores
_LOWEST_LEVEL = 6
_ATOMS_PER_COEFFICIENT = 2
_LOW_SHARE = 1 / 3  # of a batch at most, for minima and their slabs
_SAME_VOLUME = 0.04
_CLEAVED_BELOW = 0.05  # eV/atom above the hull
_SLABS, _DRAWS = 2, 8


def first_batches(recipe: Recipe) -> tuple[int, int]:
    """The size of the first round, which holds the dimers too, and the least size of any other."""
    least = _BATCH_PER_ELEMENT * len(recipe.elements)
    return least + len(Probes(recipe, walled=True).made), least


def least_budget(recipe: Recipe) -> int:
    """The calculations that the dimers and enough crystals for a first fit take."""
    return _BATCH_PER_ELEMENT * len(recipe.elements) + len(Probes(recipe).made)


def affordable_level(recipe: Recipe, training: Sequence[Atoms]) -> int | None:
    """The highest level that the labels can pin down; None if they are too few, or lack an element."""
    if {symbol for atoms in training for symbol in atoms.symbols.species()} != set(recipe.elements):
        return None
    n, atoms = len(recipe.elements), sum(map(len, training))

    def coefficients(level: int) -> int:
        basis = mtp.generate_basis(level)
        return len(basis) + n + n * n * basis.n_radial * recipe.radial_size

    levels = range(min(_LOWEST_LEVEL, recipe.level), recipe.level + 1, 2)
    return max(
        itertools.takewhile(lambda level: _ATOMS_PER_COEFFICIENT * coefficients(level) <= atoms, levels),
        default=None,
    )


@dataclass
class Selection:
    """Chooses structures whose ids, by `identify`, are not `taken`. Each `turn` explores other crystals.

    Afterwards `candidates` is how many it chose among, and `rejected` counts those that it dropped.
    """

    recipe: Recipe
    turn: int
    taken: Collection[str]
    identify: Callable[[Atoms], str]
    candidates: int = 0
    rejected: Counter[str] = field(default_factory=Counter)

    def random(self, size: int) -> list[Candidate]:
        """Perturbed random crystals, for as long as no potential can be fitted."""
        rng = np.random.default_rng([self.recipe.seed, self.turn])
        drawn = first_batch(self.recipe, self._seeds(size, size), rng)
        return list(itertools.islice(filter(self._is_new, drawn), size))

    def guided(
        self, size: int, potential: mtp.Potential, training: Sequence[Atoms], limits: LabelFilter
    ) -> list[Candidate]:
        """New minima and their slabs, then what extends the range of the potential's `training` set most."""
        rng, seeds = np.random.default_rng([self.recipe.seed, self.turn]), self._seeds(size, 3 * size // 2)
        explored = explore(potential, self.recipe, seeds, limits, rng, self.rejected)
        pool = [
            c for key, c in {self.identify(c.atoms): c for c in explored}.items() if key not in self.taken
        ]
        self.candidates = len(pool)
        minima = filter(self._is_new, low_lying(potential, self.recipe, training, pool, rng))
        low = list(itertools.islice(minima, round(_LOW_SHARE * size)))
        return low + choose(potential, training, pool, size - len(low))

    def _is_new(self, candidate: Candidate) -> bool:
        return self.identify(candidate.atoms) not in self.taken

    def _seeds(self, size: int, wanted: int) -> list[Seed]:
        count, recipe = min(max(wanted, _POOL[0]), max(_POOL[1], size)), self.recipe
        # Repeats that no other round has.
        return [
            s._replace(repeat=s.repeat + self.turn * recipe.n_spg) for s in recipe.seeds(count, self.turn)
        ]


def weights(training: Sequence[Atoms]) -> list[int]:
    """How often each label counts in the fit."""
    hull = Hull.of_frames(training)
    return [WEIGHTS[int(np.searchsorted(WINDOWS, hull.e_above_hull(atoms)))] for atoms in training]


def _regions(height: float, stress: Any) -> tuple[bool, ...]:
    """Whether a structure is near the hull, not far above it, pulled apart, and anywhere."""
    return height <= WINDOWS[0], height <= WINDOWS[1], height > WINDOWS[0] and stress[:3].sum() > 0, True


def choose(
    potential: mtp.Potential, training: Sequence[Atoms], pool: Sequence[Candidate], size: int
) -> list[Candidate]:
    """Up to `size` candidates that extend the training range, shared evenly among four regions.

    Against the whole training set only squeezed structures have high grades, so neither minima nor open
    structures would be labelled. The candidates of a region are graded against its own labels alone.
    """
    hull, cores = Hull.of_frames(training), load_settings().cores
    known = np.array([_regions(hull.e_above_hull(atoms), atoms.calc.results["stress"]) for atoms in training])
    regions = {c: _regions(hull.e_above_hull(c.atoms, c.energy), c.stress) for c in pool}
    chosen: dict[Candidate, float] = {}
    for region, members in enumerate(known.T):
        share = (size - len(chosen)) // (known.shape[1] - region)
        inside = [c for c in pool if regions[c][region] and c not in chosen]
        labelled = [*itertools.compress(training, members), *(c.atoms for c in chosen if regions[c][region])]
        if share and inside and labelled:
            graded = mtp.with_active_set(potential, labelled, threads=cores)
            picks = mtp.select(graded, [candidate.atoms for candidate in inside], share, threads=cores)
            chosen |= {inside[pick]: rank / share for rank, pick in enumerate(picks)}
    # By need within each region, so that any first few are a fair batch.
    return sorted(chosen, key=chosen.__getitem__)


def low_lying(
    potential: mtp.Potential,
    recipe: Recipe,
    training: Sequence[Atoms],
    pool: Sequence[Candidate],
    rng: np.random.Generator,
) -> Iterator[Candidate]:
    """The pool's minima near the hull that have no label yet, lowest first, each followed by its slabs.

    They lie inside the training range, so selection by grade passes them over. But they are what a potential
    is used on, and a few meV/atom decide between them.
    """
    hull, geometry = Hull.of_frames(training), recipe.geometry
    known = {_kind(_ideal(atoms)) for atoms in training if hull.e_above_hull(atoms) <= WINDOWS[0]}
    heights = {c: hull.e_above_hull(c.atoms, c.energy) for c in pool if c.made.step == "full"}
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
            yield from sorted(slabs, key=lambda c: hull.e_above_hull(c.atoms, c.energy))[:_SLABS]


def _ideal(atoms: Atoms) -> Atoms:
    return primitive(atoms, LOOSE)


def _kind(crystal: Atoms) -> tuple[str, int, int, int]:
    volume = math.log(crystal.get_volume() / len(crystal)) / _SAME_VOLUME
    return formula_of(crystal), len(crystal), symmetry(crystal).number, round(volume)
