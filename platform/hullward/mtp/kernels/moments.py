"""The steps from neighbours to a site energy and back, for 16 atoms at a time, one in each SIMD lane."""

import math
from typing import NamedTuple

import numpy as np

from hullward.crystals.neighbours import Points, Shard
from hullward.lanes import WIDTH, gather, load, routine, splat, sqrt, store
from hullward.mtp.kernels.program import Program, Sums

# Rows of `Block.pairs[j]`: the unit vector, the distance, then f_μ and its derivative for each μ in turn.
X, Y, Z, R, RADIAL = 0, 1, 2, 3, 4


class Model(NamedTuple):
    """A potential as the kernels take it. `radial` is (centre, neighbour, μ, n) and includes the scaling."""

    program: Program
    radial: np.ndarray
    linear: np.ndarray
    min_dist: float
    cutoff: float


class Block(NamedTuple):
    """Working memory. The last axis of every array is the lane.

    Attributes:
        pairs: (depth, rows) the j-th neighbour of each lane. Lanes with fewer are padded at the cutoff.
        atom: (depth,) which atom that neighbour is an image of.
        offset: (depth,) where the pair's coefficients start in the flattened `Model.radial`.
        counts: the number of neighbours.
        chebyshev: (2 n,) the radial basis and its derivative, alternating, for one j.
        slots: the program's slots.
    """

    pairs: np.ndarray
    atom: np.ndarray
    offset: np.ndarray
    counts: np.ndarray
    chebyshev: np.ndarray
    slots: np.ndarray


