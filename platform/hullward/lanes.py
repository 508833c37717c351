"""A SIMD vector of 16 doubles for numba kernels, and the decorator that compiles them.

numba's auto-vectoriser keeps no running sum of a short array in registers, and gives up without notice. With
an explicit type a kernel reads like scalar code, and LLVM maps it onto whatever the processor has.
Arrays that hold such vectors are C-contiguous with a last axis of `WIDTH`, and are addressed by flat row.
"""

import hashlib
import operator
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 16

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INT32 = ir.IntType(32)

# Fused multiply-adds only: the other fast-math flags would hide the NaNs that callers test for.
# Kernels allocate nothing, so they can go without numba's runtime and its atomic reference counts.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}


@cache
def _stamp(folder: Path) -> str:
    """numba renews a cached function only if its own file has changed, but kernels take code and types from
    this module, from the neighbour lists, and from each other within a folder called `kernels`."""
    shared = [Path(__file__), Path(__file__).parent / "crystals/neighbours.py"]
    shared += sorted(folder.glob("*.py")) if folder.name == "kernels" else []
    return hashlib.sha256(b"".join(file.read_bytes() for file in shared)).hexdigest()[:12]


def _compiler(**options: Any) -> Callable[[Callable], Any]:
    def decorate(function: Callable) -> Any:
        # The name of the function is that of its files in the cache.
        function.__qualname__ += f"_{_stamp(Path(function.__code__.co_filename).parent)}"
        return numba.njit(cache=True, **options, **_OPTIONS)(function)

    return decorate


kernel = _compiler(nogil=True)
"""Compiles a function that Python calls. It is cached beside the package or else in the user's cache."""
routine = _compiler(no_cpython_wrapper=True)
"""Compiles a function that only kernels call, and so needs no Python wrapper."""
# Callers do not pass the first argument, which a type checker cannot know.
_intrinsic: Callable[[Callable], Any] = numba.extending.intrinsic


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Lanes) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _lanes:
        return value
    scalar = context.cast(builder, value, numba_type, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, WIDTH)(None))


def _define_operator(function: Callable, instruction: str) -> None:
    @type_callable(function)
    def typing(context: Any) -> Callable:
        return lambda a, b: _lanes if _lanes in (a, b) else None

    @lower_builtin(function, _Lanes, _Lanes)
    @lower_builtin(function, _Lanes, types.Number)
    @lower_builtin(function, types.Number, _Lanes)
    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (_as_vector(context, builder, *pair) for pair in zip(args, signature.args, strict=True))
        return getattr(builder, instruction)(a, b, flags=("contract",))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def _row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [row])


@_intrinsic
def splat(typing: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _lanes(types.float64), lambda context, builder, _, args: _as_vector(
        context, builder, args[0], types.float64
    )


@_intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_pointer(context, builder, signature, args), align=8)

    return _lanes(array, types.unliteral(row)), generate


@_intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_pointer(context, builder, signature, args), align=8)

    return types.none(array, types.unliteral(row), _lanes), generate


@_intrinsic
def gather(typing: Any, table: Any, offsets: Any, row: Any, shift: Any) -> Any:
    """`table.flat[offsets[row, lane] + shift]` in each lane. `offsets` is int64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source, index = (
            context.make_array(signature.args[i])(context, builder, args[i]).data for i in (0, 1)
        )
        source = builder.gep(source, [args[3]])
        index = builder.gep(index, [builder.mul(args[2], args[2].type(WIDTH))])
        result = _VECTOR(ir.Undefined)
        for lane in map(_INT32, range(WIDTH)):
            value = builder.load(builder.gep(source, [builder.load(builder.gep(index, [lane]))]))
            result = builder.insert_element(result, value, lane)
        return result

    return _lanes(table, offsets, types.intp, types.intp), generate


def _call(builder: Any, name: str, result: Any, args: list, flags: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f64")
    return builder.call(function, args, fastmath=flags)


@_intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return _lanes(_lanes), lambda context, builder, _, args: _call(builder, "sqrt", _VECTOR, [args[0]])


@_intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.DoubleType()(-0.0)
        return _call(builder, "vector.reduce.fadd", zero.type, [zero, args[0]], ("reassoc",))

    return types.float64(_lanes), generate
