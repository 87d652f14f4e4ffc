"""Generates the k-means, Gaussian mixture and HDBSCAN candidates for a recommendation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from methods.hdbscan import MutualReachabilityTree
from methods.kmeans.model_selection import SelectionResult
from methods.kmeans.null_reference import sample_null_reference
from methods.kmeans.silhouette_scan import MAX_EXHAUSTIVE_K
from methods.mixture.em import run_em
from methods.mixture.gaussians import CovarianceModel
from methods.mixture.initialization import build_kmeans_partitions
from methods.mixture.observations import Observations
from methods.numerics.arrays import Integers, Matrix
from methods.numerics.nearest_center import (
    find_nearest_centers,
)
from methods.numerics.neighbors import NeighborIndex
from methods.numerics.weighted_rows import WeightedRows, count_distinct_rows
from schemas.requests import Reduce

# The search space. Each additional candidate adds to the run time of every diagnosis.
MIN_SAMPLES_GRID = (2, 8)
MIN_CLUSTER_FRACTION_GRID = (0.01, 0.025, 0.12)
MIN_CLUSTER_SIZE = 6
MAX_MIN_SAMPLES = 50
MAX_MIXTURE_ROWS = 600
MAX_MIXTURE_FEATURES = 20
MIN_DISTINCT_VALUES = 10
MAX_MIXTURE_COMPONENTS = 8
# The search over k stops after this many consecutive fits that do not lower the BIC.
MAX_FITS_WITHOUT_IMPROVEMENT = 2
EM_N_INIT = 3
EM_TOLERANCE = 1e-3
EM_MAX_ITERATIONS = 30


@dataclass
class Candidate:
    """A clustering of the sample, with the method and parameters that reproduce it."""

    method: str
    params: dict[str, Any]
    """The parameters for a fit on the full table."""
    labels: Integers
    """Shape (n_samples,): consecutive integers from 0. Noise has its nearest cluster's label."""
    beats_null_reference: bool = False
    """Whether it fits the sample clearly better than it fits a null reference without clusters."""
    reduce: Reduce | None = None
    """The reduction whose output is clustered, if the candidate adds one."""

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1


def iter_kmeans_candidates(X: Matrix, selection: SelectionResult) -> Iterator[Candidate]:
    """Yield the selected k, each k up to `MAX_EXHAUSTIVE_K`, and the best k above it."""
    best_k, silhouettes = selection.scores.best_silhouette, selection.scores.silhouette
    best_large_k = sorted(
        selection.scores.k[MAX_EXHAUSTIVE_K:], key=lambda k: silhouettes[k - 1] or 0
    )[-1:]
    # With a fixed k, outliers would form separate clusters.
    other_ks = (
        [] if selection.is_outlier.any() else selection.scores.k[1:MAX_EXHAUSTIVE_K] + best_large_k
    )
    for k in dict.fromkeys([best_k, *other_ks]):
        labels = _assign_noise_and_relabel(
            X, find_nearest_centers(X, selection.centers_by_k[k - 1]).labels
        )
        params = {"n_clusters": k if k != best_k or selection.equals_fixed_k_fit else "auto"}
        yield Candidate("kmeans", params, labels, k == best_k and selection.scores.has_structure)


