"""Threads, large inputs, start-up, and the time of each public feature."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import pgfm_pymc as fm
from benchmarks import datasets
from benchmarks.harness import (
    get_peak_gb,
    measure_time,
    measure_wall_seconds,
    run_benchmarks,
    run_in_new_process,
    sample_gibbs,
)
from pgfm_pymc.encoding.fitting import fit_encoder
from pgfm_pymc.mcmc.chain import Chain
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.spec.problem import Problem
from pgfm_pymc.utils.threads import ThreadPool

ID_COLUMNS = ["user", "item"]
SIZES = [(10**6, (20_000, 5_000)), (5 * 10**6, (1_100_000, 5_000)), (5 * 10**7, (20_000, 5_000))]
SIZE_SWEEP_COUNT = 10
THREAD_SWEEP_COUNT = 6
SIMULATION_BATCH_SIZE = 10**6


def create_classifier(**parameters):
    return fm.FMClassifier(random_state=0, progressbar=False, **parameters)


def simulate_clicks(row_count, level_counts):
    """Return id columns with skewed popularity, and clicks from a rank-4 FM, without large temporaries."""
    rng = np.random.default_rng(0)
    coefficients = [rng.normal(0, 0.5, (count, 5)) for count in level_counts]
    ids = np.empty((len(level_counts), row_count), np.int32)
    y = np.empty(row_count, bool)
    for start in range(0, row_count, SIMULATION_BATCH_SIZE):
        batch = slice(start, start + SIMULATION_BATCH_SIZE)
        eta = np.zeros(len(y[batch]))
        q = np.zeros((len(eta), 4))
        for column, theta in zip(ids, coefficients):
            column[batch] = len(theta) * rng.random(len(eta)) ** 2
            gathered = theta[column[batch]]
            eta += gathered[:, 0] + np.einsum("ij,ij->i", q, gathered[:, 1:])
            q += gathered[:, 1:]
        y[batch] = rng.random(len(eta)) < expit(eta)
    return pd.DataFrame(ids.T, columns=[f"field{index}_id" for index in range(len(ids))], copy=False), y


def measure_one_size(row_count, level_counts):
    model = create_classifier(chains=1, max_sweeps=SIZE_SWEEP_COUNT)
    model.fit(*simulate_clicks(100_000, (2000, 500)))  # loads the kernels
    X, y = simulate_clicks(row_count, level_counts)
    with measure_time() as elapsed:
        model.fit(X, y)
    feature_count = model.idata_["posterior"].sizes["feature"]
    return {
        "features": feature_count,
        "cpu_seconds": elapsed["cpu"],
        "wall_seconds": elapsed["wall"],
        "peak_gb": get_peak_gb(),
    }


def measure_size(sizes=SIZES):
    """Fit one short chain through the estimator. The peak memory includes the imports and the frame."""
    return {f"{size[0]:,} rows": run_in_new_process(measure_one_size, *size) for size in sizes}


def run_sweeps(chain):
    for _ in range(THREAD_SWEEP_COUNT):
        chain.sweep(tuning=False)
        chain.compute_log_likelihood()


def measure_threads(round_count=30):
    """Time ML-1M sweeps on one and two threads, and the cores that a default fit keeps busy.

    Two independent chains show the speedup that the machine allows. The three settings alternate, so that they
    are timed under the same load.
    """
    ratings = datasets.load_movielens_1m_ratings()
    X = ratings[ID_COLUMNS]
    y = ratings.rating >= 4
    target = Target.from_problem(Problem.from_inputs(X, y, rank=8, family="bernoulli", priors=None))
    thread_counts = {
        "One chain, one thread": [1],
        "One chain, two threads": [2],
        "Two chains, one thread each": [1, 1],
    }
    chains = {
        name: [Chain(target, np.random.default_rng(0), count) for count in counts]
        for name, counts in thread_counts.items()
    }
    pool = ThreadPool(2)
    seconds = pd.DataFrame(
        {
            name: measure_wall_seconds(partial(pool.map, run_sweeps, group)) / len(group)
            for name, group in chains.items()
        }
        for _ in range(round_count)
    )
    milliseconds = 1e3 * seconds.median() / THREAD_SWEEP_COUNT
    rows = {
        name: {"ms per sweep": value, "speedup": milliseconds.iloc[0] / value}
        for name, value in milliseconds.items()
    }
    # A measurement runs in a worker process, where the default is one thread and not every core.
    classifier = create_classifier(max_sweeps=50, n_jobs=-1)
    with measure_time() as elapsed:
        classifier.fit(X, y)
    return rows | {"FMClassifier, every core": {"busy_cores": elapsed["cpu"] / elapsed["wall"]}}


def compare_times(function, reference, reference_name, repeats=2):
    """Return the wall-clock time of `function`, and its ratio to that of `reference`."""
    seconds = measure_wall_seconds(function, repeats)
    ratio = seconds / measure_wall_seconds(reference, repeats)
    return {"seconds": seconds, "reference": reference_name, "ratio_to_reference": ratio}


def run_script(source):
    subprocess.run([sys.executable, "-c", source], check=True, capture_output=True)


def compare_startup():
    imports = "import numpy as np, pymc as pm\n"
    sample = "pm.sample(1, tune=0, chains=1, step={}, progressbar=False, compute_convergence_checks=False)"
    model = "fm.fm_model(np.eye(40)[np.arange(400) % 40], np.arange(400) % 3 > 0)"
    source = f"{imports}import pgfm_pymc as fm\nwith {model}: {sample.format('fm.PGFMGibbs()')}"
    reference = f"{imports}with pm.Model(): pm.Normal('x'); {sample.format('pm.NUTS()')}"
    return compare_times(partial(run_script, source), partial(run_script, reference), "a one-variable model")


def compare_encoding(X):
    return compare_times(
        lambda: fit_encoder(X).transform(X), lambda: OneHotEncoder().fit_transform(X), "OneHotEncoder"
    )


def compare_prediction(X, y):
    """Time predictions from 100 draws, against myFM and a linear pipeline."""
    from myfm import MyFMGibbsClassifier

    fit = create_classifier(chains=2, max_sweeps=150, max_draws=100).fit(X, y)
    draw_count = fit.idata_["posterior"]["w0"].size
    pipeline = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(X, y)
    matrix = sparse.csr_matrix(pipeline[0].transform(X))
    myfm_fit = MyFMGibbsClassifier(fit.rank).fit(
        matrix, y, n_iter=draw_count, n_kept_samples=draw_count, callback=lambda *_: (False, None)
    )
    row = X[:1]
    users, items = (X[[name]].drop_duplicates() for name in X)
    pairs = users.merge(items, how="cross")
    return {
        f"predict, {len(X):,} rows, one thread": compare_times(
            lambda: fm.predict(fit, X, threads=1), lambda: myfm_fit.predict_proba(matrix), "myFM"
        ),
        "predict_proba, one row": compare_times(
            lambda: fit.predict_proba(row), lambda: pipeline.predict_proba(row), "a one-hot Pipeline", 300
        ),
        f"recommend, {len(users):,} users x {len(items):,} items": compare_times(
            lambda: fit.recommend(users, items),
            lambda: fit.predict_proba(pairs),
            "predict_proba on all pairs",
        ),
    }


def measure_latency(row_count=10**6):
    """Time start-up, encoding and prediction, each beside a reference that does the same job."""
    integers, _ = simulate_clicks(row_count, (50_000, 5_000, 300, 20))
    ratings, _ = datasets.load_movielens_100k_ratings()
    return {
        "New interpreter to first draw": compare_startup(),
        f"Encode {row_count:,} x 4 integers": compare_encoding(integers),
        f"Encode {row_count:,} x 4 strings": compare_encoding("v" + integers.astype(str)),
    } | compare_prediction(ratings[ID_COLUMNS], ratings.rating.to_numpy() >= 4)


def measure_updates(**parameters):
    """Add one ML-100K user in twenty by each method, and score those users' held-out rows."""
    train, test = datasets.load_movielens_100k_ratings()
    test = test[test.user % 20 == 0]
    X = train[ID_COLUMNS]
    y = train.rating >= 4
    is_new = train.user % 20 == 0
    is_first_new = train.user == 20
    fit = create_classifier(warm_start=True, **parameters).fit(X[~is_new], y[~is_new])
    fit.fold_in(X[is_first_new], y[is_first_new])  # loads the kernels
    updates = {
        "No update": lambda: fit,
        "fold_in, one user": lambda: fit.fold_in(X[is_first_new], y[is_first_new], random_seed=0),
        "fold_in, all new users": lambda: fit.fold_in(X[is_new], y[is_new], random_seed=0),
        "fit with warm_start=True": lambda: fit.fit(X, y),
        "fit from scratch": lambda: create_classifier(**parameters).fit(X, y),
    }
    rows = {}
    for name, update in updates.items():
        with measure_time() as elapsed:
            updated = update()
        loss = log_loss(test.rating >= 4, updated.predict_proba(test[ID_COLUMNS]))
        rows[name] = {"log_loss": loss, "cpu_seconds": elapsed["cpu"]}
    del rows["No update"]["cpu_seconds"]
    del rows["fold_in, one user"]["log_loss"]
    return rows


