"""The base classes of all methods. Other packages use a method only through this interface."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from methods.alignment.matching import AxisInvariance
from methods.alignment.previous import FeatureLoadings
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, PreparedInput
from methods.framework.matrix_kind import prepare_new_rows
from methods.framework.parameters import build_constructor, validate_params
from methods.framework.profiles import compute_profiles
from methods.framework.step import Step, get_max_nan_count, raise_as_value_error
from methods.numerics.arrays import Integers, Matrix, Vector, has_nan, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.sparse import get_row_width, get_stored_values
from methods.reporting import clusters, dimensions
from methods.reporting.charts import Plot
from methods.reporting.context import ReportContext
from methods.reporting.summary_statistics import iter_statistics_table
from methods.reporting.tables import ReportTable
from schemas.base import Notice, Schema
from schemas.errors import InvalidInputError
from schemas.requests import WeightKind

ParamsT = TypeVar("ParamsT", bound=Schema)
OutputArrays = dict[str, np.ndarray]
"""Response fields by name, such as `data` or `labels`. Each array has one entry per row."""
ReportItem = ReportTable | Plot


class Estimator(Step, Generic[ParamsT]):
    """Base class of dimensionality reductions and, through `Clusterer`, of clusterings.

    A subclass must implement `fit_validated`, `transform_array`, `predict_with_statistics` and
    `output_names`. It may override `get_capabilities`, `prepare_input`,
    `inverse_transform_array`, `predict_intervals`, `get_loadings`, `build_report`, `to_sklearn`
    and `warm_up`. The other methods are final.

    Attributes
    ----------
    name : str
        The value of `method` in requests.
    Params : type of Schema
        The parameters. Its fields become the constructor's arguments.
    Summary : type of Schema
        The type of `FitResult.summary`.
    capabilities : Capabilities
        What the method supports.
    summary_ : Schema
        Set by `fit`: `FitResult.summary`.
    warnings_ : list of Notice
        Set by `fit`: the warnings, which are also issued as Python warnings.
    """

    name: ClassVar[str]
    Params: ClassVar[type[Schema]]
    Summary: ClassVar[type[Schema]]
    _MIN_SAMPLES = 2
    _resolved_params: ParamsT | None = None

    # Required in subclasses.

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        """Fit on validated data, and set the fitted attributes.

        `fit_input.X` has at least two distinct rows, and NaN only if `capabilities.allows_nan`.
        """
        raise NotImplementedError

    def predict_with_statistics(self, X: Matrix) -> tuple[OutputArrays, Matrix]:
        """Compute the prediction and the outlier statistics of validated rows.

        Returns
        -------
        prediction : dict of str to ndarray
            For a reduction, `data`: the transformed rows. For a clustering, `labels`: cluster
            numbers from 0, and -1 for noise.
        statistics : ndarray of shape (n_samples, n_statistics)
            Distances from the model. In every direction, at least one must grow without bound
            as a row moves away from the training data.
        """
        raise NotImplementedError

    @property
    def output_names(self) -> list[str]:
        """The column names of the result of `transform_array`."""
        raise NotImplementedError

    # Optional in subclasses.

    def prepare_input(self, fit_input: FitInput) -> PreparedInput:
        """Inspect the table before preprocessing, to detect or complete a square matrix.

        `fit_input.X` may contain NaN.
        """
        return PreparedInput(fit_input.X)

    def predict_intervals(self, X: Matrix, level: float) -> OutputArrays:
        """Compute the bounds of credible intervals that have the probability `level`."""
        raise InvalidInputError(f"{self.name} has no posterior. Omit 'credible_level'.")

    def compute_outlier_deviations(self, X: Matrix) -> Matrix | None:
        """Return each cell's term of an outlier statistic that is a sum of absolute differences.

        Finite differences explain any other statistic, but give all such terms the same slope.
        """
        return None

    def get_loadings(self, features: list[str]) -> FeatureLoadings:
        """Return each feature's coordinates on the axes. If empty, refits are aligned by scores."""
        return {}

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        """Yield tables and plots: by default, the summary's scalars and a scatter plot."""
        yield from iter_statistics_table(context.fields, self.Summary)
        yield from dimensions.iter_embedding_plot(context)

    def to_sklearn(self) -> list[BaseEstimator]:
        """Return fitted scikit-learn steps that give the same results."""
        raise InvalidInputError(
            f"scikit-learn has no estimator that applies a fitted {self.name} model."
        )

    @classmethod
    def warm_up(cls) -> None:
        """Import the libraries and compile the kernels that a fit and a prediction need."""

    # Final: used by the pipeline and by subclasses.

    @classmethod
    def from_params(cls, params: ParamsT) -> Self:
        """Build an unfitted estimator from validated parameters."""
        estimator = cls(**dict(params))
        estimator._resolved_params = params
        return estimator

    @property
    def params(self) -> ParamsT:
        """The validated parameters. After a fit, they include `FitResult.resolved_params`."""
        return self._resolved_params or self._validate_arguments()

    def run_prepare(self, fit_input: FitInput) -> PreparedInput:
        """Call `prepare_input`, and update `params` from its result."""
        prepared = self.prepare_input(fit_input)
        self._set_resolved_params(prepared.resolved_params)
        return prepared

    def run_fit(self, fit_input: FitInput) -> FitResult:
        """Call `fit_validated`, and update `params` from its result."""
        result = self.fit_validated(fit_input)
        self._set_resolved_params(result.resolved_params)
        return result

    def transform_training_rows(
        self, X: Matrix, embedding: Matrix | None, rows: Integers | slice
    ) -> Matrix:
        """Return the transform of `X[rows]`, from `FitResult.embedding` if there is one."""
        if embedding is not None:
            return embedding[rows]
        selected = X[rows]
        if not self.capabilities.supports_float32:
            return self.transform_array(selected)
        # In chunks, so that a float32 matrix is never converted to float64 as a whole.
        chunks = iter_chunks(len(selected), get_row_width(selected))
        return np.vstack(
            map_in_threads(lambda chunk: self.transform_array(selected[chunk]), chunks)
        )

    def compute_alignment(
        self, fit_input: FitInput, invariance: AxisInvariance, embedding: Matrix | None = None
    ) -> Matrix:
        """Return the orthogonal matrix that best maps the axes onto `fit_input.previous`.

        `invariance` is the family of allowed matrices, and `embedding` is as in `FitResult`.
        """
        assert fit_input.previous is not None
        get_scores = partial(self.transform_training_rows, fit_input.X, embedding)
        loadings = self.get_loadings(fit_input.features)
        return fit_input.previous.compute_axis_transform(invariance, loadings, get_scores)

    # Final: the scikit-learn interface.

    def __init_subclass__(cls, **options: Any) -> None:
        """Generate the signatures in which scikit-learn looks for parameters and weights."""
        subclass: Any = cls
        if "Params" in vars(cls):
            subclass.__init__ = build_constructor(cls.Params)
            is_weighted = cls.capabilities.supports_sample_weight
            subclass.fit = Step.fit if is_weighted else _fit_without_weights
        super().__init_subclass__(**options)

    def fit_array(self, X: Matrix, weights: Vector | None = None) -> Self:
        """Fit outside the service's pipeline, and set `summary_` and `warnings_`."""
        self._fit_standalone(X, weights)
        return self

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        super().get_feature_names_out(input_features)  # Validates `input_features`.
        return np.array(self.output_names, dtype=object)

    def _fit_standalone(self, X: Matrix, weights: Vector | None) -> FitResult:
        self._resolved_params = self._validate_arguments()
        if has_nan(X) and not self.get_capabilities().matrix_kind:
            # As in the service, a row without values does not count towards the sample size.
            has_values = ~np.isnan(X).all(axis=1)
            X, weights = X[has_values], None if weights is None else weights[has_values]
        features = list(getattr(self, "feature_names_in_", []))
        prepared = self.run_prepare(FitInput.from_array(X, features, weights))
        check_rows_differ(prepared.X)
        result = self.run_fit(FitInput.from_array(prepared.X, features, weights))
        self.summary_, self.warnings_ = result.summary, [*prepared.warnings, *result.warnings]
        return result

    def _fit(self, X: Matrix, weights: Vector | None, weight_kind: WeightKind) -> list[Notice]:
        weight_warnings = super()._fit(X, weights, weight_kind)
        self.warnings_ = [*weight_warnings, *self.warnings_]
        self.transform_array(X[:1])  # Fills the caches, so that `transform` mutates nothing.
        for notice in self.warnings_:
            warnings.warn(notice.message, stacklevel=3)
        return weight_warnings

    def _transform(self, X: ArrayLike) -> Matrix:
        """Return the scores, with NaN for a row that has too many missing values."""
        with raise_as_value_error():
            rows = self._validate_rows(X)
            if not has_nan(rows):
                return self.transform_array(rows)
            capabilities = self.get_capabilities()
            max_nan_count = get_max_nan_count(rows.shape[1]) if capabilities.allows_nan else 0
            if capabilities.models_categories:
                max_nan_count = rows.shape[1] - 1
            is_scored = np.isnan(rows).sum(axis=1) <= max_nan_count
            scores = np.full((len(rows), len(self.output_names)), np.nan)
            if is_scored.any():
                scores[is_scored] = self.transform_array(rows[is_scored])
            return scores

    def _validate_arguments(self) -> ParamsT:
        return cast(ParamsT, validate_params(self.Params, self.get_params()))

    def _set_resolved_params(self, values: Mapping[str, Any]) -> None:
        """Update `params`. The constructor's arguments, in `get_params`, do not change."""
        self._resolved_params = self.params.model_copy(update=values)

    def _validate_rows(self, X: ArrayLike, reset: bool = False, **checks: Any) -> Matrix:
        rows = super()._validate_rows(X, reset, **checks)
        return rows if reset else prepare_new_rows(rows, self.get_capabilities().matrix_kind)


