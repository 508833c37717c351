"""To go once no module imports from here."""

from typing import Any

from ase import Atoms

from hullward.crystals import symmetry as _symmetry
from hullward.crystals.cells import block as supercell
from hullward.crystals.cells import repeats
from hullward.crystals.symmetry import space_group
from hullward.crystals.symmetry import standard_cell as conventional_cell

__all__ = ["conventional_cell", "repeats", "space_group", "supercell", "symmetry"]


def symmetry(atoms: Atoms) -> Any:
    return _symmetry.symmetry(atoms, _symmetry.RELAXED)
