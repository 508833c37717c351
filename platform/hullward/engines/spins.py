"""Which calculations need spin polarisation, and the moments they start from."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms

from hullward.crystals.formulas import parse_elements

# Starting moments in Bohr magnetons: high spin, from which a calculation can fall to low spin.
_MAGNETIC = {
    "V": 3, "Cr": 4, "Mn": 5, "Fe": 4, "Co": 3, "Ni": 2, "U": 3, "Np": 4, "Pu": 5,
    "Ce": 1, "Pr": 3, "Nd": 4, "Pm": 5, "Sm": 6, "Eu": 7, "Gd": 7, "Tb": 6, "Dy": 5, "Ho": 4,
    "Er": 3, "Tm": 2,
}  # fmt: skip
# These have no moment as metals, but can as ions with a partly filled shell.
_MAGNETIC_IONS = dict.fromkeys(parse_elements("Ti Cu Nb Mo Tc Ru Rh Pd Ag Ta W Re Os Ir Pt Yb"), 2)
_ANIONS = frozenset(parse_elements("N O F S Cl Se Br Te I"))
# The electrons that fill a shell, and the fewest that an element usually gives away; 3 unless listed.
_TAKES = {"N": 3, "O": 2, "F": 1, "Cl": 1, "Br": 1, "I": 1}
_GIVES = {
    symbol: electrons
    for electrons, symbols in {
        0: "He Ne Ar Kr Xe Rn S Se Te",
        1: "H Li Na K Rb Cs Cu Ag Au",
        2: "Be Mg Ca Sr Ba Zn Cd Hg Pb",
        4: "C Si Ge Sn Ti Zr Hf",
    }.items()
    for symbol in parse_elements(symbols)
}


def stated_moments(atoms: Atoms) -> np.ndarray | None:
    """The structure's own initial moments (μB), if it has any. Zeros count where they turn spin off."""
    given = atoms.arrays.get("initial_magmoms")
    if given is None or np.rint(given * 1000).any():
        return given
    return np.zeros(len(atoms)) if _usual_moments(atoms).any() else None


def starting_moments(atoms: Atoms) -> np.ndarray:
    """The structure's own initial moments, else ferromagnetic ones by element. All zero means no spin."""
    stated = stated_moments(atoms)
    return _usual_moments(atoms) if stated is None else stated


def _usual_moments(atoms: Atoms) -> np.ndarray:
    symbols = atoms.get_chemical_symbols()
    table = _MAGNETIC | _MAGNETIC_IONS if _ANIONS.intersection(symbols) else _MAGNETIC
    moments = np.array([table.get(symbol, 0) for symbol in symbols], float)
    return moments if moments.any() else _hole_moments(symbols)


def _hole_moments(symbols: Sequence[str]) -> np.ndarray:
    """The 2p shell is narrow enough to polarise where the cations leave it unfilled.

    NaAlCa2O6, four electrons short, gains 0.04 eV/atom that way.
    """
    anions = np.array([symbol in _TAKES for symbol in symbols])
    holes = sum(_TAKES.get(symbol, -_GIVES.get(symbol, 3)) for symbol in symbols)
    if holes <= 0 or len(set(symbols)) == 1 or {"N", "O", "F"}.isdisjoint(symbols):
        return np.zeros(len(symbols))
    return anions * min(1.0, holes / anions.sum())
