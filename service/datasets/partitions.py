"""Hive-style partition columns, whose values are in paths such as year=2024/part-0.parquet."""

import re
from collections import defaultdict
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from service.datasets.files import File

NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
PARTITION_FIELD_METADATA = {b"latentia.partition": b""}
"""Marks a column that no file stores: its values are in the files' paths."""


def parse_partition_values(name: str) -> dict[str, str | None]:
    """Return the value of each key in the directories of the relative path `name`."""
    segments = (segment.partition("=") for segment in name.split("/")[:-1])
    return {
        unquote(key): None if value == NULL_VALUE else unquote(value, errors="backslashreplace")
        for key, separator, value in segments
        if separator
    }


def format_partition_path(values: dict[str, str | None]) -> str:
    return "".join(
        f"{quote(key, safe='')}={NULL_VALUE if value is None else quote(value, safe='')}/"
        for key, value in values.items()
    )


def build_partition_array(values: list[str | None], data_type: Any) -> Any:
    """Convert `values` to `data_type`. An empty value is null, unless the type is string."""
    if data_type != pa.string():
        values = [value or None for value in values]
    return pa.array(values, pa.string()).cast(data_type)


def is_zero_padded_code(value: object) -> bool:
    """Return True for text such as 01234, but not for a two-digit month, day or hour."""
    return isinstance(value, str) and bool(re.fullmatch(r"0[0-9]{2,}", value))


def infer_partition_schema(files: list[File]) -> Any:
    """A key is an integer if its values are distinct integers, and none is a zero-padded code."""
    values_by_key = defaultdict[str, set[str]](set)
    for file in files:
        for key, value in parse_partition_values(file.name).items():
            values_by_key[key].update([value] if value else [])
    fields = []
    for key, values in values_by_key.items():
        integers = {int(value) for value in values if re.fullmatch(r"-?[0-9]{1,18}", value)}
        is_integer = len(integers) == len(values) and not any(map(is_zero_padded_code, values))
        data_type = pa.int64() if is_integer else pa.string()
        fields.append(pa.field(key, data_type, metadata=PARTITION_FIELD_METADATA))
    return pa.schema(fields)
