"""From every filling of a prototype to a ranked list of crystals that may be stable."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from hullward.crystals.formulas import NOBLE_GASES
from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype

# How well even a DFT label places a crystal against the hull, in eV/atom: the scatter of the scale
# conversion, and the threshold of the paper's relaxations.
LABEL_ERROR = 0.01
SHORT_LIST = 20_000


@dataclass(frozen=True)
class Funnel:
    """Arrays have one axis per site, and energies are in eV/atom."""

    axes: spaces.Axes
    counts: dict[str, int]
    e_form_labels: np.ndarray
    shift: np.ndarray
    e_above_hull: np.ndarray
    labelled: np.ndarray
    # One filling per crystal: those to rank, and those with nothing to be ranked against.
    ranked: np.ndarray
    uncompared: np.ndarray
    max_hull: float


def run_funnel(
    prototype: Prototype,
    axes: spaces.Axes,
    predicted: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray],
    shift: np.ndarray,
    hull: np.ndarray,
    covered: Collection[str],
    noble_gases: bool = False,
    max_hull: float = 0.0,
) -> Funnel:
    """Apply the filters, and count what passes each.

    `predicted` is on the labels' scale, and gives way to `labels` (sites, energies) where there is
    one. `shift` takes it to the scale of `hull`, whose phases hold the elements `covered`.
    No crystal whose formation energy passes `max_hull` can lie that near the hull.
    """
    ordered = spaces.all_different(axes)
    inert = spaces.contains(axes, NOBLE_GASES)
    counts = {"n_screened": ordered.sum(), "n_negative": (ordered & ~inert & (predicted < 0)).sum()}

    energies, labelled = predicted.copy(), np.zeros(predicted.shape, dtype=bool)
    for permutation in prototype.symmetry:
        flat = spaces.flat_indices(axes, labels[0][:, permutation])
        energies.flat[flat[flat >= 0]] = labels[1][flat >= 0]
        labelled.flat[flat[flat >= 0]] = True

    distinct = spaces.one_per_crystal(prototype, axes, energies)
    allowed = distinct if noble_gases else distinct & ~inert
    e_form = energies + shift
    e_above_hull = e_form - hull
    e_above_hull[spaces.contains(axes, {s for axis in axes for s in axis} - set(covered))] = np.nan
    uncompared = allowed & np.isnan(e_above_hull)
    ranked = allowed & ~uncompared & (e_form < max_hull)
    counts |= {
        "n_distinct": distinct.sum(),
        "n_allowed": allowed.sum(),
        "n_no_reference": uncompared.sum(),
        "n_bound": ranked.sum(),
        "n_below_hull": (ranked & (e_above_hull < 0)).sum(),
    }
    totals = {name: int(count) for name, count in counts.items()}
    return Funnel(axes, totals, energies, shift, e_above_hull, labelled, ranked, uncompared, max_hull)


def rank_by_distance(funnel: Funnel, top: int) -> np.ndarray:
    """Flat indices of the crystals furthest below the hull."""
    return spaces.lowest(funnel.e_above_hull, funnel.ranked, top)


def rank_by_probability(
    funnel: Funnel, top: int, rough_std: np.ndarray, exact_std: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Flat indices of the crystals likeliest to lie within `max_hull` of the hull, and their uncertainties.

    `rough_std` covers the whole space and picks a short list; `exact_std` is asked for its sites.
    """
    excess = funnel.e_above_hull - funnel.max_hull
    rough_score = excess / total_uncertainty(rough_std, funnel.labelled)
    short = spaces.lowest(rough_score, funnel.ranked, max(SHORT_LIST, 2 * top))
    if not len(short):
        return short, np.empty(0)
    sigma = total_uncertainty(exact_std(spaces.fillings(funnel.axes, short)), funnel.labelled.flat[short])
    # By the standard score, as the probability itself rounds to 0 or 1 in the tails.
    best = (excess.flat[short] / sigma).argsort(kind="stable")[:top]
    return short[best], sigma[best]


def total_uncertainty(std: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The standard deviation of a hull distance, from the model's and from whether a label replaces it."""
    return np.hypot(np.where(labelled, 0.0, std), LABEL_ERROR)


def stable_probability(e_above_hull: float, uncertainty: float) -> float:
    """The chance of lying on or below the hull, for a normal error."""
    return math.erfc(e_above_hull / uncertainty / math.sqrt(2)) / 2


def diverse_batch(probability: np.ndarray, covariance: np.ndarray, size: int) -> list[int]:
    """Crystals to label next: likely to be stable, and unlike each other.

    Each pick has the highest probability, weighed by the share of its variance that the labels of
    the earlier picks would leave (a pivoted Cholesky factorisation of the correlations).
    """
    scale = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(scale, scale)
    size = min(size, len(probability))
    factor, unexplained = np.zeros((size, len(probability))), np.ones(len(probability))
    picks: list[int] = []
    for step in range(size):
        worth = probability * unexplained
        worth[picks] = -1.0
        picks.append(pick := int(worth.argmax()))
        factor[step] = (correlation[pick] - factor[:step, pick] @ factor[:step]) / np.sqrt(unexplained[pick])
        unexplained = np.maximum(unexplained - factor[step] ** 2, 1e-12)
    return picks
