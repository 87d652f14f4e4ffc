"""The fitted model: a pipeline with its schema and document, and inference on new rows."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from methods.framework.estimator import Estimator, OutputArrays
from methods.framework.matrix_kind import MatrixKind, prepare_new_rows
from methods.framework.step import Step
from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.sparse import get_row_width
from methods.outliers.detector import OutlierDetector
from methods.outliers.explanation import OutlierExplainer
from methods.pipeline.result import Result
from methods.pipeline.sparse_explanation import SparseExplainer
from methods.preprocessing.cells import UnusableColumnError
from methods.preprocessing.encoders import VectorEncoder
from methods.preprocessing.feature_schema import EncodedRows, FeatureSchema
from methods.preprocessing.missing import find_usable_rows
from methods.preprocessing.table import Table
from schemas.base import Notice
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.requests import Missing
from schemas.responses import ModelDocument

CHUNK_CELLS, MAX_CHUNK_ROWS = 2**17, 2**13
"""Rows are processed in chunks, so that intermediate arrays stay small."""
MIN_OUTLIER_WARNING_ROWS = 20
"""A smaller batch may be a few rows that the caller selected as suspected outliers."""
_NON_FLOAT_FIELDS = ("labels", "neighbors", "is_outlier", "outlier_reasons")
Explainer = OutlierExplainer | SparseExplainer
RowFunction = Callable[[Matrix], OutputArrays]


@dataclass
class Model:
    """A fitted model, as it is stored and served.

    Attributes
    ----------
    document : ModelDocument
        The description that the API returns.
    schema : FeatureSchema
        The encoder of each feature.
    pipeline : Pipeline
        The steps `impute`, `log`, `scale`, `project`, `reduce` and `estimator`. Some are optional.
    outliers : OutlierDetector
        The calibrated outlier scoring.
    plot_data : dict
        The row sample and other values that plots need.
    baseline : dict or None
        The fields of a `DriftBaseline`. None if the model has no drift baseline.
    retained_rows : dict or None
        The fields of a `RetainedRows`. None if the model cannot be cut again.

    Notes
    -----
    Estimators, `predict_matrix` and the stored arrays identify a cluster by its index. `predict`,
    `transform` and `output_columns` translate the indices to `cluster_ids`.
    """

    document: ModelDocument
    schema: FeatureSchema
    pipeline: Pipeline
    outliers: OutlierDetector
    plot_data: dict[str, Any]
    baseline: dict[str, Any] | None = None
    retained_rows: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        """Set each step's input names and width, so that `pipeline` can validate its input."""
        names = self.schema.output_names
        if self.schema.has_names:
            self.steps[0].feature_names_in_ = np.array(names, dtype=object)
        for step in self.steps:
            step.n_features_in_ = len(names)
            names = step.output_names if isinstance(step, Estimator) else names

    @cached_property
    def steps(self) -> list[Step]:
        """The steps, called directly: for one row, `Pipeline`'s validation dominates the time."""
        return [step for _, step in self.pipeline.steps]

    @cached_property
    def estimator(self) -> Estimator[Any]:
        return self.pipeline.steps[-1][1]

    @cached_property
    def estimators(self) -> list[Estimator[Any]]:
        return [step for step in self.steps if isinstance(step, Estimator)]

    @cached_property
    def preprocessing(self) -> list[Step]:
        return self.steps[: -len(self.estimators)]

    @property
    def cluster_ids(self) -> list[int]:
        """The label that callers see for each cluster index. Empty for a reduction."""
        return self.document.summary.get("cluster_ids", [])

    @cached_property
    def ids_by_index(self) -> Integers | None:
        """`cluster_ids`, and then -1 for noise. None if each id equals its index."""
        ids = self.cluster_ids
        return None if ids == list(range(len(ids))) else np.array([*ids, -1])

    @cached_property
    def _names_by_index(self) -> np.ndarray | None:
        """Each cluster's name or None, and then None for noise. None if no cluster has a name."""
        names = self.document.cluster_names
        return np.array([*map(names.get, self.cluster_ids), None], object) if names else None

    @cached_property
    def output_columns(self) -> list[str]:
        """A number at the end of a clusterer's column name is an index, and becomes the id."""
        names, ids = self.estimator.output_names, self.ids_by_index
        if ids is None:
            return names
        return [re.sub(r"\d+$", lambda index: str(ids[int(index[0])]), name) for name in names]

    @cached_property
    def prediction_width(self) -> int:
        return self.estimator.get_capabilities().prediction_width or len(
            self.estimator.output_names
        )

    @cached_property
    def matrix_kind(self) -> MatrixKind | None:
        return self.estimators[0].get_capabilities().matrix_kind

    @cached_property
    def requires_half_of_values(self) -> bool:
        """Whether `missing=available` scores only the rows that have half of their values."""
        return not self.estimators[0].capabilities.models_categories

    def transform(self, table: Table, limits: Limits) -> Result:
        return self._apply_to_features(table, limits, self._transform, len(self.output_columns))

    def predict(
        self,
        table: Table,
        limits: Limits,
        credible_level: float | None = None,
        outlier_rate: float | None = None,
        explain: bool = False,
    ) -> Result:
        thresholds = self.outliers.get_thresholds(outlier_rate)
        explainer: Explainer | None = None
        if explain and self.schema.is_sparse:
            explainer = SparseExplainer(
                lambda X: self._predict_scaled(X, X, thresholds)["outlier_score"],
                # A neighbour search has no mean, so a value is compared with its absence.
                getattr(self.estimators[0], "mean_", np.zeros(len(self.schema.output_names))),
                self.schema.output_names,
                limits,
            )
        elif explain:
            layout = self.schema.spans, self.schema.categories, self.schema.vector_features
            explainer = OutlierExplainer(
                self.outliers, self.estimators, *layout, thresholds, limits
            )
        result = self._apply_to_features(
            table,
            limits,
            lambda X: self._predict(X, thresholds, credible_level, explainer),
            self.prediction_width,
        )
        result.fields = self._identify_clusters(result.fields)
        if explain or outlier_rate is not None:
            result.warnings += self.outliers.list_warnings(outlier_rate)
        flags = result.fields["is_outlier"]
        if len(flags) >= MIN_OUTLIER_WARNING_ROWS and 2 * np.count_nonzero(flags == 1) > len(flags):
            message = (
                f"{flags.sum():,} of {len(flags):,} rows are outliers. Check that their units, "
                "codes and column order are those of the rows that the model was fitted on."
            )
            result.warnings.append(Notice(code="mostly_outliers", message=message))
        return result

    def build_empty_prediction(self) -> OutputArrays:
        """Return a prediction of zero rows, which shows the fields, dtypes and widths."""
        X = np.empty((0, len(self.schema.output_names)))
        return self._identify_clusters(self.predict_matrix(X))

    def predict_matrix(self, X: Matrix) -> OutputArrays:
        """Predict usable rows that `schema.encode` has encoded. `labels` are cluster indices."""
        predict = partial(self._predict, thresholds=self.outliers.thresholds)
        return _apply_in_chunks(predict, X, self.prediction_width)

    def inverse_transform(self, table: Table, limits: Limits) -> Result:
        for step in self.steps:
            if not step.has_inverse:
                raise InvalidInputError(
                    f"This {step.name} model has no inverse: it cannot reconstruct rows."
                )
        schema, columns = (
            FeatureSchema.from_numeric_features(self.output_columns),
            self.schema.output_names,
        )
        if table.vector_columns and "data" in table.names_or_positions:  # As `as_vector` writes it.
            schema = FeatureSchema({"data": VectorEncoder(len(self.output_columns))})
        return self._encode_and_apply(
            table, limits, schema, "drop", self._inverse_transform, columns, len(columns)
        )

    def _identify_clusters(self, fields: OutputArrays) -> OutputArrays:
        """Replace the indices in `labels` by ids, and add `cluster_names` after them."""
        if self._names_by_index is not None:
            indices = fields["labels"]
            fields = {"labels": indices, "cluster_names": self._names_by_index[indices]} | fields
        if self.ids_by_index is not None:
            fields["labels"] = self.ids_by_index[fields["labels"]]
        return fields

    def _transform(self, X: Matrix) -> OutputArrays:
        for step in self.steps:
            X = step.transform_array(X)
        if self.ids_by_index is not None and self.output_columns[0] == "label":
            X[:, 0] = self.ids_by_index[X[:, 0].astype(int)]
        return {"data": X}

    def _inverse_transform(self, Z: Matrix) -> OutputArrays:
        for step in reversed(self.steps):
            Z = step.inverse_transform_array(Z)
        return {"data": Z}

    def _predict(
        self,
        rows: Matrix,
        thresholds: Vector,
        credible_level: float | None = None,
        explainer: Explainer | None = None,
    ) -> OutputArrays:
        scaled = rows
        for step in self.preprocessing:
            scaled = step.transform_array(scaled)
        fields = self._predict_scaled(rows, scaled, thresholds, credible_level)
        if explainer:
            fields["outlier_reasons"] = explainer.explain_outliers(
                rows, scaled, fields["is_outlier"]
            )
        return fields

    def _predict_scaled(
        self, rows: Matrix, scaled: Matrix, thresholds: Vector, credible_level: float | None = None
    ) -> OutputArrays:
        X, fields, statistics = self.outliers.compute_statistics(self.estimators, scaled)
        if credible_level is not None:
            fields |= self.estimator.predict_intervals(X, credible_level)
        if self.schema.is_sparse:  # As in `build_calibrator`.
            first = self.estimators[0]
            is_search = first.capabilities.returns_training_rows
            rows = scaled = np.zeros((len(rows), 1)) if is_search else first.transform_array(scaled)
        fields |= self.outliers.score_outliers(rows, scaled, statistics, thresholds)
        return fields

    def _apply_to_features(
        self, table: Table, limits: Limits, function: RowFunction, width: int
    ) -> Result:
        policy = self.document.preprocess.missing
        return self._encode_and_apply(
            table, limits, self.schema, policy, function, self.output_columns, width
        )

    def _encode_and_apply(
        self,
        table: Table,
        limits: Limits,
        schema: FeatureSchema,
        policy: Missing,
        function: RowFunction,
        columns: list[str],
        width: int,
    ) -> Result:
        """Encode `table` and apply `function`, which returns `width` values per row.

        `columns` are the column names of a two-dimensional field of the result.
        """
        limits.check("max_cells", table.n_rows * width, "result cells", "Send fewer rows")
        encoded = _encode_rows(schema, table, limits)
        X, warnings = encoded.matrix, encoded.warnings
        if self.matrix_kind and schema is self.schema and len(X):
            X = prepare_new_rows(X, self.matrix_kind)
        scored = find_usable_rows(X, schema, policy, to_score=self.requires_half_of_values)
        if scored is not None:
            X = X[scored]
            cause = "over half the values are" if policy == "available" else "a value is"
            message = f"{len(scored) - len(X):,} of {len(scored):,} rows are null: {cause} missing."
            warnings.append(Notice(code="rows_not_scored", message=message))
        fields = _apply_in_chunks(function, X, width)
        return Result(self.document.id, fields, columns, scored, encoded.index, warnings)


