"""A first geometry for a prototype filled with elements, close enough to save DFT steps.

Electrons go from the metals to the non-metals until one side runs out. That gives each pair of
elements a bond length: ionic, metallic, covalent, or the contact of two closed shells. The cell and
the free positions then minimise a sum of Morse potentials with those lengths.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, covalent_radii
from ase.neighborlist import neighbor_list
from scipy.optimize import minimize, minimize_scalar

from hullward.crystals.prototypes.prototype import Prototype

# Non-metals, in the order in which they take electrons: how many, and the anion's radius (Å).
_ANIONS = {
    "F": (1, 1.28), "O": (2, 1.36), "Cl": (1, 1.78), "N": (3, 1.48), "Br": (1, 1.94), "I": (1, 2.18),
    "S": (2, 1.83), "Se": (2, 1.97), "C": (4, 1.60), "H": (1, 1.30), "Te": (2, 2.20), "P": (3, 1.95),
    "As": (3, 2.05),
}  # fmt: skip
_NOBLE = {"He": 1.3, "Ne": 1.5, "Ar": 1.9, "Kr": 2.0, "Xe": 2.1, "Rn": 2.2}
_RANGE = 1.7  # 1/Å, of the Morse potential
_SLACK = 0.6  # Å by which two bonds in a row can stretch before one may snap
_CORNERS = np.array(list(np.ndindex(2, 2, 2)))
_TRIALS = np.array([(a, x) for a in np.arange(5.0, 17.0, 0.25) for x in np.linspace(0.17, 0.33, 9)])


@cache
def _metal(symbol: str) -> tuple[float, float, float, float]:
    """Electronegativity, usual charge, and the radii (Å) of the cation and of the atom in the metal."""
    from pymatgen.core.periodic_table import Element

    element = Element(symbol)
    covalent = float(covalent_radii[element.Z])
    charge = max((state for state in element.common_oxidation_states if state <= 5), default=3)
    ionic = float(element.ionic_radii.get(charge, 0.5 * covalent))
    metallic = float(element.data.get("Metallic radius") or 0) if element.is_metal else 0
    return float(np.nan_to_num(element.X, nan=1.3)), charge, ionic, metallic or 1.1 * covalent


def _ionised(symbols: Sequence[str]) -> dict[str, float]:
    """For each element, the share of its usual charge that it has lost or gained, from 0 to 1."""
    present = set(symbols)
    takers = [symbol for symbol in _ANIONS if symbol in present]
    givers = sorted(present - set(_ANIONS) - set(_NOBLE), key=lambda symbol: (_metal(symbol)[0], symbol))
    room = {symbol: _ANIONS[symbol][0] * symbols.count(symbol) for symbol in takers}
    spare = {symbol: _metal(symbol)[1] * symbols.count(symbol) for symbol in givers}
    shares = dict.fromkeys(present, 0.0)
    for side in (room, spare):
        left = min(sum(room.values()), sum(spare.values()))
        for symbol, amount in side.items():
            shares[symbol] = min(1, left / amount)
            left -= min(left, amount)
    return shares


def _bond(first: str, second: str, ionised: dict[str, float]) -> tuple[float, float]:
    """The length (Å) and the depth (eV) of the potential between two elements."""
    pair = sorted((first, second), key=lambda symbol: symbol in _ANIONS)
    if first in _NOBLE or second in _NOBLE:
        return sum(_NOBLE.get(s, covalent_radii[atomic_numbers[s]] + 0.3) for s in pair), 0.03
    share, other_share = (ionised[symbol] for symbol in pair)
    if pair[0] in _ANIONS:
        covalent = sum(covalent_radii[atomic_numbers[symbol]] for symbol in pair) + 0.45
        closed = sum(_ANIONS[symbol][1] for symbol in pair) + 0.45
        saturated = (share + other_share) / 2
        return covalent + saturated * (closed - covalent), 0.3 - 0.28 * saturated
    _, charge, ionic, metallic = _metal(pair[0])
    if pair[1] in _ANIONS:
        # A metal that keeps some electrons is larger than its cation.
        return ionic + _ANIONS[pair[1]][1] + 0.3 * (1 - share) * max(0, 1.2 - ionic), 0.25 * charge
    _, other_charge, other_ionic, other_metallic = _metal(pair[1])
    shrinkage = 0.4 * share * (metallic - ionic) + 0.4 * other_share * (other_metallic - other_ionic)
    # Unlike metals share their electrons unevenly, and the larger one shrinks.
    length = metallic + other_metallic - shrinkage - 0.35 * abs(metallic - other_metallic)
    return length, 0.06 * (charge * other_charge) ** 0.75


@cache
def _shells(prototype: Prototype) -> tuple[list[list[int]], np.ndarray, np.ndarray]:
    """The prototype's near pairs of atoms, with those that symmetry makes equal taken together.

    Returns each shell's two sites, its number of pairs (n,), and the coefficients (3, n) of 1, x and x² in
    its squared length. That is in units of an elpasolite's a, and for others of the cube root of the volume.
    """
    sites = np.array(prototype.site_of_atom)
    atoms = Atoms(numbers=sites + 1, cell=prototype.cell, scaled_positions=prototype.positions, pbc=True)
    first, second, shifts = neighbor_list("ijS", atoms, 2.2 * (atoms.get_volume() / len(atoms)) ** (1 / 3))
    trials, squares = (0.2, 0.25, 0.3), []
    for x in trials:
        cell, fractional = atoms.cell[:] / atoms.get_volume() ** (1 / 3), np.array(prototype.positions)
        if prototype.name == "elpasolite":
            cell, fractional = _elpasolite(prototype, 1.0, x)
        squares.append((((fractional[second] - fractional[first] + shifts) @ cell) ** 2).sum(axis=1))
    terms = np.linalg.solve(np.vander(trials, increasing=True), squares)
    ends = np.sort([sites[first], sites[second]], axis=0)
    kinds = np.vstack([ends, terms.round(8)]).T
    _, chosen, counts = np.unique(kinds, axis=0, return_index=True, return_counts=True)
    return ends.T[chosen].tolist(), counts / 2, terms[:, chosen]


def _morse(prototype: Prototype, elements: Sequence[str]) -> Callable[[Any, Any], Any]:
    """The energy (eV) as a function of the cell's size (Å) and of x, in the units of `_shells`."""
    ends, counts, (constant, linear, square) = _shells(prototype)
    ionised = _ionised([elements[site] for site in prototype.site_of_atom])
    length, depth = np.array([_bond(elements[first], elements[second], ionised) for first, second in ends]).T
    weight = depth * counts

    def energy(size: Any, x: Any) -> Any:
        distance = size * np.sqrt(constant + x * (linear + x * square))
        decay = np.exp(_RANGE * (length - distance))
        # Atoms beyond the first shell are screened, and do not pull.
        screened = np.exp(-25 * np.maximum(distance / length - 1.1, 0) ** 2)
        return (decay * (decay - 2) * screened) @ weight

    return energy