class Clusterer(ClusterMixin, Estimator[ParamsT]):
    """Base class of clusterings.

    `Summary` must extend `ClusterSummary` and have the field `sizes`. `fit_validated` numbers the
    clusters by decreasing size or, in a refit, in the order that `fit_input.previous.reorder`
    returns. `run_fit` adds the profiles, unless the fit has computed them in its last pass over
    a source. The pipeline adds the rules.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Set by `fit`: the cluster of each training row, and -1 for noise.
    """

    def run_fit(self, fit_input: FitInput) -> FitResult:
        """Call `fit_validated`, and complete its result with the labels and the profiles."""
        result, X = super().run_fit(fit_input), fit_input.X
        summary: Any = result.summary
        labels, n_clusters = result.labels, len(summary.sizes)
        if labels is None:
            chunks = iter_chunks(len(X), n_clusters + X.shape[1])
            labels = np.concatenate([self.predict_labels(X[rows]) for rows in chunks])
        capabilities = self.get_capabilities()
        has_columns = fit_input.supplementary_features or not capabilities.matrix_kind
        if not (capabilities.supports_profiles and has_columns):
            summary.profiles = None
        elif summary.profiles is None:
            summary.profiles = compute_profiles(labels, n_clusters, fit_input, self.predict_labels)
        return replace(result, labels=labels)

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from iter_statistics_table(context.fields, self.Summary)
        yield from clusters.iter_sizes_table(context)
        yield from clusters.iter_centers_table(context)
        yield from clusters.iter_cluster_plots(context)

    def prepare_recut(self, n_clusters: int) -> Self:
        """Return an estimator whose fit reuses this one's structure, to give `n_clusters`.

        It is fitted on the same rows, unweighted. For a square matrix, `X` may have no columns.
        """
        raise NotImplementedError

    def predict_labels(self, X: Matrix) -> Integers:
        """Return the cluster of each validated row."""
        return self.predict_with_statistics(X)[0]["labels"]

    def predict(self, X: ArrayLike) -> Integers:
        """Validate `X`, and return the cluster of each row."""
        with raise_as_value_error():
            return self.predict_labels(self._validate_rows(X))

    def _fit_standalone(self, X: Matrix, weights: Vector | None) -> FitResult:
        result = super()._fit_standalone(X, weights)
        self.labels_ = cast(Integers, result.labels)
        return result

    def _fit(self, X: Matrix, weights: Vector | None, weight_kind: WeightKind) -> list[Notice]:
        weight_warnings = super()._fit(X, weights, weight_kind)
        self.predict_labels(X[:1])  # Fills the caches, so that `predict` mutates nothing.
        if len(self.labels_) < len(X):  # Rows of weight 0 were excluded from the fit.
            self.labels_ = self.predict_labels(X)
        return weight_warnings


def check_rows_differ(X: Matrix) -> None:
    """Raise an error if all rows of `X` are equal."""
    pairs = (
        (X[rows], X[rows.start + 1 : rows.stop + 1])
        for rows in iter_chunks(len(X) - 1, get_row_width(X))
    )
    if not any(get_stored_values(left != right).any() for left, right in pairs):
        raise InvalidInputError("All rows are the same, so there is nothing to fit.")


def _fit_without_weights(self: Step, X: ArrayLike, y: object = None) -> Step:
    return Step.fit(self, X)
