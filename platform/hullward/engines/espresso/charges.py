"""Atomic charges from a valence density on a periodic grid: Bader, Hirshfeld and Voronoi deformation density.

Densities are in electrons/Å³ on arrays with one axis per cell vector. Charges are positive for cations.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce
from ase.io.cube import write_cube
from ase.units import Bohr
from scipy import fft, signal, special
from scipy.spatial import cKDTree

from hullward.crystals.extras import total_charge
from hullward.engines import processes
from hullward.engines.results import CalculationError

_SPACING = 0.07  # Å, to which a density is interpolated before it is cut into basins
# Slater's groups of orbitals: capacity, principal quantum number, and its effective value.
_SHELLS = (
    (2, 1, 1),
    (8, 2, 2),
    (8, 3, 3),
    (10, 3, 3),
    (8, 4, 3.7),
    (10, 4, 3.7),
    (14, 4, 3.7),
    (8, 5, 4),
    (10, 5, 4),
)


@dataclass(frozen=True)
class FreeAtom:
    """The valence density of a neutral, spherical atom at the radii `r` (Å)."""

    r: np.ndarray
    density: np.ndarray
    electrons: float

    @classmethod
    def from_box(cls, box: Atoms, density: np.ndarray) -> "FreeAtom":
        """The spherical average about the origin of a box that holds one atom there."""
        shells, members = np.unique(
            np.linalg.norm(_wavevectors(box, density.shape), axis=-1).round(6), return_inverse=True
        )
        amplitudes = np.bincount(members.ravel(), fft.fftn(density).real.ravel()) / density.size
        r = np.linspace(0, np.linalg.norm(minkowski_reduce(box.cell.array)[0][0]) / 2, 600)
        return cls(r, np.sinc(np.outer(r, shells) / np.pi) @ amplitudes, amplitudes[0] * box.get_volume())

    def form_factor(self, wavenumbers: np.ndarray) -> np.ndarray:
        """The Fourier transform (electrons), at wavenumbers in 1/Å."""
        table = np.linspace(0, wavenumbers.max(), 4000)
        values = np.trapezoid(np.sinc(np.outer(table, self.r) / np.pi) * self.density * self.r**2, self.r)
        return np.interp(wavenumbers, table, values * self.electrons / values[0])


def _wavevectors(atoms: Atoms, shape: Sequence[int]) -> np.ndarray:
    indices = np.stack(np.meshgrid(*(fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"), axis=-1)
    return 2 * np.pi * indices @ atoms.cell.reciprocal()[:]


def deformation_charges(
    atoms: Atoms, density: np.ndarray, free: Mapping[str, FreeAtom]
) -> tuple[np.ndarray, np.ndarray]:
    """Hirshfeld and Voronoi charges: two ways to share out the density's change from free atoms."""
    wavevectors = _wavevectors(atoms, density.shape)
    factors = {
        symbol: atom.form_factor(np.linalg.norm(wavevectors, axis=-1)) for symbol, atom in free.items()
    }
    voxel = atoms.get_volume() / density.size

    def free_density(index: int) -> np.ndarray:
        phases = np.exp(-1j * wavevectors @ atoms.positions[index])
        return fft.ifftn(factors[atoms.symbols[index]] * phases).real / voxel

    promolecule, weights = np.zeros_like(density), np.zeros_like(density)
    for index in range(len(atoms)):
        promolecule += (one := free_density(index))
        # A pseudo-density can dip below zero near its nucleus.
        weights += np.abs(one)
    gained = (density - promolecule) * voxel
    hirshfeld = [-(gained * np.abs(free_density(index)) / weights).sum() for index in range(len(atoms))]

    gained = _refined(atoms, gained)
    gained *= density.size / gained.size
    distances, nearest = _nearest_atoms(atoms, gained.shape, 4)
    # Symmetry puts whole planes of points on the faces between cells.
    tied = distances < distances[:, :1] + 1e-6
    shares = gained.reshape(-1, 1) * tied / tied.sum(axis=1, keepdims=True)
    return np.array(hirshfeld), -np.bincount(nearest.ravel(), shares.ravel(), len(atoms))


