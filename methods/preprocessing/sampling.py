"""Sample a row source, reading only the columns that a request needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, Self, TypeVar

import numpy as np

from methods.framework.training_data import ResultT
from methods.numerics.arrays import sample_row_indices
from methods.preprocessing.cells import UNKNOWN_ROW, NonNumericCellsError, is_text_column
from methods.preprocessing.column_names import find_column, find_columns, get_unambiguous_name
from methods.preprocessing.column_selection import ColumnSelectionOptions
from methods.preprocessing.default_categories import MAX_DEFAULT_CATEGORIES
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.missing import find_usable_rows
from methods.preprocessing.requested_columns import resolve_columns
from methods.preprocessing.roles import EXCLUDED_REASON, NOT_REQUESTED_REASON, format_exclude_remedy
from methods.preprocessing.schema_inference import infer_schema
from methods.preprocessing.source import (
    HEAD_ROWS,
    InMemorySource,
    RowSource,
    sum_over_chunks,
)
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import TrainingTable
from schemas.base import Notice
from schemas.columns import ColumnRole
from schemas.errors import CellError, InvalidInputError, format_scoped
from schemas.limits import Limits
from schemas.requests import TrainingOptions

OptionsT = TypeVar("OptionsT", bound=TrainingOptions)
MAX_SAMPLE_CELLS = 2**22
"""32 MB of float64. A fit makes several copies of the sample."""
MIN_SAMPLE_ROWS = 1_000
CHUNK_CELLS, MIN_CHUNK_ROWS = 2**18, 2000  # A power of two would cause cache set conflicts.
"""A chunk fits in the CPU cache, yet is much larger than the statistics computed from it."""
MAX_ONE_HOT_CELLS, MAX_ONE_HOT_GROWTH = 8 * MAX_SAMPLE_CELLS, 8
"""Up to this size, or this multiple of its own size, a table is encoded at once: it is faster."""
SEED = 0


@dataclass(frozen=True)
class SourceSample(Generic[OptionsT]):
    """The rows of a source that are in memory: all of them, the first ones, or a random sample.

    Attributes
    ----------
    source : RowSource
        All rows.
    table : Table
        The rows in memory, without the columns of `unread_roles`.
    options : TrainingOptions
        The request's options, rewritten for the columns of `table`.
    limits : Limits
        The limits on input size.
    row_width : int
        The approximate number of encoded values per row.
    unread_roles : dict of str to ColumnRole
        The source's columns that the request does not need.
    categories : mapping of str to list of str
        The categories in all rows, by column, if they are known without a pass.
    """

    source: RowSource
    table: Table
    options: OptionsT
    limits: Limits
    row_width: int
    unread_roles: dict[str, ColumnRole] = field(default_factory=dict)
    categories: Mapping[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_source(
        cls, source: RowSource, options: OptionsT, limits: Limits, *extra_columns: str | None
    ) -> Self:
        """Return all rows of an `InMemorySource`, or the first rows of another source.

        `extra_columns` are named by options that `TrainingOptions` lacks.
        """
        unread_roles: dict[str, ColumnRole] = {}
        if isinstance(source, InMemorySource):
            table = source.table
        else:
            extra_names = [name for name in extra_columns if name]
            options, unread_roles = _prune_columns(source, options, extra_names)
            table = source.head([name for name in source.names if name not in unread_roles])
        row_width = table.n_columns + sum(rows.shape[1] for rows in table.vector_columns.values())
        return cls(source, table, options, limits, row_width, unread_roles)

    @property
    def is_complete(self) -> bool:
        """Whether `table` has all rows of the source."""
        return self.table.n_rows == self.source.n_rows

    @property
    def description(self) -> str:
        return f"a random sample of {self.table.n_rows:,} of the {self.source.n_rows:,} rows"

    @property
    def _column_names(self) -> list[str]:
        return [name for name in self.source.names if name not in self.unread_roles]

    @property
    def _has_original_row_indices(self) -> bool:
        return self.is_complete and isinstance(self.source, InMemorySource)

    def truncate_if_encoding_too_large(self) -> Self:
        """Keep only the first rows if the one-hot columns would be far larger than the table."""
        table, options = self.table, self.options
        max_cells = max(MAX_ONE_HOT_CELLS, MAX_ONE_HOT_GROWTH * table.numbers.size)
        max_default_cells = table.n_rows * len(table.text_columns) * MAX_DEFAULT_CATEGORIES
        has_categories = options.preprocess.categorical or (
            table.text_columns and (options.features or max_default_cells > max_cells)
        )
        if not (has_categories and table.names and table.n_rows > 8 * HEAD_ROWS):
            return self
        if (schema := self._infer_schema(table)) is None:
            return self
        one_hot_cells = table.n_rows * sum(map(len, schema.categories.values()))
        if one_hot_cells <= max_cells:
            return self
        width = len(schema.output_names)
        self.limits.check("max_cells", table.n_rows * width, "encoded cells")
        head = self.source.head()
        return replace(self, table=head, row_width=width, categories=schema.categories)

    def resample(self, max_rows: int, min_rows: int = 0) -> Self:
        """Return a random sample of the source, unless this sample is complete.

        It has `max_rows` rows, or fewer if they are wide, but at least `min_rows`.
        """
        if self.is_complete:
            return self
        n_rows = _compute_sample_size(self.row_width, max_rows, min_rows)
        table = self.source.sample(n_rows, SEED, self._column_names)
        return self._replace_table(table, max_rows, min_rows)

    def resample_and_aggregate(
        self,
        max_rows: int,
        min_rows: int,
        function: Callable[[Table], ResultT],
        progress: Callable[[float], None],
    ) -> tuple[Self, ResultT]:
        """Like `resample`, and also sum `function` over all blocks in the same pass."""
        n_rows, names = _compute_sample_size(self.row_width, max_rows, min_rows), self._column_names
        table, total = self.source.sample_and_aggregate(n_rows, SEED, names, function, progress)
        return self._replace_table(table, max_rows, min_rows), total

    def build_warning(self, prefix: str) -> Notice:
        return Notice(code="sampled", message=f"{prefix} {self.description}.")

    def add_unread_columns(
        self, roles: dict[str, ColumnRole], ignored: list[str]
    ) -> tuple[dict[str, ColumnRole], list[str]]:
        """Return `roles` and `ignored` with the unread columns, in the source's order."""
        if not self.unread_roles:
            return roles, ignored
        roles, ignored_names = roles | self.unread_roles, {*ignored, *self.unread_roles}
        return (
            {name: roles[name] for name in self.source.names if name in roles},
            [name for name in self.source.names if name in ignored_names],
        )

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Replace an error at a row of `table` by the first such error in the source.

        Any other error is marked as applying to the sample.
        """
        try:
            yield
        except InvalidInputError as error:
            if isinstance(error, CellError) and not self._has_original_row_indices:
                self._raise_first_error(error)
            if not self.is_complete:
                error.scopes = (self.description, *error.scopes)
            raise

    def locate_message(self, message: str, column: str, excluded: Sequence[str]) -> str:
        """Like `locate_errors`, for the `message` of an error in `column` that was only reported.

        The `excluded` columns are not checked, so that their errors do not mask this one.
        """
        if self._has_original_row_indices:
            return message
        try:
            self._check_source(column, column, excluded)
        except CellError as error:
            return str(error)
        return format_scoped(message, [] if self.is_complete else [self.description])

    def _raise_first_error(self, sample_error: CellError) -> None:
        """Raise the source's first error at a row, with any other cells of `sample_error`."""
        if sample_error.row is None:
            return
        try:
            self._check_source(sample_error.column, None)
        except NonNumericCellsError as error:
            if isinstance(sample_error, NonNumericCellsError):
                error.add_cells([cell._replace(row=UNKNOWN_ROW) for cell in sample_error.cells])
            raise error.add_remedies(format_exclude_remedy(self.table, error.columns)) from None

    def _check_source(
        self, invalid_column: str | None, only_column: str | None, excluded: Sequence[str] = ()
    ) -> None:
        """Raise the first error in `only_column`, or in any column if it is None.

        Except for `invalid_column`, skip `excluded` and the text columns that have numbers: in a
        chunk with little text, such a column would be rejected as numeric.
        """
        table, names = self.table, self.table.names_or_positions
        mixed_names = [
            names[index]
            for index in table.text_columns
            if is_text_column(table, index, []) and not np.isnan(table.numbers[:, index]).all()
        ]
        skipped = [
            get_unambiguous_name(table, name)
            for name in [*excluded, *mixed_names]
            if name != invalid_column
        ]
        exclude = [*(self.options.exclude or []), *skipped]
        options = self.options.model_copy(update={"exclude": exclude or None})
        check = partial(_check_cells, options, self.limits, only_column)
        check_block = partial(sum_over_chunks, check, compute_chunk_rows(self.row_width))
        list(self.source.map(check_block, self._column_names))

    def _replace_table(self, table: Table, max_rows: int, min_rows: int) -> Self:
        """Use the sampled `table`, subsampled if its categories make the rows wider."""
        width = self.row_width
        if table.text_columns or self.options.preprocess.categorical:
            if schema := self._infer_schema(table):
                width = max(width, len(schema.output_names))
            if (n_rows := _compute_sample_size(width, max_rows, min_rows)) < table.n_rows:
                table = table.select_rows(sample_row_indices(table.n_rows, n_rows))
        return replace(self, table=table, row_width=width)

    def _infer_schema(self, table: Table) -> FeatureSchema | None:
        with suppress(InvalidInputError):  # The fit reports this error.
            selection = ColumnSelectionOptions(lenient=True)
            return infer_schema(table, self.options, self.limits, selection).schema
        return None


