"""Short runs, and slow references that share no code with the sampler."""

import warnings
from itertools import combinations

import numpy as np
from polyagamma import random_polyagamma
from sklearn.exceptions import ConvergenceWarning

import pgfm_pymc as fm
from pgfm_pymc import FMClassifier, Priors

FAMILIES = ["bernoulli", "binomial", "negative_binomial", "normal", "categorical", "ordinal"]
INFORMATIVE_PRIORS = Priors(mu_w0=0.2, lambda_w0=2.0, gamma_0=3.0, alpha=5.0, beta_w=1.5, beta_v=1.2)


def sample_model(model, draws=20, tune=10, chains=2, seed=1, step=None, **options):
    import pymc as pm

    options = {"cores": 1, "progressbar": False, "compute_convergence_checks": False} | options
    with model:
        return pm.sample(
            draws, tune=tune, chains=chains, random_seed=seed, step=step or fm.PGFMGibbs(), **options
        )


def fit_briefly(X, y, estimator=FMClassifier, trials=None, offset=None, **parameters):
    """Return a short fit, for tests that do not need convergence."""
    parameters = {"rank": 2, "chains": 2, "max_sweeps": 30, "random_state": 0} | parameters
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator(**parameters).fit(X, y, trials=trials, offset=offset)


def create_design(kind, row_count, seed=0):
    """Return a small dense X with its groups.

    `kind` is "dense", "one-hot" (two fields), "sides" (also columns that they determine), "mixed", or
    "small fields" ("mixed" with three more fields: one determines a number, and one is incomplete and has an
    unused level).
    """
    rng = np.random.default_rng(seed)
    fields = [np.eye(size)[rng.permutation(row_count) % size] for size in (4, 3)]
    numbers = 0.7 * rng.standard_normal((row_count, 3))
    if kind == "dense":
        return numbers, np.zeros(3, int)
    if kind == "one-hot":
        return np.hstack(fields), np.repeat([0, 1], [4, 3])
    if kind == "sides":
        first, second = fields
        own = [first @ np.eye(2)[[0, 1, 1, 0]], first @ [[1], [1], [0], [2]]]
        shared = [first @ rng.normal(0, 0.4, (4, 8)), second @ [[2], [0], [-1.5]]]
        return np.hstack([*fields, *own, *shared]), np.repeat(range(5), [4, 3, 2, 1, 9])
    if kind == "small fields":
        X, groups = create_design("mixed", row_count, seed)
        binary = [np.eye(2)[rng.integers(2, size=row_count)] for _ in range(2)]
        incomplete = np.diag([1, 1, 0])[rng.permutation(row_count) % 3]
        return np.hstack([X, *binary, incomplete, binary[0] @ [[0.5], [-1]]]), np.append(
            groups, np.repeat([4, 5, 6, 7], [2, 2, 3, 1])
        )
    sometimes = np.eye(3)[rng.integers(3, size=row_count)][:, :2] * numbers[:, 2:]
    return np.hstack([*fields, numbers[:, :2], sometimes]), np.repeat([0, 1, 2, 3], [4, 3, 2, 2])


def compute_eta_by_pairs(X, w0, w, V):
    eta = w0 + X @ w
    for a, b in combinations(range(X.shape[1]), 2):
        eta = eta + (V[a] @ V[b]) * X[:, a] * X[:, b]
    return eta


def run_scalar_gibbs(rng, X, y, groups, rank, priors, sweeps):
    """Yield the states of the paper's sampler: omega, then each hyperparameter and each coefficient alone."""
    p, members = priors, [groups == g for g in range(groups.max() + 1)]
    w0, theta = 0.0, 0.3 * rng.standard_normal((X.shape[1], 1 + rank))
    mu, lam = np.zeros((len(members), 1 + rank)), np.ones((len(members), 1 + rank))

    def sample_coefficient(value, slope, mean, precision):
        rest = eta - value * slope
        total = precision + omega @ slope**2
        new = rng.normal((precision * mean + slope @ (y - 0.5 - omega * rest)) / total, total**-0.5)
        return new, rest + new * slope

    for _ in range(sweeps):
        eta = compute_eta_by_pairs(X, w0, theta[:, 0], theta[:, 1:])
        omega = random_polyagamma(1, eta, random_state=rng)
        w0, eta = sample_coefficient(w0, np.ones(len(y)), p.mu_w0, p.lambda_w0)
        for s in range(1 + rank):
            for g, member in enumerate(members):
                values, n = theta[member, s], member.sum()
                squares = np.sum((values - mu[g, s]) ** 2) + p.gamma_0 * (mu[g, s] - p.mu_0) ** 2
                lam[g, s] = rng.gamma(
                    p.alpha + (n + 1) / 2, 1 / ((p.beta_v if s else p.beta_w) + squares / 2)
                )
                weight = n + p.gamma_0
                mu[g, s] = rng.normal(
                    (values.sum() + p.gamma_0 * p.mu_0) / weight, (weight * lam[g, s]) ** -0.5
                )
            for j, g in enumerate(groups):
                slope = X[:, j] * (X @ theta[:, s] - X[:, j] * theta[j, s]) if s else X[:, j]
                theta[j, s], eta = sample_coefficient(theta[j, s], slope, mu[g, s], lam[g, s])
        yield w0, eta, lam.copy()
