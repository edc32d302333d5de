"""The Gibbs update of the features of a relation, from the normal equations of its levels (after Rendle 2013).

At the time of the pass, let S_b be the sum of x_bj v_j over the features j of level b. Relative to that, the level
has the factor sum p_b = v_b + (sum_j x_bj v_j - S_b). A change (e, d) of feature j's block then acts on the rows like
the change J_b (e, d) of the level's own block, where J_b = x_bj [[1, t_b'], [0, I]] and t_b = p_b - x_bj v_j. So

    A_j = sum_b J_b' A_b J_b        b_j = sum_b J_b' b_b

The weight is drawn together with eight factors at a time, which makes the cost of a stored value linear in the rank.
"""

from typing import override

import numpy as np

from pgfm_pymc.design.fields import Field, Relation
from pgfm_pymc.mcmc.context import MoveContext
from pgfm_pymc.mcmc.moves.base import Move
from pgfm_pymc.mcmc.moves.level_blocks import BlockPrior, get_block_prior
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.numerics.jit import inlined, kernel
from pgfm_pymc.numerics.packed_systems import (
    count_entries,
    factor_batch,
    get_entry_index,
    sample_batch,
    shift_solution,
)
from pgfm_pymc.numerics.simd import LANES, create_zeros, load, prefetch, store, sum_lanes

MIN_SINGLE_PRECISION_LEVEL_COUNT = 2**8
MAX_SINGLE_PRECISION_LEVEL_COUNT = 2**14  # longer sums need double precision

# A level's record starts with the 8 x 8 tile of A for the current factors. Three vectors and three scalars follow.
CROSS, FACTOR_RHS, FACTOR_SUM = 64, 72, 80
WEIGHT_PRECISION, WEIGHT_RHS, WEIGHT_CHANGE = 88, 89, 90
RECORD_LENGTH = 96
PREFETCH_DISTANCE = 4  # in levels


class RelationBlocks(Move):
    """Draws each feature of the current field's relation, without another pass over the rows."""

    name = "relation_blocks"

    @override
    def is_applicable(self, target: Target) -> bool:
        return any(field.relation is not None for field in target.design.fields)

    @override
    def apply(self, context: MoveContext) -> None:
        field, systems = context.get_field_systems()
        if field.relation is not None:
            sample_relation_blocks(context, field, systems, context.parameters.theta[field.features])


def sample_relation_blocks(
    context: MoveContext, field: Field, systems: np.ndarray, level_blocks: np.ndarray
) -> None:
    """Draw the features of the field's relation, from the normal equations and the blocks of its levels."""
    assert field.relation is not None
    rank, theta = context.target.rank, context.parameters.theta
    level_count = len(field.features)
    # A feature sums over many levels, but their diversity makes the data constrain it in every direction.
    is_single = field.max_block_row_count <= context.state.single_precision_row_limit
    is_single &= MIN_SINGLE_PRECISION_LEVEL_COUNT <= level_count <= MAX_SINGLE_PRECISION_LEVEL_COUNT
    records = np.empty((level_count, RECORD_LENGTH), np.float32 if is_single else np.float64)
    prior = get_block_prior(context)
    for first_factor in range(0, max(rank, 1), LANES):
        factor_count = min(LANES, rank - first_factor)
        noise = context.state.rng.standard_normal((len(field.relation.features), 1 + factor_count))
        _load_records(systems, level_blocks, rank, first_factor, records)
        sample_relation_features(
            field.relation, prior, first_factor, context.plan.relaxation, noise, records, theta
        )
        if first_factor + LANES < rank:
            _update_systems(records, level_blocks, rank, first_factor, systems)


