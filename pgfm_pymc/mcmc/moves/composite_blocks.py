"""The Gibbs update of the small fields that are merged into composite fields, given omega."""

from typing import override

import numpy as np

from pgfm_pymc.mcmc.context import MoveContext
from pgfm_pymc.mcmc.moves.base import Move
from pgfm_pymc.mcmc.moves.field_pass import sample_field_systems
from pgfm_pymc.mcmc.moves.relation_blocks import sample_relation_blocks
from pgfm_pymc.mcmc.target import Target


class CompositeBlocks(Move):
    """The merged features are the relation of the composite levels, whose own blocks are zero."""

    name = "composite_blocks"

    @override
    def is_applicable(self, target: Target) -> bool:
        return bool(target.design.composite_fields)

    @override
    def apply(self, context: MoveContext) -> None:
        for field, y in zip(context.target.design.composite_fields, context.target.composite_responses):
            level_blocks = np.zeros((len(field.features), context.parameters.theta.shape[1]))
            sample_relation_blocks(context, field, sample_field_systems(context, field, y), level_blocks)
