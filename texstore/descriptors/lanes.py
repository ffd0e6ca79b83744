"""Short vectors for kernels, where the compiler does not vectorise a loop well by itself.

They are LLVM's portable vectors, which it maps to whatever registers the CPU has. They take `+ - * &`,
`>>`, `min` and `max`, with lanes of the same type or with a number, and never widen by themselves.
A `count` of lanes must be a constant.
All here but `aligned_zeros` work only inside kernels, and check no bounds.
"""

# Numba passes its own types and LLVM's values, which mypy does not know.
# mypy: disable-error-code="no-untyped-def"

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 32  # a register of AVX2 holds this many bytes
FEW = 8  # and this many floats: a loop with several running sums has no registers for more
intrinsic: Any = extending.intrinsic(prefer_literal=True)
_INDEX = ir.IntType(32)


def aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    length = size * np.dtype(dtype).itemsize
    raw = np.zeros(length + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:length].view(dtype)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")

    @property
    def kind(self) -> str:
        """LLVM's prefix for float, signed or unsigned operations."""
        return "f" if isinstance(self.dtype, types.Float) else "s" if self.dtype.signed else "u"


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager, lanes: Lanes) -> None:
        number = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, lanes.count))


def _address(context, builder, array_type, array, start, pointee):
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), pointee.as_pointer())


def _call(builder, name: str, result, *values, **flags):
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values, **flags)


def _pick(builder, vector, places):
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(places))(list(places)))


@intrinsic
def load(_, array, start, count):
    """`count` numbers of a contiguous array, from its flat place `start`."""

    def generate(context, builder, signature, values):
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *values[:2], vector), align=1)

    return Lanes(array.dtype, count.literal_value)(array, types.intp, count), generate


