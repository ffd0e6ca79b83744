"""Vectors of 32 numbers for kernels, where a loop is too short for the compiler to vectorise well.

They are LLVM's portable vectors, which it maps to whatever registers the CPU has. They take `+ - * &`,
`>>`, `min` and `max`, with lanes of the same type or with a number, and never widen by themselves.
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

LANES = 32
intrinsic: Any = extending.intrinsic  # its hints describe the definitions below, not calls of them


def aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    length = size * np.dtype(dtype).itemsize
    raw = np.zeros(length + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:length].view(dtype)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")

    @property
    def kind(self) -> str:
        """LLVM's prefix for float, signed or unsigned operations."""
        return "f" if isinstance(self.dtype, types.Float) else "s" if self.dtype.signed else "u"


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def _address(context, builder, array_type, array, start, pointee):
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [start]), pointee.as_pointer())


def _call(builder, name: str, result, *values, **flags):
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values, **flags)


@intrinsic
def load(_, array, start):
    """`array[start : start + LANES]` of a contiguous array."""

    def generate(context, builder, signature, values):
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *values, vector), align=1)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_, array, start, lanes):
    """`array[start : start + LANES] = lanes`, which may be one number."""

    def generate(context, builder, signature, values):
        vector = _spread(context, builder, values[2], lanes, Lanes(array.dtype))
        builder.store(vector, _address(context, builder, array, *values[:2], vector.type), align=1)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def prefetch(_, array, start):
    """Ask for `array[start]` to be cached. It is harmless past the end."""

    def generate(context, builder, signature, values):
        address = _address(context, builder, array, *values, ir.IntType(8))
        read, keep, data = map(ir.IntType(32), (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.void(array, types.intp), generate


@intrinsic
def zeros(_, dtype):
    lanes = Lanes(dtype.instance_type)
    return lanes(dtype), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def convert(_, lanes, dtype):
    """The same values as floats or, if not negative, as wider integers."""
    result = Lanes(dtype.instance_type)

    def generate(context, builder, signature, values):
        to_float = {"f": builder.fpext, "s": builder.sitofp, "u": builder.uitofp}
        operation = to_float[lanes.kind] if result.kind == "f" else builder.zext
        return operation(values[0], context.get_value_type(result))

    return result(lanes, dtype), generate


@intrinsic
def total(_, lanes):
    def generate(context, builder, signature, values):
        number, name = values[0].type.element, f"v{LANES}{'fi'[lanes.kind != 'f']}{lanes.dtype.bitwidth}"
        if lanes.kind == "f":
            return _call(builder, f"llvm.vector.reduce.fadd.{name}", number, number(0), *values)
        return _call(builder, f"llvm.vector.reduce.add.{name}", number, *values)

    return lanes.dtype(lanes), generate


@intrinsic
def largest(_, lanes):
    """Of integers."""
    name = f"llvm.vector.reduce.{lanes.kind}max.v{LANES}i{lanes.dtype.bitwidth}"
    return lanes.dtype(lanes), lambda context, builder, _, values: _call(
        builder, name, values[0].type.element, *values
    )


def _spread(context, builder, value, given, lanes: Lanes):
    """A number in every lane. Lanes stay as they are."""
    if isinstance(given, Lanes):
        return value
    empty, number = context.get_value_type(lanes)(None), context.cast(builder, value, given, lanes.dtype)
    first = builder.insert_element(empty, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))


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


def _choice(comparison: str):
    def generate(builder, kind, a, b):
        compare = {"f": builder.fcmp_ordered, "s": builder.icmp_signed, "u": builder.icmp_unsigned}[kind]
        return builder.select(compare(comparison, a, b), a, b)

    return generate


for _function in operator.add, operator.iadd:
    _define(_function, _instruction("add", "fadd"))
_define(operator.sub, _instruction("sub", "fsub"))
_define(operator.mul, _instruction("mul", "fmul"))
_define(operator.and_, _instruction("and_"))
_define(operator.rshift, lambda builder, kind, a, b: (builder.ashr if kind == "s" else builder.lshr)(a, b))
_define(min, _choice("<"))
_define(max, _choice(">"))
