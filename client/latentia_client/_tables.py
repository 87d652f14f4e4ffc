"""Encode tables as request bodies, and convert results to the input's container type.

numpy, scipy, pandas, polars and pyarrow are imported only if the input requires them.
"""

import io
import json
import os
from collections.abc import Mapping
from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

from latentia_client._types import Dataset, Json

Table = Any
"""Rows or records in a list, a numpy array, a scipy sparse matrix, a pandas or polars frame, a
pyarrow table or record batch, a path or a `Dataset`."""
TableKind = Literal["numpy", "pandas", "polars", "pyarrow", "builtin"]

# Except in `neighbors`, a fit uses row labels only in plots, which show them only for small tables.
MAX_ROW_LABELS = 1_000
LABEL_COLUMN = "_index"


class File(NamedTuple):
    name: str
    data: bytes


def get_table_kind(table: Table) -> TableKind:
    """Return the kind of container for results. For a sparse matrix, it is a numpy array."""
    if _is_sparse(table):
        return "numpy"
    packages = {base_class.__module__.partition(".")[0] for base_class in type(table).__mro__}
    kinds: tuple[TableKind, ...] = ("pandas", "polars", "pyarrow", "numpy")
    return next((kind for kind in kinds if kind in packages), "builtin")


def _is_sparse(table: Table) -> bool:
    return any(base.__module__.startswith("scipy.sparse") for base in type(table).__mro__)


def build_request_body(table: Table, options: Json) -> Json:
    """Return httpx keyword arguments that send `table` and `options`.

    Options are sent flat, so the client does not depend on their nesting in the request schema.
    """
    content, members = (
        (None, {"dataset": table.id}) if isinstance(table, Dataset) else _encode_table(table)
    )
    flat_options = {
        name: os.fspath(value) if isinstance(value, str | os.PathLike) else _to_json(value)
        for name, value in (members | options).items()
        if value is not None
    }
    if isinstance(content, File):
        return {"files": {"file": content}, "data": flat_options}
    query = {name: text for name, text in flat_options.items() if name not in members}
    return build_json_body({"data": content, **members}) | {"params": query}


def build_json_body(members: Json) -> Json:
    """Like httpx's `json` argument, but also accept dates, decimals and NumPy values."""
    return {"content": _to_json(members), "headers": {"Content-Type": "application/json"}}


def read_file(path: str | os.PathLike[str]) -> File:
    return File(Path(path).name, Path(path).read_bytes())


def read_npy(data: bytes) -> Any:
    return import_module("numpy").load(io.BytesIO(data), allow_pickle=False)


def get_row_labels(table: Table) -> list[str] | None:
    if get_table_kind(table) != "pandas" or len(table) > MAX_ROW_LABELS:
        return None
    return None if table.index.dtype.kind in "iu" else [str(label) for label in table.index]


def add_label_column(table: Table) -> tuple[Table, Json]:
    """Copy a pandas index to a column, which has no size limit. Also return the `index` option.

    An unnamed integer index is taken for row numbers, and is not sent.
    """
    if get_table_kind(table) != "pandas" or not hasattr(table, "columns"):
        return table, {}
    index = table.index
    are_integers = index.dtype.kind in "iu"
    if are_integers and index.name is None:
        return table, {}
    # A numeric frame is sent as float64, which would round a larger integer.
    is_exact = are_integers and all(abs(label) < 2**53 for label in index.tolist())
    labels = index if is_exact else [str(label) for label in index]
    return table.assign(**{LABEL_COLUMN: labels}), {"index": LABEL_COLUMN}


def convert_to_input_kind(
    table: Table, name: str, values: Any, columns: list[str] | None, dtype: str | None = None
) -> Any:
    """Convert the response member `name` to the container type of `table`.

    `columns` has the column names if `values` is a matrix, and is None if it is a vector.
    """
    kind = get_table_kind(table)
    if kind == "builtin":
        return values
    if columns is not None and isinstance(values, list):
        values = [[None] * len(columns) if row is None else row for row in values]
    library, dtype = import_module(kind), dtype or "float64"
    if name == "cluster_names":
        dtype = "object"
    if name == "neighbors" and columns is not None:
        return _convert_row_labels(table, values, columns)
    if kind == "polars":
        if columns is None:
            return library.Series(name, values)
        return library.DataFrame(
            values, dict.fromkeys(columns, getattr(library, dtype.title())), orient="row"
        )
    if kind == "pyarrow":
        if columns is None:
            return library.array(values)
        arrays = [library.array([row[i] for row in values], dtype) for i in range(len(columns))]
        return library.table(arrays, names=columns)
    needs_explicit_dtype = columns is not None or None in values
    if kind == "numpy":
        return library.asarray(values, dtype=dtype if needs_explicit_dtype else None)
    if columns is not None:
        return library.DataFrame(values, table.index, columns, dtype=dtype)
    nullable_dtype = {"labels": "Int64", "is_outlier": "boolean", "cluster_names": "string"}.get(
        name, float
    )
    return library.Series(
        values, table.index, name=name, dtype=nullable_dtype if needs_explicit_dtype else None
    )


