"""Explicit vectors for numba, so that a whole step of a kernel stays in registers.

A ``Vector`` takes the arithmetic, bitwise and comparison operators, with another vector or a
scalar. LLVM cuts it into whatever registers the CPU has. Nothing here checks bounds.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from cuexplain.kernels.jit import jit

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Rows that a step handles at once. The sweep keeps six such vectors live: 24 of AVX-512's
# 32 registers, or 12 of AVX2's 16.
BLOCK = 32 if "+avx512f" in _FEATURES else 8

_ALIGNMENT = 64
_I32 = ir.IntType(32)

# For kernels that allocate nothing: without reference counts, helpers inline to plain loops.
kernel = jit(_nrt=False, fastmath={"contract"})
inlined = jit(
    _nrt=False,
    fastmath={"contract"},
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line; a vector that straddles two costs twice as much."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.__array_interface__["data"][0] % _ALIGNMENT
    return np.ndarray(shape, dtype, memory, start)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.count))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, kind, vector.dtype), _I32(0))
    return builder.shuffle_vector(
        first, blank, ir.Constant(ir.VectorType(_I32, vector.count), None)
    )


def _address(context: Any, builder: Any, kinds: Any, values: Any, vector: Vector) -> Any:
    data = context.make_array(kinds[0])(context, builder, values[0]).data
    lane = builder.gep(data, [context.cast(builder, values[1], kinds[1], types.intp)])
    return builder.bitcast(lane, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, count: Any) -> Any:
    """``count`` items of a contiguous array of any shape, from a flat ``offset``."""
    vector = Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature.args, values, vector), align=1)

    return vector(array, offset, count), generate


@intrinsic
def item(typing: Any, array: Any, offset: Any) -> Any:
    """One item of a contiguous array of any shape, at a flat ``offset``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(
            builder.gep(data, [context.cast(builder, values[1], offset, types.intp)])
        )

    return array.dtype(array, offset), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], _address(context, builder, signature.args, values, vector), align=1
        )

    return (types.none(array, offset, vector), generate) if vector.dtype == array.dtype else None


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for the cache line at a flat ``offset``, which may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature.args, values, Vector(types.uint8, 1))
        pointer = builder.bitcast(address, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])  # data to read, into L2

    return types.none(array, offset), generate


