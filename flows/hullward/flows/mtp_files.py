"""What the `hullward mtp` commands do with users' files of structures."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms

from hullward import mtp
from hullward.db.datasets import freeze_dataset
from hullward.db.exchange import select_labels
from hullward.db.exchange_files import Reading, default_name, stream_structures
from hullward.db.exchange_import import import_frames
from hullward.db.exchange_keys import Keys
from hullward.db.tables import write_table
from hullward.errors import InputError
from hullward.files import replacing
from hullward.settings import load_settings


def stream_frames(
    files: Sequence[Path], elements: Sequence[str] | None, keys: Keys | None
) -> Iterator[Atoms]:
    """Whatever `hullward import` reads, and MLIP's `.cfg`, whose types are `elements`.

    With no `keys`, the labels are left out.
    """
    for path in files:
        if path.suffix.lower() != ".cfg":
            yield from stream_structures([path], Reading(keys=keys) if keys else Reading(labels=False))
            continue
        if not elements:
            raise InputError(f"{path} numbers its species. Name them in order with --elements")
        for number, atoms in enumerate(mtp.read_cfg(path, elements), 1):
            atoms.info, atoms.calc = {"source": f"{path}, structure {number}"}, atoms.calc if keys else None
            yield atoms


def import_dataset(
    files: Sequence[Path], elements: Sequence[str] | None, method: str | None, keys: Keys
) -> str:
    """Store the files' calculations and return their data set."""

    def for_a_fit(atoms: Atoms) -> Atoms:
        if lacking := {"energy", "forces"} - set(getattr(atoms.calc, "results", ())):
            raise InputError(
                f"{atoms.info['source']} has no {' or '.join(sorted(lacking))}, which a fit needs"
            )
        return atoms

    name, frames = default_name(files[0]), map(for_a_fit, stream_frames(files, elements, keys))
    return freeze_dataset(name, import_frames(frames, method, default=name).labels)


def stored_dataset(dataset: str | None, method: str | None, elements: Sequence[str] | None) -> str:
    """The stored labels of a data set or a method that hold only `elements`, frozen as they are now."""
    labels = (label["_id"] for label in select_labels(method, dataset, elements or ()))
    return freeze_dataset(f"{dataset or method} for a fit", labels)


def write_frames(path: Path, frames: Iterable[Atoms], elements: Sequence[str] | None = None) -> None:
    """As MLIP's `.cfg` if `path` ends so, or else as extended XYZ."""
    if path.suffix.lower() == ".cfg":
        if not elements:
            raise InputError(f"{path} will number its species. Name them in order with --elements")
        mtp.write_cfg(path, frames, elements)
    else:
        with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
            for atoms in frames:
                ase.io.write(file, atoms, "extxyz")


def convert_files(files: Sequence[Path], to: Path, elements: Sequence[str] | None, keys: Keys) -> int:
    """Write the files' structures and labels to `to`, and return how many those were."""
    if to.suffix.lower() not in (".cfg", ".xyz", ".extxyz"):
        raise InputError(f"end {to} with .cfg or .extxyz")
    counter = itertools.count()
    frames = zip(stream_frames(files, elements, keys), counter, strict=False)
    write_frames(to, (atoms for atoms, _ in frames), elements)
    return next(counter)


def grade_files(potential: mtp.Potential, files: Sequence[Path], out: Path) -> list[float]:
    """Write `grades.csv`, and return the grades."""
    frames = list(stream_frames(files, potential.elements, None))
    grades = mtp.grade(potential, frames, load_settings().cores).tolist()
    rows = (_row(atoms, grade=grade) for atoms, grade in zip(frames, grades, strict=True))
    write_table(out / "grades.csv", rows, ["source", "formula", "grade"])
    return grades


def select_files(
    potential: mtp.Potential, files: Sequence[Path], out: Path, limit: int | None, threshold: float
) -> tuple[int, int]:
    """Write `selected.extxyz`. Returns the numbers of structures selected and read."""
    frames = list(stream_frames(files, potential.elements, None))
    chosen = mtp.select(potential, frames, limit, threshold, load_settings().cores)
    write_frames(out / "selected.extxyz", [frames[index] for index in chosen])
    return len(chosen), len(frames)


def relax_files(
    potential: mtp.Potential, files: Sequence[Path], out: Path, **options: Any
) -> list[mtp.Relaxation]:
    """Write `relaxations.csv`, the converged structures, and those at which relaxations left the range."""
    frames = list(stream_frames(files, potential.elements, None))
    for atoms in frames:
        del atoms.constraints  # As the reader has just warned.
    results = list(mtp.relax(potential, frames, threads=load_settings().cores, **options))
    rows, relaxed = [], []
    for atoms, result in zip(frames, results, strict=True):
        rows.append(
            _row(atoms, status=result.status, steps=result.steps, grade=result.grade, message=result.message)
        )
        if result.status == "converged":
            # The method's name keeps an import from taking these energies for DFT.
            result.atoms.info = {"source": atoms.info["source"], "method": "mtp"}
            rows[-1]["energy"] = result.atoms.get_potential_energy()
            relaxed.append(result.atoms)
    write_table(
        out / "relaxations.csv", rows, ["source", "formula", "status", "energy", "steps", "grade", "message"]
    )
    write_frames(out / "relaxed.extxyz", relaxed)
    write_frames(out / "outside.extxyz", [result.outside for result in results if result.outside])
    return results


def _row(atoms: Atoms, **values: Any) -> dict[str, Any]:
    return {"source": atoms.info["source"], "formula": atoms.get_chemical_formula(), **values}
