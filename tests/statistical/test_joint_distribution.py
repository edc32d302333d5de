"""Geweke's test with restarts: each move must preserve the joint distribution of parameters and responses.

Replicates are independent, so a correct move fails a test on at most 1 seed in 10,000.
"""

from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy.stats import norm, rankdata

from pgfm_pymc import fm_model
from pgfm_pymc.design import composite_fields
from pgfm_pymc.families.custom import CustomFamily
from pgfm_pymc.mcmc import schedule
from pgfm_pymc.mcmc.adaptation import Regime
from pgfm_pymc.mcmc.chain import Chain
from pgfm_pymc.mcmc.moves import (
    buffered_blocks,
    collapsed_scales,
    factor_rescaling,
    hamiltonian,
    hyperparameters,
    metropolis_blocks,
    relation_blocks,
    relation_shift,
)
from pgfm_pymc.mcmc.target import Target
from tests.support.chains import (
    ALL_FAMILIES,
    apply_moves,
    create_target,
    set_regime,
    start_chain,
)
from tests.support.helpers import INFORMATIVE_PRIORS, create_design

ROW_COUNT = 24
REPLICATES = 1500
SIGNIFICANCE_LEVEL = 1e-4
SWEEP_NUMBER = 48  # `run_sweep` asserts that no move of the schedule is skipped at this number
PRIORS = {
    "free": INFORMATIVE_PRIORS,
    "off-center": replace(INFORMATIVE_PRIORS, mu_0=0.3),
    "fixed means": replace(INFORMATIVE_PRIORS, mu_w=0.2, mu_v=(-0.1, 0.3)),
    "fixed mu_w": replace(INFORMATIVE_PRIORS, mu_w=0.2, lambda_v=3.0),
    "mu_w alone": replace(INFORMATIVE_PRIORS, mu_w=0.2),
    "fixed mu_v": replace(INFORMATIVE_PRIORS, mu_v=0.0, lambda_w=2.0),
    "small factors": replace(INFORMATIVE_PRIORS, beta_v=0.2),
}


@cache
def sample_joint(kind, family, priors, rank):
    """Return a target, and independent draws of its variables and responses from the PyMC model's own graph."""
    X, groups = create_design("mixed" if kind == "empty column" else kind, ROW_COUNT)
    if kind == "empty column":
        X[:, -1] = 0.0
    offset = np.linspace(-1, 1, ROW_COUNT)
    options = {"offset": np.outer(offset, [1, 0, -1]) if family == "categorical" else offset}
    if family == "binomial":
        options["trials"] = np.resize([3, 1, 7, 20, 400], ROW_COUNT)
    y = np.arange(ROW_COUNT) % {"bernoulli": 2, "binomial": 2, "categorical": 3}.get(family, 4)
    options |= {"groups": groups, "rank": rank, "family": family, "priors": PRIORS[priors]}
    model = fm_model(X, y, scale=False, **options)
    mode = pytensor.compile.Mode(linker="py", optimizer="fast_compile")
    responses, *values = pm.draw([model["y"], *model.free_RVs], draws=REPLICATES, random_seed=7, mode=mode)
    draws = [dict(zip((rv.name for rv in model.free_RVs), draw)) for draw in zip(*values)]
    with patch.object(composite_fields, "MIN_ROWS_PER_LEVEL", 1 if kind == "small fields" else ROW_COUNT):
        target = create_target(X, y, **options)
    return target, list(zip(draws, responses.astype(float)))


def compute_statistics(chain):
    values = [chain.compute_log_likelihood(), chain.get_eta()[:4], chain.state.parameter.ravel()[:2]]
    group_index = chain.target.design.group_index
    for parameters in chain.state.outputs[:2]:
        theta, mu, lam = parameters.theta[:, : 1 + parameters.rank], parameters.mu, parameters.lam
        squares = lam[group_index] * (theta - mu[group_index]) ** 2
        values += [parameters.w0, theta, mu, lam, squares.sum(axis=0), squares.sum(axis=1), squares.sum()]
        values += [lam * mu**2, np.log(lam).sum(), (theta**2).sum(axis=0)]
    return np.concatenate([np.ravel(value) for value in values])


def get_variables(chain):
    parameters = deepcopy(chain.state.outputs[0])
    determined = [relation.features for relation in chain.target.design.id_relations]
    others = {"w0": parameters.w0, "parameter": chain.state.parameter}
    return (
        parameters.get_views()
        | others
        | {"relations": parameters.theta[np.concatenate([[0], *determined])[1:], :3]}
    )


