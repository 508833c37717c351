"""Standard cells and supercells, through spglib."""

import itertools
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import spglib
from ase import Atoms
from ase.build import bulk, make_supercell
from ase.geometry import minkowski_reduce
from ase.neighborlist import neighbor_list

from hullward.errors import InputError

LATTICES = ("fcc", "hcp", "bcc")
TOLERANCE = 0.01  # Å
LOOSE = 0.15  # Å, for a minimum that was relaxed coarsely or by an early potential


def _spglib(function: Any, atoms: Atoms, tolerance: float, **options: Any) -> Any:
    cell, found = (atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers), None
    # A failure is None or an exception, by spglib's version and by a switch that other libraries set.
    failure: Any = getattr(spglib, "SpglibError", ())
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning), suppress(failure):
        found = function(cell, symprec=tolerance, **options)
    if found is None:
        raise InputError(
            f"the symmetry of {atoms.get_chemical_formula()} cannot be found. Do atoms overlap, "
            "or has it no cell?"
        )
    return found


def symmetry(atoms: Atoms, tolerance: float = TOLERANCE) -> Any:
    """spglib's data set."""
    return _spglib(spglib.get_symmetry_dataset, atoms, tolerance)


def primitive(atoms: Atoms, tolerance: float = TOLERANCE) -> Atoms:
    """The standard primitive cell, with exactly the symmetry that it has within `tolerance` (Å)."""
    cell, fractional, numbers = _spglib(spglib.standardize_cell, atoms, tolerance, to_primitive=True)
    return Atoms(numbers=numbers, cell=cell, scaled_positions=fractional, pbc=True)


def conventional_matrix(atoms: Atoms) -> np.ndarray:
    """(3, 3): the conventional cell's vectors as rows, in units of those of `atoms`."""
    return np.linalg.inv(symmetry(atoms).transformation_matrix).T.round(6)


def conventional(atoms: Atoms) -> Atoms:
    """The conventional cell with its orientation kept, or the cell itself if that is no multiple of it."""
    matrix = conventional_matrix(atoms)
    # A relaxation can end in a crystal with a smaller primitive cell than it began with.
    return make_supercell(atoms, matrix.astype(int)) if (matrix == matrix.round()).all() else atoms.copy()


def elemental(symbol: str, lattice: str, volume: float, *, cubic: bool = False) -> Atoms:
    """fcc, bcc or ideal hcp with `volume` Å³ per atom."""
    shape: dict[str, Any] = {"covera": (8 / 3) ** 0.5} if lattice == "hcp" else {"cubic": cubic}
    atoms = bulk(symbol, lattice, a=1.0, **shape)
    return scaled(atoms, volume * len(atoms) / atoms.get_volume())


def scaled(atoms: Atoms, factor: float) -> Atoms:
    """A copy with `factor` times the volume."""
    return deformed(atoms, factor ** (1 / 3) * np.eye(3))


def deformed(atoms: Atoms, deformation: np.ndarray) -> Atoms:
    copy = atoms.copy()
    copy.set_cell(atoms.cell.array @ deformation, scale_atoms=True)
    return copy


def bond_length(atoms: Atoms) -> float:
    """The shortest distance between two atoms, in Å."""
    # Some pair is always closer than in a close packing of the same density.
    return float(neighbor_list("d", atoms, 1.13 * (atoms.get_volume() / len(atoms)) ** (1 / 3)).min())


def image_distance(cell: np.ndarray) -> float:
    """From a point to its nearest periodic image, in Å."""
    return float(np.linalg.norm(minkowski_reduce(cell)[0], axis=1).min())


def supercell(atoms: Atoms, distance: float, max_atoms: int) -> Atoms | None:
    """The smallest multiple of a primitive cell, or of its conventional one, with images `distance` Å apart.

    If none has at most `max_atoms` atoms, the one that comes nearest; None if the cell itself is too large.
    """
    options = []
    for unit in (atoms, conventional(atoms)):
        lengths = unit.cell.lengths()
        for target in itertools.chain.from_iterable(length * np.arange(1, 9) for length in lengths):
            repeats = np.ceil(target / lengths - 1e-3).astype(int)
            if (size := len(unit) * repeats.prod()) <= max_atoms:
                apart = min(distance, image_distance(repeats[:, None] * unit.cell.array))
                options.append((-round(apart, 3), size, unit, repeats))
    if not options:
        return None
    *_, unit, repeats = min(options, key=lambda option: option[:2])
    return unit.repeat(repeats)
