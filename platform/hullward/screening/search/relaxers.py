"""How a search gets its starts relaxed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from ase import Atoms

from hullward.crystals import relaxation
from hullward.crystals.batches import Cells
from hullward.engines.batched import BatchedEngine
from hullward.threads import threaded_map

_MAX_STEPS = 150
_SHARE = 100  # starts that one thread relaxes together

Ceiling = Callable[[Atoms], float]


class End(NamedTuple):
    """A relaxed structure and its total energy in eV."""

    atoms: Atoms
    energy: float


class Relaxer(Protocol):
    def relax(self, starts: Sequence[Atoms], ceiling: Ceiling) -> list[End | None]:
        """Each start's minimum; None if it failed, or was given up as staying above its `ceiling` (eV)."""

    def forces(self, frames: list[Atoms]) -> list[np.ndarray]:
        """The forces on each structure as it is, in eV/Å."""


@dataclass
class KernelRelaxer:
    """With one of our own kernels. The shares of the work are fixed, so `threads` changes no result."""

    engine: BatchedEngine
    threads: int = 1

    def relax(self, starts: Sequence[Atoms], ceiling: Ceiling) -> list[End | None]:
        engine, order = self.engine, sorted(range(len(starts)), key=lambda index: -len(starts[index]))
        shares = [order[first : first + _SHARE] for first in range(0, len(order), _SHARE)]

        def run(share: list[int]) -> list[relaxation.Relaxation]:
            limits = {"fmax": engine.max_force, "smax": engine.max_stress, "max_steps": _MAX_STEPS}
            options: dict[str, Any] = limits | engine.relaxer_options | {"ceiling": ceiling, "threads": 1}
            return list(relaxation.relax(engine.guarded, [starts[index] for index in share], **options))

        ends: list[End | None] = [None] * len(starts)
        for share, results in zip(shares, threaded_map(run, shares, self.threads), strict=True):
            for index, result in zip(share, results, strict=True):
                if result.status == "converged":
                    ends[index] = End(result.atoms, float(result.atoms.calc.results["energy"]))
        return ends

    def forces(self, frames: list[Atoms]) -> list[np.ndarray]:
        def run(atoms: Atoms) -> np.ndarray:
            return self.engine.evaluate(Cells.of([atoms]), 1).forces

        return list(threaded_map(run, frames, self.threads))
