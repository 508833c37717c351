"""A guess at the stiffness of small cells, from springs between near atoms. It preconditions relaxations."""

import math

import numpy as np

from hullward.crystals.batches import Cells
from hullward.crystals.neighbours import Neighbours, Points, Shard
from hullward.lanes import kernel

STIFFNESS = 150.0
"""In eV Å³. A bond's stiffness falls as r⁻⁵ from N2 to potassium metal, within a factor of about three."""
MAX_ATOMS = 100
"""The matrix is dense, so in a larger cell it would cost more than the steps that it saves."""
_REACH = 5.0  # Å
_SHEAR = 0.02  # a spring's stiffness across itself, as a share of that along it
_SOFTEST = 0.05  # eV/Å², for motions that no spring resists


class Springs:
    """For a batch of cells of one size. A vector holds a cell's displacements, and then strain × `length`."""

    def __init__(self, cells: Cells, length: float) -> None:
        count = len(cells.lattices)
        size = 3 * len(cells.numbers) // count + 9
        self._factors = np.zeros((count, size, size))
        neighbours = Neighbours(cells, _REACH)
        _add_springs(neighbours.points, neighbours.shards[0], 1 / length, self._factors)
        _factorise(self._factors)

    def give_way(self, rows: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """The moves (n, size) with which the cells numbered `rows` would answer these pulls."""
        moves = pulls.copy()
        _solve(self._factors, rows, moves)
        return moves


@kernel
def _add_springs(points: Points, shard: Shard, scale: float, matrices: np.ndarray) -> None:
    """Fills the lower triangles. A pair is listed from both ends, and each end adds its own atom's rows."""
    at, strain = points.positions, matrices.shape[1] - 9
    for atom in range(len(points.home)):
        cell, i, home = atom // (strain // 3), 3 * atom % strain, points.home[atom]
        for k in range(shard.ends[atom], shard.ends[atom + 1]):
            point = shard.listed[k]
            j = 3 * points.atom[point] % strain
            v = at[point, 0] - at[home, 0], at[point, 1] - at[home, 1], at[point, 2] - at[home, 2]
            squared = max(v[0] ** 2 + v[1] ** 2 + v[2] ** 2, 0.25)
            spring = STIFFNESS / squared**2 / math.sqrt(squared) * (1 - (squared / _REACH**2) ** 4)
            for a in range(3):
                for b in range(3):
                    block = spring * (v[a] * v[b] / squared + _SHEAR * (a == b))
                    matrices[cell, i + a, i + b] += block
                    matrices[cell, i + a, j + b] -= block
                    for c in range(3):
                        row, lever = strain + 3 * c + a, scale * v[c] * block
                        matrices[cell, row, i + b] -= lever
                        for d in range(c + 1):
                            matrices[cell, row, strain + 3 * d + b] += lever * scale * v[d] / 2
    for cell in range(len(matrices)):
        for row in range(matrices.shape[1]):
            matrices[cell, row, row] += _SOFTEST


@kernel
def _factorise(matrices: np.ndarray) -> None:
    """Cholesky's factors, in place."""
    for cell in range(len(matrices)):
        m = matrices[cell]
        for i in range(len(m)):
            for j in range(i + 1):
                rest = m[i, j]
                for k in range(j):
                    rest -= m[i, k] * m[j, k]
                m[i, j] = math.sqrt(rest) if i == j else rest / m[j, j]


@kernel
def _solve(factors: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    for row in range(len(rows)):
        m, x = factors[rows[row]], vectors[row]
        for i in range(len(x)):
            rest = x[i]
            for k in range(i):
                rest -= m[i, k] * x[k]
            x[i] = rest / m[i, i]
        for i in range(len(x) - 1, -1, -1):
            x[i] /= m[i, i]
            for k in range(i):
                x[k] -= m[i, k] * x[i]
