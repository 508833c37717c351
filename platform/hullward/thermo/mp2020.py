"""The Materials Project's corrections of 2020, from pymatgen: for a crystal, or a prototype's fillings."""

import itertools
import math
import warnings
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from ase import Atoms
from pymatgen.core import Composition, Element, Species
from pymatgen.entries.compatibility import CompatibilityError, MaterialsProject2020Compatibility
from pymatgen.entries.computed_entries import ComputedEntry

from hullward.crystals.formulas import Amounts, electronegativity, reduced_formula
from hullward.crystals.prototypes.prototype import Prototype
from hullward.crystals.prototypes.spaces import Axes, along
from hullward.errors import ScaleError
from hullward.thermo.anions import kind_of_oxygen, sulphur_is_anion

# These are corrected only where they are anions. pymatgen guesses charges for up to 20 atoms.
_ANIONS = frozenset({"Br", "I", "Se", "Si", "Sb", "Te", "H", "N", "F", "Cl"})
_MOST_ATOMS = 20


@cache
def _scheme() -> Any:
    return MaterialsProject2020Compatibility(check_potcar=False)


def per_atom(kind: str) -> float:
    """The correction in eV for one atom of an anion, or for `oxide`."""
    return float(_scheme().comp_correction[kind])


def hubbard_parameters(symbols: Collection[str]) -> dict[str, Any]:
    """The parameters of an entry that was computed with the Materials Project's values of U."""
    anion = max(symbols, key=electronegativity)
    values = {s: u for s, u in _scheme().u_settings.get(anion, {}).items() if s in symbols}
    return {"run_type": "GGA+U" if values else "GGA", "hubbards": values}


def correction(
    amounts: Amounts,
    atoms: Atoms | None,
    parameters: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
) -> float:
    """In eV/atom. `parameters` and `data` are those of a pymatgen entry.

    Without `parameters` the energy is plain PBE. The kind of oxide or sulphide is the one that `data`
    names, or else follows from `atoms`, or else from the oxidation states.
    """
    known = {"run_type": "GGA", **(parameters or {}), "software": "any"}
    entry = ComputedEntry(Composition(amounts), 0.0, parameters=known)
    stated = {key: value for key, value in (data or {}).items() if value}
    states = stated.get("oxidation_states") or _guessed_states(reduced_formula(amounts))
    entry.data = _kinds(amounts, atoms, states) | stated | {"oxidation_states": states}
    try:
        with warnings.catch_warnings(action="ignore"):
            adjustments = _scheme().get_adjustments(entry)
    except CompatibilityError as error:
        reason = str(error).partition(" for {")[0]
        raise ScaleError(f"{entry.reduced_formula} cannot reach the scale mp-2020: {reason}") from None
    return float(sum(adjustment.value for adjustment in adjustments) / entry.composition.num_atoms)


@lru_cache(maxsize=2**16)
def _guessed_states(formula: str) -> dict[str, float]:
    """As pymatgen's scheme guesses them; empty if it cannot."""
    composition = Composition(formula)
    if len(composition) == 1 or composition.num_atoms > _MOST_ATOMS:
        return {}
    return dict(next(iter(composition.oxi_state_guesses()), {}))


def _kinds(amounts: Amounts, atoms: Atoms | None, states: Mapping[str, float]) -> dict[str, str]:
    """An entry's `oxide_type` and `sulfide_type`. With no structure, pymatgen takes any S for sulphide."""
    kinds = {}
    if "S" in amounts:
        anion = _sulphur_charge(amounts, states) <= 0 if atoms is None else sulphur_is_anion(atoms)
        kinds["sulfide_type"] = "sulfide" if anion else "sulfate"
    if "O" in amounts and atoms is not None:
        kinds["oxide_type"] = kind_of_oxygen(atoms)[0]
    elif "O" in states:
        for kind, charge in (("peroxide", -1), ("superoxide", -1 / 2), ("ozonide", -1 / 3)):
            if abs(states["O"] - charge) < 0.01:
                kinds["oxide_type"] = kind
    return kinds