def time_features(X, y):
    """Return the wall-clock seconds of each public feature, for 2 chains of 150 sweeps."""
    seconds = {}

    def time_call(name, function, *arguments, **options):
        with measure_time() as elapsed:
            result = function(*arguments, **options)
        seconds[name] = elapsed["wall"]
        return result

    model = time_call("fm_model", fm.fm_model, X, y)
    idata = time_call("pm.sample", sample_gibbs, model, 100, 50, threads=None)
    fit = time_call("FMClassifier.fit", create_classifier(chains=2, max_sweeps=150).fit, X, y)
    time_call("predict", fm.predict, idata, X)
    time_call("predict_summary", fm.predict_summary, idata, X)
    time_call("predict_summary of outcomes", fm.predict_summary, idata, X, output="outcome")
    time_call("predict_proba", fit.predict_proba, X)
    time_call("compute_loo, 1,000 rows", fm.compute_loo, idata, X[:1000], y[:1000])
    for function in (fm.diagnose, fm.plot_trace, fm.aligned_factors, fm.main_effects):
        time_call(function.__name__, function, idata)
    plt.close("all")
    time_call("interactions of columns", fit.interactions)
    time_call("interactions of levels", fit.interactions, of="levels")
    time_call("explain", fit.explain, X[:1])
    with tempfile.TemporaryDirectory() as directory:
        time_call("save", fit.save, Path(directory) / "fit.nc")
        time_call("load", fm.FMClassifier.load, Path(directory) / "fit.nc")
    if isinstance(X, pd.DataFrame):
        user, item = X.columns[:2]
        new_rows = X[:500].assign(**{user: -1 - np.arange(500) % 25})
        time_call("compute_effects", fm.compute_effects, idata)
        time_call("similar", fit.similar, f"{user}={X.iloc[0, 0]}")
        users = X[:1000].drop(columns=item).drop_duplicates()
        items = X[[item]].drop_duplicates()[:1000]
        time_call("recommend, up to 1,000 x 1,000", fit.recommend, users, items)
        time_call("fold_in, 500 rows", fit.fold_in, new_rows, y[:500])
    return seconds


