"""The repulsive core of a fitted potential.

Polynomials run away below the shortest distance that they were fitted to, and their products far faster. So
each pair of species may only use radial functions that go on straight there, and a pair term with a fixed
wall repels. Both are written in MLIP's own radial basis: the potential's file needs nothing beside it.

No label says what the rest of the potential should add to the wall. So the loss has a small penalty on that,
for pairs that are pushed together alone, and a larger one wherever a test finds that a pair fails to repel.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from ase.units import Bohr, Hartree
from numpy.polynomial.chebyshev import chebvander, poly2cheb
from numpy.polynomial.polynomial import polypow

from hullward.crystals.batches import Cells
from hullward.crystals.neighbours import Neighbours
from hullward.mtp.basis import generate_basis
from hullward.mtp.potential import Potential

# As fractions of a pair's shortest training distance: where its functions may bend, beyond it; from where
# inwards they go straight; and from where it must repel.
_BEND, _STRAIGHT, _FOOT = 0.15, 0.8, 0.85
_STIFFNESS = 0.0008  # Å: the weight of a curvature inside against a wrong slope outside
_EXTRA = range(4, 17)  # polynomials that may be spent on straightening
_NEARLY = 3.0  # as straight, within this factor, as the most polynomials would make them
_LEFT, _RUNAWAY = 0.2, 10.0  # the least and the most that a pair's force may be of the wall's
_PENALTY, _STRICTER, _STRICTEST = 0.005, 10.0, 500.0  # of a usual loss; its growth with each failed test
_LEAST_FORCE, _LEAST_HEIGHT = 3.0, 20.0  # of the wall: eV/Å at its foot, and eV at its innermost point
_PROBES, _HOSTS, _HOST_WIDTH = 12, 3, 6.0  # distances and crystals per pair; Å


def repels_down_to(min_dist: float) -> float:
    """In Å, for a potential with this `min_dist`. Only bonds as short as hydrogen's make it less than 0.9."""
    return min(0.9, 2 / 3 * min_dist)


def radial_basis(r: np.ndarray, size: int, min_dist: float, cutoff: float) -> np.ndarray:
    """(len(r), size) MLIP's radial basis."""
    t = 2 * (r - min_dist) / (cutoff - min_dist) - 1
    return chebvander(t, size - 1) * np.maximum(cutoff - r, 0)[:, None] ** 2


def importance(r: np.ndarray, edge: float) -> np.ndarray:
    """(len(r), 1) weights for following a function. Few pairs are near the edge, so it may bend there."""
    return np.clip((r[:, None] / edge - 1) / _BEND, 0.1, 1) ** 2


class Probe(NamedTuple):
    """Two atoms that are pushed together along the unit vector `axis`, and the wall's force in eV/Å."""

    atoms: Atoms
    first: int
    second: int
    axis: np.ndarray
    wall: float
    penalty: float = 0.0

    @property
    def coulomb(self) -> float:
        """The force between the bare nuclei in eV/Å, which no true repulsion exceeds."""
        distance = self.atoms.get_distance(self.first, self.second, mic=True)
        return float(Hartree * Bohr * self.atoms.numbers[[self.first, self.second]].prod() / distance**2)

    def share(self, forces: np.ndarray) -> np.ndarray:
        """The repulsion in `forces` (n_atoms, 3, …), in units of the wall's."""
        return self.axis @ (forces[self.second] - forces[self.first]) / (2 * self.wall)


