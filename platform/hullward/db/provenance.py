"""The chain from a stored number back to its model, data set, method and inputs."""

from collections import Counter
from typing import Any

from hullward.db import store
from hullward.db.datasets import dataset_members
from hullward.errors import InputError
from hullward.schemas import DOCUMENTS, Dataset, Label, Link, Method, Origin, Record, Row, Structure

_KINDS = {kind.__name__: kind for kind in DOCUMENTS}
_OF_A_LABEL: dict[str, type[Record]] = {
    "structure": Structure,
    "final_structure": Structure,
    "method": Method,
}
_BULKY = {"positions": 0, "forces": 0}
MAX_ORIGINS = 100


def provenance(record_id: str) -> dict[str, Any]:
    """The record with this id, in whichever collection, with its links replaced by what they name."""
    for kind in DOCUMENTS:
        if store.collection(kind).find_one({"_id": str(record_id)}, {"_id": 1}):
            return _expand(kind, str(record_id))
    raise InputError(f"the database has nothing with the id {record_id!r}")


def _expand(kind: type[Record], record_id: str) -> dict[str, Any]:
    record = store.collection(kind).find_one({"_id": record_id}, _BULKY) or {"missing": True}
    record.pop("_id", None)
    # A field holds one link, or a list of them.
    inner = {name: getattr(field, "field", field) for name, field in kind._fields.items()}
    links = {name: _KINDS[field.target] for name, field in inner.items() if isinstance(field, Link)}
    for field, target in (_OF_A_LABEL if kind is Label else links).items():
        if isinstance(record.get(field), list):
            record[field] = [_expand(target, each) for each in record[field]]
        elif isinstance(record.get(field), str):
            record[field] = _expand(target, record[field])
    if issubclass(kind, Row):
        record["study"] = provenance(record["study"])
    elif kind is Dataset:
        labels = store.stream(Label, dataset_members(record_id)[0], ["method"])
        counts = Counter(label["method"] for label in labels)
        record["methods"] = [{**_expand(Method, method), "labels": count} for method, count in counts.items()]
    elif kind is Structure:
        origins = store.collection(Origin).find({"structure": record_id}, {"_id": 0, "structure": 0})
        record["origins"] = list(origins.limit(MAX_ORIGINS))
    elif kind is Label and (formation := record.get("formation")):
        formation["references"] = {
            e: _expand(Label, label) for e, label in formation.get("references", {}).items()
        }
        if "source" in formation:
            formation["source"] = _expand(Label, formation["source"])
    return {"id": record_id, **record}
