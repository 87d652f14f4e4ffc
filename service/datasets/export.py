"""Encoding of a dataset's rows in the requested media type."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from pyarrow import parquet

from methods.pipeline.result import Cells, Result
from methods.preprocessing.table import Table
from schemas.errors import NotAcceptableError
from service.codecs.result_files import write_csv, write_file
from service.codecs.result_values import serialize_cells
from service.codecs.row_alignment import get_kept_columns
from service.codecs.tables.formats import ARROW_STREAM, CSV, NPY, PARQUET
from service.datasets.source import FileSource
from service.messages import JSON


def can_stream(source: FileSource, media_type: str) -> bool:
    """The column types of a CSV source are known only after all of its rows are read."""
    return media_type == CSV or (media_type in (PARQUET, ARROW_STREAM) and not source.csv_layout)


def iter_encoded_blocks(source: FileSource, media_type: str) -> Iterator[bytes]:
    """Yield the file in pieces. After an error, no footer or end-of-stream marker follows."""
    buffer, writer = io.BytesIO(), None

    def drain_buffer() -> bytes:
        data = buffer.getvalue()
        buffer.seek(0)  # Arrow's writers count their own position.
        buffer.truncate()
        return data

    for index, frame in enumerate(source.iter_arrow_tables()):
        if media_type == CSV:
            write_csv(frame.columns, source.names, buffer, header=index == 0)
        else:
            create_writer = parquet.ParquetWriter if media_type == PARQUET else pa.ipc.new_stream
            writer = writer or create_writer(buffer, frame.schema)
            writer.write_table(frame)
        yield drain_buffer()
    if writer:
        writer.close()
        yield drain_buffer()


def encode_table(table: Table, media_type: str) -> bytes:
    if table.sparse_rows is not None:
        return _encode_sparse_table(table, media_type)
    if media_type == NPY:
        if table.text_columns or table.vector_columns:
            raise NotAcceptableError("A .npy file can contain only numbers. Accept another format.")
        np.save(buffer := io.BytesIO(), table.numbers)
        return buffer.getvalue()
    columns = {
        name: _convert_numeric_strings(cells, table, index)
        for index, (name, cells) in enumerate(get_kept_columns(table, ["*"]).items())
    }
    if media_type != JSON:
        return write_file(
            Result("", {}, [], None, table.index, [], columns), [*columns], media_type
        )
    cells = (orjson.loads(serialize_cells(column)) for column in columns.values())
    body: dict[str, Any] = {"columns": [*columns], "data": list(zip(*cells, strict=True))}
    return orjson.dumps(body | ({} if table.index is None else {"index": table.index}))


def _encode_sparse_table(table: Table, media_type: str) -> bytes:
    if media_type != JSON:
        raise NotAcceptableError("A sparse matrix is returned as CSR in JSON. Accept JSON.")
    names = "shape", "indptr", "indices", "data"
    body = {
        "data": {name: getattr(table.sparse_rows, name) for name in names},
        "columns": table.get_metadata(0).dimension_names,
        "index": table.index,
    }
    members = {name: value for name, value in body.items() if value is not None}
    return orjson.dumps(members, option=orjson.OPT_SERIALIZE_NUMPY)


def _convert_numeric_strings(cells: Cells, table: Table, index: int) -> Cells:
    """Return a column of strings such as `1,5` as the numbers that they were parsed to."""
    is_text = getattr(cells, "type", None) == pa.string()
    metadata = table.get_metadata(index)
    if table.is_typed or not is_text or metadata.read_labels or metadata.parse_error:
        return cells
    return pa.array(table.numbers[:, index], from_pandas=True)
