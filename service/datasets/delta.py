"""The current snapshot of a Delta table: its schema and live files, according to its log."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from schemas.errors import InvalidInputError, quote_names, quote_text
from service.datasets.files import File, get_filesystem, is_within, resolve_within_roots
from service.datasets.partitions import (
    PARTITION_FIELD_METADATA,
    format_partition_path,
    parse_partition_values,
)

# A table may enable the first two without using them, so their use is checked separately.
SUPPORTED_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "vacuumProtocolCheck",
    "variantType",
}
_S3_OPTIONS = {"allow_http": "true", "connect_timeout": "2s", "max_retries": "3"}
_REMEDY = "Write a copy of the table without that, and register the copy."


def read_snapshot(root: str, location: str, roots: Sequence[str]) -> tuple[list[File], Any]:
    """Return the live files at or below `location`, and the schema, of the table at `root`.

    Files are named by their partition values in the log, which their paths need not contain. As in
    a plain directory, the partition keys in `location` itself are not columns.
    """
    actions, schema, keys = _read_log(root, roots)
    selection = parse_partition_values(f"{location.removeprefix(root)}/")
    listed = {file.location: file for file in get_filesystem(root).list_files(location, roots)}
    texts = {key: actions[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys}
    has_deletions = [False] * len(actions)
    if "deletion_vector.cardinality" in actions.column_names:
        has_deletions = actions["deletion_vector.cardinality"].to_pylist()
    is_partition = len(selection) == location.removeprefix(root).count("/")
    files = []
    for index, uri in enumerate(actions["path"].to_pylist()):
        values, path = {key: texts[key][index] for key in keys}, _join_uri(root, uri)
        if not (
            is_within(path, location) or (is_partition and selection.items() <= values.items())
        ):
            continue
        if has_deletions[index]:
            raise InvalidInputError(
                "The Delta table has deletion vectors, which are not supported. Apply them with "
                "Spark's `REORG TABLE ... APPLY (PURGE)`, or register a copy without them."
            )
        name = format_partition_path({key: values[key] for key in keys if key not in selection})
        name += posixpath.basename(path)
        path = resolve_within_roots(path, roots, display_name=name)
        files.append((listed.get(path) or _stat_file(path, name))._replace(name=name))
    fields = [field for field in schema if field.name not in keys] + [
        schema.field(key).with_metadata(PARTITION_FIELD_METADATA)
        for key in keys
        if key not in selection
    ]
    return files, pa.schema(field.with_nullable(True) for field in fields)


def _read_log(root: str, roots: Sequence[str]) -> tuple[Any, Any, list[str]]:
    """Return the add actions as a flat Arrow table, the schema, and the partition keys."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError as error:
        raise InvalidInputError(
            "The source is in a Delta table, which needs deltalake. Install latentia[delta]."
        ) from error
    log = resolve_within_roots(f"{root}/_delta_log", roots, "_delta_log")
    is_remote = root.startswith("s3://")
    if not is_remote:  # deltalake follows symbolic links, wherever they point.
        for path in Path(log).rglob("*"):
            resolve_within_roots(str(path), roots, f"_delta_log/{path.name}")
    try:
        table = DeltaTable(root, storage_options=_S3_OPTIONS if is_remote else None)
        if features := set(table.protocol().reader_features or ()) - SUPPORTED_READER_FEATURES:
            raise InvalidInputError(
                f"The Delta table needs the reader feature {quote_names(sorted(features))}, which "
                f"is not supported. {_REMEDY}"
            )
        metadata = table.metadata()
        if metadata.configuration.get("delta.columnMapping.mode", "none").lower() != "none":
            raise InvalidInputError(
                "The Delta table uses column mapping ('delta.columnMapping.mode'), which is not "
                f"supported. {_REMEDY}"
            )
        actions = pa.table(table.get_add_actions(flatten=True))
        return actions, pa.schema(table.schema().to_arrow()), metadata.partition_columns
    except (DeltaError, OSError, ValueError) as error:  # Their messages may quote the data.
        raise InvalidInputError(
            "The Delta table's log cannot be read: it is damaged or incomplete, or needs a newer "
            "reader. Check that deltalake can open the table."
        ) from error


def _join_uri(root: str, uri: str) -> str:
    """Return the location of a path in the log: a URI that is absolute or relative to `root`."""
    path = re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:/+", "/", unquote(uri)))
    return path if re.match(r"/|\w+://", path) else f"{root}/{path}"


def _stat_file(location: str, name: str) -> File:
    if file := get_filesystem(location).find_file(location):
        return file
    raise InvalidInputError(
        f"The file {quote_text(name, 300)} is in the Delta table's log, but does not exist. "
        "Restore the file, or repair the table."
    )
