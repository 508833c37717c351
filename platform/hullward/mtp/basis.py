"""The basis of a moment tensor potential (Shapeev, Multiscale Model. Simul. 14, 1153 (2016)).

The moment tensor M[μ, ν] sums f_μ(r) u⊗…⊗u (ν times) over an atom's neighbours, where u is the unit vector
to the neighbour. Its level is 2 + 4μ + ν. A basis function contracts up to four of them to a scalar, so it is
a multigraph with a vertex per tensor and an edge per contracted pair of indices. The basis of a level holds
every such graph whose tensors' levels sum to no more than that.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations, combinations_with_replacement, permutations, product
from math import comb, prod

import numpy as np

from hullward.errors import InputError

MAX_LEVEL = 26
# MLIP's own limits. The last two only remove one function each, at level 26.
_MAX_TENSORS, _MAX_MU, _MAX_RANK = 4, 5, 10

Powers = tuple[int, int, int]  # of x, y and z: names one component of a symmetric tensor
Tensor = tuple[int, int]  # μ, ν
Graph = tuple[tuple[Tensor, ...], tuple[int, ...]]  # vertices; edge counts in the order of `combinations`
_SCALAR: Powers = (0, 0, 0)


@dataclass(frozen=True, eq=False)
class Basis:
    """A recipe for the basis functions, in the form that MLIP's files use.

    Attributes:
        moments: (n_moments, 4) μ and the powers of x, y, z. These are the first nodes.
        products: (n_products, 4) rows (a, b, k, out), each adding k × node a × node b to node `out`.
        functions: (n_functions,) the nodes that are basis functions.
    """

    moments: np.ndarray
    products: np.ndarray
    functions: np.ndarray

    def __len__(self) -> int:
        return len(self.functions)

    @property
    def n_nodes(self) -> int:
        return max(len(self.moments), int(self.products[:, 3].max(initial=0)) + 1)

    @property
    def n_radial(self) -> int:
        """The number of radial functions f_μ."""
        return int(self.moments[:, 0].max()) + 1

    @cached_property
    def _levels(self) -> list[int]:
        levels = (2 + 4 * self.moments[:, 0] + self.moments[:, 1:].sum(axis=1)).tolist()
        levels += [0] * (self.n_nodes - len(levels))
        for a, b, _, out in self.products.tolist():
            levels[out] = levels[a] + levels[b]
        return [levels[node] for node in self.functions]

    @property
    def has_pair_term(self) -> bool:
        """Whether the last function is the one that `with_pair_term` adds."""
        *others, last = self._levels
        added = others and self.functions[-1] == len(self.moments) - 1 and not self.moments[-1, 1:].any()
        return bool(added and (last > max(others) or self.n_radial > _MAX_MU + 1))

    @property
    def level(self) -> int:
        """The highest level of any function but the pair term."""
        return max(self._levels[: len(self) - self.has_pair_term])


@cache
def generate_basis(level: int) -> Basis:
    """The basis of an even level from 2 to 26. It is the same for any number of species."""
    if level not in range(2, MAX_LEVEL + 1, 2):
        raise InputError(f"The level must be an even number from 2 to {MAX_LEVEL}, not {level!r}.")
    graphs = list(_graphs(int(level)))
    recipe = _Recipe(sorted({tensor for tensors, _ in graphs for tensor in tensors}))
    functions = [recipe.contract(graph) for graph in graphs]
    products = np.array(recipe.products, dtype=np.int64).reshape(-1, 4)
    return Basis(np.array([(mu, *powers) for mu, powers in recipe.moments]), products, np.array(functions))


@cache
def with_pair_term(basis: Basis) -> Basis:
    """The basis with one more function: the plain sum of a radial function that no other one uses."""
    count, products = len(basis.moments), basis.products.copy()
    products[:, [0, 1, 3]] += products[:, [0, 1, 3]] >= count
    functions = np.append(basis.functions + (basis.functions >= count), count)
    return Basis(np.vstack([basis.moments, [basis.n_radial, *_SCALAR]]), products, functions)


def _level(tensors: Iterable[Tensor]) -> int:
    return sum(2 + 4 * mu + nu for mu, nu in tensors)


def _graphs(level: int) -> Iterator[Graph]:
    """Every distinct contraction, the lowest levels first."""
    kinds = [kind for kind in product(range(_MAX_MU + 1), range(_MAX_RANK + 1)) if _level([kind]) <= level]
    choices = [
        tensors
        for count in range(1, _MAX_TENSORS + 1)
        for tensors in combinations_with_replacement(
            [kind for kind in kinds if _level([kind]) <= level - 2 * (count - 1)], count
        )
        if _level(tensors) <= level
    ]
    for tensors in sorted(choices, key=_level):
        pairs = list(combinations(range(len(tensors)), 2))
        orders = [p for p in permutations(range(len(tensors))) if tuple(tensors[i] for i in p) == tensors]
        wirings = _wirings(pairs, [nu for _, nu in tensors])
        for edges in sorted({max(_relabel((tensors, w), order)[1] for order in orders) for w in wirings}):
            yield tensors, edges


def _wirings(pairs: list[tuple[int, int]], free: list[int]) -> Iterator[tuple[int, ...]]:
    """Edge counts for `pairs` that use up the `free` indices of every vertex."""
    if not pairs:
        if not any(free):
            yield ()
        return
    a, b = pairs[0]
    for count in range(min(free[a], free[b]) + 1):
        left = [n - count * (vertex in (a, b)) for vertex, n in enumerate(free)]
        for rest in _wirings(pairs[1:], left):
            yield count, *rest


def _relabel(graph: Graph, order: Iterable[int]) -> Graph:
    """The graph on the vertices listed in `order`, in that order."""
    tensors, edges = graph
    order = list(order)
    count = dict(zip(combinations(range(len(tensors)), 2), edges, strict=True))
    return tuple(tensors[i] for i in order), tuple(count[min(p), max(p)] for p in combinations(order, 2))


@cache
def _components(rank: int) -> list[tuple[Powers, int]]:
    """The distinct components of a symmetric tensor, and how often each occurs."""
    return [
        ((x, y, rank - x - y), comb(rank, x) * comb(rank - x, y))
        for x in range(rank, -1, -1)
        for y in range(rank - x, -1, -1)
    ]


def _add(p: Powers, q: Powers, r: Powers = _SCALAR) -> Powers:
    return p[0] + q[0] + r[0], p[1] + q[1] + r[1], p[2] + q[2] + r[2]


def _size(*ranks: int) -> int:
    return prod(comb(rank + 2, 2) for rank in ranks)


class _Recipe:
    """Turns graphs into sums of products, and shares every partial contraction between them."""

    def __init__(self, tensors: list[Tensor]) -> None:
        components = [(mu, powers) for mu, nu in tensors for powers, _ in _components(nu)]
        self.moments = {component: node for node, component in enumerate(components)}
        self.products: list[tuple[int, int, int, int]] = []
        self._sums: dict[tuple, int] = {}
        self._pairs: dict[tuple, int] = {}

    def contract(self, graph: Graph) -> int:
        """The node that holds the value of `graph`."""
        tensors, edges = graph
        if len(tensors) == 1:
            return self.moments[tensors[0][0], _SCALAR]
        if len(tensors) == 2:
            return self._pair(tensors[0][0], _SCALAR, tensors[1][0], _SCALAR, edges[0])
        orders = [_relabel(graph, order) for order in permutations(range(len(tensors)))]
        if len(tensors) == 3:
            (a, b, c), (ab, ac, bc) = min(orders, key=lambda g: _size(*g[1][1:]))
            return self._sum(
                (self._pair(a[0], p, b[0], q, ab), self.moments[c[0], _add(p, q)], j * k)
                for (p, j), (q, k) in product(_components(ac), _components(bc))
            )
        for tensors, edges in orders:
            if tensors[3][1] == 0:
                rest = self.contract(_relabel((tensors, edges), range(3)))
                return self._sum([(rest, self.moments[tensors[3][0], _SCALAR], 1)])
        # Pairs are shared by many graphs, so the cost lies in the edges that join the two pairs.
        (a, b, c, d), (ab, ac, ad, bc, bd, cd) = min(orders, key=lambda g: _size(*g[1][1:5]))
        return self._sum(
            (
                self._pair(a[0], _add(p, q), b[0], _add(r, s), ab),
                self._pair(c[0], _add(p, r), d[0], _add(q, s), cd),
                i * j * k * m,
            )
            for (p, i), (q, j), (r, k), (s, m) in product(*map(_components, (ac, ad, bc, bd)))
        )

    def _pair(self, mu_a: int, free_a: Powers, mu_b: int, free_b: Powers, shared: int) -> int:
        """One component of two tensors contracted over `shared` indices."""
        key = mu_a, free_a, mu_b, free_b, shared
        if key not in self._pairs:
            self._pairs[key] = self._sum(
                (self.moments[mu_a, _add(free_a, p)], self.moments[mu_b, _add(free_b, p)], k)
                for p, k in _components(shared)
            )
        return self._pairs[key]

    def _sum(self, terms: Iterable[tuple[int, int, int]]) -> int:
        merged: Counter[tuple[int, int]] = Counter()
        for a, b, k in terms:
            merged[min(a, b), max(a, b)] += k
        key = tuple(sorted(merged.items()))
        if key not in self._sums:
            out = self._sums[key] = len(self.moments) + len(self._sums)
            self.products += [(a, b, k, out) for (a, b), k in key]
        return self._sums[key]
