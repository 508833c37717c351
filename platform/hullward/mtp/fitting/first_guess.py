"""Where a fit starts: the range of distances, rough atomic energies, and the first radial functions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hullward.errors import InputError
from hullward.mtp.basis import generate_basis, with_pair_term
from hullward.mtp.fitting.core import Core, importance, pairs_within, radial_basis
from hullward.mtp.fitting.labelled import LabelledSet
from hullward.mtp.fitting.least_squares import orthonormalise
from hullward.mtp.potential import Potential

_OVERLAP = 0.1  # Å


class Survey(NamedTuple):
    """What one look at a training set tells.

    Attributes:
        closest: (n, n) the shortest distance of each pair of species in Å, infinite if it never occurs.
        spacing: the median distance of an atom from its nearest neighbour, in Å.
        energies: (n,) eV per atom of each species, from a fit of the energies to the compositions.
    """

    elements: tuple[str, ...]
    closest: np.ndarray
    spacing: float
    energies: np.ndarray


def survey(data: LabelledSet, indices: np.ndarray, elements: tuple[str, ...], reach: float) -> Survey:
    """Looks at the structures `indices`, and at pairs up to `reach` Å apart."""
    n = len(elements)
    closest, normal, right = np.full(n * n, np.inf), np.zeros((n, n)), np.zeros(n)
    bins = np.arange(0, reach + 0.01, 0.01)
    counts = np.zeros(len(bins) - 1)
    for batch in data.batches(indices):
        cells, species = batch.cells, batch.cells.species(elements)
        first, second, vectors = pairs_within(cells, reach)
        lengths, nearest = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), np.full(len(species), np.inf)
        np.minimum.at(nearest, first, lengths)
        if nearest.min() < _OVERLAP:
            culprit = batch.indices[np.searchsorted(cells.starts, nearest.argmin(), side="right") - 1]
            raise InputError(f"Structure {culprit} has atoms {nearest.min():.3g} Å apart. Remove it.")
        np.minimum.at(closest, species[first] * n + species[second], lengths)
        counts += np.histogram(nearest, bins)[0]
        fractions = cells.sum(np.eye(n)[species]) * (np.isfinite(batch.energies) / cells.sizes)[:, None]
        normal += fractions.T @ fractions
        right += fractions.T @ np.nan_to_num(batch.energies / cells.sizes)
    if missing := [symbol for symbol, seen in zip(elements, normal.diagonal(), strict=True) if not seen]:
        raise InputError(f"No structure with {missing[0]} has an energy with a weight above 0. Give one.")
    if closest.min() >= reach:
        raise InputError(f"No two atoms are within the cutoff of {reach:g} Å. Raise it.")
    spacing = float(bins[np.searchsorted(np.cumsum(counts), np.sum(counts) / 2)])
    return Survey(elements, closest.reshape(n, n), spacing, np.linalg.lstsq(normal, right)[0])


def free_coefficients(n_species: int, level: int, radial_size: int) -> int:
    """How many numbers a fit determines."""
    basis = with_pair_term(generate_basis(level))
    return len(basis) + n_species + n_species**2 * basis.n_radial * radial_size


def first_guess(
    found: Survey, level: int, cutoff: float, radial_size: int, start: Potential | None, wall: bool
) -> tuple[Potential, Core]:
    """A potential with no linear part and no wall yet, and its core.

    Its radial functions are as like those of `start`, or else the lowest polynomials, as the core allows.
    """
    basis = with_pair_term(generate_basis(level))
    if radial_size < basis.n_radial - 1:
        raise InputError(
            f"Level {level} needs a radial size of at least {basis.n_radial - 1}, not {radial_size}."
        )
    core = Core.of(found.elements, found.closest, cutoff, max(radial_size, basis.n_radial))
    core = replace(core, heights=wall * core.heights)
    n = len(core.elements)
    radial = np.empty((n, n, basis.n_radial, core.size))
    for a, b in np.ndindex(n, n):
        edge = max(float(core.edges[a, b]), start.min_dist if start and start.min_dist < 0.8 * cutoff else 0)
        r = np.linspace(edge, cutoff, 200)
        polynomials = radial_basis(r, core.size, core.min_dist, cutoff)
        wanted = polynomials[:, : basis.n_radial].copy()
        if start is not None:
            known = _radial_functions(start, core.elements[a], core.elements[b], r)
            count = min(known.shape[1] - start.basis.has_pair_term, basis.n_radial - 1)
            wanted[:, :count] = known[:, :count]
            if start.basis.has_pair_term:
                wanted[:, -1] = start.linear[-1] * known[:, -1] - polynomials @ core.wall.radial[a, b, 0]
        space, weights = core.space[a, b], importance(r, edge)
        radial[a, b] = (space @ np.linalg.lstsq(weights * polynomials @ space, weights * wanted)[0]).T
    # This keeps the moments, and so the coefficients in the file, near 1.
    scaling = 0.2 / (cutoff - core.min_dist) ** 2
    radial, linear = orthonormalise(radial), np.zeros(len(basis))
    return Potential(core.elements, basis, core.min_dist, cutoff, radial, np.zeros(n), linear, scaling), core


def _radial_functions(start: Potential, centre: str, neighbour: str, r: np.ndarray) -> np.ndarray:
    """(len(r), μ). A pair with a new element gets the mean of the known pairs."""
    known = centre in start.elements and neighbour in start.elements
    radial = (
        start.radial[start.elements.index(centre), start.elements.index(neighbour)]
        if known
        else start.radial.mean(axis=(0, 1))
    )
    return start.scaling * radial_basis(r, radial.shape[1], start.min_dist, start.cutoff) @ radial.T
