"""The sum of messages that an atom receives, and its gradient. Most of the network's time is spent here.

Along a path (l₁, l₂, l₃), a message is a radial weight times the coupling of the sender's feature (l₁) with
the harmonics of the edge (l₂). The coupling is linear and the same for all edges. So only outer products are
summed over the edges, and each atom couples its sums once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hullward.foundation.kernels.edges import Edges
from hullward.foundation.kernels.harmonics import DEGREES, HARMONICS, coupling, paths
from hullward.foundation.kernels.layout import Features, Layer
from hullward.foundation.kernels.unrolling import Code, Memory, Value, added, totals, unrolled

_REGISTERS = 24  # for running sums, of AVX-512's 32
MAX_TERMS = 140
"""No degree has more terms than this."""


class _Term(NamedTuple):
    """One entry of an outer product: its path, row of the sender, harmonic, and share in each row of l₃."""

    path: int
    row: int
    harmonic: int
    product: int
    shares: np.ndarray


class _Degree:
    """All that belongs to senders' features of one degree."""

    def __init__(self, degree: int, highest: int, layer: Layer, sent: Features, summed: Features) -> None:
        self.degree, self.layer, self.sent, self.summed = degree, layer, sent, summed
        self.paths, self.width = paths(degree, highest), sent.widths[degree]
        self.terms = [
            _Term(path, row, harmonic**2 + m, product, shares)
            for path, (harmonic, product) in enumerate(self.paths)
            for row, by_harmonic in enumerate(coupling(degree, harmonic, product))
            for m, shares in enumerate(by_harmonic)
            if shares.any()
        ]
        # Paths are in the order of l₁ and then l₂, both in the radial weights and within each l₃.
        earlier = [(source, *path) for source in range(degree) for path in paths(source, highest)]
        self._radial = sum(sent.widths[source] for source, *_ in earlier)
        self._columns = []
        for path in self.paths:
            self._columns.append(sum(sent.widths[source] for source, _, l3 in earlier if l3 == path[1]))
            earlier.append((degree, *path))

    def radial(self, edges: Edges, edge: Value, block: Value, path: int, slope: bool = False) -> Value:
        """A path's weight at the length of an edge, or its slope there."""
        count, knots = len(self.paths), self.layer.knots
        table = self.layer.radial.after(knots * self._radial + (block * knots + edges.knot[edge]) * count)
        return added(
            edges.splines.scalar(edge * 8 + (4 * slope + k)) * table[k * count + path] for k in range(4)
        )

    def place(self, atom: Value, block: Value, term: _Term, row: int) -> Memory:
        """Where a row of the term's path lies in the atom's sums."""
        width = self.summed.widths[term.product]
        return self.summed.rows(term.product, atom).after(width * row + self._columns[term.path] + block)

    def passes(self) -> Iterator[list[_Term]]:
        """The terms in sets that fit into the registers. A path's row is never split."""
        rows: dict[tuple[int, int], list[_Term]] = {}
        for term in self.terms:
            rows.setdefault(term[:2], []).append(term)
        terms: list[_Term] = []
        for row in rows.values():
            if len(terms) + len(row) > _REGISTERS:
                yield terms
                terms = []
            terms += row
        yield terms


def _degrees(code: Code, layer: Layer, sent: Features, summed: Features) -> Iterator[_Degree]:
    for highest in 0, DEGREES - 1:
        with code.when(layer.highest, "==", highest):
            yield from (_Degree(degree, highest, layer, sent, summed) for degree in range(DEGREES))


@unrolled
def receive(
    code: Code, layer: Layer, edges: Edges, centre: Value, sent: Features, summed: Features, atom: Value
) -> None:
    """Writes the sum of a centre's messages to the rows of `atom` in `summed`."""
    first, last = edges.ends[centre], edges.ends[centre + 1]
    for part in _degrees(code, layer, sent, summed):
        for block in code.range(part.width):
            written: set[tuple[int, int]] = set()
            for terms in part.passes():
                sums = code.sums(len(terms))
                for edge in code.range(first, last):
                    # LLVM merges what is written more than once here.
                    source = sent.rows(part.degree, edges.sender[edge]).after(block)
                    weights = {t.path: part.radial(edges, edge, block, t.path) for t in terms}
                    for k, term in enumerate(terms):
                        weighted = weights[term.path] * source[part.width * term.row]
                        sums[k] += _times_harmonic(weighted, edges, edge, term.harmonic)
                coupled: dict[tuple[int, int], tuple[_Term, Value]] = {}
                for k, term in enumerate(terms):
                    for row in np.flatnonzero(term.shares).tolist():
                        before = coupled.get((term.path, row), (term, 0.0))[1]
                        coupled[term.path, row] = term, sums[k] * term.shares[row] + before
                for (path, row), (term, value) in coupled.items():
                    place = part.place(atom, block, term, row)
                    place[0] = value + place[0] if (path, row) in written else value
                written |= coupled.keys()


@unrolled
def send_back(
    code: Code,
    layer: Layer,
    edges: Edges,
    centre: Value,
    sent: Features,
    by_summed: Features,
    atom: Value,
    by_sent: Features,
    scratch: Memory,
) -> None:
    """From the gradient by a centre's sums, adds those by its senders' features and by its edges.

    `scratch` holds `MAX_TERMS` vectors for each vector of the widest degree.
    """
    first, last = edges.ends[centre], edges.ends[centre + 1]
    for part in _degrees(code, layer, sent, by_summed):
        count, rows = len(part.terms), range(2 * part.degree + 1)
        with code.when(part.width, ">", 0):
            for block in code.range(part.width):
                for k, term in enumerate(part.terms):
                    scratch[block * count + k] = added(
                        part.place(atom, block, term, row)[0] * term.shares[row]
                        for row in np.flatnonzero(term.shares).tolist()
                    )
            for edge in code.range(first, last):
                by_edge, sender = code.sums(HARMONICS), edges.sender[edge]
                for block in code.range(part.width):
                    source, target = (f.rows(part.degree, sender).after(block) for f in (sent, by_sent))
                    by_source = [target[part.width * row] for row in rows]
                    features = [source[part.width * row] for row in rows]
                    for path in range(len(part.paths)):
                        by_terms = scratch.after(block * count)
                        _path_back(part, path, edges, edge, block, by_terms, features, by_source, by_edge)
                    for row in rows:
                        target[part.width * row] = by_source[row]
                edges.gradients[edge] += totals([by_edge[k] for k in range(HARMONICS)])


def _path_back(
    part: _Degree,
    path: int,
    edges: Edges,
    edge: Value,
    block: Value,
    by_terms: Memory,
    features: list[Value],
    by_source: list[Value],
    by_edge: Memory,
) -> None:
    """One path's share of the gradients `by_source` and `by_edge`."""
    weight, by_weight = part.radial(edges, edge, block, path), []
    for row, feature in enumerate(features):
        terms = [(by_terms[k], term.harmonic) for k, term in enumerate(part.terms) if term[:2] == (path, row)]
        by_weighted = added(_times_harmonic(by_term, edges, edge, harmonic) for by_term, harmonic in terms)
        for by_term, harmonic in terms:
            if harmonic:
                by_edge[harmonic] += by_term * (weight * feature)
        by_source[row] += weight * by_weighted
        by_weight.append(feature * by_weighted)
    by_edge[0] += part.radial(edges, edge, block, path, slope=True) * added(by_weight)


def _times_harmonic(value: Value, edges: Edges, edge: Value, harmonic: int) -> Value:
    return value * edges.harmonics.scalar(edge * HARMONICS + harmonic) if harmonic else value
