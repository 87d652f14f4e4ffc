"""Searches for the fit to recommend as a segmentation, and verifies it with `fit_model`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from methods.diagnostics.discrete_features import DiscreteFeatures
from methods.diagnostics.feature_statistics import find_skewed_features
from methods.diagnostics.recommendations import build_recommended_fit
from methods.framework.matrix_kind import MatrixKind, prepare_new_rows
from methods.kmeans.model_selection import find_elbow
from methods.kmeans.silhouette_scan import MAX_EXHAUSTIVE_K
from methods.numerics.arrays import Integers, has_nan, sample_row_indices
from methods.numerics.partition_score import compute_silhouette
from methods.pipeline.fitting import fit_model
from methods.pipeline.model import Model
from methods.pipeline.table_sample import TableSample
from methods.preprocessing.column_names import get_unambiguous_name
from methods.preprocessing.column_selection import ColumnSelectionOptions
from methods.preprocessing.sampling import SourceSample
from methods.preprocessing.training_table import TrainingTable
from schemas.diagnosis import DiagnoseOptions, Diagnosis, RecommendedFit, Segments
from schemas.errors import InvalidInputError, LimitExceededError, quote_names
from schemas.requests import FitOptions, Preprocess, Reduce

MAX_SEGMENTS, MIN_SEGMENT_FRACTION = 8, 0.05
# A fit on other rows moves the boundaries, so a segment of a sample must exceed the minimum.
MIN_SAMPLED_SEGMENT_FRACTION = 0.065
# These bound the cost. A table with more than twice `N_SCREENING_ROWS` rows is fitted only with the
# candidates that pass on a sample, and at most `MAX_FULL_FITS` times per method.
N_SCREENING_ROWS, MAX_FULL_FITS, MAX_NEIGHBOR_ROWS = 1_500, 3, 20_000
# Above this many features, quintile indicators are slow to fit. k-means is then tried first, and
# latent classes are fitted on the leading principal components.
MAX_LATENT_CLASS_FEATURES, N_WIDE_TABLE_COMPONENTS = 100, 10
# With more missing values, k-means would segment the rows by their imputed values. A heuristic.
MAX_IMPUTED_FRACTION = 0.1
# The initialisations of the BIC scan, which only orders the counts to try.
N_SCAN_INITIALIZATIONS = 4
# The first count to try is at least this, unless there are two natural groups, and leaves this many
# rows per segment. Heuristics: two arbitrary halves say little more than one mean does.
MIN_PREFERRED_SEGMENTS, MIN_PREFERRED_ROWS = 3, 5
# Segments are natural if their adjusted Rand index with the recommended clustering reaches this.
MIN_NATURAL_AGREEMENT = 0.7
# For a distance matrix: "reasonable structure" in Kaufman and Rousseeuw (1990).
MIN_NATURAL_SILHOUETTE = 0.5


class _Candidate(NamedTuple):
    method: str
    params: dict[str, Any]
    preprocess: Preprocess
    exclude: tuple[str, ...] = ()

    def add_params(self, **params: Any) -> "_Candidate":
        return self._replace(params=self.params | params)


@dataclass
class _Partition:
    """A fitted candidate. `labels` are those of the table's `rows`."""

    candidate: _Candidate
    model: Model
    rows: Integers
    labels: Integers


def add_segmentation(
    diagnosis: Diagnosis,
    sample: SourceSample[DiagnoseOptions],
    request_options: DiagnoseOptions,
    training: TrainingTable,
    matrix_kind: MatrixKind | None,
) -> None:
    """Set `recommended.segmentation` and `segments`, or raise an error that says why there is none.

    `training` has all rows of `sample`, with the features of the diagnosis.
    """
    if matrix_kind not in (None, MatrixKind.DISTANCES):
        raise InvalidInputError(f"A {matrix_kind} has no rows of observations to segment.")
    search = _SegmentationSearch(diagnosis, sample, training, bool(matrix_kind))
    partition = search.find_partition()
    diagnosis.recommended.segmentation = search.build_fit(partition.candidate, request_options)
    diagnosis.segments = Segments(
        kind="natural" if search.is_natural(partition) else "partition",
        sizes=np.bincount(partition.labels).tolist(),
        features=partition.model.schema.features,
    )


