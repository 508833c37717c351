"""Labelled geometries as OPTIMADE entries, in a collection of their own that its filters can search."""

from collections import Counter
from collections.abc import Mapping
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from pymongo import ReplaceOne

from hullward.crystals.formulas import parse_formula, write_formula
from hullward.db import store
from hullward.db.connection import database
from hullward.db.entries import retracted
from hullward.db.structures import to_atoms
from hullward.schemas import Label, Method, Structure

ENTRIES = "optimade_structures"
FIELDS = [
    {
        "name": "energy",
        "type": "float",
        "unit": "eV",
        "description": "Total energy of the cell. It compares within one method only.",
    },
    {
        "name": "e_form",
        "type": "float",
        "unit": "eV",
        "description": "Formation energy per atom, on the scale _hullward_scale.",
    },
    {"name": "scale", "type": "string", "description": "The energy scale of _hullward_e_form."},
    {"name": "method", "type": "string", "description": "The name of the method that gave the energies."},
    {"name": "task", "type": "string", "description": "static, a kind of relaxation, or formation."},
]


def refresh_entries() -> int:
    """Write the entry of each finished label with a geometry, if it is new or changed. Returns how many.

    The entries of labels that have been replaced or retracted since are removed.
    """
    entries, added = database()[ENTRIES], 0
    for field in ("id", "elements", "chemical_formula_reduced", "nelements"):
        entries.create_index(field)
    in_use = store.collection(Method).find({"_id": {"$nin": list(retracted())}}, ["name"])
    methods = {method["_id"]: method["name"] for method in in_use}
    with_geometry = {
        "status": "done",
        "method": {"$in": list(methods)},
        "$or": [{"final_structure": {"$exists": True}}, {"energy": {"$exists": True}}],
    }
    for batch in store.batches(entry["id"] for entry in entries.find({}, ["id"])):
        valid = store.collection(Label).distinct("_id", {"_id": {"$in": batch}, **with_geometry})
        if withdrawn := set(batch) - set(valid):
            entries.delete_many({"id": {"$in": list(withdrawn)}})
    for batch in store.batches(store.collection(Label).find(with_geometry, ["energy", "formation.energy"])):
        # A further start may find a lower formation energy, and an outdated label is computed again.
        wanted = {
            each["_id"]: (each.get("energy"), each.get("formation", {}).get("energy")) for each in batch
        }
        written = entries.find({"id": {"$in": list(wanted)}}, ["id", "energy", "e_form"])
        new = sorted(
            set(wanted) - {e["id"] for e in written if (e["energy"], e["e_form"]) == wanted[e["id"]]}
        )
        labels = list(
            store.stream(
                Label,
                new,
                ["structure", "final_structure", "method", "task", "energy", "formation", "created"],
            )
        )
        structures = store.stream(
            Structure, (label.get("final_structure", label["structure"]) for label in labels)
        )
        writes = [
            ReplaceOne({"id": label["_id"]}, _entry(label, structure, methods[label["method"]]), upsert=True)
            for label, structure in zip(labels, structures, strict=True)
        ]
        if writes:
            entries.bulk_write(writes)
        added += len(writes)
    return added


def _entry(label: Mapping[str, Any], structure: Mapping[str, Any], method: str) -> dict[str, Any]:
    atoms, reduced = to_atoms(structure), parse_formula(structure["formula"])
    symbols = atoms.get_chemical_symbols()
    counts = Counter(symbols)
    letters = [first + second for second in ["", *ascii_lowercase] for first in ascii_uppercase]
    return {
        "id": label["_id"],
        "immutable_id": label["_id"],
        "last_modified": label["created"],
        "elements": structure["elements"],
        "nelements": len(counts),
        "elements_ratios": [counts[symbol] / len(symbols) for symbol in structure["elements"]],
        "chemical_formula_reduced": structure["formula"],
        "chemical_formula_descriptive": atoms.get_chemical_formula(),
        "chemical_formula_anonymous": write_formula(
            zip(letters, sorted(reduced.values(), reverse=True), strict=False)
        ),
        "dimension_types": [int(periodic) for periodic in structure["pbc"]],
        "nperiodic_dimensions": sum(structure["pbc"]),
        "lattice_vectors": structure["cell"],
        "cartesian_site_positions": structure["positions"],
        "nsites": len(symbols),
        "species_at_sites": symbols,
        "species": [
            {"name": s, "chemical_symbols": [s], "concentration": [1.0]} for s in structure["elements"]
        ],
        "structure_features": [],
        "energy": label.get("energy"),
        "e_form": label.get("formation", {}).get("energy"),
        "scale": label.get("formation", {}).get("scale"),
        "method": method,
        "task": label["task"],
    }
