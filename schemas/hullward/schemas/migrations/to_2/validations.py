"""Version 1 kept a validation's table as JSON in an .npz file, and its properties in a result beside it."""

import math

import numpy as np

from hullward.schemas.migrations import Stored
from hullward.schemas.migrations.stored import Document


def migrate(stored: Stored) -> None:
    methods = {method["name"]: method for method in stored["methods"].find()}
    results = sorted(stored.results("properties"), key=lambda result: result["created"])
    for result in stored.results("validation"):
        listed = result["inputs"]["crystals"]
        prototype, rows = stored.json(listed)[0], stored.json(result["arrays"])
        for properties in (each for each in results if each["inputs"]["crystals"] == listed):
            _add_properties(stored, properties, [row for row in rows if "structure" in row])
        for row in rows:
            _retype(row, prototype)
            if method := methods.get(row.get("method")):
                row["source"] = "DFT" if method["engine"] in ("qe", "vasp") else method["name"]
        stored.insert_rows("validated", result["_id"], ({"created": result["created"], **r} for r in rows))
        validation = {
            "_id": result["_id"],
            "created": result["created"],
            "reference": result["inputs"]["reference"],
            "prototype": prototype,
            "sources": sorted({row["source"] for row in rows if "source" in row}),
            "n_crystals": len(rows),
            "n_failed": sum(row["status"] == "failed" for row in rows),
            "n_below_hull": sum(row["status"] == "below hull" and not row.get("known") for row in rows),
            "n_known": sum(bool(row.get("known")) for row in rows),
        }
        stored.insert("validations", [validation])


def _add_properties(stored: Stored, result: Document, rows: list[Document]) -> None:
    files = stored.arrays.load(result["arrays"])
    for row in rows:
        found = dict(result["values"].get(row["formula"], {}))
        if phonons := found.pop("phonons", None):
            found |= {key: phonons[key] for key in ("lowest_frequency", "gamma_frequencies")}
            found["phonons"] = phonons["verdict"]
            found["arrays"] = stored.arrays.save({"yaml": np.array(files[row["formula"]])})
        row |= found


def _retype(row: Document, prototype: Document) -> None:
    counts = prototype["counts"]
    sites = [row.pop(site) for site in "ABCDE"[: len(counts)]]
    amounts = sorted(zip(sites, (count // math.gcd(*counts) for count in counts), strict=True))
    if "e_above_hull" in row:
        row["known"] = row.get("e_form_known") is not None
    row |= {
        "name": row["formula"],
        "formula": "".join(f"{symbol}{count if count > 1 else ''}" for symbol, count in amounts),
        "chemsys": "-".join(sorted(sites)),
        "elements": sorted(sites),
        "nsites": sum(counts),
        "prototype": prototype["name"],
        "sites": sites,
    }
