"""Encode a table's features for a fit or a diagnosis, and fit the preprocessing steps."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple, Self, get_args

import numpy as np

from methods.framework.step import Step
from methods.framework.training_data import Batch, TrainingData
from methods.framework.weights import ResolvedWeights, check_weights, resolve_weights
from methods.numerics.arrays import Mask, Matrix, Spans, Vector
from methods.numerics.moments import Moments
from methods.preprocessing.cells import UnusableColumnError, extract_numeric_matrix
from methods.preprocessing.column_names import find_column
from methods.preprocessing.column_selection import ColumnSelectionOptions
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.logarithm import Logarithm
from methods.preprocessing.missing import (
    Imputer,
    check_dropped_fraction,
    check_no_empty_column,
    find_usable_rows,
    is_imputation,
    resolve_missing_policy,
)
from methods.preprocessing.missing_codes import resolve_non_feature_codes
from methods.preprocessing.roles import format_exclude_remedy
from methods.preprocessing.scaling import Scaler
from methods.preprocessing.schema_inference import infer_schema
from methods.preprocessing.table import Table
from methods.preprocessing.vectors import has_unit_norm_rows
from schemas.base import Notice
from schemas.columns import ColumnRole, FeatureRole
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import Missing, Preprocess, Scale, TrainingOptions, WeightKind
from schemas.tables import Label

MIN_EMBEDDING_COLUMNS = 16
"""Fewer named columns with rows of unit norm may be proportions, or points on a circle."""


class RowTotals(NamedTuple):
    """Statistics of all rows of a source. All but `n_rows` cover only the usable rows."""

    n_rows: int
    n_usable_rows: int
    weight_summary: Vector | None
    moments: Moments


class FittedPreprocessing(NamedTuple):
    """The fitted steps by name, the data that they output, and `FitInput.log_jacobian`."""

    steps: dict[str, Step]
    data: TrainingData
    log_jacobian: float


@dataclass
class TrainingTable:
    """The encoded features of the rows in memory, with their metadata.

    Attributes
    ----------
    schema : FeatureSchema
        The features and their encodings.
    roles : dict of str to ColumnRole
        The role of each column that is not a numeric feature.
    preprocess : Preprocess
        The requested options, with the values that were inferred from the columns.
    matrix : ndarray of shape (n_rows, n_encoded_features)
        In the caller's units, with NaN for missing values.
    vectors : sequence of slice
        The column ranges of `matrix` that are one vector each.
    weights : ndarray of shape (n_rows,) or None
        The weights column. After `drop_unusable_rows`, the values of `resolved_weights`.
    weight_kind : str
        The requested kind of weights.
    row_labels : list or None
        The label of each row.
    warnings : list of Notice
        The warnings so far.
    row_selection : boolean ndarray or slice
        The table's rows that are in `matrix`.
    resolved_weights : ResolvedWeights or None
        Set by `drop_unusable_rows`, if there are weights.
    n_usable_rows, n_dropped_rows : int
        Set by `drop_unusable_rows`. If `matrix` is a sample, they count the rows of its source.
    """

    schema: FeatureSchema
    roles: dict[str, ColumnRole]
    preprocess: Preprocess
    matrix: Matrix
    vectors: Spans
    weights: Vector | None
    weight_kind: WeightKind
    row_labels: list[Label] | None
    warnings: list[Notice]
    row_selection: np.ndarray | slice = field(default_factory=lambda: slice(None))
    resolved_weights: ResolvedWeights | None = None
    n_usable_rows: int = 0
    n_dropped_rows: int = 0

    @classmethod
    def from_table(
        cls,
        table: Table,
        options: TrainingOptions,
        limits: Limits,
        selection: ColumnSelectionOptions | None = None,
    ) -> Self:
        """Select the features of `table`, and encode all its rows."""
        if table.n_rows == 0:
            raise InvalidInputError("The table has no rows. Send at least 2.")
        selection = selection or ColumnSelectionOptions()
        try:
            inferred = infer_schema(table, options, limits, selection)
            schema = inferred.schema
            encoded = schema.encode(
                table, limits, selection.keep_float32 and not schema.log_features
            )
        except UnusableColumnError as error:
            raise error.add_remedies(format_exclude_remedy(table, error.columns)) from None
        vectors = [schema.spans[name] for name in schema.vector_features]
        scales_columns = options.preprocess.scale not in (None, "none", "unit")
        if not (vectors or scales_columns or schema.is_sparse) and _is_embedding(
            table, encoded.matrix
        ):
            vectors = [slice(0, len(schema.output_names))]
        return cls(
            schema,
            inferred.roles,
            inferred.preprocess,
            encoded.matrix,
            vectors,
            _read_weights(table, options),
            options.weight_kind,
            encoded.index,
            inferred.warnings + encoded.warnings,
        )

    @property
    def ignored_columns(self) -> list[str]:
        used_roles = {"row_label", "weights", *get_args(FeatureRole)}
        return [name for name, column in self.roles.items() if column.role not in used_roles]

    def get_default_scale(self, method_default: Scale = "standard") -> Scale:
        """Return "none" for a single vector or a sparse matrix, whose columns share a unit."""
        is_one_vector = self.vectors == [slice(0, self.matrix.shape[1])]
        return "none" if is_one_vector or self.schema.is_sparse else method_default

    def drop_unusable_rows(self, policy: Missing, totals: RowTotals | None = None) -> Self:
        """Drop the rows that `policy` rejects or that have no weight, and resolve the weights.

        If the rows are a sample, `totals` determines the kind of weights and the reported counts.
        """
        usable = replace(self, warnings=[*self.warnings])
        if (mask := self._find_usable_rows(policy)) is not None:
            usable.matrix, usable.row_selection = self.matrix[mask], mask
            usable.weights = None if self.weights is None else self.weights[mask]
            usable.row_labels = self.row_labels and list(compress(self.row_labels, mask))
            check_no_empty_column(usable.matrix, self.schema.output_names)
        n_rows, n_usable = totals[:2] if totals else (len(self.matrix), len(usable.matrix))
        usable.n_usable_rows, usable.n_dropped_rows = n_usable, n_rows - n_usable
        if usable.n_dropped_rows:
            cause = "a missing value" if self.weights is None else "a missing value or no weight"
            message = f"{usable.n_dropped_rows:,} of {n_rows:,} rows were left out for {cause}."
            usable.warnings.append(Notice(code="rows_dropped", message=message))
        if usable.weights is not None:
            summary = totals.weight_summary if totals else None
            resolved = resolve_weights(usable.weights, usable.matrix, self.weight_kind, summary)
            if resolved.sample_size < 2:
                raise InvalidInputError(
                    "As counts, the weights sum to fewer than 2 rows. Set weight_kind=relative."
                )
            usable.weights, usable.resolved_weights = resolved.values, resolved
            usable.warnings += resolved.warnings
        return usable

    def to_training_data(self) -> TrainingData:
        """Return the rows in memory as the complete training data, without copying them."""
        return TrainingData.from_batch(Batch(self.matrix, self.weights, self.matrix))

    def fit_preprocessing(
        self, missing: Missing, scale: Scale, data: TrainingData | None = None
    ) -> FittedPreprocessing:
        """Fit the imputer, logarithm and scaler on `data`, by default the rows of this table."""
        schema, steps = self.schema, dict[str, Step]()
        categories = [schema.spans[name] for name in schema.categories]
        if is_imputation(resolve_missing_policy(missing, schema)):
            steps["impute"] = Imputer(missing, schema.auto_imputed_spans)
        if schema.log_features:
            steps["log"] = Logarithm([schema.spans[name] for name in schema.log_features])
        steps["scale"] = Scaler(scale, categories, self.vectors)
        data, mean_logarithm = data or self.to_training_data(), 0.0
        for step in steps.values():
            data = step.fit_data(data).transform_data(data)
            if isinstance(step, Logarithm):
                # The derivative of log(1 + x) varies by row, so its logarithm is averaged.
                mean_logarithm = data.compute_mean_and_variance()[0][step.logged_].sum()
        log_jacobian = -float(np.log(steps["scale"].scale_).sum() + mean_logarithm)
        return FittedPreprocessing(steps, data, log_jacobian)

    def _find_usable_rows(self, policy: Missing) -> Mask | None:
        """Return None if all rows are usable. Raise an error if too few are."""
        features, X = self.schema.output_names, self.matrix
        check_no_empty_column(X, features)
        if (mask := find_usable_rows(X, self.schema, policy)) is not None:
            causes = (item.message for item in self.warnings if item.code == "missing_values_found")
            check_dropped_fraction(X, self.schema, mask, policy, next(causes, ""))
        if self.weights is not None and not (has_weight := self.weights > 0).all():
            mask = has_weight if mask is None else mask & has_weight
        if (n_usable := len(X) if mask is None else int(mask.sum())) < 2:
            raise InvalidInputError(
                f"At least 2 usable rows are needed, and the table has {n_usable}."
            )
        return mask


def _is_embedding(table: Table, X: Matrix) -> bool:
    is_wide = X.shape[1] >= (2 if table.is_unnamed_matrix else MIN_EMBEDDING_COLUMNS)
    # One-hot rows have unit norm too, so named columns must contain fractions.
    return (
        is_wide and has_unit_norm_rows(X) and (table.is_unnamed_matrix or bool((X[:10] % 1).any()))
    )


def _read_weights(table: Table, options: TrainingOptions) -> Vector | None:
    if options.weights is None:
        return None
    index = find_column(table, options.weights, "weights")
    codes = resolve_non_feature_codes(table, options.preprocess.missing_values, index)
    weights = extract_numeric_matrix(table, [index], [codes])[:, 0]
    check_weights(weights, options.weights)
    return weights
