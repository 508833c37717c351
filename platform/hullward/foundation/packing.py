"""Weights as the kernels take them: padded to whole vectors, with splines for the radial networks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hullward.foundation.kernels.harmonics import DEGREES, paths
from hullward.foundation.kernels.layout import PANEL, Layer, Widths, linear, packed
from hullward.foundation.weights import Architecture, LayerWeights, Weights
from hullward.lanes import WIDTH

INTERVALS = 192
"""Of the splines, between no distance and the cutoff."""


class Shapes(NamedTuple):
    """The widths of a layer's features, in the order in which they arise."""

    sent: Widths
    summed: Widths
    update: Widths
    gated: Widths


class Packed(NamedTuple):
    """A whole network. The last layer sends each atom's energy, in the first channel of `READOUT`.

    Attributes:
        sent, update: (elements, channels) what enters the first layer, which depends on the element alone.
        offsets: (elements,) to add to the energy, in eV.
    """

    layers: list[Layer]
    shapes: list[Shapes]
    sent: np.ndarray
    update: np.ndarray
    offsets: np.ndarray


READOUT = Shapes((PANEL, 0, 0, 0), *[(0, 0, 0, 0)] * 3)


def pack(weights: Weights) -> Packed:
    architecture = weights.architecture
    nothing = [np.zeros((0, 0))] * (DEGREES - 1)
    # Each layer ends with the two maps that begin the next.
    sends = [_padded(layer.send) for layer in weights.layers]
    sends.append(_padded([architecture.scale * weights.readout, *nothing]))
    skips = [_padded_updates(layer, _padded(layer.skip, columns=False)) for layer in weights.layers]
    skips.append([np.zeros((len(sends[-1][0]), 0)), *nothing])
    layers, shapes = [], []
    for number, layer in enumerate(weights.layers):
        highest = DEGREES - 1 if any(product for *_, product in layer.paths) else 0
        mix = _padded_updates(layer, _mixing(layer, highest))
        radial = _radial_table(architecture, layer, highest)
        following = linear(sends[number + 1]), linear(skips[number + 1])
        layers.append(
            Layer(highest, INTERVALS + 3, radial, linear(mix), _norm(architecture, layer), *following)
        )
        sides = (sends[number], 0), (mix, 0), (mix, 1), (sends[number + 1], 0)
        shapes.append(Shapes(*(tuple(m.shape[axis] // WIDTH for m in maps) for maps, axis in sides)))
    sent, update = (maps[0][0].astype(np.float32) for maps in (sends, skips))
    return Packed(layers, shapes, sent, update, weights.atom_energies + architecture.shift)


def _pad(array: np.ndarray, axis: int) -> np.ndarray:
    more = list(array.shape)
    more[axis] = -array.shape[axis] % (PANEL * WIDTH)
    return np.concatenate([array, np.zeros(more)], axis) if more[axis] else array


def _padded(matrices: Sequence[np.ndarray], columns: bool = True) -> list[np.ndarray]:
    return [_pad(_pad(matrix, 1) if columns else matrix, 0) for matrix in matrices]


def _padded_updates(layer: LayerWeights, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Pads the last axes. An update's scalars end with the gates of each degree, padded like that one."""
    gates = [len(factors) for factors in layer.norm[1:]]
    parts = np.split(arrays[0], np.cumsum([len(layer.norm[0]) - sum(gates), *gates[:-1]]), axis=-1)
    return [
        np.concatenate([_pad(part, -1) for part in parts], -1),
        *(_pad(array, -1) for array in arrays[1:]),
    ]


def _by_path(layer: LayerWeights, rows: np.ndarray, highest: int) -> dict[tuple[int, int, int], np.ndarray]:
    """Splits rows, one per path and channel, over the kernels' paths. Those that the file lacks get zeros."""
    ends = np.cumsum([len(layer.send[source]) for source, *_ in layer.paths])
    given = dict(zip(layer.paths, np.split(rows, ends), strict=False))
    return {
        (source, *path): _pad(
            given.get((source, *path), np.zeros((len(layer.send[source]), rows.shape[1]))), 0
        )
        for source in range(DEGREES)
        for path in paths(source, highest)
    }


def _mixing(layer: LayerWeights, highest: int) -> list[np.ndarray]:
    widest = max(matrix.shape[1] for matrix in layer.mix)
    rows = np.vstack([np.pad(matrix, [(0, 0), (0, widest - matrix.shape[1])]) for matrix in layer.mix])
    parts = _by_path(layer, rows, highest)
    return [
        np.vstack([rows[:0], *(part for path, part in parts.items() if path[2] == degree)])[
            :, : matrix.shape[1]
        ]
        for degree, matrix in enumerate(layer.mix)
    ]


def _norm(architecture: Architecture, layer: LayerWeights) -> np.ndarray:
    head = np.zeros(WIDTH)
    if architecture.layer_norm:
        degrees = sum(len(factors) > 0 for factors in layer.norm)
        head[: DEGREES + 1] = *(1 / (degrees * (2 * np.arange(DEGREES) + 1) ** 2)), 1e-12
    else:
        head[DEGREES] = 1
    return packed([head, *_padded_updates(layer, layer.norm)])


def radial_weights(architecture: Architecture, layer: LayerWeights, distances: np.ndarray) -> np.ndarray:
    """(distances, paths × channels) from the radial network: Bessel functions that fade, then an MLP."""
    x, p = np.abs(distances)[:, None] / architecture.cutoff, architecture.radial_polynomial_p
    orders = np.arange(1, architecture.radial_basis_size + 1)
    fade = 1 - x**p * ((p + 1) * (p + 2) / 2 - p * (p + 2) * x + p * (p + 1) / 2 * x * x)
    values = 2 * np.pi * orders / architecture.cutoff**2 * np.sinc(orders * x) * fade * (x < 1)
    for matrix in layer.radial[:-1]:
        values = values @ matrix
        values *= (1 + np.tanh(values / 2)) / 2
    return values @ layer.radial[-1] / np.sqrt(architecture.avg_n_neighbors)


def _radial_table(architecture: Architecture, layer: LayerWeights, highest: int) -> np.ndarray:
    """Coefficients of the cubic B-splines through the radial weights. The last three make them end at 0."""
    size = INTERVALS
    values = radial_weights(architecture, layer, np.arange(-1, size - 1) * architecture.cutoff / INTERVALS)
    splines = (4 * np.eye(size) + np.eye(size, k=1) + np.eye(size, k=-1)) / 6
    splines[0, 4] += 1 / 6  # The weights are even in the distance.
    coefficients = np.vstack([np.linalg.inv(splines) @ values, np.zeros((3, values.shape[1]))])
    parts = _by_path(layer, coefficients.T, highest)
    tables = [
        np.stack([part for path, part in parts.items() if path[0] == degree]) for degree in range(DEGREES)
    ]
    return packed([t.reshape(len(t), -1, WIDTH, size + 3).transpose(1, 3, 0, 2) for t in tables if t.size])
