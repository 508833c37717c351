"""Neighbour lists in time linear in the number of atoms, for one large cell or thousands of tiny ones.

Each lattice is first reduced, so that skew costs nothing. The atoms and those of their periodic images that
are within reach become points in open space, sorted into bins. A list holds indices of points, so it stays
valid while atoms and cells move a little: only the points have to be placed again.
"""

import math
from typing import NamedTuple

import numpy as np

from hullward.crystals.batches import Cells
from hullward.errors import InputError
from hullward.lanes import WIDTH, kernel, routine
from hullward.threads import side_by_side

MAX_IMAGES = 200_000
"""Periodic copies of a cell within the cutoff. A cell that needs more has collapsed."""
_BINS_PER_REACH = 2
_MIN_SHARD = 4 * WIDTH  # atoms; with fewer, waking a thread costs more than it saves


class Shard(NamedTuple):
    """Consecutive atoms. The neighbours of atom `first + i` are the points `listed[ends[i]:ends[i + 1]]`."""

    first: int
    ends: np.ndarray
    listed: np.ndarray


class Points(NamedTuple):
    """Positions (n_points, 3) of atoms and images, the atom of each point, and the point of each atom."""

    positions: np.ndarray
    atom: np.ndarray
    home: np.ndarray


class Neighbours:
    """All pairs within `cutoff + skin` (Å), split into one shard per thread."""

    def __init__(self, cells: Cells, cutoff: float, skin: float = 0.0, threads: int = 1) -> None:
        if not (np.isfinite(cells.positions).all() and np.isfinite(cells.lattices).all()):
            raise InputError("A structure has positions or a cell that are not finite numbers.")
        self.cells, self.cutoff, self.reach = cells, cutoff, cutoff + skin
        self._cell_of = np.repeat(np.arange(len(cells.lattices)), cells.sizes)
        self._shifts, atom, home = _images(cells, self._cell_of, self.reach)
        positions = np.empty_like(self._shifts)
        _place(cells.positions, cells.lattices, self._cell_of, atom, self._shifts, positions)

        bounds = np.searchsorted(atom, cells.starts)
        low = np.minimum.reduceat(positions, bounds[:-1])
        extent = np.maximum.reduceat(positions, bounds[:-1]) - low
        # Where atoms are sparse, larger bins keep their number below that of the points.
        most = (
            np.cbrt(np.diff(bounds))[:, None]
            * np.maximum(extent, 1)
            / np.cbrt(np.maximum(extent, 1).prod(1))[:, None]
        )
        shape = np.maximum(np.minimum(extent * _BINS_PER_REACH / self.reach, most), 1).astype(np.int64)
        grid = _Grid(
            low, shape / np.maximum(extent, 1e-9), shape, np.cumsum(np.append(0, shape.prod(axis=1)))
        )
        rank, bin_ends = np.empty_like(atom), np.zeros(grid.first[-1] + 2, dtype=np.int64)
        _sort_into_bins(positions, atom, self._cell_of, grid, rank, bin_ends)
        order = np.empty_like(rank)
        order[rank] = np.arange(len(rank))
        self._shifts = self._shifts.take(order, axis=0)
        self.points = Points(positions.take(order, axis=0), atom[order], rank[home])

        n_atoms = len(cells.numbers)
        step = max(_MIN_SHARD, WIDTH * math.ceil(n_atoms / threads / WIDTH))

        def search(first: int) -> Shard:
            ends = np.zeros(min(step, n_atoms - first) + 1, dtype=np.int64)
            index = np.empty(int(0.4 * self.reach**3 * len(ends)) + 256, dtype=np.uint32)
            done = 0
            while True:
                shard = Shard(first, ends, index)
                done = _search(self.points, self._cell_of, grid, bin_ends, self.reach, shard, done)
                if done == len(ends) - 1:
                    return shard
                index = np.concatenate([index, np.empty_like(index)])

        self.shards = side_by_side(search, range(0, n_atoms, step))

    def move(self, positions: np.ndarray, lattices: np.ndarray) -> bool:
        """Follows the atoms to new places. False, with nothing changed, if the list could miss a pair."""
        before, slack = self.cells.positions, self.reach - self.cutoff
        if not np.array_equal(lattices, self.cells.lattices):
            if not np.isfinite(lattices).all():
                return False
            deformation = np.linalg.solve(self.cells.lattices, lattices)
            slack = self.reach * np.linalg.svd(deformation, compute_uv=False).min() - self.cutoff
            before = np.einsum("ia,iab->ib", before, deformation[self._cell_of])
        moved = positions - before
        if not 2 * math.sqrt(np.einsum("ia,ia->i", moved, moved).max()) <= slack:
            return False
        _place(positions, lattices, self._cell_of, self.points.atom, self._shifts, self.points.positions)
        return True


