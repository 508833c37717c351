"""Kernels for what each atom contributes: energy, forces and virial; and the derivatives that grade it."""

import numpy as np

from hullward.crystals.neighbours import Points, Shard
from hullward.lanes import WIDTH, kernel, load, routine, splat, store
from hullward.mtp.kernels.moments import (
    RADIAL,
    Block,
    Model,
    R,
    X,
    Y,
    Z,
    angular_polynomial,
    fill_block,
    fill_chebyshev,
)

# Columns of the per-atom output of `site_forces`. The virial takes six, in Voigt order.
ENERGY, NEAREST, VIRIAL, N_COLUMNS = 0, 1, 2, 8
# Rows of its scratch array, after the four that `angular_polynomial` fills.
_PAIR, _CENTRE, _VIRIAL, SCRATCH_ROWS = 4, 7, 10, 16


@kernel
def site_forces(
    model: Model,
    points: Points,
    species: np.ndarray,
    shard: Shard,
    block: Block,
    scratch: np.ndarray,
    sites: np.ndarray,
    forces: np.ndarray,
) -> None:
    """Fills the shard's rows of `sites` (n_atoms, N_COLUMNS) and adds its atoms' share to all `forces`."""
    size = len(shard.ends) - 1
    for start in range(0, size, WIDTH):
        depth = fill_block(model, points, species, shard, start, block)
        for row in range(_CENTRE, SCRATCH_ROWS):
            store(scratch, row, splat(0.0))
        for j in range(depth):
            _pair_gradient(model, block, j, scratch)
            for lane in range(WIDTH):
                atom = np.uint64(block.atom[j, lane])
                for a in range(3):
                    forces[atom, a] -= scratch[_PAIR + a, lane]
        for lane in range(min(WIDTH, size - start)):
            centre = shard.first + start + lane
            sites[centre, ENERGY] = block.slots[model.program.energy, lane]
            nearest = model.cutoff
            for j in range(block.counts[lane]):
                nearest = min(nearest, block.pairs[j, R, lane])
            sites[centre, NEAREST] = nearest
            for a in range(3):
                forces[centre, a] += scratch[_CENTRE + a, lane]
            for a in range(6):
                sites[centre, VIRIAL + a] = scratch[_VIRIAL + a, lane]


@routine
def _pair_gradient(model: Model, block: Block, j: int, scratch: np.ndarray) -> None:
    """The site energy's gradient by the vector to neighbour j, added also to the centre's sums."""
    pairs, row, first = block.pairs, j * block.pairs.shape[1], model.program.adjoints
    along, gx, gy, gz = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for mu in range(len(model.program.ranks)):
        rank = model.program.ranks[mu]
        angular_polynomial(block.slots, first, rank, pairs, j, scratch)
        first += (rank + 1) * (rank + 1)
        f = load(pairs, row + RADIAL + 2 * mu)
        along += load(pairs, row + RADIAL + 2 * mu + 1) * load(scratch, R)
        gx, gy, gz = gx + f * load(scratch, X), gy + f * load(scratch, Y), gz + f * load(scratch, Z)
    x, y, z, r = load(pairs, row + X), load(pairs, row + Y), load(pairs, row + Z), load(pairs, row + R)
    inverse = 1.0 / r
    along -= (x * gx + y * gy + z * gz) * inverse
    gx, gy, gz = along * x + gx * inverse, along * y + gy * inverse, along * z + gz * inverse
    store(scratch, _PAIR + X, gx)
    store(scratch, _PAIR + Y, gy)
    store(scratch, _PAIR + Z, gz)
    x, y, z = x * r, y * r, z * r
    row = _CENTRE
    for term in (gx, gy, gz, gx * x, gy * y, gz * z, gy * z, gx * z, gx * y):
        store(scratch, row, load(scratch, row) + term)
        row += 1


@kernel
def site_gradients(
    model: Model,
    points: Points,
    species: np.ndarray,
    shard: Shard,
    block: Block,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds each site energy's derivatives by the radial, species and linear coefficients to `out`."""
    program, size, n_chebyshev = model.program, len(shard.ends) - 1, model.radial.shape[3]
    linear = model.radial.size + len(model.radial)
    for start in range(0, size, WIDTH):
        used = min(WIDTH, size - start)
        for j in range(fill_block(model, points, species, shard, start, block)):
            fill_chebyshev(model, block.pairs, j, block.chebyshev)
            first = program.adjoints
            for mu in range(len(program.ranks)):
                angular_polynomial(block.slots, first, program.ranks[mu], block.pairs, j, scratch)
                first += (program.ranks[mu] + 1) * (program.ranks[mu] + 1)
                for lane in range(used):
                    column = block.offset[j, lane] + mu * n_chebyshev
                    for n in range(n_chebyshev):
                        out[shard.first + start + lane, column + n] += (
                            scratch[R, lane] * block.chebyshev[2 * n, lane]
                        )
        for lane in range(used):
            centre = shard.first + start + lane
            out[centre, model.radial.size + species[centre]] = 1.0
            for k in range(len(program.functions)):
                out[centre, linear + k] = block.slots[program.functions[k], lane]
