"""Encode a result in the media type that the `Accept` header selects."""

import io
import json
from typing import Any

import numpy as np
import orjson
from numpy.lib import format as npy

from methods.pipeline.result import Cells, Result
from schemas.errors import NotAcceptableError, quote_text
from schemas.tables import stringify_large_integers
from service.codecs.accept import choose_media_type
from service.codecs.result_values import insert_null_rows, serialize_cells
from service.codecs.tables.formats import ARROW_FILE, ARROW_STREAM, CSV, NPY, PARQUET, XLSX
from service.messages import JSON, OperationResponse

MEDIA_TYPES = [CSV, PARQUET, ARROW_STREAM, ARROW_FILE, NPY, XLSX]
_OFFERED = (JSON, *MEDIA_TYPES)
# Proxies commonly reject a response whose headers exceed 4 kB.
MAX_HEADER_CHARACTERS = 1500


def write_result(result: Result, accept: str) -> OperationResponse:
    media_type = choose_media_type(accept, _OFFERED)
    if media_type == JSON:
        return OperationResponse(serialize_result(result))
    headers = {"Latentia-Model-Id": result.model_id, "Vary": "Accept"}
    if result.warnings:
        headers["Latentia-Warnings"] = _format_warnings_header(result)
    if media_type not in (PARQUET, ARROW_STREAM, ARROW_FILE):
        result.as_vector = False
    if media_type == NPY:  # It holds only floats, and `labels` identifies the clusters.
        result.fields.pop("cluster_names", None)
    names = get_column_names(result)
    if media_type == NPY:
        if len(names_json := json.dumps(names)) <= MAX_HEADER_CHARACTERS:
            headers["Latentia-Columns"] = names_json
        return OperationResponse(_encode_npy(result), NPY, headers=headers)
    from service.codecs.result_files import write_file  # pyarrow is slow to import.

    return OperationResponse(write_file(result, names, media_type), media_type, headers=headers)


def serialize_result(result: Result) -> bytes:
    document: dict[str, Any] = {"model_id": result.model_id}
    if 2 in [values.ndim for values in result.fields.values()]:
        document["columns"] = result.columns
    if result.index is not None:
        document["index"] = stringify_large_integers(result.index)
    if result.kept is not None:
        document["kept"] = {
            name: orjson.Fragment(serialize_cells(cells)) for name, cells in result.kept.items()
        }
    for name, values in result.fields.items():
        document[name] = insert_null_rows(np.ascontiguousarray(values), result.scored)
    document["warnings"] = [warning.model_dump() for warning in result.warnings]
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def get_column_names(result: Result) -> list[str]:
    """Return the column names of `result` as a flat table, with the `keep` columns first."""
    names: list[str] = []
    for name, values in result.fields.items():
        prefix = "" if name == "data" else f"{name}_"
        is_single_column = values.ndim == 1 or result.as_vector
        names += [name] if is_single_column else [prefix + column for column in result.columns]
    input_names, used_names = [], {*names, *(result.kept or ())}
    for name in result.kept or ():
        if name in names:  # On a collision, rename the input column, not the output.
            while name in used_names:
                name = f"input_{name}"
            used_names.add(name)
        input_names.append(name)
    return input_names + names


def _encode_npy(result: Result) -> bytes:
    if "outlier_reasons" in result.fields:
        raise NotAcceptableError(
            "A .npy result contains only floats, and 'outlier_reasons' has feature names. "
            "Leave 'explain' out, or accept another format."
        )
    parts, neighbors = list(result.fields.values()), result.fields.get("neighbors")
    if neighbors is not None and neighbors.dtype.hasobject:
        raise NotAcceptableError(
            "A .npy result contains only floats, and this model's 'neighbors' are labels other "
            "than integers. Accept another format."
        )
    # float32 would round a label above 2**24.
    is_float32 = neighbors is None and any(part.dtype == np.float32 for part in parts)
    dtype = np.float32 if is_float32 else np.float64
    matrix = np.ascontiguousarray(parts[0] if len(parts) == 1 else np.column_stack(parts), dtype)
    if result.scored is not None:
        matrix, scored_rows = np.full((len(result.scored), matrix.shape[1]), np.nan, dtype), matrix
        matrix[result.scored] = scored_rows
    if result.kept:
        matrix = np.column_stack(
            [*(_to_float_array(*column) for column in result.kept.items()), matrix]
        )
    header = io.BytesIO()
    npy.write_array_header_1_0(header, npy.header_data_from_array_1_0(matrix))
    return b"".join([header.getvalue(), matrix.data])


def _to_float_array(name: str, cells: Cells) -> np.ndarray:
    values = cells if isinstance(cells, list) else cells.to_pylist()
    if not all(
        value is None or type(value) is float or (type(value) is int and abs(value) <= 2**53)
        for value in values
    ):
        raise NotAcceptableError(
            f"A .npy result contains only floats, and column {quote_text(name)} has other values. "
            "Leave it out of 'keep', or accept another format."
        )
    return np.array(values, float)


def _format_warnings_header(result: Result) -> str:
    """Format the warnings as ASCII JSON; if too long, list only the distinct codes."""
    warnings_json = json.dumps([warning.model_dump() for warning in result.warnings])
    if len(warnings_json) <= MAX_HEADER_CHARACTERS:
        return warnings_json
    codes = dict.fromkeys(warning.code for warning in result.warnings)
    return json.dumps([{"code": code, "message": "Accept JSON to read it."} for code in codes])