def have_same_distribution(before, after):
    """Return whether the rank of every statistic keeps its mean and its spread."""
    ranks = rankdata(np.round(before + after, 9), axis=0) / (2 * len(before) + 1) - 0.5
    scores = np.hstack([ranks, ranks**2])
    change = scores[len(before) :] - scores[: len(before)]
    change = change[:, np.mean(change != 0, axis=0) > 0.2]
    assert change.size, "no statistic changed"
    z = change.mean(axis=0) / change.std(axis=0) * np.sqrt(len(before))
    return np.abs(z).max() < norm.isf(SIGNIFICANCE_LEVEL / 2 / len(z))


def preserves_joint_distribution(
    transition,
    changed=("w0", "w"),
    kind="mixed",
    family="bernoulli",
    priors="free",
    rank=2,
    regime="SMALL",
    repeat_count=2,
    wrap_target=None,
):
    """Return whether `transition` preserves the joint distribution. It must move every element of `changed`."""
    target, draws = sample_joint(kind, family, priors, rank)
    state = start_chain(target, seed=3).state
    for adaptation in state.adaptations:
        adaptation.step_size = 0.45 if family in ("bernoulli", "categorical", "ordinal") else 0.2
    initial_chain = Chain(target, state, threads=1)
    apply_moves(initial_chain, ["hamiltonian"])  # fixes a mass matrix that is independent of the replicates
    state = initial_chain.state
    before, after, is_changed = [], [], {name: [] for name in changed}
    for values, y in draws:
        replicate = replace(target, observations=target.observations._replace(y=y))
        chain = Chain(wrap_target(replicate) if wrap_target else replicate, state, threads=1)
        chain.set_values(values)
        if chain.target.family.is_conjugate:
            set_regime(chain, regime)
        chain.state.sweep_count = SWEEP_NUMBER
        before.append(compute_statistics(chain))
        initial = get_variables(chain)
        for _ in range(repeat_count):
            transition(chain)
        chain.invalidate_eta()
        after.append(compute_statistics(chain))
        final = get_variables(chain)
        for name in changed:
            is_changed[name].append(initial[name] != final[name])
        state.rng = chain.state.rng
    for name in changed:
        assert np.mean(is_changed[name], axis=0).min() > 0.2, f"some element of {name} did not move"
    return have_same_distribution(before, after)


@pytest.fixture(autouse=True)
def _schedule_hamiltonian_move_on_any_design(monkeypatch):
    monkeypatch.setattr(schedule, "_has_many_buffered_features", lambda _: True)


def run_sweep(chain):
    is_first = chain.sweep_count == SWEEP_NUMBER
    info = chain.sweep(tuning=False)
    if is_first:
        periods = schedule.SCHEDULE[info.regime].periods
        applicable = schedule.get_applicable_moves(chain.target, schedule.SCHEDULE)
        if "field_pass" not in applicable:
            applicable -= {move.name for move in schedule.FIELD_MOVES}
        assert set(info.moves) == {name for name in applicable if periods.get(name) != schedule.NEVER}


def select_moves(*names, relaxation=0.0):
    return partial(apply_moves, names=names, relaxation=relaxation)


def run_coarse_hamiltonian(chain):
    """Take steps so long that the Metropolis test rejects often."""
    chain.state.adaptations[0].step_size = 0.75
    apply_moves(chain, ["hamiltonian"], trajectory_length=2.0)


def apply_relabeling(chain):
    apply_moves(chain, ["relabeling"])
    chain.set_values(chain.get_values())


BLOCK_MOVES = ("field_pass", "level_blocks", "buffered_blocks")
COEFFICIENTS = ("w", "V")
# Each case has a transition, the variables of which every element must move, and the kind of design.
CASES = {
    "blocks": (select_moves(*BLOCK_MOVES), COEFFICIENTS, "mixed"),
    "over-relaxed blocks": (select_moves(*BLOCK_MOVES, relaxation=-0.9), COEFFICIENTS, "mixed"),
    "blocks without fields": (
        select_moves("buffered_blocks", relaxation=-0.7),
        ("w0", *COEFFICIENTS),
        "dense",
    ),
    "prior blocks": (select_moves(*BLOCK_MOVES, "prior_blocks"), COEFFICIENTS, "empty column"),
    "intercept": (select_moves("field_pass", "intercept", relaxation=-0.7), ("w0",), "mixed"),
    "collapsed scales": (
        select_moves("field_pass", "collapsed_scales", "level_blocks", relaxation=-0.7),
        ("lambda_w", "lambda_v"),
        "one-hot",
    ),
    "relation blocks": (
        select_moves("field_pass", "level_blocks", "relation_blocks", relaxation=-0.7),
        COEFFICIENTS,
        "sides",
    ),
    "composite blocks": (
        select_moves(*BLOCK_MOVES, "composite_blocks", "prior_blocks", relaxation=-0.7),
        COEFFICIENTS,
        "small fields",
    ),
    "relation shift": (select_moves("relation_shift"), ("relations",), "sides"),
    "relation shift of merged fields": (select_moves("relation_shift"), ("relations",), "small fields"),
    "metropolis blocks": (select_moves("metropolis_blocks"), COEFFICIENTS, "one-hot"),
    "hyperparameters": (select_moves("hyperparameters"), ("lambda_w", "lambda_v"), "mixed"),
    "weight translation": (select_moves("weight_translation"), ("w0", "w"), "one-hot"),
    "factor translation": (select_moves("factor_translation"), ("w",), "mixed"),
    "hamiltonian": (run_coarse_hamiltonian, ("w0", "lambda_w", "lambda_v", *COEFFICIENTS), "mixed"),
}