def _convert_row_labels(table: Table, rows: list[list[Any]], columns: list[str]) -> Any:
    """Keep the labels' type, so that integers can index the training table."""
    kind, labels = get_table_kind(table), {type(label) for row in rows for label in row}
    library, are_integers = import_module(kind), labels <= {int}
    if kind == "numpy":
        return library.array(rows, "int64" if are_integers else object).reshape(-1, len(columns))
    if kind == "pandas":
        return library.DataFrame(rows, table.index, columns, "int64" if are_integers else object)
    if len(labels - {type(None)}) > 1:  # An Arrow column has one type.
        rows = [[None if label is None else str(label) for label in row] for row in rows]
    arrays = {name: [row[index] for row in rows] for index, name in enumerate(columns)}
    return library.DataFrame(arrays) if kind == "polars" else library.table(arrays)


def _encode_table(table: Table) -> tuple[File | list[Any], Json]:
    """Return `table` as a file or as JSON rows, and the additional request members."""
    if isinstance(table, File):
        return table, {}
    if isinstance(table, str | os.PathLike):
        return read_file(table), {}
    if _is_sparse(table):
        return _encode_npz(table), {}
    kind = get_table_kind(table)
    is_series = kind in ("pandas", "polars", "pyarrow") and not hasattr(table, "columns")
    if is_series or isinstance(table, Mapping | bytes):
        raise TypeError(
            f"A {type(table).__name__} is not a table. Pass a frame, a 2-D array, a list of rows "
            "or records, or a file's path."
        )
    if kind == "polars":
        return File("table.arrow", table.write_ipc(None).getvalue()), {}
    if kind == "pyarrow":
        return _encode_arrow(table), {}
    if kind == "pandas":
        return _encode_pandas(table)
    if kind == "numpy":
        if hasattr(table, "mask") and table.dtype.kind in "iuf":
            table = table.astype(float).filled(float("nan"))  # A .npy file has no mask.
        if table.dtype.kind in "iuf":
            return _encode_npy(table), {}
        table = table.tolist()
    return [_replace_nan_in_row(row) for row in table], {}


def _encode_arrow(table: Any) -> File:
    """Use the IPC stream format, which allows a separate dictionary for each column chunk."""
    buffer = io.BytesIO()
    with import_module("pyarrow").ipc.new_stream(buffer, table.schema) as writer:
        writer.write(table)
    return File("table.arrow", buffer.getvalue())


def _encode_pandas(frame: Any) -> tuple[File | list[Any], Json]:
    names = [str(name) for name in frame.columns]
    # Columns 0, 1, 2, ... are pandas' default labels, not names.
    members = {} if list(frame.columns) == list(range(len(names))) else {"columns": names}
    if all(dtype.kind in "iuf" for dtype in frame.dtypes):
        return _encode_npy(frame.to_numpy(float, na_value=float("nan"))), members
    has_object_columns = any(dtype.name == "object" for dtype in frame.dtypes)
    if (
        members
        and not has_object_columns
        and len(set(names)) == len(names)
        and find_spec("pyarrow")
    ):
        buffer = io.BytesIO()
        named_frame = frame.set_axis(names, axis=1).reset_index(drop=True)
        named_frame.to_feather(buffer, compression="uncompressed")
        return File("table.arrow", buffer.getvalue()), {}
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist(), members


def _encode_npy(array: Any) -> File:
    buffer = io.BytesIO()
    import_module("numpy").save(buffer, array, allow_pickle=False)
    return File("table.npy", buffer.getvalue())


def _encode_npz(matrix: Any) -> File:
    """A row of a sparse array has one dimension, and is sent as a matrix of one row."""
    rows, buffer = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix, io.BytesIO()
    import_module("scipy.sparse").save_npz(buffer, rows.tocsr(), compressed=False)
    return File("table.npz", buffer.getvalue())


def _replace_nan_in_row(row: Any) -> Any:
    if isinstance(row, dict):
        return {name: _replace_nan(cell) for name, cell in row.items()}
    is_row = hasattr(row, "__iter__") and not isinstance(row, str)
    return [_replace_nan(cell) for cell in row] if is_row else row


def _replace_nan(value: Any) -> Any:
    """Return None for NaN and `pd.NA`, which JSON cannot represent.

    `pd.NA` is detected by its type, because `pd.NA != pd.NA` has no truth value.
    """
    return None if type(value).__name__ == "NAType" or value != value else value


def _to_json(value: Any) -> str:
    return json.dumps(value, default=_convert_to_json_type)


def _convert_to_json_type(value: Any) -> Any:
    if isinstance(value, Decimal):
        # An int keeps all digits of a 64-bit id, which a float would round.
        is_integer = value.is_finite() and value == value.to_integral_value()
        return int(value) if is_integer and abs(value) < 2**63 else float(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
