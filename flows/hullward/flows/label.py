"""Labelling: a stored list of calculations becomes labels, and none is computed twice."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ase import Atoms
from jobflow import Flow, Job, Maker, OutputReference, Response, job

from hullward.db import store
from hullward.db.calculations import (
    Calculation,
    find_labels,
    load_work,
    save_method,
    save_outcomes,
    save_work,
)
from hullward.db.claims import Claims
from hullward.db.connection import patiently
from hullward.db.structures import load_structures, save_structures, to_atoms
from hullward.engines import CalculationError, Engine, Task
from hullward.engines.checks import check_structure
from hullward.engines.workers import Request, Workers, usable_cores
from hullward.flows.run import run_flow
from hullward.progress import log, progress
from hullward.schemas import Method, Structure

DAY = 86400.0


@dataclass
class LabelMaker(Maker):
    """Labels for the calculations that `save_work` stored.

    One job takes calculations of about `batch_hours` core hours, and runs them on all the cores of
    the machine that it lands on. `timeout` is in seconds per calculation. Stored failures are tried
    again if `retry` is set. `every` also labels every n-th step of each relaxation.
    """

    name: str = "label"
    batch_hours: float = 24.0
    timeout: float = DAY
    retry: bool = False
    every: int = 0

    def make(self, work: str | OutputReference) -> Job:
        """A job whose output is the summary that `count_labels` gives."""
        return plan_batches(work, self)


@job
def plan_batches(work: str, maker: LabelMaker) -> Response:
    """Replace itself with one job per batch of the calculations that have no label yet."""
    engines, calculations = load_work(work)
    todo = missing(calculations, maker.retry)
    structures = load_structures(calculation.structure for calculation in todo)
    costs = {c: engines[c.method].cost(atoms, c.task) for c, atoms in zip(todo, structures, strict=True)}
    batches = split_by_cost(costs, 3600 * maker.batch_hours)
    jobs = [label_batch(save_work(engines.values(), batch), maker) for batch in batches]
    summary = count_labels(work, [batch.output for batch in jobs])
    return Response(replace=Flow([*jobs, summary], output=summary.output))


@job
def label_batch(work: str, maker: LabelMaker) -> int:
    """Compute and store what is still missing of a batch. Returns how many calculations ran here."""
    engines, calculations = load_work(work)
    todo = missing(calculations, maker.retry)
    for method in {calculation.method for calculation in todo}:
        structures = store.stream(Structure, (c.structure for c in todo if c.method == method), ["elements"])
        engines[method].check({symbol for structure in structures for symbol in structure["elements"]})
    return _compute(engines, todo, maker) if todo else 0


@job
def count_labels(work: str, computed: list[int]) -> dict[str, Any]:
    """How many labels were asked for, computed, reused and are done, and the failures by cause."""
    calculations = load_work(work)[1]
    labels = find_labels((calculation.label for calculation in calculations), ["status", "failure.cause"])
    causes = Counter(label["failure"]["cause"] for label in labels.values() if label["status"] == "failed")
    return {
        "work": work,
        "asked": len(calculations),
        "computed": sum(computed),
        "reused": len(calculations) - sum(computed),
        "done": len(labels) - causes.total(),
        "failed": dict(causes),
    }


def missing(calculations: Sequence[Calculation], retry: bool) -> list[Calculation]:
    """The calculations with no label; with `retry`, also those that failed."""
    labels = find_labels((calculation.label for calculation in calculations), ["status"])
    settled = {key for key, label in labels.items() if label["status"] == "done" or not retry}
    return [calculation for calculation in calculations if calculation.label not in settled]


def split_by_cost(costs: dict[Calculation, float], limit: float) -> Iterator[list[Calculation]]:
    """Batches that cost at most `limit`, or hold one calculation.

    The dearest come first, so cores end together.
    """
    batch: list[Calculation] = []
    total = 0.0
    for calculation in sorted(costs, key=costs.__getitem__, reverse=True):
        if batch and total + costs[calculation] > limit:
            yield batch
            batch, total = [], 0.0
        batch.append(calculation)
        total += costs[calculation]
    if batch:
        yield batch


def _compute(engines: dict[str, Engine], todo: list[Calculation], maker: LabelMaker) -> int:
    """Keep all cores busy and store each outcome as it comes.

    What another process is computing is waited for. So is a database that goes away: calculations go on.
    """
    cores = usable_cores()
    count = max(1, cores // max(engine.cores or cores for engine in engines.values()))
    specs = {method: engine.spec for method, engine in engines.items()}
    waiting, computed = deque(todo), 0
    elsewhere: list[Calculation] = []
    running: dict[str, tuple[Calculation, dict[str, Any]]] = {}
    with (
        Claims() as claims,
        Workers(count, maker.timeout) as workers,
        progress(None, "Calculations", len(todo)) as bar,
    ):
        while waiting or elsewhere or workers.busy:
            while waiting and (wanted := workers.wanted):
                group = [waiting.popleft() for _ in range(min(wanted, len(waiting)))]
                taken, mine = patiently(_claim, claims, group, maker.retry)
                elsewhere += (calculation for calculation in group if calculation.label not in taken)
                bar.update(len(taken) - len(mine))
                running |= {c.label: (c, structure) for c, structure in mine}
                requests = [
                    Request(c.label, specs[c.method], to_atoms(structure), c.task, maker.every)
                    for c, structure in mine
                ]
                if requests:
                    workers.submit(requests)
            if not workers.busy and elsewhere:
                time.sleep(0.5)
            finished = (
                [(*running.pop(outcome.key), outcome) for outcome in workers.collect()]
                if workers.busy
                else []
            )
            patiently(save_outcomes, finished)
            patiently(claims.release, [outcome.key for *_, outcome in finished])
            patiently(claims.renew)
            for _, structure, outcome in finished:
                if isinstance(outcome.result, CalculationError):
                    log.warning(
                        "%s (structure %s): %s", structure["formula"], structure["_id"], outcome.result
                    )
            computed += len(finished)
            bar.update(len(finished))
            if not waiting:
                waiting, elsewhere = deque(elsewhere), []
    return computed


def _claim(
    claims: Claims, group: list[Calculation], retry: bool
) -> tuple[set[str], list[tuple[Calculation, dict[str, Any]]]]:
    """The labels that no other process is computing, and those still to do with their raw structures."""
    taken = claims.take([calculation.label for calculation in group])
    mine = missing([calculation for calculation in group if calculation.label in taken], retry)
    claims.release(taken - {calculation.label for calculation in mine})
    return taken, list(zip(mine, store.stream(Structure, (c.structure for c in mine)), strict=True))


@dataclass(frozen=True)
class Labelled:
    """The ids of the finished `labels`, in the order of the structures, and the failures by cause."""

    method: str
    labels: list[str]
    computed: int
    reused: int
    failed: dict[str, int]


def label_structures(
    structures: Iterable[Atoms], engine: Engine, task: Task = "static", maker: LabelMaker | None = None
) -> Labelled:
    """Check, store and label structures, in this process and its workers."""
    frames = list(structures)
    for number, atoms in enumerate(frames, 1):
        check_structure(atoms, atoms.info.get("source", f"structure {number}"), task)
    engine.check_task(task)
    engine.check({symbol for atoms in frames for symbol in atoms.symbols.species()})
    method = save_method(engine.name, engine.method, engine.scale)
    calculations = [Calculation(structure, method, task) for structure in save_structures(frames)]
    counts = run_flow((maker or LabelMaker()).make(save_work([engine], calculations)))
    ids = [calculation.label for calculation in calculations]
    labels = find_labels(ids, ["status"])
    done = [label for label in ids if labels[label]["status"] == "done"]
    return Labelled(
        store.load(Method, method).name, done, counts["computed"], counts["reused"], counts["failed"]
    )
