"""`FeatureSchema`: a model's features, and how any table is encoded as its feature matrix."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress, pairwise
from typing import Any

import numpy as np

from methods.numerics.arrays import Integers, Matrix, make_numbered_names
from methods.numerics.sparse import get_stored_values, is_sparse, to_dense
from methods.preprocessing.cells import (
    Codes,
    UnusableColumnError,
    check_magnitudes,
    extract_numeric_matrix,
)
from methods.preprocessing.column_names import check_first_row_is_data, match_names
from methods.preprocessing.encoders import (
    DEFAULT_ENCODER,
    Encoder,
    NumericEncoder,
    OneHotEncoder,
    OrdinalEncoder,
    SparseEncoder,
    VectorEncoder,
)
from methods.preprocessing.missing_codes import resolve_feature_codes
from methods.preprocessing.questionnaire import find_off_scale_columns, sample_item_rows
from methods.preprocessing.row_labels import find_label_column
from methods.preprocessing.table import Table
from methods.preprocessing.text_encoder import TextEncoder
from methods.preprocessing.vectors import build_vector_table, convert_to_vector_column
from schemas.base import Notice
from schemas.errors import InvalidInputError, quote_names, quote_text, suggest_name
from schemas.limits import Limits
from schemas.tables import Label

# These bound the memory that the cache of matched column names adds to a model.
MAX_CACHED_HEADERS, MAX_CACHED_HEADER_CHARACTERS = 4, 2**12


@dataclass
class EncodedRows:
    matrix: Matrix
    """Shape (n_rows, n_outputs), C-ordered and writable. Values are finite, or NaN if missing.

    It is a `SparseMatrix` if `FeatureSchema.is_sparse`.
    """
    index: list[Label] | None
    warnings: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class FeatureSchema:
    """The features of a model, with one encoder for each. It is stored with the model.

    Attributes
    ----------
    encoders : dict of str to Encoder
        By feature name, in the order of the feature matrix.
    has_names : bool
        Whether the training table had column names. If not, features are named by position.
    label_column : str or None
        The column that labelled the training rows.
    n_training_columns : int or None
        The number of columns in the training table, including those that are not features.
    log_features : list of str
        The features to which the pipeline applies log(1 + x).
    repeated_names : list of str
        The names that several columns had in the training table. New rows may repeat them too.
    reported_columns : list of int or None
        For a sparse matrix: the ascending indices of the encoded columns that the model's
        document describes. None means all.
    """

    encoders: dict[str, Encoder]
    has_names: bool = True
    label_column: str | None = None
    n_training_columns: int | None = None
    log_features: list[str] = field(default_factory=list)
    repeated_names: list[str] = field(default_factory=list)
    reported_columns: list[int] | None = None

    @classmethod
    def from_numeric_features(cls, features: list[str]) -> "FeatureSchema":
        return cls(dict.fromkeys(features, DEFAULT_ENCODER))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "FeatureSchema":
        encoders: dict[str, Encoder] = dict.fromkeys(state["features"], DEFAULT_ENCODER)
        encoders |= {name: Encoder.from_state(stored) for name, stored in state["encoders"].items()}
        return cls(
            encoders,
            state["has_names"],
            state["label_column"],
            state["n_training_columns"],
            state["log_features"],
            state["repeated_names"],
            state.get("reported_columns"),
        )

    def to_state(self) -> dict[str, Any]:
        """Return plain data. `encoders` omits the features that use `DEFAULT_ENCODER`."""
        return {
            "features": self.features,
            "encoders": {name: encoder.to_state() for name, encoder in self._custom_encoders},
            "has_names": self.has_names,
            "label_column": self.label_column,
            "n_training_columns": self.n_training_columns,
            "log_features": self.log_features,
            "repeated_names": self.repeated_names,
            "reported_columns": self.reported_columns,
        }

    @cached_property
    def features(self) -> list[str]:
        return list(self.encoders)

    @cached_property
    def output_names(self) -> list[str]:
        """The column names of the feature matrix."""
        if self._is_numeric:
            return self.features
        encoders = self.encoders.items()
        return [name for feature, encoder in encoders for name in encoder.get_output_names(feature)]

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each feature's slice of the feature matrix's columns."""
        widths = [encoder.n_outputs for encoder in self.encoders.values()]
        bounds = pairwise(accumulate(widths, initial=0))
        return {name: slice(*pair) for name, pair in zip(self.features, bounds, strict=True)}

    @cached_property
    def categories(self) -> dict[str, list[str]]:
        """The categories of each one-hot encoded feature."""
        return {
            name: encoder.categories
            for name, encoder in self._custom_encoders
            if isinstance(encoder, OneHotEncoder)
        }

    @cached_property
    def numeric_features(self) -> list[str]:
        encoders = self.encoders.items()
        return [name for name, encoder in encoders if isinstance(encoder, NumericEncoder)]

    @cached_property
    def vector_features(self) -> list[str]:
        encoders = self._custom_encoders
        return [name for name, encoder in encoders if isinstance(encoder, VectorEncoder)]

    @cached_property
    def is_sparse(self) -> bool:
        """Whether the only feature is a sparse matrix, so that `encode` returns one too."""
        return any(isinstance(encoder, SparseEncoder) for _, encoder in self._custom_encoders)

    @cached_property
    def reported_schema(self) -> "FeatureSchema":
        """The schema of `reported_columns`, in which each sparse column is a numeric feature."""
        if not self.is_sparse:
            return self
        names, columns = self.output_names, self.reported_columns
        return self.from_numeric_features(names if columns is None else [names[i] for i in columns])

    def take_reported_columns(self, X: Matrix) -> Matrix:
        """Return the columns of `reported_schema`. A sparse matrix stays sparse."""
        return X if self.reported_columns is None else X[:, self.reported_columns]

    @cached_property
    def text_features(self) -> list[str]:
        """The features of free text. They are also among `vector_features`."""
        return [name for name, encoder in self._custom_encoders if isinstance(encoder, TextEncoder)]

    @cached_property
    def text_outputs(self) -> frozenset[str]:
        """The `output_names` of free text. They have no meaning that a caller could interpret."""
        spans = map(self.spans.__getitem__, self.text_features)
        return frozenset(name for span in spans for name in self.output_names[span])

    @cached_property
    def auto_imputed_spans(self) -> list[slice]:
        """The columns that `missing=auto` imputes: those of categories and of free text."""
        return [self.spans[name] for name in (*self.categories, *self.text_features)]

    @cached_property
    def _custom_encoders(self) -> list[tuple[str, Encoder]]:
        return [item for item in self.encoders.items() if item[1] is not DEFAULT_ENCODER]

    @cached_property
    def _is_numeric(self) -> bool:
        return all(isinstance(encoder, NumericEncoder) for _, encoder in self._custom_encoders)

    @cached_property
    def _numeric_layout(self) -> tuple[list[bool], Integers]:
        """Whether each feature is numeric, and those features' columns in the feature matrix."""
        is_numeric = [isinstance(encoder, NumericEncoder) for encoder in self.encoders.values()]
        starts = [span.start for span in compress(self.spans.values(), is_numeric)]
        return is_numeric, np.array(starts, np.int64)

    @cached_property
    def _has_missing_codes(self) -> bool:
        encoders = self._custom_encoders
        return any(encoder.missing_codes or encoder.missing_range for _, encoder in encoders)

    @cached_property
    def _indices_by_header(self) -> dict[tuple[str, ...], list[int]]:
        """The recent results of `_match_by_name`. A caller sends the same names every time."""
        return {}

    @cached_property
    def _training_indices(self) -> list[int]:
        names = make_numbered_names("x", self.n_training_columns or 0, start=0)
        return self._match_by_name(names)

    def select_features(self, features: list[str]) -> "FeatureSchema":
        return replace(
            self,
            encoders={name: self.encoders[name] for name in features},
            log_features=[name for name in self.log_features if name in features],
            reported_columns=None,
        )

    def find_questionnaire_items(self, X: Matrix) -> list[str]:
        """Return the features that are questionnaire items, or [] if `X` is not a questionnaire.

        `X` is the result of `encode`.
        """
        rows, numeric_values = sample_item_rows(len(X)), {}
        for name in self.numeric_features:
            values = X[rows, self.spans[name].start]
            numeric_values[name] = values[~np.isnan(values)]
        encoders = self._custom_encoders
        ordinal_features = [
            name for name, encoder in encoders if isinstance(encoder, OrdinalEncoder)
        ]
        off_scale = find_off_scale_columns(numeric_values, len(ordinal_features))
        if off_scale is None:
            return []
        items = {*ordinal_features, *numeric_values}.difference(off_scale)
        return [name for name in self.features if name in items]

    def encode(self, table: Table, limits: Limits, keep_float32: bool = False) -> EncodedRows:
        """Return the feature matrix and row labels of `table`.

        With `keep_float32`, numeric features or a single vector feature in float32 stay float32.
        """
        if not self.text_features and (
            self.is_sparse or self.vector_features or table.vector_columns
        ):
            table = self._convert_vector_layout(table, limits)
        indices, label_index = self.match_columns(table)
        row_labels = table.index if label_index is None else table.get_labels(label_index)
        codes: list[Codes] = []
        if self._has_missing_codes or table.missing_values:
            codes = resolve_feature_codes(table, indices, self.encoders.values())
        warnings = [*table.warnings]
        if self._is_numeric:
            matrix = extract_numeric_matrix(table, indices, codes, keep_float32)
        elif (
            len(indices) == 1
            and not self.text_features
            and isinstance(
                encoder := self.encoders[self.features[0]], VectorEncoder | SparseEncoder
            )
        ):
            matrix = encoder.extract(table, indices[0], codes[0] if codes else [])
            matrix = matrix if keep_float32 else matrix.astype(float, copy=False)
        else:
            matrix = self._encode_each_feature(table, indices, codes, limits, warnings)
        for feature in self.log_features:
            _check_log_domain(matrix[:, self.spans[feature]], feature)
        return EncodedRows(matrix, row_labels, warnings)

    def _convert_vector_layout(self, table: Table, limits: Limits) -> Table:
        """Convert between a list column and a matrix, to match the training table."""
        if self.is_sparse or table.sparse_rows is not None:
            return self._convert_sparse_layout(table, limits)
        vector_columns = table.vector_columns
        if self.vector_features:
            is_matrix = table.names is None and not vector_columns and table.n_columns > 1
            return (
                convert_to_vector_column(table) if is_matrix and len(self.features) == 1 else table
            )
        matching = [X for X in vector_columns.values() if X.shape[1] == len(self.features)]
        if self.has_names or len(matching) != 1:
            return table
        label_index = find_label_column(table, vector_columns)
        row_labels = table.index if label_index is None else table.get_labels(label_index)
        return Table(matching[0], missing_values=table.missing_values, index=row_labels)

    def _convert_sparse_layout(self, table: Table, limits: Limits) -> Table:
        """Return `table` in the layout of the training table, if either of them is sparse."""
        vector_columns, encoder = table.vector_columns, self.encoders[self.features[0]]
        label_index = find_label_column(table, vector_columns) if table.names else None
        row_labels = table.index if label_index is None else table.get_labels(label_index)
        if len(vector_columns) == 1:
            [(index, X)] = vector_columns.items()
            names = table.get_metadata(index).dimension_names
            if not is_sparse(X):
                check_magnitudes(X, table, [index] * X.shape[1])
        else:
            indices = [index for index in range(table.n_columns) if index != label_index]
            codes = resolve_feature_codes(table, indices, [encoder] * len(indices))
            X = extract_numeric_matrix(table, indices, codes)
            names = table.names and [table.names[index] for index in indices]
        if names and isinstance(encoder, SparseEncoder) and encoder.names:
            X = X[:, self.from_numeric_features(encoder.names)._match_by_name(names)]
        is_vector = self.is_sparse or self.vector_features == self.features
        if is_vector and X.shape[1] != encoder.n_outputs:
            raise InvalidInputError(
                f"Rows have {X.shape[1]:,} values, but the model takes {encoder.n_outputs:,}. "
                "Send a matrix with the columns of the training table."
            )
        if not self.is_sparse:
            remedy = "Send fewer rows, or fit the model on a sparse matrix"
            limits.check("max_cells", len(X) * X.shape[1], "cells of the dense rows", remedy)
            X = to_dense(X)
        converted = build_vector_table(X) if is_vector else Table(X, names)
        return replace(converted, missing_values=table.missing_values, index=row_labels)

    def _encode_each_feature(
        self,
        table: Table,
        indices: list[int],
        codes: list[Codes],
        limits: Limits,
        warnings: list[Notice],
    ) -> Matrix:
        n_outputs = len(self.output_names)
        limits.check("max_columns", n_outputs, "encoded columns")
        limits.check("max_cells", table.n_rows * n_outputs, "encoded cells")
        matrix = np.zeros((table.n_rows, n_outputs))
        is_numeric, numeric_outputs = self._numeric_layout
        if len(numeric_outputs):  # In one call, so that one error lists all their invalid cells.
            matrix[:, numeric_outputs] = extract_numeric_matrix(
                table, list(compress(indices, is_numeric)), list(compress(codes, is_numeric))
            )
        for position, (feature, index) in enumerate(zip(self.features, indices, strict=True)):
            if is_numeric[position]:
                continue
            out, feature_codes = matrix[:, self.spans[feature]], codes[position] if codes else []
            if warning := self.encoders[feature].encode(table, index, feature_codes, out):
                warnings.append(warning)
        return matrix

    def match_columns(self, table: Table) -> tuple[list[int], int | None]:
        """Return the column indices of the features, and of the row labels, in `table`.

        Columns are matched by name if both sides have names, and otherwise by position.
        """
        if table.names and (self.has_names or set(self.features) <= set(table.names)):
            indices = self._match_by_name(table.names)
            if table.repeated_names:
                self._check_unambiguous([table.names[index] for index in indices], table)
            return indices, find_label_column(table, set(indices), self.label_column)
        if self.has_names and table.header_guessed:
            check_first_row_is_data(table, self.features)
        if not self.has_names and table.n_columns == self.n_training_columns:
            indices = self._training_indices
            uses_all_columns = len(indices) == self.n_training_columns
            if uses_all_columns and table.names is None and table.index_column is None:
                return indices, None
            used_indices = () if table.names else set(indices)
            label_index = find_label_column(table, used_indices, self.label_column)
            if label_index not in indices:
                return indices, label_index
        return self._match_by_position(table)

    def _check_unambiguous(self, matched_names: list[str], table: Table) -> None:
        """Raise if `table` repeats the name of a feature that was unique in the training table."""
        for feature, name in zip(self.features, matched_names, strict=True):
            if name in table.repeated_names and feature not in self.repeated_names:
                raise InvalidInputError(
                    f"Several columns are named {quote_text(name)}, which is a feature of the "
                    "model. Rename or remove all but one."
                )

    def _match_by_position(self, table: Table) -> tuple[list[int], int | None]:
        indices, n_features = list(range(table.n_columns)), len(self.features)
        label_index, n_values = None, len(indices)
        if table.names or table.index_column is not None or n_values != n_features:
            label_index = find_label_column(table)
        if label_index is not None:
            indices.remove(label_index)
            n_values -= 1
        if n_values != n_features:
            raise InvalidInputError(
                f"Rows have {n_values:,} values, but the model takes "
                f"{n_features:,}: {quote_names(self.features)}. Send those in that order"
                + (", or name the columns." if self.has_names else ".")
            )
        return indices, label_index

    def _match_by_name(self, names: list[str]) -> list[int]:
        """Return each feature's index in `names`. The list may be cached, so do not modify it."""
        if names == self.features:
            return list(range(len(names)))
        if indices := self._indices_by_header.get(header := tuple(names)):
            return indices
        matches = match_names(self.features, names)
        indices = [index for index in matches if index is not None]
        if len(indices) < len(matches):
            absent = [name for name, i in zip(self.features, matches, strict=True) if i is None]
            used_indices = set(indices)
            unused = [name for index, name in enumerate(names) if index not in used_indices]
            hint = suggest_name(absent[0], unused, fallback=f"The table has {quote_names(names)}.")
            raise InvalidInputError(
                f"The table lacks {quote_names(absent)}, which the model needs. {hint}"
            )
        if sum(map(len, names)) <= MAX_CACHED_HEADER_CHARACTERS:
            if len(self._indices_by_header) >= MAX_CACHED_HEADERS:
                self._indices_by_header.clear()
            self._indices_by_header[header] = indices
        return indices


def _check_log_domain(values: Matrix, feature: str) -> None:
    if (get_stored_values(values) <= -1).any():
        row, column = np.transpose((values <= -1).nonzero())[0]
        # Not rounded, so that it matches the cell when it is listed in `missing_values`.
        value_text = repr(float(values[row, column])).removesuffix(".0")
        raise UnusableColumnError(
            "Row {row}, column {column} is {value}, and log(1 + x) needs more than -1.",
            row=row,
            column=feature,
            remedy="Correct it.",
            value=value_text,
            code=quote_text(value_text),
        )