def reduced_lattice(lattice: np.ndarray) -> np.ndarray:
    """The shortest three vectors that span the same lattice."""
    reduced = np.array([lattice], float)
    _reduce(reduced, np.zeros((1, 3, 3)), np.ones((1, 3), bool))
    return reduced[0]


class _Grid(NamedTuple):
    """Per cell: the corner of its bins, bins per Å, bins per axis, and the number of its first bin."""

    low: np.ndarray
    density: np.ndarray
    shape: np.ndarray
    first: np.ndarray


def _images(cells: Cells, cell_of: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every point as a shift (in cell vectors) of an atom, and the point of each atom that is in its cell."""
    transforms = np.tile(np.eye(3), (len(cells.lattices), 1, 1))
    reduced = cells.lattices.copy()
    if (cells.volumes <= 1e-9).any():
        raise InputError("A structure's cell has no volume. Check its cell vectors.")
    _reduce(reduced, transforms, cells.periodic)
    inverse = np.linalg.inv(reduced)
    margin = (reach * np.linalg.norm(inverse, axis=1) + 1e-9) * cells.periodic
    if ((2 * margin + 1).prod(axis=1) > MAX_IMAGES).any():
        raise InputError(
            f"A structure's cell is so small that over {MAX_IMAGES:,} copies of it lie within {reach:g} Å. "
            "Lengths must be in Å."
        )
    fractions = np.einsum("ia,iab->ib", cells.positions, inverse[cell_of])
    fractions *= cells.periodic[cell_of]
    margin = margin[cell_of]
    lowest = np.ceil(-margin - fractions)
    counts = (np.floor(margin + cells.periodic[cell_of] - fractions) - lowest + 1).astype(np.int64)
    sizes = counts.prod(axis=1)
    x, y, z = (-np.floor(fractions) - lowest).astype(np.int64).T
    home = np.cumsum(sizes) - sizes + (x * counts[:, 1] + y) * counts[:, 2] + z
    shifts = np.empty((sizes.sum(), 3))
    _list_shifts(lowest, counts, transforms, cell_of, shifts)
    return shifts, np.repeat(np.arange(len(sizes)), sizes), home


@kernel
def _reduce(lattices: np.ndarray, transforms: np.ndarray, periodic: np.ndarray) -> None:
    """Shortens periodic vectors by whole multiples of each other until none can be (Minkowski)."""
    for cell in range(len(lattices)):
        v, i, unchanged = lattices[cell], 0, 0
        while unchanged < 3:
            i, j, k = (i + 1) % 3, (i + 2) % 3, i
            ij, ik, jk = _dot(v, i, j), _dot(v, i, k), _dot(v, j, k)
            jj, kk = _dot(v, j, j), _dot(v, k, k)
            best, best_m, best_n = -1e-9 * _dot(v, i, i), 0.0, 0.0
            for m, n in (
                (np.rint(ij / jj), 0.0),
                (0.0, np.rint(ik / kk)),
                (math.copysign(1.0, ij), math.copysign(1.0, ik)),
            ):
                m, n = m * periodic[cell, j], n * periodic[cell, k]
                change = m * m * jj + n * n * kk + 2 * (m * n * jk - m * ij - n * ik)
                if change < best and periodic[cell, i]:
                    best, best_m, best_n = change, m, n
            for a in range(3):
                v[i, a] -= best_m * v[j, a] + best_n * v[k, a]
                transforms[cell, i, a] -= best_m * transforms[cell, j, a] + best_n * transforms[cell, k, a]
            unchanged = 0 if best_m or best_n else unchanged + 1


@routine
def _dot(v: np.ndarray, i: int, j: int) -> float:
    return v[i, 0] * v[j, 0] + v[i, 1] * v[j, 1] + v[i, 2] * v[j, 2]


@kernel
def _list_shifts(
    lowest: np.ndarray, counts: np.ndarray, transforms: np.ndarray, cell_of: np.ndarray, shifts: np.ndarray
) -> None:
    point = 0
    for atom in range(len(counts)):
        cell = cell_of[atom]
        for x in range(counts[atom, 0]):
            for y in range(counts[atom, 1]):
                for z in range(counts[atom, 2]):
                    for a in range(3):
                        shifts[point, a] = (
                            (lowest[atom, 0] + x) * transforms[cell, 0, a]
                            + (lowest[atom, 1] + y) * transforms[cell, 1, a]
                            + (lowest[atom, 2] + z) * transforms[cell, 2, a]
                        )
                    point += 1


@kernel
def _place(
    positions: np.ndarray,
    lattices: np.ndarray,
    cell_of: np.ndarray,
    atom: np.ndarray,
    shifts: np.ndarray,
    points: np.ndarray,
) -> None:
    for point in range(len(atom)):
        cell = cell_of[atom[point]]
        for a in range(3):
            points[point, a] = positions[atom[point], a] + (
                shifts[point, 0] * lattices[cell, 0, a]
                + shifts[point, 1] * lattices[cell, 1, a]
                + shifts[point, 2] * lattices[cell, 2, a]
            )


@routine
def _bin(grid: _Grid, cell: int, axis: int, coordinate: float) -> int:
    return min(
        max(int((coordinate - grid.low[cell, axis]) * grid.density[cell, axis]), 0),
        grid.shape[cell, axis] - 1,
    )


@kernel
def _sort_into_bins(
    points: np.ndarray, atom: np.ndarray, cell_of: np.ndarray, grid: _Grid, rank: np.ndarray, ends: np.ndarray
) -> None:
    """A counting sort: `rank` gets each point's new place, and bin b holds places `ends[b]:ends[b + 1]`."""
    for point in range(len(atom)):
        cell, b = cell_of[atom[point]], 0
        for axis in range(3):
            b = b * grid.shape[cell, axis] + _bin(grid, cell, axis, points[point, axis])
        rank[point] = grid.first[cell] + b
        ends[rank[point] + 2] += 1
    for b in range(1, len(ends)):
        ends[b] += ends[b - 1]
    for point in range(len(atom)):
        b = rank[point] + 1
        rank[point] = ends[b]
        ends[b] += 1


@kernel
def _search(
    points: Points,
    cell_of: np.ndarray,
    grid: _Grid,
    bin_ends: np.ndarray,
    reach: float,
    shard: Shard,
    done: int,
) -> int:
    """Lists neighbours from the shard's atom `done` on. Returns how many atoms fitted into `shard.listed`."""
    at, index = points.positions, shard.listed
    for i in range(done, len(shard.ends) - 1):
        cell, home = cell_of[shard.first + i], points.home[shard.first + i]
        x, y, z = at[home, 0], at[home, 1], at[home, 2]
        z_low, z_high = _bin(grid, cell, 2, z - reach), _bin(grid, cell, 2, z + reach) + 1
        y_low, y_high = _bin(grid, cell, 1, y - reach), _bin(grid, cell, 1, y + reach) + 1
        count = np.uint64(shard.ends[i])
        for x_bin in range(_bin(grid, cell, 0, x - reach), _bin(grid, cell, 0, x + reach) + 1):
            for y_bin in range(y_low, y_high):
                column = grid.first[cell] + (x_bin * grid.shape[cell, 1] + y_bin) * grid.shape[cell, 2]
                low, high = np.uint64(bin_ends[column + z_low]), np.uint64(bin_ends[column + z_high])
                if count + high - low >= len(index):
                    return i
                for j in range(low, high):
                    dx, dy, dz = at[j, 0] - x, at[j, 1] - y, at[j, 2] - z
                    # Always written and only sometimes kept: a branch here would be mispredicted.
                    index[count] = j
                    count += np.uint64((dx * dx + dy * dy + dz * dz < reach * reach) & (np.int64(j) != home))
        shard.ends[i + 1] = count
    return len(shard.ends) - 1
