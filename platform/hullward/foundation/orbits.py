"""A crystal's symmetry in the form that lets the network compute only what is distinct.

One atom of each orbit is its centre. The others take the centre's features, rotated, and a centre receives
one message from each set of neighbours that its site's symmetry maps onto each other.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hullward.crystals.orbits import Operations
from hullward.foundation.kernels.harmonics import places, wigner

_PROBE = np.array(
    [0.2914763, 0.5238719, 0.8003751]
)  # along no axis or mirror that a crystal is likely to have


class Orbits(NamedTuple):
    """The symmetry of one structure or of a batch.

    Attributes:
        centres: (n_centres,) atoms, ascending.
        sites: (n_centres, 16, 16) the mean of the rotations that leave a centre in place, on the harmonics.
        probes: (n, 3) one direction under each of those rotations; `probe_counts` (n_centres,) at a time.
        centre_of: (n_atoms,) each atom's place in `centres`.
        turns: (n_atoms, 16, 16) a rotation that takes its centre to each atom, on the harmonics.
        strains: (n_cells, 9, 9) the mean of a cell's rotations, on tensors.
    """

    centres: np.ndarray
    sites: np.ndarray
    probes: np.ndarray
    probe_counts: np.ndarray
    centre_of: np.ndarray
    turns: np.ndarray
    strains: np.ndarray

    @classmethod
    def _of_one(cls, rotations: np.ndarray, images: np.ndarray) -> "Orbits":
        centres, centre_of = np.unique(images.min(axis=0), return_inverse=True)
        stays = (images[:, centres] == centres).T
        counts, matrices = stays.sum(axis=1), wigner(rotations)
        sites = (stays / counts[:, None] @ matrices.reshape(len(matrices), -1)).reshape(
            -1, *matrices.shape[1:]
        )
        leads = (images[:, centres[centre_of]] == np.arange(len(centre_of))).argmax(axis=0)
        flat = rotations.reshape(-1, 9)
        strains = (flat.T @ flat / len(flat)).reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(1, 9, 9)
        return cls(
            centres,
            sites,
            (_PROBE @ rotations)[stays.nonzero()[1]],
            counts,
            centre_of,
            matrices[leads],
            strains,
        )

    @classmethod
    def of(cls, symmetries: Sequence[Operations]) -> "Orbits | None":
        """For the batch of the structures that have these symmetries; None if there is nothing to gain."""
        if all(len(each.rotations) == 1 for each in symmetries):
            return None
        for each in symmetries:
            if each not in _KNOWN:
                _KNOWN[each] = cls._of_one(each.rotations, each.images)
        parts = [_KNOWN[each] for each in symmetries]
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        centres, atoms = np.array([(len(part.centres), len(part.centre_of)) for part in parts]).T
        return whole._replace(
            centres=whole.centres + (atoms.cumsum() - atoms).repeat(centres),
            centre_of=whole.centre_of + (centres.cumsum() - centres).repeat(atoms),
        )

    @property
    def sizes(self) -> np.ndarray:
        """(n_centres,) the atoms in each orbit."""
        return np.bincount(self.centre_of)

    def symmetric_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """The mean of a field of vectors (n_atoms, 3) over all operations."""
        turns, sums = self.turns[:, places(1), places(1)], np.zeros((len(self.centres), 3))
        np.add.at(sums, self.centre_of, np.vecmat(vectors, turns))
        means = np.matvec(self.sites[:, places(1), places(1)], sums) / self.sizes[:, None]
        return np.matvec(turns, means[self.centre_of])

    def symmetric_tensors(self, tensors: np.ndarray) -> np.ndarray:
        """The mean of each cell's tensor (n_cells, 3, 3) over its operations."""
        return np.matvec(self.strains, tensors.reshape(-1, 9)).reshape(-1, 3, 3)


_KNOWN: WeakKeyDictionary[Operations, Orbits] = WeakKeyDictionary()
