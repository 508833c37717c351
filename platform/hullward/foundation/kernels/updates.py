"""What happens within one atom: linear maps, rotations, the layer norm and the gate, and their gradients."""

from collections.abc import Iterator

from hullward.foundation.kernels.harmonics import DEGREES, HARMONICS
from hullward.foundation.kernels.layout import PANEL, Features
from hullward.foundation.kernels.unrolling import Code, Memory, Value, added, unrolled
from hullward.lanes import WIDTH, routine

_TILE = 8  # rows
_SILU_SCALE = 1.6765648  # with which e3nn gives x·σ(x) a mean square of one
_HALVINGS = 7


@unrolled
def _tile(
    code: Code, rows: Value, source: Memory, at: Value, depth: Value, matrix: Memory, panel: Value,
    target: Memory, to: Value, width: Value, add: Value,
) -> None:  # fmt: skip
    source, matrix, target = source.after(at), matrix.after(panel), target.after(to)
    for size in range(1, _TILE + 1):
        with code.when(rows, "==", size):
            cells = [(row, column) for row in range(size) for column in range(PANEL)]
            sums = code.sums(len(cells))
            with code.when(add, "!=", 0):
                for k, (row, column) in enumerate(cells):
                    sums[k] = target[width * row + column]
            for inner in code.range(depth * WIDTH):
                for k, (row, column) in enumerate(cells):
                    sums[k] += source.after(depth * row).scalar(inner) * matrix[inner * PANEL + column]
            for k, (row, column) in enumerate(cells):
                target[width * row + column] = sums[k]


@routine
def multiply(
    source: Features, first: int, matrices: Memory, target: Features, to: int, count: int, add: bool
) -> None:
    """Maps `count` atoms of `source`, from `first` on, onto or into those of `target` from `to` on."""
    at = panel = out = 0
    for degree in range(DEGREES):
        size, depth, width = 2 * degree + 1, source.widths[degree], target.widths[degree]
        rows = count * size
        tiles = (rows + _TILE - 1) // _TILE
        for column in range(0, width, PANEL):
            for tile in range(tiles):
                low, high = rows * tile // tiles, rows * (tile + 1) // tiles
                _tile(
                    high - low, source.values, at + (first * size + low) * depth, depth, matrices, panel,
                    target.values, out + (to * size + low) * width + column, width, add,
                )  # fmt: skip
            panel += depth * WIDTH * PANEL
        at, out = at + source.atoms * size * depth, out + target.atoms * size * width


@unrolled
def rotate(
    code: Code, matrices: Memory, index: Value, source: Features, atom: Value, target: Features, to: Value
) -> None:
    """Applies one of the (16, 16) `matrices` to an atom's features. Source and target may be the same."""
    matrix = matrices.after(index * (HARMONICS**2 // WIDTH))
    for degree, width, block in _blocks(code, source):
        own = range(degree**2, (degree + 1) ** 2)
        rows = [source.rows(degree, atom)[width * row + block] for row in range(len(own))]
        for row, a in enumerate(own):
            turned = added(
                matrix.scalar(a * HARMONICS + b) * value for b, value in zip(own, rows, strict=True)
            )
            target.rows(degree, to)[width * row + block] = turned


@unrolled
def add_atom(code: Code, source: Features, atom: Value, target: Features, to: Value) -> None:
    for degree, width in enumerate(source.widths):
        for index in code.range(width * (2 * degree + 1)):
            target.rows(degree, to)[index] += source.rows(degree, atom)[index]


def _blocks(code: Code, features: Features) -> Iterator[tuple[int, Value, Value]]:
    for degree, width in enumerate(features.widths):
        yield from ((degree, width, block) for block in code.range(width))


def _sigmoid(x: Value) -> Value:
    """From eᵗ − 1 at a small fraction of −x, which is then doubled back."""
    t = x.clip(24.0) * -(0.5**_HALVINGS)
    grown = t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(_HALVINGS):
        grown *= grown + 2
    return 1 / (grown + 2)


class _Gate:
    """An atom's update, normalised. Its scalars are those that go on, and then a gate per further channel."""

    def __init__(self, code: Code, norm: Memory, update: Features, atom: Value, gated: Features) -> None:
        self.code, self.norm, self.update, self.atom, self.widths = code, norm, update, atom, gated.widths
        squares = code.sums(1)
        for degree, width, block in _blocks(code, update):
            rows = [update.rows(degree, atom)[width * row + block] for row in range(2 * degree + 1)]
            squares[0] += norm.scalar(degree) * added(row * row for row in rows)
        self.scale = 1 / (squares[0].total() + norm.scalar(DEGREES)).sqrt()

    def factor(self, degree: int, block: Value) -> Value:
        return self.scale * self.norm[block + sum(self.update.widths[:degree]) + 1]

    def activated(self, degree: int, block: Value) -> tuple[Value, Value, Value]:
        """The scalar that belongs to these channels: its place, its activation and the slope of that."""
        place = block + sum(self.widths[:degree])
        factor = self.factor(0, place)
        x = factor * self.update.rows(0, self.atom)[place]
        sigmoid = _sigmoid(x)
        return place, _SILU_SCALE * x * sigmoid, _SILU_SCALE * sigmoid * (1 + x * (1 - sigmoid)) * factor


@unrolled
def gate(code: Code, norm: Memory, update: Features, atom: Value, gated: Features, to: Value) -> None:
    normed = _Gate(code, norm, update, atom, gated)
    for degree, width, block in _blocks(code, gated):
        activation, target = normed.activated(degree, block)[1], gated.rows(degree, to)
        if degree == 0:
            target[block] = activation
            continue
        factor = activation * normed.factor(degree, block)
        for row in range(2 * degree + 1):
            target[width * row + block] = factor * update.rows(degree, atom)[width * row + block]


@unrolled
def gate_back(
    code: Code,
    norm: Memory,
    update: Features,
    atom: Value,
    by_gated: Features,
    at: Value,
    by_update: Features,
) -> None:
    """Writes the gradient by an atom's update. `by_gated` holds that atom in place `at`."""
    normed, by_scale = _Gate(code, norm, update, atom, by_gated), code.sums(1)
    for degree, width, block in _blocks(code, by_gated):
        place, activation, slope = normed.activated(degree, block)
        by_activation = by_gated.rows(0, at)[block]
        if degree:
            factor, overlaps = normed.factor(degree, block), []
            for row in range(2 * degree + 1):
                gradient = factor * by_gated.rows(degree, at)[width * row + block]
                overlaps.append(gradient * update.rows(degree, atom)[width * row + block])
                by_update.rows(degree, atom)[width * row + block] = activation * gradient
            by_activation = added(overlaps)
            by_scale[0] += activation * by_activation
        by_update.rows(0, atom)[place] = slope * by_activation
        by_scale[0] += slope * by_activation * update.rows(0, atom)[place]
    shrink = by_scale[0].total() * normed.scale * normed.scale
    for degree, width in enumerate(update.widths):
        for index in code.range(width * (2 * degree + 1)):
            by_update.rows(degree, atom)[index] -= (
                shrink * norm.scalar(degree) * update.rows(degree, atom)[index]
            )
