"""Moves each feature of a relation while its levels compensate, so that no eta changes.

A level and its features enter the likelihood only through their sum. Where the data constrain that sum,
`RelationBlocks` takes small steps, and this move, which the priors alone decide, takes large ones.
"""

from typing import override

import numpy as np

from pgfm_pymc.design.fields import Relation
from pgfm_pymc.mcmc.context import MoveContext
from pgfm_pymc.mcmc.moves.base import Move
from pgfm_pymc.mcmc.moves.level_blocks import BlockPrior, get_block_prior
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.numerics.jit import kernel
from pgfm_pymc.numerics.simd import LANES, create_zeros, load, store, sum_lanes


class RelationShift(Move):
    """A shear of the coefficients, whose Jacobian is one."""

    name = "relation_shift"

    @override
    def is_applicable(self, target: Target) -> bool:
        return bool(target.design.id_relations)

    @override
    def apply(self, context: MoveContext) -> None:
        rng, prior = context.state.rng, get_block_prior(context)
        for relation in context.target.design.id_relations:
            noise = rng.standard_normal((len(relation.features), 1 + context.target.rank))
            thresholds = -rng.standard_exponential(len(relation.features))
            shift_features(relation, prior, noise, thresholds, context.parameters.theta)


@kernel
def shift_features(
    relation: Relation,
    prior: BlockPrior,
    noise: np.ndarray,
    thresholds: np.ndarray,
    theta: np.ndarray,
) -> None:
    """Set w_j += e and v_j += d for each feature j in turn.

    Each level b that has the feature, with the value x, compensates:

        v_b -= x d        w_b += delta_b - x e        delta_b = x^2 |d|^2 - x <d, v_b - x v_j>

    d is proposed from its Gaussian conditional under the priors of the factors, and accepted by those of the
    weights with e integrated out. Then e is drawn from its Gaussian conditional.
    """
    _, (indptr, indices, data), level_features = relation
    rank, width = noise.shape[1] - 1, theta.shape[1] - 1
    level_group = prior.group_index[level_features[0]]
    level_mu, level_lam = prior.mu[level_group], prior.lam[level_group]
    step = np.zeros((1, width))
    deltas = np.empty(len(level_features))
    for position, j in enumerate(relation.features):
        start, stop = np.uint64(indptr[position]), np.uint64(indptr[position + 1])
        group = prior.group_index[j]
        x_sum, square_sum = 0.0, 0.0
        for entry in range(start, stop):
            x_sum += data[entry]
            square_sum += data[entry] ** 2
        for lane in range(0, width, LANES):
            weighted_sum = create_zeros(theta)
            for entry in range(start, stop):
                weighted_sum += data[entry] * load(theta, level_features[indices[entry]], 1 + lane)
            store(step, 0, lane, weighted_sum)
        quadratic = 0.0
        for s in range(1, 1 + rank):
            precision = prior.lam[group, s] + level_lam[s] * square_sum
            rhs = prior.lam[group, s] * (prior.mu[group, s] - theta[j, s])
            rhs += level_lam[s] * (step[0, s - 1] - x_sum * level_mu[s])
            step[0, s - 1] = rhs / precision + noise[position, s] / np.sqrt(precision)
            quadratic += step[0, s - 1] * (step[0, s - 1] + theta[j, s])

        residual_sum, delta_sum, square_change = 0.0, 0.0, 0.0
        for entry in range(start, stop):
            b, x = level_features[indices[entry]], data[entry]
            products = create_zeros(theta)
            for lane in range(0, width, LANES):
                products += load(step, 0, lane) * load(theta, b, 1 + lane)
            delta = deltas[entry - start] = x * (x * quadratic - sum_lanes(products))
            residual = theta[b, 0] - level_mu[0]
            residual_sum += x * residual
            delta_sum += x * delta
            square_change += delta * (2.0 * residual + delta)
        precision = prior.lam[group, 0] + level_lam[0] * square_sum
        rhs = prior.lam[group, 0] * (prior.mu[group, 0] - theta[j, 0]) + level_lam[0] * residual_sum
        new_rhs = rhs + level_lam[0] * delta_sum
        is_accepted = thresholds[position] < 0.5 * (
            (new_rhs**2 - rhs**2) / precision - level_lam[0] * square_change
        )
        weight_step = (new_rhs if is_accepted else rhs) / precision + noise[position, 0] / np.sqrt(precision)

        theta[j, 0] += weight_step
        for entry in range(start, stop):
            b, x = level_features[indices[entry]], data[entry]
            theta[b, 0] -= x * weight_step
            if is_accepted:
                theta[b, 0] += deltas[entry - start]
                for lane in range(0, width, LANES):
                    store(theta, b, 1 + lane, load(theta, b, 1 + lane) - x * load(step, 0, lane))
        if is_accepted:
            for s in range(rank):
                theta[j, 1 + s] += step[0, s]
