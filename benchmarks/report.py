"""Generates the tables of the README and docs/benchmarks.md from the JSON files in benchmarks/results.

A table stands between `<!-- table: NAME -->` and `<!-- end table -->`. NAME is a key of `TABLES`, or a glob of
result files without the extension, such as `scale/size` or `ranking/*`. Absent results are omitted.
"""

import json
import re
from pathlib import Path

import numpy as np

from benchmarks.markdown import format_number, render_table

ROOT = Path(__file__).parents[1]
RESULTS_DIRECTORY = ROOT / "benchmarks/results"
PAGES = [ROOT / "README.md", ROOT / "docs/benchmarks.md"]
TABLE_BLOCK = re.compile(r"<!-- table: (\S+) -->\n.*?<!-- end table -->", re.DOTALL)

CASE_LABELS = {
    "ml-100k": "ML-100K",
    "ml-100k-rank32": "ML-100K, rank 32",
    "ml-100k-side": "ML-100K with side information",
    "normal": "ML-100K, normal, rank 10",
    "ordinal": "ML-100K, ordinal",
    "ml-1m": "ML-1M",
    "ml-1m-side": "ML-1M without rating 3, side information, rank 16",
    "ml-100k-normal": "ML-100K",
    "ml-100k-ordinal": "ML-100K",
    "ml-1m-normal": "ML-1M",
    "ml-1m-ordinal": "ML-1M",
    "nested-ids": "Simulated, six nested ids",
    "rare": "Simulated, 0.4% positives",
    "binomial": "Simulated binomial",
    "negative-binomial": "Simulated negative binomial",
    "categorical": "Simulated categorical",
    "frappe": "Frappe",
    "frappe-full": "Frappe_x1, rank 16",
    "amazon": "Amazon",
    "musk": "Musk, dense",
    "assistments": "ASSISTments, new students",
    "sonar": "Sonar",
    "sonar-gamma": "Sonar, Gamma(1, 1) priors",
    "australian": "Australian",
    "criteo": "Criteo, 1,999 rows",
    "contraceptive": "Contraceptive, 3 classes",
    "soybean": "Soybean, 19 classes",
    "assistments-tenth": "ASSISTments, a tenth",
    "soup": "Soup, ordinal",
    "small": "Simulated, 1,000 rows",
    "simulated-small": "Simulated, 400 rows",
    "simulated-classes": "Simulated, 3 classes",
}
NON_MIXING_CASES = ("frappe", "amazon", "musk")
HEADLINE_CASES = ("ml-100k", "ml-100k-side", "ml-1m", "normal", "ordinal", "rare", "binomial")


def read_result(name):
    """Return the rows of one result file, or {} if it is absent."""
    path = RESULTS_DIRECTORY / f"{name}.json"
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def compute_medians(case, sampler):
    """Return the median over seeds of each speed figure, or {} if it was not measured."""
    seeds = list(read_result(f"speed/{case}.{sampler}").values())
    return {key: np.median([seed[key] for seed in seeds], axis=0) for key in seeds[0]} if seeds else {}


def rescale_times(figures, factor):
    """Return the speed figures of the same draws, with all times multiplied by `factor`."""
    return figures | {
        "sweep_ms": figures["sweep_ms"] * factor,
        "ess_per_second": figures["ess_per_second"] / factor,
        "loss_curve": figures["loss_curve"] * [factor, 1],
    }


def find_comparisons(cases, sampler):
    """Yield the label and both samplers' medians for each case that has both results."""
    for case in cases:
        gibbs = compute_medians(case, "gibbs")
        reference = compute_medians(case, sampler)
        if not (gibbs and reference):
            continue
        if sampler == "myfm":  # use the sweep time that was measured under the same load as the step's
            reference = rescale_times(reference, gibbs["myfm_sweep_ms"] / reference["sweep_ms"])
        yield CASE_LABELS[case], gibbs, reference


def render_ess_comparison(sampler, sampler_label):
    rows = {}
    cases = [case for case in CASE_LABELS if case not in NON_MIXING_CASES]
    for label, gibbs, reference in find_comparisons(cases, sampler):
        rows[label] = {
            "ms per sweep": gibbs["sweep_ms"],
            f"{sampler_label} ms": reference["sweep_ms"],
            "ESS/s": gibbs["ess_per_second"],
            f"{sampler_label} ESS/s": reference["ess_per_second"],
            "Ratio": f"**{format_number(gibbs['ess_per_second'] / reference['ess_per_second'], 2)}**",
            "Loss": gibbs["loss"],
            f"{sampler_label} loss": reference["loss"],
            "Max R-hat": f"{gibbs['max_rhat']:.2f}",
            f"{sampler_label} max R-hat": f"{reference['max_rhat']:.2f}",
        }
    return render_table(rows, ["Data"])