@pytest.mark.parametrize("priors", ["off-center", "fixed means"])
@pytest.mark.parametrize("case", CASES)
def test_move_preserves_joint_distribution(case, priors):
    assert preserves_joint_distribution(*CASES[case], priors=priors)


@pytest.mark.parametrize("family", ["bernoulli", "ordinal", "categorical"])
def test_global_rescaling_preserves_joint_distribution(family):
    assert preserves_joint_distribution(
        select_moves("global_rescaling"), ("w0", *COEFFICIENTS), family=family
    )


@pytest.mark.parametrize(
    ("kind", "priors"), [("one-hot", "free"), ("sides", "free"), ("sides", "mu_w alone")]
)
def test_factor_rescaling_preserves_joint_distribution(kind, priors):
    assert preserves_joint_distribution(
        select_moves("factor_rescaling"), ("V",), kind, priors=priors, repeat_count=4
    )


def test_relabeling_preserves_joint_distribution():
    assert preserves_joint_distribution(apply_relabeling, ("V",))


@pytest.mark.parametrize("priors", ["off-center", "fixed means"])
def test_relabeling_uses_only_symmetries_of_prior(priors):
    def relabel_and_move(chain):
        apply_relabeling(chain)
        CASES["intercept"][0](chain)

    assert preserves_joint_distribution(relabel_and_move, ("w0",), priors=priors, repeat_count=1)


@pytest.mark.parametrize(
    ("family", "name", "changed"),
    [
        ("negative_binomial", "dispersion", ("parameter",)),
        ("normal", "noise_precision", ("parameter",)),
        ("ordinal", "cutpoints", ("parameter", "w0")),
        ("categorical", "class_translation", ("w0", "w")),
    ],
)
def test_family_move_preserves_joint_distribution(family, name, changed):
    assert preserves_joint_distribution(select_moves(name), changed, family=family)


@pytest.mark.parametrize("scale", [0.3, 1.5])
def test_metropolis_blocks_preserve_joint_distribution_at_any_proposal_scale(scale):
    def run_metropolis(chain):
        chain.state.adaptations[0].proposal_scales = np.full(chain.target.design.feature_count, scale)
        apply_moves(chain, ["metropolis_blocks"])

    assert preserves_joint_distribution(run_metropolis, COEFFICIENTS, "one-hot", "poisson")


def test_custom_likelihood_with_inexact_information_preserves_joint_distribution():
    def wrap_target(target):
        def evaluate_rows(eta):
            y = target.observations.y
            return y * eta - np.logaddexp(0, eta), y - 0.5 - 0.5 * np.tanh(eta / 2), 0.3 * np.cos(eta)

        return replace(target, family=CustomFamily(evaluate_rows))

    transition = select_moves("metropolis_blocks", "hamiltonian")
    assert preserves_joint_distribution(transition, COEFFICIENTS, repeat_count=1, wrap_target=wrap_target)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_sweep_of_each_family_preserves_joint_distribution(family):
    assert preserves_joint_distribution(run_sweep, family=family)


