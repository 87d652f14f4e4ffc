"""Benchmark mixtures over HTTP against mclust (excluding R's start-up) and scikit-learn."""

import shutil
import sys
import tempfile
from functools import partial

import numpy as np
import orjson
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.preprocessing import scale

from benchmarks.cfa import run_r
from benchmarks.harness import (
    NPY,
    encode_npy,
    fit_over_http,
    format_duration,
    make_blobs,
    print_header,
    print_row,
    send_request,
    start_latentia,
    time_interleaved,
)
from methods.mixture.search import LOOKAHEAD_COUNTS

MCLUST_SCRIPT = """
suppressMessages(library(mclust))
X <- as.matrix(read.table("{path}"))
set.seed(0)
types <- c("VII", "VVI", "EEE", "VVV")
seconds <- system.time(fit <- Mclust(X, 1:20, types, verbose = FALSE))[["elapsed"]]
cat(seconds, format(-fit$bic, digits = 10), fit$modelName, fit$G)
"""


def make_lognormal_table(n_rows, n_features):
    """Return log-normal features with three common factors."""
    rng = np.random.default_rng(0)
    common_part = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, n_features))
    return np.exp(5 + 0.5 * common_part + 0.8 * rng.normal(size=common_part.shape)).round(2)


def benchmark_model_selection(server, make_table):
    """Compare with one mclust run. Both get standardized data, so the BICs are comparable."""
    if not shutil.which("Rscript"):
        print("(R is not installed: it needs r-cran-mclust)", file=sys.stderr)
        return None
    X = scale(make_table())
    seconds, results = time_interleaved(
        {"latentia": partial(fit_over_http, server, encode_npy(X), "gaussian_mixture")}
    )
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, X)
        peer_seconds, peer_bic, peer_covariance_type, k = (
            run_r(MCLUST_SCRIPT.format(path=file.name)).decode().split()
        )
    params, summary = results["latentia"]["params"], results["latentia"]["summary"]
    latentia_bic = f"{summary['bic']:,.0f} ({params['n_clusters']} {params['covariance_type']})"
    return (
        seconds["latentia"],
        float(peer_seconds),
        f"BIC {latentia_bic} against {float(peer_bic):,.0f} ({k} {peer_covariance_type})",
    )


def benchmark_fixed_k(server, n_init):
    """Latentia uses its default of ten initializations. `n_init` applies to scikit-learn."""
    X = make_blobs(100_000, 8, 8)
    seconds, results = time_interleaved(
        {
            "latentia": partial(
                fit_over_http, server, encode_npy(X), "gaussian_mixture", n_clusters=8
            ),
            "peer": lambda: GaussianMixture(8, n_init=n_init, random_state=0).fit(scale(X)),
        },
        rounds=3 if n_init == 1 else 1,
    )
    peer_log_likelihood = len(X) * (results["peer"].score(scale(X)) - np.log(X.std(axis=0)).sum())
    gain = results["latentia"]["summary"]["log_likelihood"] - peer_log_likelihood
    return *seconds.values(), f"log-likelihood {gain:+.1f}"


def select_cluster_count(X, max_clusters):
    """Return scikit-learn's count of lowest BIC, among Latentia's types for a wide table."""
    candidates = (
        GaussianMixture(k, covariance_type=covariance_type, random_state=0).fit(X)
        for covariance_type in ("diag", "spherical")
        for k in range(1, max_clusters + 1)
    )
    return min(candidates, key=lambda candidate: candidate.bic(X)).n_components


def benchmark_bayesian(server, shape, peer_n_init, peer_selects_count=False, **params):
    """Compare with scikit-learn's variational fit, which does not draw from the posterior.

    It is given k or, with `peer_selects_count`, tries the counts that Latentia's search tries.
    """
    X, k = make_blobs(*shape), shape[2]
    peer = BayesianGaussianMixture(
        n_init=peer_n_init,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=1,
        random_state=0,
    )

    def fit_peer():
        scaled = scale(X)
        count = select_cluster_count(scaled, k + LOOKAHEAD_COUNTS) if peer_selects_count else k
        return peer.set_params(n_components=count).fit(scaled)

    seconds, results = time_interleaved(
        {
            "latentia": partial(fit_over_http, server, encode_npy(X), "bayesian_mixture", **params),
            "peer": fit_peer,
        },
        rounds=1 if peer_n_init * len(X) > 100_000 else 3,
    )
    model_id, summary = results["latentia"]["id"], results["latentia"]["summary"]
    labels = orjson.loads(
        send_request(server.port, "/predict", encode_npy(X), NPY, model_id=model_id)
    )["labels"]
    quality = f"adjusted Rand index {adjusted_rand_score(labels, peer.predict(scale(X))):.3f}"
    return *seconds.values(), quality + (
        f", R-hat {summary['r_hat']:.3f}" if summary["r_hat"] else ""
    )


benchmark_wide_variational = partial(
    benchmark_bayesian, shape=(1_000, 70, 4), peer_n_init=1, inference="variational"
)
CASES = {
    "`auto`, breast cancer 569 × 30; mclust": (
        5,
        partial(benchmark_model_selection, make_table=lambda: load_breast_cancer().data),
    ),
    "`auto`, skewed amounts 2,000 × 17; mclust": (
        5,
        partial(benchmark_model_selection, make_table=partial(make_lognormal_table, 2_000, 17)),
    ),
    "`auto`, 4 groups 300 × 5; mclust": (
        None,
        partial(benchmark_model_selection, make_table=partial(make_blobs, 300, 5, 4)),
    ),
    "`auto`, 15 groups 1,500 × 6; mclust": (
        None,
        partial(
            benchmark_model_selection, make_table=partial(make_blobs, 1_500, 6, 15, center_std=4)
        ),
    ),
    "100k × 8, k=8; one scikit-learn start": (None, partial(benchmark_fixed_k, n_init=1)),
    "100k × 8, k=8; ten scikit-learn starts": (3, partial(benchmark_fixed_k, n_init=10)),
    "Variational 20k × 8, k=8; ten scikit-learn starts": (
        None,
        partial(benchmark_bayesian, shape=(20_000, 8, 8), peer_n_init=10, n_clusters=8),
    ),
    "Variational 1,000 × 70, k=4; one start each": (
        None,
        partial(benchmark_wide_variational, n_clusters=4, n_init=1),
    ),
    "Variational 1,000 × 70, k=4; ten starts each": (
        1,
        partial(benchmark_wide_variational, n_clusters=4, peer_n_init=10),
    ),
    "Variational 1,000 × 70, `auto`; scikit-learn selects k by BIC too": (
        1,
        partial(benchmark_wide_variational, peer_selects_count=True),
    ),
    "Variational 1,000 × 70, `auto`; one scikit-learn start, given k": (
        None,
        benchmark_wide_variational,
    ),
    "Gibbs 1,000 × 70, `auto`; scikit-learn does not sample": (
        None,
        partial(benchmark_bayesian, shape=(1_000, 70, 4), peer_n_init=1),
    ),
}


def run_benchmarks(name_filter):
    print_header("Mixture; peer", "Latentia", "Peer", "Ratio", "Target", "Quality against the peer")
    with start_latentia() as server:
        for name, (target, case) in CASES.items():
            if name_filter in name and (result := case(server)):
                latentia_seconds, peer_seconds, quality = result
                ratio, target_cell = (
                    f"{peer_seconds / latentia_seconds:.2f}×",
                    f"{target}×" if target else "",
                )
                print_row(
                    name,
                    format_duration(latentia_seconds),
                    format_duration(peer_seconds),
                    ratio,
                    target_cell,
                    quality,
                )
