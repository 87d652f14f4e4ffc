"""Decode NumPy .npy files, without copying where possible and never by unpickling."""

import io
import math

import numpy as np
from numpy.lib import format as npy

from methods.numerics.arrays import choose_float_dtype
from methods.preprocessing.table import Table
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.content import Upload
from service.codecs.tables.assembly import (
    Column,
    assemble_table,
    check_shape,
    translate_decode_errors,
)
from service.codecs.tables.json_data import decode_typed_column, to_exact_labels

# The maximum in format version 1.0. The header is parsed as a Python literal.
MAX_HEADER_BYTES = 2**16


def read_npy(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    with translate_decode_errors(".npy"):
        header = io.BytesIO(upload.data[:MAX_HEADER_BYTES])
        is_version_1 = npy.read_magic(header) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(header, max_header_size=MAX_HEADER_BYTES)
        _check_is_table(shape, dtype)
        check_shape(shape[0], len(dtype.names) if dtype.names else shape[1], limits)
        cells = np.frombuffer(upload.data, dtype, math.prod(shape), header.tell())
        if min(shape) < 0 or header.tell() + cells.nbytes != len(upload.data):
            raise ValueError("The header's shape does not match the file size.")
        array = cells.reshape(shape, order="F" if fortran_order else "C")
        if dtype.names:
            columns = (_decode_field(array[name]) for name in dtype.names)
            return assemble_table(columns, (len(array), len(dtype.names)), list(dtype.names))
    with np.errstate(all="ignore"):
        table = Table(np.require(array, choose_float_dtype(dtype, array.size), ["C", "A", "W"]))
    if dtype.kind in "iu" and dtype.itemsize == 8 and array.size:
        for index in np.flatnonzero((array.max(axis=0) >= 2**53) | (array.min(axis=0) <= -(2**53))):
            ids = array[:, index].tolist()
            table.update_metadata(
                int(index), read_labels=lambda count, ids=ids: to_exact_labels(ids[:count])
            )
    return table


def _check_is_table(shape: tuple[int, ...], dtype: np.dtype) -> None:
    fields = [dtype[name] for name in dtype.names or ()]
    if not (all(field.kind in "fiubUSM" for field in fields) if fields else dtype.kind in "fiub"):
        raise InvalidInputError(
            "The array must contain real numbers; pickled objects are never read. "
            "Save `array.astype(float)`."
        )
    if len(shape) != (1 if fields else 2):
        raise InvalidInputError(
            f"The array has {len(shape)} dimensions, and a table has 2. "
            "Use `reshape(1, -1)` for one row, or `reshape(-1, 1)` for one column."
        )


def _decode_field(cells: np.ndarray) -> Column:
    if cells.dtype.kind in "fb":
        return Column(cells.astype(float))
    return decode_typed_column((cells if cells.dtype.kind in "iu" else cells.astype(str)).tolist())
