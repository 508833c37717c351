"""How far a potential's predictions are from labels."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

from hullward.crystals.neighbours import Neighbours
from hullward.errors import InputError
from hullward.mtp.fitting.labelled import Batch, LabelledSet
from hullward.mtp.potential import Potential, check_finite
from hullward.threads import thread_count, threaded_map

UNITS = {"energy": "eV/atom", "force": "eV/Å", "stress": "eV/Å³"}
_PARITY_POINTS = 4000


@dataclass(frozen=True)
class Errors:
    """Errors by quantity: "energy" per atom, each component of "force", and of "stress" where it is labelled.

    Each structure counts once, whatever its weight. `parity` holds (n, 2) labels and predictions: an even
    sample of bounded size.
    """

    n_structures: int
    mae: dict[str, float]
    rmse: dict[str, float]
    parity: dict[str, np.ndarray] = field(repr=False)

    def summary(self) -> dict[str, float]:
        values = {
            f"{name}_{kind}": getattr(self, kind)[name] for name in self.mae for kind in ("mae", "rmse")
        }
        return {"n_structures": self.n_structures, **values}


@dataclass(frozen=True)
class FitReport:
    """The outcome of a fit.

    Attributes:
        train: errors of the final potential on all that it was fitted to.
        test: errors on structures that it had not seen. If they were held out of the training set, they are
            those of the potential just before they were put back. None if there were too few to hold any out.
        loss: the final value of `Loss`, with its ridge.
        steps: the number of Levenberg–Marquardt steps.
    """

    train: Errors
    test: Errors | None
    loss: float
    steps: int


def measure_errors(potential: Potential, frames: Iterable[Atoms], threads: int | None = None) -> Errors:
    """Errors on labelled frames, which are streamed."""
    with LabelledSet() as data:
        return errors_on(potential, data, data.extend(frames), thread_count(threads))


def errors_on(potential: Potential, data: LabelledSet, indices: np.ndarray, threads: int) -> Errors:
    if not len(indices):
        raise InputError("There are no structures to measure errors on.")

    def compare(batch: Batch) -> dict[str, np.ndarray]:
        cells = batch.cells
        out = potential.evaluate(Neighbours(cells, potential.cutoff), cells.species(potential.elements))
        check_finite(cells, out)
        stresses = np.stack([batch.virials, cells.sum(out.virials)], axis=-1) / cells.volumes[:, None, None]
        return {
            "energy": np.column_stack([batch.energies, cells.sum(out.energies)]) / cells.sizes[:, None],
            "force": np.column_stack([batch.forces.ravel(), out.forces.ravel()]),
            "stress": stresses[np.isfinite(batch.virials)],
        }

    n_forces = 3 * int(np.asarray(data.sizes)[indices].sum())
    most = {"energy": len(indices), "force": n_forces, "stress": 6 * len(indices)}
    sums = {name: np.zeros(3) for name in UNITS}
    samples: dict[str, list[np.ndarray]] = {name: [] for name in UNITS}
    rng = np.random.default_rng(0)
    for pairs in threaded_map(compare, data.batches(indices), threads):
        for name, pair in pairs.items():
            error = pair[:, 1] - pair[:, 0]
            sums[name] += len(error), np.abs(error).sum(), error @ error
            samples[name].append(pair[rng.random(len(pair)) * most[name] < _PARITY_POINTS])
    sums = {name: values for name, values in sums.items() if values[0]}
    return Errors(
        len(indices),
        mae={name: float(absolute / count) for name, (count, absolute, _) in sums.items()},
        rmse={name: float(np.sqrt(square / count)) for name, (count, _, square) in sums.items()},
        parity={name: np.concatenate(samples[name]) for name in sums},
    )
