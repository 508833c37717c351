"""Wyckoff positions of the space groups, and the ways to put a formula on them.

The table is PyXtal's, in the standard settings: unique axis b, hexagonal axes, conventional cells.
"""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

import numpy as np

GROUPS = range(1, 231)
_ANY_NUMBER = -1
_TERM = re.compile(r"([+-]?)([0-9/]*)([xyz]?)")


@dataclass(frozen=True, eq=False)
class Position:
    """`coordinates` lists the orbit, as in `("x, 0, 1/2", "-x, 0, 1/2")`."""

    coordinates: tuple[str, ...]

    @cached_property
    def multiplicity(self) -> int:
        return len(self.coordinates)

    @cached_property
    def freedom(self) -> int:
        """The number of free parameters. A position with none can be occupied once only."""
        return len(set(self.coordinates[0]) & set("xyz"))

    @cached_property
    def maps(self) -> np.ndarray:
        """(multiplicity, 3, 4): takes (x, y, z, 1) to the fractional coordinates of each atom."""
        return np.array([[_linear(text) for text in point.split(",")] for point in self.coordinates])


@cache
def _linear(text: str) -> list[float]:
    row = [0.0] * 4
    for sign, number, variable in _TERM.findall(text.replace(" ", "")):
        if number or variable:
            row["xyz".index(variable) if variable else 3] += float(Fraction(sign + (number or "1")))
    return row


@cache
def _table() -> dict[int, str]:
    # Importing PyXtal would take seconds, and nothing else of it is needed.
    path = Path(str(metadata.distribution("pyxtal").locate_file("pyxtal/database/wyckoff_list.csv")))
    with path.open(newline="", encoding="ascii") as file:
        return {int(number): text for number, text in csv.reader(file) if number and text}


@cache
def positions(group: int) -> tuple[Position, ...]:
    """The general position first."""
    return tuple(Position(tuple(orbit)) for orbit in json.loads(_table()[group].replace("'", '"')))


@cache
def _stock(group: int) -> tuple[tuple[int, int], ...]:
    """Each multiplicity, and how many orbits of that size the group has room for."""
    room: dict[int, int] = {}
    for position in positions(group):
        before = room.get(position.multiplicity, 0)
        room[position.multiplicity] = _ANY_NUMBER if position.freedom or before == _ANY_NUMBER else before + 1
    return tuple(room.items())


def _without(stock: tuple[tuple[int, int], ...], size: int) -> tuple[tuple[int, int], ...]:
    return tuple((other, room - 1 if other == size and room > 0 else room) for other, room in stock)


@cache
def _open_sizes(counts: tuple[int, ...], stock: tuple[tuple[int, int], ...]) -> frozenset[int]:
    """The sizes of a next orbit for the first count that leave a way to place all other atoms."""

    def completes(size: int) -> bool:
        rest = tuple(sorted(count for count in (counts[0] - size, *counts[1:]) if count))
        return not rest or bool(_open_sizes(rest, _without(stock, size)))

    return frozenset(size for size, room in stock if room and size <= counts[0] and completes(size))


def can_hold(group: int, counts: Sequence[int]) -> bool:
    """Whether the group's conventional cell can have these numbers of atoms of different elements."""
    return bool(_open_sizes(tuple(sorted(counts)), _stock(group)))


def occupy(group: int, counts: Sequence[int], rng: np.random.Generator) -> list[tuple[int, Position]]:
    """Random orbits for counts that the group can hold, each with the index of its element.

    No choice leads to a dead end. A position's chance is in proportion to its multiplicity, since the
    small ones alone tend to give a crystal of higher symmetry.
    """
    left, stock, unused = list(counts), _stock(group), list(positions(group))
    draws = rng.random(sum(counts)).tolist()
    orbits = []
    for element in rng.permutation(len(counts)).tolist():
        while count := left[element]:
            others = sorted(n for index, n in enumerate(left) if n and index != element)
            sizes = _open_sizes((count, *others), stock)
            tickets = [p for p in unused if p.multiplicity in sizes for _ in range(p.multiplicity)]
            position = tickets[int(draws.pop() * len(tickets))]
            orbits.append((element, position))
            left[element] -= position.multiplicity
            stock = _without(stock, position.multiplicity)
            if not position.freedom:
                unused.remove(position)
    return orbits
