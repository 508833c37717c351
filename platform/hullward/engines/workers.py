"""Running calculations: in worker processes, so that a crash or a time limit costs one of them only.

Our own kernels neither crash nor hang, so they run in this process, many structures to a call.
"""

import atexit
import contextlib
import itertools
import os
import pickle
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self

import numpy as np
from ase import Atoms

from hullward.engines import CalculationError, Engine, Result, Task, processes
from hullward.errors import ProgramError
from hullward.settings import load_settings

# Quick calculations go to a worker in groups that take about this long, in seconds.
_GROUP_SECONDS = 0.2
_LARGEST_GROUP = 200
_GATHER_SECONDS = 0.01
# In this process, a batch is what a kill can lose.
_BATCH_SECONDS = 2.0
_LARGEST_BATCH = 2000
_DEAR_SECONDS = 1.0  # a relaxation that took longer keeps all its steps
_IDLE_SECONDS = 30.0  # for which a worker is kept for the next batch
_STEP_ARRAYS = ("cells", "positions", "energies", "forces", "stresses")


@dataclass(frozen=True)
class Request:
    """`every` keeps every n-th step of a relaxation's path; 0 keeps none."""

    key: str
    engine: Engine
    atoms: Atoms
    task: Task
    every: int = 0


@dataclass(frozen=True)
class Outcome:
    """The answer to a request. A dear relaxation has a `trajectory`, which `unpack_steps` reads."""

    key: str
    result: Result | CalculationError
    seconds: float
    every: int = 0
    trajectory: dict[str, np.ndarray] | None = None


def _pack_steps(steps: Sequence[Result]) -> dict[str, np.ndarray]:
    rows = ((s.atoms.cell.array, s.atoms.positions, s.energy, s.forces, s.stress) for s in steps)
    return dict(zip(_STEP_ARRAYS, map(np.array, zip(*rows, strict=True)), strict=True))


def unpack_steps(start: Atoms, trajectory: Mapping[str, np.ndarray], program: str) -> list[Result]:
    """The steps between the start of a relaxation and its end."""
    steps = []
    for cell, positions, *values in zip(*(trajectory[name] for name in _STEP_ARRAYS), strict=True):
        atoms = start.copy()
        atoms.cell, atoms.positions = cell, positions
        steps.append(Result(atoms, values[0], values[1], values[2], program))
    return steps


class InProcess:
    """Has the calls of `Workers`, and hands each group of requests to its engine's batched call."""

    def __init__(self) -> None:
        self._held: Sequence[Request] = ()
        self._group = 16

    @property
    def busy(self) -> bool:
        return bool(self._held)

    @property
    def wanted(self) -> int:
        return 0 if self._held else self._group

    def submit(self, requests: Sequence[Request]) -> None:
        self._held = requests

    def collect(self) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for (engine, task, every), alike in itertools.groupby(
            self._held, lambda r: (r.engine, r.task, r.every)
        ):
            requests, start = list(alike), time.perf_counter()
            results = list(engine.run_many([request.atoms for request in requests], task, every))
            each = (time.perf_counter() - start) / len(requests)
            outcomes += (
                Outcome(r.key, result, each, every) for r, result in zip(requests, results, strict=True)
            )
        self._held, self._group = (), _next_group(outcomes, 8 * self._group, _LARGEST_BATCH, _BATCH_SECONDS)
        return outcomes


def _next_group(outcomes: Sequence[Outcome], grown: int, largest: int, seconds: float) -> int:
    """How many more calculations like these fit into `seconds`, within the other two limits."""
    usual = sum(outcome.seconds for outcome in outcomes) / len(outcomes) + 1e-6
    return max(1, min(grown, largest, int(seconds / usual)))


class _Worker:
    """One process, started when it is first needed, and the requests that it holds."""

    def __init__(self, purpose: object) -> None:
        self.held: deque[Request] = deque()
        self.since = 0.0
        self.running: contextlib.ExitStack | None = None
        self.purpose = purpose
        self.ready, self.faultless = False, True

    @property
    def reusable(self) -> bool:
        """After a failure, the user may have mended a calculator's code, which only a new process reads."""
        idle = self.running and self.ready and not self.held
        return bool(idle and self.faultless and self.process.poll() is None)

    def send(self, requests: Sequence[Request]) -> None:
        if not self.running:
            self._start()
        self.held, self.since = deque(requests), time.monotonic()
        engines = {id(request.engine): request.engine for request in requests}
        packed = {key: pickle.dumps(engine) for key, engine in engines.items()}
        # A worker that has died is noticed when its answer is read.
        with contextlib.suppress(OSError):
            self.connection.send([(r.key, packed[id(r.engine)], r.atoms, r.task, r.every) for r in requests])

    def _start(self) -> None:
        self.running = contextlib.ExitStack()
        self.connection, theirs = Pipe()
        self.running.enter_context(self.connection)
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"]
        path = {"PYTHONPATH": os.pathsep.join(sys.path)}
        variables = processes.ONE_THREAD | processes.unbound() | dict(os.environ) | path
        with theirs:
            self.process = self.running.enter_context(
                processes.guarded(command, env=variables, pass_fds=[theirs.fileno()])
            )
        self.ready = False

    def stop(self) -> None:
        if self.running:
            self.running.close()
        self.running = None

    def answers(self, timeout: float) -> list[Outcome]:
        """What has finished, failed or run out of time since the last call."""
        outcomes = []
        try:
            while self.held and self.connection.poll():
                answer = self.connection.recv()
                self.ready, self.since = True, time.monotonic()
                if isinstance(answer, ProgramError):
                    raise answer
                if answer:
                    self.faultless &= isinstance(answer.result, Result)
                    outcomes.append(answer)
                    self.held.popleft()
        except (EOFError, OSError):
            status = self.process.wait()
            if not self.ready:
                raise ProgramError(f"a worker process ended with status {status} as it started") from None
            ended = CalculationError(processes.cause_of(status), f"the process ended with status {status}")
            outcomes.append(self._fail(ended))
        if self.held and self.ready and time.monotonic() - self.since > timeout:
            outcomes.append(self._fail(CalculationError("timeout", f"not finished after {timeout:g} s")))
        return outcomes

    def _fail(self, error: CalculationError) -> Outcome:
        outcome = Outcome(self.held.popleft().key, error, time.monotonic() - self.since)
        self.stop()
        if self.held:
            self.send(self.held)
        return outcome


