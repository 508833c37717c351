"""Search spaces: one list of elements per site, and arrays with one axis for each."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from hullward.crystals.formulas import ATOMIC_NUMBERS
from hullward.crystals.prototypes.prototype import Prototype
from hullward.errors import InputError

MAX_FILLINGS = 2**26  # 90 elements on four sites, or 36 on five

Axes = Sequence[Sequence[str]]


def check_size(axes: Axes) -> tuple[int, ...]:
    """The shape of the space, which is refused if it would not fit in memory."""
    shape = tuple(map(len, axes))
    if (size := math.prod(shape)) > MAX_FILLINGS:
        raise InputError(
            f"the search space has {' × '.join(map(str, shape))} = {size:,} crystals "
            f"({size * 8e-9:.1f} GB per array), and the limit is {MAX_FILLINGS:,}. "
            "Narrow the elements, overall or per site, or screen it in parts"
        )
    return shape


def along(axes: Axes, site: int, value: Callable[[str], object]) -> np.ndarray:
    """`value` of each element of one site, shaped to broadcast over the space."""
    shape = [-1 if other == site else 1 for other in range(len(axes))]
    return np.array([value(symbol) for symbol in axes[site]]).reshape(shape)


def contains(axes: Axes, elements: Collection[str]) -> np.ndarray:
    """True where any site holds one of `elements`."""
    found = np.zeros(tuple(map(len, axes)), dtype=bool)
    for site, axis in enumerate(axes):
        if any(symbol in elements for symbol in axis):
            found |= along(axes, site, elements.__contains__)
    return found


def all_different(axes: Axes, repeats: bool = False) -> np.ndarray:
    """True where no element is repeated; with `repeats`, also in the compounds that have one on two sites."""
    alike = np.zeros(tuple(map(len, axes)), dtype=np.int8)
    numbers = [along(axes, site, ATOMIC_NUMBERS.__getitem__) for site in range(len(axes))]
    for first, second in itertools.combinations(numbers, 2):
        alike += first == second
    return alike <= (repeats and len(axes) > 2)


def fillings(axes: Axes, flat: np.ndarray) -> np.ndarray:
    """The symbols at these flat indices, shape (n, sites)."""
    indices = np.unravel_index(flat, tuple(map(len, axes)))
    return np.stack([np.array(axis, dtype="U2")[i] for axis, i in zip(axes, indices, strict=True)], axis=1)


def flat_indices(axes: Axes, crystals: np.ndarray) -> np.ndarray:
    """The flat index of each row of symbols, or −1 outside the space."""
    flat, inside = np.zeros(len(crystals), dtype=np.int64), np.ones(len(crystals), dtype=bool)
    for axis, column in zip(axes, np.transpose(crystals), strict=True):
        place = {symbol: index for index, symbol in enumerate(axis)}
        index = np.array([place.get(symbol, -1) for symbol in column], dtype=np.int64)
        flat, inside = flat * len(axis) + index, inside & (index >= 0)
    return np.where(inside, flat, -1)


def holds(permutations: Iterable[Sequence[int]], axes: Axes, crystals: Any) -> np.ndarray:
    """True at every filling that one of these permutations of the sites makes of one of the crystals."""
    found = np.zeros(tuple(map(len, axes)), dtype=bool)
    sites = np.array(list(crystals), dtype="U2").reshape(-1, len(axes))
    for permutation in permutations:
        flat = flat_indices(axes, sites[:, permutation])
        found.flat[flat[flat >= 0]] = True
    return found


def one_per_crystal(
    prototype: Prototype, axes: Axes, energies: np.ndarray, repeats: bool = False
) -> np.ndarray:
    """True for one filling of each crystal: the lowest, and among equals the canonical one."""
    keep = all_different(axes, repeats)
    numbers = [along(axes, site, ATOMIC_NUMBERS.__getitem__) for site in range(len(axes))]
    for permutation in prototype.symmetry[1:]:
        # The twin of a filling holds, on each site, the element of site `permutation[site]`.
        places = [
            along(axes, source, lambda s, axis=axis: axis.index(s) if s in axis else -1)  # type: ignore[misc]
            for axis, source in zip(axes, permutation, strict=True)
        ]
        gain = energies[tuple(places)]
        gain -= energies
        # The first site on which the two differ decides which is canonical.
        lighter = np.array(False)
        for site, source in reversed(list(enumerate(permutation))):
            if site != source:
                lighter = (numbers[source] < numbers[site]) | ((numbers[source] == numbers[site]) & lighter)
        beaten = (gain < -1e-9) | ((gain <= 1e-9) & lighter)
        for place in places:
            beaten &= place >= 0
        keep &= ~beaten
    return keep


def lowest(values: np.ndarray, mask: np.ndarray, count: int) -> np.ndarray:
    """Flat indices of the `count` lowest values under the mask, ascending. Ties go by index."""
    flat = np.flatnonzero(mask)
    found = values.ravel()[flat]
    if 0 < count < len(flat):
        within = found <= np.partition(found, count - 1)[count - 1]
        flat, found = flat[within], found[within]
    return flat[found.argsort(kind="stable")[:count]]
