"""The repulsive core of a fitted potential.

Polynomials run away below the shortest distance that they were fitted to, and their products far faster. So
each pair of species may only use radial functions that go on straight there, and a pair term with a fixed wall
repels. Both are written in MLIP's own radial basis: the potential's file needs nothing beside it.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from numpy.polynomial.chebyshev import chebinterpolate, chebvander

from hullward.crystals.batches import Cells
from hullward.crystals.neighbours import Neighbours
from hullward.mtp.basis import generate_basis
from hullward.mtp.potential import Potential

INNERMOST = 0.9
"""Å. Pairs repel down to here, or to two thirds of the shortest training distance if that is less."""

# As fractions of a pair's shortest training distance: where its functions may bend, beyond it; from where
# inwards they go straight; and from where it must repel.
_BEND, _STRAIGHT, _FOOT = 0.15, 0.8, 0.85
_STIFFNESS = 0.002  # Å: the weight of a curvature inside against a wrong slope outside
_EXTRA = range(4, 17)  # polynomials that may be spent on straightening
_NEARLY = 3.0  # as straight, within this factor, as the most polynomials would make them
_LEFT, _RUNAWAY, _STIFFER = 0.2, 10.0, 5.0  # see `Core.safer`
_LEAST_FORCE, _LEAST_HEIGHT = 3.0, 20.0  # of the wall: eV/Å at its foot, and eV at its innermost point
_PROBES, _HOSTS, _HOST_WIDTH = 12, 3, 6.0  # distances and crystals per pair; Å


def radial_basis(r: np.ndarray, size: int, min_dist: float, cutoff: float) -> np.ndarray:
    """(len(r), size) MLIP's radial basis."""
    t = 2 * (r - min_dist) / (cutoff - min_dist) - 1
    return chebvander(t, size - 1) * np.maximum(cutoff - r, 0)[:, None] ** 2


def importance(r: np.ndarray, edge: float) -> np.ndarray:
    """(len(r), 1) weights for following a function. Few pairs are near the edge, so it may bend there."""
    return np.clip((r[:, None] / edge - 1) / _BEND, 0.1, 1) ** 2