class _SegmentationSearch:
    """Fits candidates in order of preference. The steps are listed in docs/diagnose.md."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        sample: SourceSample[DiagnoseOptions],
        training: TrainingTable,
        is_distance_matrix: bool,
    ) -> None:
        self.diagnosis, self.sample, self.is_distance_matrix = diagnosis, sample, is_distance_matrix
        self.skewed_features = find_skewed_features(diagnosis.statistics, training.schema)
        if sample.table.text_columns:
            selection = ColumnSelectionOptions(lenient=True, models_categories=True)
            with suppress(InvalidInputError, LimitExceededError):
                training = TrainingTable.from_table(
                    sample.table, sample.options, sample.limits, selection
                )
        self.training, schema = training, training.schema
        self.discrete = DiscreteFeatures.from_matrix(
            training.matrix[:, :0] if is_distance_matrix else training.matrix,
            [schema.spans[name] for name in schema.categories],
        )
        self.all_rows = self.screening_rows = np.arange(sample.table.n_rows)
        if len(self.all_rows) > 2 * N_SCREENING_ROWS and not is_distance_matrix:
            self.screening_rows = self.all_rows[
                sample_row_indices(len(self.all_rows), N_SCREENING_ROWS)
            ]
        self.clustering: _Partition | None = None
        self.determining_features: dict[str, None] = {}
        self.errors: list[str] = []
        self.has_fitted = False

    def find_partition(self) -> _Partition:
        """Return the first usable partition of all rows."""
        self.clustering = clustering = self._fit_clustering()
        if clustering and not clustering.model.schema.categories and self._is_usable(clustering):
            return clustering
        for candidate in self._iter_candidates():
            if partition := self._search_counts(candidate):
                return partition
        reason = f"Some segment always has under {MIN_SEGMENT_FRACTION:.0%} of the rows."
        if self.determining_features:
            reason = f"The segments only repeat {quote_names([*self.determining_features])}."
        elif self.errors and not self.has_fitted:
            reason = self.errors[0]
        raise InvalidInputError(f"No fit gives 2 to {MAX_SEGMENTS} usable segments. {reason}")

    def build_fit(self, candidate: _Candidate, options: DiagnoseOptions) -> RecommendedFit:
        method, params, preprocess, exclude = candidate
        table = self.sample.table
        fit = build_recommended_fit(method, params, preprocess, options, self.diagnosis, table)
        if self.is_distance_matrix:  # The empty column of a triangle is still an object.
            fit.exclude = options.exclude
        fit.exclude = [*(fit.exclude or []), *(get_unambiguous_name(table, n) for n in exclude)]
        return fit

    def is_natural(self, partition: _Partition) -> bool:
        from sklearn.metrics import adjusted_rand_score

        labels, clustering = partition.labels, self.clustering
        if self.is_distance_matrix:
            distances = partition.model.transform(self.sample.table, self.sample.limits)
            return compute_silhouette(distances.fields["data"], labels) > MIN_NATURAL_SILHOUETTE
        if clustering is None or clustering is partition:
            return clustering is partition
        _, first, second = np.intersect1d(partition.rows, clustering.rows, return_indices=True)
        agreement = adjusted_rand_score(labels[first], clustering.labels[second])
        return bool(labels.max() == clustering.labels.max() and agreement >= MIN_NATURAL_AGREEMENT)

    def _fit_clustering(self) -> _Partition | None:
        fit = self.diagnosis.recommended.clustering
        if fit is None or self.diagnosis.n_groups > MAX_SEGMENTS:
            return None
        if fit.method in ("hdbscan", "hierarchical") and len(self.all_rows) > MAX_NEIGHBOR_ROWS:
            return None
        candidate = _Candidate(fit.method, fit.params, Preprocess(**fit.preprocess))
        return self._fit(candidate, self.all_rows)

    def _iter_candidates(self) -> Iterator[_Candidate]:
        """Yield the methods, most suitable first, then again without the features they repeated."""
        requested, schema = self.sample.options.preprocess, self.training.schema
        if self.is_distance_matrix:
            for linkage in ("ward", "complete", "average"):
                yield _Candidate("hierarchical", {"linkage": linkage}, requested)
            return
        has_missing = has_nan(self.training.matrix)
        numeric, categorical = requested.model_copy(), requested.model_copy()
        is_imputed = any(warning.code == "gaps_filled" for warning in self.diagnosis.warnings)
        if requested.missing not in ("mean", "median") and (
            requested.missing != "drop" or is_imputed
        ):
            numeric.missing = "median" if has_missing else "auto"
            categorical.missing = numeric.missing if requested.reduce else "auto"
        if self.skewed_features and not requested.reduce:
            numeric.log = [*schema.log_features, *self.skewed_features]
        if self._is_wide and not requested.reduce:
            n_components = min(N_WIDE_TABLE_COMPONENTS, min(self.training.matrix.shape) - 1)
            reduce = Reduce(method="pca", params={"n_components": max(n_components, 1)})
            categorical = numeric.model_copy(update={"reduce": reduce})
        candidates = [
            _Candidate("kmeans", {}, numeric),
            _Candidate("latent_class", {}, categorical),
        ]
        if self._prefers_latent_classes():
            candidates.reverse()
        yield from candidates
        if 0 < len(exclude := tuple(self.determining_features)) < len(schema.features):
            for candidate in candidates:
                if isinstance(log := candidate.preprocess.log, list):
                    candidate.preprocess.log = [name for name in log if name not in exclude]
                yield candidate._replace(exclude=exclude)

    @property
    def _is_wide(self) -> bool:
        schema = self.training.schema
        return bool(self.training.vectors) or len(schema.features) > MAX_LATENT_CLASS_FEATURES

    def _prefers_latent_classes(self) -> bool:
        """Return whether there is a category, many values are missing, or half are binary."""
        schema, preprocess = self.training.schema, self.sample.options.preprocess
        if self._is_wide or preprocess.reduce or preprocess.scale == "unit":
            return False
        if preprocess.missing == "available" and has_nan(self.training.matrix):
            return True  # k-means would have to override the request.
        X = self.training.matrix[self.screening_rows]
        is_binary = np.isnan(X) | (np.fmin.reduce(X) == X) | (np.fmax.reduce(X) == X)
        return bool(
            schema.categories
            or np.isnan(X).mean() > MAX_IMPUTED_FRACTION
            or is_binary.all(axis=0).mean() >= 0.5
        )

    def _search_counts(self, candidate: _Candidate) -> _Partition | None:
        """Return the usable partition whose segment count is nearest to the preferred one."""
        preferred, n_full_fits = self._get_preferred_count(candidate), 0
        counts = range(2, min(MAX_SEGMENTS, len(self.all_rows)) + 1)
        # Two segments are the last resort, unless they are preferred.
        for k in sorted(counts, key=lambda k: (k == 2 != preferred, abs(k - preferred))):
            partition = self._fit(candidate.add_params(n_clusters=k), self.screening_rows)
            if not (partition and self._is_usable(partition)):
                continue
            if self.screening_rows is self.all_rows:
                return partition
            partition = self._fit(partition.candidate, self.all_rows)
            if partition and self._is_usable(partition):
                return partition
            if (n_full_fits := n_full_fits + 1) == MAX_FULL_FITS:
                break
        return None

    def _get_preferred_count(self, candidate: _Candidate) -> int:
        if self.clustering:
            return self.diagnosis.n_groups
        count, min_count = MIN_PREFERRED_SEGMENTS, MIN_PREFERRED_SEGMENTS
        if candidate.method == "kmeans":
            if scores := self.diagnosis.n_clusters:
                count = find_elbow(np.array(scores.inertia[:MAX_EXHAUSTIVE_K]))
        elif candidate.method == "hierarchical":
            if scan := self._fit(candidate, self.all_rows):
                count, min_count = int(scan.labels.max()) + 1, 2 if self.is_natural(scan) else count
        elif scan := self._fit(
            candidate.add_params(max_clusters=MAX_SEGMENTS, n_init=N_SCAN_INITIALIZATIONS),
            self.screening_rows,
        ):
            bics = np.array([entry["bic"] for entry in scan.model.document.summary["selection"]])
            # Features that depend on each other within a class lower the BIC up to any limit.
            count = int(bics.argmin()) + 1
            count = find_elbow(bics) if count == MAX_SEGMENTS else count
        return max(2, min(max(count, min_count), len(self.all_rows) // MIN_PREFERRED_ROWS))

    def _fit(self, candidate: _Candidate, rows: Integers) -> _Partition | None:
        """Fit `rows` as `/fit` does. If it is rejected, record the error and return None."""
        table, options, limits = self.sample.table, self.sample.options, self.sample.limits
        table = table if rows is self.all_rows else table.select_rows(rows)
        members = {name: value for name, value in options if name in FitOptions.model_fields}
        members |= {"weights": None, "describe": None}
        fit_options = FitOptions(**members | self.build_fit(candidate, options).model_dump())
        fit_options._pattern_features = options._pattern_features
        try:
            model = fit_model(table, fit_options, limits)
            X = model.schema.encode(table, limits).matrix
            X = prepare_new_rows(X, model.matrix_kind)
            scored, prediction = TableSample(X, None).predict(model)
        except (InvalidInputError, LimitExceededError) as error:
            self.errors.append(str(error))
            return None
        self.has_fitted = True
        rows, labels = rows[scored], prediction["labels"]
        if fit_options.weights and (weights := self.training.weights) is not None:
            rows, labels = rows[weights[rows] > 0], labels[weights[rows] > 0]
        return _Partition(candidate, model, rows, labels)

    def _is_usable(self, partition: _Partition) -> bool:
        """Check the segments' count and sizes, and record the features that determine them."""
        rows, labels, document = partition.rows, partition.labels, partition.model.document
        sizes = np.array(document.summary["sizes"])
        if not 2 <= len(sizes) <= MAX_SEGMENTS or labels.min(initial=0) < 0:
            return False
        # A row that was dropped for a missing value counts, unless the request asks to drop it.
        counts_dropped = not document.weights and self.sample.options.preprocess.missing != "drop"
        fractions = [sizes / (sizes.sum() + counts_dropped * document.n_dropped)]
        for weights in (None, self.training.weights):
            row_weights = None if weights is None else np.nan_to_num(weights[rows])
            totals = np.bincount(labels, row_weights, len(sizes))
            fractions.append(totals / totals.sum())
        is_complete = self.sample.is_complete
        if np.min(fractions) < (
            MIN_SEGMENT_FRACTION if is_complete else MIN_SAMPLED_SEGMENT_FRACTION
        ):
            return False
        spans = self.discrete.find_determining_spans(labels, rows)
        schema_spans = self.training.schema.spans.items()
        self.determining_features |= {name: None for name, span in schema_spans if span in spans}
        return not spans
