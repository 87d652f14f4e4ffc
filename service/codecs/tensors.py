"""Decode Open Inference Protocol tensors, including Triton's binary extension, to a `Table`."""

import math
from typing import Any

import numpy as np
import orjson

from methods.numerics.arrays import choose_float_dtype
from methods.preprocessing.column_names import match_names
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.table import Table
from schemas.errors import DecodeError, InvalidInputError, quote_text
from schemas.inference import InferenceRequest, InputTensor
from schemas.limits import Limits
from schemas.tables import TableOptions
from schemas.validation import validate_members
from service.codecs.compression import decode_body
from service.codecs.content import Content
from service.codecs.tables import read_table
from service.messages import OperationRequest


def read_inference(
    operation: OperationRequest, schema: FeatureSchema, limits: Limits
) -> tuple[InferenceRequest, Table]:
    view = memoryview(decode_body(operation.read_body(), operation.content_encoding, limits))
    header_length = operation.inference_header_length
    json_end = int(header_length[:18]) if header_length.isdecimal() else len(view)
    try:
        members = orjson.loads(view[:json_end])
    except orjson.JSONDecodeError as error:
        raise DecodeError(f"The body is not valid JSON: {error}.") from None
    request, binary = validate_members(InferenceRequest, members), view[json_end:]
    has_tensor_per_feature = len(request.inputs) > 1 or _is_named_feature(request.inputs[0], schema)
    has_one_cell = len(schema.features) == 1 and (
        bool(schema.text_features) or not (schema.vector_features or schema.is_sparse)
    )
    is_row = not (has_tensor_per_feature or has_one_cell)
    parts: list[Any] = []
    for tensor in request.inputs:
        n_rows, n_columns = _get_table_shape(tensor, is_row)
        limits.check("max_cells", max(n_rows, 1) * n_columns * len(request.inputs), "cells")
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if size is None:
            parts.append(_read_json_rows(tensor, n_rows, n_columns))
        else:
            parts.append(_read_binary_rows(tensor, binary[:size], n_rows, n_columns))
            binary = binary[size:]
    if has_tensor_per_feature:
        return request, _stack_features(request.inputs, parts, limits)
    if isinstance(parts[0], np.ndarray):
        return request, Table(parts[0])
    return request, read_table(Content(data=parts[0]), TableOptions(), limits)


def _is_named_feature(tensor: InputTensor, schema: FeatureSchema) -> bool:
    """Return whether `tensor` is one named feature.

    A matrix is treated as full rows regardless of its name, since callers often name it x.
    """
    is_column = tensor.shape[1:] in ([], [1]) or tensor.name in schema.vector_features
    if len(schema.features) == 1 or not is_column:
        return False
    return match_names([tensor.name], schema.features) != [None]


def _get_table_shape(tensor: InputTensor, is_row: bool) -> tuple[int, int]:
    """Return (n_rows, n_columns). A 1-D tensor is one row if `is_row`, else one column."""
    if 0 in tensor.shape:
        raise InvalidInputError(f"Input {quote_text(tensor.name)} is empty. Send at least one row.")
    if len(tensor.shape) == 1:
        return (1, tensor.shape[0]) if is_row else (tensor.shape[0], 1)
    return tensor.shape[0], tensor.shape[1]


def _read_json_rows(tensor: InputTensor, n_rows: int, n_columns: int) -> list[list[Any]]:
    cells = tensor.data if isinstance(tensor.data, list) else []
    if len(cells) == n_rows and all(type(row) is list and len(row) == n_columns for row in cells):
        return cells
    if len(cells) != n_rows * n_columns:
        raise InvalidInputError(
            f"The 'data' of input {quote_text(tensor.name)} does not fill {tensor.shape}."
        )
    return [cells[start : start + n_columns] for start in range(0, len(cells), n_columns)]


def _read_binary_rows(tensor: InputTensor, data: memoryview, n_rows: int, n_columns: int) -> Any:
    if tensor.datatype == "BYTES":
        return _read_json_rows(
            tensor.model_copy(update={"data": _read_strings(tensor, data)}), n_rows, n_columns
        )
    dtype = np.dtype(tensor.datatype.lower().replace("fp", "float")).newbyteorder("<")
    if len(data) != math.prod(tensor.shape) * dtype.itemsize:
        raise InvalidInputError(
            f"The bytes of input {quote_text(tensor.name)} do not fill {tensor.shape}."
        )
    cells = np.frombuffer(data, dtype).reshape(n_rows, n_columns)
    float_dtype = choose_float_dtype(dtype, cells.size)
    return cells.tolist() if tensor.datatype == "BOOL" else cells.astype(float_dtype)


def _read_strings(tensor: InputTensor, data: memoryview) -> list[str]:
    """Decode a BYTES tensor: UTF-8 strings, each prefixed by a 4-byte length."""
    texts: list[str] = []
    start, n_strings = 0, math.prod(tensor.shape)
    while start < len(data) and len(texts) < n_strings:
        end = start + 4 + int.from_bytes(data[start : start + 4], "little")
        try:
            texts.append(str(data[start + 4 : end], "utf-8"))
        except UnicodeDecodeError:
            raise InvalidInputError(
                f"Input {quote_text(tensor.name)} is not text in UTF-8."
            ) from None
        start = end
    if start != len(data):
        raise InvalidInputError(
            f"The bytes of input {quote_text(tensor.name)} do not fill {tensor.shape}."
        )
    return texts


def _stack_features(inputs: list[InputTensor], parts: list[Any], limits: Limits) -> Table:
    if any(len(part) != len(parts[0]) for part in parts):
        raise InvalidInputError(
            "With several inputs, each is one feature, so all must have the same number of rows."
        )
    row_lists = (part.tolist() if isinstance(part, np.ndarray) else part for part in parts)
    # A tensor with several columns is a vector feature.
    columns = [[row[0] if len(row) == 1 else row for row in part] for part in row_lists]
    rows = list(map(list, zip(*columns, strict=True)))
    names = [tensor.name for tensor in inputs]
    return read_table(Content(data=rows), TableOptions(columns=names), limits)
