"""Adds levels to a fit without a refit, by sampling their blocks with everything else fixed at each draw."""

import numpy as np
from numpy.typing import ArrayLike

from pgfm_pymc.encoding.dataframe import DataFrameEncoder
from pgfm_pymc.encoding.encoded_rows import EncodedRows
from pgfm_pymc.families.observations import Observations
from pgfm_pymc.mcmc.conditional import sample_new_blocks
from pgfm_pymc.posterior.draws import Fit, FMPosterior, replace_datasets
from pgfm_pymc.posterior.observations import encode_observations
from pgfm_pymc.posterior.predictor import RandomSeed
from pgfm_pymc.posterior.rows import CompactRows, find_rows_with_columns
from pgfm_pymc.posterior.trace import build_trace_with_levels
from pgfm_pymc.posterior.training_summary import get_design_moments
from pgfm_pymc.utils.batching import split_range
from pgfm_pymc.utils.validation import check_integer, check_memory

BATCH_VALUE_COUNT = 2**23  # of the blocks and rows of one batch of draws


def fold_in(
    fit: Fit,
    X: object,
    y: ArrayLike,
    *,
    trials: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    sweeps: int | None = None,
    random_seed: RandomSeed = None,
    name: str | None = None,
) -> Fit:
    """Add the unseen levels of `X` to a fit, learning them from `y`.

    For each posterior draw, the new levels are sampled from their conditional given all other variables. Known
    levels and hyperparameters do not change, so this approximates a refit only while the new rows are a small
    fraction of the data. Rows without a new level are not used.

    Parameters
    ----------
    fit : DataTree or estimator
        The result of `pm.sample`, or an estimator, fitted on a DataFrame. It is not modified.
    X : DataFrame, dict or list of dict
        The new rows. They must include all the rows of each new level.
    y : array_like
        The response of each row.
    trials : array_like, optional
        The number of trials in each row, for ``family="binomial"``.
    offset : array_like, optional
        Added to the linear predictor. Required if the model was fitted with an offset.
    sample_weight : array_like, optional
        A non-negative weight for each row. An integer weight is equivalent to that many copies of the row.
    sweeps : int, optional
        A fixed number of sweeps for each draw. By default, sampling continues until it has converged.
    random_seed : int or Generator, optional
        Seeds the sampler.
    name : str, optional
        Selects a factorization machine, if the model has several.

    Returns
    -------
    DataTree or estimator
        A new fit of the same type as `fit`, without training rows.

    Examples
    --------
    >>> import pandas as pd
    >>> import pgfm_pymc as fm
    >>> data = fm.simulate(300, levels=(8, 6), random_seed=0)
    >>> clicks = data.frame.set_axis(["user", "item"], axis=1)
    >>> fit = fm.FMClassifier(rank=2, random_state=0).fit(clicks, data.y)
    >>> new = pd.DataFrame({"user": 99, "item": [0, 1, 2, 3]})
    >>> updated = fm.fold_in(fit, new, [1, 1, 1, 1], random_seed=0)
    >>> bool(updated.predict_proba(new)[0, 1] > fit.predict_proba(new)[0, 1])
    True
    """
    fitted = FMPosterior.from_fit(fit, name)
    encoder = fitted.get_dataframe_encoder("fold_in")
    if sweeps is not None:
        sweeps = check_integer("sweeps", sweeps, 1)
    extended_encoder, old_features = encoder.add_levels(X)
    encoded = extended_encoder.transform(X)
    observations = encode_observations(fitted, X, encoded.matrix.shape[0], y, trials, offset, sample_weight)
    # The index in `fitted` of each feature of `extended_encoder`, or -1 if it is new.
    old_index = np.full(len(extended_encoder.group_index), -1)
    old_index[old_features] = np.arange(len(old_features))
    moments = get_design_moments(fitted)
    is_used = _find_informative_rows(
        extended_encoder, encoded, old_index, moments["feature_mean_square"].values
    )
    if observations.weights is not None:
        is_used &= observations.weights > 0
    rng = np.random.default_rng(random_seed)
    group_index = extended_encoder.group_index
    blocks = _sample_prior_blocks(rng, fitted, group_index[old_index < 0])
    # Coupled levels need more sweeps. They share no row with the others, so the two sets are sampled separately.
    is_coupled = _find_coupled_rows(encoded, old_index < 0)
    for rows in map(np.flatnonzero, (is_used & ~is_coupled, is_used & is_coupled)):
        if len(rows):
            subset = encoded.take(rows), observations.select_rows(rows)
            _update_blocks(rng, fitted, group_index, old_index, *subset, sweeps, blocks)
    return replace_datasets(fit, build_trace_with_levels(fitted, extended_encoder, old_features, blocks))


