"""The block update as a Metropolis proposal, for any likelihood that sums over rows (Gamerman 1997).

The information takes the role of omega, and the score that of the residual. With P = diag(lam) + A and the gradient
g of the log posterior, a level proposes the step N(c P^-1 g, c (2 - c) P^-1), where c is its proposal scale.
"""

from typing import NamedTuple, override

import numpy as np

from pgfm_pymc.design.fields import Field
from pgfm_pymc.design.normal_equations import compute_normal_equations
from pgfm_pymc.families.likelihoods import RowLikelihood
from pgfm_pymc.mcmc.context import MoveContext
from pgfm_pymc.mcmc.moves.base import Move
from pgfm_pymc.mcmc.moves.level_blocks import BlockPrior, get_block_prior, load_posterior_batch
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.numerics.jit import kernel
from pgfm_pymc.numerics.packed_systems import count_entries, get_entry_index, sample_batch
from pgfm_pymc.numerics.simd import LANES, create_zeros, load, store

TARGET_ACCEPTANCE = 0.75
# Some steps are short, so that a level escapes from a tail in which the adapted proposal is always rejected.
SHORT_STEP_PROBABILITY = 0.2
SHORT_STEP_FRACTION = 0.1
PROPOSAL_SCALE_RANGE = (0.005, 1.6)
ADAPTATION_GAIN = 0.25
MAX_INITIAL_STEP = 2.0  # root mean square, in prior standard deviations
INITIAL_LOSS_TOLERANCE = 10.0  # of log posterior, in addition to one for each coordinate


class LevelState(NamedTuple):
    """A field's levels at one value of their blocks."""

    theta: np.ndarray
    systems: np.ndarray
    log_posterior: np.ndarray


class MetropolisBlocks(Move):
    """Each level is accepted separately, since the levels share no row.

    A Newton proposal from far outside the posterior is never accepted. During initialization, the step is
    therefore limited in length, and is accepted unless it lowers the posterior by more than noise would.
    """

    name = "metropolis_blocks"

    @override
    def is_applicable(self, target: Target) -> bool:
        return bool(target.design.fields)

    @override
    def apply(self, context: MoveContext) -> None:
        acceptances = [update_field(context, field) for field in context.target.design.fields]
        context.info.acceptance = float(np.concatenate(acceptances).mean())


