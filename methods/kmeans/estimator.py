"""The k-means estimator."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from methods.framework.capabilities import Capabilities
from methods.framework.estimator import Clusterer, OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.framework.profiles import Profiler, Profiles, compute_profiles
from methods.framework.tiny_clusters import warn_about_tiny_clusters
from methods.kmeans.codebook import is_codebook
from methods.kmeans.hartigan import KERNELS
from methods.kmeans.minibatch import estimate_min_operations
from methods.kmeans.model_selection import select_n_clusters
from methods.kmeans.out_of_core import run_lloyd_on_source
from methods.kmeans.partition import BoundedPartition
from methods.kmeans.search import Clustering, find_clusters
from methods.kmeans.silhouette import (
    MIN_SAMPLE_ROWS_PER_CLUSTER,
    Silhouette,
    compute_silhouettes,
    sample_silhouette_rows,
)
from methods.kmeans.stability import compute_bootstrap_jaccard
from methods.kmeans.warm_start import select_warm_clustering
from methods.kmeans.warnings import warn_about_selection, warn_about_unstable_clusters
from methods.numerics.arrays import Integers, Matrix, make_numbered_names
from methods.numerics.euclidean import choose_origin, compute_squared_distances
from methods.numerics.moments import compute_total_weight
from methods.numerics.nearest_center import NearestCenterSearch, build_fastest_search
from methods.numerics.weighted_rows import WeightedRows
from methods.preprocessing.scaling import build_sklearn_shift
from methods.reporting.charts import Elbow, Plot
from methods.reporting.context import ReportContext
from schemas.methods.kmeans import ClusterChoice, KMeansParams, KMeansSummary

# The cost of an operation of the float32 search, in the units of `Limits.check_work`.
FLOAT32_RELATIVE_COST = 0.4
# The minimum sample of a large source. More rows give a better start, and use more memory.
SOURCE_ROWS_PER_CLUSTER = 16


@dataclass
class _FitState:
    """The intermediate results that the stages of `KMeans.fit_validated` share."""

    clustering: Clustering
    silhouette_sample: WeightedRows
    silhouette_sample_size: int | None
    """None if `silhouette_sample` is all the training rows."""
    selection: ClusterChoice | None = None
    row_counts: Integers = field(init=False)
    profiles: Profiles = field(default_factory=list)
    """Empty unless the passes over a source, or the centres, have needed them."""
    sampled_fields: list[str] = field(default_factory=list)

    def reorder(self, order: Integers) -> None:
        self.clustering, self.row_counts = self.clustering.reorder(order), self.row_counts[order]
        self.profiles = self.profiles and [self.profiles[index] for index in order]


class KMeans(Clusterer[KMeansParams]):
    """k-means clustering: the centres that minimise the inertia, Σ w_i min_j ||x_i - c_j||².

    A small table is fitted by Hartigan's method from greedy k-means++ starts, followed by centre
    swaps. A large one starts from mini-batch k-means.
    `transform` returns the distances to the centres, and `score` the negative inertia.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        The number of clusters. "auto" selects it by the mean silhouette.
    max_clusters : int, default=60
        The largest number of clusters that "auto" tries.
    n_init : int or "auto", default="auto"
        The number of starts. "auto" is 10, and fewer for a large table.
    profiles : bool or "auto", default="auto"
        Whether to compute each cluster's feature statistics. "auto" does, unless there are over
        50 centres with over 20,000 values in total.
    random_state : int, default=0
        The seed of the starts and the samples.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centres, largest cluster first, unless a refit preserves the previous labels.
    cluster_weights_ : ndarray of shape (n_clusters,)
        Each cluster's total sample weight; without weights, its row count.
    labels_ : ndarray of shape (n_samples,)
        The label of each training row, set by `fit`.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre, set by `fit`.
    summary_ : KMeansSummary
        The inertia, silhouettes, bootstrap Jaccard stability and profiles.
    """

    name = "kmeans"
    Params = KMeansParams
    Summary = KMeansSummary
    capabilities = Capabilities(
        supports_sample_weight=True,
        supports_float32=True,
        supports_inverse=True,
        is_randomized=True,
        prediction_width=1,
        fit_strategy="multipass",
    )

    def get_capabilities(self) -> Capabilities:
        k = self.params.n_clusters
        return replace(
            self.capabilities,
            supports_profiles=bool(self.params.profiles),
            min_sample_rows=0 if k == "auto" else SOURCE_ROWS_PER_CLUSTER * k,
        )

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        warnings = WarningList()
        state = self._fit_sample(fit_input, warnings)
        reports_profiles = self._should_report_profiles(state.clustering, fit_input)
        _extend_to_all_rows(state, fit_input, reports_profiles)
        if fit_input.previous:
            labels = np.arange(len(state.clustering.centers))
            state.reorder(fit_input.previous.reorder(labels, state.clustering.labels))
        self.cluster_centers_ = state.clustering.centers
        self.cluster_weights_ = state.clustering.sizes

        fit_input.progress("summarising clusters", 0.9)
        summary = self._build_summary(state, fit_input)
        warn_about_tiny_clusters(state.row_counts, warnings)
        if state.selection is None or state.selection.has_structure:
            warn_about_unstable_clusters(summary.stability or [], warnings)
        return FitResult(
            summary,
            warnings,
            resolved_params={
                "n_clusters": len(self.cluster_centers_),
                "n_init": state.clustering.n_init,
                "profiles": reports_profiles,
            },
            labels=state.clustering.labels,
            compute_held_out_statistics=partial(self._compute_held_out_statistics, fit_input),
            sampled_fields=state.sampled_fields,
        )

    def _fit_sample(self, fit_input: FitInput, warnings: WarningList) -> _FitState:
        """Cluster the rows in memory, selecting `n_clusters` if it is "auto"."""
        X, weights = fit_input.X, fit_input.weights
        k, seed = self.params.n_clusters, self.params.random_state
        previous_labels = (
            fit_input.previous.predict_initial_labels() if fit_input.previous else None
        )
        if k == "auto":
            result = select_n_clusters(X, weights, self.params, fit_input.progress, previous_labels)
            warn_about_selection(result, self.params.max_clusters, warnings)
            selection = result.scores
            sample_size = selection.silhouette_sample_size
            return _FitState(result.clustering, result.silhouette_sample, sample_size, selection)
        n_init = None if self.params.n_init == "auto" else self.params.n_init
        operations = estimate_min_operations(k, fit_input.data.n_rows, X.shape[1], n_init or 1)
        fit_input.limits.check_work(
            FLOAT32_RELATIVE_COST * operations, "Lower n_clusters or n_init, or use 'reduce'"
        )
        clustering = find_clusters(X, k, weights, n_init, seed, fit_input.progress)
        rows = WeightedRows.from_matrix(X, weights)
        if previous_labels is not None:
            clustering = select_warm_clustering(clustering, rows, previous_labels)
        sample = sample_silhouette_rows(rows, seed)
        return _FitState(clustering, sample, None if sample is rows else len(sample.X))

    def _should_report_profiles(self, clustering: Clustering, fit_input: FitInput) -> bool:
        if fit_input.supplementary_features:
            return True
        if self.params.profiles == "auto":
            return not is_codebook(clustering.centers)
        return self.params.profiles

    def _build_summary(self, state: _FitState, fit_input: FitInput) -> KMeansSummary:
        clustering, k = state.clustering, len(state.clustering.centers)
        sample, sample_size = state.silhouette_sample, state.silhouette_sample_size
        silhouette = Silhouette(None, [None] * k)
        if sample_size is None or sample_size >= MIN_SAMPLE_ROWS_PER_CLUSTER * k:
            [silhouette] = compute_silhouettes(sample, [clustering.centers])
        stability: list[float | None] = [None] * k
        if not is_codebook(clustering.centers):
            seed = self.params.random_state
            stability = compute_bootstrap_jaccard(sample, clustering.centers, seed)
        return KMeansSummary(
            centers=_compute_original_centers(state, fit_input),
            sizes=state.row_counts.tolist(),
            weighted_sizes=None if fit_input.weights is None else clustering.sizes.tolist(),
            inertia=clustering.inertia,
            inertia_per_cluster=clustering.inertias.tolist(),
            silhouette=silhouette.mean,
            silhouette_per_cluster=silhouette.per_cluster,
            silhouette_sample_size=sample_size,
            stability=stability,
            profiles=state.profiles or None,
            selection=state.selection,
        )

    @property
    def inertia_(self) -> float:
        return cast(KMeansSummary, self.summary_).inertia

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("distance", len(self.cluster_centers_), start=0)

    def transform_array(self, X: Matrix) -> Matrix:
        return np.sqrt(compute_squared_distances(X, self.cluster_centers_))

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        """Return each row's nearest centre, from its distances `Z` to all centres."""
        return self.cluster_centers_[Z.argmin(axis=1)]

    @cached_property
    def _search(self) -> NearestCenterSearch:
        return build_fastest_search(self.cluster_centers_)

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        labels, squared_distances = self._search.query(X)
        return {"labels": labels}, np.sqrt(squared_distances)[:, None]

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the negative inertia of `X`, as scikit-learn does."""
        return -float(self._search.query(self._validate_rows(X)).squared_distances.sum())

    def _compute_held_out_statistics(self, fit_input: FitInput, rows: Integers) -> Matrix:
        """Return the leave-one-out distance from each of `rows` to its nearest centre.

        Without one of its n rows, a cluster's mean is n / (n - 1) times as far from that row.
        """
        labels, squared_distances, second_squared_distances = self._search.query_two_nearest(
            fit_input.X, rows
        )
        sizes = self.cluster_weights_[labels]
        remaining_weights = sizes - (
            1 if fit_input.weights is None else fit_input.weights[rows].clip(0, 1)
        )
        is_singleton = remaining_weights <= 1e-9 * sizes
        held_out_distances = np.where(
            is_singleton,
            np.inf,
            np.sqrt(squared_distances) * sizes / np.where(is_singleton, 1, remaining_weights),
        )
        return np.minimum(held_out_distances, np.sqrt(second_squared_distances))[:, None]

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from super().build_report(context)
        if context.has_fields("selection"):
            caption = "Look for a bend in the inertia, and a peak in the silhouette."
            yield Plot(
                "elbow", "Choosing the number of clusters", caption, Elbow(context["selection"])
            )

    def to_sklearn(self) -> list[BaseEstimator]:
        from sklearn import cluster

        origin = choose_origin(self.cluster_centers_)
        centers = self.cluster_centers_ - origin
        exported = cluster.KMeans(len(centers), init=centers, n_init=1, max_iter=1).fit(centers)
        exported.cluster_centers_ = centers
        return [*build_sklearn_shift(origin), exported]

    @classmethod
    def warm_up(cls) -> None:
        KERNELS.is_compiled = True
        cls().fit_array(np.eye(3))
        for dtype in (np.float64, np.float32):
            BoundedPartition(
                WeightedRows.from_matrix(np.eye(3, dtype=dtype)), np.eye(2, 3)
            ).update_distances()


def _extend_to_all_rows(state: _FitState, fit_input: FitInput, reports_profiles: bool) -> None:
    """Set the row counts. For a sampled source, also refine the centres and set the profiles."""
    labels, selection = state.clustering.labels, state.selection
    if not fit_input.data.is_sampled:
        state.row_counts = np.bincount(labels)
        return
    profiler = None
    # If a preprocessing step has no inverse, the profiles' means are reported as the centres.
    if reports_profiles or not all(step.has_inverse for step in fit_input.upstream_steps):
        profiler = Profiler(labels, len(state.clustering.centers), fit_input)
    # Outliers must not affect the centres, and only those in the sample are identified.
    update_centers = not (selection and selection.n_far_rows)
    state.clustering, state.row_counts, state.profiles = run_lloyd_on_source(
        state.clustering, update_centers, profiler, fit_input
    )
    state.silhouette_sample_size = state.silhouette_sample_size or len(fit_input.X)
    state.sampled_fields = ["silhouette", "stability"]
    if selection:
        factor = fit_input.data.total_weight / compute_total_weight(fit_input.X, fit_input.weights)
        selection.inertia = [factor * inertia for inertia in selection.inertia]
        state.sampled_fields.append("selection")
    if not update_centers:
        state.sampled_fields.append("centers")


def _compute_original_centers(state: _FitState, fit_input: FitInput) -> list[list[float]]:
    """Return the centres in the input's units; the profiles' means if there is no inverse."""
    centers = fit_input.to_original(state.clustering.centers)
    if centers is None:
        labels, n_clusters = state.clustering.labels, len(state.row_counts)
        state.profiles = state.profiles or compute_profiles(labels, n_clusters, fit_input)
        return [profile.mean for profile in state.profiles if profile]
    if fit_input.original.dtype == np.float32:
        centers = _round_to_float32_digits(centers)
    return centers.tolist()


def _round_to_float32_digits(centers: Matrix) -> Matrix:
    """Round to the seven significant digits of float32 input, which halves the JSON's size."""
    magnitude = np.minimum(np.abs(centers), np.ptp(centers, axis=0))
    factor = 10 ** (7 - np.ceil(np.log10(np.where(magnitude > 0, magnitude, 1))))
    return np.where(magnitude > 0, np.round(centers * factor) / factor, centers)
