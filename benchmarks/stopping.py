"""When the default fit stops: its accuracy against a run ten times as long, and the time of small and warm fits."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score, train_test_split

import pgfm_pymc as fm
from benchmarks import datasets
from benchmarks.harness import measure_time, run_benchmarks
from benchmarks.report import CASE_LABELS
from benchmarks.tasks import ALL_COLUMNS, ID_COLUMNS

LONG_RUN_FACTOR = 10
MAX_LOSS_DIFFERENCE = 0.0005
MAX_RELATIVE_LOSS_DIFFERENCE = 0.002
MAX_RELATIVE_WIDTH_DIFFERENCE = 0.03


def split_table(table, response, test_fraction=0.5):
    """Return X_train, X_test, y_train and y_test."""
    return train_test_split(
        table.drop(columns=response), table[response], test_size=test_fraction, random_state=0
    )


def split_movielens(columns=ID_COLUMNS):
    """Hold out a tenth of the u3 training file, which leaves the test rows of the accuracy table unused."""
    ratings, _ = datasets.load_movielens_100k()
    return split_table(ratings[columns].assign(label=ratings.rating >= 4), "label", 0.1)


def split_simulation(training_row_count, **options):
    data = fm.simulate(training_row_count + 5000, random_seed=0, **options)
    return train_test_split(data.frame, data.y, train_size=training_row_count, shuffle=False)


def split_assistments():
    """Use the answers of a tenth of the students."""
    answers, _ = datasets.load_assistments()
    answers = answers[answers.user_id.isin(answers.user_id.unique()[::10])]
    return split_table(answers[["user_id", "item_id", "skill_id", "correct"]], "correct", 0.3)


def split_soup():
    table = pd.read_csv(datasets.find_data_file("other/soup.csv"))
    return split_table(table[["RESP", "PRODID", "DAY", "SURENESS"]].astype({"RESP": str}), "SURENESS")


# The loader of each data set, and the parameters that differ from the defaults.
GUARD_CASES = {
    "ml-100k": (split_movielens, {}),
    "ml-100k-side": (partial(split_movielens, ALL_COLUMNS), {}),
    "assistments-tenth": (split_assistments, {}),
    "australian": (lambda: split_table(datasets.load_uci("australian"), "label"), {}),
    "soup": (split_soup, {"family": "ordinal"}),
    "simulated-small": (partial(split_simulation, 400), {}),
    "simulated-classes": (partial(split_simulation, 3000, family="categorical", n_classes=3), {}),
}


def evaluate_fit(fit, X, y):
    """Return the log-loss, and the mean width of the 90% intervals."""
    widths = np.diff(fit.predict_interval(X), axis=-1)
    return log_loss(y, fit.predict_proba(X), labels=fit.classes_), widths.mean()


def fit_timed(estimator, X, y):
    """Fit `estimator`, and return its row of a table. A short fit first loads the kernels."""
    short_parameters = estimator.get_params() | {"chains": 1, "max_sweeps": 12}
    fm.FMClassifier(**short_parameters).fit(X, y)
    with measure_time() as elapsed:
        estimator.fit(X, y)
    return {
        "cpu_seconds": elapsed["cpu"],
        "chains": estimator.n_chains_,
        "sweeps": estimator.n_sweeps_,
        "predictions_converged": estimator.diagnosis_.predictions_converged,
    }


def measure_guard_case(load_split, parameters):
    X, X_test, y, y_test = load_split()
    stopped = fm.FMClassifier(random_state=0, **parameters)
    row = fit_timed(stopped, X, y)
    long_run = fm.FMClassifier(chains=stopped.n_chains_, max_sweeps=150, random_state=1, **parameters).fit(
        X, y
    )
    long_run.sample_more(LONG_RUN_FACTOR * stopped.n_sweeps_ - long_run.n_sweeps_)
    loss, width = evaluate_fit(stopped, X_test, y_test)
    long_loss, long_width = evaluate_fit(long_run, X_test, y_test)
    loss_tolerance = max(MAX_LOSS_DIFFERENCE, MAX_RELATIVE_LOSS_DIFFERENCE * long_loss)
    is_width_close = abs(width / long_width - 1) <= MAX_RELATIVE_WIDTH_DIFFERENCE
    return row | {
        "log_loss": loss,
        "log_loss_of_long_run": long_loss,
        "interval_width_ratio": width / long_width,
        "within_tolerance": bool(abs(loss - long_loss) <= loss_tolerance and is_width_close),
    }


def measure_guard(name):
    return {CASE_LABELS[name]: measure_guard_case(*GUARD_CASES[name])}


def measure_small_fits():
    data = fm.simulate(500, random_seed=0)
    rows = {"400 rows": fit_timed(fm.FMClassifier(random_state=0), data.frame[:400], data.y[:400])}
    with measure_time() as elapsed:
        cross_val_score(fm.FMClassifier(random_state=0), data.frame, data.y, cv=5)
    rows["5-fold cross-validation on 500 rows"] = {"cpu_seconds": elapsed["cpu"]}
    X, _, y, _ = split_table(pd.read_csv(datasets.find_data_file("other/soybean.csv")), "Class", 1 / 3)
    rows["Soybean, 455 rows"] = fit_timed(fm.FMClassifier(categorical=list(X), random_state=0), X, y)
    return rows


def measure_warm_start():
    """Refit ML-100K after its training rows have grown by a tenth."""
    X, X_test, y, y_test = split_movielens()
    old_row_count = round(len(X) / 1.1)
    warm = fm.FMClassifier(warm_start=True, random_state=0).fit(X[:old_row_count], y[:old_row_count])
    rows = {}
    for name, estimator in {"cold start": fm.FMClassifier(random_state=0), "warm start": warm}.items():
        row = fit_timed(estimator, X, y)
        loss, width = evaluate_fit(estimator, X_test, y_test)
        rows[name] = row | {"log_loss": loss, "interval_width": width}
    return rows


if __name__ == "__main__":
    measurements = {f"guard.{name}": partial(measure_guard, name) for name in GUARD_CASES}
    measurements |= {
        "small_fits": measure_small_fits,
        "warm_start": measure_warm_start,
    }
    run_benchmarks("stopping", __doc__, measurements)
