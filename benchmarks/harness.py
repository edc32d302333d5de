"""Shared by the benchmarks: timers, sampling helpers, the JSON results and the command line."""

import argparse
import contextlib
import json
import logging
import multiprocessing
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

import pgfm_pymc as fm
from benchmarks.datasets import MissingDataError

RESULTS_DIRECTORY = Path(__file__).parent / "results"


@contextlib.contextmanager
def measure_time():
    """Yield a dict that receives the block's `cpu` and `wall` seconds."""
    elapsed = {}
    cpu_start = time.process_time()
    wall_start = time.perf_counter()
    yield elapsed
    elapsed.update(cpu=time.process_time() - cpu_start, wall=time.perf_counter() - wall_start)


def measure_wall_seconds(function, repeats=1):
    """Return the minimum wall-clock time of `function` over `repeats` calls."""
    times = []
    for _ in range(repeats):
        with measure_time() as elapsed:
            function()
        times.append(elapsed["wall"])
    return min(times)


def get_peak_gb():
    """Return the peak resident memory of this process (Linux)."""
    lines = Path("/proc/self/status").read_text().splitlines()
    (line,) = (line for line in lines if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e9


def suppress_messages():
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")


def run_in_new_process(function, *arguments):
    """Call `function` in a new interpreter, which isolates its peak memory and caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), suppress_messages) as pool:
        return pool.submit(function, *arguments).result()


def sample_gibbs(model, draws, tune, chains=2, threads=1, seed=0, **options):
    """Call `pm.sample` with the step, running the chains sequentially."""
    import pymc as pm

    options = {"cores": 1, "progressbar": False, "compute_convergence_checks": False} | options
    with model:
        step = fm.PGFMGibbs(threads=threads)
        return pm.sample(draws, tune=tune, chains=chains, step=step, random_seed=seed, **options)


def record_processor(name):
    """Store the name of this machine's processor (Linux) as that of the result `name`."""
    path = RESULTS_DIRECTORY / "processors.json"
    processors = json.loads(path.read_text()) if path.exists() else {}
    processors[name] = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    path.write_text(json.dumps(processors, indent=1, sort_keys=True) + "\n")


def run_benchmarks(suite, description, measurements):
    """Run the `measurements` that the command line selects, each in a new process.

    A measurement returns {row: {column: value}}, which is printed and saved as results/<suite>/<name>.json.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", choices=list(measurements), help="all by default")
    for name in parser.parse_args().names or measurements:
        try:
            rows = run_in_new_process(measurements[name])
        except MissingDataError as error:
            print(f"\n{name}\nskipped: {error}", flush=True)
            continue
        path = RESULTS_DIRECTORY / suite / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(rows, indent=1, default=lambda value: value.tolist()) + "\n")
        record_processor(f"{suite}/{name}")
        table = pd.DataFrame.from_dict(rows, orient="index")
        table = table.drop(columns="loss_curve", errors="ignore")
        print(f"\n{name}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)


def load_result(suite, name):
    """Return what `run_benchmarks` saved for one measurement."""
    return json.loads((RESULTS_DIRECTORY / suite / f"{name}.json").read_text())
