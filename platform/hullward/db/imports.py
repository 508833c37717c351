"""Calculations that a group already has go into the database."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import bson
import numpy as np
from ase import Atoms

from hullward.crystals.checks import check_structure
from hullward.db import store
from hullward.db.calculations import Calculation, Document, label_document
from hullward.db.structures import origin_document, structure_document
from hullward.errors import InputError
from hullward.progress import progress
from hullward.schemas import Label, Method, Origin, Structure, content_id

IMPORT = "import"  # the engine of imported calculations
_BATCH = 100  # frames in memory at a time


@dataclass
class Imported:
    """Ids in the order of the frames, repeats included; frames with no energy have no label."""

    structures: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    new_labels: int = 0
    # For forces and for stress: how many labels have none, and where the first is.
    lacking: Counter[str] = field(default_factory=Counter)
    first_lacking: dict[str, str] = field(default_factory=dict)


def import_frames(frames: Iterable[Atoms], name: str | None = None, default: str = "imported") -> Imported:
    """Store structures, and the labels that their calculators hold. Nothing is stored if any is refused.

    A frame's method is named `name`, else as its `info` says, else `default`. Frames share a method
    only if they also agree in the settings that their files state. Until the last frame is checked, the
    others wait in a temporary file.
    """
    imported, methods = Imported(), dict[str, Document]()
    with tempfile.TemporaryFile() as waiting:
        for number, atoms in enumerate(progress(frames, "Reading", unit=" structures"), 1):
            source = atoms.info.get("source", f"structure {number}")
            if "source" not in atoms.info:
                check_structure(atoms, source)
            structure = structure_document(atoms)
            details = {key: str(atoms.info[key]) for key in ("source", "config_type") if key in atoms.info}
            documents = {
                "structure": structure,
                "origin": origin_document(structure["_id"], IMPORT, **details),
            }
            imported.structures.append(structure["_id"])
            if "energy" in getattr(atoms.calc, "results", {}):
                label = documents["label"] = _label(
                    atoms, structure, _method(atoms, name, default, methods), source
                )
                imported.labels.append(label["_id"])
                for quantity in {"forces", "stress"} - label.keys():
                    imported.lacking[quantity] += 1
                    imported.first_lacking.setdefault(quantity, source)
            waiting.write(bson.encode(documents))

        imported.methods = [_save_method(method) for method in methods.values()]
        waiting.seek(0)
        for batch in store.batches(bson.decode_file_iter(waiting), _BATCH):
            store.insert_missing(Structure, (frame["structure"] for frame in batch))
            store.insert_missing(Origin, (frame["origin"] for frame in batch))
            imported.new_labels += store.insert_missing(Label, (f["label"] for f in batch if "label" in f))
    return imported


def _method(atoms: Atoms, name: str | None, default: str, methods: dict[str, Document]) -> str:
    """The id of the frame's method, which is added to `methods` with the frame's pseudopotentials."""
    code = {"VASP": "vasp", "Quantum": "qe"}.get(atoms.info.get("program", "").partition(" ")[0])
    settings = {
        "name": name or str(atoms.info.get("method") or code or default),
        **atoms.info.get("settings", {}),
    }
    identity = content_id(IMPORT, settings)
    if identity not in methods:
        title = f"{settings['name']}-{identity[:8]}"
        stored = store.collection(Method).find_one({"_id": identity}) or {"pseudopotentials": {}}
        methods[identity] = stored | {
            "_id": identity,
            "name": title,
            "engine": IMPORT,
            "settings": settings,
            "scale": title,
        }
    known = methods[identity]["pseudopotentials"]
    for symbol, used in atoms.info.get("pseudopotentials", {}).items():
        if known.setdefault(symbol, used) != used:
            raise InputError(
                f"{atoms.info['source']} treats {symbol} with {used}, but the method {settings['name']!r} "
                f"with {known[symbol]}. Their energies do not compare: import it with another --method NAME"
            )
    return identity


def _save_method(method: Document) -> str:
    """Store the method, or add its new pseudopotentials to the stored one. Returns its name."""
    store.insert_missing(Method, [method])
    if known := {f"pseudopotentials.{symbol}": title for symbol, title in method["pseudopotentials"].items()}:
        store.collection(Method).update_one({"_id": method["_id"]}, {"$set": known})
    return str(method["name"])


def _label(atoms: Atoms, structure: Document, method: str, source: str) -> Document:
    """Two calculations of one structure are both kept, if their energies differ."""
    results = atoms.calc.results
    given = {key: results[key] for key in ("forces", "stress") if key in results}
    given["energy"] = results.get("free_energy", results["energy"])
    if not all(np.isfinite(value).all() for value in given.values()):
        raise InputError(f"{source} has a label that is not finite")
    values: dict[str, Any] = {key: np.asarray(value, float).tolist() for key, value in given.items()}
    calculation, replica = Calculation(structure["_id"], method), repr(values["energy"])
    label = label_document(
        calculation, structure, replica=replica, version=atoms.info.get("program"), **values
    )
    return label | {"_id": content_id(*calculation, replica)}
