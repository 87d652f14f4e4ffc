"""Decode any supported table format to a `Table`."""

import numpy as np

from methods.preprocessing.column_names import find_repeated_names, number_repeated_names
from methods.preprocessing.table import Table, normalize_text
from schemas.errors import InvalidInputError, quote_names
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.content import Content, Upload
from service.codecs.images import has_images
from service.codecs.tables.formats import CSV, MEDIA_TYPES, check_options_apply, read_file
from service.codecs.tables.json_data import read_data, to_exact_labels
from service.codecs.tables.text_vectors import parse_text_vectors

__all__ = ["MEDIA_TYPES", "read_table", "warm_up"]


def read_table(content: Content, options: TableOptions, limits: Limits) -> Table:
    """Decode `content`. The upload is removed from it, so its bytes are freed before a fit."""
    if has_images(content):
        raise InvalidInputError(
            "This is an image, and a table is needed. To apply a model's palette to it, send it "
            "to /quantize-image with the 'model_id'."
        )
    if len(content.uploads) > 1:
        raise InvalidInputError(f"The form has {len(content.uploads):,} files. Send one table.")
    if content.uploads:
        table = read_file(content.uploads.pop(), options, limits)
    else:
        check_options_apply(options, "JSON", ())
        table = read_data(content.data, limits)
    parse_text_vectors(table, limits)
    if not getattr(options, "keep", None):
        table.read_original_cells = None  # The reader would retain the entire input.
    if not table.n_rows and not table.n_columns:
        table.numbers = np.empty((0, len(table.names or options.columns or ())))
    if table.sparse_rows is not None:
        if options.columns is not None:
            header = Table(np.empty((0, table.sparse_rows.shape[1])))
            table.update_metadata(0, dimension_names=_resolve_column_names(header, options.columns))
    elif table.names is not None or options.columns is not None:
        table.names = _resolve_column_names(table, options.columns)
    if isinstance(options.index, str):
        table.index_column = options.index
    elif options.index is not None:
        table.index, table.index_column = to_exact_labels(options.index), None
    if table.index is not None and len(table.index) != table.n_rows:
        raise InvalidInputError(
            f"'index' has {len(table.index):,} labels for {table.n_rows:,} rows. "
            "Give one for each row, or the name of a column."
        )
    return table


def warm_up() -> None:
    """Load the CSV reader's libraries before the first request."""
    read_file(Upload(b"a,b\n1,x\n", CSV), TableOptions(), Limits())


def _resolve_column_names(table: Table, requested_names: list[str] | None) -> list[str]:
    """Validate and normalize the column names, from the file or from the `columns` option."""
    names = list(map(normalize_text, table.names or requested_names or []))
    if (
        table.names
        and requested_names is not None
        and sorted(map(normalize_text, requested_names)) != sorted(names)
    ):
        raise InvalidInputError(
            f"'columns' is for a table without names, and this one has {quote_names(names)}. "
            "To choose among them, use 'features'."
        )
    if len(names) != table.n_columns:
        raise InvalidInputError(
            f"'columns' has {len(names):,} names, but rows have {table.n_columns:,} values. "
            "Give one name for each."
        )
    if "" in names[1:]:
        for index in find_unnamed_extras(table, names):
            metadata = table.get_metadata(index)
            if metadata.vectors is None and metadata.declared_role is None:
                table.update_metadata(index, declared_role="note")
        names = [name or (f"x{index}" if index else "") for index, name in enumerate(names)]
    if len(set(names)) < len(names):
        table.repeated_names = find_repeated_names(names)
        return number_repeated_names(names)
    return names


def find_unnamed_extras(table: Table, names: list[str]) -> list[int]:
    """Return the indices of unnamed columns that are pandas index levels or marginal notes."""
    first_named = next((index for index, name in enumerate(names) if name), 0)
    return [
        index
        for index, name in enumerate(names[: table.n_columns])
        if not name
        and (index < first_named or 2 * np.isnan(table.numbers[:, index]).sum() > table.n_rows)
    ]