def first_geometry(prototype: Prototype, elements: Sequence[str]) -> Atoms:
    """The primitive cell from which a relaxation starts. An elpasolite's x is fitted, too.

    The result is rounded, since its id must be the same on every machine and in every release.
    """
    energy = _morse(prototype, elements)
    if prototype.name == "elpasolite":
        start = _TRIALS[energy(_TRIALS[:, :1], _TRIALS[:, 1:]).argmin()]
        a, x = minimize(lambda p: energy(*p), start, method="Nelder-Mead", options={"xatol": 1e-4}).x
        return elpasolite(prototype, elements, round(a, 2), round(x, 3))
    atoms = prototype.build(elements)
    size = atoms.get_volume() ** (1 / 3)
    best = minimize_scalar(lambda factor: energy(factor * size, 0.25), bounds=(0.7, 1.8))
    atoms.set_cell(atoms.cell[:] * round(best.x, 3), scale_atoms=True)
    return atoms


def _elpasolite(prototype: Prototype, a: float, x: float) -> tuple[np.ndarray, np.ndarray]:
    """The cell and fractional positions."""
    unit = np.array(prototype.cell) / np.max(prototype.cell) / 2
    octahedron = x * np.array([row for axis in np.eye(3) for row in (axis, -axis)])
    return a * unit, np.vstack([prototype.positions[:4], octahedron @ np.linalg.inv(unit) % 1])


def elpasolite(prototype: Prototype, elements: Sequence[str], a: float, x: float) -> Atoms:
    """The primitive cell with cubic lattice constant `a` (Å) and D at x·a from A."""
    cell, fractional = _elpasolite(prototype, a, x)
    return Atoms(
        [elements[site] for site in prototype.site_of_atom], cell=cell, scaled_positions=fractional, pbc=True
    )


def elpasolite_parameters(atoms: Atoms) -> tuple[float, float]:
    """`a` (Å) and `x` of a cell that `elpasolite` made, relaxed or not."""
    a = float(4 * atoms.get_volume()) ** (1 / 3)
    offset = np.linalg.solve(atoms.cell.array.T, atoms.positions[4] - atoms.positions[0]) % 1
    return a, float(np.linalg.norm((offset - _CORNERS) @ atoms.cell.array, axis=1).min()) / a


def other_side(prototype: Prototype, relaxed: Atoms, always: bool = False) -> Atoms | None:
    """A second start for a relaxed elpasolite, across x = ¼, if a minimum there could win.

    D lies on the line from A to B. While it touches both, the energy has one well along that line.
    A second can open once the line is longer than the two bonds, and D could bind to the far atom.
    """
    if prototype.name != "elpasolite":
        return None
    symbols = relaxed.get_chemical_symbols()
    elements = [symbols[index] for index in (0, 1, 2, 4)]
    a, x = elpasolite_parameters(relaxed)
    to_a, to_b = (_shortest_bond(symbols[end], symbols[4], symbols) for end in (0, 1))
    far = to_b if x < 0.25 else to_a
    if not always and (a / 2 - to_a - to_b < _SLACK or far > a / 4 + 0.1):
        return None
    across = np.clip(far / a, 0.17, 0.23)
    return elpasolite(prototype, elements, round(a, 2), round(0.5 - across if x < 0.25 else across, 3))


def _shortest_bond(first: str, second: str, symbols: Sequence[str]) -> float:
    """The bond length (Å) if the two elements had each other to themselves."""
    ionised = _ionised(symbols)
    if first in _ANIONS and second in _ANIONS and ionised[first] + ionised[second] < 2:
        return float(covalent_radii[atomic_numbers[first]] + covalent_radii[atomic_numbers[second]])
    return _bond(first, second, ionised)[0]
