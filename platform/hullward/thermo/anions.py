"""The kinds of oxygen and sulphur that the Materials Project's corrections tell apart, by its criteria."""

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from hullward.crystals.formulas import ATOMIC_NUMBERS, electronegativity
from hullward.crystals.prototypes.prototype import Prototype
from hullward.crystals.prototypes.spaces import Axes, along

# The longest bonds of each kind, in Å.
_HYDROXIDE, _SUPEROXIDE, _PEROXIDE = 1.05 * 0.93, 1.05 * 1.35, 1.05 * 1.49
_SHELL = 0.4  # Å beyond an atom's nearest neighbour
_SULPHUR = electronegativity("S") + 1e-9  # clear of rounding


def _pull(symbol: str) -> float:
    """Pauling's electronegativity, or NaN."""
    return electronegativity(symbol) or np.nan


def kind_of_oxygen(atoms: Atoms) -> tuple[str, int]:
    """`oxide`, `peroxide`, `superoxide` or `ozonide`, and how many oxygen atoms are bound to another.

    A crystal with an O–H bond is an oxide.
    """
    from hullward.crystals.pairs import near_pairs

    first, second, vectors = near_pairs(atoms, _PEROXIDE)
    lengths, oxygen = np.linalg.norm(vectors, axis=1), atoms.numbers[first] == 8
    paired = oxygen & (atoms.numbers[second] == 8)
    if not paired.any() or (oxygen & (atoms.numbers[second] == 1) & (lengths < _HYDROXIDE)).any():
        return "oxide", 0
    short = first[paired & (lengths < _SUPEROXIDE)]
    if not len(short):
        return "peroxide", len(set(first[paired]))
    return "ozonide" if len(short) > len(set(short)) else "superoxide", len(set(short))


def sulphur_is_anion(atoms: Atoms) -> bool:
    """Whether no sulphur atom has nearest neighbours that are, on average, more electronegative than it."""
    from hullward.crystals.pairs import near_pairs

    pulls = {symbol: _pull(symbol) for symbol in atoms.symbols.species()}
    if not any(pull > _SULPHUR for pull in pulls.values()):
        return True
    first, second, vectors = near_pairs(atoms, 4.0)
    lengths, symbols = np.linalg.norm(vectors, axis=1), atoms.get_chemical_symbols()
    for atom in set(first[atoms.numbers[first] == 16].tolist()):
        own = np.flatnonzero(first == atom)
        nearest = own[lengths[own].argsort()[:4]]
        shell = second[nearest[lengths[nearest] < lengths[nearest[0]] + _SHELL]]
        if np.mean([pulls[symbols[neighbour]] for neighbour in shell]) > _SULPHUR:
            return False
    return True


def sulphur_site_is_anion(prototype: Prototype, axes: Axes, site: int) -> np.ndarray:
    """`sulphur_is_anion` for each filling with S on this site. Covalent radii stand in for bond lengths."""
    around = prototype.neighbours(site)
    radii = np.broadcast_arrays(
        *(along(axes, s, lambda e: covalent_radii[ATOMIC_NUMBERS[e]]) for s in around)
    )
    pulls = np.broadcast_arrays(*(along(axes, s, _pull) for s in around))
    near = np.array(radii) < np.min(radii, axis=0) + _SHELL
    return ~(np.mean(pulls, axis=0, where=near) > _SULPHUR)
