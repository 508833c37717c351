"""Loops that are written out at compile time, on vectors of 16 single-precision channels.

A tensor product is a few thousand multiplications whose pattern is fixed. A function under `@unrolled` runs
once, while numba compiles its caller. Its Python loops and tables then vanish, and only its arithmetic on
`Value`s and its loops over `code.range` remain, as LLVM instructions. Sums stay in registers that way, and
numba need not infer a type for each line, which would take minutes.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hullward.lanes import WIDTH

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_SHUFFLE = ir.VectorType(_INT32, WIDTH)

Array = Any
"""A NumPy array in a kernel, which unrolled code sees as `Memory`."""


class Value:
    """An integer or a vector that exists at run time. Python's numbers mix with both."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _like(self, other: "Value | float") -> Any:
        if isinstance(other, Value):
            return other.value
        return _INT64(other) if self.value.type == _INT64 else _VECTOR([float(other)] * WIDTH)

    def _apply(self, instruction: str, other: "Value | float") -> "Value":
        if self.value.type == _INT64:
            return Value(self.builder, getattr(self.builder, instruction)(self.value, self._like(other)))
        emit = getattr(self.builder, f"f{instruction}")
        return Value(self.builder, emit(self.value, self._like(other), flags=("contract", "nsz")))

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Value":
        return Value(self.builder, self._like(other)) - self

    def __rtruediv__(self, other: float) -> "Value":
        return Value(self.builder, self._like(other))._apply("div", self)

    def sqrt(self) -> "Value":
        signature = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.sqrt.v{WIDTH}f32")
        return Value(self.builder, self.builder.call(root, [self.value]))

    def clip(self, limit: float) -> "Value":
        """The vector within ±`limit`. NaN stays NaN."""
        value = self.value
        for comparison, bound in (">", self._like(limit)), ("<", self._like(-limit)):
            value = self.builder.select(self.builder.fcmp_ordered(comparison, value, bound), bound, value)
        return Value(self.builder, value)

    def pick(self, other: "Value", lanes: Sequence[int]) -> "Value":
        """The given lanes of this vector and the other, laid end to end."""
        return Value(
            self.builder, self.builder.shuffle_vector(self.value, other.value, _SHUFFLE(list(lanes)))
        )

    def total(self) -> "Value":
        """The sum over the lanes, in every lane."""
        for distance in 8, 4, 2, 1:
            self += self.pick(self, [lane ^ distance for lane in range(WIDTH)])
        return self


def added(values: Iterable[Value]) -> Value:
    return reduce(Value.__add__, values)


def totals(vectors: Sequence[Value]) -> Value:
    """One vector whose lane k is the sum over the lanes of the k-th of 16 vectors."""
    while len(vectors) > 1:
        # Each round folds two vectors into one that has half as many lanes for each sum.
        half = len(vectors) // 2
        low = [lane + (WIDTH - half if lane & half else 0) for lane in range(WIDTH)]
        high = [lane + half for lane in low]
        vectors = [
            a.pick(b, low) + a.pick(b, high) for a, b in zip(vectors[:half], vectors[half:], strict=True)
        ]
    return vectors[0]


class Memory:
    """A flat array. One of floats is indexed by whole vectors, and one of integers by single numbers."""

    def __init__(self, builder: Any, pointer: Any) -> None:
        self.builder, self.pointer = builder, pointer

    def _address(self, index: Value | int, item: Any = None) -> Any:
        item = item or (_INT64 if self.pointer.type == _INT64.as_pointer() else _VECTOR)
        offset = index.value if isinstance(index, Value) else _INT64(index)
        return self.builder.gep(self.builder.bitcast(self.pointer, item.as_pointer()), [offset])

    def __getitem__(self, index: Value | int) -> Value:
        return Value(self.builder, self.builder.load(self._address(index), align=4))

    def __setitem__(self, index: Value | int, vector: Value | float) -> None:
        value = vector.value if isinstance(vector, Value) else _VECTOR([float(vector)] * WIDTH)
        self.builder.store(value, self._address(index), align=4)

    def after(self, index: Value | int) -> "Memory":
        """The array from this index on."""
        return Memory(self.builder, self._address(index))

    def scalar(self, index: Value | int) -> Value:
        """The single float at this place, in every lane."""
        number = self.builder.load(self._address(index, ir.FloatType()))
        first = Value(self.builder, self.builder.insert_element(_VECTOR(ir.Undefined), number, _INT32(0)))
        return first.pick(first, [0] * WIDTH)


class Code:
    """The function that is being written."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def range(self, start: Value, stop: Value | None = None) -> Iterator[Value]:
        """A loop at run time. Its body is written once; only `sums` and arrays carry values out of it."""
        low, high = (_INT64(0), start.value) if stop is None else (start.value, stop.value)
        with cgutils.for_range_slice(self.builder, low, high, _INT64(1)) as (index, _):
            yield Value(self.builder, index)

    def when(self, value: Value, comparison: str, constant: int) -> Any:
        """A block that runs only if the comparison holds."""
        return self.builder.if_then(self.builder.icmp_signed(comparison, value.value, _INT64(constant)))

    def sums(self, count: int) -> Memory:
        """Vectors that start at zero here. They live in registers if only Python's integers index them."""
        sums = Memory(self.builder, cgutils.alloca_once(self.builder, _VECTOR, size=count))
        for index in range(count):
            sums[index] = 0.0
        return sums


def unrolled(write: Callable[..., None]) -> Any:
    """Makes `write(code, *arguments)` a function that kernels can call, without the first argument.

    Arrays arrive as `Memory`, integers as `Value`, and tuples, named or not, as tuples of these.
    """

    def typing(context: Any, *kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def wrap(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return Memory(builder, context.make_array(kind)(context, builder, value).data)
                if hasattr(kind, "types"):
                    items = tuple(map(wrap, kind.types, cgutils.unpack_tuple(builder, value)))
                    return kind.instance_class(*items) if hasattr(kind, "instance_class") else items
                return Value(builder, context.cast(builder, value, kind, types.int64))

            write(Code(builder), *map(wrap, signature.args, values))

        return types.none(*kinds), generate

    typing.__name__, typing.__signature__ = write.__name__, inspect.signature(write)  # type: ignore[attr-defined]
    return intrinsic(typing)
