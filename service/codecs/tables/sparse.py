"""Decode sparse matrices: scipy's .npz files, Matrix Market files, and CSR in JSON.

Shapes and indices are validated first, because scipy's routines do not check their bounds.
"""

import io
import math
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from methods.numerics.sparse import to_sparse
from methods.preprocessing.cells import MAX_MAGNITUDE
from methods.preprocessing.table import Table
from methods.preprocessing.vectors import build_vector_table
from schemas.errors import CellError, InvalidInputError, quote_text
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.compression import check_expanded_size
from service.codecs.content import Upload
from service.codecs.tables.assembly import check_shape, translate_decode_errors
from service.codecs.tables.json_data import NUMBER_TYPES, to_floats

COLUMN_NAME = "data"
"""The name of the table's only column, whose vectors are the rows of the matrix."""
EMPTY_ROW_CELLS = 64
"""What an empty row counts against `max_cells`: a fit stores its scores, but a file need not."""
COLUMN_CELLS = 200
"""What a column counts against `max_cells`: a fit holds several copies of its dense loadings."""
Arrays = dict[str, np.ndarray]


def read_npz(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    with translate_decode_errors(".npz"), zipfile.ZipFile(io.BytesIO(upload.data)) as archive:
        check_expanded_size(sum(part.file_size for part in archive.infolist()), limits)
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        if not names >= {"format", "shape", "data"}:
            raise InvalidInputError(
                "The .npz file is not a sparse matrix. Write it with scipy.sparse.save_npz, or "
                "save a dense array as .npy."
            )
        shape = _validate_shape(_read_array(archive, "shape", limits), limits)
        layout = _read_array(archive, "format", limits).astype(str).item()
        names &= {"data", "indptr", "indices", "row", "col", "coords", "offsets"}
        arrays = {name: _read_array(archive, name, limits) for name in sorted(names)}
        return _build_table(_build_matrix(layout, shape, arrays), limits)


def read_matrix_market(upload: Upload, options: TableOptions, limits: Limits) -> Table:
    from scipy.io import mminfo, mmread

    text = bytes(upload.data) + b"\n"  # scipy reads past the end of an unterminated line.
    try:
        if b"\0" in text:
            raise ValueError("It contains binary data.")
        *shape, n_entries, layout, field, symmetry = mminfo(io.BytesIO(text))
        n_rows, n_columns = _validate_shape(np.array(shape), limits)
        if field == "complex" or (symmetry != "general" and n_rows != n_columns):
            raise ValueError("The matrix should be real, and square if it is symmetric.")
        if layout == "array":
            check_shape(n_rows, n_columns, limits)
            return Table(np.ascontiguousarray(mmread(io.BytesIO(text)), float))
        _check_value_count(n_entries, limits)
        matrix = mmread(io.BytesIO(text), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(f"The Matrix Market file is invalid. {error}") from None
    _check_value_count(matrix.nnz, limits)
    return _build_table(matrix.astype(float), limits)


def read_json_csr(members: dict[str, Any], limits: Limits) -> Table:
    if members.keys() != {"shape", "indptr", "indices", "data"}:
        raise InvalidInputError(
            "A sparse matrix has exactly the members 'shape', 'indptr', 'indices' and 'data'."
        )
    arrays = {}
    for name, values in members.items():
        types = NUMBER_TYPES | {bool, type(None)} if name == "data" else {int}
        if not (isinstance(values, list) and set(map(type, values)) <= types):
            kind = "numbers" if name == "data" else "integers"
            raise InvalidInputError(f"The sparse matrix's '{name}' should be a list of {kind}.")
        numbers = to_floats(values)
        arrays[name] = numbers if name == "data" else numbers.clip(-1, 2**62).astype(np.int64)
    shape = _validate_shape(arrays["shape"], limits)
    _check_value_count(len(arrays["data"]), limits)
    return _build_table(_build_matrix("csr", shape, arrays), limits)


def _read_array(archive: zipfile.ZipFile, name: str, limits: Limits) -> np.ndarray:
    """Check the size that the array's header declares, and only then decompress it."""
    with archive.open(f"{name}.npy") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        if name == "data":
            _check_value_count(math.prod(shape), limits)
        size = max(archive.getinfo(f"{name}.npy").file_size - file.tell(), 0)
        values = np.frombuffer(file.read(size), dtype)
    return values.reshape(shape, order="F" if fortran_order else "C")


def _check_value_count(count: int, limits: Limits) -> None:
    limits.check("max_cells", count, "non-zero values")


def _validate_shape(shape: np.ndarray, limits: Limits) -> tuple[int, int]:
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape[0] < 0 or shape[1] < 1:
        raise InvalidInputError(
            "The sparse matrix's 'shape' should be two integers: the number of rows, and the "
            "number of columns, which is at least 1."
        )
    n_rows, n_columns = shape.tolist()
    limits.check("max_cells", COLUMN_CELLS * n_columns, "cells for the loadings of columns")
    limits.check("max_cells", n_rows, "rows")
    return n_rows, n_columns


def _build_matrix(layout: str, shape: tuple[int, int], arrays: Arrays) -> Any:
    """Return a scipy matrix of the storage format `layout`, from its validated `arrays`."""
    if layout not in ("csr", "csc", "coo", "bsr", "dia"):
        raise InvalidInputError(f"The sparse format {quote_text(layout)} is unknown. Save as CSR.")
    data, n_dimensions = arrays["data"], {"bsr": 3, "dia": 2}.get(layout, 1)
    if data.dtype.kind not in "fiub" or data.ndim != n_dimensions:
        raise InvalidInputError("The sparse matrix's 'data' should be an array of real numbers.")
    data = data.astype(float)
    if layout == "coo":
        coordinates = arrays["coords"] if "coords" in arrays else (arrays["row"], arrays["col"])
        for name, indices, size in zip(("row", "col"), coordinates, shape, strict=True):
            _check_indices(name, indices, len(data), size)
        return sparse.coo_array((data, tuple(coordinates)), shape)
    if layout == "dia":
        return sparse.dia_array((data, arrays["offsets"]), shape)
    sizes = np.floor_divide(shape, data.shape[1:] or 1).tolist()  # For BSR, in blocks.
    n_major, n_minor = sizes[::-1] if layout == "csc" else sizes
    indptr, indices = arrays["indptr"], arrays["indices"]
    _check_indices("indices", indices, len(data), n_minor)
    _check_indices("indptr", indptr, n_major + 1, len(data) + 1)
    if indptr[0] != 0 or indptr[-1] != len(data) or (indptr[1:] < indptr[:-1]).any():
        raise InvalidInputError(
            "The sparse matrix's 'indptr' should start at 0, never decrease, and end at "
            f"{len(data):,}, which is the length of 'data'."
        )
    build = getattr(sparse, f"{layout}_array")
    return build((data, indices.astype(np.int64), indptr.astype(np.int64)), shape)


def _check_indices(name: str, indices: np.ndarray, length: int, stop: int) -> None:
    if indices.shape != (length,) or indices.dtype.kind not in "iu":
        raise InvalidInputError(
            f"The sparse matrix's '{name}' has {indices.size:,} values, but its 'shape' and "
            f"'data' require {length:,} integers."
        )
    if length and (indices.min() < 0 or indices.max() >= stop):
        position = np.argmax((indices < 0) | (indices >= stop))
        raise InvalidInputError(
            f"The sparse matrix's {name}[{position}] is out of range: it should be from 0 to "
            f"{stop - 1:,}."
        )


def _build_table(matrix: Any, limits: Limits) -> Table:
    n_empty_rows = max(matrix.shape[0] - matrix.nnz, 0)
    limits.check("max_cells", EMPTY_ROW_CELLS * n_empty_rows, "cells for the scores of empty rows")
    rows = to_sparse(matrix)
    if (is_too_large := np.abs(rows.data) > MAX_MAGNITUDE).any():
        position = is_too_large.argmax()
        raise CellError(
            "Row {row}, column {column} is infinite or beyond {limit:g}.",
            row=int(np.searchsorted(rows.indptr, position, side="right")) - 1,
            column=f"x{rows.indices[position]}",
            remedy="Correct it, or send NaN or null for a missing value.",
            limit=MAX_MAGNITUDE,
        )
    return build_vector_table(rows, COLUMN_NAME)
