"""Limits on the size of a mixture, from the number of rows, memory and computation."""

from methods.mixture.gaussians import CovarianceModel
from methods.mixture.observations import Observations
from methods.numerics.weighted_rows import check_enough_distinct, count_distinct_rows
from schemas.errors import InvalidInputError, LimitExceededError
from schemas.limits import Limits
from schemas.methods.mixture import MixtureParams

MAX_FULL_COVARIANCE_FEATURES = 300
"""A row expands to about n_features² / 2 terms: 45,000 at this limit."""
MAX_STATS_SIZE = 2**23
"""The maximum n_runs × n_clusters × n_terms in one vectorised EM call."""
MIN_ROWS_PER_CLUSTER = 5
"""Limits the counts that `auto` tries. With fewer rows, spurious clusters can minimise BIC."""
MIN_SEARCH_ROWS = 5_000
SEARCH_ROWS_PER_MEAN = 30
"""Initialisations are compared on a coreset of `MIN_SEARCH_ROWS` rows, or of this many rows per
mean parameter if that is more. A larger coreset detects smaller clusters, and slows every run.
"""


def get_search_sample_size(k: int, sample: Observations) -> int:
    return max(MIN_SEARCH_ROWS, SEARCH_ROWS_PER_MEAN * k * sample.basis.n_features)


def check_full_covariance_features(n_features: int) -> None:
    if n_features > MAX_FULL_COVARIANCE_FEATURES:
        raise LimitExceededError(
            f"Covariance matrices take at most {MAX_FULL_COVARIANCE_FEATURES} features, not "
            f"{n_features:,}. Use 'reduce', or set covariance_type to 'diag'."
        )


def resolve_cluster_counts(
    sample: Observations, model: CovarianceModel, params: MixtureParams
) -> range:
    """Return the cluster counts to try. Raise if no count is feasible."""
    d, n, requested = sample.basis.n_features, int(sample.total_weight), params.n_clusters
    min_clusters, max_count = (
        (1, params.max_clusters) if requested == "auto" else (requested, requested)
    )
    n_distinct = count_distinct_rows(sample.X, max_count)
    check_enough_distinct(min_clusters, n_distinct)
    min_rows = min_clusters + (1 if sample.basis.is_diagonal else d)
    if n < min_rows:
        raise InvalidInputError(
            f"{min_clusters} cluster(s) with {model.covariance_type} covariances of {d:,} "
            f"features need at least {min_rows:,} rows, and the table has {n:,}. Send more rows, "
            "or use fewer features or 'reduce'."
        )
    max_by_memory = MAX_STATS_SIZE // (params.n_init * sample.basis.n_terms)
    if min_clusters > max_by_memory:
        raise LimitExceededError(
            f"{params.n_init} starts of {min_clusters} cluster(s) in {d:,} features take too much "
            "memory. Lower n_init or n_clusters, or use 'reduce'."
        )
    max_by_rows = max(min_clusters, n // max(model.min_cluster_rows, MIN_ROWS_PER_CLUSTER))
    return range(min_clusters, min(max_count, n_distinct, max_by_rows, max_by_memory) + 1)


def check_work(sample: Observations, counts: range, params: MixtureParams, limits: Limits) -> None:
    """Check the estimated operation count against `limits`.

    Well-separated clusters take about 5 iterations per initialisation, 60 per split-and-merge move,
    and 5 on all rows.
    """
    n, n_iterations = len(sample.X), 5 * params.n_init + 60
    n_evaluations = sum(
        k * (n_iterations * min(n, get_search_sample_size(k, sample)) + 5 * n)
        for k in counts
        if k > 1
    )
    limits.check_work(
        n_evaluations * (2 * sample.basis.n_terms + 100),  # Two matrix products and an exponential.
        "Lower n_clusters or n_init, fit on fewer rows, use 'reduce' or diagonal covariances",
    )
