"""What ASSYST keeps out of a training set: odd cells, overlapping atoms, and high forces or energies."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from hullward.crystals.formulas import ATOMIC_NUMBERS, parse_element
from hullward.crystals.random.packing import clearance
from hullward.errors import InputError

# The paper's radii lie near its PAW spheres, and are 0.64 to 0.79 of the covalent ones.
_PAPER_RADII = {"Mg": 0.9, "Al": 0.95, "Ca": 1.15}
_OF_COVALENT = 0.7
SMALLEST_RADIUS, LARGEST_RADIUS = 0.3, 5.0  # Å

DIMER_STRETCHES = (1.0, 1.25, 1.5, 2.0)  # of the distance at which the spheres touch
SQUEEZED = 0.65  # of that distance, for a dimer that shows the wall behind it
_VACUUM = 8.0  # Å
# Some dimers, such as Mo2, still attract where the spheres touch, and would leave no structure in.
LEAST_FORCE, LEAST_ENERGY = 3.0, 2.0  # eV/Å and eV/atom


def hard_radii(elements: Iterable[str], given: Mapping[str, float] | None = None) -> dict[str, float]:
    """Each element's radius in Å: the given one, else the paper's, else 0.7 of the covalent radius."""
    chosen = {parse_element(symbol): radius for symbol, radius in (given or {}).items()}
    for symbol, radius in chosen.items():
        if not SMALLEST_RADIUS <= radius <= LARGEST_RADIUS:
            raise InputError(
                f"the radius of {symbol} must be from {SMALLEST_RADIUS} to {LARGEST_RADIUS:g} Å, not {radius}"
            )

    def default(symbol: str) -> float:
        scaled = round(_OF_COVALENT * float(covalent_radii[ATOMIC_NUMBERS[symbol]]), 2)
        return _PAPER_RADII.get(symbol, max(SMALLEST_RADIUS, scaled))

    return {symbol: float(chosen.get(symbol) or default(symbol)) for symbol in elements}


def aspect_ratio(cell: np.ndarray) -> float:
    """The longest cell vector over the shortest."""
    squares = (cell * cell).sum(axis=1)
    return math.sqrt(squares.max() / squares.min())


@dataclass(frozen=True)
class GeometryFilter:
    """`radii` are in Å, and `max_volume` in Å³/atom."""

    radii: Mapping[str, float]
    max_aspect: float = 6.0
    max_volume: float = 300.0

    def fault(self, atoms: Atoms) -> str | None:
        """The reason to reject a structure, if there is one."""
        cell = atoms.cell.array
        if aspect_ratio(cell) > self.max_aspect:
            return "aspect ratio"
        volume = abs(np.linalg.det(cell)) / len(atoms)
        if volume > self.max_volume:
            return "volume"
        radii = np.array([self.radii[symbol] for symbol in atoms.get_chemical_symbols()])
        # No packing is that dense, and the images of a collapsed cell would take long to search.
        if volume < radii.min() ** 3 or clearance(cell, atoms.positions @ np.linalg.inv(cell), radii, 0) < 1:
            return "pair distance"
        return None


@dataclass(frozen=True)
class LabelFilter:
    """`max_force` is in eV/Å. `max_energy` is in eV/atom above the `free_atoms`, whose energies are in eV."""

    max_force: float
    max_energy: float
    free_atoms: Mapping[str, float]

    def fault(self, symbols: Sequence[str], energy: float, forces: np.ndarray) -> str | None:
        """Any reason to reject a structure with this total energy and these (n, 3) forces."""
        if (forces * forces).sum(axis=1).max() > self.max_force**2:
            return "force"
        free = sum(self.free_atoms.get(symbol, math.inf) for symbol in symbols)
        return "energy" if energy - free > self.max_energy * len(symbols) else None


def free_atom(symbol: str) -> Atoms:
    return Atoms(symbol, cell=[_VACUUM] * 3, pbc=True)


def dimer(first: str, second: str, distance: float) -> Atoms:
    """Two atoms along z, far from their images."""
    box = [_VACUUM, _VACUUM, _VACUUM + distance]
    return Atoms([first, second], [(0, 0, 0), (0, 0, distance)], cell=box, pbc=True)


def dimer_curves(radii: Mapping[str, float]) -> dict[tuple[str, str], list[Atoms]]:
    """For each pair of elements, dimers from where their spheres touch outwards."""
    return {
        (a, b): [dimer(a, b, stretch * (radii[a] + radii[b])) for stretch in DIMER_STRETCHES]
        for a, b in itertools.combinations_with_replacement(sorted(radii), 2)
    }


def squeezed_dimers(radii: Mapping[str, float]) -> list[Atoms]:
    """For each pair of elements, a dimer closer than any pair that the filters let in."""
    pairs = itertools.combinations_with_replacement(sorted(radii), 2)
    return [dimer(a, b, SQUEEZED * (radii[a] + radii[b])) for a, b in pairs]


def dimer_limits(curves: Iterable[Sequence[Atoms]]) -> tuple[float, float]:
    """Limits on forces (eV/Å) and energies (eV/atom) from labelled `dimer_curves`.

    The force is the weakest repulsion at contact, as in the paper. The energy is the largest climb from
    the bottom of a curve to contact.
    """
    forces, climbs = [], []
    for curve in curves:
        energies = [atoms.get_potential_energy() for atoms in curve]
        forces.append(float(curve[0].get_forces()[1, 2]))
        climbs.append(float(energies[0] - min(energies)))
    return max(LEAST_FORCE, min(forces, default=0)), max([LEAST_ENERGY, *climbs])
