"""The two systems whose free energies are known: the Einstein crystal and the Uhlenbeck–Ford fluid."""

import math

import numba
import numpy as np
from ase import units
from ase.data import atomic_masses
from scipy.spatial import cKDTree

from hullward.crystals.forces import Evaluation

# The fluid's pair energy is −STRENGTH kT ln(1 − exp(−r²/σ²)). σ is chosen so that its reduced density
# (πσ²)^(3/2) ρ / 2 is always DENSITY, so one number gives its excess free energy: EXCESS kT per atom.
# That is the value of Paula Leite et al. (2016); benchmarks/phase_fluid.py integrates it anew.
STRENGTH, DENSITY, EXCESS = 50.0, 0.5, 10.1576
_CUTOFF, _SKIN = 3.8, 0.8  # in σ; the tail holds 6e-5 kT per atom

_PLANCK = units._hplanck * units.J * units.s
_NO_VIRIAL = np.zeros((3, 3))


def log_wavelength(numbers: np.ndarray, kelvin: float) -> float:
    """The mean over atoms of ln Λ, with the thermal wavelength Λ in Å."""
    return float(np.log(_PLANCK / np.sqrt(2 * np.pi * atomic_masses[numbers] * units.kB * kelvin)).mean())


class EinsteinCrystal:
    """Each atom on a spring to its site (n, 3). `springs` (n,) are in eV/Å²."""

    def __init__(self, sites: np.ndarray, springs: np.ndarray) -> None:
        self._sites, self._springs = sites, springs[:, None]

    def __call__(self, positions: np.ndarray, cell: np.ndarray) -> Evaluation:
        moved = positions - self._sites
        forces = -self._springs * moved
        return Evaluation(-0.5 * np.vdot(forces, moved), forces, _NO_VIRIAL)

    def free_energy(self, numbers: np.ndarray, kelvin: float) -> float:
        """In kT per atom, such that adding the work of a switch gives the free energy of an infinite crystal.

        The switch holds the centre still, so it misses three modes. In an infinite crystal, their place is
        taken by sound waves about N^(1/3) times slower than these springs, which gives −ln N.
        """
        widths = np.sqrt(2 * np.pi * units.kB * kelvin / self._springs)
        size = len(numbers)
        return 3 * (log_wavelength(numbers, kelvin) - float(np.log(widths).mean())) - math.log(size) / size


class UhlenbeckFord:
    """The fluid for `size` atoms in a fixed cube with this `edge` in Å. All elements are alike in it."""

    def __init__(self, size: int, edge: float, kelvin: float, strength: float = STRENGTH) -> None:
        self._edge, self._depth = edge, strength * units.kB * kelvin
        self._width = edge * (2 * DENSITY / size) ** (1 / 3) / math.sqrt(math.pi)
        self._listed = np.full((size, 3), np.inf)

    def __call__(self, positions: np.ndarray, cell: np.ndarray) -> Evaluation:
        moved = positions - self._listed
        if np.einsum("ia,ia->i", moved, moved).max() > (_SKIN * self._width / 2) ** 2:
            # Twice, because a tiny negative number wraps to the edge itself.
            tree = cKDTree(positions % self._edge % self._edge, boxsize=self._edge)
            self._pairs = tree.query_pairs((_CUTOFF + _SKIN) * self._width, output_type="ndarray")
            self._listed = positions.copy()
        forces = np.zeros_like(positions)
        energy = _pair_forces(positions / self._width, self._edge / self._width, self._pairs, forces)
        return Evaluation(self._depth * energy, self._depth / self._width * forces, _NO_VIRIAL)

    def free_energy(self, numbers: np.ndarray, kelvin: float) -> float:
        """In kT per atom, of the infinite fluid with this composition."""
        shares = np.unique(numbers, return_counts=True)[1] / len(numbers)
        ideal = math.log(len(numbers) / self._edge**3) + 3 * log_wavelength(numbers, kelvin) - 1
        return ideal + float(shares @ np.log(shares)) + EXCESS


@numba.njit(cache=True, fastmath={"contract"}, error_model="numpy")
def _pair_forces(positions: np.ndarray, edge: float, pairs: np.ndarray, forces: np.ndarray) -> float:
    """Σ −ln(1 − exp(−r²)) over nearest images, with lengths in σ. Its forces are added to `forces`."""
    energy, product, inverse = 0.0, 1.0, 1 / edge
    for pair in range(len(pairs)):
        i, j = pairs[pair, 0], pairs[pair, 1]
        x = positions[i, 0] - positions[j, 0]
        y = positions[i, 1] - positions[j, 1]
        z = positions[i, 2] - positions[j, 2]
        x, y, z = (
            x - edge * np.rint(x * inverse),
            y - edge * np.rint(y * inverse),
            z - edge * np.rint(z * inverse),
        )
        square = x * x + y * y + z * z
        if square < _CUTOFF**2:
            gauss = math.exp(-square)
            # One logarithm serves many pairs.
            product *= 1 - gauss
            if product < 1e-100:
                energy, product = energy - math.log(product), 1.0
            push = 2 * gauss / (1 - gauss)
            for axis, along in enumerate((x, y, z)):
                forces[i, axis] += push * along
                forces[j, axis] -= push * along
    return energy - math.log(product)
