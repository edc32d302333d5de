"""The stateless pass over a field's rows, which yields the normal equations of each level's block.

eta_i is linear in the block theta_j = (w_j, v_j) of its level, with the slope h_i = x_ij (1, q_i - x_ij v_j). For a
weight omega_i and a residual r_i in each row, the pass returns

    A_j = sum_i omega_i h_i h_i'        b_j = sum_i r_i h_i

They add over rows, so chunks of rows can be processed in any order and on any thread.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pgfm_pymc.design.fields import Field
from pgfm_pymc.design.linear_predictor import compute_eta
from pgfm_pymc.numerics.jit import inlined, kernel
from pgfm_pymc.numerics.packed_systems import allocate_systems, count_entries
from pgfm_pymc.numerics.simd import LANES, create_zeros, load, store
from pgfm_pymc.utils.threads import ThreadPool

ROW_BATCH_SIZE = 128  # rows that are summed in the precision of the pass, and then added in double precision

# Maps a chunk's index and its eta to omega and the residual.
type Linearization = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Coefficients(NamedTuple):
    """One FM, as a pass reads it."""

    w0: float
    theta: np.ndarray  # with a row of zeros for each composite level
    absorbed: np.ndarray  # theta after `absorb_relations`, in the precision of the pass
    rank: int


class RowTerms(NamedTuple):
    """What consecutive rows contribute to the normal equations, in the precision of the pass."""

    omega: np.ndarray
    root_omega: np.ndarray
    residual: np.ndarray
    q: np.ndarray


def compute_normal_equations(
    field: Field,
    coefficients: Coefficients,
    linearize: Linearization,
    threads: ThreadPool,
    chunk_indices: Sequence[int] | None = None,
) -> np.ndarray:
    """Return [A | b] of each level as packed systems, summed over all chunks or over `chunk_indices`."""
    w0, theta, absorbed, rank = coefficients
    systems = allocate_systems(len(field.features), 1 + rank)

    def process_chunk(chunk_index: int) -> tuple[int, np.ndarray]:
        rows = field.chunks[chunk_index]
        eta = np.empty(rows.stop - rows.start)
        q = np.empty((len(eta), theta.shape[1] - 1), absorbed.dtype)
        compute_eta(field.rows.get_chunk(rows), w0, absorbed, eta, q)
        omega, residual = linearize(chunk_index, eta)
        if field.values is not None:
            x = field.values[rows]
            q -= (x - 1)[:, None] * theta[field.features[field.get_sorted_levels()[rows]], 1:]
            omega = omega * x**2
            residual = residual * x
        terms = _convert_terms(omega, residual, q)
        return _accumulate_chunk(field.level_starts, field.features, theta, rank, rows.start, terms, systems)

    indices = range(len(field.chunks)) if chunk_indices is None else chunk_indices
    for level, continued in threads.map(process_chunk, indices):
        if level >= 0:
            batch, lane = divmod(level, LANES)
            systems[batch * len(continued) : (batch + 1) * len(continued), lane] += continued[:, 0]
    return systems


@kernel
def _convert_terms(omega: np.ndarray, residual: np.ndarray, q: np.ndarray) -> RowTerms:
    converted = np.empty((3, len(q)), q.dtype)
    terms = RowTerms(converted[0], converted[1], converted[2], q)
    for i in range(len(q)):
        value = q.dtype.type(omega[i])
        terms.omega[i] = value
        terms.root_omega[i] = np.sqrt(value)
        terms.residual[i] = residual[i]
    return terms


@kernel
def _accumulate_chunk(
    level_starts: np.ndarray,
    features: np.ndarray,
    theta: np.ndarray,
    rank: int,
    first_row: int,
    terms: RowTerms,
    systems: np.ndarray,
) -> tuple[int, np.ndarray]:
    """Write the system of each level that starts in the chunk. Overwrites `terms.q`.

    Return the level that started in an earlier chunk, or -1, and this chunk's part of its system in lane zero.
    """
    q = terms.q
    width = q.shape[1]
    entry_count = count_entries(1 + rank)
    stop_row = first_row + len(q)
    sums = np.empty((2 + rank, 1 + width))
    factors = np.empty((1, width), q.dtype)
    continued = np.zeros((entry_count, LANES))
    continued_level = -1
    level = int(np.searchsorted(level_starts, first_row, side="right")) - 1
    while level < len(features) and level_starts[level] < stop_row:
        start = max(level_starts[level], first_row) - first_row
        stop = min(level_starts[level + 1], stop_row) - first_row
        if start < stop:
            for lane in range(0, width, LANES):
                store(factors, 0, lane, load(theta, features[level], 1 + lane))
            for batch_start in range(start, stop, ROW_BATCH_SIZE):
                batch_stop = min(batch_start + ROW_BATCH_SIZE, stop)
                add_row_batch(terms, batch_start, batch_stop, factors, batch_start == start, sums)
            if level_starts[level] < first_row:
                continued_level = level
                pack_sums(sums, continued, 0, 0)
            else:
                pack_sums(sums, systems, level // LANES * entry_count, level % LANES)
        level += 1
    return continued_level, continued


@inlined
def add_row_batch(
    terms: RowTerms, start: int, stop: int, factors: np.ndarray, is_first: bool, sums: np.ndarray
) -> None:
    """Add rows `start` to `stop`, whose slopes are (1, q - factors), to `sums`; overwrite it if `is_first`.

    `sums` has A's row for the weight, the lower tiles of its rows for the factors, and then b. Overwrites `terms.q`.
    """
    omega, root_omega, residual, q = terms
    width, rank = q.shape[1], len(sums) - 2
    rows = range(np.uint64(start), np.uint64(stop))
    omega_sum = residual_sum = q.dtype.type(0)
    for i in rows:
        omega_sum += omega[i]
        residual_sum += residual[i]
    sums[0, 0] = omega_sum if is_first else sums[0, 0] + omega_sum
    sums[1 + rank, 0] = residual_sum if is_first else sums[1 + rank, 0] + residual_sum

    for row in range(0, width, LANES):
        own_factors = load(factors, 0, row)
        # Two rows at a time, so that the additions do not wait for each other.
        cross = rhs = odd_cross = odd_rhs = create_zeros(q)
        for i in range(np.uint64(start), np.uint64(stop - 1), np.uint64(2)):
            cross, rhs = _weight_slope(terms, i, row, own_factors, cross, rhs)
            odd_cross, odd_rhs = _weight_slope(terms, i + np.uint64(1), row, own_factors, odd_cross, odd_rhs)
        if (stop - start) % 2:
            cross, rhs = _weight_slope(terms, np.uint64(stop - 1), row, own_factors, cross, rhs)
        cross += odd_cross
        rhs += odd_rhs
        _add_vector(sums, 0, row, cross, is_first)
        _add_vector(sums, 1 + rank, row, rhs, is_first)
        for column in range(0, row + 1, LANES):
            if rank - row > 4:
                _add_tile(q, start, stop, row, column, LANES, is_first, sums)
            elif rank - row > 2:
                _add_tile(q, start, stop, row, column, 4, is_first, sums)
            else:
                _add_tile(q, start, stop, row, column, 2, is_first, sums)


@inlined
def _weight_slope[Vector: np.ndarray](
    terms: RowTerms, i: np.uint64, column: int, factors: Vector, cross: Vector, rhs: Vector
) -> tuple[Vector, Vector]:
    """Replace eight elements of q_i by sqrt(omega_i) times their slopes, and add the row to the two sums."""
    slope = load(terms.q, i, column) - factors
    weighted = terms.root_omega[i] * slope
    store(terms.q, i, column, weighted)
    return cross + terms.root_omega[i] * weighted, rhs + terms.residual[i] * slope


@inlined
def _add_tile(
    q: np.ndarray, start: int, stop: int, row: int, column: int, height: int, is_first: bool, sums: np.ndarray
) -> None:
    """Add a tile of q'q, which stays in registers. With a constant `height`, LLVM drops the unused rows."""
    r = np.uint64(row)
    t0 = t1 = t2 = t3 = t4 = t5 = t6 = t7 = create_zeros(q)
    for i in range(np.uint64(start), np.uint64(stop)):
        vector = load(q, i, column)
        t0 += q[i, r] * vector
        t1 += q[i, r + np.uint64(1)] * vector
        if height > 2:
            t2 += q[i, r + np.uint64(2)] * vector
            t3 += q[i, r + np.uint64(3)] * vector
        if height > 4:
            t4 += q[i, r + np.uint64(4)] * vector
            t5 += q[i, r + np.uint64(5)] * vector
            t6 += q[i, r + np.uint64(6)] * vector
            t7 += q[i, r + np.uint64(7)] * vector
    tile = (t0, t1, t2, t3, t4, t5, t6, t7)
    for offset in range(height):
        if row + offset < len(sums) - 2:
            _add_vector(sums, 1 + row + offset, column, tile[offset], is_first)


@inlined
def _add_vector(sums: np.ndarray, row: int, factor: int, vector: np.ndarray, is_first: bool) -> None:
    if is_first:
        store(sums, row, 1 + factor, vector)
    else:
        store(sums, row, 1 + factor, load(sums, row, 1 + factor) + vector)


@inlined
def pack_sums(sums: np.ndarray, systems: np.ndarray, start: int, lane: int) -> None:
    """Copy the `sums` of `add_row_batch` to one lane of the packed batch at row `start`."""
    one = np.uint64(1)
    entry, target_lane, size = np.uint64(start), np.uint64(lane), np.uint64(len(sums) - 1)
    for column in range(size):
        systems[entry, target_lane] = sums[0, column]
        entry += one
    systems[entry, target_lane] = sums[size, 0]
    entry += one
    for row in range(one, size):
        for column in range(row, size + one):
            systems[entry, target_lane] = sums[column, row]
            entry += one
