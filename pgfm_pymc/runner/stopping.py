"""Decides, between rounds of sampling, whether to stop, to lengthen the chains or to add chains."""

from collections.abc import Iterator

import numpy as np

from pgfm_pymc.posterior.chain_statistics import compute_chain_statistics
from pgfm_pymc.posterior.convergence import (
    MIN_ENSEMBLE_CHAIN_COUNT,
    PredictionErrors,
    have_predictions_converged,
    meets_thresholds,
)
from pgfm_pymc.posterior.monitored import PROBE_KINDS, Quantities
from pgfm_pymc.runner.budget import MIN_SWEEPS_PER_CHAIN, Budget, RunSize

GROWTH_FACTOR = 1.1  # of the chain length, between checks
CHAIN_INCREMENT = 4
# Chains are added from the first length if that is expected to end the run, and from the second in any case.
MIN_SWEEPS_BEFORE_ADDING_CHAINS = 250
MAX_SWEEPS_BEFORE_ADDING_CHAINS = 1000
# With a larger `typical_error`, a chain has contributed fewer than four effective draws.
MAX_MIXING_ERROR = 0.25
CHECK_BOUNDARIES = (12, 50, 100)  # split the probes into the batches that are checked in turn


def _iterate_threshold_results(predictions: np.ndarray) -> Iterator[bool]:
    """Check the quantities that are most likely to fail first, so that a failing check costs little."""
    with np.errstate(invalid="ignore", divide="ignore"):
        between_fractions = predictions.mean(axis=1).var(axis=0) / predictions.var(axis=(0, 1))
    order = np.argsort(-between_fractions)
    for indices in np.split(order, CHECK_BOUNDARIES):
        yield from meets_thresholds(compute_chain_statistics(predictions[..., indices]))


def check_predictions(monitored: Quantities) -> tuple[bool, PredictionErrors]:
    """Return `Diagnosis.predictions_converged` and `Diagnosis.errors`, without the rest of the report."""
    predictions = monitored.select_kinds(*PROBE_KINDS).values
    errors = PredictionErrors.from_quantities(monitored)
    return have_predictions_converged(errors, _iterate_threshold_results(predictions)), errors


def _would_ensemble_converge(errors: PredictionErrors) -> bool:
    """Return whether the smallest ensemble of such chains would converge, as when only a few probes mix slowly."""
    growth = MIN_ENSEMBLE_CHAIN_COUNT / errors.chain_count
    expected = errors._replace(
        chain_count=MIN_ENSEMBLE_CHAIN_COUNT,
        typical_error=errors.typical_error / growth**0.5,
        worst_error=errors.worst_error / growth**0.5,
        width_error=errors.width_error / growth**0.5,
        width_ess=errors.width_ess * growth,
    )
    return growth > 1 and have_predictions_converged(expected, [False])


def _get_ensemble_sweep_count(budget: Budget, total_sweep_count: int, errors: PredictionErrors) -> int:
    """Return the chain length at which the budget goes to more chains, and no longer to longer ones."""
    is_mixing = (
        errors.typical_error**2 * errors.chain_count <= MAX_MIXING_ERROR**2 * budget.initial_size.chain_count
    )
    chain_count = MIN_ENSEMBLE_CHAIN_COUNT if is_mixing else budget.max_chain_count
    sweep_count = total_sweep_count // chain_count
    if _would_ensemble_converge(errors):
        sweep_count = min(sweep_count, MIN_SWEEPS_BEFORE_ADDING_CHAINS)
    return int(np.clip(sweep_count, MIN_SWEEPS_PER_CHAIN, MAX_SWEEPS_BEFORE_ADDING_CHAINS))


def get_next_size(
    budget: Budget, sweep_seconds: float, size: RunSize, errors: PredictionErrors
) -> RunSize | None:
    """Return the size at the next check of a run that has not converged, or None if the budget is exhausted."""
    total_sweep_count = budget.count_total_sweeps(sweep_seconds)
    max_sweep_count = total_sweep_count // size.chain_count
    affordable_chain_count = min(total_sweep_count // size.sweep_count, budget.max_chain_count)
    if affordable_chain_count > size.chain_count:
        ensemble_sweep_count = _get_ensemble_sweep_count(budget, total_sweep_count, errors)
        if size.sweep_count >= ensemble_sweep_count:
            return RunSize(min(size.chain_count + CHAIN_INCREMENT, affordable_chain_count), size.sweep_count)
        max_sweep_count = min(max_sweep_count, ensemble_sweep_count)
    if size.sweep_count >= max_sweep_count:
        return None
    return RunSize(size.chain_count, min(int(GROWTH_FACTOR * size.sweep_count) + 1, max_sweep_count))
