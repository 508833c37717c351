"""The common tangents of phases at one temperature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from hullward.errors import InputError
from hullward.thermo.diagram.phases import Phase

# A miscibility gap is this wide 0.005% below its critical temperature. Anything less is a step of the grid.
NARROWEST_GAP = 0.012


class Tie(NamedTuple):
    """Two phases that coexist, and their compositions."""

    left: str
    right: str
    x_left: float
    x_right: float


class Section(NamedTuple):
    """The ties from left to right, and the phase that is stable at x = 0."""

    first: str
    ties: tuple[Tie, ...]

    @property
    def sequence(self) -> tuple[str, ...]:
        return self.first, *(tie.right for tie in self.ties)

    @property
    def spans(self) -> list[tuple[str, float, float]]:
        """Each stable phase with the compositions over which it stands alone."""
        starts, ends = [0.0, *(tie.x_right for tie in self.ties)], [*(tie.x_left for tie in self.ties), 1.0]
        return list(zip(self.sequence, starts, ends, strict=True))


def lower_hull(x: np.ndarray, energies: np.ndarray) -> np.ndarray:
    """The indices of the points on the lower convex hull, from left to right."""
    x = x.round(12)
    order = x.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(x[order], prepend=-1.0))
    least = np.repeat(np.minimum.reduceat(energies[order], starts), np.diff(starts, append=len(x)))
    order = order[energies[order] == least]
    order = order[np.diff(x[order], prepend=-1.0) > 0]
    if len(order) < 3:
        return order
    # The hull's slopes are the best rising fit to the points' slopes. Its corners are where that steps.
    widths = np.diff(x[order])
    return order[isotonic_regression(np.diff(energies[order]) / widths, weights=widths).blocks]


def section(phases: Sequence[Phase], kelvin: float) -> Section:
    curves = [phase.curve(kelvin) for phase in phases]
    x, energies = (np.concatenate(column) for column in zip(*curves, strict=True))
    owners = np.repeat(np.arange(len(phases)), [len(curve[0]) for curve in curves])
    return section_of(x, energies, owners, [phase.name for phase in phases], kelvin)


def section_of(
    x: np.ndarray, energies: np.ndarray, owners: np.ndarray, names: Sequence[str], kelvin: float
) -> Section:
    """From points (n,) of all phases. `owners` (n,) are indices into `names`."""
    if not (len(x) and x.min() < 1e-9 and x.max() > 1 - 1e-9):
        raise InputError(f"at {kelvin:.0f} K, no phase reaches one of the pure elements")
    corners = lower_hull(x, energies)
    owners, at = owners[corners], x[corners].round(12)
    ties = (
        Tie(names[owners[i]], names[owners[i + 1]], float(at[i]), float(at[i + 1]))
        for i in np.flatnonzero((np.diff(owners) != 0) | (np.diff(at) > NARROWEST_GAP))
    )
    return Section(names[owners[0]], tuple(ties))


def counterpart(tie: Tie, others: Sequence[Tie], within: float) -> Tie | None:
    """The nearest of `others` between the same phases, if both its ends are `within` reach of the tie's."""

    def distance(other: Tie) -> float:
        return max(abs(other.x_left - tie.x_left), abs(other.x_right - tie.x_right))

    alike = (other for other in others if other[:2] == tie[:2] and distance(other) <= within)
    return min(alike, key=distance, default=None)
