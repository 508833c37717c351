"""Limited-memory BFGS for many independent problems of one size, advanced in step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_MEMORY = 12

GiveWay = Callable[[np.ndarray], np.ndarray]
"""A guess at the inverse Hessian: from pulls (n, size) to the moves that they would cause."""


@dataclass
class BatchedLBFGS:
    """Past `steps` and gradient `changes` (n, memory, size), newest first, and a factor (n,) on the guess."""

    steps: np.ndarray
    changes: np.ndarray
    compliance: np.ndarray

    @classmethod
    def start(cls, count: int, size: int) -> "BatchedLBFGS":
        steps, changes = np.zeros((2, count, _MEMORY, size))
        return cls(steps, changes, np.ones(count))

    def subset(self, keep: np.ndarray) -> "BatchedLBFGS":
        return BatchedLBFGS(self.steps[keep], self.changes[keep], self.compliance[keep])

    def direction(self, gradients: np.ndarray, give_way: GiveWay) -> np.ndarray:
        """The quasi-Newton steps (n, size), by the two-loop recursion."""
        curvatures = np.vecdot(self.steps, self.changes)
        inverse = np.divide(1, curvatures, out=np.zeros_like(curvatures), where=curvatures > 0)
        result, weights = -gradients, np.zeros_like(inverse)
        used = range(int(inverse.any(axis=0).sum()))
        for i in used:
            weights[:, i] = inverse[:, i] * np.vecdot(self.steps[:, i], result)
            result -= weights[:, i, None] * self.changes[:, i]
        result = give_way(result) * self.compliance[:, None]
        for i in reversed(used):
            back = inverse[:, i] * np.vecdot(self.changes[:, i], result)
            result += (weights[:, i] - back)[:, None] * self.steps[:, i]
        return result

    def learn(self, moved: np.ndarray, steps: np.ndarray, changes: np.ndarray, give_way: GiveWay) -> None:
        """Records the steps of the problems where `moved` is true."""
        curvatures = np.vecdot(steps, changes)
        convex = moved & (curvatures > 0)
        for history, newest in ((self.steps, steps), (self.changes, changes)):
            history[convex] = np.concatenate([newest[convex, None], history[convex, :-1]], axis=1)
            history[moved & ~convex] = 0
        self.compliance[convex] = curvatures[convex] / np.vecdot(changes, give_way(changes))[convex]
        # On a downward curve, the way out is to go faster.
        self.compliance[moved & ~convex] *= 3