def compute_chunk_rows(row_width: int) -> int:
    """Return how many rows of `row_width` encoded values to process at a time."""
    return max(CHUNK_CELLS // row_width, MIN_CHUNK_ROWS)


def _compute_sample_size(row_width: int, max_rows: int, min_rows: int) -> int:
    return max(min(max_rows, max(MAX_SAMPLE_CELLS // row_width, MIN_SAMPLE_ROWS)), min_rows)


def _check_cells(
    options: TrainingOptions, limits: Limits, column: str | None, chunk: Table
) -> None:
    """Raise the error of the first invalid cell, if it is in `column` or `column` is None."""
    try:
        training = TrainingTable.from_table(chunk, options, limits)
        find_usable_rows(training.matrix, training.schema, options.preprocess.missing)
    except CellError as error:
        if error.row is not None and column in (None, error.column):
            raise
    except InvalidInputError:
        pass  # An error without a row may apply to this chunk only.


def _prune_columns(
    source: RowSource, options: OptionsT, extra_names: list[str]
) -> tuple[OptionsT, dict[str, ColumnRole]]:
    """Return `options` with its patterns expanded, and the roles of the unneeded columns."""
    names, preprocess = source.names, options.preprocess
    header = Table(np.empty((0, len(names))), names, repeated_names=source.repeated_names)
    header.index_column = options.index if isinstance(options.index, str) else None
    reserved = [find_column(header, name, "color_by or group") for name in extra_names]
    requested = resolve_columns(header, options, reserved)
    features, excluded, supplementary = (
        [names[index] for index in indices]
        for indices in (requested.features, requested.exclude, requested.describe)
    )
    needed = {*(features or names)}.difference(excluded)
    if not needed:
        return options, {}
    for option in ("categorical", "text", "log", "levels", "missing_values"):
        # The last two name columns only as the keys of a dict.
        container = dict if option in ("levels", "missing_values") else list
        if isinstance(patterns := getattr(preprocess, option), container):
            needed.update(names[index] for index in find_columns(header, [*patterns], option))
    needed.update(supplementary, (names[index] for index in requested.reserved))
    unread_roles = {
        name: ColumnRole(
            role="excluded", reason=EXCLUDED_REASON if name in excluded else NOT_REQUESTED_REASON
        )
        for name in names
        if name not in needed
    }
    expanded = {"features": features, "exclude": excluded, "describe": supplementary}
    update = {
        option: [get_unambiguous_name(header, name) for name in listed if name in needed] or None
        for option, listed in expanded.items()
    }
    options = options.model_copy(update=update)
    options._pattern_features = frozenset(names[index] for index in requested.pattern_features)
    return options, unread_roles
