"""Formation energies of relaxed crystals, stored as labels."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from hullward.crystals.formulas import parse_formula
from hullward.db import store
from hullward.db.calculations import Calculation, Document, find_labels, label_document, save_labels, scale_of
from hullward.db.entries import zeros_of
from hullward.db.site_labels import FORMATION
from hullward.errors import ScaleError
from hullward.schemas import Label, Method, Structure
from hullward.thermo.entries import formation_energy


def formation_of(structure: str, method: str) -> Calculation:
    """The identity of a crystal's formation energy."""
    return Calculation(structure, method, FORMATION)  # type: ignore[arg-type]


def save_formations(crystals: Iterable[tuple[Document, Sequence[Document], Mapping[str, Document]]]) -> None:
    """Store the formation energy of the lowest relaxation of each crystal.

    Args:
        crystals: For each, as raw documents: the structure or filling that names it, the labels of its
            relaxations, and those of its elements. A method whose zeros are fixed needs none of the last.
    """
    load_method = cache(lambda method: store.load(Method, method))
    for batch in store.batches(crystals):
        labels = [_formation(*each, load_method(each[1][0]["method"])) for each in batch]
        earlier = find_formations(label["_id"] for label in labels)
        store.insert_missing(Structure, (crystal for crystal, *_ in batch))
        save_labels([label for label in labels if label["_id"] not in earlier])
        for label in labels:
            # A further start may have found a lower minimum.
            if label["_id"] in earlier:
                fewer = {"_id": label.pop("_id"), "properties.starts": {"$lt": label["properties"]["starts"]}}
                store.update(Label, fewer, **label)


def find_formations(ids: Iterable[str], *fields: str) -> dict[str, Document]:
    """These fields of the formation labels that exist among the ids, less any that an upgrade outdated."""
    return {
        key: label
        for key, label in find_labels(ids, ["status", *fields]).items()
        if label["status"] == "done"
    }


def relaxed_geometries(crystals: Sequence[str]) -> dict[str, list[str]]:
    """By the id of each filling, what methods on a known scale have relaxed it to, the oldest first."""
    found = defaultdict(list)
    if crystals:
        methods = store.collection(Method).distinct("_id", {"$expr": {"$ne": ["$scale", "$name"]}})
        query = {
            "method": {"$in": methods},
            "task": FORMATION,
            "status": "done",
            "final_structure": {"$exists": True},
        }
        for batch in store.batches(crystals):
            for label in store.collection(Label).find(query | {"structure": {"$in": batch}}).sort("created"):
                found[label["structure"]].append(label["final_structure"])
    return found


def _formation(
    crystal: Document, relaxations: Sequence[Document], elements: Mapping[str, Document], method: Method
) -> Document:
    if any(label["method"] != method.id for label in (*relaxations, *elements.values())):
        raise ScaleError(f"total energies of several methods met in {crystal['formula']}")
    lowest = min(relaxations, key=lambda label: label["energy"])
    zeros = {symbol: label["energy"] / label["nsites"] for symbol, label in elements.items()}
    formation = {
        "energy": formation_energy(
            lowest["energy"] / lowest["nsites"],
            parse_formula(crystal["formula"]),
            zeros or zeros_of(method) or {},
        ),
        "scale": scale_of(method, crystal["elements"]),
        "references": {symbol: label["_id"] for symbol, label in elements.items()},
        "source": lowest["_id"],
    }
    return label_document(
        formation_of(crystal["_id"], method.id),
        crystal,
        formation=formation,
        final_structure=lowest["final_structure"],
        version=lowest["version"],
        steps=sum(label["steps"] for label in relaxations),
        seconds=sum(label["seconds"] for label in relaxations),
        properties={"starts": len(relaxations)},
    )
