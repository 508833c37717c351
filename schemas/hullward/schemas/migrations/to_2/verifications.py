"""The parts that version 1 compared on one bench become a typed verification. It had no verdicts.

Its lists of test cases are dropped: they are built again as they were, and their labels stay.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from hullward.schemas.base import content_id
from hullward.schemas.migrations import Stored

Document = dict[str, Any]

_UNITS = {
    **dict.fromkeys(("energy", "height", "curve", "formation energy", "solution"), "meV/atom"),
    **dict.fromkeys(("lattice constant", "volume", "bulk modulus"), "%"),
    **dict.fromkeys(("surface", "boundary"), "meV/Å²"),
    **{"pressure derivative": "", "phonons": "THz", "point defect": "meV", "dimer force": "eV/Å"},
}


def migrate(stored: Stored) -> None:
    newest: dict[str, dict[str, Document]] = defaultdict(dict)
    for result in sorted(stored.results("verification"), key=lambda result: result["created"]):
        newest[result["inputs"]["bench"]][result["inputs"]["part"]] = result
    for setup, parts in newest.items():
        bench, rows = stored.json(setup), []
        for part, result in parts.items():
            found = stored.json(result["values"]["plain"])
            table = list(map(_row, found.pop("rows")))
            stored.insert_rows("comparison_rows", result["_id"], table)
            fields = {"_id": result["_id"], "created": result["created"], "setup": setup, "part": part}
            stored.insert("comparisons", [fields | found])
            rows += table
        # The bench names its engine by settings alone. The label of one of its phases has the method.
        first = bench["relaxed"][0]["reference"]
        query = {"task": "full", "nsites": len(first["numbers"]), "energy": first["energy"]}
        common = {
            "created": max(result["created"] for result in parts.values()),
            "method": (stored["labels"].find_one(query, ["method"]) or {}).get("method"),
            "elements": bench["elements"],
        }
        phases = {
            "phases": [{key: v for key, v in phase.items() if v is not None} for phase in bench["relaxed"]],
            "left_out": [{"name": name, "reason": reason} for name, reason in bench["left_out"].items()],
        }
        stored.insert("verification_setups", [{"_id": setup, "scope": bench["scope"], **common, **phases}])
        subject, engine = bench["subject"], bench["engine"]["engine"]
        study = {
            "_id": content_id("verifications", setup),
            "potential": subject.get("name") or subject["model"],
            "model": subject.get("model"),
            "engine": engine,
            "is_dft": engine in ("qe", "vasp"),
            "chemsys": "-".join(bench["elements"]),
            "setup": setup,
            "comparisons": [result["_id"] for result in parts.values()],
            "errors": {
                name: _errors(name, rows) for name in _UNITS.keys() & {row["quantity"] for row in rows}
            },
        }
        stored.insert("verifications", [study | common])


def _row(row: Document) -> Document:
    sides = {side: row.pop(side) for side in ("reference", "potential") if side in row}
    if len(sides) == 2:
        unit, difference = _UNITS[row["quantity"]], np.subtract(sides["potential"], sides["reference"])
        factor = 100 / abs(sides["reference"]) if unit == "%" else 1000 if unit[:3] == "meV" else 1
        row["error"] = float(np.abs(difference).mean() if difference.ndim else difference * factor)
    return row | ({"bands": sides} if row["quantity"] == "phonons" else sides)


def _errors(quantity: str, rows: list[Document]) -> Document:
    errors = [row.get("error") for row in rows if row["quantity"] == quantity]
    sizes = [abs(error) for error in errors if error is not None]
    found = {"mae": float(np.mean(sizes)), "max": max(sizes)} if sizes else {}
    return {"unit": _UNITS[quantity], "compared": len(sizes), "failed": len(errors) - len(sizes), **found}