def iter_mixture_candidates(
    X: Matrix, has_outliers: bool, rng: np.random.Generator
) -> Iterator[Candidate]:
    """Yield the Gaussian mixture with the lowest BIC, unless it has one component.

    Yield nothing above `MAX_MIXTURE_FEATURES` features, or if a non-constant feature has fewer than
    `MIN_DISTINCT_VALUES` values, since each value would become a cluster.
    """
    X_subset = X[:MAX_MIXTURE_ROWS]
    if X.shape[1] > MAX_MIXTURE_FEATURES or any(
        1 < len(np.unique(column)) < MIN_DISTINCT_VALUES for column in X_subset.T
    ):
        return
    fitter, fits, bics = _MixtureFitter(X_subset), list[tuple[float, Matrix]](), list[float]()
    for k in range(1, MAX_MIXTURE_COMPONENTS + 1):
        fits.append(fitter.fit(k))
        n_parameters = fitter.covariance_model.count_parameters(k)
        bics.append(n_parameters * np.log(len(X_subset)) - 2 * fits[-1][0])
        if min(bics[-MAX_FITS_WITHOUT_IMPROVEMENT:]) != min(bics):
            break
    if (k := int(np.argmin(bics)) + 1) == 1:
        return

    # Extra components also raise the likelihood of skewed or uniform data, but they raise that of
    # the null reference equally, so its gain is the threshold.
    X_null = sample_null_reference(WeightedRows.from_matrix(X_subset), rng)
    null_fitter = _MixtureFitter(X_null)
    null_gain = null_fitter.fit(count_distinct_rows(X_null, max_count=k))[0] - null_fitter.fit(1)[0]
    gain = (fits[k - 1][0] - fits[0][0]) / len(X_subset)
    beats_null_reference = gain > 0.05 + (1.3 * null_gain + 15) / len(X_null)
    labels = (
        Observations(X, None, fitter.covariance_model.basis)
        .compute_log_densities(fits[k - 1][1])
        .argmax(axis=0)
    )
    # The sample excludes outliers, which need additional components in the full fit.
    params = {"n_clusters": "auto" if has_outliers else k, "covariance_type": "full"}
    yield Candidate(
        "gaussian_mixture", params, _assign_noise_and_relabel(X, labels), beats_null_reference
    )


class _MixtureFitter:
    """Approximate EM fits. The estimator's full search would dominate a diagnosis's run time."""

    def __init__(self, X: Matrix) -> None:
        self.covariance_model = CovarianceModel.from_data(X, None, "full")
        self.rows = Observations(X, None, self.covariance_model.basis)

    def fit(self, k: int) -> tuple[float, Matrix]:
        """Fit `k` components, and return the log-likelihood and the log-density coefficients."""
        rows, covariance_model = self.rows, self.covariance_model
        starts = rows.compute_stats_by_label(
            build_kmeans_partitions(rows, covariance_model, k, EM_N_INIT if k > 1 else 1, 0), k
        )
        best = run_em(rows, covariance_model, starts, EM_TOLERANCE, EM_MAX_ITERATIONS).select_best()
        mixture = covariance_model.run_m_step(best.stats)
        return best.log_likelihoods[0], mixture.compute_coefficients(rows.basis)[0]


def iter_hdbscan_candidates(unique_rows: WeightedRows, n_rows: int) -> Iterator[Candidate]:
    """Yield HDBSCAN clusterings over the grids of `min_samples` and `min_cluster_size`.

    The weights of `unique_rows` are duplicate counts. Both parameters are scaled from the sample,
    including its duplicates, to the table's `n_rows`.
    """
    X, counts = unique_rows.X, unique_rows.weights.astype(int)
    X_repeated, first_indices = X.repeat(counts, axis=0), counts.cumsum() - counts
    scale_factor = n_rows / len(X_repeated)
    for min_samples in MIN_SAMPLES_GRID:
        tree, smallest_cluster_size = MutualReachabilityTree.build(X_repeated, min_samples), 0
        for min_cluster_size in (
            max(MIN_CLUSTER_SIZE, int(fraction * len(X_repeated)))
            for fraction in MIN_CLUSTER_FRACTION_GRID
        ):
            if min_cluster_size <= smallest_cluster_size:
                continue
            params = {
                "min_cluster_size": round(min_cluster_size * scale_factor),
                "min_samples": min(round(min_samples * scale_factor), MAX_MIN_SAMPLES),
                "assign_noise": True,
            }
            labels = tree.extract_clusters(min_cluster_size, "eom")[tree.inverse[first_indices]]
            # A higher `min_cluster_size` that every cluster already meets would change little.
            smallest_cluster_size = min(
                np.bincount(labels + 1, counts)[1:], default=len(X_repeated)
            )
            yield Candidate("hdbscan", params, _assign_noise_and_relabel(X, labels))


def _assign_noise_and_relabel(X: Matrix, labels: Integers) -> Integers:
    """Give each noise row the label of its nearest clustered row, and make labels consecutive."""
    if (is_noise := labels < 0).any() and not is_noise.all():
        nearest = NeighborIndex(X[~is_noise]).query_nearest(X[is_noise])[1]
        labels[is_noise] = labels[~is_noise][nearest]
    return np.unique(labels, return_inverse=True)[1]
