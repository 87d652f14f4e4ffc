"""The data files of a source: those in its directory, or those in a Delta table's log."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any, NamedTuple

from schemas.errors import InvalidInputError, quote_text
from service.datasets.delta import read_snapshot
from service.datasets.files import (
    CLAIM_NAME,
    REGISTER_AGAIN,
    File,
    get_filesystem,
    is_hidden,
    is_within,
)
from service.datasets.partitions import infer_partition_schema

# Hive and Athena write numbered files without an extension.
_PARQUET_NAME = re.compile(r"(^|/)[^./\d]*\d[^./]*$|\.(parquet|parq|pq)$", re.IGNORECASE)
_CSV_NAME = re.compile(r"\.(csv|tsv)(\.gz)?$", re.IGNORECASE)
MAX_CONCURRENT_LISTINGS = 16


class TableFormat(NamedTuple):
    """A format whose log, and not its directory, determines which files are data."""

    description: str
    log_directory: str
    log_entry: str = ""
    """A pattern for the rest of a log file's path, if `log_directory` is a common name."""

    def find_root(self, name: str) -> str | None:
        """If `name` is the relative path of a log, return the table's directory."""
        log = re.escape(self.log_directory) + (self.log_entry or "(/|$)")
        match = re.search(f"(^|/){log}", name)
        return name[: match.start()] if match else None


DELTA = TableFormat("a Delta table", "_delta_log")
# Delta is first, because a Delta table may also have Iceberg or Hudi metadata (UniForm).
TABLE_FORMATS = (
    DELTA,
    TableFormat("a Hudi table", ".hoodie"),
    TableFormat(
        "an Iceberg table",
        "metadata",
        r"/(v?\d[^/]*\.metadata\.json(\.gz)?|[^/]*[0-9a-f]{12}(-m\d+)?\.avro)$",
    ),
    TableFormat("the output of a Spark stream", "_spark_metadata"),
)


class Listing(NamedTuple):
    files: list[File]
    """In natural sort order."""
    ignored_names: list[str]
    schema: Any
    """The Arrow schema of the columns that are known without opening a file."""
    has_full_schema: bool = False
    """Whether `schema` is from a table's log. Otherwise it has only the partition columns."""

    @classmethod
    def from_files(cls, files: list[File], ignored_names: Iterable[str] = ()) -> "Listing":
        return cls(files, list(ignored_names), infer_partition_schema(files))


def list_source(location: str, roots: Sequence[str]) -> Listing:
    """List the resolved `location`. Raise if some of its files may be deleted or uncommitted."""
    if table := find_enclosing_table([location]):
        root, table_format = table
        if table_format != DELTA:
            raise _make_table_error("is in", table_format)
        files, schema = read_snapshot(root, location, roots)
        return Listing(sorted(files, key=_get_natural_sort_key), [], schema, has_full_schema=True)
    all_files = get_filesystem(location).list_files(location, roots)
    if [file.location for file in all_files] == [location]:
        _check_finished(posixpath.dirname(location), "The file's directory")
        return Listing.from_files(all_files)
    _check_contents(all_files)
    data_files, ignored_names = [], []
    for file in sorted(all_files, key=_get_natural_sort_key):
        if file.size and not is_hidden(file.name):
            if is_parquet(file) or is_csv(file):
                data_files.append(file)
            else:
                ignored_names.append(file.name)
    link_targets = [file.location for file in data_files if not is_within(file.location, location)]
    directories = sorted(set(map(posixpath.dirname, link_targets)))
    if table := find_enclosing_table(directories):
        raise _make_table_error("has a symbolic link into", table[1])
    for directory in directories:
        _check_finished(directory, "A linked file's directory")
    return Listing.from_files(data_files, ignored_names)


def is_parquet(file: File) -> bool:
    return bool(_PARQUET_NAME.search(file.name))


def is_csv(file: File) -> bool:
    return bool(_CSV_NAME.search(file.name))


def check_unchanged(registered: list[File], current: list[File]) -> None:
    old, new = ({file.name: file for file in files} for files in (registered, current))
    for name, file in (old | new).items():
        if old.get(name) != new.get(name):
            change = "was added" if name not in old else "has changed" if name in new else "is gone"
            raise InvalidInputError(
                f"The file {file.quoted_name} {change} {REGISTER_AGAIN} With 'follow', each use "
                "reads the current files."
            )


def find_enclosing_table(locations: list[str]) -> tuple[str, TableFormat] | None:
    """Return the root and format of the innermost table at or above any of `locations`."""

    def has_log(candidate: tuple[str, TableFormat]) -> bool:
        directory, table_format = candidate
        log = table_format.log_directory
        names = get_filesystem(directory).list_first_names(f"{directory}/{log}")
        return any(table_format.find_root(f"{log}/{name}") == "" for name in names)

    directories = {
        location[: match.start()]
        for location in locations
        for match in re.finditer(r"(?<=[^/:])(/|$)|(?<=:)$", location)
    }
    candidates = list(product(sorted(directories, reverse=True), TABLE_FORMATS))
    with ThreadPoolExecutor(MAX_CONCURRENT_LISTINGS) as executor:
        results = zip(candidates, executor.map(has_log, candidates), strict=True)
        return next((candidate for candidate, is_table in results if is_table), None)


def _check_contents(files: list[File]) -> None:
    """Raise if the directory that has `files` contains a table's log or unfinished output."""
    names = {file.name for file in files}
    for table_format, name in product(TABLE_FORMATS, sorted(names)):
        if (
            table_format.log_directory in name
            and (root := table_format.find_root(name)) is not None
        ):
            raise _make_table_error(f"contains, at {quote_text(root or '.', 300)},", table_format)
    for name in names:
        directory, basename = posixpath.split(name)
        if basename == CLAIM_NAME and posixpath.join(directory, "_SUCCESS") not in names:
            subject = f"The directory {quote_text(directory, 300)}" if directory else "The source"
            raise _make_unfinished_error(subject)


def _check_finished(directory: str, subject: str) -> None:
    find_file = get_filesystem(directory).find_file
    if find_file(f"{directory}/{CLAIM_NAME}") and not find_file(f"{directory}/_SUCCESS"):
        raise _make_unfinished_error(subject)


def _make_unfinished_error(subject: str) -> InvalidInputError:
    return InvalidInputError(
        f"{subject} contains the unfinished output of a scoring job. Wait for the job, or run it "
        "again."
    )


def _make_table_error(relation: str, table_format: TableFormat) -> InvalidInputError:
    remedy = "Register that table itself" if table_format == DELTA else "Export it as plain Parquet"
    return InvalidInputError(
        f"The source {relation} {table_format.description}, whose files may contain deleted or "
        f"uncommitted rows. {remedy}."
    )


def _get_natural_sort_key(file: File) -> list[Any]:
    tokens = re.split(r"([0-9]+)", file.name)
    return [(int(token), token) if index % 2 else token for index, token in enumerate(tokens)]
