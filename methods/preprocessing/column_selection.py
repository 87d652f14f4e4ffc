"""The options and the working state of column selection. `roles.py` has its stages."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from methods.framework.matrix_kind import MatrixKind, detect_matrix_kind
from methods.preprocessing.cells import is_text_column
from methods.preprocessing.column_names import find_columns
from methods.preprocessing.missing_codes import MissingCodeResolver
from methods.preprocessing.ordinal_encoding import ResponseScale
from methods.preprocessing.requested_columns import resolve_columns
from methods.preprocessing.row_labels import is_labelled_square_matrix
from methods.preprocessing.table import Table
from schemas.base import Notice
from schemas.columns import ColumnRole, OtherRole
from schemas.requests import TrainingOptions


@dataclass(frozen=True)
class ColumnSelectionOptions:
    """Settings of column selection that depend on the method or operation."""

    only_items: bool = False
    """Whether to select only the items of a questionnaire, as a factor model needs."""
    keep_float32: bool = False
    """Whether the estimator supports float32."""
    uses_categories: bool = True
    """Whether categorical columns can be features if the request does not name them."""
    models_categories: bool = False
    """Whether every category and number is a default feature, and `missing=auto` is `available`."""
    requires_ordered_ratings: bool = False
    """Whether a table of text ratings needs `levels`, because the method fits axes to them."""
    allows_distinct_texts: bool = False
    """Whether a column of nearly all distinct texts may be one-hot encoded, as for `describe`."""
    lenient: bool = False
    """Whether to exclude a column that a fit would reject, as a diagnosis does."""
    reserved_columns: Mapping[int, str] = field(default_factory=dict)
    """The indices of the `color_by` and `group` columns, with that request member."""
    extra_categories: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By column name, the categories of rows outside the table, if the table is a sample."""
    extra_codes: Mapping[str, list[float | str]] = field(default_factory=dict)
    """By column name, the missing-value codes detected in such rows."""


class ColumnSelection:
    """The decisions made so far about the columns of `table`. Columns are given by index.

    Attributes
    ----------
    candidates : list of int
        The columns in the request's `features` and `text`, or else all columns.
    explicit : set of int
        The columns that the request asks to use. No heuristic excludes them.
    excluded : dict of int to ColumnRole
        The columns that are not features.
    categorical : set of int
        The columns to one-hot encode.
    free_text : list of int
        The columns to encode as TF-IDF.
    responses : dict of int to set of str
        The distinct normalised responses of each text column that could be ordinal.
    scales : dict of int to ResponseScale
        The scale of each ordinal column.
    label_index : int or None
        The column that labels the rows.
    uses_heuristics : bool
        False for an unnamed or square matrix, whose columns are all used unchanged.
    """

    def __init__(
        self, table: Table, options: TrainingOptions, settings: ColumnSelectionOptions
    ) -> None:
        self.table, self.options, self.settings = table, options, settings
        self.names = table.names_or_positions
        self.requested = resolve_columns(table, options, settings.reserved_columns)
        preprocess = options.preprocess
        self.missing = MissingCodeResolver(
            table, preprocess.missing_values, self.requested.reserved
        )
        self.categorical = set(self.find_columns(preprocess.categorical, "categorical"))
        self.free_text = self.find_columns(preprocess.text, "text")
        self.candidates = list(range(table.n_columns))
        if self.requested.features:
            self.candidates = list(dict.fromkeys([*self.requested.features, *self.free_text]))
        self.explicit = {*self.requested.features, *self.categorical, *self.free_text}
        self.excluded: dict[int, ColumnRole] = {}
        self.responses: dict[int, set[str]] = {}
        self.scales: dict[int, ResponseScale] = {}
        self.label_index: int | None = None
        self.uses_heuristics = not (table.is_unnamed_matrix or _is_square_matrix(table))
        self.warnings: list[Notice] = []

    @property
    def feature_indices(self) -> list[int]:
        return [index for index in self.candidates if index not in self.excluded]

    @property
    def numeric_indices(self) -> list[int]:
        """The features that are not categorical, ordinal, vectors or text."""
        indices = self.feature_indices
        other = self.categorical | self.table.vector_columns.keys() | self.scales.keys()
        other.update(self.free_text)
        other |= set(filter(self.is_text, set(self.table.text_columns).intersection(indices)))
        return [index for index in indices if index not in other]

    def find_columns(self, patterns: list[str] | None, member: str) -> list[int]:
        return find_columns(self.table, patterns, member, self.requested.reserved)

    def is_text(self, index: int) -> bool:
        return is_text_column(self.table, index, self.missing.get_codes(index))

    def exclude(self, indices: list[int], role: OtherRole, reason: str) -> None:
        """Exclude columns from the features. An excluded column keeps its first role."""
        self.excluded = dict.fromkeys(indices, ColumnRole(role=role, reason=reason)) | self.excluded

    def drop_explicit(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if index not in self.explicit]


def _is_square_matrix(table: Table) -> bool:
    kind = detect_matrix_kind(
        table.numbers, table.names_or_positions, table.index, list(MatrixKind)
    )
    return kind is not None or is_labelled_square_matrix(table)
