"""Crystals with an energy, and the one way from a total energy to a formation energy."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hullward.crystals.formulas import Amounts, chemical_system, parse_formula, reduced_formula
from hullward.errors import InputError

if TYPE_CHECKING:
    from ase import Atoms

REFERENCE, LABEL, PREDICTION, POTENTIAL = ORIGINS = ("reference", "label", "prediction", "potential")


class Entry(NamedTuple):
    """One crystal with its formation energy.

    Attributes:
        formula: Its composition, in any spelling.
        e_form: In eV/atom.
        origin: One of `ORIGINS`. A force field's energy is a `potential`, never a `label`.
        source: The name of the reference, method or screen.
        id: The crystal's id there.
        structure: The id of its stored geometry.
        uncertainty: The standard deviation of `e_form`.
        crystal: Entries that share this are one crystal computed twice, and do not compete.
    """

    formula: str
    e_form: float
    origin: str = REFERENCE
    source: str = ""
    id: str = ""
    structure: str = ""
    uncertainty: float | None = None
    crystal: str = ""


def subsystems(elements: Collection[str]) -> list[str]:
    """The chemical systems whose phases compete with a crystal of these elements, the smallest first."""
    subsets = (itertools.combinations(elements, size + 1) for size in range(len(elements)))
    return list(map(chemical_system, itertools.chain.from_iterable(subsets)))


def formulas_within(formulas: Iterable[str], elements: Iterable[str]) -> set[str]:
    """Those that hold no other elements than these. It is far quicker than parsing them."""
    foreign = re.compile(f"(?!(?:{'|'.join(elements)})(?![a-z]))[A-Z]")
    return set(itertools.filterfalse(foreign.search, formulas))


def formation_energy(energy: float, amounts: Amounts, zeros: Mapping[str, float]) -> float:
    """A total energy per atom less that of the pure elements, in eV/atom.

    Args:
        energy: The crystal's total energy in eV/atom.
        amounts: Its composition.
        zeros: The total energy of each pure element in eV/atom, by the same method.
    """
    if lacking := sorted(amounts.keys() - zeros.keys()):
        raise InputError(f"there is no energy of pure {', '.join(lacking)}, which formation energies need")
    atoms = sum(amounts.values())
    return energy - sum(zeros[symbol] * (amount / atoms) for symbol, amount in amounts.items())


def element_energies(totals: Iterable[Entry]) -> dict[str, float]:
    """The lowest energy of each pure element among these entries."""
    zeros: dict[str, float] = {}
    for entry in totals:
        if len(amounts := parse_formula(entry.formula)) == 1:
            (symbol,) = amounts
            zeros[symbol] = min(entry.e_form, zeros.get(symbol, entry.e_form))
    return zeros


def formation_entries(totals: Iterable[Entry], zeros: Mapping[str, float] | None = None) -> list[Entry]:
    """Entries whose `e_form` still holds a total energy per atom, as formation energies.

    They count from `zeros`, or else from the lowest entry of each element.
    """
    totals = list(totals)
    zeros = element_energies(totals) if zeros is None else zeros
    return [e._replace(e_form=formation_energy(e.e_form, parse_formula(e.formula), zeros)) for e in totals]


def lowest_entries(entries: Sequence[Entry], scale: str, notes: list[str]) -> list[Entry]:
    """The lowest of each formula. `notes` is told of those that have no energy on the scale (NaN)."""
    if lost := [entry for entry in entries if math.isnan(entry.e_form)]:
        notes.append(
            f"{len(lost)} crystals of {lost[0].source} are left out: the scale {scale} treats them with +U"
        )
    reached = sorted((e for e in entries if not math.isnan(e.e_form)), key=lambda e: (-e.e_form, e.id))
    return list({entry.formula: entry for entry in reached}.values())


def formula_of(atoms: "Atoms") -> str:
    """A structure's reduced formula, in alphabetical order."""
    return reduced_formula(Counter(atoms.get_chemical_symbols()))


def per_atom(atoms: "Atoms") -> float:
    """The energy of a labelled structure, in eV/atom."""
    return float(atoms.calc.results["energy"]) / len(atoms)


def lowest_frames(frames: Iterable["Atoms"]) -> dict[str, "Atoms"]:
    """The labelled structure with the lowest energy per atom, by reduced formula."""
    lowest: dict[str, Atoms] = {}
    for atoms in frames:
        formula = formula_of(atoms)
        if formula not in lowest or per_atom(atoms) < per_atom(lowest[formula]):
            lowest[formula] = atoms
    return lowest
