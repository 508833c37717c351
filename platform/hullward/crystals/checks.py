"""Structures that no engine should be given, and that no database should hold."""

import math

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce

from hullward.crystals.extras import departures
from hullward.errors import InputError

CLOSEST = 0.5  # Å; H2 is 0.74 Å long
MAX_ATOMS = 100_000
MAX_MOVING_ATOMS = 10_000  # a relaxation keeps every step
MAX_LENGTH = 1000.0  # Å, of a cell vector
MAX_POSITION = 10**6  # Å; atoms of a long run of dynamics wander far from their cell
MAX_MOMENT = 100  # Bohr magnetons
PARTIAL = "it has partial occupancies. Make an ordered structure first, as with pymatgen's transformations"

_FEW = 150  # atoms, up to which trying all pairs is quicker than building a tree


def check_structure(atoms: Atoms, where: str, task: str = "static") -> None:
    """Raise an `InputError`, starting with `where`, unless this is a crystal of whole, separate atoms.

    For a `task` that moves the atoms, fewer of them are allowed.
    """
    try:
        _check_atoms(atoms)
        _check_geometry(atoms)
        departures(atoms)  # raises for charges, spins and constraints that make no sense
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    if task in ("positions", "full") and len(atoms) > MAX_MOVING_ATOMS:
        raise InputError(f"{where}: at most {MAX_MOVING_ATOMS:,} atoms can be relaxed, not {len(atoms):,}")


def check_size(count: int) -> None:
    """For a reader to call before it makes that many atoms."""
    if not 0 < count <= MAX_ATOMS:
        raise InputError(f"a structure must have from 1 atom to the limit of {MAX_ATOMS:,}, not {count:,}")


def _check_atoms(atoms: Atoms) -> None:
    check_size(len(atoms))
    if (unknown := (atoms.numbers < 1) | (atoms.numbers > 118)).any():
        raise InputError(f"atom {unknown.argmax() + 1} is not a chemical element")
    sites = atoms.info.get("occupancy")
    shares = [share for site in sites.values() for share in site.values()] if isinstance(sites, dict) else []
    if any(abs(share - 1) > 1e-3 for share in (*shares, *atoms.arrays.get("occupancy", ()))):
        raise InputError(PARTIAL)
    # Written so that NaN fails too.
    if not np.abs(atoms.positions).max() <= MAX_POSITION:
        atom = (np.abs(atoms.positions) <= MAX_POSITION).all(axis=1).argmin()
        raise InputError(f"the position of atom {atom + 1} is not a finite number within ±{MAX_POSITION:,} Å")
    if (moments := atoms.arrays.get("initial_magmoms")) is not None:
        if moments.ndim > 1:
            raise InputError("non-collinear magnetic moments are not supported")
        if not (usual := np.abs(moments) <= MAX_MOMENT).all():
            raise InputError(
                f"the magnetic moment of atom {usual.argmin() + 1} is not a finite number "
                f"within ±{MAX_MOMENT} μB"
            )


def _check_geometry(atoms: Atoms) -> None:
    cell = atoms.cell.array
    if not all(math.hypot(*vector) <= MAX_LENGTH for vector in cell.tolist()):
        raise InputError(f"a cell vector is not finite, or longer than {MAX_LENGTH:g} Å")
    if (volume := abs(np.linalg.det(cell))) < 1e-3:
        raise InputError(
            "there is no cell with a volume. Give three cell vectors; a molecule needs a box of vacuum"
        )
    inverse = np.linalg.inv(cell)
    heights = (inverse**2).sum(axis=0) ** -0.5  # between opposite faces
    if heights.min() < 0.01:
        raise InputError("the cell is flat: two of its faces are less than 0.01 Å apart")
    if volume < len(atoms) * CLOSEST**3:
        raise InputError(f"its atoms overlap: {len(atoms)} share {volume:.2g} Å³. Is the cell in Å?")
    if heights.min() < CLOSEST and np.linalg.norm(minkowski_reduce(cell)[0], axis=1).min() < CLOSEST:
        raise InputError(f"its atoms overlap their own images: the cell repeats in less than {CLOSEST} Å")
    if pair := _overlap(atoms, atoms.positions @ inverse % 1, heights):
        (one, other), distance = sorted(pair[:2]), pair[2]
        raise InputError(
            f"atoms {one + 1} ({atoms.symbols[one]}) and {other + 1} ({atoms.symbols[other]}) overlap: "
            f"they are {distance:.2f} Å apart, and the least allowed is {CLOSEST} Å"
        )


def _overlap(atoms: Atoms, fractional: np.ndarray, heights: np.ndarray) -> tuple[int, int, float] | None:
    """Two atoms that are too close, and their distance."""
    if len(atoms) > _FEW:
        # Two atoms in one small cube overlap. If there are none, the near pairs below are few.
        home = fractional @ atoms.cell.array
        cubes = np.floor(home / (CLOSEST / 2))
        order = np.lexsort(cubes.T)
        if (shared := (np.diff(cubes[order], axis=0) == 0).all(axis=1)).any():
            one, other = order[shared.argmax() :][:2]
            return one, other, float(np.linalg.norm(home[one] - home[other]))
    elif heights.min() > CLOSEST:
        # Two atoms are at least as far apart as their heights above any face differ. That clears nearly
        # every cell, with no periodic images.
        along = np.ascontiguousarray(fractional.T)
        offsets = along[:, :, None] - along[:, None]
        near = np.abs(offsets - np.rint(offsets)) <= (CLOSEST / heights)[:, None, None]
        if np.count_nonzero(near[0] & near[1] & near[2]) == len(atoms):
            return None
    from hullward.crystals.pairs import near_pairs  # It imports SciPy, which a small import does without.

    first, second, vectors = near_pairs(atoms, CLOSEST)
    if not len(first):
        return None
    nearest = np.linalg.norm(vectors, axis=1).argmin()
    return first[nearest], second[nearest], float(np.linalg.norm(vectors[nearest]))
