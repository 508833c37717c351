"""Data sets: frozen selections of labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.db import names, store
from hullward.errors import InputError
from hullward.schemas import Dataset, content_id


def freeze_dataset(
    name: str, label_ids: Iterable[str], weights: Mapping[str, Sequence[float]] | None = None, **details: Any
) -> str:
    """Store the selection and return its id. An id given n times has multiplicity n; order is ignored.

    `weights` holds those of the energy, forces and stress of labels for which they are not 1.
    `details` are further fields of the `Dataset`.
    """
    counts = Counter(label_ids)
    if not counts:
        raise InputError(f"the data set {name!r} would hold no labels")
    ids = sorted(counts)
    members = {"labels": np.array(ids, dtype="S"), "multiplicity": np.array([counts[i] for i in ids])}
    if weights and weights.keys() & counts.keys():
        members["weights"] = np.array([weights.get(i, (1, 1, 1)) for i in ids], dtype=float)
    arrays = store.save_arrays(members)
    dataset_id = content_id(name, arrays, details)
    store.save(Dataset(id=dataset_id, name=name, size=len(ids), arrays=arrays, **details))
    return names.assign(Dataset, name, dataset_id)


def dataset_members(dataset_id: str) -> tuple[list[str], np.ndarray]:
    """The ids of a data set's labels, sorted, and their multiplicities."""
    members = store.load_arrays(store.load(Dataset, dataset_id).arrays)
    return members["labels"].astype(str).tolist(), members["multiplicity"]


def dataset_weights(dataset_id: str) -> dict[str, Sequence[float]]:
    """The `weights` that a data set was frozen with."""
    members = store.load_arrays(store.load(Dataset, dataset_id).arrays)
    if "weights" not in members:
        return {}
    pairs = zip(members["labels"].astype(str).tolist(), members["weights"].tolist(), strict=True)
    return {label: weights for label, weights in pairs if weights != [1, 1, 1]}


def stored_prototype(name: str) -> Prototype:
    """The prototype that labels call by this name. One from a file is kept with the data sets that use it."""
    dataset = store.collection(Dataset).find_one({"prototype.name": name})
    return Prototype.from_dict(dataset["prototype"]) if dataset else get_prototype(name)
