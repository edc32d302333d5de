import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pgfm_pymc import compute_effects, fold_in, main_effects, predict
from tests.support.posterior import build_trace

INDEX = np.arange(60)
EVENTS = pd.DataFrame({"user": INDEX % 10, "item": INDEX * 5 % 7})
NEW_USER = pd.DataFrame({"user": 500, "item": range(5)})


def test_fold_in_changes_only_the_new_levels():
    trace = build_trace(EVENTS, draw_count=50)
    new = pd.DataFrame({"user": [500] * 30 + [1] * 30, "item": [1] * 30 + [600] * 30})
    folded = fold_in(trace, new, [1] * 30 + [0] * 30, random_seed=0)
    change = (predict(folded, new) - predict(trace, new)).mean(("chain", "draw")).values
    assert change[0] > 0.1
    assert change[30] < -0.1
    np.testing.assert_array_equal(predict(folded, EVENTS), predict(trace, EVENTS))
    assert {"user=500", "item=600"} <= set(main_effects(folded, 50)["feature"])
    np.testing.assert_allclose(*(compute_effects(fit).posterior["main_sd"] for fit in (folded, trace)))


@pytest.mark.parametrize(
    ("family", "y", "trials", "intercept"),
    [("negative_binomial", 3700, None, 2.0), ("binomial", 50, 100_000, -1.0)],
)
def test_fold_in_samples_the_conditional_far_from_the_prior(family, y, trials, intercept):
    trace = build_trace(EVENTS[["user"]], family, rank=0, draw_count=200, spread=0)
    for name, value in {"w0": intercept, "mu_w": 0.0, "lambda_w": 0.5, "dispersion": 5.0}.items():
        if name in trace.posterior:
            trace.posterior[name].values[:] = value
    new = pd.DataFrame({"user": [500] * 4})
    eta = predict(
        fold_in(trace, new, [y] * 4, trials=trials, random_seed=0), new[:1], output="eta"
    ).values.ravel()

    grid = np.linspace(-12, 12, 20_001)
    log_likelihood = stats.nbinom.logpmf(y, 5, 5 / (5 + np.exp(grid)))
    if family == "binomial":
        log_likelihood = stats.binom.logpmf(y, trials, 1 / (1 + np.exp(-grid)))
    log_density = 4 * log_likelihood - 0.25 * (grid - intercept) ** 2
    cdf = np.cumsum(np.exp(log_density - log_density.max()))
    assert stats.kstest(eta, lambda values: np.interp(values, grid, cdf / cdf[-1])).pvalue > 0.001


def test_coupled_and_independent_levels_are_learned_in_one_call():
    trace = build_trace(EVENTS, "normal", draw_count=300, spread=0)
    coupled = pd.DataFrame({"user": [501, 501, 501, 1], "item": [600, 0, 1, 600]})
    y = np.array([2.0, -1.0, 0.5, 3.0, 1.0, -3.0, -2.0, -4.0, -1.0])
    together = fold_in(trace, pd.concat([NEW_USER, coupled]), y, random_seed=0)
    for rows, responses in ((NEW_USER, y[:5]), (coupled, y[5:])):
        alone = fold_in(trace, rows, responses, random_seed=1)
        samples = [predict(fit, rows).values.reshape(-1, len(rows)) for fit in (together, alone, trace)]
        assert stats.ks_2samp(samples[0], samples[1]).pvalue.min() > 0.001
        assert stats.ks_2samp(samples[0], samples[2]).pvalue.min() < 1e-6


def test_sample_weight_equals_copies_of_the_rows():
    trace = build_trace(EVENTS, "normal", draw_count=300, spread=0)
    y = np.array([2.0, -1.0, 0.5, 3.0, 50.0])
    weights = np.array([3, 1, 2, 5, 0])
    weighted = fold_in(trace, NEW_USER, y, sample_weight=weights, random_seed=0)
    copied = fold_in(trace, NEW_USER.loc[np.repeat(range(5), weights)], np.repeat(y, weights), random_seed=1)
    for row in range(5):
        samples = [predict(fit, NEW_USER).values[..., row].ravel() for fit in (weighted, copied)]
        assert stats.ks_2samp(*samples).pvalue > 0.001


def test_level_with_only_zero_weights_keeps_its_prior():
    trace = build_trace(EVENTS, draw_count=300)
    folded = fold_in(
        trace, NEW_USER.assign(user=[500] * 4 + [1]), [1] * 5, sample_weight=[0] * 4 + [1], random_seed=0
    )
    samples = [predict(fit, NEW_USER[:1]).values.ravel() for fit in (folded, trace)]
    assert stats.ks_2samp(*samples).pvalue > 0.001


def test_fold_in_uses_relations_and_builds_the_implicit_set():
    items = pd.DataFrame({"genre": list("abcabcab")})
    trace = build_trace(EVENTS, "normal", relations={"item": items}, implicit_features={"user": "item"})
    new = pd.DataFrame({"user": [500, 500, 3], "item": [0, 1, 7]})
    y = [2.0, -2.0, 3.0]
    folded = fold_in(trace, new, y, sample_weight=[1e6] * 3, random_seed=0)
    np.testing.assert_allclose(predict(folded, new), np.broadcast_to(y, (2, 20, 3)), atol=0.01)
    np.testing.assert_allclose(predict(folded, EVENTS), predict(trace, EVENTS))


def test_fold_in_keeps_the_name_and_the_class_dimension():
    trace = build_trace(EVENTS, "categorical", prefix="choice_")
    folded = fold_in(trace, NEW_USER, [2] * 5, name="choice", random_seed=0)
    assert folded.posterior["choice_V"].dims == trace.posterior["choice_V"].dims
    error_before, error_after = (
        1 - predict(fit, NEW_USER).sel({"class": 2}).mean() for fit in (trace, folded)
    )
    assert error_after < 0.8 * error_before


def test_further_rows_of_a_folded_level_raise():
    folded = fold_in(build_trace(EVENTS), NEW_USER, [1] * 5, random_seed=0)
    with pytest.raises(ValueError, match="no unseen levels"):
        fold_in(folded, NEW_USER, [1] * 5)
    with pytest.raises(ValueError, match="further rows for 'user=500'"):
        fold_in(folded, NEW_USER.assign(user=[500, 500, 500, 501, 501]), [0] * 5)
    twice = fold_in(folded, NEW_USER.assign(user=501), [0] * 5, random_seed=0)
    assert predict(twice, NEW_USER).equals(predict(folded, NEW_USER))


def test_fold_in_requires_an_offset_if_the_fit_had_one():
    trace = build_trace(EVENTS)
    trace.constant_data["offset"] = ("row", np.full(60, np.log(10)))
    with pytest.raises(ValueError, match="offset is required"):
        fold_in(trace, NEW_USER, [1] * 5)
    folded = fold_in(trace, NEW_USER, [1] * 5, offset=np.log(10))
    with pytest.raises(ValueError, match="offset is required"):
        fold_in(folded, NEW_USER.assign(user=501), [1] * 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sample_weight": [1, 1, -1, 1, 1]}, "sample_weight"), ({"sweeps": 0}, "sweeps")],
)
def test_invalid_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fold_in(build_trace(EVENTS), NEW_USER, [1] * 5, **options)
