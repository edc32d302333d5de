"""The likelihood's gradient and the diagonal of its information, from a stateless pass over the rows."""

from collections.abc import Callable

import numpy as np

from pgfm_pymc.design.linear_predictor import compute_eta, get_entry_range
from pgfm_pymc.design.normal_equations import Coefficients
from pgfm_pymc.design.partition import Design
from pgfm_pymc.numerics.jit import inlined, kernel
from pgfm_pymc.numerics.simd import LANES, load, store
from pgfm_pymc.numerics.sparse import CSRArrays
from pgfm_pymc.utils.threads import ThreadPool

# Each partition of the chunks sums into its own copy of the result.
MAX_PARTITION_COUNT = 8
MIN_ENTRIES_PER_FEATURE = 16  # of a partition, so that the copies cost little


def sum_weighted_slopes(
    design: Design,
    chunks: list[slice],
    coefficients: Coefficients,
    get_weights: Callable[[int, np.ndarray], np.ndarray],
    threads: ThreadPool,
    squared: bool = False,
) -> tuple[float, np.ndarray]:
    """Return sum_i weight_i for the intercept, and sum_i weight_i h_ij for each block, with the shape of theta.

    `get_weights` maps a chunk's index and its eta to the weights; the scores give the gradient. With `squared`,
    the slopes are squared, and a relation's feature gets the sum over its levels, which is approximate.
    """
    w0, theta, absorbed, _ = coefficients

    def process_partition(chunk_indices: range) -> tuple[float, np.ndarray]:
        total = 0.0
        sums = np.zeros(absorbed.shape, absorbed.dtype)
        for chunk_index in chunk_indices:
            rows = chunks[chunk_index]
            arrays = design.rows.get_chunk(rows)
            eta = np.empty(rows.stop - rows.start)
            q = np.empty((len(eta), theta.shape[1] - 1), absorbed.dtype)
            compute_eta(arrays, w0, absorbed, eta, q)
            total += _add_slopes(arrays, absorbed, q, get_weights(chunk_index, eta), squared, sums)
        return total, sums

    count = design.rows.entry_count // (MIN_ENTRIES_PER_FEATURE * len(theta))
    count = max(min(count, len(chunks), MAX_PARTITION_COUNT), 1)
    partitions = threads.map(process_partition, [range(first, len(chunks), count) for first in range(count)])
    sums = partitions[0][1].astype(np.float64, copy=False)
    for _, other in partitions[1:]:
        sums += other
    if design.relation_arrays is not None:
        _distribute_over_relations(design.relation_arrays, theta, absorbed, squared, sums)
    return sum(total for total, _ in partitions), sums[: design.feature_count]


@kernel
def _add_slopes(
    rows: CSRArrays, theta: np.ndarray, q: np.ndarray, weights: np.ndarray, squared: bool, sums: np.ndarray
) -> float:
    row_length = -1 if len(rows.indptr) else len(rows.indices) // len(q)
    if squared or q.shape[1] != LANES:
        _add_row_slopes(rows, row_length, q.shape[1], theta, q, weights, squared, sums)
    elif row_length < 0:
        _add_row_slopes(rows, -1, LANES, theta, q, weights, False, sums)
    else:
        _add_row_slopes(rows, row_length, LANES, theta, q, weights, False, sums)
    total = 0.0
    for i in range(len(weights)):
        total += weights[i]
    return total


@inlined
def _add_row_slopes(
    rows: CSRArrays,
    row_length: int,
    width: int,
    theta: np.ndarray,
    q: np.ndarray,
    weights: np.ndarray,
    squared: bool,
    sums: np.ndarray,
) -> None:
    _, indices, data = rows
    to_float = theta.dtype.type
    for i in range(np.uint64(len(q))):
        start, stop = get_entry_range(rows, row_length, i)
        row_weight = to_float(weights[i])
        for entry in range(start, stop):
            j = indices[entry]
            x = to_float(data[entry] if row_length < 0 else 1)
            weight = row_weight * x * x if squared else row_weight * x
            sums[j, 0] += weight
            for lane in range(0, width, LANES):
                slope = load(q, i, lane) - x * load(theta, j, 1 + lane)
                if squared:
                    slope = slope * slope
                store(sums, j, 1 + lane, load(sums, j, 1 + lane) + weight * slope)


@kernel
def _distribute_over_relations(
    relations: CSRArrays, theta: np.ndarray, absorbed: np.ndarray, squared: bool, sums: np.ndarray
) -> None:
    """Apply the chain rule of `absorb_relations` to `sums`, in place."""
    indptr, indices, data = relations
    for level in range(len(indptr) - 1):
        if indptr[level] == indptr[level + 1]:
            continue
        linear = sums[level, 0]
        for entry in range(indptr[level], indptr[level + 1]):
            sums[indices[entry], 0] += linear * (data[entry] ** 2 if squared else data[entry])
        for lane in range(1, theta.shape[1], LANES):
            outer = load(sums, level, lane)
            for entry in range(indptr[level], indptr[level + 1]):
                j, x = indices[entry], data[entry]
                inner = load(absorbed, level, lane) - x * load(theta, j, lane)
                term = x * x * (outer + linear * inner * inner) if squared else x * (outer + linear * inner)
                store(sums, j, lane, load(sums, j, lane) + term)
            inner = load(absorbed, level, lane) - load(theta, level, lane)
            store(sums, level, lane, outer + linear * (inner * inner if squared else inner))
