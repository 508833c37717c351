"""The lowest possible total oxidation state (LPTOS) of a crystal."""

from functools import cache

import numpy as np

from hullward.crystals.prototypes.prototype import Prototype
from hullward.crystals.prototypes.spaces import Axes


@cache
def oxidation_states(symbol: str) -> tuple[int, ...]:
    """pymatgen's common oxidation states, or 0 for an element that has none."""
    from pymatgen.core import Element

    return tuple(sorted(map(int, Element(symbol).common_oxidation_states))) or (0,)


def lptos(prototype: Prototype, axes: Axes) -> np.ndarray:
    """The smallest |total charge| of a formula unit with one common state per site; one axis per site."""
    kinds = [sorted({oxidation_states(symbol) for symbol in axis}) for axis in axes]
    reach = [
        count * max(abs(q) for states in site for q in states)
        for count, site in zip(prototype.counts, kinds, strict=True)
    ]
    # best[…, t]: the answer for the sites seen so far, if the remaining ones carry the charge t − margin.
    margin = sum(reach)
    best = np.abs(np.arange(-margin, margin + 1, dtype=np.int16))
    for count, site, step in zip(prototype.counts, kinds, reach, strict=True):
        margin -= step
        options = [
            np.min([best[..., step + count * q : step + count * q + 2 * margin + 1] for q in states], axis=0)
            for states in site
        ]
        best = np.stack(options, axis=-2)
    places = ([site.index(oxidation_states(s)) for s in axis] for site, axis in zip(kinds, axes, strict=True))
    return best[..., 0][np.ix_(*places)]
