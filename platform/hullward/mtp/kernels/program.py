"""A basis as tables of sums of products, which one compiled loop runs for every potential.

Generating machine code per basis would cost minutes of compilation at high levels. The tables describe the
energy, its reverse-mode derivative, and the tangent of both, over one array of slots:

    moments | 1 | coefficients | products … | energy | their adjoints … | adjoints of the moments

On the unit sphere z² = 1 − x² − y², so only moments with z to the power 0 or 1 are summed over neighbours:
286 in place of 581 at level 24. They are ordered by μ, then by the powers of z, y and x.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hullward.mtp.basis import Basis


class Sums(NamedTuple):
    """Row i sets slot `first + i` to Σ factor × slot[left] × slot[right] over terms `ends[i - 1]:ends[i]`."""

    first: int
    ends: np.ndarray
    left: np.ndarray
    right: np.ndarray
    factor: np.ndarray


class Program(NamedTuple):
    """What the kernels need to know of a basis.

    Attributes:
        ranks: (n_radial,) the highest tensor rank of each μ, which has (rank + 1)² moments.
        moments: (n_moments, 4) μ and the powers of x, y, z.
        n_moments: the number of moments, and so the slot of the constant 1.
        functions: (n_functions,) the slots of the basis functions.
        energy: the slot of the site energy, without the species' constant.
        adjoints: the first slot of the energy's derivatives by the moments, which are the last slots.
        values: fills every slot after the coefficients.
        tangents: the derivative of `values`. `left` indexes values and `right` indexes tangents.
    """

    ranks: np.ndarray
    moments: np.ndarray
    n_moments: int
    functions: np.ndarray
    energy: int
    adjoints: int
    values: Sums
    tangents: Sums


@lru_cache(maxsize=16)
def compile_basis(basis: Basis) -> Program:
    ranks = np.zeros(basis.n_radial, dtype=np.int64)
    np.maximum.at(ranks, basis.moments[:, 0], basis.moments[:, 1:].sum(axis=1))
    summed = [
        (mu, x, y, z)
        for mu, rank in enumerate(ranks.tolist())
        for z in (0, 1)
        for y in range(rank - z + 1)
        for x in range(rank - z - y + 1)
    ]
    n_moments = one = len(summed)
    first = one + 1 + len(basis)
    forward, functions, energy = _forward_terms(basis, summed, one, first)

    # Adjoints follow in reverse order, so that each row reads only slots that are already filled.
    adjoint = np.full(energy + 1, -1)
    adjoint[first:energy] = np.arange(2 * energy - first, energy, -1)
    adjoints = 2 * energy - first + 1
    adjoint[:n_moments] = adjoints + np.arange(n_moments)
    adjoint[energy] = one
    out, a, b, k = _both_orders(forward)
    reverse = np.array([adjoint[a], adjoint[out], b, k])[:, adjoint[a] >= 0]
    values = np.hstack([forward, reverse])

    n_slots = adjoints + n_moments
    varies = np.arange(n_slots) < n_moments
    terms = _both_orders(values)
    while not varies[reached := terms[0, varies[terms[2]]]].all():
        varies[reached] = True
    tangents = terms[:, varies[terms[2]] & (terms[0] != energy)]
    return Program(
        ranks,
        np.array(summed),
        n_moments,
        functions,
        energy,
        adjoints,
        *(_sums(t, first, n_slots) for t in (values, tangents)),
    )


def _forward_terms(
    basis: Basis, summed: list[tuple[int, int, int, int]], one: int, first: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Terms (4, n) as rows out, left, right, factor; the slots of the functions; the slot of the energy."""
    slots = {moment: slot for slot, moment in enumerate(summed)}
    traces: list[tuple[int, int, int, int]] = []

    def moment_slot(mu: int, x: int, y: int, z: int) -> int:
        if (mu, x, y, z) not in slots:
            parts = [moment_slot(mu, x + dx, y + dy, z - 2) for dx, dy in ((0, 0), (2, 0), (0, 2))]
            out = slots[mu, x, y, z] = first + len(slots) - len(summed)
            traces.extend((out, one, part, sign) for part, sign in zip(parts, (1, -1, -1), strict=True))
        return slots[mu, x, y, z]

    slot = np.zeros(basis.n_nodes, dtype=np.int64)
    slot[: len(basis.moments)] = [moment_slot(*moment) for moment in basis.moments.tolist()]
    a, b, k, out = basis.products.T
    # A node is complete at its last product, and none is read before then.
    nodes = list(dict.fromkeys(out[::-1].tolist()))[::-1]
    start = first + len(slots) - len(summed)
    slot[nodes] = start + np.arange(len(nodes))
    energy = start + len(nodes)
    functions = slot[basis.functions]
    total = np.broadcast_arrays(energy, one + 1 + np.arange(len(basis)), functions, 1)
    terms: list = [np.array(traces, dtype=np.int64).reshape(-1, 4).T, [slot[out], slot[a], slot[b], k], total]
    return np.hstack(terms), functions, energy


def _both_orders(terms: np.ndarray) -> np.ndarray:
    """The product rule: each term once for each of its factors."""
    return np.hstack([terms, terms[[0, 2, 1, 3]]])


def _sums(terms: np.ndarray, first: int, n_slots: int) -> Sums:
    """Sorts terms into rows, and merges those that differ only in their factor."""
    shape = (n_slots,) * 3
    keys, inverse = np.unique(np.ravel_multi_index(tuple(terms[:3]), shape), return_inverse=True)
    out, left, right = np.unravel_index(keys, shape)
    ends = np.searchsorted(out, np.arange(first, n_slots), side="right")
    return Sums(
        first,
        ends.astype(np.uint32),
        left.astype(np.uint32),
        right.astype(np.uint32),
        np.bincount(inverse, terms[3]).astype(float),
    )
