"""Formation energies from total energies of one method, and their distance to the hull."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from hullward.crystals.formulas import parse_formula, reduced_formula
from hullward.db import store
from hullward.db.calculations import Calculation, Document, coarse_methods, label_document, scale_of
from hullward.db.site_labels import FORMATION
from hullward.db.structures import load_structures
from hullward.errors import ScaleError
from hullward.schemas import Label, Method, Structure
from hullward.thermo.entries import subsystems
from hullward.thermo.hull import Hull
from hullward.thermo.references import ReferenceTable
from hullward.thermo.scales import NO_REFERENCE, conversion


def formation_of(structure: str, method: str) -> Calculation:
    """The identity of a crystal's formation energy."""
    return Calculation(structure, method, FORMATION)  # type: ignore[arg-type]


def save_formation(
    crystal: Document, relaxations: Sequence[Document], elements: Mapping[str, Document]
) -> None:
    """Store the formation energy of the lowest of a crystal's relaxations. All are raw documents."""
    methods = {label["method"] for label in (*relaxations, *elements.values())}
    if len(methods) > 1:
        raise ScaleError(f"total energies of {len(methods)} methods met in {crystal['formula']}")
    method = store.load(Method, methods.pop())
    lowest = min(relaxations, key=lambda label: label["energy"])
    symbols = next(load_structures([lowest["final_structure"]])).get_chemical_symbols()
    zero = sum(n * elements[s]["energy"] / elements[s]["nsites"] for s, n in Counter(symbols).items())
    formation = {
        "energy": (lowest["energy"] - zero) / len(symbols),
        "scale": method.scale,
        "references": {symbol: label["_id"] for symbol, label in elements.items()},
        "source": lowest["_id"],
    }
    label = label_document(
        formation_of(crystal["_id"], method.id),
        crystal,
        formation=formation,
        final_structure=lowest["final_structure"],
        version=lowest["version"],
        steps=sum(label["steps"] for label in relaxations),
        seconds=sum(label["seconds"] for label in relaxations),
        properties={"starts": len(relaxations)},
    )
    store.insert_missing(Structure, [crystal])
    # A further start may find a lower minimum.
    if not store.insert_missing(Label, [label]):
        fewer = {"_id": label["_id"], "properties.starts": {"$lt": len(relaxations)}}
        store.collection(Label).update_one(fewer, {"$set": label})


class Competition:
    """A reference's phases together with every crystal that an engine has confirmed, among some elements."""

    def __init__(self, reference: ReferenceTable, elements: set[str]) -> None:
        self.reference = reference
        lowest = {entry.formula: reference.phases[entry.formula] for entry in reference.within(elements)}
        self._phases = {formula: (set(parse_formula(formula)), energy) for formula, energy in lowest.items()}
        self._converted, self._coarse = cache(self._convert), coarse_methods()

    def _convert(self, structure: str, energy: float, method: str) -> float:
        """A formation energy on the reference's scale; NaN if no conversion takes it there."""
        try:
            shift = conversion(scale_of(store.load(Method, method)), self.reference.scale)
            return energy + shift.of_structure(next(load_structures([structure])))
        except ScaleError:
            return math.nan

    def converted(self, label: Mapping[str, Any]) -> float:
        return self._converted(label["final_structure"], label["formation"]["energy"], label["method"])

    def place(self, label: Mapping[str, Any]) -> dict[str, Any]:
        """Where a raw formation label lies, in eV/atom on the reference's scale. Negative is below."""
        energy, elements = self.converted(label), set(label["elements"])
        if math.isnan(energy) or not elements <= self.reference.hull.elements:
            return {"status": NO_REFERENCE}
        amounts = parse_formula(label["formula"])
        known = self.reference.hull.lookup(amounts)
        published = hull = others = self.reference.hull.decompose(amounts)
        if (rivals := self._rivals(label)) or known is not None:
            phases = {formula: e for formula, (present, e) in self._phases.items() if present <= elements}
            for formula, rival in rivals:
                phases[formula] = min(rival, phases.get(formula, math.inf))
            hull = Hull(phases).decompose(amounts)
            unlike = {
                f: e for f, e in phases.items() if reduced_formula(parse_formula(f)) != label["formula"]
            }
            others = Hull(unlike).decompose(amounts)
        return {
            "status": "below hull" if energy < hull.energy else "above hull",
            "e_form_reference_scale": energy,
            "e_above_hull": energy - hull.energy,
            "e_decomposition": energy - others.energy,
            "e_above_reference_hull": energy - published.energy,
            "e_form_known": known,
            "decomposition": " + ".join(f"{share:.3f} {phase}" for phase, share in others.products.items()),
        }

    def _rivals(self, label: Mapping[str, Any]) -> list[tuple[str, float]]:
        """Other computed crystals of the label's elements, as formula and converted energy.

        Those from coarse DFT count only against their own method.
        """
        query = {
            "chemsys": {"$in": [system for system in subsystems(label["elements"]) if "-" in system]},
            "task": FORMATION,
            "method": {"$nin": [method for method in self._coarse if method != label["method"]]},
            "final_structure": {"$exists": True},
            "structure": {"$ne": label["structure"]},
        }
        energies = (
            (rival["formula"], self.converted(rival)) for rival in store.collection(Label).find(query)
        )
        return [(formula, energy) for formula, energy in energies if not math.isnan(energy)]
