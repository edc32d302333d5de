"""The chain's contract: reproducibility, adaptation, regimes and precision."""

import pickle

import numpy as np
import pytest

from pgfm_pymc.design import row_matrix
from pgfm_pymc.mcmc.adaptation import Regime
from pgfm_pymc.mcmc.chain import Chain
from pgfm_pymc.mcmc.moves import level_blocks
from tests.support.chains import ALL_FAMILIES, create_target, start_chain
from tests.support.helpers import create_design


def create_family_target(family, kind="sides", row_count=60, **options):
    X, groups = create_design(kind, row_count)
    y = np.random.default_rng(0).integers(2 if family == "bernoulli" else 4, size=row_count)
    return create_target(X, y, groups, family=family, trials=5 if family == "binomial" else None, **options)


def uses_single_precision(chain):
    return chain.target.design.fields[0].max_block_row_count <= chain.state.single_precision_row_limit


def create_rate_target(row_count, rate):
    X, groups = create_design("one-hot", row_count)
    return create_target(X, np.random.default_rng(0).random(row_count) < rate, groups, priors=None)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_chain_continues_exactly_from_pickled_state(family):
    target = create_family_target(family)
    chain = start_chain(target, sweep_count=7)
    chain.compute_log_likelihood()
    restored = Chain(target, pickle.loads(pickle.dumps(chain.state)))
    for sweep in range(10):
        assert chain.sweep(sweep < 4).moves == restored.sweep(sweep < 4).moves
    np.testing.assert_equal(chain.get_values(), restored.get_values())
    assert chain.compute_log_likelihood() == restored.compute_log_likelihood()


@pytest.mark.parametrize("family", ALL_FAMILIES)
@pytest.mark.parametrize("kind", ["mixed", "sides"])
def test_draws_are_independent_of_thread_count(family, kind, monkeypatch):
    monkeypatch.setattr(row_matrix, "ROWS_PER_CHUNK", 100)
    monkeypatch.setattr(level_blocks, "VALUES_PER_TASK", 1)
    target = create_family_target(family, kind, 600)
    chains = [Chain(target, np.random.default_rng(0), threads) for threads in (1, 3)]
    for chain in chains:
        for _ in range(6):
            chain.sweep(tuning=True)
    np.testing.assert_equal(*(chain.get_values() for chain in chains))


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_nothing_adapts_after_tuning(family):
    chain = start_chain(
        create_rate_target(1000, 0.02) if family == "bernoulli" else create_family_target(family, "one-hot")
    )
    snapshots = []
    for tuning in (True, True, False):
        for _ in range(12):
            chain.sweep(tuning)
        snapshots.append(pickle.dumps(chain.state.adaptations))
    assert snapshots[0] != snapshots[1] == snapshots[2]


def test_chains_start_dispersed_at_base_rate():
    target = create_rate_target(5000, 0.01)
    starts = [start_chain(target, seed).get_eta() for seed in (0, 1)]
    assert [eta.mean() for eta in starts] == pytest.approx([np.log(1 / 99)] * 2, abs=0.5)
    assert np.std(starts[0] - starts[1]) > 0.2


@pytest.mark.parametrize(
    ("row_count", "rate", "expected"),
    [
        (1000, 0.4, Regime.SMALL),
        (1000, 0.02, Regime.SMALL_LOW_INFORMATION),
        (30_000, 0.4, Regime.LARGE),
        (30_000, 0.1, Regime.LARGE),
        (30_000, 0.03, Regime.LARGE_LOW_INFORMATION),
    ],
)
def test_regime_follows_size_and_information_ratio(row_count, rate, expected):
    assert (
        start_chain(create_rate_target(row_count, rate), sweep_count=12).sweep(tuning=False).regime
        == expected
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"family": "bernoulli"}, True),
        ({"family": "bernoulli", "sample_weight": 1e6}, False),
        ({"family": "binomial", "trials": 100}, True),
        ({"family": "binomial", "trials": 10**6}, False),
    ],
)
def test_single_precision_is_limited_to_wide_posteriors(options, expected):
    X, groups = create_design("one-hot", 6000)
    chain = start_chain(create_target(X, np.arange(6000) % 2, groups, **options), sweep_count=1)
    assert uses_single_precision(chain) == expected


@pytest.mark.parametrize(
    ("noise", "unit", "expected"), [(0.5, 1, True), (0.1, 1, False), (0.02, 1, False), (0.5, 1e30, False)]
)
def test_single_precision_follows_noise_and_units_of_normal_response(noise, unit, expected):
    X, groups = create_design("one-hot", 6000)
    y = unit * np.random.default_rng(0).normal(X @ np.arange(7), noise)
    chain = start_chain(create_target(X, y, groups, family="normal", priors=None), sweep_count=40)
    assert uses_single_precision(chain) == expected
    assert np.std(chain.get_eta() - y) == pytest.approx(unit * noise, rel=0.1)


def test_normal_response_with_huge_mean_is_fitted():
    X, groups = create_design("one-hot", 600)
    signal = 100 * X @ np.linspace(-1, 2, 7)
    y = 1.7e15 + np.random.default_rng(0).normal(signal, 10)
    chain = start_chain(create_target(X, y, groups, family="normal", priors=None), sweep_count=40)
    assert np.abs(chain.get_eta() - 1.7e15 - signal).mean() < 3
    assert chain.state.parameter**-0.5 == pytest.approx(10, rel=0.15)


@pytest.mark.parametrize("mean", [0.05, 3700.0])
def test_poisson_chain_finds_levels_far_from_their_start(mean):
    X, groups = create_design("one-hot", 6000)
    rates = mean * np.exp(X @ np.linspace(-3, 3, 7))
    target = create_target(X, np.random.default_rng(0).poisson(rates), groups, family="poisson", priors=None)
    error = start_chain(target, sweep_count=50).get_eta() - np.log(rates)
    assert np.abs(error[rates > 0.5]).max() < 0.2
