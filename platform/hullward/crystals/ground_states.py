"""The reference state of each element: the zero of formation energies.

Most are the PBE crystals of the Δ test (Lejaeghere et al., Science 351, aad3000 (2016)), which ASE
ships. Where that crystal is not the ground state, another is given here, or none.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.collections import dcdft

from hullward.crystals.cells import primitive, symmetry
from hullward.errors import InputError

# PBE hardly binds these molecules, layers and chains to each other, so their cell is left as it is.
_LOOSE = frozenset(["H", "He", "C", "N", "F", "Ne", "P", "Cl", "Ar", "Se", "Br", "Kr", "I", "Xe", "Rn"])
# Manganese's ground state has 58 atoms with non-collinear spins; the Δ test's fcc is well above it.
_NOT_GROUND_STATES = frozenset({"Mn"})
# Their close-packed ground states lie within 2 meV/atom of these one-atom cells.
_ALKALI = {"Li": ("fcc", 4.33), "Na": ("bcc", 4.20)}
_TOLERANCE = 1e-3  # Å


@dataclass(frozen=True)
class GroundState:
    """A first geometry with its initial spins, and the relaxation that finishes it."""

    name: str
    atoms: Atoms
    task: Literal["positions", "full"]


def ground_state(symbol: str) -> GroundState:
    if symbol == "O":
        pair = Atoms("O2", [(0, 0, 0), (0, 0, 1.232)], magmoms=[1, 1])
        return GroundState("triplet O2 molecule", _boxed(pair, 7.0), "positions")
    if symbol == "S":
        angles = np.arange(8) * np.pi / 4
        crown = np.column_stack([2.375 * np.cos(angles), 2.375 * np.sin(angles), 0.487 * np.cos(4 * angles)])
        return GroundState("S8 molecule", _boxed(Atoms("S8", crown), 6.7), "positions")
    if symbol in _ALKALI:
        return GroundState(_ALKALI[symbol][0], bulk(symbol, *_ALKALI[symbol]), "full")
    if symbol in _NOT_GROUND_STATES or not dcdft.has(symbol):
        raise InputError(
            f"there is no reference state for {symbol}, so its compounds have no formation energy"
        )
    atoms = dcdft[symbol]
    group = symmetry(atoms, _TOLERANCE).international
    moments = atoms.get_initial_magnetic_moments()
    if (moments < 0).any():
        name = f"antiferromagnetic {group}"
    else:
        atoms = primitive(atoms, _TOLERANCE)
        atoms.set_initial_magnetic_moments(moments[: len(atoms)])
        name = f"ferromagnetic {group}" if moments.any() else group
    return GroundState(name, atoms, "positions" if symbol in _LOOSE else "full")


def _boxed(molecule: Atoms, gap: float) -> Atoms:
    """The molecule in a periodic box, `gap` Å from its images."""
    molecule.center(vacuum=gap / 2)
    molecule.pbc = True
    return molecule