def lane_array(*shape: int) -> np.ndarray:
    """Uninitialised vectors that start on a cache line, since a load across two lines costs double."""
    size = math.prod(shape) * WIDTH
    memory = np.empty(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(*shape, WIDTH)


def new_block(model: Model, shard: Shard) -> Block:
    depth = int(np.diff(shard.ends).max()) + 1
    program, (n_radial, n_chebyshev) = model.program, model.radial.shape[2:]
    slots = lane_array(program.adjoints + program.n_moments)
    slots[program.n_moments] = 1
    slots[program.n_moments + 1 : program.values.first] = model.linear[:, None]
    indices = np.empty((2, depth, WIDTH), dtype=np.int64)
    pairs = lane_array(depth, RADIAL + 2 * n_radial)
    return Block(pairs, indices[0], indices[1], np.zeros(WIDTH, np.int64), lane_array(2 * n_chebyshev), slots)


@routine
def fill_block(
    model: Model, points: Points, species: np.ndarray, shard: Shard, start: int, block: Block
) -> int:
    """Energies and adjoints of the shard's atoms from `start` on. Returns the depth in use."""
    depth = _collect_pairs(model, points, species, shard, start, block)
    for k in range(model.program.n_moments):
        store(block.slots, k, splat(0.0))
    for j in range(depth):
        _radial_functions(model, block, j)
        _add_moments(model.program.ranks, block.pairs, j, block.slots)
    _run(model.program.values, block.slots)
    return depth


@routine
def _collect_pairs(
    model: Model, points: Points, species: np.ndarray, shard: Shard, start: int, block: Block
) -> int:
    at, pairs, n_species = points.positions, block.pairs, len(model.radial)
    per_pair = model.radial.shape[2] * model.radial.shape[3]
    depth = 0
    for lane in range(WIDTH):
        count = np.uint64(0)
        if start + lane < len(shard.ends) - 1:
            centre = shard.first + start + lane
            home, row = points.home[centre], species[centre] * n_species
            x, y, z = at[home, 0], at[home, 1], at[home, 2]
            for entry in range(np.uint64(shard.ends[start + lane]), np.uint64(shard.ends[start + lane + 1])):
                point = shard.listed[entry]
                dx, dy, dz = at[point, 0] - x, at[point, 1] - y, at[point, 2] - z
                pairs[count, X, lane], pairs[count, Y, lane], pairs[count, Z, lane] = dx, dy, dz
                atom = np.uint64(points.atom[point])
                block.atom[count, lane] = atom
                block.offset[count, lane] = (row + species[atom]) * per_pair
                count += np.uint64(dx * dx + dy * dy + dz * dz < model.cutoff * model.cutoff)
        block.counts[lane] = count
        depth = max(depth, block.counts[lane])
    for lane in range(WIDTH):
        # Padding points at the lane's own atom, so that a NaN cannot leak into another structure.
        centre = shard.first + min(start + lane, len(shard.ends) - 2)
        for j in range(block.counts[lane], depth):
            pairs[j, X, lane], pairs[j, Y, lane], pairs[j, Z, lane] = model.cutoff, 0.0, 0.0
            block.atom[j, lane], block.offset[j, lane] = centre, 0
    return depth


@routine
def fill_chebyshev(model: Model, pairs: np.ndarray, j: int, out: np.ndarray) -> None:
    """The radial basis T_n(r) (cutoff − r)² on [min_dist, cutoff], and its derivative."""
    r = load(pairs, j * pairs.shape[1] + R)
    stretch = 2 / (model.cutoff - model.min_dist)
    t, gap = (r - model.min_dist) * stretch - 1.0, r - model.cutoff
    q, dq = gap * gap, 2.0 * gap
    # T_(−1) equals T_1, which starts the recurrence.
    q_before, dq_before = t * q, stretch * q + t * dq
    for n in range(model.radial.shape[3]):
        store(out, 2 * n, q)
        store(out, 2 * n + 1, dq)
        q, dq, q_before, dq_before = 2.0 * t * q - q_before, 2.0 * (stretch * q + t * dq) - dq_before, q, dq


@routine
def _radial_functions(model: Model, block: Block, j: int) -> None:
    pairs, row = block.pairs, j * block.pairs.shape[1]
    x, y, z = load(pairs, row + X), load(pairs, row + Y), load(pairs, row + Z)
    r = sqrt(x * x + y * y + z * z)
    inverse = 1.0 / r
    store(pairs, row + X, x * inverse)
    store(pairs, row + Y, y * inverse)
    store(pairs, row + Z, z * inverse)
    store(pairs, row + R, r)
    fill_chebyshev(model, pairs, j, block.chebyshev)
    n_species, _, n_radial, n_chebyshev = model.radial.shape
    for mu in range(n_radial):
        f, df = splat(0.0), splat(0.0)
        for n in range(n_chebyshev):
            if n_species == 1:
                c = splat(model.radial[0, 0, mu, n])
            else:
                c = gather(model.radial, block.offset, j, mu * n_chebyshev + n)
            f += c * load(block.chebyshev, 2 * n)
            df += c * load(block.chebyshev, 2 * n + 1)
        store(pairs, row + RADIAL + 2 * mu, f)
        store(pairs, row + RADIAL + 2 * mu + 1, df)


@routine
def _add_moments(ranks: np.ndarray, pairs: np.ndarray, j: int, slots: np.ndarray) -> None:
    row, k = j * pairs.shape[1], 0
    x = load(pairs, row + X)
    for mu in range(len(ranks)):
        for z_power in range(2):
            leading = load(pairs, row + RADIAL + 2 * mu)
            if z_power:
                leading *= load(pairs, row + Z)
            for length in range(ranks[mu] + 1 - z_power, 0, -1):
                term = leading
                for _ in range(length):
                    store(slots, k, load(slots, k) + term)
                    term *= x
                    k += 1
                leading *= load(pairs, row + Y)


@routine
def _run(sums: Sums, slots: np.ndarray) -> None:
    begin = np.uint32(0)
    for row in range(len(sums.ends)):
        value = splat(0.0)
        for term in range(begin, sums.ends[row]):
            value += sums.factor[term] * load(slots, sums.left[term]) * load(slots, sums.right[term])
        store(slots, sums.first + row, value)
        begin = sums.ends[row]


@routine
def angular_polynomial(
    coefficients: np.ndarray, first: int, rank: int, pairs: np.ndarray, j: int, out: np.ndarray
) -> None:
    """Horner's rule on one μ's monomials. Rows X, Y, Z of `out` get the gradient by u, row R the value."""
    row, k = j * pairs.shape[1], first
    x = load(pairs, row + X)
    for z_power in range(2):
        top = rank + 1 - z_power
        k += top * (top + 1) // 2
        term = k
        p, px, py = splat(0.0), splat(0.0), splat(0.0)
        for length in range(1, top + 1):
            term -= 1
            q, qx = load(coefficients, term), splat(0.0)
            for _ in range(length - 1):
                term -= 1
                qx = qx * x + q
                q = q * x + load(coefficients, term)
            y = load(pairs, row + Y)
            py = py * y + p
            p = p * y + q
            px = px * y + qx
        if z_power:
            store(out, Z, p)
            z = load(pairs, row + Z)
            p, px, py = load(out, R) + z * p, load(out, X) + z * px, load(out, Y) + z * py
        store(out, R, p)
        store(out, X, px)
        store(out, Y, py)
