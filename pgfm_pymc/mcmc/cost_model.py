"""The approximate CPU time of a sweep on a current x86 core. Budgets use it, so that draws never depend on a clock."""

import numpy as np

from pgfm_pymc.mcmc.moves.hamiltonian import MAX_LEAPFROG_COUNT
from pgfm_pymc.mcmc.schedule import NEVER, RegimeSchedule
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.numerics.simd import LANES, get_padded_rank

# In nanoseconds. A vector is eight factors, and a tile is 8 x 8 entries of a block's precision.
ENTRY_VECTOR_COST = 1.6
ROW_COST = 11.0
SHAPE_COST = 80.0  # of a Polya-Gamma draw whose shape is not one
TILE_COST = 3.0
BUFFERED_ENTRY_VECTOR_COST = 8.0
RELATION_ENTRY_VECTOR_COST = 45.0
SYSTEM_ENTRY_COST = 5.0
ELIMINATION_COST = 0.04  # for each cubed size of a block
GRADIENT_COEFFICIENT_COST = 4.0
SWEEP_OVERHEAD = 2.5e5
FIELD_OVERHEAD = 1.5e5
LEAPFROG_OVERHEAD = 6e4
TYPICAL_STEP_SIZE = 0.25


def estimate_sweep_seconds(target: Target, schedule: RegimeSchedule) -> float:
    """Return the time that one output adds to a sweep."""
    design, observations, size = target.design, target.observations, 1 + target.rank
    vector_count = max(get_padded_rank(target.rank) // LANES, 1)
    tile_cost = TILE_COST * vector_count * (vector_count + 1) / 2
    row_cost = ROW_COST
    if observations.trials is not None or observations.weights is not None or target.family.has_log_link:
        row_cost += SHAPE_COST
    elif target.family.name == "ordinal":
        row_cost += 2 * ROW_COST
    forward_cost = ENTRY_VECTOR_COST * vector_count * design.rows.entry_count
    relation_entry_count = 0 if design.pass_relations is None else design.pass_relations.nnz

    cost = SWEEP_OVERHEAD + forward_cost
    pass_cost = FIELD_OVERHEAD + forward_cost + (row_cost + tile_cost) * design.row_count
    cost += len(design.fields + design.composite_fields) * pass_cost
    block_count = design.feature_count + design.composite_level_count
    cost += block_count * (SYSTEM_ENTRY_COST * size * (size + 3) / 2 + ELIMINATION_COST * size**3)
    cost += RELATION_ENTRY_VECTOR_COST * vector_count * relation_entry_count
    if design.buffered is not None:
        entry_cost = BUFFERED_ENTRY_VECTOR_COST * vector_count + tile_cost
        cost += forward_cost + row_cost * design.row_count + entry_cost * len(design.buffered.columns.data)
    period = schedule.periods.get("hamiltonian", 1)
    if period != NEVER:
        gradient_cost = (
            LEAPFROG_OVERHEAD + 2.5 * forward_cost + GRADIENT_COEFFICIENT_COST * design.feature_count * size
        )
        gradient_cost += 3 * ENTRY_VECTOR_COST * vector_count * relation_entry_count
        cost += (
            gradient_cost
            * np.minimum(schedule.trajectory_length / TYPICAL_STEP_SIZE, MAX_LEAPFROG_COUNT)
            / period
        )
    return float(cost * 1e-9)