@pytest.mark.parametrize("family", ALL_FAMILIES)
def test_sweep_with_relations_preserves_joint_distribution(family):
    options = {"family": family, "priors": "small factors", "regime": "LARGE", "repeat_count": 1}
    assert preserves_joint_distribution(run_sweep, COEFFICIENTS, "sides", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "dense"},
        {"kind": "sides"},
        {"kind": "one-hot", "regime": "LARGE", "repeat_count": 4},
        {"regime": "LARGE", "family": "ordinal", "repeat_count": 4},
        {"regime": "LARGE_LOW_INFORMATION", "repeat_count": 1},
        {"regime": "SMALL_LOW_INFORMATION", "repeat_count": 1},
        {"priors": "fixed mu_w", "regime": "LARGE"},
        {"priors": "fixed mu_v", "regime": "LARGE"},
        {"rank": 0},
        {"rank": 0, "kind": "sides", "regime": "LARGE"},
        {"rank": 9, "kind": "one-hot"},
        {"rank": 9, "kind": "small fields", "priors": "small factors", "repeat_count": 1},
        {"rank": 9, "kind": "sides", "priors": "small factors", "regime": "LARGE"},
    ],
    ids=str,
)
def test_sweep_preserves_joint_distribution(options):
    assert preserves_joint_distribution(run_sweep, **options)


@pytest.mark.parametrize("kind", ["mixed", "sides"])
def test_sweep_in_single_precision_preserves_joint_distribution(kind, monkeypatch):
    monkeypatch.setattr(Target, "get_single_precision_row_limit", lambda *_: ROW_COUNT)
    monkeypatch.setattr(relation_blocks, "MIN_SINGLE_PRECISION_LEVEL_COUNT", 0)
    assert preserves_joint_distribution(run_sweep, kind=kind, regime="LARGE_LOW_INFORMATION")


def test_every_move_and_regime_is_covered():
    text = Path(__file__).read_text()
    names = [*schedule.MOVES, *(regime.name for regime in Regime if regime != Regime.NONCONJUGATE)]
    assert [name for name in names if f'"{name}"' not in text] == []


def test_wrong_gamma_shape_is_detected(monkeypatch):
    correct = hyperparameters.compute_precision_shape
    monkeypatch.setattr(hyperparameters, "compute_precision_shape", lambda *args: correct(*args) + 0.5)
    assert not preserves_joint_distribution(run_sweep, regime="LARGE")


def test_stale_row_buffer_is_detected(monkeypatch):
    """Each block is drawn as if the blocks before it had not moved."""
    correct = buffered_blocks.sample_blocks

    def sample_with_stale_buffer(buffered, prior, relaxation, noise, theta, row_buffer):
        for index in range(len(buffered.features)):
            one = slice(index, index + 1)
            single = buffered._make(
                [buffered.features[one], buffered.columns.slice_rows(one), buffered.continues_run[one]]
            )
            correct(single, prior, relaxation, noise[one], theta, row_buffer.copy())

    monkeypatch.setattr(buffered_blocks, "sample_blocks", sample_with_stale_buffer)
    assert not preserves_joint_distribution(select_moves("buffered_blocks"), (), "dense")


def test_collapsed_scales_that_leave_the_blocks_behind_are_detected(monkeypatch):
    """The precisions move, but neither the blocks nor their normal equations follow."""
    correct = collapsed_scales.sample_precisions

    def sample_without_blocks(systems, *args):
        correct(systems.copy(), *args[:-1], args[-1].copy())

    monkeypatch.setattr(collapsed_scales, "sample_precisions", sample_without_blocks)
    assert not preserves_joint_distribution(*CASES["collapsed scales"])


def test_factor_rescaling_that_ignores_weights_is_detected(monkeypatch):
    correct = factor_rescaling.standardize_weights
    monkeypatch.setattr(
        factor_rescaling,
        "standardize_weights",
        lambda context, field, pairs: correct(context, field, 0 * pairs),
    )
    assert not preserves_joint_distribution(select_moves("factor_rescaling"), (), "sides")


def test_relation_shift_that_always_accepts_is_detected(monkeypatch):
    correct = relation_shift.shift_features

    def shift_without_test(relation, prior, noise, thresholds, theta):
        correct(relation, prior, noise, np.full_like(thresholds, -np.inf), theta)

    monkeypatch.setattr(relation_shift, "shift_features", shift_without_test)
    assert not preserves_joint_distribution(*CASES["relation shift"])


def test_missing_proposal_density_is_detected(monkeypatch):
    correct = metropolis_blocks.compute_proposal_log_density
    monkeypatch.setattr(metropolis_blocks, "compute_proposal_log_density", lambda *args: 0 * correct(*args))
    assert not preserves_joint_distribution(*CASES["metropolis blocks"])


def test_missing_hamiltonian_acceptance_test_is_detected(monkeypatch):
    correct = hamiltonian.Trajectory.integrate
    monkeypatch.setattr(
        hamiltonian.Trajectory, "integrate", lambda *args: 0.0 if correct(*args) > -30 else -np.inf
    )
    assert not preserves_joint_distribution(*CASES["hamiltonian"])
