"""The order of a search's forms, once some of them have been confirmed by DFT."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from hullward.thermo.distances import BELOW_HULL
from hullward.thermo.phonons import NOISE

Row = Mapping[str, Any]


def rank_forms(
    forms: Sequence[Row], cheap: Mapping[str, Row], confirmed: Mapping[str, Row]
) -> list[dict[str, Any]]:
    """One row for each distinct form. Within a formula, those confirmed by DFT come first, in its order.

    Args:
        forms: As the search found them, with the ids of their `structure`, the best compositions first.
        cheap, confirmed: By those ids, their validations with the search's engine and with DFT.

    Returns:
        The validations' fields with the search's, and `rank`, `e_above_lowest`, `new` and `phonons`.
    """
    by_formula: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    lowest: dict[str, float] = defaultdict(lambda: math.inf)
    for form in forms:
        lowest[form["formula"]] = min(
            lowest[form["formula"]], cheap[form["structure"]].get("e_form", math.inf)
        )
        dft = confirmed.get(form["structure"], {})
        verdict = dft if "e_form" in dft else cheap[form["structure"]]
        if "e_form" in verdict:
            row = {**form, **verdict, "confirmed": verdict is dft, "failure": dft.get("failure")}
            # Forms that turn out to be one crystal share the row of the lowest.
            twins = by_formula[form["formula"]]
            key = f"{row['confirmed']} {verdict.get('same_as', verdict['name'])}"
            if first := twins.get(key):
                row = min(first, row, key=lambda each: each["e_form"]) | {
                    "times_found": first["times_found"] + row["times_found"],
                    "found_by": sorted({*first["found_by"], *row["found_by"]}),
                    "lowest_frequency": first.get("lowest_frequency"),
                }
            twins[key] = row
    ranked = []
    for formula, twins in by_formula.items():
        rows = sorted(twins.values(), key=lambda row: (not row["confirmed"], row["e_form"]))
        for rank, row in enumerate(rows, 1):
            row |= {
                "rank": rank,
                "e_above_lowest": row["e_form"]
                - (rows[0]["e_form"] if row["confirmed"] else lowest[formula]),
            }
            # What the engine's own rivals undercut is below the reference only by the engine's error.
            unbeaten = rank == 1 and (row["confirmed"] or not row["e_above_own_hull"])
            row["new"] = unbeaten and row["status"] == BELOW_HULL and not row.get("known")
            if (frequency := row.get("lowest_frequency")) is not None:
                row["phonons"] = "real" if frequency >= -NOISE else "imaginary"
        ranked += rows
    return ranked
