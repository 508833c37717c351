"""Structures that no engine should be given."""

import numpy as np
from ase import Atoms

from hullward.crystals.pairs import near_pairs
from hullward.engines.base import Task
from hullward.errors import InputError

CLOSEST = 0.5  # Å; H2 is 0.74 Å long
MAX_ATOMS = 100_000
MAX_MOVING_ATOMS = 10_000  # a relaxation keeps every step
MAX_LENGTH = 1000.0  # Å
PARTIAL = "it has partial occupancies. Make an ordered structure first, as with pymatgen's transformations"


def check_structure(atoms: Atoms, where: str, task: Task = "static") -> None:
    """Raise an error, starting with `where`, unless this is a crystal of whole, separate atoms."""
    if fault := _fault(atoms):
        raise InputError(f"{where}: {fault}")
    if task in ("positions", "full") and len(atoms) > MAX_MOVING_ATOMS:
        raise InputError(f"{where}: at most {MAX_MOVING_ATOMS:,} atoms can be relaxed, not {len(atoms):,}")


def _fault(atoms: Atoms) -> str | None:
    if not 0 < len(atoms) <= MAX_ATOMS:
        return f"a structure must have 1 to {MAX_ATOMS:,} atoms, not {len(atoms):,}"
    if not atoms.numbers.all():
        return f"atom {atoms.numbers.argmin() + 1} is not a chemical element"
    shares = [share for site in atoms.info.get("occupancy", {}).values() for share in site.values()]
    if any(abs(share - 1) > 1e-3 for share in (*shares, *atoms.arrays.get("occupancy", ()))):
        return PARTIAL
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        return "the cell or a position is not a finite number"
    volume = atoms.cell.volume
    if volume < 1e-3:
        return "there is no cell with a volume. Give three cell vectors; a molecule needs a box of vacuum"
    if atoms.cell.lengths().max() > MAX_LENGTH:
        return f"a cell vector is longer than {MAX_LENGTH:g} Å"
    if (np.linalg.norm(np.linalg.inv(atoms.cell.array), axis=0) > 100).any():
        return "the cell is flat: two of its faces are less than 0.01 Å apart"
    if atoms.get_initial_magnetic_moments().ndim > 1:
        return "non-collinear magnetic moments are not supported"
    if volume < len(atoms) * CLOSEST**3:
        return f"its atoms overlap: {len(atoms)} share {volume:.2g} Å³. Is the cell in Å?"
    first, second, vectors = near_pairs(atoms, CLOSEST)
    if len(first):
        distances = np.linalg.norm(vectors, axis=1)
        one, other = sorted((first[distances.argmin()], second[distances.argmin()]))
        return (
            f"atoms {one + 1} ({atoms.symbols[one]}) and {other + 1} ({atoms.symbols[other]}) overlap: "
            f"they are {distances.min():.2f} Å apart, and the least allowed is {CLOSEST} Å"
        )
    return None
