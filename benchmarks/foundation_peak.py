"""How near the foundation potential's kernels come to the processor's peak, on one thread.

Both are counted in multiply-adds of 16 single-precision numbers. The peak is a loop of nothing else.
"""

import time

import numba
import numpy as np
from public_data import WEIGHTS

from hullward.crystals import get_prototype
from hullward.crystals.batches import Cells
from hullward.crystals.neighbours import Neighbours
from hullward.crystals.prototypes.first_geometry import first_geometry
from hullward.foundation.kernels.harmonics import coupling, paths
from hullward.foundation.kernels.unrolling import unrolled
from hullward.foundation.network import load_network

SUMS, TURNS = 20, 1_000_000


@unrolled
def multiply_add(code, values, turns):
    sums, factor = code.sums(SUMS), values[0]
    for k in range(SUMS):
        sums[k] = values[k]
    for _ in code.range(turns):
        for k in range(SUMS):
            sums[k] = sums[k] * factor + factor
    for k in range(SUMS):
        values[k] = sums[k]


@numba.njit
def loop(values):
    multiply_add(values, TURNS)


def least_time(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return min(times)


network = load_network(WEIGHTS)
packed, per_edge, per_atom = network._packed, 0, 0
for layer, shapes, after in zip(packed.layers, packed.shapes, [*packed.shapes[1:], None], strict=True):
    for degree, width in enumerate(shapes.sent):
        for path in paths(degree, layer.highest):
            # A term forward and two back; a row once and three times; the spline, again, and its slope.
            per_edge += width * (3 * coupling(degree, *path).any(axis=2).sum() + 4 * (2 * degree + 1) + 13)
        onward = after.sent[degree] + after.update[degree] if after else 0
        products = shapes.summed[degree] * shapes.update[degree] + shapes.gated[degree] * onward
        per_atom += 2 * 16 * (2 * degree + 1) * products

peak = SUMS * TURNS / least_time(lambda: loop(np.full(16 * SUMS, 0.5, np.float32)), 20)
print(f"Peak: {32e-9 * peak:.0f} GFLOP/s. The network needs {per_edge:,} per edge and {per_atom:,} per atom")
for repeats in (1, 1, 1), (2, 2, 1), (5, 5, 2):
    atoms = first_geometry(get_prototype("elpasolite"), ("Al", "Na", "K", "F")).repeat(repeats)
    atoms.rattle(0.05)
    cells = Cells.of([atoms])
    needed = per_atom * len(atoms) + per_edge * Neighbours(cells, network.cutoff).shards[0].ends[-1]
    seconds = least_time(lambda cells=cells: network.evaluate(cells), 2 + 2000 // len(atoms))
    print(f"{len(atoms)} atoms: {1000 * seconds:.2f} ms, {needed / seconds / peak:.0%} of the peak")
