"""Free energies and antisites become typed documents."""

from typing import Any

from hullward.schemas.migrations.stored import Document, Stored


def migrate(stored: Stored) -> None:
    stored.insert("free_energies", map(_free_energy, stored.results("free energy")))
    stored.insert("antisites", map(_antisites, stored.results("antisites")))


def _document(result: Document, outcomes: dict[str, Any]) -> Document:
    inputs = {k: v for k, v in result["inputs"].items() if k not in ("potential", "revision", "filled")}
    kept = {"_id": result["_id"], "created": result["created"]}
    return {**kept, "potential_hash": result["inputs"]["potential"], **inputs, **outcomes}


def _free_energy(result: Document) -> Document:
    values = dict(result["values"])
    names = {"values": "gibbs", "atoms": "cell_atoms", "fractions": "cell_fractions"}
    curve = {names.get(key, key): value for key, value in values.pop("energy", {}).items() if key != "liquid"}
    return _document(result, values | curve)


def _antisites(result: Document) -> Document:
    fields = ("host", "share", "energy", "entropy")
    sites = [dict(zip(fields, site, strict=True)) for site in result["values"].get("antisites", ())]
    return _document(result, result["values"] | {"antisites": sites})
