"""The PCA estimator."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from sklearn.base import BaseEstimator

from methods.framework.capabilities import Capabilities
from methods.framework.estimator import Estimator, OutputArrays, ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.framework.matrix_kind import MatrixKind
from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks, make_numbered_names
from methods.numerics.compiled import map_in_threads
from methods.numerics.moments import pool_vector_variances
from methods.numerics.sparse import get_row_width, is_sparse
from methods.outliers.thresholds import MIN_CALIBRATION_ROWS
from methods.pca.component_selection import (
    EXTRA_REPORTED_COMPONENTS,
    NO_VARIANCE_MESSAGE,
    select_count_by_parallel_analysis,
    select_count_by_variance_ratio,
)
from methods.pca.outlier_statistics import (
    OutlierStatistics,
    compute_fold_statistics,
    compute_sparse_statistics,
)
from methods.pca.solvers import (
    EPS,
    CovarianceSolver,
    Decomposition,
    GramSolver,
    Solver,
    build_solver,
    is_graded,
)
from methods.preprocessing.scaling import build_sklearn_shift
from methods.reporting import dimensions
from methods.reporting.context import ReportContext
from schemas.errors import InvalidInputError, quote_column, quote_names
from schemas.methods.pca import ComponentEvidence, PCAParams, PCASummary

# From this many rows per feature, the in-sample bias of the outlier statistics is negligible.
UNBIASED_ROWS_PER_FEATURE = 100
N_FOLDS = 10
"""With more folds each refit is closer to the full fit, but each costs a decomposition."""
TARGET_HELD_OUT_ROWS = 1_000
"""Held-out rows that estimate the in-sample bias. With 300, outlier rates varied more."""
MAX_BATCHED_FEATURES = 40
"""Up to this width, a fold costs less than its numpy calls, so all folds are refitted at once."""
# A feature with this fraction of the total variance determines a component by itself.
DOMINANT_VARIANCE_RATIO = 0.95
NEGLIGIBLE_LEVERAGE = 0.02
"""Of a sparse row's squared norm to the last component's scatter, which is about its bias."""
INITIAL_SPARSE_COMPONENTS = 32
"""For a fraction of the variance of sparse rows, this count is doubled until it suffices."""


class PCA(Estimator[PCAParams]):
    """Principal component analysis (Hotelling, 1933).

    The scores are `(X - mean_) @ components_.T`, where `components_` holds the leading eigenvectors
    of the covariance matrix.

    Parameters
    ----------
    n_components : int, float or "auto", default=2
        A count, a fraction of the variance to explain, or "auto" for parallel analysis.
    whiten : bool, default=False
        Whether to scale the scores to unit variance.
    random_state : int, default=0
        Seed for parallel analysis and for the held-out folds.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The principal axes, of unit length, by decreasing variance.
    explained_variance_ : ndarray of shape (n_components,)
        The variance along each axis, with divisor n_samples - 1.
    explained_variance_ratio_ : ndarray of shape (n_components,)
        Each component's fraction of the total variance.
    mean_ : ndarray of shape (n_features,)
        The mean of each feature.
    n_components_ : int
        The resolved number of components.
    feature_variances_ : ndarray of shape (n_features,)
        The variance of each feature; 0 for a constant feature.
    vector_spans_ : list of [start, stop]
        The feature index range of each vector column.
    """

    name = "pca"
    Params = PCAParams
    Summary = PCASummary
    capabilities = Capabilities(
        supports_sample_weight=True,
        supports_float32=True,
        supports_sparse=True,
        supports_inverse=True,
        fit_strategy="covariance",
    )
    vector_spans_: Sequence[Sequence[int]] = ()

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        n_rows = fit_input.data.n_rows
        max_components = min(n_rows - 1, X.shape[1])
        requested, evidence = self.params.n_components, None
        if "n_components" not in self.params.model_fields_set:
            requested = min(2, max_components)
        if isinstance(requested, int) and requested > max_components:
            features = "1 feature" if X.shape[1] == 1 else f"{X.shape[1]:,} features"
            raise InvalidInputError(
                f"n_components is {requested:,}, but {n_rows:,} rows of {features} "
                f"allow at most {max_components:,}. Lower n_components."
            )
        solver = _build_solver(fit_input)
        fit_input.progress("computing eigenvectors", 0.5)
        if requested == "auto":
            requested, evidence = select_count_by_parallel_analysis(
                X, solver, fit_input, warnings, self.params.random_state
            )
        decomposition = _decompose(solver, requested, max_components, fit_input)
        if not decomposition.feature_variances.any() or not decomposition.variances.any():
            raise InvalidInputError(NO_VARIANCE_MESSAGE)
        n_components = (
            requested
            if isinstance(requested, int)
            else select_count_by_variance_ratio(decomposition, requested)
        )
        self.mean_, self.feature_variances_ = decomposition.mean, decomposition.feature_variances
        self.components_ = np.ascontiguousarray(decomposition.axes[:, :n_components]).T
        self.explained_variance_ = decomposition.variances[:n_components].copy()
        self.vector_spans_ = [[span.start, span.stop] for span in fit_input.vectors]
        if fit_input.previous:
            signs = self.compute_alignment(fit_input, "sign").diagonal()
            self.components_ = (self._axes * signs).T
            self._clear_cached_properties()
        self._add_variance_warnings(fit_input, warnings)
        if not is_sparse(X):
            _warn_if_symmetric(fit_input, warnings)
        columns = fit_input.reported_columns if is_sparse(X) else slice(None)
        summary = self._build_summary(decomposition, evidence, columns)
        return FitResult(
            summary,
            warnings,
            resolved_params={"n_components": n_components},
            embedding=self._project_sparse_rows(X) if is_sparse(X) else None,
            compute_held_out_statistics=partial(self._compute_held_out_statistics, X, solver),
        )

    def _project_sparse_rows(self, X: Matrix) -> Matrix:
        """Like `transform_array`, with a kernel: a prediction should not need to import numba."""
        from methods.pca.sparse_product import project_rows

        return project_rows(X, self._projection) - self._projected_mean

    @classmethod
    def warm_up(cls) -> None:
        from methods.pca import sparse_product

        sparse_product.warm_up()

    def _build_summary(
        self,
        decomposition: Decomposition,
        evidence: ComponentEvidence | None,
        columns: list[int] | slice,
    ) -> PCASummary:
        n_components, feature_variances = self.n_components_, self.feature_variances_
        variance_ratios = decomposition.variances / feature_variances.sum()
        axes, loadings = self._axes[columns], self._compute_loadings(columns)
        return PCASummary(
            explained_variance=self.explained_variance_.tolist(),
            explained_variance_ratio=variance_ratios[:n_components].tolist(),
            cumulative_variance_ratio=variance_ratios[:n_components].cumsum().clip(max=1).tolist(),
            components=axes.T.tolist(),
            loadings=loadings.tolist(),
            contributions=(100 * axes**2).tolist(),
            communalities=(loadings**2).sum(axis=1).clip(max=1).tolist(),
            scree=variance_ratios[: n_components + EXTRA_REPORTED_COMPONENTS].tolist(),
            parallel_analysis=evidence,
        )

    def _compute_loadings(self, columns: list[int] | slice = slice(None)) -> Matrix:
        """Return the feature-component correlations, of shape (n_features, n_components)."""
        deviations = np.sqrt(np.where(self.feature_variances_ > 0, self.feature_variances_, np.inf))
        covariances = self._axes[columns] * np.sqrt(self.explained_variance_)
        return (covariances / deviations[columns, None]).clip(-1, 1)

    def get_loadings(self, features: list[str]) -> dict[str, Vector]:
        return dict(zip(features, self._compute_loadings(), strict=True))

    def _add_variance_warnings(self, fit_input: FitInput, warnings: WarningList) -> None:
        variances = self.feature_variances_
        # Empty columns are usual in a sparse matrix.
        is_reported = (variances == 0) & ((self.mean_ != 0) | (not is_sparse(fit_input.X)))
        if constant_features := [fit_input.features[i] for i in np.flatnonzero(is_reported)]:
            message = (
                f"These features do not vary and add nothing: {quote_names(constant_features)}."
            )
            warnings.add("constant_columns", message)
        if (rank := np.count_nonzero(self.explained_variance_)) < self.n_components_:
            warnings.add(
                "empty_components",
                f"Only {rank:,} of the {self.n_components_:,} components have any variance: "
                f"some features repeat or combine others. Set n_components={rank}.",
            )
        if (
            np.count_nonzero(variances) > 1
            and (ratio := variances.max() / variances.sum()) > DOMINANT_VARIANCE_RATIO
        ):
            warnings.add(
                "dominant_feature",
                f"{quote_column(fit_input.features[variances.argmax()])} has {ratio:.1%} of the "
                "variance, so it dominates the first component. If the units differ, "
                "use scale=standard.",
            )

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("pc", self.n_components_)

    @property
    def n_components_(self) -> int:
        return len(self.explained_variance_)

    @property
    def explained_variance_ratio_(self) -> Vector:
        return self.explained_variance_ / self.feature_variances_.sum()

    @property
    def _axes(self) -> Matrix:
        """`components_` transposed and C-contiguous, the layout that projection uses."""
        return np.ascontiguousarray(self.components_.T)

    @cached_property
    def _score_scale(self) -> Vector:
        """The divisor of each score. Whitening skips zero-variance components."""
        return np.sqrt(
            np.where(
                self.params.whiten & (self.explained_variance_ > 0), self.explained_variance_, 1
            )
        )

    def get_projection(self) -> Matrix:
        """Return the matrix that maps centred rows to scores."""
        return self._projection

    @cached_property
    def _projection(self) -> Matrix:
        return self._axes / self._score_scale

    @cached_property
    def _projected_mean(self) -> Vector:
        return self.mean_ @ self._projection

    @cached_property
    def _outlier_statistics(self) -> OutlierStatistics:
        return OutlierStatistics(
            self._axes, self.explained_variance_, self._pool_variances(self.feature_variances_)
        )

    def _pool_variances(self, variances: Vector) -> Vector:
        return pool_vector_variances(
            variances, [slice(*span_bounds) for span_bounds in self.vector_spans_]
        )

    def transform_array(self, X: Matrix) -> Matrix:
        if is_sparse(X):
            return X @ self._projection - self._projected_mean
        return (X - self.mean_[None]).dot(self._projection)

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        return (Z * self._score_scale) @ self.components_ + self.mean_

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        if is_sparse(X):
            Z, variances = self.transform_array(X), self.explained_variance_
            return {"data": Z}, compute_sparse_statistics(
                X, self.mean_, Z * self._score_scale, variances, self.feature_variances_
            )
        centered = X - self.mean_[None]
        Z = centered.dot(self._projection)
        return {"data": Z}, self._outlier_statistics(
            centered, Z * self._score_scale if self.params.whiten else Z
        )

    def _compute_held_out_statistics(self, X: Matrix, solver: Solver, rows: Integers) -> Matrix:
        """Return the outlier statistics of `X[rows]`, corrected for in-sample bias.

        Rows in a held-out fold are scored by a refit without that fold. The statistics of the other
        rows are multiplied by the folds' ratio of held-out to in-sample statistics.
        """
        n_components = self.n_components_
        chunks = iter_chunks(len(rows), get_row_width(X), 2**17)
        statistics = np.vstack(
            map_in_threads(lambda chunk: self.predict_with_statistics(X[rows[chunk]])[1], chunks)
        )
        if len(X) < MIN_CALIBRATION_ROWS or len(X) >= UNBIASED_ROWS_PER_FEATURE * X.shape[1]:
            return statistics
        scatter = len(X) * self.explained_variance_[-1]
        if is_sparse(X) and self.feature_variances_.sum() < NEGLIGIBLE_LEVERAGE * scatter:
            return statistics
        order = np.random.default_rng(self.params.random_state).permutation(len(rows))
        # Each fold costs a decomposition, so a large matrix gets fewer.
        fold_size = len(rows) // (N_FOLDS if min(X.shape) <= 300 else N_FOLDS // 2)
        n_folds = min(len(rows) // fold_size, math.ceil(TARGET_HELD_OUT_ROWS / fold_size))
        folds = order[: n_folds * fold_size].reshape(n_folds, fold_size)

        def score_fold(fold: Integers) -> Matrix:
            refit, centered = solver.decompose_without(rows[fold], n_components)
            if is_sparse(centered):
                scores = centered @ refit.axes - refit.mean @ refit.axes
                held_out = compute_sparse_statistics(
                    centered, refit.mean, scores, refit.variances, self.feature_variances_
                )
                # Minor components overfit a wide matrix, so its own rows have the larger T².
                return np.maximum(held_out, statistics[fold])
            compute_statistics = OutlierStatistics(
                refit.axes,
                refit.variances[:n_components],
                self._pool_variances(refit.feature_variances),
            )
            held_out = compute_statistics(centered, centered @ refit.axes)
            # The Gram matrix was scaled with the fold included, which biases T² down.
            return (
                np.maximum(held_out, statistics[fold])
                if isinstance(solver, GramSolver)
                else held_out
            )

        if (
            isinstance(solver, CovarianceSolver)
            and X.shape[1] <= MAX_BATCHED_FEATURES
            and not (self.vector_spans_ or is_graded(self.feature_variances_))
        ):
            held_out = compute_fold_statistics(*solver.downdate(rows[folds])[1:], n_components)
        else:
            held_out = np.vstack(map_in_threads(score_fold, folds))
        held_out_indices = folds.ravel()
        statistics *= held_out.sum(axis=0) / statistics[held_out_indices].sum(axis=0).clip(min=EPS)
        statistics[held_out_indices] = held_out
        return statistics

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from dimensions.iter_dimensions_table(context, "explained_variance", "Variance")
        yield from dimensions.iter_loadings_table(context)
        eigenvalues = (
            context.get_array("scree") * context["explained_variance"][0] / context["scree"][0]
        )
        yield from dimensions.iter_embedding_plot(context)
        yield from dimensions.iter_biplot(context)
        yield from dimensions.iter_variance_plot(context, ratio_field="scree")
        yield from dimensions.iter_scree_plot(
            context, eigenvalues.tolist(), context.is_standardized
        )
        yield from dimensions.iter_loadings_plot(context)
        yield from dimensions.iter_components_plot(context, self.components_)
        yield from dimensions.iter_reconstruction_plot(context)

    def to_sklearn(self) -> list[BaseEstimator]:
        from sklearn import decomposition

        if self._score_scale.min() < EPS:
            raise InvalidInputError(
                "scikit-learn cannot whiten a component as small as this model's last. "
                "Fit with scale=standard, or with fewer components."
            )
        # scikit-learn projects before it centres, which loses precision far from the origin.
        has_large_offset = (self.mean_**2 > 1e8 * self.feature_variances_)[
            self.feature_variances_ > 0
        ].any()
        origin = self.mean_ * has_large_offset
        pca = decomposition.PCA(self.n_components_, whiten=self.params.whiten)
        pca.n_features_in_, pca.n_components_ = self._axes.shape
        pca.mean_, pca.components_ = self.mean_ - origin, self.components_.copy()
        pca.explained_variance_ = (
            self._score_scale**2 if self.params.whiten else self.explained_variance_
        )
        total_variance = self.feature_variances_.sum()
        pca.explained_variance_ratio_ = self.explained_variance_ratio_
        n_discarded = max(len(self.mean_) - self.n_components_, 1)
        pca.noise_variance_ = max(total_variance - self.explained_variance_.sum(), 0) / n_discarded
        return [*build_sklearn_shift(origin), pca]


def _build_solver(fit_input: FitInput) -> Solver:
    X, limits = fit_input.X, fit_input.limits
    if is_sparse(X):
        from methods.pca.sparse_solver import SparseSolver  # Imports numba.

        return SparseSolver(X, fit_input.weights, limits)
    limits.check("max_pairwise_features", min(X.shape), "features and as many rows")
    return build_solver(X, fit_input)


def _decompose(
    solver: Solver, requested: float, max_components: int, fit_input: FitInput
) -> Decomposition:
    """Return at least the `requested` count of components, or fraction of the variance."""
    if not is_sparse(fit_input.X):
        count = requested if isinstance(requested, int) else max_components
        return solver.decompose(min(count + EXTRA_REPORTED_COMPONENTS, max_components))
    count = requested if isinstance(requested, int) else INITIAL_SPARSE_COMPONENTS
    while True:
        count = min(count, max_components)
        n_cells, remedy = count * len(fit_input.X), "Lower n_components"
        fit_input.limits.check("max_cells", n_cells, "component scores", remedy)
        fit_input.limits.check("max_pairwise_features", count, "components", remedy)
        result = solver.decompose(count)
        is_enough = result.variances.sum() > requested * result.feature_variances.sum()
        if isinstance(requested, int) or is_enough or count == max_components:
            return result
        count *= 2


def _warn_if_symmetric(fit_input: FitInput, warnings: WarningList) -> None:
    if fit_input.detect_matrix_kind(fit_input.original, MatrixKind.SYMMETRIC):
        warnings.add(
            "square_table_read_as_features",
            "The table is symmetric, but pca treated its rows as observations. Fit "
            "factor_analysis on a correlation matrix, or mds on distances.",
        )