def _find_informative_rows(
    encoder: DataFrameEncoder, encoded: EncodedRows, old_index: np.ndarray, mean_squares: np.ndarray
) -> np.ndarray:
    """Return whether each row has a new level. Raise `ValueError` for further rows of a folded-in level."""
    is_new = old_index < 0
    if not is_new.any():
        raise ValueError(
            "X has no unseen levels, and fold_in does not change known levels. Refit to use these rows."
        )
    has_new_level = find_rows_with_columns(encoded, is_new)
    unused_features = encoded.matrix[~has_new_level].indices
    is_folded = mean_squares[old_index[unused_features]] == 0  # such a level had no training row
    if is_folded.any():
        raise ValueError(
            f"X has further rows for {encoder.feature_names[unused_features[is_folded.argmax()]]!r}, which an "
            "earlier fold_in added (or whose training rows had zero weight), and fold_in does not update it. "
            "Call fold_in on the original fit with the rows of both batches, or refit."
        )
    return has_new_level


def _find_coupled_rows(encoded: EncodedRows, is_new: np.ndarray) -> np.ndarray:
    """Return whether each row has a new feature that shares any row with another new feature."""
    new_columns = abs(encoded.matrix[:, is_new])
    if encoded.relations is not None:
        new_columns += abs(encoded.matrix) @ abs(encoded.relations[:, is_new])
    is_coupled = new_columns[new_columns.getnnz(axis=1) > 1].getnnz(axis=0) > 0
    return new_columns @ is_coupled > 0


def _sample_prior_blocks(
    rng: np.random.Generator, fitted: FMPosterior, group_index: np.ndarray
) -> np.ndarray:
    """Return a block from the prior of each of `group_index`, as (draw, output, new feature, 1 + rank)."""
    w0, _, _, mu, lam = fitted.draws
    shape = (*w0.shape, len(group_index), 1 + fitted.rank)
    check_memory(
        32.0 * np.prod(shape), "Sampling the new levels", "Fold in fewer levels at a time, or refit."
    )
    return mu[:, :, group_index] + rng.standard_normal(shape) / np.sqrt(lam[:, :, group_index])


def _update_blocks(
    rng: np.random.Generator,
    fitted: FMPosterior,
    group_index: np.ndarray,
    old_index: np.ndarray,
    encoded: EncodedRows,
    observations: Observations,
    sweeps: int | None,
    blocks: np.ndarray,
) -> None:
    """Replace the `blocks` of the new features that `encoded` uses by draws from their conditional."""
    w0, w, V, mu, lam = fitted.draws
    new_features = np.flatnonzero(old_index < 0)
    rows = CompactRows.from_encoded(encoded, group_index)
    matrix, relations = rows.to_matrices()
    features = rows.features.known_indices
    is_new = old_index[features] < 0
    known_features = old_index[features[~is_new]]
    sampled = np.searchsorted(new_features, features[is_new])
    values_per_draw = fitted.output_count * (len(features) + matrix.shape[0]) * (1 + fitted.rank)
    for draws in split_range(fitted.draw_count, BATCH_VALUE_COUNT // values_per_draw):
        theta = np.empty((*w0[draws].shape, len(features), 1 + fitted.rank))
        theta[:, :, ~is_new, 0] = w[draws].take(known_features, axis=2)
        theta[:, :, ~is_new, 1:] = V[draws].take(known_features, axis=2)
        theta[:, :, is_new] = blocks[draws, :, sampled]
        blocks[draws, :, sampled] = sample_new_blocks(
            rng,
            fitted.get_family(),
            observations,
            matrix,
            relations,
            is_new,
            group_index[features],
            w0[draws],
            theta,
            mu[draws],
            lam[draws],
            fitted.get_parameter(draws),
            sweeps,
        )
