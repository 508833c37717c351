"""Compositions that the reference holds. Its own energy decides on them, so none competes with itself."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hullward.crystals.formulas import parse_formula, reduced_formula
from hullward.crystals.prototypes.prototype import Prototype, like_counted
from hullward.thermo.entries import LABEL, POTENTIAL, Entry
from hullward.thermo.hull import Hull

# In eV/atom: how far another DFT code, or a potential trained on the reference's own calculations, may be
# from the reference for the same crystal. One that comes this near an entry cannot be told from it.
SAME_ENTRY = {LABEL: 0.05, POTENTIAL: 0.03}


def known_members(
    prototype: Prototype, entries: Sequence[Entry], repeats: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The reference's compositions that fit the prototype: a filling (n, sites) and energy (n,) of each.

    With `repeats`, also those that have one element on two sites. Such a one has a row for each filling
    that no swap of sites with equally many atoms gives.
    """
    sites, energies = _members(prototype, entries)
    swaps, more = like_counted(prototype.counts), {}
    for joined, places in prototype.joined() if repeats else ():
        for filling, energy in zip(*_members(joined, entries), strict=True):
            for swap in like_counted(joined.counts):
                whole = filling[list(swap)][places].tolist()
                more[min(tuple(whole[site] for site in each) for each in swaps)] = energy
    return np.vstack([sites, *more]), np.append(energies, list(more.values()))


def _members(prototype: Prototype, entries: Iterable[Entry]) -> tuple[np.ndarray, np.ndarray]:
    sites = np.argsort(prototype.counts, kind="stable")
    wanted, lowest = prototype.fractions[sites].tolist(), dict[str, tuple[float, list[str]]]()
    for entry in entries:
        amounts = parse_formula(entry.formula)
        symbols, total = sorted(amounts, key=amounts.__getitem__), sum(amounts.values())
        if len(symbols) == len(wanted) and all(
            math.isclose(amounts[symbol] / total, share)
            for symbol, share in zip(symbols, wanted, strict=True)
        ):
            formula = reduced_formula(amounts)
            lowest[formula] = min((entry.e_form, symbols), lowest.get(formula, (math.inf, symbols)))
    fillings = np.array([symbols for _, symbols in lowest.values()], "U2").reshape(-1, len(sites))
    return fillings[:, sites.argsort()], np.array([energy for energy, _ in lowest.values()])


def undercuts(e_form: Any, labelled: Any, known: Any) -> Any:
    """Whether our energy takes the place of the reference's: only a label that is clearly lower does.

    The entry is then another polymorph or a broken run. Takes numbers (eV/atom) or arrays.
    """
    return labelled & (e_form < known - SAME_ENTRY[LABEL])


def known_energy(formula: str, reference: Hull) -> float | None:
    """The reference's formation energy (eV/atom) for this composition, which for an element is 0."""
    amounts = parse_formula(formula)
    return 0.0 if len(amounts) == 1 else reference.lookup(amounts)


def anchors(entries: Iterable[Entry], reference: Hull) -> dict[tuple[str, str], float]:
    """By formula and source: the shift (eV/atom) that puts our lowest crystal on the reference's entry.

    Only where the two are within `SAME_ENTRY`. The source's other polymorphs keep their distances from it.
    """
    lowest = {(e.formula, e.source): e for e in sorted(entries, key=lambda entry: -entry.e_form)}
    known = {key: known_energy(entry.formula, reference) for key, entry in lowest.items()}
    shifts = {key: energy - lowest[key].e_form for key, energy in known.items() if energy is not None}
    return {key: shift for key, shift in shifts.items() if abs(shift) <= SAME_ENTRY[lowest[key].origin]}
