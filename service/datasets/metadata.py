"""A source's metadata: its data files, their unified schema, and its parts."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from methods.preprocessing.column_names import find_repeated_names, number_repeated_names
from schemas.base import Notice
from schemas.datasets import Filter
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.tables.formats import check_options_apply
from service.datasets import delimited, parquet
from service.datasets.files import File
from service.datasets.listing import Listing, is_csv
from service.datasets.partitions import parse_partition_values
from service.datasets.parts import FileMetadata, Part
from service.datasets.schema import unify_schemas

MAX_CONCURRENT_FOOTERS, MAX_CONCURRENT_SCANS = 16, 2


class SourceMetadata(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    files: list[File]
    parts: list[Part]
    arrow_schema: bytes
    """Serialised, with the partition columns last."""
    warnings: list[Notice] = []
    repeated_names: list[str] = []
    """The names that several columns of a file have. `arrow_schema` numbers all but the first."""
    row_filters: list[Filter] = []
    """The filters that the choice of `files` does not satisfy, by their `arrow_schema` names."""
    selected_row_count: int | None = None
    """The number of rows that satisfy `row_filters`. Each part's `start` counts only those."""


def read_metadata(listing: Listing, options: TableOptions, limits: Limits) -> SourceMetadata:
    files = listing.files
    csv_files = list(filter(is_csv, files))
    if 0 < len(csv_files) < len(files):
        other = next(file for file in files if not is_csv(file))
        raise InvalidInputError(
            f"The source has CSV files, such as {csv_files[0].quoted_name}, and other files, such "
            f"as {other.quoted_name}. Use one format per directory."
        )
    if csv_files:
        results = _scan_csv_files(files, options, limits)
    else:
        check_options_apply(options, "Parquet", ())
        with ThreadPoolExecutor(MAX_CONCURRENT_FOOTERS) as executor:
            results = list(executor.map(parquet.read_footer, files))
    # An empty file may have other types, or no columns.
    nonempty = {file: result for file, result in zip(files, results, strict=True) if result.parts}
    if not nonempty:
        raise InvalidInputError(
            "The source has no rows. Name a Parquet or CSV file, or a directory of such files."
        )
    parts, start = [], 0
    for part in (part for result in results for part in result.parts):
        parts.append(part._replace(start=start))
        start += part.n_rows
    schema, schema_warnings = listing.schema, list[Notice]()
    if not listing.has_full_schema:
        schemas = _build_file_schemas(nonempty)
        read_chunks = None if csv_files else partial(_iter_column_chunks, parts, schemas)
        schema, schema_warnings = unify_schemas(schemas, read_chunks)
        keys = {key for file in nonempty for key in parse_partition_values(file.name)}
        for field in listing.schema:
            if field.name in keys and field.name not in schema.names:
                schema = schema.append(field)
    if csv_files:
        schema = pa.schema(field.with_type(pa.string()) for field in schema)
    limits.check("max_columns", len(schema), "columns")
    warnings = {item.code: item for result in reversed(results) for item in result.warnings}
    return SourceMetadata(
        files=files,
        parts=parts,
        arrow_schema=schema.serialize().to_pybytes(),
        warnings=[*warnings.values(), *schema_warnings],
        repeated_names=sorted(
            {name for item in nonempty.values() for name in find_repeated_names(item.schema.names)}
        ),
    )


def _scan_csv_files(files: list[File], options: TableOptions, limits: Limits) -> list[FileMetadata]:
    largest = max(files, key=lambda file: file.size)
    shared_options = delimited.derive_shared_options(largest, options, limits)

    def scan_file(file: File) -> FileMetadata:
        return delimited.scan_file(file, options if file is largest else shared_options, limits)

    with ThreadPoolExecutor(MAX_CONCURRENT_SCANS) as executor:
        results = list(executor.map(scan_file, files))
    # A sample mixes the rows of all files, so they need one decimal mark.
    layouts = {part.file: part.layout for item in results for part in item.parts if part.layout}
    examples = {layout.decimal: file for file, layout in layouts.items() if layout.decimal}
    if len(examples) > 1:
        raise InvalidInputError(
            f"The file {examples[','].quoted_name} has decimal commas, and "
            f"{examples['.'].quoted_name} has decimal points. Use one mark, or set 'decimal'."
        )
    for layout in layouts.values():
        layout.decimal = next(iter(examples), None)
    return results


def _build_file_schemas(results: dict[File, FileMetadata]) -> dict[File, Any]:
    """Number repeated names, and drop the columns that no file names or fills."""
    used_names = {
        name
        for result in results.values()
        for name in result.schema.names
        if name not in result.unnamed_empty_columns
    }
    schemas = {}
    for file, (schema, *_) in results.items():
        fields = [
            field.with_name(name)
            for field, name in zip(schema, number_repeated_names(schema.names), strict=True)
            if field.name in used_names
        ]
        schemas[file] = pa.schema(fields, schema.metadata)
    return schemas


def _iter_column_chunks(parts: list[Part], schemas: dict[File, Any], name: str) -> Iterator[Any]:
    for part in parts:
        if name in schemas[part.file].names:
            for frame in parquet.iter_blocks(part, [name]):
                yield from frame.column(name).chunks
