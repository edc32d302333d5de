import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgfm_pymc.posterior.convergence import PredictionErrors
from pgfm_pymc.runner.budget import COLD_START, WARM_START, Budget, Limits, RunSize
from pgfm_pymc.runner.stopping import get_next_size

LARGE_ENTRY_COUNT = 10**6


def plan_run(
    sweep_seconds, limits=None, chain_error=0.1, entry_count=LARGE_ENTRY_COUNT, initial_phase=COLD_START
):
    """Return the sizes at all checks of a run that never converges."""
    budget = Budget.from_limits(limits or Limits(), entry_count, 1000, initial_phase)
    sizes = [budget.initial_size]
    while True:
        errors = PredictionErrors(*sizes[-1], typical_error=chain_error / sizes[-1].chain_count ** 0.5)
        size = get_next_size(budget, sweep_seconds, sizes[-1], errors)
        if size is None:
            return sizes
        sizes.append(size)


@given(st.floats(1e-5, 10), st.floats(0.01, 1), st.sampled_from([COLD_START, WARM_START]))
def test_run_grows_in_one_dimension_at_a_time_and_uses_its_budget(sweep_seconds, chain_error, initial_phase):
    sizes = plan_run(sweep_seconds, chain_error=chain_error, initial_phase=initial_phase)
    for before, after in itertools.pairwise(sizes):
        assert (
            sorted([after.chain_count - before.chain_count, after.sweep_count - before.sweep_count])[0] == 0
        )
        assert after != before
    allowed_sweep_count = min(max(160 / sweep_seconds, 600), 16_000)
    assert 0.97 * allowed_sweep_count <= sizes[-1].chain_count * sizes[-1].sweep_count <= allowed_sweep_count


def test_chains_that_do_not_mix_get_more_and_shorter_chains():
    assert plan_run(0.04, chain_error=0.1)[-1] == RunSize(8, 500)
    assert plan_run(0.04, chain_error=0.8)[-1] == RunSize(16, 250)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, RunSize(8, 300)),
        ({"worst_error": 0.3}, RunSize(4, 331)),
        ({"drift": 0.3}, RunSize(4, 331)),
        ({"width_error": 0.03}, RunSize(4, 331)),
        ({"chain_count": 8, "worst_error": 0.21}, RunSize(8, 331)),
    ],
    ids=str,
)
def test_chains_are_added_early_only_if_their_average_would_converge(changes, expected):
    budget = Budget.from_limits(Limits(), LARGE_ENTRY_COUNT, 1000, COLD_START)
    errors = PredictionErrors(4, 250, 0.05, 0.25, drift=0, width_error=0.02, width_ess=20, width_drift=0)
    errors = errors._replace(**changes)
    assert get_next_size(budget, 0.005, RunSize(errors.chain_count, 300), errors) == expected


def test_small_data_get_a_smaller_budget():
    assert plan_run(0.01, Limits(chains=4), entry_count=1000)[-1] == RunSize(4, 750)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [(Limits(chains=2), (2, 2000)), (Limits(max_sweeps=700), (4, 700)), (Limits(max_draws=10), (5, 800))],
)
def test_limits_bound_the_run(limits, expected):
    assert plan_run(0.04, limits, chain_error=0.8)[-1] == expected


@pytest.mark.parametrize(("draw_bytes", "expected"), [(10, 1600), (10**6, 1000), (10**8, 100)])
def test_default_draw_count_follows_the_size_of_a_draw(draw_bytes, expected):
    assert Budget.from_limits(Limits(), 1, draw_bytes, COLD_START).max_draw_count == expected
