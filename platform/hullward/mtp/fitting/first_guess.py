"""Where a fit starts: the range of distances, rough atomic energies, and the first radial functions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from hullward.crystals.neighbours import Neighbours
from hullward.errors import InputError
from hullward.mtp.basis import generate_basis
from hullward.mtp.fitting.labelled import LabelledSet
from hullward.mtp.fitting.least_squares import orthonormalise
from hullward.mtp.potential import Potential

_OVERLAP = 0.1  # Å


def first_guess(
    data: LabelledSet,
    indices: np.ndarray,
    elements: Sequence[str],
    level: int,
    cutoff: float,
    radial_size: int,
    start: Potential | None,
) -> Potential:
    """A potential with no linear part. Its species' constants fit the energies to the compositions."""
    n = len(elements)
    probe = _blank(elements, 2, 0.0, cutoff, 1)
    shortest, normal, right = cutoff, np.zeros((n, n)), np.zeros(n)
    done = 0
    for batch in data.batches(indices):
        cells, species = batch.cells, batch.cells.species(elements)
        nearest = np.minimum.reduceat(
            probe.evaluate(Neighbours(cells, cutoff), species).nearest, cells.starts[:-1]
        )
        if nearest.min() < _OVERLAP:
            culprit = indices[done + nearest.argmin()]
            raise InputError(f"Structure {culprit} has atoms {nearest.min():.3g} Å apart. Remove it.")
        shortest, done = min(shortest, nearest.min()), done + len(nearest)
        fractions = cells.sum(np.eye(n)[species]) / cells.sizes[:, None]
        normal += fractions.T @ fractions
        right += fractions.T @ (batch.energies / cells.sizes)
    if shortest == cutoff:
        raise InputError(f"No two atoms are within the cutoff of {cutoff:g} Å. Raise it.")
    blank = _blank(elements, level, 0.99 * float(shortest), cutoff, radial_size)
    radial = blank.radial if start is None else _carry_over(start, blank)
    return replace(blank, radial=orthonormalise(radial), species_energies=np.linalg.lstsq(normal, right)[0])


def _blank(
    elements: Sequence[str], level: int, min_dist: float, cutoff: float, radial_size: int
) -> Potential:
    """Every pair of species gets the lowest Chebyshev polynomials."""
    basis, n = generate_basis(level), len(elements)
    if radial_size < basis.n_radial:
        raise InputError(
            f"Level {level} needs a radial size of at least {basis.n_radial}, not {radial_size}."
        )
    radial = np.tile(np.eye(basis.n_radial, radial_size), (n, n, 1, 1))
    # This keeps the moments, and so the coefficients in the file, near 1.
    scaling = 0.2 / (cutoff - min_dist) ** 2
    return Potential(
        tuple(elements), basis, min_dist, cutoff, radial, np.zeros(n), np.zeros(len(basis)), scaling
    )


def _carry_over(start: Potential, blank: Potential) -> np.ndarray:
    """The radial functions of `start` in the basis of `blank`: exactly, if cutoff and size are the same."""
    r = np.linspace(max(start.min_dist, blank.min_dist), blank.cutoff, 200)
    change = np.linalg.lstsq(_radial_basis(blank, r), _radial_basis(start, r))[0]
    known = orthonormalise(start.radial[:, :, : blank.basis.n_radial]) @ change.T
    radial = blank.radial.copy()
    # A pair with a new element starts from the mean of the known pairs.
    radial[:, :, : known.shape[2]] = known.mean(axis=(0, 1))
    shared = [symbol for symbol in blank.elements if symbol in start.elements]
    new, old = ([potential.elements.index(symbol) for symbol in shared] for potential in (blank, start))
    radial[:, :, : known.shape[2]][np.ix_(new, new)] = known[np.ix_(old, old)]
    return radial


def _radial_basis(potential: Potential, r: np.ndarray) -> np.ndarray:
    t = 2 * (r - potential.min_dist) / (potential.cutoff - potential.min_dist) - 1
    return chebvander(t, potential.radial.shape[3] - 1) * np.maximum(potential.cutoff - r, 0)[:, None] ** 2
