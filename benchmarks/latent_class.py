"""Benchmark latent classes over HTTP against StepMix and poLCA, excluding their start-up."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import orjson

from benchmarks import peers
from benchmarks.cfa import run_r
from benchmarks.harness import (
    encode_npy,
    fit_over_http,
    format_duration,
    print_header,
    print_row,
    start_latentia,
    time_interleaved,
)

# Rows, features and classes.
CASES = [(1_311, 12, 3), (10_000, 20, 5)]
# The peers use 10 initialisations, and Latentia its default of 20.
STEPMIX_SCRIPT = """
import sys, time
import numpy as np
from stepmix.stepmix import StepMix
X = np.loadtxt(sys.argv[1], dtype=int) - 1
model = StepMix(
    int(sys.argv[2]), measurement="categorical", n_init=10, random_state=0, progress_bar=0
)
start_time = time.perf_counter()
model.fit(X)
print([time.perf_counter() - start_time, float(model.score(X)) * len(X)])
"""
POLCA_SCRIPT = """
if (!suppressMessages(require(poLCA))) quit()
X <- read.table("{path}")
formula <- as.formula(paste0("cbind(", toString(names(X)), ") ~ 1"))
set.seed(0)
seconds <- system.time(fit <- poLCA(formula, X, {k}, nrep = 10, verbose = FALSE, calc.se = FALSE))
cat(sprintf("[%f, %f]", seconds[["elapsed"]], fit$llik))
"""


def simulate_responses(n_rows, n_features, n_classes):
    """Return codes from 1 to 4, of overlapping classes."""
    rng = np.random.default_rng(0)
    cumulative = rng.dirichlet([2] * 4, (n_classes, n_features)).cumsum(axis=2)[..., :-1]
    thresholds = cumulative[rng.integers(n_classes, size=n_rows)]
    return 1 + (rng.random((n_rows, n_features, 1)) > thresholds).sum(axis=2)


def iter_peer_results(path, k):
    """Yield the name, seconds and log-likelihood of each installed peer."""
    if python := peers.find_python("stepmix"):
        stdout = subprocess.check_output([python, "-c", STEPMIX_SCRIPT, path, str(k)])
        yield "StepMix", *orjson.loads(stdout.splitlines()[-1])
    if shutil.which("Rscript") and (stdout := run_r(POLCA_SCRIPT.format(path=path, k=k))):
        yield "poLCA", *orjson.loads(stdout)
    else:
        print("(poLCA is not installed: it needs R and r-polca)", file=sys.stderr)


def run_benchmarks(name_filter):
    print_header("Case", "Latentia", "Peer", "Ratio", "Log-likelihood", "The peer's")
    with start_latentia() as server:
        for n_rows, n_features, k in CASES:
            if name_filter not in (name := f"{n_rows:,} × {n_features}, {k} classes"):
                continue
            X = simulate_responses(n_rows, n_features, k)
            workload = partial(fit_over_http, server, encode_npy(X), "latent_class", n_clusters=k)
            seconds, results = time_interleaved({"latentia": workload})
            with tempfile.NamedTemporaryFile() as file:
                np.savetxt(file.name, X, "%d")
                for peer, peer_seconds, peer_log_likelihood in iter_peer_results(file.name, k):
                    print_row(
                        f"{name}, {peer}",
                        format_duration(seconds["latentia"]),
                        format_duration(peer_seconds),
                        f"{peer_seconds / seconds['latentia']:.1f}×",
                        f"{results['latentia']['summary']['log_likelihood']:,.2f}",
                        f"{peer_log_likelihood:,.2f}",
                    )
