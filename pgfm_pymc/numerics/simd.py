"""A numba type for eight floats in SIMD lanes, in single or double precision.

The rank is small and known only at run time, so LLVM's loop vectorizer does little for it. LLVM lowers explicit
vectors to the instructions that the processor has. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

LANES = 8
_INT32 = ir.IntType(32)
_LLVM_FLOATS = {types.float32: ir.FloatType(), types.float64: ir.DoubleType()}


@register_jitable
def get_padded_rank(rank: int) -> int:
    """Return the smallest multiple of `LANES` that is at least `rank`."""
    return -(-rank // LANES) * LANES


class _VectorType(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")

    @property
    def llvm_type(self) -> ir.VectorType:
        return ir.VectorType(_LLVM_FLOATS[self.dtype], LANES)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.llvm_type)


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, arguments[0])
    index = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _VectorType(array_type.dtype).llvm_type.as_pointer())


def _shuffle_lanes(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, LANES), order))


def _cast_to_vector(context: Any, builder: Any, value: Any, source: Any, target: _VectorType) -> Any:
    if source == target:
        return value
    if isinstance(source, _VectorType):
        convert = builder.fpext if target.dtype == types.float64 else builder.fptrunc
        return convert(value, target.llvm_type)
    scalar = context.cast(builder, value, source, target.dtype)
    vector = builder.insert_element(target.llvm_type(None), scalar, _INT32(0))
    return _shuffle_lanes(builder, vector, [0] * LANES)


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return matrix[row, column : column + 8] of a C-ordered matrix."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=4)

    return _VectorType(matrix.dtype)(matrix, row, column), generate_code


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Set matrix[row, column : column + 8] to a vector or a scalar, in the precision of `matrix`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _cast_to_vector(context, builder, arguments[3], value, _VectorType(matrix.dtype))
        builder.store(vector, _get_pointer(context, builder, signature, arguments), align=4)

    return types.void(matrix, row, column, value), generate_code


@intrinsic
def prefetch(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Prefetch the cache line of matrix[row, column]."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_get_pointer(context, builder, signature, arguments), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(matrix, row, column), generate_code


@intrinsic
def create_zeros(typing_context: Any, array: Any) -> Any:
    """Return a vector of zeros in the precision of `array`."""
    vector_type = _VectorType(array.dtype)
    return vector_type(array), lambda *_: vector_type.llvm_type(None)


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        for distance in (4, 2, 1):
            value = builder.fadd(value, _shuffle_lanes(builder, value, [i ^ distance for i in range(LANES)]))
        return builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), generate_code


@intrinsic
def _compute_sqrt(typing_context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(vector.llvm_type, [vector.llvm_type])
        name = f"llvm.sqrt.v{LANES}f{vector.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)

    return vector(vector), generate_code


@overload(np.sqrt)
def _overload_sqrt(vector: Any) -> Any:
    def call_intrinsic(vector: Any) -> Any:
        return _compute_sqrt(vector)

    return call_intrinsic if isinstance(vector, _VectorType) else None


def _define_binary_operation(build: Callable[..., Any], *functions: Callable[..., Any]) -> None:
    """Overload `functions`. A scalar takes the vector's precision, and two vectors take the higher one."""

    @intrinsic
    def apply_operation(typing_context: Any, left: Any, right: Any) -> Any:
        vectors = [operand for operand in (left, right) if isinstance(operand, _VectorType)]
        result = max(vectors, key=lambda vector: vector.dtype.bitwidth)

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(arguments, signature.args)
            return build(builder, *(_cast_to_vector(context, builder, *pair, result) for pair in pairs))

        return result(left, right), generate_code

    def call_intrinsic(left: Any, right: Any) -> Any:
        return apply_operation(left, right)

    def select_implementation(left: Any, right: Any) -> Any:
        has_vector = isinstance(left, _VectorType) or isinstance(right, _VectorType)
        return call_intrinsic if has_vector else None

    for function in functions:
        overload(function)(select_implementation)


def _get_instruction(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(
        left, right, flags=["contract", "reassoc", "nsz"]
    )


def _build_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), right, left)


_define_binary_operation(_get_instruction("fadd"), operator.add, operator.iadd)
_define_binary_operation(_get_instruction("fsub"), operator.sub, operator.isub)
_define_binary_operation(_get_instruction("fmul"), operator.mul)
_define_binary_operation(_get_instruction("fdiv"), operator.truediv)
_define_binary_operation(_build_maximum, max)