def _encode_rows(schema: FeatureSchema, table: Table, limits: Limits) -> EncodedRows:
    if table.numbers.shape == (0, 0):  # `[]` has no columns to be matched.
        return EncodedRows(np.empty((0, len(schema.output_names))), table.index)
    try:
        return schema.encode(table, limits, keep_float32=True)
    except UnusableColumnError as error:
        raise (error if table.missing_values is None else error.add_remedies()) from None


def _apply_in_chunks(function: RowFunction, X: Matrix, width: int) -> OutputArrays:
    if len(X) == 0:
        # The response still needs the fields and their widths.
        with np.errstate(all="ignore"):
            return {name: values[:0] for name, values in function(np.ones((1, X.shape[1]))).items()}
    chunk_rows = min(CHUNK_CELLS // max(get_row_width(X), width), MAX_CHUNK_ROWS)
    if len(X) <= chunk_rows:
        return _apply_and_check_overflow(function, X)
    chunk_results = map_in_threads(
        lambda rows: _apply_and_check_overflow(function, X[rows]),
        iter_chunks(len(X), 1, chunk_rows),
    )
    return {
        name: np.concatenate([result[name] for result in chunk_results])
        for name in chunk_results[0]
    }


@np.errstate(all="ignore")
def _apply_and_check_overflow(function: RowFunction, X: Matrix) -> OutputArrays:
    """Compute in float64: in float32, a row's result would depend on its batch."""
    fields = function(X.astype(float, copy=False))
    for name, values in fields.items():
        if name not in _NON_FLOAT_FIELDS and _has_overflow(values):
            raise InvalidInputError(
                "A row is so far from the training rows that its result overflows. "
                "Check the table's units."
            )
    return fields


def _has_overflow(values: np.ndarray) -> bool:
    """The dot product rules out overflow in one pass, without a temporary array."""
    return not (math.isfinite(np.vdot(values, values)) or np.isfinite(values).all())
