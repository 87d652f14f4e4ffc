"""Missing values: imputation, and the selection of usable rows."""

from typing import Self

import numpy as np

from methods.framework.capabilities import Capabilities
from methods.framework.step import Step, get_max_nan_count
from methods.framework.training_data import TrainingData
from methods.numerics.arrays import Mask, Matrix, Spans, has_nan
from methods.numerics.sparse import SparseMatrix, find_missing, is_sparse, replace_values
from methods.preprocessing.feature_schema import FeatureSchema
from schemas.errors import CellError, InvalidInputError, quote_column, quote_names
from schemas.requests import Missing


class Imputer(Step):
    """Replace NaN by the weighted mean or median of its column in the training data.

    Parameters
    ----------
    strategy : {"mean", "median", "auto"}, default="mean"
        The statistic. "auto" imputes the mean in `categories` only.
    categories : sequence of slice, default=()
        The columns of each feature that is categorical or free text.

    Attributes
    ----------
    statistics_ : ndarray of shape (n_features,)
        The value that is imputed in each column. NaN if the column is not imputed.
    """

    capabilities = Capabilities(allows_nan=True, supports_inverse=True)

    def __init__(self, strategy: Missing = "mean", categories: Spans = ()) -> None:
        self.strategy, self.categories = strategy, categories

    def fit_data(self, data: TrainingData) -> Self:
        if self.strategy == "median":
            [self.statistics_] = data.compute_quantiles([0.5])
            return self
        self.statistics_ = means = data.compute_mean_and_variance()[0]
        if self.strategy == "auto":
            self.statistics_ = np.full_like(means, np.nan)
            for span in self.categories:
                self.statistics_[span] = means[span]
        return self

    def transform_data(self, data: TrainingData) -> TrainingData:
        moments = data.cached_moments
        moments = None if moments is None or moments.has_missing else moments
        return data.transform(self.transform_array, moments, replaces_original=True)

    def transform_array(self, X: Matrix) -> Matrix:
        if not is_sparse(X):
            return np.where(np.isnan(X), self.statistics_, X)
        rows: SparseMatrix = X
        statistics = self.statistics_[rows.indices]
        return replace_values(rows, np.where(np.isnan(rows.data), statistics, rows.data))

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        return Z


def resolve_missing_policy(policy: Missing, schema: FeatureSchema) -> Missing:
    """Return "drop" for "auto" if `schema` has nothing that it imputes, and otherwise `policy`."""
    return "drop" if policy == "auto" and not schema.auto_imputed_spans else policy


def is_imputation(policy: Missing) -> bool:
    """Return whether `policy`, a result of `resolve_missing_policy`, needs an `Imputer`."""
    return policy in ("auto", "mean", "median")


def find_usable_rows(
    X: Matrix, schema: FeatureSchema, policy: Missing, to_score: bool = False
) -> Mask | None:
    """Return the mask of the rows that `policy` accepts, or None if it accepts all.

    If `to_score` is true, the policy "available" allows at most `get_max_nan_count` NaN per row.
    """
    if not has_nan(X):
        return None
    is_missing = find_missing(X)
    if policy == "error":
        row, column = np.unravel_index(is_missing.argmax(), is_missing.shape)
        raise CellError(
            "Row {row} has no value in column {column}, and 'missing' is 'error'.",
            row=row,
            column=schema.output_names[column],
            remedy="Fill it in, or fit with missing=drop, mean or median.",
        )
    # Imputing every value of a row would fabricate an observation.
    max_nan_count = 0 if policy == "drop" else X.shape[1] - 1
    if policy == "available" and to_score:  # One value informs a fit, but cannot give a score.
        max_nan_count = get_max_nan_count(X.shape[1])
    usable = np.asarray(is_missing.sum(axis=1) <= max_nan_count)
    if policy == "auto":
        usable &= ~(is_missing @ _mask_numeric_columns(schema))
    return None if usable.all() else usable


def _mask_numeric_columns(schema: FeatureSchema) -> Mask:
    """Return a mask of the feature matrix's columns that `missing=auto` does not impute."""
    mask = np.ones(len(schema.output_names), bool)
    for span in schema.auto_imputed_spans:
        mask[span] = False
    return mask


def check_dropped_fraction(
    X: Matrix, schema: FeatureSchema, usable: Mask, policy: Missing, cause: str = ""
) -> None:
    """Raise an error if `policy` would discard more than half of the rows.

    `cause` explains missing values that the caller cannot see in the table.
    """
    if policy not in ("auto", "drop") or 2 * usable.sum() >= len(X):
        return
    n_dropped, counts = len(X) - usable.sum(), find_missing(X).sum(axis=0)
    if policy == "auto" and (numeric_counts := counts * _mask_numeric_columns(schema)).any():
        counts = numeric_counts
    top_columns = np.argsort(-counts, kind="stable")[:5]
    details = ", ".join(
        f"{quote_column(schema.output_names[j])} lacks {counts[j]:,}"
        for j in top_columns
        if 5 * counts[j] >= counts.max()
    )
    raise InvalidInputError(
        f"Dropping incomplete rows would discard {n_dropped:,} of {len(X):,}: {details}. "
        "Name those columns in 'exclude', or impute with missing=mean or missing=median. "
        f"A factor model does better with missing=available. {cause}".strip()
    )


def check_no_empty_column(X: Matrix, features: list[str]) -> None:
    if has_nan(X[:1]) and (empty := np.flatnonzero(find_missing(X).sum(axis=0) == len(X))).size:
        names = quote_names([features[column] for column in empty])
        raise InvalidInputError(f"There are no values in {names}. Name such columns in 'exclude'.")
