"""Permutations of a prototype's sites."""

import itertools
from collections.abc import Sequence
from functools import cache

Permutation = tuple[int, ...]


@cache
def like_counted(counts: tuple[int, ...]) -> list[Permutation]:
    """The permutations of sites that keep the formula, the identity first."""
    every = itertools.permutations(range(len(counts)))
    return [p for p in every if tuple(counts[i] for i in p) == counts]


def permutation_group(generators: Sequence[Permutation], size: int) -> tuple[Permutation, ...]:
    """All products of the generators, the identity first."""
    group = {tuple(range(size))}
    while new := {tuple(p[i] for i in q) for p in group for q in generators} - group:
        group |= new
    return tuple(sorted(group))
