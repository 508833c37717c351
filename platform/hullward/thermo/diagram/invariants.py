"""Invariant points, from how the ties change between two temperatures that are all but equal."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from hullward.thermo.diagram.tangents import Section, Tie, counterpart

SAME_TIE = 0.02  # in x
INVARIANT_COLUMNS = ("source", "kind", "reaction", "temperature", "error", "support", "compositions")

# By whether the middle phase is the one above, whether it is liquid, and how many of the outer two are.
_REACTIONS = {
    (True, True, 0): "eutectic",
    (True, True, 1): "monotectic",
    (True, False, 0): "eutectoid",
    (True, False, 1): "metatectic",
    (False, False, 0): "peritectoid",
    (False, False, 1): "peritectic",
    (False, False, 2): "syntectic",
}


@dataclass(frozen=True)
class Invariant:
    """On cooling through `kelvin`, the phases `above` become those `below`. Each comes with its x.

    `error` is one standard deviation in K, and `support` the share of resampled diagrams that have it.
    """

    kind: str
    kelvin: float
    above: tuple[tuple[str, float], ...]
    below: tuple[tuple[str, float], ...]
    error: float | None = None
    support: float | None = None

    @property
    def reaction(self) -> str:
        return " → ".join(" + ".join(name for name, _ in side) for side in (self.above, self.below))

    @property
    def points(self) -> list[tuple[str, float]]:
        """All its phases, from left to right."""
        return sorted((*self.above, *self.below), key=lambda point: point[1])

    def row(self) -> dict[str, Any]:
        """`INVARIANT_COLUMNS` but the first."""
        compositions = "; ".join(f"{name} {x:.4f}" for name, x in (*self.above, *self.below))
        values = self.kind, self.reaction, round(self.kelvin, 2), self.error, self.support, compositions
        return dict(zip(INVARIANT_COLUMNS[1:], values, strict=True))


def invariants_between(
    cold: Section, hot: Section, kelvin: float, liquids: Collection[str]
) -> Iterator[Invariant]:
    gone = [tie for tie in cold.ties if not counterpart(tie, hot.ties, SAME_TIE)]
    new = [tie for tie in hot.ties if not counterpart(tie, cold.ties, SAME_TIE)]
    for split, whole in ((gone, new), (new, gone)):
        for first, second in list(itertools.pairwise(split)):
            across = Tie(first.left, second.right, first.x_left, second.x_right)
            adjoining = first in split and first.right == second.left
            if adjoining and (tie := counterpart(across, whole, SAME_TIE)):
                yield _three_phase([first, second], split is new, kelvin, liquids)
                whole.remove(tie)
                split[:] = (other for other in split if other not in (first, second))
    changed = [(tie, False) for tie in gone] + [(tie, True) for tie in new]
    changed.sort(key=lambda pair: pair[0].x_left)
    # Reactions at one temperature but at different compositions are separate points.
    while changed:
        size = 1
        while size < len(changed) and changed[size][0].x_left <= SAME_TIE + max(
            t.x_right for t, _ in changed[:size]
        ):
            size += 1
        group, changed = changed[:size], changed[size:]
        below, above = ([tie for tie, side in group if side == wanted] for wanted in (False, True))
        yield _classify(below, above, kelvin, liquids)


def _points(ties: list[Tie]) -> list[tuple[str, float]]:
    """The phases along adjoining ties."""
    inner = [(a.right, (a.x_right + b.x_left) / 2) for a, b in itertools.pairwise(ties)]
    return [(ties[0].left, ties[0].x_left), *inner, (ties[-1].right, ties[-1].x_right)]


def _three_phase(ties: list[Tie], is_hot: bool, kelvin: float, liquids: Collection[str]) -> Invariant:
    """`is_hot` is whether the phase between the two ties is stable above."""
    left, middle, right = _points(ties)
    molten = middle[0] in liquids, (left[0] in liquids) + (right[0] in liquids)
    kind = _REACTIONS.get((is_hot, *molten), "three-phase")
    kind = "monotectoid" if kind == "eutectoid" and middle[0] in (left[0], right[0]) else kind
    inner, outer = (middle,), (left, right)
    return Invariant(kind, kelvin, inner, outer) if is_hot else Invariant(kind, kelvin, outer, inner)


def _lacking(points: list[tuple[str, float]], rivals: list[tuple[str, float]]) -> list[tuple[str, float]]:
    """The `points` that are not among `rivals`, or else all. The two sides of a gap count as two phases."""
    left = list(points)
    for name, x in rivals:
        if alike := [point for point in left if point[0] == name]:
            left.remove(min(alike, key=lambda point: abs(point[1] - x)))
    return left or points


def _classify(below: list[Tie], above: list[Tie], kelvin: float, liquids: Collection[str]) -> Invariant:
    is_hot = len(above) > len(below)
    more, fewer = (above, below) if is_hot else (below, above)
    points = _points(more)

    def invariant(kind: str, own: list[tuple[str, float]], others: list[tuple[str, float]]) -> Invariant:
        """`own` are the phases of the side that has more ties."""
        hot, cold = (own, others) if is_hot else (others, own)
        return Invariant(kind, kelvin, tuple(hot), tuple(cold))

    if (len(more), len(fewer)) == (2, 0):
        return invariant("congruent", [points[1]], [(points[0][0], points[1][1])])
    if (len(more), len(fewer)) == (1, 0):
        (left_name, x_left), (right_name, x_right) = points
        if left_name == right_name:
            return invariant("critical", points, [(left_name, (x_left + x_right) / 2)])
        # The phase at the edge of the diagram is the one that comes or goes.
        edge, inner, x = (
            (left_name, right_name, 0.0) if x_left < 1 - x_right else (right_name, left_name, 1.0)
        )
        melts = (edge in liquids) != (inner in liquids)
        return invariant("melting" if melts else "polymorphic", [(edge, x)], [(inner, x)])
    # One phase takes another's place, or several reactions fall together.
    rivals = _points(fewer) if fewer else []
    own, others = _lacking(points, rivals), _lacking(rivals, points)
    if len(own) == len(others) == 1:
        melts = (own[0][0] in liquids) != (others[0][0] in liquids)
        return invariant("melting" if melts else "polymorphic", own, others)
    return invariant("degenerate", own, others)
