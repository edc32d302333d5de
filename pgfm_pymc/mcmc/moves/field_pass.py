"""Draws omega for each field in turn, and runs the moves that need only the field's normal equations."""

from collections.abc import Sequence
from typing import override

import numpy as np

from pgfm_pymc.design.fields import Field
from pgfm_pymc.design.normal_equations import compute_normal_equations
from pgfm_pymc.mcmc.context import FieldSystems, MoveContext
from pgfm_pymc.mcmc.moves.base import Move, run_moves
from pgfm_pymc.mcmc.target import Target


class FieldPass(Move):
    """Omega is drawn afresh for each field and discarded with its chunk, so no state is kept for a row."""

    name = "field_pass"

    def __init__(self, moves: Sequence[Move]) -> None:
        self.moves = moves

    @override
    def is_applicable(self, target: Target) -> bool:
        return target.family.is_conjugate and bool(target.design.fields)

    @override
    def apply(self, context: MoveContext) -> None:
        for field, y in zip(context.target.design.fields, context.target.sorted_responses):
            context.field_systems = FieldSystems(field, sample_field_systems(context, field, y))
            run_moves(self.moves, context)
            context.field_systems = None


def sample_field_systems(context: MoveContext, field: Field, y: np.ndarray) -> np.ndarray:
    """Draw omega | eta for the field's sorted rows, whose responses are `y`, and return the normal equations."""
    seeds = context.sample_seeds(len(field.chunks))

    def augment_chunk(chunk_index: int, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = field.chunks[chunk_index]
        likelihood = context.create_likelihood(field.row_index[rows], y[rows])
        return likelihood.sample_augmentation(seeds[chunk_index], eta)

    coefficients = context.get_coefficients(
        context.parameters.w0, context.parameters.theta, field.max_block_row_count
    )
    return compute_normal_equations(field, coefficients, augment_chunk, context.threads)
