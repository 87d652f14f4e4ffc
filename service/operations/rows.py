"""Read the rows of a request, from its body or from the dataset that it names."""

from typing import TYPE_CHECKING

from methods.preprocessing.table import Table
from schemas.errors import ForbiddenError, InvalidInputError
from schemas.limits import Limits
from schemas.tables import TableOrDataset
from service.codecs.content import Content
from service.codecs.tables import read_table
from service.messages import OperationRequest
from service.operations.runtime import Runtime

if TYPE_CHECKING:  # pyarrow is slow to import.
    from service.datasets.source import FileSource


def read_rows(
    request: OperationRequest, content: Content, options: TableOrDataset, runtime: Runtime
) -> "Table | FileSource":
    """Return a `Table`, or a `FileSource` for a large dataset."""
    if options.dataset is None:
        return read_table(content, options, runtime.limits)
    check_dataset_request(request, content)
    rows = runtime.catalog.open(options.dataset, options)
    return (
        rows if isinstance(rows, Table) or not runtime.catalog.is_small(rows) else rows.read_table()
    )


def load_table(rows: "Table | FileSource", runtime: Runtime, remedy: str) -> Table:
    """Load all rows into memory, within `max_cells`, for a response that contains every row."""
    if isinstance(rows, Table):
        return rows
    byte_count = rows.measure_bytes(16 * runtime.limits.max_cells)
    cell_count = max(rows.n_rows * len(rows.names), byte_count // 16)  # A list is many cells.
    runtime.limits.check("max_cells", cell_count, "cells", remedy)
    return rows.read_table()


def get_limits(rows: "Table | FileSource", runtime: Runtime) -> Limits:
    """Return the request limits for a `Table`, and the limits per block for a `FileSource`."""
    return runtime.limits if isinstance(rows, Table) else rows.limits


def check_dataset_request(request: OperationRequest, content: Content) -> None:
    """Raise if the request may not use `dataset`: its key is apply-only, or it also has a table."""
    if request.applies_only:
        raise ForbiddenError("This key may not use datasets. Send the rows, or use a full key.")
    if not content.is_empty:
        raise InvalidInputError("The request has both a table and 'dataset'. Send one of them.")
