"""What a search is for: one formula, or a chemical system."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from hullward.crystals.formulas import parse_elements, parse_formula, write_formula
from hullward.errors import InputError
from hullward.screening.search.forms import Counts, reduced

MAX_ATOMS = 60
MAX_SYSTEM, MAX_ELEMENTS = 4, 6
_USUAL_FORMULA, _USUAL_SYSTEM = 20, 30


@dataclass(frozen=True)
class Target:
    """`elements` are alphabetical. `composition` is reduced, or None for the whole system.

    `max_atoms` counts the primitive cell.
    """

    elements: tuple[str, ...]
    composition: Counts | None
    max_atoms: int

    @classmethod
    def parse(cls, text: str, max_atoms: int | None = None) -> "Target":
        """From a formula such as `Na3AlF6`, or a system such as `Al-Li`."""
        if max_atoms is not None and not 1 <= max_atoms <= MAX_ATOMS:
            raise InputError(f"a search takes primitive cells of 1 to {MAX_ATOMS} atoms, not {max_atoms}")
        if any(dash in text for dash in "-–—"):
            elements = tuple(sorted(set(parse_elements(text))))
            if not 2 <= len(elements) <= MAX_SYSTEM:
                raise InputError(
                    f"{text} has {len(elements)} elements, and a system may have 2 to {MAX_SYSTEM}. "
                    "Search its subsystems, or single formulas"
                )
            if max_atoms is not None and max_atoms < len(elements):
                raise InputError(f"no compound of all of {text} fits into {max_atoms} atoms")
            return cls(elements, None, max_atoms or _USUAL_SYSTEM)
        amounts = dict(sorted(parse_formula(text).items()))
        if any(amount % 1 for amount in amounts.values()):
            raise InputError(f"{text} has a fraction of an atom. Write whole numbers, as in Li9Al4")
        if len(amounts) > MAX_ELEMENTS:
            raise InputError(f"{text} has {len(amounts)} elements, and a search takes at most {MAX_ELEMENTS}")
        composition = reduced(tuple(map(int, amounts.values())))
        if (size := sum(composition)) > (max_atoms or MAX_ATOMS):
            raise InputError(
                f"one formula unit of {text} has {size:,} atoms, and the limit is {max_atoms or MAX_ATOMS}"
                + (f". The most that can be set is {MAX_ATOMS}" if max_atoms and size <= MAX_ATOMS else "")
            )
        # Two units, since most distortions double the cell.
        usual = max(_USUAL_FORMULA, 2 * size if 2 * size <= _USUAL_SYSTEM else size)
        return cls(tuple(amounts), composition, max_atoms or usual)

    @property
    def name(self) -> str:
        return self.formula(self.composition) if self.composition else "-".join(self.elements)

    def formula(self, counts: Counts) -> str:
        return write_formula((symbol, n) for symbol, n in zip(self.elements, counts, strict=True) if n)

    def compositions(self, formulas: Iterable[str]) -> list[Counts]:
        """The distinct reduced counts of those formulas of the target's elements that have whole numbers."""
        amounts = [
            [parse_formula(formula).get(symbol, 0) for symbol in self.elements] for formula in formulas
        ]
        return sorted({reduced(tuple(map(int, row))) for row in amounts if not any(n % 1 for n in row)})

    def cells(self) -> list[Counts]:
        """Every content of a primitive cell that is within the search."""
        if unit := self.composition:
            return [tuple(n * count for count in unit) for n in range(1, self.max_atoms // sum(unit) + 1)]
        contents = itertools.product(range(self.max_atoms + 1), repeat=len(self.elements))
        return [counts for counts in contents if 0 < sum(counts) <= self.max_atoms]
