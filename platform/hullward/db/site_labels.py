"""Formation energies of filled prototypes: importing them, and choosing what a model learns from."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import names, store
from hullward.db.cache import cached
from hullward.db.calculations import ORDINARY, is_coarse, scale_of
from hullward.db.datasets import dataset_members, freeze_dataset
from hullward.db.entries import check_method, is_force_field
from hullward.db.label_tables import LabelTable
from hullward.db.structures import CHEMISTRY, site_document
from hullward.errors import InputError
from hullward.progress import log
from hullward.schemas import Dataset, Label, Method, Structure, content_id
from hullward.schemas.studies.screens import ImportedTable
from hullward.screening.training import TrainingSet
from hullward.thermo.references import ReferenceTable

TABLE = "table"  # the engine of imported energies
FORMATION = "formation"  # the task of a label that a model of sites can learn from


def pack_table(table: LabelTable, stored: bool = False) -> dict[str, Any]:
    """A table as a job's argument. Its rows are one text, as jobflow searches every list slowly.

    With `stored` that text goes to the database, so that a firework is small for any table.
    """
    text = "\n".join(f"{'-'.join(sites)} {energy!r}" for sites, energy in table.rows)
    rows = {"arrays": store.save_arrays({"rows": np.array(text.encode())})} if stored else text
    return {**vars(table), "prototype": table.prototype.as_dict(), "rows": rows}


def unpack_table(packed: dict[str, Any]) -> LabelTable:
    """The inverse of `pack_table`."""
    if not isinstance(text := packed["rows"], str):
        text = store.load_arrays(text["arrays"])["rows"].item().decode()
    rows = [(tuple(sites.split("-")), float(energy)) for sites, energy in map(str.split, text.splitlines())]
    return replace(LabelTable(**packed), prototype=Prototype.from_dict(packed["prototype"]), rows=rows)


def store_table(table: LabelTable) -> str:
    """Store every row as a label, and return the id of the data set of them.

    The table's name stands for these rows from now on. It corrects an earlier table of that name if the two
    share most crystals of the shorter. That one's other rows are then marked as replaced: they enter no
    hull, and only the data sets that held them still use them.
    """

    def compute(study: ImportedTable) -> None:
        study["dataset"] = freeze_training(table.name, table.prototype, table.scale, import_table(table))

    imported = cached(ImportedTable(name=table.name), compute, pack_table(table))
    if names.find(ImportedTable, table.name) != imported.id:
        _replace_corrected(table, set(dataset_members(imported.dataset)[0]))
        names.assign(ImportedTable, table.name, imported.id)
    return names.assign(Dataset, table.name, imported.dataset)


def _replace_corrected(table: LabelTable, members: set[str]) -> None:
    methods = store.collection(Method).distinct("_id", {"engine": TABLE, "name": table.name})
    query = {"method": {"$in": methods}, "prototype": table.prototype.name}
    stored = {label["_id"]: label for label in store.collection(Label).find(query, ["status", "structure"])}
    crystals, corrected = {stored[label]["structure"] for label in members}, set[str]()
    for dataset in store.collection(Dataset).distinct("_id", {"name": table.name}):
        rows = stored.keys() & dataset_members(dataset)[0]
        theirs = {stored[label]["structure"] for label in rows}
        if 2 * len(theirs & crystals) > min(len(theirs), len(crystals)):
            corrected |= rows - members
    for labels, status in ((members, "done"), (corrected, "replaced")):
        for batch in store.batches(label for label in labels if stored[label]["status"] != status):
            store.update(Label, {"_id": {"$in": batch}}, status=status)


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


def computed_labels(
    prototype: Prototype, scale: str, alone: bool = False, reference: ReferenceTable | None = None
) -> list[dict[str, Any]]:
    """The formation energies of this prototype that an engine has computed on this scale, as raw labels.

    A method that is retracted, or contradicts the `reference`, gives none. Coarse DFT and force fields do
    not mix with better labels: they count, in that order, only if they stand `alone` and none is better.
    """
    tiers: list[list[dict[str, Any]]] = [[], [], []]
    for method, labels in _computed(prototype, scale):
        tier = 2 if is_force_field(method) else int(is_coarse(method))
        try:
            if alone or not tier:
                check_method(method, reference)
                tiers[tier] += labels
        except InputError as error:
            log.warning("The model does not learn from some computed crystals: %s", error)
    return next(filter(None, tiers), [])


def _computed(prototype: Prototype, scale: str) -> Iterator[tuple[Method, list[dict[str, Any]]]]:
    query = ORDINARY | {"status": "done", "prototype": prototype.name, "task": FORMATION}
    for identity in sorted(
        store.collection(Method).distinct("_id", {"engine": {"$ne": TABLE}, "scale": scale})
    ):
        method = store.load(Method, identity)
        found = store.collection(Label).find(query | {"method": identity}, ["sites", "formation.energy"])
        if labels := [label for label in found if scale_of(method, label["sites"]) == scale]:
            yield method, labels


def freeze_training(
    name: str,
    prototype: Prototype,
    scale: str,
    labels: Iterable[str],
    exclude: Collection[str] = (),
    energies: Mapping[str, float] | None = None,
) -> str:
    """Store a data set of these labels, less those whose reduced formula is in `exclude`.

    `energies` (eV/atom, by label) are learned in place of the labels' own.
    """
    if dropped := set(exclude):
        labels = (d["_id"] for d in store.stream(Label, labels, ["formula"]) if d["formula"] not in dropped)
    members = set(labels)
    details: dict[str, Any] = {"prototype": prototype.as_dict(), "scale": scale}
    found = (
        label for _, labels in _computed(prototype, scale) for label in labels if label["_id"] in members
    )
    if computed := sorted(
        (energies or {label["_id"]: label["formation"]["energy"] for label in found}).items()
    ):
        ids, values = zip(*computed, strict=True)
        details["computed"] = store.save_arrays({"labels": np.array(ids, "S"), "e_form": np.array(values)})
    return freeze_dataset(name, members, **details)


@lru_cache(maxsize=4)
def load_training(dataset_id: str) -> TrainingSet:
    """The crystals and energies of a data set that `freeze_training` stored."""
    dataset = store.load(Dataset, dataset_id)
    if not dataset.prototype:
        raise InputError(f"the data set {dataset.name!r} holds geometries, not the fillings of one prototype")
    frozen: dict[str, float] = {}
    if dataset.computed:
        arrays = store.load_arrays(dataset.computed)
        frozen = dict(zip(arrays["labels"].astype(str).tolist(), arrays["e_form"].tolist(), strict=True))
    found: dict[tuple[str, ...], list[float]] = {}
    methods: Counter[str] = Counter()
    for label in store.stream(Label, dataset_members(dataset_id)[0], ["sites", "method", "formation.energy"]):
        methods[label["method"]] += 1
        energy = frozen.get(label["_id"], label["formation"]["energy"])
        found.setdefault(tuple(label["sites"]), []).append(energy)
    crystals = sorted(found)
    settings = (method.get("settings", {}) for method in store.stream(Method, methods, ["settings"]))
    return TrainingSet(
        name=dataset.name,
        prototype=Prototype.from_dict(dataset.prototype),
        scale=dataset.scale,
        sites=np.array(crystals),
        energies=np.array([min(found[crystal]) for crystal in crystals]),
        spreads=np.array([max(found[c]) - min(found[c]) for c in crystals if len(found[c]) > 1]),
        labels_by_method=methods,
        scale_error=max(each.get("shift_error", 0.0) for each in settings),
    )
