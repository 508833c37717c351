"""Calculations in the database: the lists of those to do, and the labels of those that are done."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from pymongo import UpdateOne

from hullward.db import store
from hullward.db.structures import CHEMISTRY, origin_document, structure_document, to_atoms
from hullward.engines import RELAXATIONS, CalculationError, Engine, Result, Task, load_engine
from hullward.engines.base import RELAXATION_LIMITS
from hullward.engines.workers import Outcome
from hullward.errors import InputError
from hullward.schemas import Label, Method, Origin, Structure, content_id
from hullward.schemas.base import now
from hullward.thermo.scales import MP_UNCORRECTED

_COARSE_SPACING = 0.5  # 1/Å, of the k-points in the DFT engines' coarse presets

Document = dict[str, Any]
_label_id = lru_cache(maxsize=2**16)(content_id)


class Calculation(NamedTuple):
    """One label to have: the ids of a stored structure and method, and a task."""

    structure: str
    method: str
    task: Task = "static"

    @property
    def label(self) -> str:
        """The id of the label, whether or not it exists yet."""
        return _label_id(*self)


def method_id(engine: Engine) -> str:
    return content_id(engine.name, engine.method)


def save_method(name: str, settings: Mapping[str, Any], scale: str | None) -> str:
    """Store a method and return its id. With no scale, its energies are on a scale of their own."""
    identity = content_id(name, settings)
    title = f"{name}-{identity[:8]}"
    return store.save(Method(id=identity, name=title, engine=name, settings=settings, scale=scale or title))


def find_method(name: str) -> Method:
    """The stored method with this id or name, or the only one that was imported under this name."""
    methods = store.collection(Method)
    for key in ("_id", "name", "settings.name"):
        found = methods.distinct("_id", {key: name})
        if len(found) == 1:
            return store.load(Method, found[0])
    known = ", ".join(sorted(methods.distinct("name"))) or "none"
    raise InputError(f"no one method is named {name!r}. Stored: {known}")


def scale_of(method: Method) -> str:
    """The scale of a method's formation energies. The Materials Project's own settings have a known one."""
    as_published = method.settings.get("input_set") == "MPStaticSet" and not method.settings.get("incar")
    return MP_UNCORRECTED if as_published and method.scale == method.name else str(method.scale)


def is_coarse(method: Method) -> bool:
    """Whether it is DFT with the `coarse` preset, or with k-points as sparse.

    Such formation energies are off by tens of meV/atom. A method does not name its preset, but holds
    that preset's limits of relaxation.
    """
    if method.engine not in ("qe", "vasp"):
        return False
    settings = method.settings
    spacing = settings.get("kspacing", settings.get("incar", {}).get("KSPACING"))
    sparse = isinstance(spacing, int | float) and spacing >= _COARSE_SPACING
    return sparse or RELAXATION_LIMITS["coarse"].items() <= settings.items()


def coarse_methods() -> list[str]:
    """The ids of those that are stored."""
    stored = store.collection(Method).distinct("_id")
    return [method for method in stored if is_coarse(store.load(Method, method))]


def save_work(engines: Iterable[Engine], calculations: Iterable[Calculation]) -> str:
    """Store a list of calculations, each once, with the engines of their methods. Returns its name."""
    specs = {save_method(engine.name, engine.method, engine.scale): engine.spec for engine in engines}
    table = np.array(list(dict.fromkeys(calculations)), dtype="S").reshape(-1, 3)
    return store.save_arrays({"calculations": table, "engines": np.array(json.dumps(specs, sort_keys=True))})


def load_work(name: str) -> tuple[dict[str, Engine], list[Calculation]]:
    """The engines by method id, and the calculations."""
    arrays = store.load_arrays(name)
    engines = {method: load_engine(spec) for method, spec in json.loads(arrays["engines"].item()).items()}
    return engines, [Calculation(*row) for row in arrays["calculations"].astype(str).tolist()]


def find_labels(ids: Iterable[str], fields: Sequence[str] | None = None) -> dict[str, Document]:
    """The raw labels that exist among these ids."""
    labels = store.collection(Label)
    return {
        label["_id"]: label
        for batch in store.batches(ids)
        for label in labels.find({"_id": {"$in": batch}}, fields)
    }


def label_document(calculation: Calculation, structure: Mapping[str, Any], **fields: Any) -> Document:
    """A raw label on the raw structure."""
    chemistry = {key: structure[key] for key in CHEMISTRY if key in structure}
    given = {key: value for key, value in fields.items() if value is not None}
    return {"_id": calculation.label, **calculation._asdict(), **chemistry, "status": "done", **given}


def save_outcomes(finished: Iterable[tuple[Calculation, Mapping[str, Any], Outcome]]) -> None:
    """Store a label or a failure for each calculation, given with its raw structure.

    A relaxation also leaves static labels on its end and on the kept steps. A failure gives way to a
    later result; a result never changes.
    """
    structures: list[Document] = []
    origins: list[Document] = []
    labels: list[Document] = []
    failures: list[Document] = []
    for calculation, structure, outcome in finished:
        result = outcome.result
        if isinstance(result, CalculationError):
            failure = {"cause": result.cause, "message": result.message}
            failures.append(label_document(calculation, structure, status="failed", seconds=outcome.seconds))
            failures[-1] |= {f"failure.{key}": value for key, value in failure.items()}
            continue
        fields = _values(result) | {"seconds": outcome.seconds}
        if calculation.task in RELAXATIONS:
            steps = [(structure_document(step.atoms), step) for step in (*result.path, result)]
            for reached, step in steps:
                static = Calculation(reached["_id"], calculation.method)
                how = f"{calculation.task} relaxation" + ("" if step is result else " step")
                structures.append(reached)
                origins.append(
                    origin_document(reached["_id"], how, calculation.structure, method=static.method)
                )
                labels.append(label_document(static, reached, **_values(step)))
            *path, final = (reached["_id"] for reached, _ in steps)
            fields |= {"final_structure": final, "path": path or None, "steps": outcome.steps}
        labels.append(label_document(calculation, structure, **fields))
    # In this order, so that a label never points at something that is not there.
    store.insert_missing(Structure, structures)
    store.insert_missing(Origin, origins)
    save_labels(labels)
    for failure in failures:
        _count_failure(failure)


def save_labels(labels: Sequence[Document]) -> None:
    """Store raw labels, in place of any failures with their ids."""
    if store.insert_missing(Label, labels) < len(labels):
        repairs = [
            UpdateOne({"_id": label["_id"], "status": "failed"}, {"$set": label, "$unset": {"failure": ""}})
            for label in labels
        ]
        store.collection(Label).bulk_write(repairs)


def _count_failure(failure: Document) -> None:
    fields = {key: value for key, value in failure.items() if not key.startswith("failure.")}
    store.insert_missing(Label, [fields | {"failure": {"cause": failure["failure.cause"], "attempts": 0}}])
    store.collection(Label).update_one(
        {"_id": failure["_id"], "status": "failed"},
        {"$set": failure | {"created": now()}, "$inc": {"failure.attempts": 1}},
    )


def _values(result: Result) -> Document:
    return {
        "energy": float(result.energy),
        "forces": result.forces.tolist(),
        "stress": result.stress.tolist(),
        "version": result.program,
        "properties": result.properties or None,
    }


def labelled_atoms(labels: Iterable[Mapping[str, Any]]) -> Iterator[Atoms]:
    """For each raw label, the structure that its numbers belong to, with them attached. Streamed."""
    from ase.calculators.singlepoint import SinglePointCalculator

    for batch in store.batches(labels):
        ids = [label.get("final_structure", label["structure"]) for label in batch]
        for label, structure in zip(batch, store.stream(Structure, ids), strict=True):
            atoms = to_atoms(structure)
            atoms.info |= {"label": label["_id"], "method": label["method"]}
            values = {key: label[key] for key in ("energy", "forces", "stress") if key in label}
            atoms.calc = SinglePointCalculator(atoms, **values)
            yield atoms