def find_time_to_loss(loss_curve, target_loss):
    """Return the first CPU time of `loss_curve` with a loss of at most `target_loss`, or None."""
    return next((seconds for seconds, loss in loss_curve if loss <= target_loss), None)


def render_time_to_loss():
    rows = {}
    for label, gibbs, myfm in find_comparisons(NON_MIXING_CASES, "myfm"):
        myfm_seconds, myfm_loss = min(myfm["loss_curve"], key=lambda point: point[1])
        seconds = find_time_to_loss(gibbs["loss_curve"], myfm_loss)
        rows[label] = {
            "myFM's best loss": myfm_loss,
            "myFM CPU seconds": myfm_seconds,
            "CPU seconds to match it": "not reached" if seconds is None else seconds,
            "Ratio": None if seconds is None else f"**{format_number(myfm_seconds / seconds, 2)}**",
            "Final loss": gibbs["loss"],
            "Max R-hat": f"{gibbs['max_rhat']:.2f}",
            "myFM max R-hat": f"{myfm['max_rhat']:.2f}",
        }
    return render_table(rows, ["Data"])


def render_headline():
    rows = {}
    for sampler, heading in (("myfm", "Against myFM"), ("nutpie", "Against NUTS (nutpie)")):
        for label, gibbs, reference in find_comparisons(HEADLINE_CASES, sampler):
            ratio = gibbs["ess_per_second"] / reference["ess_per_second"]
            rows.setdefault(label, {})[heading] = f"{format_number(ratio, 2)}x"
    return render_table(rows, ["Data"])


def render_accuracy():
    rows = {}
    columns = ("log_loss", "log_loss_se", "auc", "rmse", "cpu_seconds")
    for case, label in CASE_LABELS.items():
        for name in (f"accuracy/{case}", f"baselines/{case}.lightgbm", f"baselines/{case}.logistic"):
            for model, result in read_result(name).items():
                rows[label, model] = {column: result.get(column) for column in columns}
                if "log_loss_se" not in result:
                    del rows[label, model]["log_loss_se"]
    return render_table(rows, ["Data", "Model"])


def render_fit_costs():
    rows = {}
    for case, label in CASE_LABELS.items():
        for result in read_result(f"accuracy/{case}").values():
            rows[label] = {
                "chains": round(result["chains"]),
                "Sweeps per chain": round(result["sweeps"]),
                "peak_gb": result["peak_gb"],
                "Fits that warn": f"{result['warned']:.0%}",
            }
    return render_table(rows, ["Data"])


def render_guard():
    rows = {}
    for case in CASE_LABELS:
        rows |= read_result(f"stopping/guard.{case}")
    return render_table(rows, ["Data"])


def render_processors():
    names = {}
    for name, processor in read_result("processors").items():
        if not name.endswith(".myfm"):  # their times are not used
            names.setdefault(processor, []).append(name)
    *others, usual = sorted(names, key=lambda processor: len(names[processor])) or [None]
    rows = {
        processor: {"measurements": ", ".join(f"`{name}`" for name in names[processor])}
        for processor in others
    }
    if usual is not None:
        rows[usual] = {"measurements": "all others" if others else "all"}
    return render_table(rows, ["Processor"])


def render_files(pattern):
    """Render all results that match the glob `pattern` as one table."""
    paths = sorted(RESULTS_DIRECTORY.glob(f"{pattern}.json"))
    results = {path.stem: json.loads(path.read_text(encoding="utf-8")) for path in paths}
    if "*" not in pattern:
        return render_table(next(iter(results.values()), {}))
    rows = {
        (CASE_LABELS.get(name, name), label): row
        for name, result in results.items()
        for label, row in result.items()
    }
    return render_table(rows, ["Case", ""])


TABLES = {
    "headline": render_headline,
    "myfm": lambda: render_ess_comparison("myfm", "myFM"),
    "nuts": lambda: render_ess_comparison("nutpie", "NUTS"),
    "time-to-loss": render_time_to_loss,
    "accuracy": render_accuracy,
    "fit-costs": render_fit_costs,
    "guard": render_guard,
    "processors": render_processors,
}


def update_tables(text):
    """Return `text` with the content of each table block generated from the results."""

    def render_block(match):
        name = match[1]
        table = TABLES[name]() if name in TABLES else render_files(name)
        return "\n\n".join(filter(None, [f"<!-- table: {name} -->", table, "<!-- end table -->"]))

    return TABLE_BLOCK.sub(render_block, text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(update_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
