"""What is said about one crystal: its energies, its place against the hull, and its row in a table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hullward.crystals.formulas import conventional_formula
from hullward.crystals.prototypes.prototype import Prototype
from hullward.db.screens import ABOVE_HULL, BELOW_HULL
from hullward.db.structures import chemistry
from hullward.screening.funnel import stable_probability
from hullward.surrogate.oxidation import lptos
from hullward.thermo.references import ReferenceTable
from hullward.thermo.scales import NO_REFERENCE

COLUMNS = (
    *("formula", "e_form", "e_form_labels", "e_above_hull", "uncertainty", "p_stable"),
    *("status", "labelled", "known", "lptos", "decomposition"),
)


def candidate_fields(
    prototype: Prototype,
    reference: ReferenceTable,
    sites: Sequence[str],
    energy: float,
    shift: float,
    uncertainty: float | None,
    labelled: bool,
    max_hull: float = 0.0,
) -> dict[str, Any]:
    """`energy` is on the labels' scale, and `shift` (NaN if there is none) takes it to the reference's."""
    amounts = prototype.amounts(sites)
    fields = {
        **chemistry(amounts),
        "prototype": prototype.name,
        "sites": list(amounts),
        "status": NO_REFERENCE,
        "e_form_labels": float(energy),
        "labelled": bool(labelled),
        "known": reference.hull.lookup(amounts) is not None,
        "lptos": lptos(prototype, [[symbol] for symbol in amounts]).item(),
    }
    if uncertainty is not None:
        fields["uncertainty"] = float(uncertainty)
    if math.isnan(shift) or not reference.hull.elements.issuperset(amounts):
        return fields
    hull, products = reference.hull.decompose(amounts)
    distance = float(energy + shift - hull)
    fields |= {
        "status": BELOW_HULL if distance < 0 else ABOVE_HULL,
        "e_form": float(energy + shift),
        "e_above_hull": distance,
        "products": [conventional_formula(formula) for formula in products],
        "product_fractions": list(products.values()),
    }
    if uncertainty is not None:
        fields["p_stable"] = stable_probability(distance - max_hull, uncertainty)
    return fields


def candidate_row(prototype: Prototype, candidate: Mapping[str, Any]) -> dict[str, Any]:
    """The candidate as users see it: a column per site, and the formula in site order."""
    mixture = zip(candidate.get("product_fractions", ()), candidate.get("products", ()), strict=True)
    return {
        **dict.fromkeys(COLUMNS),
        **candidate,
        **dict(zip(prototype.sites, candidate["sites"], strict=True)),
        "formula": prototype.formula(candidate["sites"]),
        "decomposition": " + ".join(f"{fraction:.3f} {formula}" for fraction, formula in mixture),
    }
