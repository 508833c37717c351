"""Free energies and antisites, between their documents and the objects that compute with them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

import numpy as np

from hullward.db import cache, store
from hullward.db.calculations import Calculation, find_labels
from hullward.db.structures import save_structures
from hullward.schemas.studies.phases import (
    AlloyFreeEnergy,
    Antisites,
    PhaseFreeEnergy,
    Snapshots,
    StudiedPhase,
    Swap,
)
from hullward.thermo.free_energy.alloying import Alloying
from hullward.thermo.free_energy.defects import Antisite, Defects
from hullward.thermo.free_energy.perturbation import Shift, Snapshot, perturbed, shifts
from hullward.thermo.free_energy.phases import GradeWatch
from hullward.thermo.free_energy.results import FreeEnergy, Rejected

S = TypeVar("S", PhaseFreeEnergy, Antisites, AlloyFreeEnergy, Snapshots)


def cached_free_energy(
    request: PhaseFreeEnergy, compute: Callable[[], FreeEnergy], watch: GradeWatch
) -> PhaseFreeEnergy:
    """The stored answer to a request, which is computed first, under `watch`, if there is none."""

    def outcomes() -> dict[str, Any]:
        found = compute()
        arrays = {"temperatures": found.temperatures, "gibbs": found.values, "covariance": found.covariance}
        return {name: array.tolist() for name, array in arrays.items()} | {
            "cell_atoms": found.atoms,
            "cell_fractions": found.fractions,
            "dissipation": found.dissipation,
            "notes": found.notes,
        }

    return _cached(request, outcomes, watch)


def cached_alloying(
    request: AlloyFreeEnergy, compute: Callable[[], Alloying], watch: GradeWatch
) -> AlloyFreeEnergy:
    """The stored answer to a request, which is computed first, under `watch`, if there is none."""

    def outcomes() -> dict[str, Any]:
        found = compute()
        arrays = {"antisites": found.antisites, "gibbs": found.values, "covariance": found.covariance}
        lists = {name: array.tolist() for name, array in arrays.items()}
        return lists | {"swaps": found.swaps, "ended": found.ended}

    return _cached(request, outcomes, watch)


def cached_snapshots(request: Snapshots, compute: Callable[[], list[Snapshot]]) -> Snapshots:
    """The stored answer to a request, which is computed first if there is none."""

    def outcomes() -> dict[str, Any]:
        found = compute()
        return {
            "frames": save_structures((one.atoms for one in found), "snapshot"),
            "cell_atoms": len(found[0].atoms) if found else 0,
            "kelvins": [one.kelvin for one in found],
            "energies": [one.energy for one in found],
        }

    return _cached(request, outcomes)


def teacher_gaps(snapshots: Snapshots, teacher: str) -> tuple[np.ndarray, np.ndarray]:
    """For each snapshot that the method `teacher` has labelled: its K, and that energy less its own in eV."""
    ids = [Calculation(frame, teacher).label for frame in snapshots.frames]
    labels = find_labels(ids, ["energy"])
    gaps = np.array([labels.get(one, {}).get("energy", np.nan) for one in ids]) - snapshots.energies
    return np.array(snapshots.kelvins)[np.isfinite(gaps)], gaps[np.isfinite(gaps)]


def cached_antisites(request: Antisites, compute: Callable[[], Defects]) -> Antisites:
    """The stored answer to a request, which is computed first if there is none."""

    def outcomes() -> dict[str, Any]:
        found = compute()
        return asdict(found) | {"antisites": [Swap(**site._asdict()) for site in found.antisites]}

    return _cached(request, outcomes)


def _cached(request: S, outcomes: Callable[[], dict[str, Any]], watch: GradeWatch | None = None) -> S:
    """A rejection is stored too, as the same inputs would meet it again."""

    def fill(document: S) -> None:
        try:
            fields = outcomes()
        except Rejected as rejection:
            fields = {"rejected": rejection.cause, "message": rejection.message}
        for name, value in fields.items():
            document[name] = value
        if watch:
            document.grade = watch.highest
            document["outlier"] = save_structures([watch.outlier], "snapshot")[0] if watch.outlier else None

    return cache.cached(request, fill)


def stored_energy(found: PhaseFreeEnergy) -> FreeEnergy:
    """Of a phase that was not rejected."""
    curve = np.array(found.temperatures), np.array(found.gibbs), np.array(found.covariance)
    run = {"dissipation": found.dissipation, "notes": [*found.notes], "grade": found.grade}
    return FreeEnergy(dict(found.cell_fractions), not found.structure, *curve, found.cell_atoms, **run)


def stored_defects(found: Antisites) -> Defects:
    """Of a crystal whose antisites were not rejected."""
    sites = [Antisite(**site.to_mongo()) for site in found.antisites]
    return Defects(found.group, found.energy, sites, found.swapped, [*found.notes], {**found.filled})


def _stored_alloying(found: AlloyFreeEnergy) -> Alloying:
    samples = np.array(found.antisites), np.array(found.gibbs), np.array(found.covariance)
    ended = found.ended or found.message
    return Alloying(found.host, found.temperature, found.reach, *samples, found.swaps or 0.0, ended)


@dataclass(frozen=True)
class Outcomes:
    """What is stored of a study's phases, by name. Each failure is in `rejected` or `rejected_defects`.

    The `energies` hold the `shifts` to a teacher. `grades` are each phase's highest extrapolation grade, and
    `outliers` the ids of states whose grade was too high.
    """

    energies: dict[str, FreeEnergy] = field(default_factory=dict)
    rejected: dict[str, Rejected] = field(default_factory=dict)
    defects: dict[str, Defects] = field(default_factory=dict)
    rejected_defects: dict[str, Rejected] = field(default_factory=dict)
    alloys: dict[str, list[Alloying]] = field(default_factory=dict)
    shifts: dict[str, list[Shift]] = field(default_factory=dict)
    grades: dict[str, float] = field(default_factory=dict)
    outliers: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, phases: Sequence[StudiedPhase], teacher: str | None = None) -> "Outcomes":
        """`teacher` is the method that has labelled the phases' snapshots."""
        found = cls()
        for phase in phases:
            name, energy = phase.name, store.load(PhaseFreeEnergy, phase.free_energy)
            alloys = [store.load(AlloyFreeEnergy, one) for one in phase.alloys]
            found.outliers.extend(run.outlier for run in (energy, *alloys) if run.outlier)
            if energy.rejected:
                found.rejected[name] = Rejected(energy.rejected, energy.message)
                continue
            found.energies[name] = stored_energy(energy)
            found.grades[name] = max(run.grade or 0.0 for run in (energy, *alloys))
            found.alloys[name] = [_stored_alloying(run) for run in alloys]
            if teacher and phase.snapshots:
                snapshots = store.load(Snapshots, phase.snapshots)
                found.shifts[name] = shifts(*teacher_gaps(snapshots, teacher), snapshots.cell_atoms)
                found.energies[name] = perturbed(found.energies[name], found.shifts[name])
            if phase.antisites and (defects := store.load(Antisites, phase.antisites)).rejected:
                found.rejected_defects[name] = Rejected(defects.rejected, defects.message)
            elif phase.antisites:
                found.defects[name] = stored_defects(defects)
        return found
