"""Accuracy on the outside data that `docs/data.md` describes."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold

from benchmarks import datasets
from benchmarks.cases import CASES
from pgfm_pymc import Priors, diagnose, fm_model, predict_summary
from tests.support.helpers import fit_briefly, sample_model


def sample_case(case, draws, tune):
    return sample_model(fm_model(case.X, case.y, rank=8, groups=case.groups), draws, tune)


def test_movielens_100k_accuracy_and_convergence():
    case = CASES["ml-100k"]()
    # With 400 draws, a quarter of the pairs of chains have an R-hat above 1.01.
    idata = sample_case(case, draws=1000, tune=100)
    probabilities = predict_summary(idata, case.X_test)["mean"]
    assert log_loss(case.y_test, probabilities) <= 0.544
    assert roc_auc_score(case.y_test, probabilities) >= 0.793
    assert diagnose(idata).table.r_hat["w0"] <= 1.01


def test_amazon_log_loss_is_below_published_xgboost_result():
    """catboost/benchmarks reports 0.1633 for XGBoost on this split."""
    case = CASES["amazon"]()
    probabilities = predict_summary(sample_case(case, draws=100, tune=50), case.X_test)["mean"]
    assert log_loss(case.y_test, probabilities) < 0.1633


@pytest.mark.parametrize("priors", [None, Priors(beta_w=1.0, beta_v=1.0)], ids=["default", "Gamma(1, 1)"])
def test_sonar_cross_validated_auc(priors):
    table = datasets.load_uci("sonar", download=False)
    X = table.drop(columns="label").to_numpy()
    y = table.label.to_numpy()
    scores = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        fit = fit_briefly(X[train], y[train], rank=8, priors=priors, max_sweeps=400)
        scores.append(roc_auc_score(y[test], fit.predict_proba(X[test])[:, 1]))
    assert np.mean(scores) >= 0.90
