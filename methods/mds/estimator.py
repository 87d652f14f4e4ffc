"""The multidimensional scaling estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from methods.framework import distance_matrix
from methods.framework.capabilities import Capabilities
from methods.framework.estimator import OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, PreparedInput, WarningList
from methods.framework.matrix_kind import MatrixKind
from methods.mds import classical, encoding, out_of_sample, quality, report
from methods.mds.distances import (
    DistanceFunction,
    build_distance_function,
    compute_pairwise_distances,
)
from methods.mds.isotonic import DisparityRegression, interpolate_disparities
from methods.mds.optimizer import StressOptimizer
from methods.numerics.arrays import (
    Integers,
    Matrix,
    Vector,
    iter_chunks,
    make_numbered_names,
    sample_row_indices,
)
from methods.numerics.compiled import map_in_threads
from methods.outliers.novelty import NoveltyEstimator
from methods.reporting import dimensions
from methods.reporting.context import ReportContext
from methods.reporting.summary_statistics import iter_statistics_table
from schemas.errors import InvalidInputError
from schemas.methods.mds import MDSParams, MDSSummary

MAX_EXACT_ROWS = 3_000
"""The cost of an exact fit is quadratic in the row count: 3,000 rows have 4.5 million pairs."""
DEFAULT_LANDMARK_COUNT = 1_000
"""More landmarks give a more accurate embedding, and `transform` compares a row with each."""
_STRESS_SAMPLE_ROWS = 1_000
"""Half a million pairs for the stress estimate. More would cost as much as the fit."""


class MDS(NoveltyEstimator[MDSParams]):
    """Multidimensional scaling: an embedding whose distances approximate the dissimilarities.

    Minimises the stress, the sum over pairs of (distance - disparity)², or applies classical
    scaling (Borg and Groenen, 2005). The model is fitted on landmarks, which are all rows or a
    random sample (de Silva and Tenenbaum, 2004). Other rows get an out-of-sample embedding. The
    normalised stress is `summary_.stress`.

    Parameters
    ----------
    n_components : int, default=2
        Number of embedding dimensions.
    metric : str, default="auto"
        "euclidean", "manhattan", "cosine", "correlation", "hamming", "jaccard" or "precomputed".
        "auto" is "precomputed" for a distance matrix, else "euclidean".
    algorithm : {"smacof", "classical", "nonmetric"}, default="smacof"
        Metric stress minimisation, classical scaling, or stress minimisation with disparities from
        isotonic regression.
    ties : {"primary", "secondary"}, default="primary"
        For "nonmetric": whether tied dissimilarities may have different disparities ("primary").
    n_landmarks : int, "auto" or None, default="auto"
        Number of rows to fit on; None is all. "auto" is 1,000 above 3,000 rows, unless `metric`
        is "precomputed", and otherwise all.
    random_state : int, default=0
        Seed of the landmark sample and the random restarts.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        Coordinates of the training rows. Not available after a fit on sampled landmarks, or on a
        stored model: use `transform`.
    landmarks_ : ndarray of shape (n_landmarks, n_features) or (n_landmarks,)
        The landmark rows, or their column indices if `metric` is "precomputed".
    landmark_embedding_ : ndarray of shape (n_landmarks, n_components)
        Coordinates of the landmarks, before `rotation_` is applied.
    mean_squared_distances_ : ndarray of shape (n_landmarks,)
        Mean squared dissimilarity of each landmark to all landmarks.
    encoding_ : dict or None
        For "hamming" and "jaccard": the `steps` of the columns, and for "hamming" `n_features`.
    mean_ : ndarray of shape (n_features,) or None
        Feature means, if classical scaling was computed as PCA.
    components_ : ndarray of shape (n_components, n_features) or None
        Principal axes, if classical scaling was computed as PCA.
    disparity_curve_ : ndarray of shape (2, n_knots) or None
        For "nonmetric": dissimilarities and their disparities.
    rotation_ : ndarray of shape (n_components, n_components) or None
        In a refit: the orthogonal matrix that aligns the embedding with the previous model's.
    """

    name = "mds"
    Params = MDSParams
    Summary = MDSSummary
    capabilities = Capabilities(is_randomized=True)

    landmarks_: np.ndarray
    landmark_embedding_: Matrix
    mean_squared_distances_: Vector
    encoding_: dict[str, Any] | None = None
    mean_: Vector | None = None
    components_: Matrix | None = None
    disparity_curve_: Matrix | None = None
    rotation_: Matrix | None = None
    _training_embedding: Matrix | None = None

    def get_capabilities(self) -> Capabilities:
        return replace(
            self.capabilities,
            has_slow_transform=self.components_ is None,
            default_scale="none"
            if self.params.metric in encoding.CATEGORICAL_METRICS
            else "standard",
            # One-hot encoding would make "no" a presence.
            uses_categories=self.params.metric != "jaccard",
            matrix_kind=MatrixKind.DISTANCES if self._is_precomputed else None,
        )

    def prepare_input(self, fit_input: FitInput) -> PreparedInput:
        X, warnings, metric = fit_input.X, WarningList(), self.params.metric
        if metric == "auto":
            is_matrix = distance_matrix.is_distance_matrix(X, fit_input, warnings)
            metric = "precomputed" if is_matrix else "euclidean"
        if metric in encoding.CATEGORICAL_METRICS:
            self.encoding_ = self._fit_encoding(X, fit_input)
        if metric == "precomputed":
            X = distance_matrix.complete_distance_matrix(X, fit_input, warnings)
        return PreparedInput(X, warnings, resolved_params={"metric": metric})

    def _fit_encoding(self, X: Matrix, fit_input: FitInput) -> dict[str, Any]:
        return encoding.fit_encoding(X, fit_input.features, self.params.metric)

    @property
    def _is_precomputed(self) -> bool:
        return self.params.metric == "precomputed"

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        from scipy.spatial.distance import squareform

        X, warnings = fit_input.X, WarningList()
        indices, n_components, n_landmarks = self._select_landmarks(X, fit_input)
        self.landmarks_ = indices if self._is_precomputed else X[indices]
        if not self._is_precomputed:
            self.fit_novelty(X, fit_input.vectors, self.params.random_state)
        if self.params.metric in encoding.CATEGORICAL_METRICS:
            self.encoding_ = encoding.rescale_encoding(
                X, self.encoding_ or self._fit_encoding(X, fit_input)
            )
        quality.check_metric_suitability(X, self.params.metric, fit_input, warnings)
        D = self._compute_distance_matrix(X, indices)
        self.mean_squared_distances_ = out_of_sample.compute_row_mean_squares(D)
        dissimilarities = squareform(D, checks=False)
        summary_fields, disparities = self._fit_landmarks(
            X, D, dissimilarities, n_components, fit_input, warnings
        )
        quality.check_embedding_rank(self.landmark_embedding_, warnings)
        embedding, is_sampled = self.landmark_embedding_, len(indices) < len(X)
        if fit_input.previous:
            self.rotation_ = self.compute_alignment(
                fit_input, "rotation", None if is_sampled else embedding
            )

        if is_sampled:
            # Stress on the landmarks is biased low, so estimate it on a separate sample.
            indices = sample_row_indices(len(X), _STRESS_SAMPLE_ROWS, self.params.random_state + 1)
            embedding = self.transform_array(X[indices])
            dissimilarities = squareform(self._compute_distance_matrix(X, indices), checks=False)
            disparities = dissimilarities
            if self.disparity_curve_ is not None:
                regression = DisparityRegression(dissimilarities, self.params.ties)
                disparities = regression.compute_scaled_disparities(embedding)[0]
        stress, stress_fractions, shepard = quality.compute_stress_diagnostics(
            embedding, dissimilarities, disparities, warnings
        )
        summary = MDSSummary(
            stress=stress,
            stress_per_point=None if is_sampled else stress_fractions.tolist(),
            labels=None if is_sampled else fit_input.row_labels,
            n_landmarks=n_landmarks,
            **summary_fields,
        )
        self._training_embedding = None if is_sampled else self._rotate(self.landmark_embedding_)
        return FitResult(
            summary,
            warnings,
            resolved_params={"n_components": n_components, "n_landmarks": n_landmarks},
            embedding=self._training_embedding,
            compute_held_out_statistics=partial(self.compute_held_out_statistics, X),
            plot_data={"shepard": shepard},
        )

    @property
    def embedding_(self) -> Matrix:
        if self._training_embedding is None:
            raise AttributeError("embedding_ needs a fit on all rows. Use transform.")
        return self._training_embedding

    def _select_landmarks(self, X: Matrix, fit_input: FitInput) -> tuple[Integers, int, int | None]:
        """Return the landmarks' row indices, and the resolved `n_components` and `n_landmarks`."""
        n_landmarks, n_components = self.params.n_landmarks, self.params.n_components
        if len(X) == 2 and "n_components" not in self.params.model_fields_set:
            n_components = 1
        if n_landmarks == "auto":
            n_landmarks = (
                DEFAULT_LANDMARK_COUNT
                if len(X) > MAX_EXACT_ROWS and not self._is_precomputed
                else None
            )
        indices = sample_row_indices(len(X), n_landmarks or len(X), self.params.random_state)
        is_exact = len(indices) == len(X) or (
            self.params.algorithm == "classical" and self._is_pca(X)
        )
        fit_input.limits.check("max_pairwise_rows", len(indices), "rows", "Set n_landmarks=1000")
        if n_components >= len(indices):
            raise InvalidInputError(
                f"n_components is {n_components}, but {len(indices):,} rows allow at most "
                f"{len(indices) - 1:,}."
            )
        return indices, n_components, None if is_exact else n_landmarks

    def _is_pca(self, X: Matrix) -> bool:
        return self.params.metric == "euclidean" and X.shape[1] < min(
            len(X), DEFAULT_LANDMARK_COUNT
        )

    def _fit_landmarks(
        self,
        X: Matrix,
        D: Matrix,
        dissimilarities: Vector,
        n_components: int,
        fit_input: FitInput,
        warnings: WarningList,
    ) -> tuple[dict[str, Any], Vector]:
        """Set `landmark_embedding_`. Return the summary fields and the condensed disparities."""
        algorithm = self.params.algorithm
        rms_dissimilarity = np.sqrt(self.mean_squared_distances_.sum() / (len(D) - 1))
        if rms_dissimilarity == 0:
            raise InvalidInputError(
                f"All {len(D):,} rows fitted are at {self.params.metric} distance 0 from each "
                "other. Choose another metric, or fewer repeated rows."
            )
        if self._is_pca(X):
            mean, axes, eigenvalues = classical.fit_principal_axes(X, n_components)
            initial_embedding = (self.landmarks_ - mean) @ axes
            if algorithm == "classical":
                self.mean_, self.components_ = mean, axes.T
        else:
            initial_embedding, eigenvalues = classical.embed_distances(
                D, n_components, algorithm == "classical"
            )
        if algorithm == "classical":
            self.landmark_embedding_ = initial_embedding
            summary_fields = classical.summarize_eigenvalues(eigenvalues, n_components, warnings)
            return summary_fields, dissimilarities

        first_duplicate_indices = out_of_sample.find_duplicate_indices(
            D, self.mean_squared_distances_
        )
        optimizer = StressOptimizer(
            rms_dissimilarity, first_duplicate_indices, self.params.random_state, fit_input.progress
        )
        if algorithm == "smacof":
            self.landmark_embedding_ = optimizer.fit_metric(initial_embedding, dissimilarities)
            disparities = dissimilarities
        else:
            regression = DisparityRegression(dissimilarities, self.params.ties)
            self.landmark_embedding_, disparities = optimizer.fit_nonmetric(
                initial_embedding, regression
            )
            self.disparity_curve_ = regression.build_curve(disparities)
        warnings += optimizer.warnings
        return {"n_iter": optimizer.n_iter}, disparities

    def _compute_distance_matrix(self, X: Matrix, indices: Integers) -> Matrix:
        if self._is_precomputed:
            return X if len(indices) == len(X) else X[np.ix_(indices, indices)]
        return compute_pairwise_distances(
            X[indices],
            build_distance_function(X[indices], self.params.metric, self.encoding_ or {}),
        )

    @cached_property
    def _landmark_distance_function(self) -> DistanceFunction:
        if self._is_precomputed:
            return lambda X: X.take(self.landmarks_, axis=1)
        return build_distance_function(self.landmarks_, self.params.metric, self.encoding_ or {})

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("mds", self.params.n_components)

    def get_loadings(self, features: list[str]) -> dict[str, Vector]:
        """Return the landmarks' coordinates by name if `metric` is "precomputed", else `{}`."""
        objects = (
            [features[landmark] for landmark in self.landmarks_] if self._is_precomputed else []
        )
        return dict(zip(objects, self._rotate(self.landmark_embedding_), strict=False))

    def _rotate(self, coordinates: Matrix) -> Matrix:
        return coordinates if self.rotation_ is None else coordinates @ self.rotation_

    def transform_array(self, X: Matrix) -> Matrix:
        return self._rotate(self._embed_rows(X))

    def _embed_rows(self, X: Matrix) -> Matrix:
        if self.components_ is not None:
            return (X - self.mean_) @ self.components_.T
        if self._is_precomputed:
            distance_matrix.check_new_distances(X)
        chunks = iter_chunks(len(X), len(self.landmarks_))
        return np.vstack(
            map_in_threads(
                lambda chunk: self._embed_distances(self._landmark_distance_function(X[chunk])),
                chunks,
            )
        )

    def _embed_distances(self, D: Matrix) -> Matrix:
        """Return the out-of-sample embedding for `D`, of shape (n_samples, n_landmarks)."""
        embedding = self.landmark_embedding_
        projected = classical.project_out_of_sample(D, embedding, self.mean_squared_distances_)
        if self.params.algorithm == "classical":
            return projected
        duplicate_indices = out_of_sample.find_duplicate_indices(D, self.mean_squared_distances_)
        coordinates, is_new = embedding[duplicate_indices], duplicate_indices < 0
        # Call the kernel even without new rows, so that the first call always loads it.
        D = D[is_new]
        disparities = (
            D
            if self.disparity_curve_ is None
            else interpolate_disparities(self.disparity_curve_, D)
        )
        coordinates[is_new] = out_of_sample.embed_out_of_sample(
            disparities, embedding, [embedding[D.argmin(axis=1)], projected[is_new]]
        )
        return coordinates

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        if self._is_precomputed:
            return {"data": self.transform_array(X)}, np.sqrt(
                out_of_sample.compute_row_mean_squares(X)
            )[:, None]
        return super().predict_with_statistics(X)

    def compute_held_out_statistics(self, X: Matrix, rows: Integers) -> Matrix:
        if self._is_precomputed:
            return np.sqrt(out_of_sample.compute_row_mean_squares(X[rows]))[:, None]
        return super().compute_held_out_statistics(X, rows)

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from iter_statistics_table(
            context.fields, self.Summary, extra_fields=("goodness_of_fit",)
        )
        yield from dimensions.iter_dimensions_table(context, "eigenvalues", "Eigenvalue")
        yield from report.iter_point_stress_table(context)
        yield from dimensions.iter_embedding_plot(context)
        yield from dimensions.iter_scree_plot(context, context.fields.get("eigenvalues"))
        yield from report.iter_shepard_plot(context)

    @classmethod
    def warm_up(cls) -> None:
        X = np.random.default_rng(0).normal(size=(80, 3))
        cls(metric="manhattan", algorithm="nonmetric").fit_array(X[1:]).transform_array(X[:1])
