"""What dynamics and the batched relaxer need of a potential, as plain arrays."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from ase import Atoms

from hullward.crystals.batches import Cells

VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
"""`stress[VOIGT]` is the 3 × 3 tensor of a Voigt stress."""


class Evaluation(NamedTuple):
    """Energy in eV, forces (n, 3) in eV/Å, and stress × volume (3, 3) in eV with tension positive."""

    energy: float
    forces: np.ndarray
    virial: np.ndarray


Forces = Callable[[np.ndarray, np.ndarray], Evaluation]
"""Takes the positions (n, 3) and the cell (3, 3) of one fixed list of atoms, in Å. It changes neither."""
Dynamics = Callable[[Atoms], Forces]
"""Sets up `Forces` for these atoms. Every engine's `dynamics` is one."""


class Evaluations(NamedTuple):
    """What a potential gives for a batch of `Cells`.

    Attributes:
        energies: (n_cells,) in eV.
        forces: (n_atoms, 3) in eV/Å.
        virials: (n_cells, 6) Voigt stress × volume in eV, with tension positive.
        outside: for each cell that a relaxation must not enter, by its index, the reason.
        grades: (n_cells,) extrapolation grades, if they were computed.
    """

    energies: np.ndarray
    forces: np.ndarray
    virials: np.ndarray
    outside: Mapping[int, str] = MappingProxyType({})
    grades: np.ndarray | None = None


Evaluate = Callable[[Cells, int], Evaluations]
"""Takes a batch and the number of threads to use. Several threads may call it at once."""


def free_directions(fixed: np.ndarray, lattices: np.ndarray) -> np.ndarray:
    """(…, n, 3, 3) projectors on the moves left by `fixed` (…, n, 3) in `lattices` (…, 3, 3)."""
    allowed = lattices[..., None, :, :] * ~fixed[..., None]
    return np.linalg.pinv(allowed) @ allowed
