"""The distinct relaxed crystals that a search has found."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import gcd

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike

from hullward.crystals.batches import Cells
from hullward.crystals.neighbours import Neighbours
from hullward.crystals.orbits import smallest_cell

Counts = tuple[int, ...]
"""Atoms of each of a search's elements, in alphabetical order."""

SOURCES = RANDOM, PROTOTYPE, DISTORTION, EXCHANGE = ("random", "prototype", "distortion", "exchange")
SAME_ENERGY = 1e-3  # eV/atom

_SYMMETRIC = 0.03  # Å: how near to its symmetry a relaxation from a less symmetric start comes
_SHELLS, _WIDTH = np.linspace(0.5, 2.1, 17), 0.08  # in units of the spacing (V/n)^⅓
_ALIKE = 0.06  # between the fingerprints of one crystal, relative to their size


def reduced(counts: Counts) -> Counts:
    divisor = gcd(*counts)
    return tuple(count // divisor for count in counts)


def counts_of(atoms: Atoms, numbers: np.ndarray) -> Counts:
    return tuple((atoms.numbers[:, None] == numbers).sum(axis=0).tolist())


@dataclass(eq=False)
class Form:
    """One crystal.

    Attributes:
        atoms: Its primitive cell, with exact symmetry.
        energy: The total energy in eV/atom.
        first: The number of relaxations that the search had made when it first came to this form.
        hits: How many relaxations ended here, by the source of their start.
        frequency: Its lowest phonon frequency in THz, negative if imaginary; NaN until that is computed.
    """

    atoms: Atoms
    energy: float
    fingerprint: np.ndarray
    first: int
    hits: Counter[str] = field(default_factory=Counter)
    frequency: float = np.nan

    @property
    def volume(self) -> float:
        """In Å³/atom."""
        return float(self.atoms.cell.volume) / len(self.atoms)


def fingerprint(atoms: Atoms, numbers: np.ndarray) -> np.ndarray:
    """For each pair of the elements `numbers`, the neighbours per atom in smooth shells of distance."""
    spacing = (atoms.cell.volume / len(atoms)) ** (1 / 3)
    neighbours = Neighbours(Cells.of([atoms]), (_SHELLS[-1] + 3 * _WIDTH) * spacing)
    (shard,), points = neighbours.shards, neighbours.points
    centres, others = np.repeat(np.arange(len(atoms)), np.diff(shard.ends)), shard.listed[: shard.ends[-1]]
    distances = np.linalg.norm(points.positions[others] - points.positions[points.home[centres]], axis=1)
    shells = np.exp(-0.5 * ((distances[:, None] / spacing - _SHELLS) / _WIDTH) ** 2) / _SHELLS**2
    kinds = (atoms.numbers[:, None] == numbers).argmax(axis=1)
    pairs = kinds[centres] * len(numbers) + kinds[points.atom[others]]
    return ((pairs == np.arange(len(numbers) ** 2)[:, None]) @ shells).ravel() / len(atoms)


class Forms(Mapping[Counts, list[Form]]):
    """The forms of each reduced composition, lowest first."""

    def __init__(self, numbers: ArrayLike) -> None:
        self.numbers = np.array(numbers)
        self._lists: dict[Counts, list[Form]] = {}

    def __getitem__(self, composition: Counts) -> list[Form]:
        return self._lists[composition]

    def __iter__(self) -> Iterator[Counts]:
        return iter(sorted(self._lists))

    def __len__(self) -> int:
        return len(self._lists)

    def add(self, atoms: Atoms, energy: float, source: str, number: int) -> Form:
        """Counts a relaxed structure with its energy (eV/atom), as a new form or as one that is known."""
        forms = self._lists.setdefault(reduced(counts_of(atoms, self.numbers)), [])
        marks = fingerprint(atoms, self.numbers)
        limit = _ALIKE * np.linalg.norm(marks)
        alike = (f for f in forms if abs(f.energy - energy) < SAME_ENERGY)
        form = next((f for f in alike if np.linalg.norm(f.fingerprint - marks) < limit), None)
        if form is None:
            forms.append(form := Form(smallest_cell(atoms, _SYMMETRIC)[0], energy, marks, number))
            forms.sort(key=lambda each: each.energy)
        elif source in (RANDOM, PROTOTYPE) and not form.hits[RANDOM] + form.hits[PROTOTYPE]:
            # A symmetric start comes exactly to what a distorted one has only come near.
            form.atoms, form.energy = smallest_cell(atoms, _SYMMETRIC)[0], energy
            forms.sort(key=lambda each: each.energy)
        form.hits[source] += 1
        return form

    def trim(self, ceilings: Mapping[Counts, float], most: int) -> None:
        """Keeps the lowest form of each composition, and up to `most` in all below its ceiling (eV/atom)."""
        for composition, (lowest, *others) in self._lists.items():
            kept = [form for form in others[: most - 1] if form.energy <= ceilings[composition]]
            self._lists[composition] = [lowest, *kept]

    def to_arrays(self) -> dict[str, np.ndarray]:
        forms = [form for composition in self for form in self[composition]]
        return {
            "sizes": np.array([len(form.atoms) for form in forms], int),
            "numbers": np.concatenate([np.zeros(0, int), *(form.atoms.numbers for form in forms)]),
            "positions": np.concatenate([np.zeros((0, 3)), *(form.atoms.positions for form in forms)]),
            "cells": np.array([form.atoms.cell.array for form in forms]),
            "energies": np.array([form.energy for form in forms]),
            "fingerprints": np.array([form.fingerprint for form in forms]),
            "firsts": np.array([form.first for form in forms], int),
            "hits": np.array([[form.hits[source] for source in SOURCES] for form in forms], int),
            "frequencies": np.array([form.frequency for form in forms]),
        }

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """The inverse of `to_arrays`, for an empty collection."""
        for k, end in enumerate(arrays["sizes"].cumsum()):
            own = slice(end - arrays["sizes"][k], end)
            atoms = Atoms(arrays["numbers"][own], arrays["positions"][own], cell=arrays["cells"][k], pbc=True)
            energy, first, frequency = (
                arrays[key][k].item() for key in ("energies", "firsts", "frequencies")
            )
            hits = Counter(dict(zip(SOURCES, arrays["hits"][k].tolist(), strict=True)))
            form = Form(atoms, energy, arrays["fingerprints"][k], first, hits, frequency)
            self._lists.setdefault(reduced(counts_of(atoms, self.numbers)), []).append(form)
