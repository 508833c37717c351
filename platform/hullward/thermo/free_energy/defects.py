"""Antisites: what it costs to put the other element on each kind of site of a crystal."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.data import atomic_masses, atomic_numbers

from hullward.crystals.cells import repeats
from hullward.crystals.forces import Dynamics, Forces
from hullward.crystals.symmetry import RELAXED, space_group, standard_cell, symmetry
from hullward.thermo.free_energy.forces import at_rest
from hullward.thermo.free_energy.results import Rejected
from hullward.thermo.free_energy.watches import MAX_SHEAR, STRAY_SHARE, shear, strays

DISPLACEMENT = 0.05  # Å


class Antisite(NamedTuple):
    """`share` of the crystal's sites are of this kind, and belong to the element `host`.

    Swapping one such atom changes the total energy by `energy` (eV), and the entropy by `entropy` (eV/K).
    """

    host: str
    share: float
    energy: float
    entropy: float


@dataclass(frozen=True)
class Defects:
    """`energy` is the perfect crystal's, in eV/atom at rest; `swapped` that of an element's crystal
    made of the other. `filled` has that of a compound's lattice made of either element, if it relaxes.
    """

    group: int
    energy: float
    antisites: list[Antisite]
    swapped: float | None
    notes: list[str]
    filled: dict[str, float] = field(default_factory=dict)


def antisites(
    dynamics: Dynamics,
    crystal: Atoms,
    elements: tuple[str, str],
    size: int,
    vibrations: bool,
    rigid: bool = False,
) -> Defects:
    """Each one relaxed at zero pressure in about `size` atoms.

    The entropy always holds the change of mass, which the free energies of the crystals hold too. With
    `vibrations` it also holds the harmonic change of the forces. With `rigid` nothing is relaxed around an
    antisite, which gives a first guess for a crystal that holds only when warm.
    """
    other = {elements[0]: elements[1], elements[1]: elements[0]}
    cell = standard_cell(crystal)
    # The supercell starts with the atoms of the cell.
    kinds, perfect = kinds_of_site(cell), cell.repeat(repeats(cell, size).tolist())
    forces = dynamics(perfect)
    perfect, energy = at_rest(forces, perfect)
    stiffness = log_stiffness(forces, perfect) if vibrations else math.nan
    found, notes = [], ["the antisites are not relaxed"] * rigid
    for site, count in zip(*np.unique(kinds, return_index=True, return_counts=True)[1:], strict=True):
        host, defective = perfect.symbols[site], perfect.copy()
        defective.symbols[site] = other[host]
        forces = dynamics(defective)
        if rigid:
            swapped = forces(defective.positions, defective.cell.array).energy
        else:
            defective, swapped = at_rest(forces, defective)
        reached, sites = (atoms.get_scaled_positions(wrap=False) for atoms in (defective, perfect))
        if (
            strays(reached, sites, perfect.cell.array) > STRAY_SHARE
            or shear(perfect.cell[:], defective.cell[:]) > MAX_SHEAR
        ):
            raise Rejected(
                "transformed", f"at rest it turns into another crystal around one {other[host]} atom"
            )
        entropy = mass_entropy(host, other[host])
        if vibrations:
            softening = stiffness - log_stiffness(forces, defective) if math.isfinite(stiffness) else math.nan
            if math.isnan(softening):
                notes.append(
                    f"{other[host]} on a site of {host} has no vibrational entropy: a mode is unstable"
                )
            entropy += np.nan_to_num(softening) / 2
        found.append(Antisite(host, float(count / len(cell)), swapped - energy, float(units.kB * entropy)))
    end = _swapped(dynamics, cell, other[found[0].host]) if len(found) == 1 else None
    pure = {s: _swapped(dynamics, cell, s) for s in elements} if len(cell.symbols.species()) > 1 else {}
    filled = {symbol: value for symbol, value in pure.items() if value is not None}
    return Defects(space_group(crystal), energy / len(perfect), found, end, notes, filled)


def kinds_of_site(cell: Atoms) -> np.ndarray:
    """(n,) for each atom of a standard cell, the index of its entry in `Defects.antisites`."""
    return np.unique(symmetry(cell, RELAXED).crystallographic_orbits, return_inverse=True)[1]


def mass_entropy(host: str, guest: str) -> float:
    """In k: what the momenta gain when one atom of `host` becomes one of `guest`."""
    return 1.5 * math.log(atomic_masses[atomic_numbers[guest]] / atomic_masses[atomic_numbers[host]])


def _swapped(dynamics: Dynamics, crystal: Atoms, symbol: str) -> float | None:
    cell = crystal.copy()
    cell.symbols[:] = symbol
    try:
        return at_rest(dynamics(cell), cell)[1] / len(cell)
    except Rejected:
        return None


def log_stiffness(forces: Forces, atoms: Atoms) -> float:
    """ln det of the force constants (eV/Å²) without the three translations; NaN if a mode is unstable."""
    rows = np.empty((3 * len(atoms),) * 2)
    for index in range(len(rows)):
        nudge = np.zeros(len(rows))
        nudge[index] = DISPLACEMENT
        back, forth = (forces(atoms.positions + s * nudge.reshape(-1, 3), atoms.cell.array) for s in (-1, 1))
        rows[index] = (back.forces - forth.forces).ravel() / (2 * DISPLACEMENT)
    modes = np.linalg.eigvalsh((rows + rows.T) / 2)
    modes = np.delete(modes, np.abs(modes).argsort()[:3])
    return float(np.log(modes).sum()) if modes.min() > 0 else math.nan