def bader_charges(
    atoms: Atoms, density: np.ndarray, valences: np.ndarray, program: str, folder: Path
) -> np.ndarray:
    """Charges in the basins of the total density, by the Henkelman group's `bader`.

    A valence density has no maximum at a nucleus, so model cores are added to find the basins.
    Only the valence density is integrated, which the grid does exactly.
    """
    valence = _refined(atoms, density)
    distances, nearest = (column.reshape(valence.shape) for column in _nearest_atoms(atoms, valence.shape, 1))
    total = valence.copy()
    for index, (number, outer) in enumerate(zip(atoms.numbers, valences, strict=True)):
        near = nearest == index
        total[near] += _core_density(number, round(number - outer), np.maximum(distances[near], 0.02))
    for name, data in {"valence.cube": valence, "total.cube": total}.items():
        with (folder / name).open("w") as file:
            write_cube(
                file, Atoms(atoms.numbers, atoms.get_positions(wrap=True), cell=atoms.cell), data * Bohr**3
            )
    status, text = processes.run_program([program, "valence.cube", "-ref", "total.cube"], folder, {})
    if status or not (folder / "ACF.dat").exists():
        raise CalculationError(
            processes.cause_of(status), f"bader ended with status {status}: {' '.join(text[-300:].split())}"
        )
    populations = np.loadtxt(folder / "ACF.dat", skiprows=2, max_rows=len(atoms), usecols=4, ndmin=1)
    electrons = valences.sum() - total_charge(atoms)
    if abs(populations.sum() - electrons) > 0.002 * electrons:
        raise CalculationError("crash", f"bader found {populations.sum():.2f} of {electrons:g} electrons")
    return valences - populations


def _core_density(number: int, electrons: int, r: np.ndarray) -> np.ndarray:
    """The density of an atom's innermost electrons in Slater orbitals, at radii in Å."""
    density = np.zeros_like(r)
    inner: list[tuple[int, int]] = []
    for capacity, n, effective in _SHELLS:
        if capacity == 14 and number < 72:
            continue
        filled = min(capacity, electrons - sum(count for count, _ in inner))
        if filled <= 0:
            break
        shielding = sum(count * (0.85 if capacity == 8 and m == n - 1 else 1) for count, m in inner)
        decay = 2 * (number - shielding - 0.35 * (filled - 1)) / effective / Bohr
        norm = decay ** (2 * effective + 1) / (4 * np.pi * special.gamma(2 * effective + 1))
        density += filled * norm * r ** (2 * effective - 2) * np.exp(-decay * r)
        inner.append((filled, n))
    return density


def _refined(atoms: Atoms, data: np.ndarray) -> np.ndarray:
    """The same Fourier series on a finer grid."""
    for axis, length in enumerate(atoms.cell.lengths()):
        data = signal.resample(
            data, max(data.shape[axis], 12 * int(np.ceil(length / _SPACING / 12))), axis=axis
        )
    return data


def _nearest_atoms(atoms: Atoms, shape: Sequence[int], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances to the `count` atoms nearest each grid point and their indices, shape (points, count)."""
    cell = np.array(minkowski_reduce(atoms.cell.array)[0])
    inverse = np.linalg.inv(cell)
    points = (np.indices(shape).reshape(3, -1).T / shape) @ atoms.cell.array @ inverse % 1 @ cell
    shifts = np.indices((3, 3, 3)).reshape(3, -1).T - 1
    images = ((atoms.positions @ inverse % 1)[:, None] + shifts) @ cell
    distances, found = cKDTree(images.reshape(-1, 3)).query(points, range(1, count + 1))
    return distances, found // len(shifts)