def measure_features(row_count=300_000):
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((row_count // 10, 40))
    dense_y = dense[:, 0] * dense[:, 1] + 2 * rng.logistic(size=len(dense)) > 0
    shape = (row_count // 6, row_count // 15)
    words = sparse.random_array(shape, density=20 / shape[1], format="csr", rng=rng)
    words_y = words @ rng.normal(0, 0.3, shape[1]) + rng.logistic(size=shape[0]) > 0
    inputs = {
        "Frame, 1,000 rows": simulate_clicks(1_000, (40, 25, 4)),
        f"Frame, {row_count:,} rows": simulate_clicks(row_count, (row_count // 15, row_count // 100, 50)),
        f"Dense, {len(dense):,} x 40": (dense, dense_y),
        f"Sparse, {shape[0]:,} x {shape[1]:,}": (words, words_y),
    }
    time_features(*simulate_clicks(1_000, (30, 20, 5)))  # loads the kernels
    time_features(dense[:500], dense_y[:500])
    rows = {}
    for input_name, (X, y) in inputs.items():
        for feature, seconds in time_features(X, y).items():
            rows.setdefault(feature, {})[input_name] = seconds
    return rows


if __name__ == "__main__":
    measurements = {
        "size": measure_size,
        "threads": measure_threads,
        "latency": measure_latency,
        "updates": measure_updates,
        "features": measure_features,
    }
    run_benchmarks("scale", __doc__, measurements)
