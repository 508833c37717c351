"""What a model of sites learns from."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hullward.crystals.prototypes.prototype import Prototype


@dataclass(frozen=True)
class TrainingSet:
    """One row per distinct crystal, with its lowest energy, in an order that depends on content alone.

    Attributes:
        sites: (n, sites) symbols, in the canonical order.
        energies: (n,) formation energies on `scale`, in eV/atom.
        spreads: The highest less the lowest energy of each crystal that has several labels.
        labels_by_method: How many labels each method gave, by its id.
        scale_error: The error (eV/atom) of any element shifts that were fitted to reach `scale`.
    """

    name: str
    prototype: Prototype
    scale: str
    sites: np.ndarray
    energies: np.ndarray
    spreads: np.ndarray = field(default_factory=lambda: np.empty(0))
    labels_by_method: Counter[str] = field(default_factory=Counter)
    scale_error: float = 0.0

    @cached_property
    def by_sites(self) -> dict[tuple[str, ...], float]:
        """The energies by canonical filling."""
        return dict(zip(map(tuple, self.sites.tolist()), self.energies.tolist(), strict=True))
