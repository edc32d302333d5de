"""The stateless pass against dense linear algebra."""

import numpy as np
import pytest

from pgfm_pymc.design import row_matrix
from pgfm_pymc.design.gradients import sum_weighted_slopes
from pgfm_pymc.design.normal_equations import compute_normal_equations
from pgfm_pymc.utils.threads import ThreadPool
from tests.support.chains import compute_reference_eta, create_target, start_chain
from tests.support.helpers import create_design

ROW_COUNT = 700


@pytest.fixture(autouse=True)
def _use_small_chunks(monkeypatch):
    monkeypatch.setattr(row_matrix, "ROWS_PER_CHUNK", 150)


def create_case(kind, rank, uses_single_precision=False):
    X, groups = create_design(kind, ROW_COUNT)
    chain = start_chain(create_target(X, np.arange(ROW_COUNT) % 2, groups, rank))
    chain.state.single_precision_row_limit = ROW_COUNT if uses_single_precision else 0
    parameters = chain.state.outputs[0]
    return X, chain.target.design, parameters, chain.context.get_coefficients(parameters.w0, parameters.theta)


def compute_slopes(X, parameters, feature):
    slopes = X @ parameters.theta - np.outer(X[:, feature], parameters.theta[feature])
    slopes[:, 0] = 1.0
    return X[:, feature, None] * slopes[:, : 1 + parameters.rank]


def linearize_chunk(_, eta):
    return 1 + eta**2, np.sin(eta)


@pytest.mark.parametrize(("uses_single_precision", "tolerance"), [(False, 1e-12), (True, 1e-5)])
@pytest.mark.parametrize("rank", [0, 1, 4, 8, 10, 21])
@pytest.mark.parametrize("kind", ["one-hot", "mixed", "sides", "small fields"])
def test_normal_equations_match_dense_sums(kind, rank, uses_single_precision, tolerance):
    X, design, parameters, coefficients = create_case(kind, rank, uses_single_precision)
    omega, residual = linearize_chunk(0, compute_reference_eta(X, parameters))
    for field in design.fields:
        systems = compute_normal_equations(field, coefficients, linearize_chunk, ThreadPool(2))
        for level, feature in enumerate(field.features):
            h = compute_slopes(X, parameters, feature)
            expected = np.column_stack([(omega * h.T) @ h, h.T @ residual])[
                np.triu_indices(1 + rank, m=2 + rank)
            ]
            actual = systems.reshape(-1, len(expected), 8)[level // 8, :, level % 8]
            np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


def test_normal_equations_add_over_chunks():
    _, design, _, coefficients = create_case("one-hot", 3)
    field, threads = design.fields[0], ThreadPool(1)
    parts = [
        compute_normal_equations(field, coefficients, linearize_chunk, threads, [index])
        for index in range(len(field.chunks))
    ]
    assert len(parts) > 2
    np.testing.assert_allclose(
        sum(parts), compute_normal_equations(field, coefficients, linearize_chunk, threads)
    )


@pytest.mark.parametrize("rank", [0, 8, 10])
@pytest.mark.parametrize(
    ("kind", "squared"),
    [("one-hot", False), ("sides", False), ("mixed", False), ("mixed", True), ("small fields", False)],
)
def test_weighted_slopes_match_dense_sums(kind, squared, rank):
    X, design, parameters, coefficients = create_case(kind, rank)
    total, sums = sum_weighted_slopes(
        design, design.chunks, coefficients, lambda _, eta: np.sin(eta), ThreadPool(2), squared
    )
    weights = np.sin(compute_reference_eta(X, parameters))
    expected = [
        weights @ compute_slopes(X, parameters, j) ** (2 if squared else 1) for j in range(X.shape[1])
    ]
    assert total == pytest.approx(weights.sum())
    np.testing.assert_allclose(sums[:, : 1 + rank], expected, atol=1e-9)
