"""Tables of competing phases."""

import csv
import gzip
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hullward.crystals.formulas import chemical_system, parse_formula, reduced_formula
from hullward.errors import InputError

if TYPE_CHECKING:
    from hullward.thermo.hull import Hull

BUNDLED = "mp-2019"
BUNDLED_FILE = Path(__file__).parent / "data" / f"{BUNDLED}.csv.gz"
BUNDLED_CREDIT = (
    "Materials Project, about November 2019 (CC BY 4.0; Jain et al., APL Mater. 1, 011002 (2013)), "
    "as selected by Bartel et al., npj Comput. Mater. 6, 97 (2020) and distributed with CrabNet 2.0.8."
)
REFERENCE, LABEL, PREDICTION, POTENTIAL = ORIGINS = ("reference", "label", "prediction", "potential")

SYMBOL = re.compile("[A-Z][a-z]?")


class Entry(NamedTuple):
    """One crystal with its formation energy and that energy's uncertainty, in eV/atom.

    `origin` is one of `ORIGINS`, `source` names the reference, method or screen, `id` is the crystal's
    id there, and `structure` the id of its stored geometry.
    """

    formula: str
    e_form: float
    origin: str = REFERENCE
    source: str = ""
    id: str = ""
    structure: str = ""
    uncertainty: float | None = None


def subsystems(elements: Collection[str]) -> list[str]:
    """The chemical systems whose phases compete with a crystal of these elements, the smallest first."""
    subsets = (itertools.combinations(elements, size + 1) for size in range(len(elements)))
    return list(map(chemical_system, itertools.chain.from_iterable(subsets)))


def formation_entries(totals: Iterable[Entry], where: str) -> list[Entry]:
    """Entries whose `e_form` still holds a total energy per atom, less the lowest one of each element."""
    parsed = [(entry, parse_formula(entry.formula)) for entry in totals]
    zeros: dict[str, float] = {}
    for entry, amounts in parsed:
        if len(amounts) == 1:
            (symbol,) = amounts
            zeros[symbol] = min(entry.e_form, zeros.get(symbol, entry.e_form))
    if lacking := sorted({symbol for _, amounts in parsed for symbol in amounts} - zeros.keys()):
        raise InputError(f"{where} has no energy of pure {', '.join(lacking)}, which formation energies need")

    def zero(amounts: Mapping[str, float]) -> float:
        return sum(zeros[symbol] * (amount / sum(amounts.values())) for symbol, amount in amounts.items())

    return [entry._replace(e_form=entry.e_form - zero(amounts)) for entry, amounts in parsed]


@dataclass(frozen=True)
class ReferenceTable:
    """`phases` maps a formula to its formation energy on `scale`, in eV/atom.

    A snapshot that knows its crystals lists them all, higher polymorphs too, in `entries`.
    """

    name: str
    scale: str
    credit: str
    phases: Mapping[str, float]
    entries: Sequence[Entry] = ()
    details: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of_entries(
        cls, name: str, scale: str, credit: str, entries: Iterable[Entry], **details: Any
    ) -> "ReferenceTable":
        """The table of these crystals. Their order changes nothing."""
        ordered = sorted(entries, key=lambda entry: (entry.formula, entry.e_form, entry.id, entry.structure))
        phases = {entry.formula: entry.e_form for entry in reversed(ordered)}
        return cls(name, scale, credit, phases, tuple(ordered), details)

    def within(self, elements: Collection[str]) -> list[Entry]:
        """The crystals that hold no other elements than these."""
        allowed = set(elements)
        inside = {formula for formula in self.phases if allowed.issuperset(SYMBOL.findall(formula))}
        entries = self.entries or (Entry(formula, self.phases[formula]) for formula in sorted(inside))
        return [entry._replace(source=self.name) for entry in entries if entry.formula in inside]

    @cached_property
    def hull(self) -> "Hull":
        from hullward.thermo.hull import Hull

        return Hull(self.phases)

    def without(self, formulas: Collection[str]) -> "ReferenceTable":
        """The table less every phase with one of these reduced formulas."""
        if not formulas:
            return self
        dropped = set(formulas)
        kept = {f: e for f, e in self.phases.items() if reduced_formula(parse_formula(f)) not in dropped}
        name = f"{self.name} less {len(self.phases) - len(kept)} phases"
        return replace(
            self, name=name, phases=kept, entries=tuple(e for e in self.entries if e.formula in kept)
        )


@cache
def bundled_reference() -> ReferenceTable:
    """The `mp-2019` snapshot."""
    with gzip.open(BUNDLED_FILE, "rt", encoding="ascii") as file:
        phases = {formula: float(energy) for formula, energy in itertools.islice(csv.reader(file), 1, None)}
    return ReferenceTable(BUNDLED, BUNDLED, BUNDLED_CREDIT, phases)