@intrinsic
def store(_, array, start, lanes):
    """The reverse of `load`. It writes the lanes' bytes, whatever the array's type."""

    def generate(context, builder, signature, values):
        builder.store(values[2], _address(context, builder, array, *values[:2], values[2].type), align=1)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def prefetch(_, array, start):
    """Ask for `array[start]` to be cached. It is harmless past the end."""

    def generate(context, builder, signature, values):
        address = _address(context, builder, array, *values, ir.IntType(8))
        read, keep, data = map(_INDEX, (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.void(array, types.intp), generate


@intrinsic
def zeros(_, dtype, count):
    lanes = Lanes(dtype.instance_type, count.literal_value)
    return lanes(dtype, count), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def convert(_, lanes, dtype):
    """Any numbers as floats or, if they are not negative, integers as those of another width."""
    result = Lanes(dtype.instance_type, lanes.count)
    return result(lanes, dtype), lambda context, builder, _, values: _convert(
        context, builder, values[0], lanes, result
    )


def _convert(context, builder, value, given: Lanes, result: Lanes):
    is_narrower = result.dtype.bitwidth < given.dtype.bitwidth
    if result.kind == "f":
        names = {"f": "fptrunc" if is_narrower else "fpext", "s": "sitofp", "u": "uitofp"}
    else:
        names = dict.fromkeys("su", "trunc" if is_narrower else "zext")
    return getattr(builder, names[given.kind])(value, context.get_value_type(result))


@intrinsic
def unzip(_, lanes):
    """The even lanes and the odd ones: of bytes as int32, and of floats as float32."""
    half = Lanes(types.float32 if lanes.kind == "f" else types.int32, lanes.count // 2)

    def generate(context, builder, signature, values):
        if lanes.kind == "f":
            floats = _convert(context, builder, values[0], lanes, Lanes(types.float32, lanes.count))
            halves = [_pick(builder, floats, range(first, lanes.count, 2)) for first in (0, 1)]
        else:  # masks and shifts are quicker than moving lanes
            pairs = builder.bitcast(values[0], ir.VectorType(ir.IntType(16), half.count))
            words = builder.zext(pairs, context.get_value_type(half))
            halves = [builder.and_(words, words.type(255)), builder.lshr(words, words.type(8))]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(half, 2)(lanes), generate


@intrinsic
def look_up(_, table, keys, start, shift):
    """`table[keys[start : start + LANES] >> shift]`, for unsigned keys. It spares a write for each lane."""
    result, bits = Lanes(table.dtype, LANES), keys.dtype.bitwidth
    word = ir.IntType(max(bits, 32))  # reading short keys in pairs spares reads too

    def generate(context, builder, signature, values):
        words, found = _address(context, builder, keys, *values[1:3], word), []
        entries = context.make_array(table)(context, builder, values[0]).data
        for at in range(LANES * bits // word.width):
            some = builder.load(builder.gep(words, [_INDEX(at)]), align=1)
            for low in range(0, word.width, bits):
                key = builder.and_(builder.lshr(some, word(low + shift.literal_value)), word(2**bits - 1))
                found.append(builder.load(builder.gep(entries, [builder.zext(key, ir.IntType(64))])))
        vector = context.get_value_type(result)(None)
        for lane, entry in enumerate(found):
            vector = builder.insert_element(vector, entry, _INDEX(lane))
        return vector

    return result(table, keys, types.intp, shift), generate


@intrinsic
def total(_, lanes):
    def generate(context, builder, signature, values):
        number, floats = values[0].type.element, lanes.kind == "f"
        name = f"v{lanes.count}{'f' if floats else 'i'}{lanes.dtype.bitwidth}"
        if floats:
            return _call(builder, f"llvm.vector.reduce.fadd.{name}", number, number(0), *values)
        return _call(builder, f"llvm.vector.reduce.add.{name}", number, *values)

    return lanes.dtype(lanes), generate


@intrinsic
def largest(_, lanes):
    """Of integers."""
    name = f"llvm.vector.reduce.{lanes.kind}max.v{lanes.count}i{lanes.dtype.bitwidth}"
    return lanes.dtype(lanes), lambda context, builder, _, values: _call(
        builder, name, values[0].type.element, *values
    )


def _spread(context, builder, value, given, lanes: Lanes):
    """A number in every lane. Lanes stay as they are."""
    if isinstance(given, Lanes):
        return value
    empty, number = context.get_value_type(lanes)(None), context.cast(builder, value, given, lanes.dtype)
    return _pick(builder, builder.insert_element(empty, number, _INDEX(0)), [0] * lanes.count)


def _define(function, generate) -> None:
    """Let `function` take lanes, and lanes or a number: `generate(builder, kind, a, b)` gives the result."""

    @type_callable(function)
    def infer(_):
        return lambda a, b: a if isinstance(a, Lanes) and (a == b or isinstance(b, types.Number)) else None

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    def lower(context, builder, signature, values):
        lanes, other = signature.args
        return generate(builder, lanes.kind, values[0], _spread(context, builder, values[1], other, lanes))


def _instruction(whole: str, floating: str = ""):
    return lambda builder, kind, a, b: getattr(builder, floating if kind == "f" else whole)(a, b)


def _exceeds(builder, kind, a, b):
    compare = {"f": builder.fcmp_ordered, "s": builder.icmp_signed, "u": builder.icmp_unsigned}[kind]
    return compare(">", a, b)


for _function in operator.add, operator.iadd:
    _define(_function, _instruction("add", "fadd"))
_define(operator.sub, _instruction("sub", "fsub"))
_define(operator.mul, _instruction("mul", "fmul"))
_define(operator.and_, _instruction("and_"))
_define(operator.rshift, lambda builder, kind, a, b: (builder.ashr if kind == "s" else builder.lshr)(a, b))
_define(min, lambda builder, kind, a, b: builder.select(_exceeds(builder, kind, a, b), b, a))
_define(max, lambda builder, kind, a, b: builder.select(_exceeds(builder, kind, a, b), a, b))
