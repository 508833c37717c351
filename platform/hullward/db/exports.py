"""Stored labels and their structures, written for other codes."""

import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.constraints import FixCartesian, FixScaled
from ase.io.extxyz import write_xyz
from ase.stress import voigt_6_to_full_3x3_stress

from hullward.db import names, store
from hullward.db.calculations import Document, find_method, labelled_atoms
from hullward.db.datasets import dataset_members
from hullward.db.entries import retracted
from hullward.db.structures import structure_id
from hullward.errors import InputError
from hullward.files import replacing, write_atomically
from hullward.io.reading import OUR_KEYS
from hullward.progress import log
from hullward.schemas import Dataset, Label, Method


def select_labels(
    method: str | None = None, dataset: str | None = None, elements: Sequence[str] = ()
) -> Iterator[Document]:
    """Raw labels with a total energy, all of one method, streamed; a data set's with their multiplicity."""
    labels = store.collection(Label)
    # A data set is frozen: it keeps the labels that a corrected import has replaced.
    query: dict[str, Any] = {"status": {"$ne": "failed"} if dataset else "done", "energy": {"$exists": True}}
    if elements:
        query["elements"] = {"$not": {"$elemMatch": {"$nin": list(elements)}}}
    if method:
        query["method"] = find_method(method).id
    elif not dataset:
        query["method"] = {"$nin": list(retracted())}
    if dataset:
        counts = dict(zip(*dataset_members(names.resolve(Dataset, dataset)), strict=True))
        queries = [query | {"_id": {"$in": batch}} for batch in store.batches(counts)]
        outdated = {"failure.cause": "outdated"}
        if lost := sum(labels.count_documents({"_id": part["_id"]} | outdated) for part in queries):
            log.warning("Left out %d labels of %s that an earlier release computed wrongly", lost, dataset)
    else:
        # Every relaxation has left a static label on its final structure.
        counts, queries = {}, [query | {"task": "static"}]
    found = sorted({identity for part in queries for identity in labels.distinct("method", part)})
    if not found:
        raise InputError("no stored label with a total energy matches")
    if found[1:]:
        listed = ", ".join(sorted(m["name"] for m in store.stream(Method, found, ["name"])))
        raise InputError(f"the energies of different methods do not compare. Choose one method: {listed}")
    return (
        label for part in queries for label in labels.find(part) for _ in range(counts.get(label["_id"], 1))
    )


def format_of(path: Path) -> str | None:
    """`extxyz` or `cif` if the file's name says so. It may end in .gz."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return {".xyz": "extxyz", ".extxyz": "extxyz", ".cif": "cif"}.get(suffix)


def export_labels(
    labels: Iterator[Document], path: Path, kind: str | None = None, prefix: str = "", virial: bool = False
) -> int:
    """Write raw labels of one method. Returns the number of structures.

    Args:
        labels: At least one.
        path: The file, or for POSCAR files their folder.
        kind: `extxyz`, `cif` or `poscar`. By default the file's name tells.
        prefix: In extended XYZ, what goes before the key of each energy, force and stress.
        virial: In extended XYZ, whether the virial takes the place of the stress.
    """
    first = next(labels)
    frames = labelled_atoms(itertools.chain([first], labels))
    if kind == "poscar":
        # Labels that share a structure share its file.
        named = (
            (f"{atoms.symbols.formula:metal}-{atoms.info['structure'][:8]}.vasp", atoms) for atoms in frames
        )
        return len({write_structure(path / name, atoms) for name, atoms in named})
    method = store.load(Method, first["method"]).name
    return _write((_with_keys(atoms, method, prefix, virial) for atoms in frames), path, kind)


def export_in_line(frames: Sequence[Atoms], labels: Iterable[Document], path: Path) -> int:
    """Write each frame with its own keys and columns, and with the result of its raw label.

    A frame whose calculation failed is written as it came, with the cause under the key `failure`.
    """

    def joined() -> Iterator[Atoms]:
        for batch in store.batches(zip(frames, labels, strict=True)):
            method = store.load(Method, batch[0][1]["method"]).name
            results = labelled_atoms(label for _, label in batch if label["status"] == "done")
            for frame, label in batch:
                atoms = _as_given(frame)
                if label["status"] != "done":
                    atoms.info["failure"] = label["failure"]["cause"]
                    yield atoms
                    continue
                result = next(results)
                if "final_structure" in label:
                    atoms.cell, atoms.positions = result.cell, result.positions
                atoms.calc = result.calc
                for key in ("structure", "label"):
                    # A word of the user's keeps its place. An id from an earlier run does not.
                    if re.fullmatch("[0-9a-f]{32}", str(atoms.info.get(key, result.info[key]))):
                        atoms.info[key] = result.info[key]
                yield _with_keys(atoms, method)

    return _write(joined(), path)


def _as_given(frame: Atoms) -> Atoms:
    """A frame as its file had it. What would pass for the new result gets `input_` before its key."""
    atoms = frame.copy()
    for key in OUR_KEYS:
        atoms.info.pop(key, None)
        if f"user_{key}" in atoms.info:
            atoms.info[key] = atoms.info.pop(f"user_{key}")
    # The readers have done the same for the frame's own energy, forces and stress.
    for key in ("method", "failure"):
        if key in atoms.info:
            atoms.info[f"input_{key}"] = atoms.info.pop(key)
    # A file's `move_mask` has no other way to hold an atom along some axes only.
    atoms.constraints = [
        FixCartesian(each.index, each.mask) if isinstance(each, FixScaled) else each
        for each in atoms.constraints
    ]
    return atoms


def _write(frames: Iterable[Atoms], path: Path, kind: str | None = None) -> int:
    if not (kind := kind or format_of(path)):
        raise InputError(f"end {path} with .extxyz or .cif, or name its format (poscar writes a folder)")
    opened, count = gzip.open if path.suffix.lower() == ".gz" else open, 0
    with replacing(path) as partial, opened(partial, "wt", encoding="utf-8") as file:
        for count, atoms in enumerate(frames, 1):
            if kind == "cif":
                name = "failed" if "failure" in atoms.info else structure_id(atoms)
                file.write(_cif(atoms).replace("data_image0", f"data_{count}_{name}", 1))
            else:
                write_xyz(file, atoms, write_results=False)
    return count


def _with_keys(atoms: Atoms, method: str, prefix: str = "", virial: bool = False) -> Atoms:
    """The same object, with its labels moved from its calculator to these keys."""
    results, atoms.calc = atoms.calc.results, None
    atoms.info["method"] = " ".join(method.split())  # A line break would end the frame's header.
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
