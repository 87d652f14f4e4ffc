"""Summaries of the posterior: credible intervals, convergence diagnostics and trace plots."""

import math
from typing import Any

import numpy as np

from methods.bayesian_mixture.conjugate import Prior
from methods.bayesian_mixture.diagnostics import compute_convergence_diagnostics
from methods.bayesian_mixture.draws import PosteriorDraws
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.mixture.quadratic_basis import QuadraticBasis, compute_outer_products
from methods.numerics.arrays import Matrix, sample_row_indices
from methods.reporting.charts import (
    Plot,
    Traces,
)
from schemas.errors import quote_text
from schemas.methods.bayesian_mixture import PriorSummary
from schemas.methods.mixture import MAX_REPORTED_FEATURES
from schemas.text import truncate_text

INTERVAL_QUANTILES = (0.025, 0.975)
MAX_R_HAT = 1.01
MIN_ESS = 400
"""This and `MAX_R_HAT` are the recommendations of Vehtari and others (2021)."""
MAX_TRACE_POINTS = 250
"""Enough to see a trend. More would enlarge the stored model and the plot."""
MAX_CENTER_CELLS = 2**22
"""32 MB of draws per cluster. With many features, the intervals use fewer draws."""
MAX_TRACED_WEIGHTS = 4


def compute_credible_intervals(
    draws: PosteriorDraws, basis: QuadraticBasis, fit_input: FitInput
) -> dict[str, Any]:
    """Return the summary fields with the 95% credible intervals of centres and weights."""
    k, d = draws.means.shape[2:]
    means = draws.means.reshape(-1, k, d)
    means = means[
        sample_row_indices(len(means), max(200, MAX_CENTER_CELLS // fit_input.original.shape[1]))
    ]
    centers = []
    for cluster in range(k):
        original = fit_input.to_original(means[:, cluster] * basis.scale + basis.center)
        if original is not None:
            centers.append(np.quantile(original, INTERVAL_QUANTILES, axis=0))
    lower, upper = np.stack(centers, axis=1).tolist() if centers else (None, None)
    weights = np.quantile(draws.weights, INTERVAL_QUANTILES, axis=(0, 1)).tolist()
    return {
        "centers_lower": lower,
        "centers_upper": upper,
        "weights_lower": weights[0],
        "weights_upper": weights[1],
    }


def check_convergence(
    draws: PosteriorDraws, fit_input: FitInput, warnings: WarningList
) -> dict[str, float | None]:
    """Return the worst value of each diagnostic. Warn of a high R-hat or a low ESS."""
    if draws.log_likelihoods is None:
        return dict.fromkeys(["r_hat", "ess_bulk", "ess_tail"])
    chains, n, k = draws.weights.shape
    names: list[tuple[str | int, ...]] = [("the likelihood",)]
    names += [
        (f"{quote_text(name)} in cluster ", index)
        for index in range(k)
        for name in fit_input.features
    ]
    quantities = [draws.log_likelihoods[..., None], draws.means.reshape(chains, n, -1)]
    if k > 1:
        names += [("the weight of cluster ", index) for index in range(k)]
        quantities.append(draws.weights)
    diagnostics = compute_convergence_diagnostics(
        np.moveaxis(np.concatenate(quantities, axis=2), 2, 0)
    )
    r_hat, bulk, tail = (
        diagnostics.r_hat.max(),
        diagnostics.ess_bulk.min(),
        diagnostics.ess_tail.min(),
    )
    if r_hat > MAX_R_HAT:
        warnings.add_about_clusters(
            "chains_disagree",
            f"R-hat is {r_hat:.3f} for ",
            *names[diagnostics.r_hat.argmax()],
            f", above {MAX_R_HAT}. The "
            "chains have not converged to one clustering, so the results mix several. Raise "
            "'draws', or try another n_clusters.",
        )
    elif min(bulk, tail) < MIN_ESS:
        warnings.add(
            "few_effective_draws",
            f"The effective sample size is only {min(bulk, tail):.0f}, so the bounds of "
            "the credible intervals are imprecise. Raise 'draws'.",
        )
    return {"r_hat": float(r_hat), "ess_bulk": float(bulk), "ess_tail": float(tail)}


def build_traces(draws: PosteriorDraws, log_likelihoods: Matrix) -> dict[str, np.ndarray]:
    """Return the thinned traces: draw indices, log-likelihoods and weights."""
    n_draws = draws.weights.shape[1]
    indices = np.arange(0, n_draws, math.ceil(n_draws / MAX_TRACE_POINTS))
    return {
        "draw": indices,
        "log_likelihood": log_likelihoods[:, indices],
        "weights": draws.weights[:, indices].astype(np.float32),
    }


def summarize_prior(prior: Prior) -> PriorSummary:
    basis = prior.basis
    is_reported = basis.n_features <= MAX_REPORTED_FEATURES
    return PriorSummary(
        mean=basis.center.tolist(),
        mean_precision=prior.mean_precision,
        degrees_of_freedom=prior.degrees_of_freedom,
        covariance=(prior.covariance * compute_outer_products(basis.scale)).tolist()
        if is_reported
        else None,
    )


def build_trace_plot(traces: dict[str, Any], cluster_labels: list[str]) -> Plot:
    series = {"log likelihood": traces["log_likelihood"]}
    if len(weights := np.moveaxis(traces["weights"], 2, 0)) > 1:
        for label, chains in zip(cluster_labels, weights[:MAX_TRACED_WEIGHTS], strict=False):
            series[f"weight of\ncluster {truncate_text(label, 10)}"] = chains
    caption = "Chains that have converged overlap, and show no trend."
    return Plot("traces", "Chain traces", caption, Traces(traces["draw"], series))
