"""Conversions of a result's columns that the JSON writer and the file writers share."""

from typing import Any

import numpy as np
from pydantic_core import to_json

from methods.numerics.arrays import Mask
from methods.pipeline.result import Cells
from schemas.tables import stringify_large_integers


def serialize_cells(cells: Cells) -> bytes:
    """Serialise `cells`. Unlike orjson, this supports any integer, date, duration or decimal."""
    values = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
    if isinstance(values, list):
        values = stringify_large_integers(values)
    return to_json(values, inf_nan_mode="null", bytes_mode="base64", fallback=str)


def insert_null_rows(values: np.ndarray, scored: Mask | None) -> Any:
    """Expand `values` to all rows, with None wherever `scored` is False."""
    if scored is None:
        return values.tolist() if values.dtype.hasobject else values
    entries, is_wrapped = np.full(len(scored), None), values.ndim > 1 or values.dtype == np.float32
    rows = values.tolist() if values.dtype.hasobject else values
    entries[scored] = np.fromiter(rows, object, len(values)) if is_wrapped else values
    return entries.tolist()
