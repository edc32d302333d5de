"""What each optional move contributes: ESS per CPU-second with the default schedule, and without that move."""

from functools import partial

import arviz as az
import numpy as np
import pandas as pd

from benchmarks.cases import CASES
from benchmarks.harness import measure_time, run_benchmarks
from pgfm_pymc.mcmc.chain import Chain
from pgfm_pymc.mcmc.schedule import NEVER, SCHEDULE
from pgfm_pymc.mcmc.target import Target
from pgfm_pymc.spec.problem import Problem

CHAIN_COUNT = 2
SEED_COUNT = 3
ROW_COUNT = 200
# For each case, the sweeps of a chain and the moves to remove.
ABLATIONS = {
    "ml-100k": (600, ["collapsed_scales", "factor_translation", "weight_translation", "factor_rescaling"]),
    "ml-100k-side": (600, ["relation_shift"]),
    "rare": (400, ["hamiltonian"]),
    "amazon": (400, ["hamiltonian"]),
    "small": (1500, ["collapsed_scales"]),
    "sonar": (3000, ["hamiltonian", "global_rescaling"]),
}


def remove_move(name):
    return {regime: row._replace(periods={**row.periods, name: NEVER}) for regime, row in SCHEDULE.items()}


def compute_ess(draws):
    draws = np.array(draws)
    return np.minimum(az.ess(draws, method="bulk"), az.ess(draws, method="tail", prob=(0.05, 0.95)))


def measure_schedule(problem, X_test, sweep_count, schedule, seed):
    """Return the median ESS per second of held-out predictions, and the lowest of the intercept and the scales."""
    target, rows = Target.from_problem(problem), problem.features.encoder.transform(X_test[:ROW_COUNT]).matrix
    warm_up = Chain(target, np.random.default_rng(seed), 1, schedule)
    for _ in range(8):
        warm_up.sweep(tuning=True)
    predictions, scales, intercepts, cpu_seconds = [], [], [], 0.0
    for rng in np.random.default_rng(seed).spawn(CHAIN_COUNT):
        chain = Chain(target, rng, 1, schedule)
        for sweep in range(sweep_count):
            with measure_time() as elapsed:
                chain.sweep(tuning=sweep < sweep_count // 5)
            cpu_seconds += elapsed["cpu"]
            if sweep >= sweep_count // 5:
                parameters = chain.state.outputs[0]
                w, V = parameters.theta[:, 0], parameters.theta[:, 1:]
                pairs = np.sum((rows @ V) ** 2 - rows.power(2) @ V**2, axis=1) / 2
                predictions.append(parameters.w0 + rows @ w + pairs)
                scales.append(np.append(1 / parameters.lam[:, 0], np.mean(1 / parameters.lam[:, 1:], axis=1)))
                intercepts.append([parameters.w0])
    ess = [
        compute_ess(np.reshape(draws, (CHAIN_COUNT, -1, len(draws[0]))))
        for draws in (predictions, scales, intercepts)
    ]
    return {
        "sweep_ms": 1e3 * cpu_seconds / sweep_count / CHAIN_COUNT,
        "predictions": np.median(ess[0]) / cpu_seconds,
        "slowest_scale": ess[1].min() / cpu_seconds,
        "intercept": ess[2].min() / cpu_seconds,
    }


def create_problem(case):
    options = {"rank": case.rank, "groups": case.groups, "family": case.family, "trials": case.trials}
    return Problem.from_inputs(case.X, case.y, priors=None, **options)


def measure_case(name):
    case = CASES[name]()
    sweep_count, moves = ABLATIONS[name]
    problem = create_problem(case)
    schedules = {"all moves": SCHEDULE} | {f"without {move}": remove_move(move) for move in moves}
    rows = {}
    for label, schedule in schedules.items():
        seeds = [
            measure_schedule(problem, case.X_test, sweep_count, schedule, seed) for seed in range(SEED_COUNT)
        ]
        rows[label] = pd.DataFrame(seeds).median().to_dict()
    return rows


if __name__ == "__main__":
    run_benchmarks("ablation", __doc__, {name: partial(measure_case, name) for name in ABLATIONS})