@dataclass(frozen=True, eq=False)
class Core:
    """What a fit may do at short range. Distances are in Å.

    Attributes:
        edges: (n, n) the shortest training distance of each pair of species.
        feet: (n, n) the distance from which each pair must repel.
        space: (n, n, polynomials, functions) orthonormal coefficients of the allowed radial functions.
        heights: (n, n) the wall at `innermost`, in eV. It falls as the highest power of (cutoff − r).
        failed: probes that a fit has failed, with their penalties.
    """

    elements: tuple[str, ...]
    min_dist: float
    innermost: float
    cutoff: float
    edges: np.ndarray
    feet: np.ndarray
    space: np.ndarray
    heights: np.ndarray
    failed: tuple[Probe, ...] = ()

    @classmethod
    def of(cls, elements: tuple[str, ...], closest: np.ndarray, cutoff: float, functions: int) -> "Core":
        """The core for a training set in which `closest` (n, n) are the shortest distances."""
        min_dist = 0.99 * float(closest.min())
        innermost = repels_down_to(min_dist)
        # Of a pair that was only seen far apart, or never, there must be some range left to fit.
        edges = np.minimum(closest, max(0.65 * cutoff, min_dist))
        fixed = min_dist, innermost, cutoff
        bends = [_straightened(functions, extra, edges.max(), *fixed)[0] for extra in _EXTRA]
        extra = _EXTRA[int(np.argmax(np.less_equal(bends, _NEARLY * bends[-1])))]
        radii = covalent_radii[[atomic_numbers[symbol] for symbol in elements]]
        feet = np.minimum(_FOOT * edges, 0.8 * (radii + radii[:, None])).clip(min=1.1 * innermost)
        spaces = [_straightened(functions, extra, edge, *fixed)[1] for edge in edges.flat]
        space = np.reshape(spaces, (*edges.shape, -1, functions))
        core = cls(elements, *fixed, edges, feet, space, 0 * edges)
        return replace(core, heights=np.maximum(_LEAST_FORCE / core._push(feet), _LEAST_HEIGHT))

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
        shape = poly2cheb(polypow(np.array([half, -half]) / width, self.size - 1, maxpower=None))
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

    @cached_property
    def probes(self) -> list[Probe]:
        """Those that the loss has a penalty for."""
        alone = [probe for bond in self._bonds(()) for probe in self._squeezed(*bond)]
        return [*(probe._replace(penalty=_PENALTY / len(alone)) for probe in alone), *self.failed]

    def safer(self, potential: Potential, hosts: Iterable[Atoms]) -> "Core | None":
        """A core to fit again with, if some pair repels far less than the wall, or more than its nuclei.

        Each pair is pushed together alone, and inside the first few `hosts` in which it is a bond.
        """
        penalty = min(_STRICTER * self.failed[-1].penalty, _STRICTEST) if self.failed else _PENALTY
        failed = []
        for bond in self._bonds(hosts):
            probes = self._squeezed(*bond)
            found = zip(probes, potential.predict((probe.atoms for probe in probes), 1), strict=True)
            shares = np.array([probe.share(prediction.forces) for probe, prediction in found])
            if shares.min() < _LEFT:
                failed.append(probes[shares.argmin()]._replace(penalty=penalty))
            excess = shares / [max(_RUNAWAY, probe.coulomb / probe.wall) for probe in probes]
            if excess.max() > 1:
                failed.append(probes[excess.argmax()]._replace(penalty=penalty))
        return replace(self, failed=(*self.failed, *failed)) if failed else None

    def _squeezed(
        self, pair: tuple[int, int], atoms: Atoms, first: int, second: int, bond: np.ndarray
    ) -> list[Probe]:
        """The bond at each distance from the wall's foot inwards; nothing, if there is no wall."""
        distances, probes = np.linspace(self.feet[pair], self.innermost, _PROBES), []
        axis = bond / np.linalg.norm(bond)
        for distance, force in zip(distances, self.heights[pair] * self._push(distances), strict=True):
            frame, shift = atoms.copy(), (bond - distance * axis) / 2
            frame.positions[[first, second]] += shift, -shift
            probes += [Probe(frame, first, second, axis, force)] if force else []
        return probes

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
    functions: int, extra: int, edge: float, min_dist: float, innermost: float, cutoff: float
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
    space = np.linalg.qr(np.linalg.lstsq(np.vstack([weighted, _STIFFNESS * inside]), wanted)[0])[0]
    return float(np.linalg.norm(inside @ space @ np.linalg.pinv(outside @ space), 2)), space