class _Idle:
    """The workers of the last batch. They end soon, since each may hold a large model or a GPU."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def take(self) -> list[_Worker]:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            workers, self._workers = self._workers, []
        return workers

    def keep(self, workers: list[_Worker]) -> None:
        with self._lock:
            self._workers += workers
            self._timer = threading.Timer(_IDLE_SECONDS, _stop_idle)
            self._timer.daemon = True
            self._timer.start()


# By the process that they belong to: a forked child must leave its parent's alone.
_idle: dict[int, _Idle] = defaultdict(_Idle)


@atexit.register
def _stop_idle() -> None:
    for worker in _idle[os.getpid()].take():
        worker.stop()


class Workers:
    """Up to `count` processes for these engines. No calculation runs for longer than `timeout` seconds.

    A process takes seconds to start and to load its model, so it is kept a while for the next batch. That
    batch must have the same physics, as a calculator's package may remember a model by its file's name.
    """

    def __init__(self, engines: Iterable[Engine], count: int, timeout: float) -> None:
        inherited = dict(os.environ), list(sys.path), Path().stat().st_ino, load_settings()
        purpose = {(repr(engine.physics()), engine.code) for engine in engines}, inherited
        self._workers: list[_Worker] = []
        for worker in _idle[os.getpid()].take():
            if worker.reusable and worker.purpose == purpose and len(self._workers) < count:
                self._workers.append(worker)
            else:
                worker.stop()
        self._workers += [_Worker(purpose) for _ in range(count - len(self._workers))]
        self._timeout = timeout
        self._group = 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            if not worker.reusable:
                worker.stop()
        _idle[os.getpid()].keep([worker for worker in self._workers if worker.running])

    @property
    def busy(self) -> bool:
        return any(worker.held for worker in self._workers)

    @property
    def wanted(self) -> int:
        """How many requests the next `submit` should hold; 0 if no worker is free."""
        return 0 if all(worker.held for worker in self._workers) else self._group

    def submit(self, requests: Sequence[Request]) -> None:
        next(worker for worker in self._workers if not worker.held).send(requests)

    def collect(self, patience: float = 0.5) -> list[Outcome]:
        """The outcomes that are there, or that come within `patience` seconds."""
        active = [worker for worker in self._workers if worker.held]
        # Quick outcomes are left to gather, so that the caller can store many with one write.
        if self._group > 1:
            time.sleep(_GATHER_SECONDS)
        wait([worker.connection for worker in active], patience)
        outcomes = [outcome for worker in active for outcome in worker.answers(self._timeout)]
        if outcomes:
            self._group = _next_group(outcomes, 2 * self._group, _LARGEST_GROUP, _GROUP_SECONDS)
        return outcomes


@lru_cache(maxsize=8)
def _engine(packed: bytes) -> Engine:
    """The same object for equal engines, so that each loads its calculator once."""
    return pickle.loads(packed)


def _compute(key: str, engine: bytes, atoms: Atoms, task: Task, every: int) -> Outcome | ProgramError:
    """A fault of the installation is no property of the structure, so it stops the batch instead."""
    start = time.perf_counter()
    try:
        result = next(_engine(engine).run_many([atoms], task, 1))
    except ProgramError as error:
        return error
    except Exception as error:  # anyone's calculator may raise anything
        result = CalculationError("crash", f"{type(error).__name__}: {error}"[:1000])
    seconds = time.perf_counter() - start
    if isinstance(result, CalculationError):
        return Outcome(key, result, seconds)
    trajectory = _pack_steps(result.path) if result.path and seconds > _DEAR_SECONDS else None
    kept = replace(result, path=result.path[every - 1 :: every] if every else ())
    return Outcome(key, kept, seconds, every, trajectory)


def serve(descriptor: int) -> None:
    """A worker's life: answer requests until the other end closes."""
    with Connection(descriptor) as connection, contextlib.suppress(EOFError, ConnectionError):
        connection.send(None)
        while True:
            for request in connection.recv():
                connection.send(_compute(*request))
