"""Fitting a moment tensor potential to a stored data set, and writing it out."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ase import Atoms
from jobflow import Job, Maker, job

from hullward.db import potentials, store
from hullward.db.datasets import freeze_dataset
from hullward.db.exports import select_labels
from hullward.db.imports import import_frames
from hullward.errors import InputError
from hullward.files import write_atomically
from hullward.flows.mtp_files import stream_frames
from hullward.io.keys import Keys
from hullward.io.structures import default_name
from hullward.mtp import Loss, Potential, fit_mtp
from hullward.mtp.fitting.fit import check_settings
from hullward.mtp.potential import GradeMode
from hullward.progress import log
from hullward.schemas import Dataset, Model, content_id
from hullward.settings import load_settings
from hullward.version import VERSION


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


@job
def fit_potential(
    dataset: str,
    settings: dict[str, Any],
    test: str | None = None,
    start: str | None = None,
    name: str | None = None,
) -> str:
    """Fit and store a potential, unless that has been done, and return its id. A killed fit resumes.

    `dataset` and `test` are ids of data sets, and `start` is the name of a potential's stored arrays.
    """
    inputs = settings | {"test": test, "start": start, "version": VERSION}
    model_id = content_id(dataset, potentials.KIND, inputs)
    if store.find(Model, model_id):
        log.info("Potential: reusing the stored fit")
    else:
        options: dict[str, Any] = settings | {"loss": Loss(**settings["loss"])}
        potential = fit_mtp(
            potentials.dataset_frames(dataset),
            **options,
            test=potentials.dataset_frames(test) if test else None,
            start=Potential.from_arrays(store.load_arrays(start)) if start else None,
            checkpoint=load_settings().home / "checkpoints" / f"{model_id}.npz",
            threads=load_settings().cores,
        )
        potentials.save_potential(model_id, potential, dataset, inputs)
    if name:
        potentials.name_potential(model_id, name)
    return model_id


def export_potential(model: str, folder: Path) -> dict[str, Any]:
    """Write a stored potential's files, LAMMPS lines, errors and parity plots. Returns the summary."""
    from hullward.plots.potentials import parity
    from hullward.plots.style import to_png

    document = potentials.find_model(model)
    potential = potentials.stored_potential(document["_id"])
    potential.write(folder / "potential.mtp")
    if potential.active_set:
        potential.write(folder / "potential.almtp")
    else:
        # One left from an earlier fit would pass for this potential's.
        (folder / "potential.almtp").unlink(missing_ok=True)
    write_atomically(folder / "lammps.in", potential.lammps_input("potential.mtp"))
    write_atomically(
        folder / "parity.png", to_png(parity(potentials.load_parity(document), document["errors"]))
    )
    summary = {
        "id": document["_id"],
        "name": document.get("name"),
        "dataset": store.load(Dataset, document["dataset"]).name,
        **document["fitted"],
        "errors": document["errors"],
        "settings": document["settings"],
    }
    write_atomically(folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    return summary


@dataclass
class MTPFitMaker(Maker):
    """The settings are those of `hullward.mtp.fit_mtp`; `loss` holds the fields of `Loss` to change."""

    name: str = "mtp fit"
    level: int = 16
    cutoff: float = 5.0
    elements: list[str] | None = None
    loss: dict[str, float] = field(default_factory=dict)
    radial_size: int = 8
    holdout: float = 0.1
    steps: int = 60
    tolerance: float = 1e-3
    grades: GradeMode | None = "atom"

    def __post_init__(self) -> None:
        check_settings(self.level, self.cutoff, self.radial_size, self.holdout, self.steps, self.grades)
        Loss(**self.loss)

    def make(
        self,
        dataset: str,
        test: str | None = None,
        start: Potential | None = None,
        model_name: str | None = None,
    ) -> Job:
        """The job that fits to the data set with this id. Its output is the model's id."""
        settings = asdict(self) | {"loss": asdict(Loss(**self.loss))}
        del settings["name"]
        arrays = store.save_arrays(start.to_arrays()) if start else None
        return fit_potential(dataset, settings, test, arrays, model_name)
