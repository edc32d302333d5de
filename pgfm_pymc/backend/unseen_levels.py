"""A PyTensor op that gives unseen levels coefficients from their group's prior.

The model cannot have a random variable for them: PyMC would sample it during training, when it is empty. Instead
the noise is a hash of the level's key and of the posterior draw, as in `predict`.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable

from pgfm_pymc.numerics.splitmix import hash_integer, hash_to_normal

UNSEEN_LEVELS_MESSAGE = (
    "The rows that were set with fm_data have levels that the model has no variables for, so they can be "
    "predicted but not fitted. Declare a new model on those rows, or use fold_in."
)
KERNEL_VERSION = 2  # part of PyTensor's cache key: increment it when `_append_levels` or its hash changes


def _append_levels(
    values: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    group_index: np.ndarray,
    keys: np.ndarray,
    w0: np.ndarray,
    first_stream: np.ndarray,
) -> np.ndarray:
    """Append a N(mean, precision) block to `values` (output, feature, size) for each of `keys`.

    The bits of `w0` (output,) identify the posterior draw. Streams from `first_stream` on are used.
    """
    output_count, feature_count, size = values.shape
    result = np.empty((output_count, feature_count + len(keys), size))
    for output in range(output_count):
        for feature in range(feature_count):
            for column in range(size):
                result[output, feature, column] = values[output, feature, column]
        draw_bits = np.float64(w0[output]).view(np.uint64)
        for level, group in enumerate(group_index):
            seed = hash_integer(hash_integer(keys[level]) + draw_bits)
            for column in range(size):
                stream = np.uint64((first_stream.item() + column) * output_count + output)
                noise = hash_to_normal(seed + stream)
                deviation = noise / np.sqrt(precision[output, group, column])
                result[output, feature_count + level, column] = mean[output, group, column] + deviation
    return result


class AppendUnseenLevels(Op):
    """Applies `_append_levels`. Its gradient raises ValueError if there are unseen levels, which stops NUTS."""

    __props__ = ()

    def make_node(self, *inputs: Variable) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        output_count, _, size = tensors[0].type.shape
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=(output_count, None, size))])

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[np.ndarray]]) -> None:
        with np.errstate(over="ignore"):  # the hash wraps around
            output_storage[0][0] = _append_levels(*inputs)

    def infer_shape(
        self, node: Apply, input_shapes: list[tuple[TensorVariable, ...]]
    ) -> list[tuple[TensorVariable, ...]]:
        output_count, feature_count, size = input_shapes[0]
        (level_count,) = input_shapes[4]
        return [(output_count, feature_count + level_count, size)]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[index == 0] for index in range(len(node.inputs))]

    def pullback(
        self, inputs: list[TensorVariable], outputs: list[TensorVariable], cotangents: list[TensorVariable]
    ) -> list[Variable]:
        has_no_levels = pt.eq(inputs[4].shape[0], 0)
        gradient = CheckAndRaise(ValueError, UNSEEN_LEVELS_MESSAGE)(cotangents[0], has_no_levels)
        return [gradient, *(disconnected_type() for _ in inputs[1:])]


@register_funcify_default_op_cache_key(AppendUnseenLevels)
def _compile_append_levels(op: AppendUnseenLevels, **_: object) -> tuple[Callable[..., np.ndarray], int]:
    return numba_njit(_append_levels), KERNEL_VERSION
