"""A potential learns from its own melts and hot crystals, and is corrected to its teacher."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from hullward.assyst.estimate import Line
from hullward.crystals.cells import block
from hullward.crystals.phases import element_crystal
from hullward.db import store
from hullward.db.datasets import dataset_members, freeze_dataset
from hullward.db.structures import load_structures
from hullward.engines import Engine
from hullward.errors import HullwardError
from hullward.flows.assyst import AssystMaker
from hullward.flows.diagram.plan import Plan, Schooling
from hullward.flows.diagram.steps import take_snapshots
from hullward.flows.free_energy import StoredPhase
from hullward.flows.mtp import MTPFitMaker
from hullward.progress import log
from hullward.schemas import Model
from hullward.thermo.diagram.selection import WARM_LATTICES, melts_of
from hullward.thermo.diagram.settings import FIRST_MIXTURES
from hullward.thermo.free_energy.perturbation import probing_temperatures
from hullward.thermo.free_energy.phases import MAX_GRADE
from hullward.thermo.free_energy.results import FreeEnergy

# Lessons before the free energies; and in all, with those on runs that left the training range.
FIRST_LESSONS, MAX_LESSONS = 3, 5
TARGET = 5e-3  # eV/atom. What is left of the error is taken out by perturbation.
_WEIGHT = 4  # of a snapshot in the fit, as of a crystal that is not far above the hull
_LESSON_ATOMS, _LESSON_TEMPERATURES, _LESSON_COUNT = 40, 3, 2
_PROBE_ATOMS, _PROBE_COUNT = 100, 12


def lesson_frames(plan: Plan, engine: Engine, low: float, high: float, seed: int) -> list[str]:
    """The ids of states of small cells: cooling melts, and heating crystals with and without antisites."""
    assert plan.schooling
    rising = np.linspace(low, high, _LESSON_TEMPERATURES + 1).round().tolist()
    melts = [StoredPhase.of(one) for one in melts_of(plan.elements, FIRST_MIXTURES)] * plan.has_melt
    runs = [(one, rising[:0:-1], list[str]()) for one in melts]
    runs += [
        (one, rising[:-1], swap) for one in (*plan.crystals, *plan.lattices) for swap in ([], plan.elements)
    ]
    common = {"atoms": _LESSON_ATOMS, "count": _LESSON_COUNT, "watched": False, "seed": seed}
    taken = (take_snapshots(engine, one, temperatures=at, swap=swap, **common) for one, at, swap in runs)
    return [frame for snapshots in taken for frame in snapshots.frames]


def probe(engine: Engine, phase: StoredPhase, energy: FreeEnergy, effort: int, seed: int) -> str:
    """The id of the `Snapshots` from which a free energy is corrected. `effort` multiplies their number."""
    inputs = {"atoms": _PROBE_ATOMS, "count": effort * _PROBE_COUNT, "watched": True, "seed": seed}
    return str(take_snapshots(engine, phase, temperatures=probing_temperatures(energy), **inputs).id)


def learn(
    trainer: AssystMaker, elements: Sequence[str], before: Schooling, engine: Engine, frames: Sequence[str]
) -> Schooling:
    """Test the potential `engine` on these labelled states, and fit it again with them unless it passes.

    A potential that has seen no dynamics yet is always fitted again.
    """
    run = trainer.run_for(elements)
    if not (labelled := list(run.accepted(frames, Counter()))):
        if before.lessons:
            return before.model_copy(
                update={"lessons": [*before.lessons, {"model": before.model, "n_labels": 0}]}
            )
        raise HullwardError(
            f"none of the {len(frames)} states of the potential's dynamics has a usable label from "
            f"{trainer.engine.title}, so it cannot learn from them. Give it a larger budget"
        )
    errors = (
        abs(engine.unguarded().static(atoms).energy - atoms.get_potential_energy()) / len(atoms)
        for atoms in labelled
    )
    error, grades = float(np.mean(list(errors))), engine.grades(list(load_structures(frames)))
    grade = 0.0 if grades is None else float(grades.max())
    log.info(
        "The potential misses %d new states by %.1f meV/atom, with grades up to %.3g",
        len(labelled),
        1000 * error,
        grade,
    )
    lessons = [
        *before.lessons,
        {"model": before.model, "n_labels": len(labelled), "error": error, "grade": grade},
    ]
    if before.lessons and error <= TARGET and grade <= MAX_GRADE:
        return before.model_copy(update={"lessons": lessons})
    labels, repeats = dataset_members(before.dataset)
    members = [*np.repeat(labels, repeats).tolist(), *[atoms.info["label"] for atoms in labelled] * _WEIGHT]
    dataset = freeze_dataset(f"{run.name} with dynamics", members)
    last = store.load(Model, before.model)
    same = {key: last.fitted[key] for key in ("level", "cutoff")}
    same |= {
        "radial_size": last.settings["radial_size"],
        "loss": dict(last.fitted["weights"]),
        "checks": False,
    }
    model = MTPFitMaker(**same).fit(dataset, start=before.model)
    return before.model_copy(update={"lessons": lessons, "dataset": dataset, "model": model})


def costs(trainer: AssystMaker, elements: Sequence[str], compounds: int) -> Iterator[Line]:
    """What the teacher computes at most: for ASSYST, the first lessons, and the correction of each phase."""
    yield from trainer.costs(elements)
    crystals, melts = len(WARM_LATTICES) * len(elements) + compounds, FIRST_MIXTURES + 2
    lesson = (2 * crystals + melts) * _LESSON_TEMPERATURES * _LESSON_COUNT
    for stage, count, size in (
        ("melts and hot crystals", FIRST_LESSONS * lesson, _LESSON_ATOMS),
        ("perturbation", (crystals + melts) * 2 * _PROBE_COUNT, _PROBE_ATOMS),
    ):
        cells = [block(element_crystal(symbol, "fcc"), size) for symbol in elements]
        for cell in cells:
            cell.rattle(0.1)  # Symmetry would make it cheaper than a snapshot is.
        yield Line(stage, count, count * float(np.mean([trainer.engine.cost(cell) for cell in cells])) / 3600)
