"""Real spherical harmonics up to l = 3, and how they couple and rotate.

Each has a mean square of one over the sphere. The harmonics of degree l take places l² to (l + 1)² − 1.
"""

from functools import cache

import numpy as np

from hullward.lanes import kernel, routine

DEGREES = 4
HARMONICS = DEGREES**2

_A, _B, _C = 3**0.5, 15**0.5, 5**0.5 / 2
_D, _E, _F, _G = (35 / 8) ** 0.5, 105**0.5, (21 / 8) ** 0.5, 7**0.5 / 2


def places(degree: int) -> slice:
    return slice(degree**2, (degree + 1) ** 2)


@routine
def fill_harmonics(x: float, y: float, z: float, out: np.ndarray, row: int) -> None:
    """Writes the 16 harmonics of a unit vector to `out[row]`. Those of degree one point along x, y and z."""
    across, along = x * x - y * y, 5 * z * z - 1
    out[row, 0] = 1.0
    out[row, 1], out[row, 2], out[row, 3] = _A * x, _A * y, _A * z
    out[row, 4], out[row, 5], out[row, 6] = _B * x * y, _B * y * z, _B * x * z
    out[row, 7], out[row, 8] = _B / 2 * across, _C * (3 * z * z - 1)
    out[row, 9], out[row, 10] = _D * y * (3 * x * x - y * y), _D * x * (x * x - 3 * y * y)
    out[row, 11], out[row, 12] = _E * x * y * z, _E / 2 * z * across
    out[row, 13], out[row, 14], out[row, 15] = _F * y * along, _F * x * along, _G * z * (along - 2)


@routine
def turning(x: float, y: float, z: float, g: np.ndarray, row: int) -> tuple[float, float, float]:
    """The gradient of Σ g[row, k] · harmonic k on the unit sphere."""
    across, along = x * x - y * y, 5 * z * z - 1
    dx = _A * g[row, 1] + _B * (y * g[row, 4] + z * g[row, 6] + x * g[row, 7]) + _F * along * g[row, 14]
    dx += 3 * _D * (2 * x * y * g[row, 9] + across * g[row, 10]) + _E * z * (y * g[row, 11] + x * g[row, 12])
    dy = _A * g[row, 2] + _B * (x * g[row, 4] + z * g[row, 5] - y * g[row, 7]) + _F * along * g[row, 13]
    dy += 3 * _D * (across * g[row, 9] - 2 * x * y * g[row, 10]) + _E * z * (x * g[row, 11] - y * g[row, 12])
    dz = _A * g[row, 3] + _B * (y * g[row, 5] + x * g[row, 6]) + 6 * _C * z * g[row, 8]
    dz += _E * (x * y * g[row, 11] + across / 2 * g[row, 12]) + 3 * _G * along * g[row, 15]
    dz += 10 * _F * z * (y * g[row, 13] + x * g[row, 14])
    outward = x * dx + y * dy + z * dz
    return dx - outward * x, dy - outward * y, dz - outward * z


@kernel
def _fill_all(directions: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        fill_harmonics(directions[row, 0], directions[row, 1], directions[row, 2], out, row)


def harmonics(directions: np.ndarray) -> np.ndarray:
    """(..., 16) for unit vectors (..., 3)."""
    out = np.empty((*directions.shape[:-1], HARMONICS))
    _fill_all(np.ascontiguousarray(directions).reshape(-1, 3), out.reshape(-1, HARMONICS))
    return out


def _sphere(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that average every polynomial of up to this order exactly."""
    heights, weights = np.polynomial.legendre.leggauss(order // 2 + 1)
    z, angle = np.meshgrid(heights, np.linspace(0, 2 * np.pi, order + 1, endpoint=False))
    points = np.stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z], axis=-1)
    return points.reshape(-1, 3), np.tile(weights, order + 1) / (2 * order + 2)


def paths(source: int, highest: int) -> list[tuple[int, int]]:
    """The degrees of harmonic and product by which a feature of degree `source` reaches up to `highest`."""
    return [
        (harmonic, product)
        for harmonic in range(DEGREES)
        for product in range(abs(source - harmonic), min(source + harmonic, highest) + 1, 2)
    ]


def coupling(source: int, harmonic: int, product: int) -> np.ndarray:
    """Clebsch–Gordan coefficients (2l₁ + 1, 2l₂ + 1, 2l₃ + 1), scaled so that products have unit variance.

    The degrees have an even sum, so the coefficients are proportional to means of three harmonics.
    """
    points, weights = _sphere(3 * (DEGREES - 1))
    values = harmonics(points)
    means = np.einsum(
        "p,pa,pb,pc->abc", weights, *(values[:, places(d)] for d in (source, harmonic, product))
    )
    return np.where(np.abs(means) > 1e-9, means, 0) * np.sqrt(2 * product + 1) / np.linalg.norm(means)


@cache
def _projection() -> tuple[np.ndarray, np.ndarray]:
    points, weights = _sphere(2 * (DEGREES - 1))
    return points, weights[:, None] * harmonics(points)


def wigner(rotations: np.ndarray) -> np.ndarray:
    """The matrices (n, 16, 16) by which Cartesian rotations (n, 3, 3), proper or not, turn the harmonics."""
    points, weighted = _projection()
    return harmonics(points @ rotations.mT).mT @ weighted
