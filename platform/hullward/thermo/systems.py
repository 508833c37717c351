"""The 0 K phase diagram of one chemical system, on pymatgen's `PhaseDiagram`."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition, Element

from hullward.crystals.formulas import conventional_formula, parse_formula, reduced_formula
from hullward.errors import InputError
from hullward.thermo.entries import ORIGINS, REFERENCE, Entry

MAX_ELEMENTS = 8
PHASE_COLUMNS = (
    *("formula", "e_form", "e_above_hull", "stable", "origin", "source", "id", "uncertainty"),
    *("e_above_reference_hull", "decomposition"),
)
_ON_HULL = 1e-9  # eV/atom


def check_system(elements: Sequence[str]) -> None:
    if not 2 <= len(elements) <= MAX_ELEMENTS:
        raise InputError(f"a hull needs 2 to {MAX_ELEMENTS} elements, as in Mg-Al-Ca, not {len(elements)}")


class SystemHull:
    """Crystals of these elements on one energy scale. An element that no entry puts at 0 gets one.

    `entries` is sorted by composition and energy. `fractions` (n, elements), `energies` (n,) and
    `distances` (n,) follow it; energies are in eV/atom.
    """

    def __init__(self, elements: Sequence[str], entries: Iterable[Entry]) -> None:
        check_system(elements)
        self.elements = list(elements)
        given = [
            e._replace(formula=conventional_formula(reduced_formula(parse_formula(e.formula))))
            for e in entries
        ]
        origin = min((entry.origin for entry in given), key=ORIGINS.index, default=REFERENCE)
        source = min((entry.source for entry in given if entry.origin == origin), default="")
        for symbol in elements:
            lowest = min((entry.e_form for entry in given if entry.formula == symbol), default=np.inf)
            if lowest < -1e-6:
                raise InputError(f"{symbol} has the formation energy {lowest:g}, but no element lies below 0")
            if lowest > 1e-6:
                given.append(Entry(symbol, 0.0, origin, source))
        self.entries = sorted(given, key=self._order)
        self.fractions = np.array([self._fractions(entry.formula) for entry in self.entries])
        self.energies = np.array([entry.e_form for entry in self.entries])

    def _fractions(self, formula: str) -> list[float]:
        amounts = parse_formula(formula)
        if foreign := amounts.keys() - set(self.elements):
            raise InputError(f"{formula} holds {min(foreign)}, which is not in {'-'.join(self.elements)}")
        return [amounts.get(symbol, 0.0) / sum(amounts.values()) for symbol in self.elements]

    def _order(self, entry: Entry) -> tuple[Any, ...]:
        fractions = self._fractions(entry.formula)
        size = np.count_nonzero(fractions)
        return (
            size,
            [-x for x in fractions],
            entry.e_form,
            ORIGINS.index(entry.origin),
            entry.source,
            entry.id,
        )

    @cached_property
    def diagram(self) -> PhaseDiagram:
        """Each entry's `attribute` is a dict with its origin, source and ids. Energies are of formation."""
        compositions = (Composition(parse_formula(entry.formula)) for entry in self.entries)
        entries = [
            PDEntry(composition, entry.e_form * composition.num_atoms, entry.formula, entry._asdict())
            for composition, entry in zip(compositions, self.entries, strict=True)
        ]
        return PhaseDiagram(entries, [Element(symbol) for symbol in self.elements])

    @cached_property
    def facets(self) -> np.ndarray:
        """(n_facets, elements): the entries at the corners of each region of the hull."""
        first = {entry.formula: index for index, entry in reversed(list(enumerate(self.entries)))}
        places = np.array([first[entry.name] for entry in self.diagram.qhull_entries])
        return np.unique(np.sort(places[np.array(self.diagram.facets)]), axis=0)

    @cached_property
    def potentials(self) -> np.ndarray:
        """(n_facets, elements): the chemical potentials in each region, in eV above the pure element."""
        return np.linalg.solve(self.fractions[self.facets], self.energies[self.facets, None])[..., 0]

    def hull_energies(self, fractions: np.ndarray) -> np.ndarray:
        """The hull's energy at each row of atom fractions."""
        return np.array([(self.potentials @ row).max() for row in fractions])

    @cached_property
    def distances(self) -> np.ndarray:
        distances = self.energies - self.hull_energies(self.fractions)
        return np.where(distances > _ON_HULL, distances, 0.0)

    @cached_property
    def stable(self) -> list[int]:
        return np.unique(self.facets).tolist()

    @property
    def edges(self) -> list[tuple[int, int]]:
        """The pairs of entries that coexist."""
        return sorted({pair for facet in self.facets.tolist() for pair in itertools.combinations(facet, 2)})

    def rows(self) -> list[dict[str, Any]]:
        """`PHASE_COLUMNS` for every entry, and its decomposition's `products` as shares of the atoms."""
        return [dict(row) for row in self._rows]

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        published = [entry for entry in self.entries if entry.origin == REFERENCE]
        apart = np.full(len(self.entries), np.nan)
        if published:
            alone = self if len(published) == len(self.entries) else SystemHull(self.elements, published)
            apart = self.energies - alone.hull_energies(self.fractions)
        rows = []
        for index, entry in enumerate(self.entries):
            products = self._products(self.fractions[index]) if self.distances[index] else {}
            rows.append(
                entry._asdict()
                | {
                    "e_above_hull": float(self.distances[index]),
                    "stable": bool(self.distances[index] == 0),
                    "e_above_reference_hull": float(apart[index]),
                    "decomposition": " + ".join(f"{share:.3f} {name}" for name, share in products.items()),
                    "products": products,
                }
            )
        return rows

    @cached_property
    def _to_shares(self) -> np.ndarray:
        """(n_facets, elements, elements): from atom fractions to the shares of each region's corners."""
        return np.linalg.inv(self.fractions[self.facets])

    def _products(self, fractions: np.ndarray) -> dict[str, float]:
        """The largest share first. pymatgen's `get_decomposition` tries the regions one by one."""
        planes = self.potentials @ fractions
        touching = np.flatnonzero(planes > planes.max() - 1e-6)
        shares = fractions @ self._to_shares[touching]
        # Regions can lie in one plane. The composition is inside the one where no share is negative.
        inside = shares.min(axis=1).argmax()
        corners = zip(shares[inside].round(9).tolist(), self.facets[touching[inside]], strict=True)
        ordered = sorted((-share, self.entries[corner].formula) for share, corner in corners if share > 1e-8)
        return {formula: -share for share, formula in ordered}

    def potential_ranges(self) -> list[dict[str, Any]]:
        """For each stable phase, `mu_X_min` and `mu_X_max` of each element X, in eV above pure X.

        The least is `None` for an element that the phase lacks: it has no bound.
        """
        rows = []
        for index in self.stable:
            corners = self.potentials[(self.facets == index).any(axis=1)]
            row: dict[str, Any] = {"formula": self.entries[index].formula}
            for symbol, share, values in zip(self.elements, self.fractions[index], corners.T, strict=True):
                row[f"mu_{symbol}_min"] = float(values.min()) if share else None
                row[f"mu_{symbol}_max"] = float(values.max())
            rows.append(row)
        return rows

    def equilibria(self) -> list[dict[str, Any]]:
        """Each largest set of coexisting `phases`, with the `mu_X` that it fixes."""
        return [
            {"phases": " + ".join(self.entries[index].formula for index in facet)}
            | {f"mu_{symbol}": float(value) for symbol, value in zip(self.elements, values, strict=True)}
            for facet, values in zip(self.facets, self.potentials, strict=True)
        ]
