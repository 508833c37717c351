"""Structures between ASE and the database."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms

from hullward.crystals.formulas import Amounts, chemical_system, reduced_formula
from hullward.crystals.prototypes.prototype import Prototype
from hullward.db import store
from hullward.errors import InputError
from hullward.schemas import Origin, Structure, content_id

CHEMISTRY = ("formula", "chemsys", "elements", "nsites", "prototype", "sites")
_STEPS = 10**7  # per cell vector, and per 10 Å in the cell itself


def chemistry(amounts: Amounts) -> dict[str, Any]:
    """The indexed fields that structures, labels and candidates share."""
    return {
        "formula": reduced_formula(amounts),
        "chemsys": chemical_system(amounts),
        "elements": sorted(amounts),
        "nsites": round(sum(amounts.values())),
    }


def structure_id(atoms: Atoms) -> str:
    """The hash of the wrapped, rounded content. The order of the atoms counts, as forces follow it."""
    if not len(atoms) or not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        raise InputError("a structure needs at least one atom, and finite positions and cell")
    scaled = np.rint(atoms.get_scaled_positions(wrap=False) * _STEPS).astype("<i8")
    scaled[:, atoms.pbc] %= _STEPS
    parts = (
        atoms.numbers,
        atoms.pbc,
        np.rint(atoms.cell.array * (_STEPS / 10)),
        scaled,
        np.rint(atoms.get_initial_magnetic_moments() * 1000),
    )
    return hashlib.sha256(b"".join(np.asarray(p, "<i8").tobytes() for p in parts)).hexdigest()[:32]


def structure_document(atoms: Atoms) -> dict[str, Any]:
    """The raw document of a geometry."""
    document = {
        "_id": structure_id(atoms),
        **chemistry(Counter(atoms.get_chemical_symbols())),
        "numbers": atoms.numbers.tolist(),
        "cell": atoms.cell.array.tolist(),
        "positions": atoms.positions.tolist(),
        "pbc": atoms.pbc.tolist(),
    }
    if (moments := atoms.get_initial_magnetic_moments()).any():
        document["magmoms"] = moments.tolist()
    return document


def site_document(prototype: Prototype, elements: Sequence[str]) -> dict[str, Any]:
    """The raw document of a filled prototype with no geometry. Equivalent fillings share it."""
    sites = list(prototype.canonical(elements))
    return {
        "_id": content_id(prototype.name, sites),
        **chemistry(prototype.amounts(sites)),
        "prototype": prototype.name,
        "sites": sites,
    }


def origin_document(
    structure: str, step: str, parent: str | None = None, run: str | None = None, **details: Any
) -> dict[str, Any]:
    """The raw document that says how a structure arose."""
    fields = {"structure": structure, "parent": parent, "step": step, "run": run, "details": details}
    return {"_id": content_id(fields), **{key: value for key, value in fields.items() if value}}


def save_structures(structures: Iterable[Atoms], step: str | None = None, **details: Any) -> list[str]:
    """Store geometries, with an origin if `step` names one, and return their ids in order."""
    ids: list[str] = []
    for batch in store.batches(map(structure_document, structures)):
        store.insert_missing(Structure, batch)
        if step:
            store.insert_missing(Origin, (origin_document(d["_id"], step, **details) for d in batch))
        ids += (document["_id"] for document in batch)
    return ids


def to_atoms(document: Mapping[str, Any]) -> Atoms:
    """The geometry of a raw structure document, with its id in `info["structure"]`."""
    if "numbers" not in document:
        raise InputError(f"structure {document['_id']} ({document['formula']}) has no geometry")
    return Atoms(
        numbers=document["numbers"],
        positions=document["positions"],
        cell=document["cell"],
        pbc=document["pbc"],
        magmoms=document.get("magmoms"),
        info={"structure": document["_id"]},
    )


def load_structures(ids: Iterable[str]) -> Iterator[Atoms]:
    """Geometries in the order of `ids`, streamed."""
    return map(to_atoms, store.stream(Structure, ids))