@intrinsic(prefer_literal=True)
def splat(typing: Any, like: Any, value: Any, count: Any) -> Any:
    """``count`` copies of ``value``, with the dtype of the array or vector ``like``."""
    vector = Vector(like.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _broadcast(context, builder, values[1], signature.args[1], vector)

    return vector(like, value, count), generate


@intrinsic
def widen(typing: Any, vector: Any) -> Any:
    """A vector of floats as float64, or of unsigned integers as uint32."""
    is_float = isinstance(vector.dtype, types.Float)
    wide = Vector(types.float64 if is_float else types.uint32, vector.count)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        extend = builder.fpext if is_float else builder.zext
        return values[0] if vector == wide else extend(values[0], context.get_value_type(wide))

    return wide(vector), generate


@intrinsic
def select(typing: Any, bits: Any, chosen: Any, other: Any) -> Any:
    """Lane ``i`` of ``chosen`` if bit ``i`` of an integer is set, else that of ``other``."""
    vector = chosen if isinstance(chosen, Vector) else other

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        narrow = ir.IntType(vector.count)
        mask = builder.bitcast(
            builder.trunc(values[0], narrow), ir.VectorType(ir.IntType(1), vector.count)
        )
        sides = zip(values[1:], signature.args[1:], strict=True)
        return builder.select(
            mask, *(_broadcast(context, builder, *side, vector) for side in sides)
        )

    return vector(bits, chosen, other), generate


@intrinsic
def where_greater(typing: Any, vector: Any, limit: Any, value: Any) -> Any:
    """``value`` in the lanes that exceed ``limit`` as signed integers, and 0 in the others."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sides = zip(values, signature.args, strict=True)
        lanes, limits, chosen = (_broadcast(context, builder, *side, vector) for side in sides)
        is_greater = builder.icmp_signed(">", lanes, limits)
        return builder.select(is_greater, chosen, ir.Constant(chosen.type, None))

    return vector(vector, limit, value), generate


@intrinsic
def gather(typing: Any, array: Any, start: Any, offsets: Any) -> Any:
    """``array[start + offsets]``, for offsets below 2**31."""
    vector = Vector(array.dtype, offsets.count)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        base = builder.gep(data, [context.cast(builder, values[1], signature.args[1], types.intp)])
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for lane in map(_I32, range(vector.count)):
            item = builder.load(builder.gep(base, [builder.extract_element(values[2], lane)]))
            result = builder.insert_element(result, item, lane)
        return result

    return vector(array, start, offsets), generate


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes of a float vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value, count = values[0], vector.count
        while count > 1:
            count //= 2
            halves = (list(range(count)), list(range(count, 2 * count)))
            picks = (ir.Constant(ir.VectorType(_I32, count), half) for half in halves)
            value = builder.fadd(*(builder.shuffle_vector(value, value, pick) for pick in picks))
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), generate


@intrinsic
def transpose(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four vectors of an even length as a tuple of their columns, each a vector of four."""
    columns = types.UniTuple(Vector(a.dtype, 4), a.count)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def pick(vectors: Any, lanes: list[int]) -> Any:
            indices = ir.Constant(ir.VectorType(_I32, len(lanes)), lanes)
            return builder.shuffle_vector(*vectors, indices)

        # Shuffles within 128 bits, then of whole 128 bits: each is one instruction anywhere.
        n, found = a.count, []
        pairs = [lane + side for lane in range(0, n, 2) for side in (0, n)]
        zipped = [
            [pick(rows, [lane + odd for lane in pairs]) for rows in (values[:2], values[2:])]
            for odd in range(2)
        ]
        for lane in range(0, n, 2):
            found += [pick(halves, [lane, lane + 1, n + lane, n + lane + 1]) for halves in zipped]
        return context.make_tuple(builder, columns, found)

    return columns(a, b, c, d), generate


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.cast(builder, builder.ctpop(values[0]), word, types.intp)

    return types.intp(word), generate


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.cast(builder, builder.cttz(values[0], cgutils.true_bit), word, types.intp)

    return types.intp(word), generate


def _define(operators: tuple[Any, ...], emit: Callable[..., Any], gives_bits: bool = False) -> None:
    """Teach numba an operator directly: an ``overload`` would compile a function for each use."""

    def infer(typing: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            vectors = {side for side in (left, right) if isinstance(side, Vector)}
            if len(vectors) == 1:
                return types.int64 if gives_bits else vectors.pop()
            return None

        return result

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(side for side in signature.args if isinstance(side, Vector))
        sides = zip(values, signature.args, strict=True)
        operands = [_broadcast(context, builder, *side, vector) for side in sides]
        result = emit(builder, isinstance(vector.dtype, types.Float), *operands)
        if gives_bits:
            return builder.zext(builder.bitcast(result, ir.IntType(vector.count)), ir.IntType(64))
        return result

    for each in operators:
        type_callable(each)(infer)
        for sides in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(each, *sides)(generate)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        if is_float:
            return getattr(builder, f"f{name}")(left, right, flags=("contract",))
        return getattr(builder, name)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
        return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(symbol, left, right)

    return emit


_define((operator.add, operator.iadd), _arithmetic("add"))
_define((operator.sub, operator.isub), _arithmetic("sub"))
_define((operator.mul, operator.imul), _arithmetic("mul"))
_define((operator.truediv,), _arithmetic("div"))
_define((operator.and_,), _arithmetic("and_"))
_define((operator.or_,), _arithmetic("or_"))
_define((operator.xor,), _arithmetic("xor"))
_define((operator.rshift,), _arithmetic("lshr"))
# A comparison gives an integer with one bit for each lane. Integers compare as unsigned.
_define((operator.le,), _comparison("<="), gives_bits=True)
_define((operator.eq,), _comparison("=="), gives_bits=True)


@inlined
def add_to(array: np.ndarray, offset: int, vector: Any) -> None:
    """Add a block of floats to a float64 array."""
    store(array, offset, load(array, offset, BLOCK) + widen(vector))
