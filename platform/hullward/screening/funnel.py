"""From every filling of a prototype to a ranked list of crystals that may be stable."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hullward.crystals.formulas import NOBLE_GASES
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype, like_counted
from hullward.screening.chances import stable_probability
from hullward.screening.known import undercuts
from hullward.screening.oxidation import lptos
from hullward.screening.training import TrainingSet
from hullward.thermo.distances import ON_HULL, within

# How well even a DFT label places a crystal against the hull, in eV/atom: the scatter of the scale
# conversion, and the threshold of the paper's relaxations.
LABEL_ERROR = 0.01
SHORT_LIST = 20_000


class Filters(NamedTuple):
    """Which fillings a screen lists.

    Attributes:
        noble_gases: Also those that hold one.
        repeats: Also those that have one element on two sites.
        new: Only those whose composition the reference lacks.
        neutral: Only those that common oxidation states can make neutral.
    """

    noble_gases: bool = False
    repeats: bool = False
    new: bool = False
    neutral: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Filters":
        return cls(*(bool(settings.get(name)) for name in cls._fields))

    def allow(self, prototype: Prototype, axes: spaces.Axes) -> np.ndarray:
        """True at the fillings that pass the filters on noble gases and on charge."""
        allowed = ~spaces.contains(axes, () if self.noble_gases else NOBLE_GASES)
        return allowed & (lptos(prototype, axes) == 0) if self.neutral else allowed


_USUAL = Filters()


@dataclass(frozen=True)
class Funnel:
    """What the filters made of a search space. Arrays have one axis per site, and energies are in eV/atom.

    Attributes:
        e_form_labels: The label, or else the prediction, on the labels' scale.
        shift: Takes that to the reference's scale.
        e_above_hull: From the reference's own energy where `settled`, and otherwise from ours.
        settled: The reference holds the composition, and no label undercuts it.
        ranked: One filling of each crystal to list.
        uncompared: The same of those with no comparable reference.
        untried: The same of those that neither a label nor the reference covers, however high they lie.
    """

    axes: spaces.Axes
    counts: dict[str, int]
    e_form_labels: np.ndarray
    shift: np.ndarray
    e_above_hull: np.ndarray
    labelled: np.ndarray
    settled: np.ndarray
    ranked: np.ndarray
    uncompared: np.ndarray
    untried: np.ndarray
    max_hull: float
    scale_error: float


def run_funnel(
    training: TrainingSet,
    axes: spaces.Axes,
    predicted: np.ndarray,
    shift: np.ndarray,
    hull: np.ndarray,
    known: tuple[np.ndarray, np.ndarray],
    covered: Collection[str],
    filters: Filters = _USUAL,
    max_hull: float = 0.0,
    wanted: np.ndarray | bool = True,
) -> Funnel:
    """Apply the filters, and count what passes each.

    Args:
        training: Its labels take the place of the predictions.
        axes: The elements on each site.
        predicted: Formation energies on the labels' scale, in eV/atom, with one axis per site.
        shift: Takes them to the reference's scale; NaN where nothing does.
        hull: The energy of the reference's hull.
        known: The reference's own members of the prototype, as `known_members` gives them.
        covered: The elements of which the reference holds a compound.
        max_hull: No crystal whose formation energy passes this can lie that near the hull.
        wanted: A further mask on the fillings.
    """
    prototype, ordered, inert = (
        training.prototype,
        spaces.all_different(axes, filters.repeats),
        spaces.contains(axes, NOBLE_GASES),
    )
    counts = {"n_screened": ordered.sum(), "n_negative": (ordered & ~inert & (predicted < 0)).sum()}

    energies, labelled = predicted.copy(), np.zeros(predicted.shape, dtype=bool)
    for permutation in prototype.symmetry:
        flat = spaces.flat_indices(axes, training.sites[:, permutation])
        energies.flat[flat[flat >= 0]] = training.energies[flat >= 0]
        labelled.flat[flat[flat >= 0]] = True

    distinct = spaces.one_per_crystal(prototype, axes, energies, filters.repeats)
    allowed = distinct & filters.allow(prototype, axes) & wanted
    e_form = energies + shift
    e_form[spaces.contains(axes, {s for axis in axes for s in axis} - set(covered))] = np.nan
    compared = allowed & ~np.isnan(e_form)

    # A known composition is listed once, as the lowest of its fillings, unless a label undercuts the entry.
    flat = np.stack([spaces.flat_indices(axes, known[0][:, p]) for p in like_counted(prototype.counts)], 1)
    present = (flat >= 0) & compared.flat[flat]
    lower = present & undercuts(e_form.flat[flat], labelled.flat[flat], known[1][:, None])
    standing = present.any(axis=1) & ~lower.any(axis=1)
    lowest = flat[np.arange(len(flat)), np.where(present, e_form.flat[flat], np.inf).argmin(axis=1)]
    new, settled = compared.copy(), np.zeros(predicted.shape, dtype=bool)
    new.flat[flat[present]] = False
    settled.flat[lowest[standing]] = True
    e_form.flat[lowest[standing]] = known[1][standing]
    listed = new | settled
    listed.flat[flat[lower]] = True

    ranked, e_above_hull = (new if filters.new else listed) & (e_form < max_hull), e_form - hull
    counts |= {
        "n_distinct": distinct.sum(),
        "n_allowed": allowed.sum(),
        "n_no_reference": (allowed & ~compared).sum(),
        "n_bound": ranked.sum(),
        "n_below_hull": (new & (e_above_hull < -ON_HULL)).sum(),
        "n_known": present.any(axis=1).sum(),
        "n_known_stable": (present & listed.flat[flat] & within(e_above_hull.flat[flat])).any(axis=1).sum(),
    }
    return Funnel(
        axes=axes,
        counts={name: int(count) for name, count in counts.items()},
        e_form_labels=energies,
        shift=shift,
        e_above_hull=e_above_hull,
        labelled=labelled,
        settled=settled,
        ranked=ranked,
        uncompared=allowed & ~compared,
        untried=new & ~labelled,
        max_hull=max_hull,
        scale_error=training.scale_error,
    )


def rank_by_probability(
    funnel: Funnel,
    among: np.ndarray,
    top: int,
    rough_std: np.ndarray,
    exact_std: Callable[[np.ndarray], np.ndarray],
    prior: np.ndarray | None = None,
    short_list: int = SHORT_LIST,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The `top` crystals under the mask `among` that are likeliest to lie within `max_hull` of the hull.

    `rough_std` covers the whole space and picks a short list; `exact_std` is asked for its sites.
    Returns their flat indices, best first, their errors in eV/atom, and their chances under the `prior`.
    """
    excess = funnel.e_above_hull - (funnel.max_hull + ON_HULL)

    def sigma(std: np.ndarray, labelled: np.ndarray, settled: np.ndarray) -> np.ndarray:
        # The reference's verdicts are certain. A tiny error orders them by distance.
        return np.where(settled, 1e-15, total_uncertainty(std, labelled, funnel.scale_error))

    rough_score = excess / sigma(rough_std, funnel.labelled, funnel.settled)
    short = spaces.lowest(rough_score, among, max(short_list, 2 * top))
    if not len(short):
        return short, np.empty(0), np.empty(0)
    std = exact_std(spaces.fillings(funnel.axes, short))
    exact = sigma(std, funnel.labelled.flat[short], funnel.settled.flat[short])
    distances, certain = funnel.e_above_hull.flat[short], funnel.settled.flat[short]
    chances = stable_probability(distances, np.maximum(exact, LABEL_ERROR), prior, funnel.max_hull)
    chances[certain] = within(distances[certain], funnel.max_hull)
    best = np.lexsort((distances, -chances))[:top]
    return short[best], exact[best], chances[best]


def total_uncertainty(std: np.ndarray, labelled: np.ndarray, scale_error: float = 0.0) -> np.ndarray:
    """The standard deviation of a hull distance, from the model's and from whether a label replaces it."""
    return np.hypot(np.where(labelled, 0.0, std), math.hypot(LABEL_ERROR, scale_error))