@kernel
def _load_records(
    systems: np.ndarray, level_blocks: np.ndarray, rank: int, first_factor: int, records: np.ndarray
) -> None:
    size = 1 + rank
    factor_count = min(LANES, rank - first_factor)
    for level in range(len(level_blocks)):
        start, lane = level // LANES * count_entries(size), level % LANES
        for column in range(0, RECORD_LENGTH, LANES):
            store(records, level, column, 0.0)
        records[level, WEIGHT_PRECISION] = systems[start, lane]
        records[level, WEIGHT_RHS] = systems[start + size, lane]
        for r in range(factor_count):
            row = 1 + first_factor + r
            row_start = start + get_entry_index(size, row, 0)
            records[level, CROSS + r] = systems[start + row, lane]
            records[level, FACTOR_RHS + r] = systems[row_start + size, lane]
            records[level, FACTOR_SUM + r] = level_blocks[level, row]
            for c in range(r, factor_count):
                value = systems[np.uint64(row_start + 1 + first_factor + c), lane]
                records[level, np.uint64(r * LANES + c)] = value
                records[level, np.uint64(c * LANES + r)] = value


@kernel
def _update_systems(
    records: np.ndarray, level_blocks: np.ndarray, rank: int, first_factor: int, systems: np.ndarray
) -> None:
    """Apply to b the total change of each level that the records have accumulated."""
    size = 1 + rank
    changes = np.zeros((1 + LANES, LANES))
    for first in range(0, len(level_blocks), LANES):
        for lane in range(min(LANES, len(level_blocks) - first)):
            level = first + lane
            changes[0, lane] = records[level, WEIGHT_CHANGE]
            for r in range(LANES):
                initial_sum = records.dtype.type(level_blocks[level, 1 + first_factor + r])
                changes[1 + r, lane] = records[level, FACTOR_SUM + r] - initial_sum
        start = first // LANES * count_entries(size)
        for r in range(1 + LANES):
            shift_solution(systems, start, size, first_factor + r if r else 0, load(changes, r, 0))


@kernel
def sample_relation_features(
    relation: Relation,
    prior: BlockPrior,
    first_factor: int,
    relaxation: float,
    noise: np.ndarray,
    records: np.ndarray,
    theta: np.ndarray,
) -> None:
    """Draw each feature's weight and current factors from N(m, diag(lam) + A_j), and keep `records` current."""
    size = noise.shape[1]
    sums = np.empty((3 + LANES, LANES))
    vectors = np.zeros((2, LANES), records.dtype)  # the feature's factors, and a temporary
    batch = np.empty((count_entries(size), LANES))
    lam, steps = np.empty((size, LANES)), np.empty((size, LANES))
    for position, j in enumerate(relation.features):
        for r in range(size - 1):
            vectors[0, r] = theta[j, 1 + first_factor + r]
        _sum_feature_terms(relation, position, records, vectors, sums)

        group = prior.group_index[j]
        entry = 0
        for r in range(size):
            s = first_factor + r if r else 0
            for c in range(r, size):
                if r:
                    value = sums[r - 1, c - 1] + sums[c - 1, r - 1]
                else:
                    value = sums[LANES, c - 1] if c else sums[LANES + 2, 0]
                store(batch, entry, 0, value + prior.lam[group, s] if r == c else value)
                entry += 1
            rhs = sums[LANES + 1, r - 1] if r else sums[LANES + 2, 1]
            store(batch, entry, 0, rhs + prior.lam[group, s] * (prior.mu[group, s] - theta[j, s]))
            store(lam, r, 0, prior.lam[group, s])
            store(steps, r, 0, noise[position, r])
            entry += 1
        factor_batch(batch, lam)
        sample_batch(batch, relaxation, steps)

        theta[j, 0] += steps[0, 0]
        store(vectors, 1, 0, 0.0)
        for r in range(size - 1):
            theta[j, 1 + first_factor + r] += steps[1 + r, 0]
            vectors[1, r] = steps[1 + r, 0]
        _patch_records(relation, position, steps[0, 0], vectors, records)