def _sulphur_charge(amounts: Amounts, states: Mapping[str, float]) -> float:
    """Its state, or else the electrons that stronger anions still lack when all cations have given theirs."""
    if "S" in states:
        return states["S"]

    def charge(symbol: str) -> float:
        usual = Element(symbol).common_oxidation_states or (0,)
        return min(usual) if electronegativity(symbol) > electronegativity("S") else max(usual)

    return -sum(amount * charge(symbol) for symbol, amount in amounts.items() if symbol != "S")


def space_corrections(prototype: Prototype, axes: Axes, hubbard: bool) -> np.ndarray:
    """In eV/atom with one axis per site, for all but sulphur. Oxygen counts as oxide.

    With `hubbard`, the energies have the Materials Project's +U, and get its terms too.
    """
    counts = [count // math.gcd(*prototype.counts) for count in prototype.counts]
    shape = tuple(map(len, axes))
    charges = _likeliest_charges(axes, counts) if sum(counts) <= _MOST_ATOMS else [np.zeros(())] * len(axes)
    pulls = [along(axes, site, electronegativity) for site in range(len(axes))]
    strongest = np.zeros(shape)
    for pull in pulls:
        np.maximum(strongest, pull, out=strongest)
    total = np.zeros(shape)
    for site, (charge, count, fraction) in enumerate(zip(charges, counts, prototype.fractions, strict=True)):
        # Among equally electronegative elements, pymatgen's choice follows the order of the formula.
        anion = np.where(charge < 0, charge <= -count, pulls[site] == strongest)
        total += fraction * anion * along(axes, site, lambda s: per_atom(s) if s in _ANIONS else 0.0)
        total += fraction * along(axes, site, lambda s: per_atom("oxide") if s == "O" else 0.0)
        for symbol, terms in _scheme().u_corrections.items() if hubbard else ():
            metal = along(axes, site, (dict.fromkeys(axes[site], 0.0) | dict(terms)).__getitem__)
            total += fraction * metal * (strongest == electronegativity(symbol))
    return total


@cache
def _scores(symbol: str, count: int) -> dict[int, int]:
    """How well attested each total charge of `count` atoms is, as in `Composition.oxi_state_guesses`."""
    if Composition.oxi_prob is None:
        Composition("NaCl").oxi_state_guesses()  # It loads the table.
    table: Any = Composition.oxi_prob
    states = Element(symbol).icsd_oxidation_states or Element(symbol).common_oxidation_states
    occurrences = {state: table.get(Species(symbol, state), 0) for state in states}
    scores: dict[int, int] = {}
    for mixture in itertools.combinations_with_replacement(states, count):
        scores[sum(mixture)] = max(sum(map(occurrences.__getitem__, mixture)), scores.get(sum(mixture), 0))
    return scores


def _likeliest_charges(axes: Axes, counts: list[int]) -> list[np.ndarray]:
    """Per site, its total charge in the best attested neutral assignment, or 0 where there is none."""
    # For each charge of the sites so far: the best score of every filling of them, and each site's part.
    best = {0: (np.zeros(()), np.zeros((0,), np.int16))}
    for site, (axis, count) in enumerate(zip(axes, counts, strict=True)):
        following: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        for (before, (scores, parts)), (place, symbol) in itertools.product(best.items(), enumerate(axis)):
            for charge, score in _scores(symbol, count).items():
                if site == len(axes) - 1 and before + charge:
                    continue
                if before + charge not in following:
                    shape = (*scores.shape, len(axis))
                    following[before + charge] = (
                        np.full(shape, -np.inf),
                        np.zeros((*shape, site + 1), np.int16),
                    )
                held, held_parts = following[before + charge]
                better = scores + score > held[..., place]
                np.copyto(held[..., place], scores + score, where=better)
                np.copyto(held_parts[..., place, :site], parts, where=better[..., None])
                np.copyto(held_parts[..., place, site], charge, where=better)
        best = following
    return list(np.moveaxis(best[0][1], -1, 0)) if 0 in best else [np.zeros(())] * len(axes)
