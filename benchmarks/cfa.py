"""Benchmark CFA of the five bfi scales (CSV over HTTP) against lavaan, excluding R's start-up."""

import shutil
import subprocess
import sys
from functools import partial

import orjson

from benchmarks.harness import (
    format_duration,
    print_header,
    print_row,
    send_request,
    start_latentia,
    time_interleaved,
)

MODEL = ";".join(
    f"{factor} =~ " + " + ".join(f"{factor}{j}" for j in range(1, 6)) for factor in "ACENO"
)
# Case name: (Latentia options, lavaan arguments).
CASES = {
    "ML": ({}, ""),
    "MLM": ({"estimator": "mlm"}, ', estimator = "MLM"'),
    "Full-information ML": ({"missing": "available"}, ', missing = "ml"'),
    "WLSMV": ({"estimator": "wlsmv"}, ", ordered = TRUE"),
}
LAVAAN_SCRIPT = """
suppressMessages(library(lavaan))
fit_model <- function() cfa("{model}", psych::bfi[1:25]{options})
compute_indices <- function(fit) list(standardizedSolution(fit, se = FALSE), fitMeasures(fit),
                                      modindices(fit))
time_median <- function(workload) median(replicate(5, system.time(workload())[["elapsed"]]))
fit <- fit_model()
invisible(compute_indices(fit))
chi2 <- format(tail(fit@test, 1)[[1]]$stat, digits = 10)
cat(time_median(fit_model), time_median(function() compute_indices(fit)), chi2)
"""


def run_r(code):
    return subprocess.run(["Rscript", "-e", code], capture_output=True, check=True).stdout


def run_benchmarks(name_filter):
    if not shutil.which("Rscript"):
        print("(R is not installed: it needs r-cran-lavaan and r-cran-psych)", file=sys.stderr)
        return
    csv_body = run_r("write.csv(psych::bfi[1:25], row.names = FALSE)")
    print_header(
        "Estimator", "Latentia", "`cfa()`", "Ratio", "With indices", "Ratio", "χ²", "lavaan's χ²"
    )
    with start_latentia() as server:
        for name, (options, r_options) in CASES.items():
            if name_filter not in name:
                continue
            workload = partial(
                send_request,
                server.port,
                "/fit",
                csv_body,
                "text/csv",
                method="cfa",
                model=MODEL,
                **options,
            )
            seconds, responses = time_interleaved({name: workload}, rounds=9)
            fit_seconds, indices_seconds, peer_chi2 = map(
                float, run_r(LAVAAN_SCRIPT.format(model=MODEL, options=r_options)).split()
            )
            time_cells = [
                cell
                for peer_seconds in (fit_seconds, fit_seconds + indices_seconds)
                for cell in (format_duration(peer_seconds), f"{peer_seconds / seconds[name]:.1f}×")
            ]
            latentia_chi2 = orjson.loads(responses[name])["summary"]["fit"]["chi2"]
            print_row(
                name,
                format_duration(seconds[name]),
                *time_cells,
                f"{latentia_chi2:.3f}",
                f"{peer_chi2:.3f}",
            )