@dataclass(frozen=True, eq=False)
class Core:
    """What a fit may do at short range. Distances are in Å.

    Attributes:
        edges: (n, n) the shortest training distance of each pair of species.
        feet: (n, n) the distance from which each pair must repel.
        space: (n, n, polynomials, functions) orthonormal coefficients of the radial functions that are allowed.
        heights: (n, n) the wall at `innermost`, in eV. It falls as the highest power of (cutoff − r).
        stiffness: how strictly the functions go straight inside the edges.
    """

    elements: tuple[str, ...]
    min_dist: float
    innermost: float
    cutoff: float
    edges: np.ndarray
    feet: np.ndarray
    space: np.ndarray
    heights: np.ndarray
    stiffness: float

    @classmethod
    def of(cls, elements: tuple[str, ...], closest: np.ndarray, cutoff: float, functions: int) -> "Core":
        """The core for a training set in which `closest` (n, n) are the shortest distances."""
        min_dist = 0.99 * float(closest.min())
        innermost = min(INNERMOST, 2 / 3 * min_dist)
        # Of a pair that was only seen far apart, or never, there must be some range left to fit.
        edges = np.minimum(closest, max(0.65 * cutoff, min_dist))
        bends = [_straightened(functions, extra, min_dist, innermost, edges.max(), cutoff, _STIFFNESS)[0] for extra in _EXTRA]
        extra = next(extra for extra, bend in zip(_EXTRA, bends, strict=True) if bend <= _NEARLY * bends[-1])
        radii = covalent_radii[[atomic_numbers[symbol] for symbol in elements]]
        feet = np.minimum(_FOOT * edges, 0.8 * (radii + radii[:, None])).clip(min=1.1 * innermost)
        blank = np.empty((*edges.shape, functions + extra, functions))
        core = cls(elements, min_dist, innermost, cutoff, edges, feet, blank, 0 * edges, 0.0)._with(_STIFFNESS)
        return replace(core, heights=np.maximum(_LEAST_FORCE / core._push(feet), _LEAST_HEIGHT))

    def _with(self, stiffness: float) -> "Core":
        functions = self.space.shape[3]
        fixed = functions, self.size - functions, self.min_dist, self.innermost
        space = [_straightened(*fixed, edge, self.cutoff, stiffness)[1] for edge in self.edges.flat]
        return replace(self, space=np.reshape(space, self.space.shape), stiffness=stiffness)

    @property
    def size(self) -> int:
        """The number of Chebyshev polynomials."""
        return int(self.space.shape[2])

    def _push(self, r: np.ndarray) -> np.ndarray:
        """The force of a wall of height 1."""
        width = self.cutoff - self.innermost
        return (self.size + 1) / width * ((self.cutoff - r) / width) ** self.size

    @cached_property
    def wall(self) -> Potential:
        """The wall alone. Each atom of a pair carries half of it."""
        width, half = self.cutoff - self.innermost, (self.cutoff - self.min_dist) / 2
        shape = chebinterpolate(lambda t: (half * (1 - t) / width) ** (self.size - 1), self.size - 1)
        radial = self.heights[:, :, None, None] / 2 * shape / width**2
        zeros = np.zeros(len(self.elements))
        return Potential(
            self.elements, generate_basis(2), self.min_dist, self.cutoff, radial, zeros, np.ones(1)
        )

    def added_to(self, bare: Potential) -> Potential:
        """A potential in the making, with the wall added to its pair term."""
        radial = bare.radial.copy()
        radial[:, :, -1] = bare.linear[-1] * radial[:, :, -1] + self.wall.radial[:, :, 0] / bare.scaling
        return replace(bare, radial=radial, linear=np.append(bare.linear[:-1], 1.0))

    def safer(self, potential: Potential, hosts: Iterable[Atoms]) -> "Core | None":
        """A core to fit again with, if the rest of `potential` leaves a pair too little of the wall's force.

        Each pair is pushed together alone, and inside the first few `hosts` in which it is a bond. A wall that
        is a little low is raised. Functions that run away, in either direction, are made stiffer.
        """
        heights = self.heights.copy()
        for (a, b), atoms, first, second, bond in self._bonds(hosts):
            distances = np.linspace(self.feet[a, b], self.innermost, _PROBES)
            frames = [atoms.copy() for _ in distances]
            axis = bond / np.linalg.norm(bond)
            for frame, distance in zip(frames, distances, strict=True):
                shift = (bond - distance * axis) / 2
                frame.positions[[first, second]] += shift, -shift
            forces = [(p.forces[second] - p.forces[first]) @ axis / 2 for p in potential.predict(frames, 1)]
            shares = forces / (self.heights[a, b] * self._push(distances))
            if not np.abs(shares).max() < _RUNAWAY:
                return self._with(_STIFFER * self.stiffness)
            if shares.min() < _LEFT:
                heights[a, b] = heights[b, a] = max(heights[a, b], 2 * (1 - shares.min()) * self.heights[a, b])
        return replace(self, heights=heights) if (heights > self.heights).any() else None

    def _bonds(self, hosts: Iterable[Atoms]) -> Iterator[tuple[tuple[int, int], Atoms, int, int, np.ndarray]]:
        """The species, a structure, two of its atoms that are nearest neighbours, and the vector between."""
        left = dict.fromkeys(itertools.combinations_with_replacement(range(len(self.elements)), 2), _HOSTS)
        for a, b in left:
            bond = np.array([0, 0, self.edges[a, b]])
            yield (a, b), Atoms([self.elements[a], self.elements[b]], [0 * bond, bond]), 0, 1, bond
        for host in hosts:
            lengths = np.where(host.pbc, host.cell.lengths(), _HOST_WIDTH)
            atoms = host.repeat(np.ceil(_HOST_WIDTH / lengths).astype(int))
            cells = Cells.of([atoms])
            species, (first, second, bonds) = cells.species(self.elements), pairs_within(cells, self.cutoff)
            lengths, nearest = np.linalg.norm(bonds, axis=1), np.full(len(atoms), np.inf)
            np.minimum.at(nearest, first, lengths)
            bonded = (lengths < 1.1 * np.minimum(nearest[first], nearest[second])) & (first != second)
            for a, b in left:
                found = np.flatnonzero(bonded & (species[first] == a) & (species[second] == b))
                if left[a, b] and len(found):
                    left[a, b] -= 1
                    yield (a, b), atoms, first[found[0]], second[found[0]], bonds[found[0]]
            if not any(left.values()):
                return


def pairs_within(cells: Cells, cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each ordered pair within `cutoff`: its first atoms, its second atoms, and the vectors (n, 3) in Å."""
    neighbours = Neighbours(cells, cutoff)
    (shard,), points = neighbours.shards, neighbours.points
    first, listed = np.arange(len(cells.numbers)).repeat(np.diff(shard.ends)), shard.listed[: shard.ends[-1]]
    return first, points.atom[listed], points.positions[listed] - points.positions[points.home[first]]


def _straightened(
    functions: int, extra: int, min_dist: float, innermost: float, edge: float, cutoff: float, stiffness: float
) -> tuple[float, np.ndarray]:
    """The first few polynomials, with as much of `extra` further ones as straightens them inside `edge`.

    Returns the most that a combination's curvature inside is of its slope outside, and orthonormal
    coefficients (functions + extra, functions).
    """

    def derivative(r: np.ndarray, order: int) -> np.ndarray:
        values = radial_basis(r, functions + extra, min_dist, cutoff)
        return np.diff(values, order, axis=0) / (r[1] - r[0]) ** order

    r = np.linspace(edge, cutoff, 101)
    inside, outside = derivative(np.linspace(0.95 * innermost, _STRAIGHT * edge, 101), 2), derivative(r, 1)
    weighted = importance(r[1:], edge) * outside
    wanted = np.vstack([weighted, 0 * inside])[:, :functions]
    space = np.linalg.qr(np.linalg.lstsq(np.vstack([weighted, stiffness * inside]), wanted)[0])[0]
    return float(np.linalg.norm(inside @ space @ np.linalg.pinv(outside @ space), 2)), space
