"""Hard spheres in a small periodic cell."""

import math

import numba
import numpy as np


@numba.njit(cache=True)
def clearance(cell: np.ndarray, fractional: np.ndarray, radii: np.ndarray, first: int) -> float:
    """The least distance / (rᵢ + rⱼ) among pairs with an atom from `first` on; 1 if no spheres overlap.

    `cell` is (3, 3) in Å and may have any skew. `fractional` is (n, 3), and `radii` (n,) in Å.
    """
    metric = np.zeros((3, 3))
    for a in range(3):
        for b in range(3):
            for c in range(3):
                metric[a, b] += cell[a, c] * cell[b, c]
    aa, bb, cc, bc, ac, ab = (
        metric[0, 0],
        metric[1, 1],
        metric[2, 2],
        metric[1, 2],
        metric[0, 2],
        metric[0, 1],
    )
    volume_squared = aa * bb * cc + 2 * ab * bc * ac - aa * bc * bc - bb * ac * ac - cc * ab * ab
    # Lattice planes per Å, which bound the images that can lie within a distance.
    along_a = math.sqrt((bb * cc - bc * bc) / volume_squared)
    along_b = math.sqrt((aa * cc - ac * ac) / volume_squared)
    along_c = math.sqrt((aa * bb - ab * ab) / volume_squared)
    least = 1.0
    for i in range(first, len(fractional)):
        for j in range(i + 1):
            contact = radii[i] + radii[j]
            reach = contact * least
            u = fractional[i, 0] - fractional[j, 0]
            v = fractional[i, 1] - fractional[j, 1]
            w = fractional[i, 2] - fractional[j, 2]
            for h in range(math.ceil(u - reach * along_a), math.floor(u + reach * along_a) + 1):
                for k in range(math.ceil(v - reach * along_b), math.floor(v + reach * along_b) + 1):
                    for m in range(math.ceil(w - reach * along_c), math.floor(w + reach * along_c) + 1):
                        if i != j or h != 0 or k != 0 or m != 0:
                            x, y, z = u - h, v - k, w - m
                            square = aa * x * x + bb * y * y + cc * z * z
                            square += 2 * (ab * x * y + ac * x * z + bc * y * z)
                            least = min(least, math.sqrt(max(square, 0.0)) / contact)
    return least


@numba.njit(cache=True)
def place_orbits(
    cell: np.ndarray,
    maps: np.ndarray,
    ends: np.ndarray,
    radii: np.ndarray,
    draws: np.ndarray,
    fractional: np.ndarray,
) -> float:
    """Put each orbit in turn at the first of its `draws` where it fits, or else at the roomiest.

    `maps` (n, 3, 4) gives each atom from its orbit's parameters, `ends` (orbits,) is the atom after each
    orbit, and `draws` is (orbits, tries, 3). Fills `fractional` (n, 3), and returns its `clearance`.
    """
    least, start = 1.0, 0
    for orbit, end in enumerate(ends):
        best, roomiest, tries = -1.0, 0, draws.shape[1]
        for attempt in range(tries + 1):
            x, y, z = draws[orbit, attempt if attempt < tries else roomiest]
            for atom in range(start, end):
                for axis in range(3):
                    row = maps[atom, axis]
                    fractional[atom, axis] = (row[0] * x + row[1] * y + row[2] * z + row[3]) % 1.0
            room = clearance(cell, fractional[:end], radii, start)
            if room > best:
                best, roomiest = room, attempt
            if room >= 1:
                break
        least, start = min(least, best), end
    return least
