"""The convex hull of a table of phases, at one composition or at every filling of a prototype."""

import itertools
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np

from hullward.crystals.formulas import ATOMIC_NUMBERS, Amounts, by_atomic_number, parse_formula
from hullward.crystals.prototypes.prototype import Prototype, get_prototype
from hullward.crystals.prototypes.spaces import check_size
from hullward.errors import InputError
from hullward.thermo.references import SYMBOL
from hullward.thermo.simplex import MAX_ELEMENTS, fill_hull, gather_phases, lowest_mixture, on_own_hull


class Decomposition(NamedTuple):
    """The hull's energy (eV/atom), and the atom fraction of each phase in that mixture."""

    energy: float
    products: dict[str, float]


class Hull:
    """`phases` maps formulas to formation energies in eV/atom. The elements are at 0.

    `elements` holds those that occur in a phase. For any other the hull is formally 0, which says
    nothing about stability.
    """

    def __init__(self, phases: Mapping[str, float]) -> None:
        # Sorted, so that the order of the table changes nothing, even among equal mixtures.
        formulas = sorted(phases)
        parsed = [parse_formula(formula) for formula in formulas]
        energies = np.array([phases[formula] for formula in formulas], dtype=float)
        sizes = np.array([len(amounts) for amounts in parsed], dtype=int)
        if (bad := ~np.isfinite(energies) | ((sizes == 1) & (energies < -1e-6))).any():
            formula = formulas[bad.argmax()]
            raise InputError(
                f"{formula} has the formation energy {phases[formula]}: it must be finite, "
                "and no element lies below 0"
            )
        self.elements = frozenset(itertools.chain.from_iterable(parsed))

        filled = np.arange(sizes.max(initial=MAX_ELEMENTS)) < sizes[:, None]
        numbers, amounts = np.full(filled.shape, 128), np.zeros(filled.shape)
        numbers[filled] = [ATOMIC_NUMBERS[symbol] for phase in parsed for symbol in phase]
        amounts[filled] = [amount for phase in parsed for amount in phase.values()]
        order = numbers.argsort(axis=1)[:, :MAX_ELEMENTS]
        numbers = np.take_along_axis(numbers, order, axis=1) % 128
        keys = np.zeros(len(formulas), dtype=np.int64)
        for column in numbers.T:
            keys = np.where(column > 0, keys << 7 | column, keys)

        rows = np.flatnonzero((sizes > 1) & (sizes <= MAX_ELEMENTS))
        rows = rows[keys[rows].argsort(kind="stable")]
        self._formulas = [formulas[row] for row in rows]
        self._keys, self._numbers, self._energies = keys[rows], numbers[rows], energies[rows]
        fractions = np.take_along_axis(amounts, order, axis=1) / amounts.sum(axis=1, keepdims=True)
        self._fractions = fractions[rows]
        self._all = self._table(np.arange(len(rows)))

    def decompose(self, amounts: Amounts) -> Decomposition:
        """The lowest mixture of phases with this composition."""
        symbols, system, weights = _composition(amounts)
        size, room = len(system), len(self._energies) + len(system)
        columns, rows, basis = np.empty((room, size + 1)), np.empty(room, np.int64), np.empty(size, np.int64)
        count = gather_phases(system, *self._all, columns, rows)
        energy = lowest_mixture(columns, count, weights, basis, np.empty((size + 2, size)))
        products = {
            symbols[column] if column < size else self._formulas[rows[column]]: weight
            for weight, column in sorted(zip(weights.tolist(), basis, strict=True), reverse=True)
            if weight > 1e-9
        }
        return Decomposition(energy, products)

    def lookup(self, amounts: Amounts) -> float | None:
        """The lowest energy that the table holds for exactly this compound, if any."""
        _, system, weights = _composition(amounts)
        key = sum(int(number) << 7 * place for place, number in enumerate(system[::-1]))
        rows = slice(*self._keys.searchsorted([key, key + 1]))
        same = np.abs(self._fractions[rows, : len(system)] - weights).max(axis=1) < 1e-9
        return float(self._energies[rows][same].min()) if same.any() else None

    def energies(self, prototype: Prototype, axes: Sequence[Sequence[str]]) -> np.ndarray:
        """Hull energies with one axis per site. NaN marks a repeated element."""
        shape, size = check_size(axes), len(axes)
        symbols = by_atomic_number(itertools.chain.from_iterable(axes))
        numbers = np.array([ATOMIC_NUMBERS[symbol] for symbol in symbols], dtype=np.int64)
        offsets = np.full((size, len(symbols)), -(2**48), dtype=np.int64)
        for site, axis in enumerate(axes):
            stride = math.prod(shape[site + 1 :])
            offsets[site, [symbols.index(s) for s in axis]] = np.arange(len(axis)) * stride

        orders = np.array(list(itertools.permutations(range(size))), dtype=np.int64)
        compositions, composition_of = np.unique(
            prototype.fractions[orders.argsort()], axis=0, return_inverse=True
        )
        grouped = composition_of.argsort(kind="stable")

        inside = np.isin(self._numbers, [0, *numbers]).all(axis=1) & (self._numbers[:, size] == 0)
        rows = np.flatnonzero(inside & (self._energies < 0))
        stable = np.empty(len(rows), dtype=bool)
        on_own_hull(*self._table(rows), stable)
        shared = (
            numbers,
            offsets,
            orders[grouped],
            composition_of[grouped],
            compositions,
            *self._table(rows[stable]),
        )

        out = np.full(math.prod(shape), np.nan)
        with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:  # type: ignore[attr-defined]
            list(pool.map(lambda first: fill_hull(*shared, first, out), range(len(symbols) - size + 1)))
        return out.reshape(shape)

    def _table(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """These phases, laid out as the kernels read them."""
        keys, starts = np.unique(self._keys[rows], return_index=True)
        return keys, np.append(starts, len(rows)), self._fractions[rows], self._energies[rows]


def _composition(amounts: Amounts) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Symbols, atomic numbers and atom fractions, lightest element first."""
    if not 0 < len(amounts) <= MAX_ELEMENTS:
        raise InputError(f"a composition needs 1 to {MAX_ELEMENTS} elements, not {len(amounts)}")
    symbols = by_atomic_number(amounts)
    weights = np.array([amounts[symbol] for symbol in symbols], dtype=float)
    return symbols, np.array([ATOMIC_NUMBERS[s] for s in symbols], dtype=np.int64), weights / weights.sum()


def hull_energies(
    phases: Mapping[str, float],
    prototype: str | Path | Prototype = "elpasolite",
    *,
    elements: Sequence[str] | Sequence[Sequence[str]],
) -> np.ndarray:
    """The energy of the hull (eV/atom) at every filling of a prototype, with one axis per site.

    `phases` maps formulas to formation energies, and the elements are at 0. `elements` is one list
    for all sites, or a list per site. NaN marks a repeated element, and nothing else.
    """
    prototype = get_prototype(prototype)
    axes = prototype.search_space(elements)
    # Reading a whole reference would take longer than a small space does.
    outside = ATOMIC_NUMBERS.keys() - set(itertools.chain.from_iterable(axes))
    inside = {formula: e for formula, e in phases.items() if outside.isdisjoint(SYMBOL.findall(formula))}
    return Hull(inside).energies(prototype, axes)