@inlined
def _sum_feature_terms(
    relation: Relation, position: int, records: np.ndarray, vectors: np.ndarray, sums: np.ndarray
) -> None:
    """Fill `sums` with N, where N + N' is the factors' part of A_j; then A_j's cross terms; b_j; and two scalars."""
    indptr, indices, data = relation.columns
    to_float = records.dtype.type
    factors = load(vectors, 0, 0)
    entries = range(np.uint64(indptr[position]), np.uint64(indptr[position + 1]))
    n0 = n1 = n2 = n3 = n4 = n5 = n6 = n7 = cross = rhs = create_zeros(records)
    weight_precision = weight_rhs = to_float(0)
    last_entry = np.uint64(len(indices) - 1)
    for entry in entries:
        upcoming = indices[min(entry + np.uint64(PREFETCH_DISTANCE), last_entry)]
        for column in range(0, RECORD_LENGTH, 2 * LANES):
            prefetch(records, upcoming, column)
        level, x = indices[entry], to_float(data[entry])
        half_square = to_float(0.5) * x * x
        t = load(records, level, FACTOR_SUM) - x * factors
        store(vectors, 1, 0, t)
        scaled_t = records[level, WEIGHT_PRECISION] * half_square * t
        c = x * x * load(records, level, CROSS) + scaled_t
        n0 += half_square * load(records, level, 0) + vectors[1, 0] * c
        n1 += half_square * load(records, level, 8) + vectors[1, 1] * c
        n2 += half_square * load(records, level, 16) + vectors[1, 2] * c
        n3 += half_square * load(records, level, 24) + vectors[1, 3] * c
        n4 += half_square * load(records, level, 32) + vectors[1, 4] * c
        n5 += half_square * load(records, level, 40) + vectors[1, 5] * c
        n6 += half_square * load(records, level, 48) + vectors[1, 6] * c
        n7 += half_square * load(records, level, 56) + vectors[1, 7] * c
        cross += c + scaled_t
        rhs += x * (load(records, level, FACTOR_RHS) + records[level, WEIGHT_RHS] * t)
        weight_precision += x * x * records[level, WEIGHT_PRECISION]
        weight_rhs += x * records[level, WEIGHT_RHS]
    for row, vector in enumerate((n0, n1, n2, n3, n4, n5, n6, n7, cross, rhs)):
        store(sums, row, 0, vector)
    sums[LANES + 2, 0] = weight_precision
    sums[LANES + 2, 1] = weight_rhs


@inlined
def _patch_records(
    relation: Relation, position: int, weight_step: float, vectors: np.ndarray, records: np.ndarray
) -> None:
    """Apply the step (weight_step, vectors[1]) of a feature whose factors were vectors[0] to its levels."""
    indptr, indices, data = relation.columns
    to_float = records.dtype.type
    factors, step = load(vectors, 0, 0), load(vectors, 1, 0)
    d0, d1, d2, d3 = vectors[1, 0], vectors[1, 1], vectors[1, 2], vectors[1, 3]
    d4, d5, d6, d7 = vectors[1, 4], vectors[1, 5], vectors[1, 6], vectors[1, 7]
    for entry in range(np.uint64(indptr[position]), np.uint64(indptr[position + 1])):
        level, x = indices[entry], to_float(data[entry])
        factor_sum, cross = load(records, level, FACTOR_SUM), load(records, level, CROSS)
        weight_change = x * (to_float(weight_step) + sum_lanes(step * (factor_sum - x * factors)))
        low = d0 * load(records, level, 0) + d1 * load(records, level, 8)
        low += d2 * load(records, level, 16) + d3 * load(records, level, 24)
        high = d4 * load(records, level, 32) + d5 * load(records, level, 40)
        high += d6 * load(records, level, 48) + d7 * load(records, level, 56)
        rhs = load(records, level, FACTOR_RHS) - weight_change * cross - x * (low + high)
        store(records, level, FACTOR_RHS, rhs)
        store(records, level, FACTOR_SUM, factor_sum + x * step)
        records[level, WEIGHT_RHS] -= records[level, WEIGHT_PRECISION] * weight_change + x * sum_lanes(
            cross * step
        )
        records[level, WEIGHT_CHANGE] += weight_change
