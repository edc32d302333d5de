"""The Gibbs update of the blocks of a field's levels, given omega."""

from typing import NamedTuple, override

import numpy as np

from pgfm_pymc.mcmc.context import MoveContext
from pgfm_pymc.mcmc.moves.base import Move
from pgfm_pymc.numerics.jit import inlined, kernel
from pgfm_pymc.numerics.packed_systems import (
    count_entries,
    factor_batch,
    sample_batch,
    shift_solution,
)
from pgfm_pymc.numerics.simd import LANES, load, store
from pgfm_pymc.utils.batching import split_range

VALUES_PER_TASK = 3 * 2**15  # of the systems that one thread solves at a time


class BlockPrior(NamedTuple):
    """theta_j ~ N(mu[g], lam[g]) for the group g = group_index[j]."""

    group_index: np.ndarray
    mu: np.ndarray
    lam: np.ndarray


def get_block_prior(context: MoveContext) -> BlockPrior:
    """Return the current prior of the blocks."""
    return BlockPrior(context.target.design.group_index, context.parameters.mu, context.parameters.lam)


class LevelBlocks(Move):
    """The levels share no row, so their blocks are independent, and are drawn eight at a time."""

    name = "level_blocks"

    @override
    def apply(self, context: MoveContext) -> None:
        field, systems = context.get_field_systems()
        size = 1 + context.target.rank
        entry_count = count_entries(size)
        prior = get_block_prior(context)
        tasks = split_range(len(systems) // entry_count, VALUES_PER_TASK // (entry_count * LANES))
        generators = [context.state.rng]  # the tasks, not the threads, decide which generator draws what
        generators += [
            np.random.Generator(np.random.SFC64(seed)) for seed in context.sample_seeds(len(tasks) - 1)
        ]

        def sample_batches(task: tuple[slice, np.random.Generator]) -> None:
            batches, rng = task
            _sample_level_blocks(
                systems[batches.start * entry_count : batches.stop * entry_count],
                field.features[batches.start * LANES : batches.stop * LANES],
                prior,
                context.plan.relaxation,
                rng.standard_normal((batches.stop - batches.start, size, LANES)),
                field.relation is not None,
                context.parameters.theta,
            )

        context.threads.map(sample_batches, list(zip(tasks, generators)))


@inlined
def add_block_prior(
    batch: np.ndarray,
    features: np.ndarray,
    first: int,
    count: int,
    prior: BlockPrior,
    theta: np.ndarray,
    lam: np.ndarray,
) -> None:
    """Add diag(lam) to A and lam (mu - theta_j) to b, for `count` features from `first`. Idle lanes repeat the last.

    The precisions are also written to `lam` (size, lane).
    """
    size = len(lam)
    for lane in range(LANES):
        j = features[first + min(lane, count - 1)]
        group = prior.group_index[j]
        diagonal = np.uint64(0)
        for s in range(np.uint64(size)):
            precision = prior.lam[group, s]
            rhs = diagonal + np.uint64(size) - s
            lam[s, lane] = precision
            batch[diagonal, lane] += precision
            batch[rhs, lane] += precision * (prior.mu[group, s] - theta[j, s])
            diagonal = rhs + np.uint64(1)


@inlined
def load_posterior_batch(
    systems: np.ndarray,
    features: np.ndarray,
    batch_index: int,
    prior: BlockPrior,
    theta: np.ndarray,
    batch: np.ndarray,
    lam: np.ndarray,
) -> int:
    """Copy one batch of `systems` to `batch`, add the prior and factor it. Return its number of features."""
    for entry in range(len(batch)):
        store(batch, entry, 0, load(systems, batch_index * len(batch) + entry, 0))
    count = min(LANES, len(features) - batch_index * LANES)
    add_block_prior(batch, features, batch_index * LANES, count, prior, theta, lam)
    factor_batch(batch, lam)
    return count


@kernel
def _sample_level_blocks(
    systems: np.ndarray,
    features: np.ndarray,
    prior: BlockPrior,
    relaxation: float,
    noise: np.ndarray,
    keeps_systems_current: bool,
    theta: np.ndarray,
) -> None:
    """Draw theta_j | rest ~ N(m, P), with P = diag(lam) + A and m = theta_j + P^-1 [b + lam (mu - theta_j)].

    The draw is over-relaxed: m + a (theta_j - m) + sqrt(1 - a^2) P^-1/2 noise, with a = `relaxation`.
    """
    size = noise.shape[1]
    batch = np.empty((count_entries(size), LANES))
    lam = np.empty((size, LANES))
    for batch_index in range(len(noise)):
        count = load_posterior_batch(systems, features, batch_index, prior, theta, batch, lam)
        steps = noise[batch_index]
        sample_batch(batch, relaxation, steps)
        for lane in range(count):
            j = features[batch_index * LANES + lane]
            for s in range(np.uint64(size)):
                theta[j, s] += steps[s, lane]
        if keeps_systems_current:
            for s in range(size):
                shift_solution(systems, batch_index * len(batch), size, s, load(steps, s, 0))