def update_field(context: MoveContext, field: Field) -> np.ndarray:
    """Update the field's blocks, and return each level's acceptance probability."""
    parameters, adaptation, rng = context.parameters, context.adaptation, context.state.rng
    features, size = field.features, 1 + parameters.rank
    if adaptation.proposal_scales is None:
        adaptation.proposal_scales = np.ones(len(parameters.theta))
    scales = np.ones((-(-len(features) // LANES), LANES))
    scales.flat[: len(features)] = adaptation.proposal_scales[features]
    if not context.plan.is_initialization:
        scales[rng.random(scales.shape) < SHORT_STEP_PROBABILITY] *= SHORT_STEP_FRACTION
    prior = get_block_prior(context)

    current = _evaluate_levels(context, field, parameters.theta)
    steps = rng.standard_normal((len(scales), size, LANES))
    forward = compute_proposal_log_density(
        current.systems, features, prior, current.theta, scales, steps, True
    )
    by_level = steps.transpose(0, 2, 1).reshape(-1, size)[: len(features)]
    if context.plan.is_initialization:
        length = np.sqrt(np.mean(prior.lam[prior.group_index[features]] * by_level**2, axis=1, keepdims=True))
        by_level = by_level * (MAX_INITIAL_STEP / np.maximum(length, MAX_INITIAL_STEP))
    theta = parameters.theta.copy()
    theta[features, :size] += by_level

    with np.errstate(all="ignore"):
        proposed = _evaluate_levels(context, field, theta)
        log_ratio = proposed.log_posterior - current.log_posterior
        if context.plan.is_initialization:
            log_ratio = np.where(log_ratio > -(size + INITIAL_LOSS_TOLERANCE), 0.0, -np.inf)
        else:
            reverse = compute_proposal_log_density(
                proposed.systems, features, prior, theta, scales, -steps, False
            )
            log_ratio += (reverse - forward).ravel()[: len(features)]
        acceptance = np.nan_to_num(np.exp(np.minimum(log_ratio, 0.0)))
    accepted = features[rng.random(len(features)) < acceptance]
    parameters.theta[accepted] = theta[accepted]

    if context.plan.is_initialization:
        new_scales = np.where(acceptance > 0, 2.0, 0.25) * adaptation.proposal_scales[features]
        adaptation.proposal_scales[features] = np.clip(new_scales, PROPOSAL_SCALE_RANGE[0], 1.0)
    elif context.tuning:
        change = np.exp(ADAPTATION_GAIN * (acceptance - TARGET_ACCEPTANCE))
        adaptation.proposal_scales[features] = np.clip(
            adaptation.proposal_scales[features] * change, *PROPOSAL_SCALE_RANGE
        )
    return acceptance


def _evaluate_rows(likelihood: RowLikelihood, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        likelihood.compute_log_density(eta),
        likelihood.compute_information(eta),
        likelihood.compute_score(eta),
    )


def _evaluate_levels(context: MoveContext, field: Field, theta: np.ndarray) -> LevelState:
    coefficients = context.get_coefficients(context.parameters.w0, theta, field.max_block_row_count)
    all_terms = None
    if not context.target.family.supports_row_subsets:
        all_terms = _evaluate_rows(context.create_likelihood(), context.compute_all_eta(coefficients))
    log_density = np.empty(len(field.row_index))

    def linearize_chunk(chunk_index: int, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chunk = field.chunks[chunk_index]
        rows = field.row_index[chunk]
        if all_terms is None:
            with np.errstate(all="ignore"):  # a proposal can overflow, and each thread has its own setting
                log_density[chunk], information, score = _evaluate_rows(context.create_likelihood(rows), eta)
        else:
            log_density[chunk], information, score = (values.take(rows) for values in all_terms)
        return information, score

    systems = compute_normal_equations(field, coefficients, linearize_chunk, context.threads)
    prior = get_block_prior(context)
    log_posterior = _sum_log_posterior(field.level_starts, field.features, log_density, prior, theta)
    return LevelState(theta, systems, log_posterior)


@kernel
def _sum_log_posterior(
    level_starts: np.ndarray,
    features: np.ndarray,
    log_density: np.ndarray,
    prior: BlockPrior,
    theta: np.ndarray,
) -> np.ndarray:
    result = np.zeros(len(features))
    for level, j in enumerate(features):
        group = prior.group_index[j]
        for position in range(level_starts[level], level_starts[level + 1]):
            result[level] += log_density[position]
        for s in range(prior.mu.shape[1]):
            result[level] -= 0.5 * prior.lam[group, s] * (theta[j, s] - prior.mu[group, s]) ** 2
    return result


@kernel
def compute_proposal_log_density(
    systems: np.ndarray,
    features: np.ndarray,
    prior: BlockPrior,
    theta: np.ndarray,
    scales: np.ndarray,
    steps: np.ndarray,
    samples_steps: bool,
) -> np.ndarray:
    """Return the log-density of `steps` (batch, size, lane) from `theta`, up to terms in the scale alone.

    With `samples_steps`, they hold standard Normal noise, which is first turned into a draw of the proposal.
    """
    size = steps.shape[1]
    batch, lam = np.empty((count_entries(size), LANES)), np.empty((size, LANES))
    result = np.empty_like(scales)
    for batch_index in range(len(steps)):
        load_posterior_batch(systems, features, batch_index, prior, theta, batch, lam)
        scale, step = load(scales, batch_index, 0), steps[batch_index]
        if samples_steps:
            sample_batch(batch, 1.0 - scale, step)
        squares = create_zeros(batch)
        for row in range(size):
            start = get_entry_index(size, row, 0)
            inverse_pivot = load(batch, start + row, 0)
            deviation = load(step, row, 0) / inverse_pivot - scale * load(batch, start + size, 0)
            for column in range(row + 1, size):
                deviation += load(batch, start + column, 0) * load(step, column, 0)
            squares += deviation * deviation * inverse_pivot
        store(result, batch_index, 0, -0.5 * squares / (scale * (2.0 - scale)))
        for row in range(size):
            for lane in range(LANES):
                result[batch_index, lane] -= 0.5 * np.log(batch[get_entry_index(size, row, row), lane])
    return result
