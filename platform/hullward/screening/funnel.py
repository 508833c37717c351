"""From every filling of a prototype to a ranked list of crystals that may be stable."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from hullward.crystals.formulas import NOBLE_GASES
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import like_counted
from hullward.screening.known import undercuts
from hullward.screening.training import TrainingSet
from hullward.thermo.distances import ON_HULL, within

# How well even a DFT label places a crystal against the hull, in eV/atom: the scatter of the scale
# conversion, and the threshold of the paper's relaxations.
LABEL_ERROR = 0.01
SHORT_LIST = 20_000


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
    noble_gases: bool = False,
    max_hull: float = 0.0,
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
        noble_gases: Whether crystals that hold one are kept.
        max_hull: No crystal whose formation energy passes this can lie that near the hull.
    """
    prototype, ordered, inert = (
        training.prototype,
        spaces.all_different(axes),
        spaces.contains(axes, NOBLE_GASES),
    )
    counts = {"n_screened": ordered.sum(), "n_negative": (ordered & ~inert & (predicted < 0)).sum()}

    energies, labelled = predicted.copy(), np.zeros(predicted.shape, dtype=bool)
    for permutation in prototype.symmetry:
        flat = spaces.flat_indices(axes, training.sites[:, permutation])
        energies.flat[flat[flat >= 0]] = training.energies[flat >= 0]
        labelled.flat[flat[flat >= 0]] = True

    distinct = spaces.one_per_crystal(prototype, axes, energies)
    allowed = distinct if noble_gases else distinct & ~inert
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

    ranked, e_above_hull = listed & (e_form < max_hull), e_form - hull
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
    short_list: int = SHORT_LIST,
) -> tuple[np.ndarray, np.ndarray]:
    """The `top` crystals under the mask `among` that are likeliest to lie within `max_hull` of the hull.

    `rough_std` covers the whole space and picks a short list; `exact_std` is asked for its sites.
    Returns their flat indices, best first, and their uncertainties in eV/atom.
    """
    excess = funnel.e_above_hull - (funnel.max_hull + ON_HULL)

    def sigma(std: np.ndarray, labelled: np.ndarray, settled: np.ndarray) -> np.ndarray:
        # The reference's verdicts are certain. A tiny error orders them by distance.
        return np.where(settled, 1e-15, total_uncertainty(std, labelled, funnel.scale_error))

    rough_score = excess / sigma(rough_std, funnel.labelled, funnel.settled)
    short = spaces.lowest(rough_score, among, max(short_list, 2 * top))
    if not len(short):
        return short, np.empty(0)
    std = exact_std(spaces.fillings(funnel.axes, short))
    exact = sigma(std, funnel.labelled.flat[short], funnel.settled.flat[short])
    # By the standard score, as the probability itself rounds to 0 or 1 in the tails.
    best = (excess.flat[short] / exact).argsort(kind="stable")[:top]
    return short[best], exact[best]


def total_uncertainty(std: np.ndarray, labelled: np.ndarray, scale_error: float = 0.0) -> np.ndarray:
    """The standard deviation of a hull distance, from the model's and from whether a label replaces it."""
    return np.hypot(np.where(labelled, 0.0, std), math.hypot(LABEL_ERROR, scale_error))


def stable_probability(e_above_hull: float, uncertainty: float) -> float:
    """The chance of lying on or below the hull, for a normal error."""
    if not uncertainty:
        return float(within(e_above_hull))
    return math.erfc(e_above_hull / uncertainty / math.sqrt(2)) / 2
