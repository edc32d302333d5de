"""Evaluates the FM for posterior draws, with unseen levels drawn from their group's prior."""

from typing import NamedTuple

import numpy as np

from pgfm_pymc.design.linear_predictor import absorb_relations, compute_eta
from pgfm_pymc.numerics.jit import kernel
from pgfm_pymc.numerics.simd import get_padded_rank
from pgfm_pymc.numerics.sparse import CSRArrays
from pgfm_pymc.numerics.splitmix import hash_integer, hash_to_normal


class Draws(NamedTuple):
    """The FM's variables, each with the leading axes (draw, output). `mu` and `lam` end in (group, 1 + rank)."""

    w0: np.ndarray
    w: np.ndarray
    V: np.ndarray
    mu: np.ndarray
    lam: np.ndarray


class FeatureSubset(NamedTuple):
    """The features that some rows use: the known ones by index, then the unseen levels by group and key."""

    known_indices: np.ndarray
    unseen_groups: np.ndarray
    unseen_keys: np.ndarray


@kernel
def _fill_blocks(draws: Draws, features: FeatureSubset, draw: int, output: int, theta: np.ndarray) -> None:
    """Set `theta` to one draw's blocks: those of the known features, then one for each unseen level.

    An unseen level is drawn from N(mu, lam) of its group. The noise is a hash of its key and of the draw's
    index, so it does not depend on which other rows are predicted.
    """
    _, w, V, mu, lam = draws
    known_indices, unseen_groups, unseen_keys = features
    block_size = 1 + V.shape[3]
    for column, j in enumerate(known_indices):
        theta[column, 0] = w[draw, output, j]
        for s in range(1, block_size):
            theta[column, s] = V[draw, output, j, s - 1]
    for level, g in enumerate(unseen_groups):
        column = len(known_indices) + level
        stream = hash_integer(hash_integer(unseen_keys[level]) + np.uint64(draw * w.shape[1] + output))
        for s in range(block_size):
            noise = hash_to_normal(stream + np.uint64(s))
            theta[column, s] = mu[draw, output, g, s] + noise / np.sqrt(lam[draw, output, g, s])


@kernel
def evaluate_draws(
    matrix: CSRArrays,
    relations: CSRArrays,
    features: FeatureSubset,
    draws: Draws,
    start: int,
    stop: int,
    returns_q: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return eta as (output, draw, row) and q as (output, draw, row, factor), for draws `start` to `stop`.

    `features` identifies the columns of `matrix` and `relations`. Without `returns_q`, q has no rows.
    """
    _, output_count, _, rank = draws.V.shape
    row_count = len(matrix.indptr) - 1
    q_row_count = row_count if returns_q else 0
    padded_rank = get_padded_rank(rank)
    theta = np.zeros((len(features.known_indices) + len(features.unseen_keys), 1 + padded_rank))
    padded_q = np.empty((q_row_count, padded_rank))
    eta = np.empty((output_count, stop - start, row_count))
    q = np.empty((output_count, stop - start, q_row_count, rank))
    for draw in range(start, stop):
        for output in range(output_count):
            _fill_blocks(draws, features, draw, output, theta)
            absorb_relations(relations, theta)
            compute_eta(matrix, draws.w0[draw, output], theta, eta[output, draw - start], padded_q)
            for i in range(q_row_count):
                for s in range(rank):
                    q[output, draw - start, i, s] = padded_q[i, s]
    return eta, q
