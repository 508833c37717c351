"""Choosing the crystals to label next."""

from collections.abc import Collection

import numpy as np

from hullward.crystals.prototypes import spaces
from hullward.crystals.prototypes.prototype import Prototype
from hullward.screening.candidates import Judge, Sites
from hullward.screening.funnel import Funnel, rank_by_probability

POOL = 2000  # the best crystals, among which a batch is chosen


def propose(judge: Judge, funnel: Funnel, size: int, allowed: np.ndarray | bool = True) -> list[Sites]:
    """Untried crystals under the mask `allowed` that are likely to be stable, and unlike each other.

    None is ruled out for its predicted energy, as a model with few labels can be far off. So there are
    fewer than `size` only if no more are left.
    """
    rough, pool = judge.model.approximate_std_all(funnel.axes), max(POOL, size)
    among = funnel.untried & allowed
    # A flat prior, since a crystal is worth a label also for what the model does not know about it.
    best, _, probability = rank_by_probability(funnel, among, pool, rough, judge.std, None, 2 * pool)
    if not len(best) or size < 1:
        return []
    fillings = spaces.fillings(funnel.axes, best)
    picks = diverse_batch(probability, judge.model.predict(fillings, return_cov=True)[1], size)
    return list(map(tuple, fillings[picks].tolist()))


def diverse_batch(probability: np.ndarray, covariance: np.ndarray, size: int) -> list[int]:
    """The indices of `size` crystals, given each one's chance (n,) and their covariance (n, n).

    Each pick has the highest probability, weighed by the share of its variance that the labels of
    the earlier picks would leave (a pivoted Cholesky factorisation of the correlations).
    """
    scale = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(scale, scale)
    size = min(size, len(probability))
    factor, unexplained = np.zeros((size, len(probability))), np.ones(len(probability))
    picks: list[int] = []
    for step in range(size):
        # Where the model gives no crystal a chance, the batch is still a spread.
        worth = np.maximum(probability, 1e-12) * unexplained
        worth[picks] = -1.0
        picks.append(pick := int(worth.argmax()))
        factor[step] = (correlation[pick] - factor[:step, pick] @ factor[:step]) / np.sqrt(unexplained[pick])
        unexplained = np.maximum(unexplained - factor[step] ** 2, 1e-12)
    return picks


def explore(
    prototype: Prototype,
    axes: spaces.Axes,
    allowed: np.ndarray,
    seen: Collection[str],
    size: int,
    rng: np.random.Generator,
) -> tuple[list[Sites], list[Sites]]:
    """Random crystals under the mask `allowed`, for where no model can choose.

    Returns up to `size` that each bring in an element that is not `seen`, and up to `size` others.
    """
    usable = np.flatnonzero(spaces.one_per_crystal(prototype, axes, np.zeros(allowed.shape)) & allowed)
    drawn = rng.choice(usable, min(len(usable), 20 * size + 5000), replace=False)
    unseen = {symbol for axis in axes for symbol in axis}.difference(seen)
    covering: list[Sites] = []
    others: list[Sites] = []
    for sites in map(tuple, spaces.fillings(axes, drawn).tolist()):
        (others if unseen.isdisjoint(sites) else covering).append(sites)
        unseen -= set(sites)
    return covering[:size], others[:size]
