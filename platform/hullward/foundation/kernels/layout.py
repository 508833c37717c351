"""How features and weights lie in memory. Every size counts vectors of 16 channels.

A buffer of features has one part per degree l. In that part each atom has 2l + 1 rows, one per harmonic, of
`widths[l]` vectors. So the rows of consecutive atoms form one matrix.
"""

from typing import Any, NamedTuple

import numpy as np

from hullward.foundation.kernels.unrolling import Array
from hullward.lanes import WIDTH

PANEL = 2
"""The columns of a matrix are stored in panels of this many vectors, and widths are multiples of it."""

Widths = tuple[Any, ...]


class Features(NamedTuple):
    """A buffer with room for `atoms` atoms."""

    values: Array
    widths: Widths
    atoms: Any

    @classmethod
    def empty(cls, widths: Widths, atoms: int) -> "Features":
        return cls(
            aligned(atoms * sum((2 * degree + 1) * w for degree, w in enumerate(widths))), widths, atoms
        )

    @classmethod
    def zeros(cls, widths: Widths, atoms: int) -> "Features":
        features = cls.empty(widths, atoms)
        features.values.fill(0)
        return features

    def rows(self, degree: int, atom: Any) -> Any:
        """In unrolled code: the memory from an atom's first row of this degree on."""
        lower = sum((2 * below + 1) * self.widths[below] for below in range(degree))
        return self.values.after(self.atoms * lower + atom * ((2 * degree + 1) * self.widths[degree]))


class Linear(NamedTuple):
    """One matrix per degree, end to end, and the same for their transposes."""

    forward: Array
    backward: Array


class Layer(NamedTuple):
    """One round of messages.

    Attributes:
        highest: the highest degree that it puts out: 3, or 0 in the last layer.
        radial: spline coefficients, by degree of the source, vector of its channels, knot and path.
        mix: from the sums of messages to the update.
        norm: 4 floats that weigh the squares of each degree, a constant to add, and from the second vector on
            each channel's factor.
        send, skip: from the gated features to the next layer's messages and to its update.
    """

    highest: Any
    knots: Any
    radial: Array
    mix: Linear
    norm: Array
    send: Linear
    skip: Linear


def aligned(vectors: int) -> np.ndarray:
    """An unset array in which no vector straddles two cache lines."""
    room = np.empty((vectors + 1) * WIDTH, np.float32)
    first = -room.__array_interface__["data"][0] // 4 % WIDTH
    return room[first : first + vectors * WIDTH]


def packed(arrays: list[np.ndarray]) -> np.ndarray:
    """Arrays end to end, aligned."""
    out = aligned(sum(array.size for array in arrays) // WIDTH)
    return np.concatenate([array.ravel() for array in arrays], out=out, casting="same_kind")


def linear(matrices: list[np.ndarray]) -> Linear:
    """`matrices` are (channels in, channels out) for each degree, padded to whole panels."""

    def panels(matrix: np.ndarray) -> np.ndarray:
        return matrix.reshape(len(matrix), matrix.shape[1] // (PANEL * WIDTH), PANEL * WIDTH).swapaxes(0, 1)

    return Linear(packed([panels(m) for m in matrices]), packed([panels(m.T) for m in matrices]))
