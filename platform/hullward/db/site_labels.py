"""Formation energies of filled prototypes: importing them, and choosing what a model learns from."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import store
from hullward.db.calculations import coarse_methods, scale_of
from hullward.db.datasets import dataset_members, freeze_dataset
from hullward.db.label_tables import LabelTable
from hullward.db.structures import CHEMISTRY, site_document
from hullward.errors import InputError
from hullward.schemas import Dataset, Label, Method, Structure, content_id

TABLE = "table"  # the engine of imported energies
FORMATION = "formation"  # the task of a label that a model of sites can learn from


@dataclass(frozen=True)
class TrainingSet:
    """One row per distinct crystal, with its lowest energy, in an order that depends on content alone."""

    name: str
    prototype: Prototype
    scale: str
    sites: np.ndarray  # (n, sites) symbols
    energies: np.ndarray  # (n,) eV/atom
    spreads: np.ndarray  # highest less lowest energy, for each crystal that has several labels
    labels_by_method: Counter[str]

    @cached_property
    def by_sites(self) -> dict[tuple[str, ...], float]:
        """The energies by canonical filling."""
        return dict(zip(map(tuple, self.sites.tolist()), self.energies.tolist(), strict=True))


def save_table(table: LabelTable) -> str:
    """Store a checked table as it is, so that a job needs neither its file nor a second reading of it."""
    about = {**vars(table), "prototype": table.prototype.as_dict(), "rows": None}
    sites, energies = zip(*table.rows, strict=True)
    return store.save_arrays(
        {"about": np.array(json.dumps(about)), "sites": np.array(sites, "S2"), "energies": np.array(energies)}
    )


def load_table(name: str) -> LabelTable:
    arrays = store.load_arrays(name)
    about = json.loads(arrays["about"].item())
    sites = map(tuple, arrays["sites"].astype(str).tolist())
    rows = list(zip(sites, arrays["energies"].tolist(), strict=True))
    return LabelTable(**about | {"prototype": Prototype.from_dict(about["prototype"]), "rows": rows})


def import_table(table: LabelTable) -> list[str]:
    """Store every row as a label, and return their ids. Rows of one crystal are all kept."""
    settings = {"name": table.name, **table.details}
    method = Method(
        id=content_id(TABLE, settings, table.scale),
        name=table.name,
        engine=TABLE,
        settings=settings,
        scale=table.scale,
        credit=table.credit,
    )
    method_id = store.save(method)
    ids: list[str] = []
    seen: Counter[tuple[str, float]] = Counter()
    for rows in store.batches(table.rows):
        structures, labels = [site_document(table.prototype, sites) for sites, _ in rows], []
        for structure, (_, energy) in zip(structures, rows, strict=True):
            seen[structure["_id"], energy] += 1
            # By value and not by row number, so that an edited table shares its unchanged rows.
            replica = f"{energy!r}#{seen[structure['_id'], energy]}"
            labels.append(
                {
                    "_id": content_id(structure["_id"], method_id, FORMATION, replica),
                    **{key: structure[key] for key in CHEMISTRY},
                    "structure": structure["_id"],
                    "method": method_id,
                    "task": FORMATION,
                    "replica": replica,
                    "status": "done",
                    "formation": {"energy": energy, "scale": table.scale},
                }
            )
        store.insert_missing(Structure, structures)
        store.insert_missing(Label, labels)
        ids += (label["_id"] for label in labels)
    return ids


def computed_labels(prototype: Prototype, scale: str, alone: bool = False) -> list[dict[str, Any]]:
    """The formation energies of this prototype that an engine has computed on this scale.

    Coarse DFT does not mix with better: it counts only if the labels stand `alone`, and all are coarse.
    """
    found, coarse = _computed(prototype, scale), coarse_methods()
    return [label for label in found if label["method"] not in coarse] or (found if alone else [])


def _computed(prototype: Prototype, scale: str) -> list[dict[str, Any]]:
    engines = store.collection(Method).distinct("_id", {"engine": {"$ne": TABLE}})
    # A method may be on a known scale, while its labels hold the method's own name for it.
    on_scale = [method for method in engines if scale_of(store.load(Method, method)) == scale]
    query = {
        "method": {"$in": engines},
        "status": "done",
        "prototype": prototype.name,
        "$or": [{"formation.scale": scale}, {"method": {"$in": on_scale}, "task": FORMATION}],
    }
    return list(store.collection(Label).find(query, ["method", "sites", "formation.energy"]))


def freeze_training(
    name: str, prototype: Prototype, scale: str, labels: Iterable[str], exclude: Collection[str] = ()
) -> str:
    """A data set of these labels, less those whose reduced formula is in `exclude`.

    A computed label changes when a further start finds a lower minimum, so the set holds those energies.
    """
    if dropped := set(exclude):
        labels = (d["_id"] for d in store.stream(Label, labels, ["formula"]) if d["formula"] not in dropped)
    members = set(labels)
    details: dict[str, Any] = {"prototype": prototype.as_dict(), "scale": scale}
    found = (label for label in _computed(prototype, scale) if label["_id"] in members)
    if computed := sorted((label["_id"], label["formation"]["energy"]) for label in found):
        ids, energies = zip(*computed, strict=True)
        details["computed"] = store.save_arrays({"labels": np.array(ids, "S"), "e_form": np.array(energies)})
    return freeze_dataset(name, members, **details)


def load_training(dataset_id: str) -> TrainingSet:
    dataset = store.load(Dataset, dataset_id)
    if "prototype" not in dataset.details:
        raise InputError(f"the data set {dataset.name!r} holds geometries, not the fillings of one prototype")
    frozen: dict[str, float] = {}
    if "computed" in dataset.details:
        arrays = store.load_arrays(dataset.details["computed"])
        frozen = dict(zip(arrays["labels"].astype(str).tolist(), arrays["e_form"].tolist(), strict=True))
    found: dict[tuple[str, ...], list[float]] = {}
    methods: Counter[str] = Counter()
    for label in store.stream(Label, dataset_members(dataset_id)[0], ["sites", "method", "formation.energy"]):
        methods[label["method"]] += 1
        energy = frozen.get(label["_id"], label["formation"]["energy"])
        found.setdefault(tuple(label["sites"]), []).append(energy)
    crystals = sorted(found)
    return TrainingSet(
        name=dataset.name,
        prototype=Prototype.from_dict(dataset.details["prototype"]),
        scale=dataset.details["scale"],
        sites=np.array(crystals),
        energies=np.array([min(found[crystal]) for crystal in crystals]),
        spreads=np.array([max(found[c]) - min(found[c]) for c in crystals if len(found[c]) > 1]),
        labels_by_method=methods,
    )
