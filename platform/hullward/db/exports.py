"""Stored labels and their structures, written for other codes."""

import gzip
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.io.extxyz import write_xyz
from ase.stress import voigt_6_to_full_3x3_stress

from hullward.db import store
from hullward.db.calculations import Document, find_method, labelled_atoms
from hullward.db.datasets import dataset_members
from hullward.errors import InputError
from hullward.files import replacing, write_atomically
from hullward.schemas import Dataset, Label, Method


def select_labels(
    method: str | None = None, dataset: str | None = None, elements: Sequence[str] = ()
) -> Iterator[Document]:
    """Raw labels with a total energy, all of one method, streamed; a data set's with their multiplicity."""
    labels = store.collection(Label)
    query: dict[str, Any] = {"status": "done", "energy": {"$exists": True}}
    if elements:
        query["elements"] = {"$not": {"$elemMatch": {"$nin": list(elements)}}}
    if method:
        query["method"] = find_method(method).id
    if dataset:
        counts = dict(zip(*dataset_members(_find_dataset(dataset)), strict=True))
        queries = [query | {"_id": {"$in": batch}} for batch in store.batches(counts)]
    else:
        # Every relaxation has left a static label on its final structure.
        counts, queries = {}, [query | {"task": "static"}]
    found = sorted({identity for part in queries for identity in labels.distinct("method", part)})
    if not found:
        raise InputError("no stored label with a total energy matches")
    if found[1:]:
        names = ", ".join(sorted(m["name"] for m in store.stream(Method, found, ["name"])))
        raise InputError(
            f"the energies of different methods do not compare. Choose one with --method: {names}"
        )
    return (
        label for part in queries for label in labels.find(part) for _ in range(counts.get(label["_id"], 1))
    )


def _find_dataset(name: str) -> str:
    datasets = store.collection(Dataset)
    if found := datasets.find_one(
        {"$or": [{"name": name}, {"_id": name}]}, {"_id": 1}, sort=[("created", -1)]
    ):
        return str(found["_id"])
    raise InputError(
        f"there is no data set {name!r}. Stored: {', '.join(sorted(datasets.distinct('name'))) or 'none'}"
    )


def export_labels(
    labels: Iterator[Document], path: Path, kind: str | None = None, prefix: str = "", virial: bool = False
) -> int:
    """Write extended XYZ, CIF, or a folder of POSCAR files. Returns the number of structures.

    In extended XYZ, `prefix` goes before each label's key, and `virial` takes the place of the stress.
    """
    compressed = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if compressed else path.name).suffix.lower()
    kind = kind or {".xyz": "extxyz", ".extxyz": "extxyz", ".cif": "cif"}.get(suffix)
    if not kind:
        raise InputError(f"end {path} with .extxyz or .cif, or give --format (poscar writes a folder)")
    first = next(labels)
    name = store.load(Method, first["method"]).name
    frames = labelled_atoms(itertools.chain([first], labels))
    if kind == "poscar":
        # Labels that share a structure share its file.
        return len(
            {
                write_structure(path / f"{a.symbols.formula:metal}-{a.info['structure'][:8]}.vasp", a)
                for a in frames
            }
        )
    opened = gzip.open if compressed else open
    with replacing(path) as partial, opened(partial, "wt", encoding="utf-8") as file:
        for count, atoms in enumerate(frames, 1):
            atoms.info["method"] = " ".join(name.split())  # A line break would end the frame's header.
            if kind == "cif":
                file.write(_cif(atoms).replace("data_image0", f"data_{count}_{atoms.info['structure']}", 1))
            else:
                write_xyz(file, _with_keys(atoms, prefix, virial), write_results=False)
    return count


def _with_keys(atoms: Atoms, prefix: str, virial: bool) -> Atoms:
    """The same object, with its labels moved from its calculator to these keys."""
    results, atoms.calc = atoms.calc.results, None
    atoms.info[f"{prefix}energy"] = results["energy"]
    if "forces" in results:
        atoms.arrays[f"{prefix}forces"] = results["forces"]
    if "stress" in results:
        tensor = voigt_6_to_full_3x3_stress(results["stress"]) * (-atoms.get_volume() if virial else 1)
        atoms.info[prefix + ("virial" if virial else "stress")] = tensor.ravel() if prefix else tensor
    return atoms


def _cif(atoms: Atoms) -> str:
    buffer = io.BytesIO()
    ase.io.write(buffer, atoms, "cif")
    return buffer.getvalue().decode()


def write_structure(path: Path, atoms: Atoms) -> Path:
    """Write one structure as CIF, or else as POSCAR with its atoms grouped by element."""
    if path.suffix == ".cif":
        return write_atomically(path, _cif(atoms))
    text = io.StringIO()
    ase.io.write(text, atoms, "vasp", direct=True, sort=True)
    return write_atomically(path, text.getvalue())
