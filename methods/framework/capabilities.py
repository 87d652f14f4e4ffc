"""What a method supports, as one record that the rest of the program queries."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from methods.framework.matrix_kind import MatrixKind
from schemas.requests import Missing, Scale

FitStrategy = Literal["sample", "covariance", "multipass"]


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The inputs that a method accepts and the operations that it supports.

    Attributes
    ----------
    allows_nan : bool
        Whether `X` may contain NaN, as it does with `missing=available`.
    supports_sample_weight : bool
        Whether the fit uses row weights.
    supports_float32 : bool
        Whether a large float32 training matrix is fitted without conversion. New rows are
        always float64.
    supports_sparse : bool
        Whether `X` may be a `SparseMatrix`. Before any other method, a PCA makes the rows dense.
    supports_inverse : bool
        Whether `inverse_transform_array` is available.
    supports_profiles : bool
        Whether a clustering's summary gets profiles and rules. It is read after the fit.
    supports_recut : bool
        Whether `Clusterer.prepare_recut` is available. The model then stores its training rows.
    returns_training_rows : bool
        Whether predictions identify training rows. The fit then gets all rows of a source, each
        with a label. The output has no axes, so it is not aligned and is not a reduction.
    is_randomized : bool
        Whether `random_state` can change the fitted transform or labels.
    has_slow_transform : bool
        Whether transforming a row needs a search or many posterior draws. Plots and drift
        checks then use fewer rows.
    prediction_width : int or None
        The maximum number of values predicted per row. None means `len(output_names)`.
    default_scale : str
        The scaling applied when the request specifies none.
    matrix_kind : MatrixKind or None
        The kind of square matrix that `X` is, or None if its rows are observations. A square
        matrix is never scaled, imputed, weighted or reduced, and calibrates no outlier threshold.
    uses_questionnaire_items : bool
        Whether the default features of a questionnaire are only the items on its response scale.
    uses_categories : bool
        Whether categorical columns can be features if the request does not name them.
    models_categories : bool
        Whether the method models each feature as a category that may be unobserved. Then every
        text column with few values is a default feature, `missing=auto` is `available`, and one
        observed value is enough to score a row.
    feature_selector : callable or None
        Maps the table's column names to the features, if the parameters determine them.
    group_column : str or None
        The column whose values are passed as `FitInput.groups`.
    fit_strategy : {"sample", "covariance", "multipass"}
        How a source that exceeds memory is fitted: on a random sample only, from the
        `TrainingData.moments` of all rows, or with calls of `TrainingData.aggregate`.
    nan_fit_strategy : {"sample", "covariance", "multipass"} or None
        Replaces `fit_strategy` with `missing=available`.
    min_sample_rows : int
        The minimum size of the sample of such a source, regardless of its column count.
    """

    allows_nan: bool = False
    supports_sample_weight: bool = False
    supports_float32: bool = False
    supports_sparse: bool = False
    supports_inverse: bool = False
    supports_profiles: bool = True
    supports_recut: bool = False
    returns_training_rows: bool = False
    is_randomized: bool = False
    has_slow_transform: bool = False
    prediction_width: int | None = None
    default_scale: Scale = "standard"
    matrix_kind: MatrixKind | None = None
    uses_questionnaire_items: bool = False
    uses_categories: bool = True
    models_categories: bool = False
    feature_selector: Callable[[list[str]], list[str]] | None = None
    group_column: str | None = None
    fit_strategy: FitStrategy = "sample"
    nan_fit_strategy: FitStrategy | None = None
    min_sample_rows: int = 0

    def get_fit_strategy(self, missing: Missing) -> FitStrategy:
        """Return the strategy for a source that exceeds memory, under the policy `missing`."""
        if missing == "available" and self.nan_fit_strategy:
            return self.nan_fit_strategy
        return self.fit_strategy
