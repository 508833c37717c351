"""Moment tensor potentials in the database, and the labelled structures that they are fitted to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ase import Atoms

from hullward.db import store
from hullward.db.calculations import labelled_atoms
from hullward.db.datasets import dataset_members
from hullward.engines.mtp import MTP, read_for
from hullward.errors import InputError
from hullward.mtp import Potential
from hullward.progress import log
from hullward.schemas import Label, Method, Model

KIND = "mtp"
_PARITY = "parity_"


def dataset_frames(dataset: str) -> Iterator[Atoms]:
    """A data set's structures with their labels, streamed. Multiplicities become `info["weight"]`."""
    ids, multiplicities = dataset_members(dataset)
    method_name = cache(lambda method: store.load(Method, method).name)
    failed = 0
    for batch in store.batches(zip(store.stream(Label, ids), multiplicities.tolist(), strict=True)):
        done = [(label, weight) for label, weight in batch if label["status"] == "done"]
        failed += len(batch) - len(done)
        for atoms, (label, weight) in zip(labelled_atoms(label for label, _ in done), done, strict=True):
            atoms.info |= {"weight": weight, "method": method_name(label["method"])}
            yield atoms
    if failed:
        log.warning("Left out %d calculations of the data set that failed", failed)


def save_potential(model_id: str, potential: Potential, dataset: str, settings: dict[str, Any]) -> str:
    """Store a potential that comes from a fit, with its errors and the points of its parity plots."""
    assert potential.report is not None
    report = potential.report
    parts = {name: errors for name, errors in (("train", report.train), ("test", report.test)) if errors}
    arrays = potential.to_arrays() | {
        f"{_PARITY}{part}_{quantity}": points
        for part, errors in parts.items()
        for quantity, points in errors.parity.items()
    }
    fitted = {
        "elements": list(potential.elements),
        "level": potential.level,
        "cutoff": potential.cutoff,
        "min_dist": potential.min_dist,
        "n_coefficients": potential.n_coefficients,
        "loss": report.loss,
        "steps": report.steps,
    }
    errors = {part: errors.summary() for part, errors in parts.items()}
    return store.save(
        Model(
            id=model_id,
            kind=KIND,
            dataset=dataset,
            settings=settings,
            fitted=fitted,
            errors=errors,
            arrays=store.save_arrays(arrays),
        )
    )


def name_potential(model_id: str, name: str) -> None:
    """Give `name` to this potential alone. One that had it before keeps its id."""
    models = store.collection(Model)
    models.update_many({"kind": KIND, "name": name, "_id": {"$ne": model_id}}, {"$unset": {"name": ""}})
    models.update_one({"_id": model_id}, {"$set": {"name": name}})


def list_potentials() -> list[dict[str, Any]]:
    """Raw documents, the newest first."""
    return list(store.collection(Model).find({"kind": KIND}, sort=[("created", -1)]))


def find_model(name: str) -> dict[str, Any]:
    """The raw document of the stored potential with this name or id."""
    if found := store.collection(Model).find_one({"kind": KIND, "$or": [{"name": name}, {"_id": name}]}):
        return dict(found)
    known = ", ".join(model.get("name", model["_id"]) for model in list_potentials()) or "none"
    raise InputError(f"there is no file or stored potential {name!r}. Stored: {known}")


def stored_potential(name: str) -> Potential:
    """The one with this name or id."""
    return Potential.from_arrays(store.load_arrays(find_model(name)["arrays"]))


@dataclass(frozen=True, kw_only=True)
class StoredMTP(MTP):
    """The MTP engine for a potential in the database, which every worker of a queue can reach.

    `arrays` is the name of its stored arrays, `called` is what reports call it, and `model` is its id if it
    was fitted here.
    """

    arrays: str
    called: str
    model: str | None = None

    @classmethod
    def for_elements(cls, elements: Iterable[str], preset: str, **options: Any) -> "StoredMTP":
        """The one entry of `files` is a stored potential's name or id, or a file, which is stored now."""
        (source,), order = options.pop("files"), options.pop("order", None)
        if Path(source).suffix.lower() in cls.suffixes or Path(source).is_file():
            arrays = store.save_arrays(read_for(source, order, elements).to_arrays())
            return cls(arrays=arrays, called=Path(source).name, **options)
        model = find_model(source)
        return cls(arrays=model["arrays"], called=model.get("name") or source, model=model["_id"], **options)

    @property
    def title(self) -> str:
        return self.called

    def _load(self) -> Potential:
        return Potential.from_arrays(store.load_arrays(self.arrays))


def load_parity(model: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """(n, 2) labels and predictions, by "train" or "test" and then by quantity."""
    points: dict[str, dict[str, Any]] = {}
    for key, array in store.load_arrays(model["arrays"]).items():
        if key.startswith(_PARITY):
            _, part, quantity = key.split("_")
            points.setdefault(part, {})[quantity] = array
    return points
