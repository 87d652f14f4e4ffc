"""Creation of datasets from uploads and sources, and opening them by id."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import BaseModel, Field

from methods.preprocessing.row_labels import find_label_column
from methods.preprocessing.table import Table
from model_store.dataset_migrations import MANIFEST_FORMAT, migrate_manifest
from model_store.datasets import DatasetStore, make_part_key
from model_store.layout import generate_id
from schemas.base import Notice
from schemas.datasets import Dataset, DatasetOptions, Filter
from schemas.errors import InvalidInputError, quote_names, quote_text
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.content import Content, Upload
from service.codecs.envelope import parse_request
from service.codecs.tables import read_table
from service.codecs.tables.encoding import EncodingError
from service.codecs.tables.formats import check_options_apply
from service.datasets.files import File, resolve_location, resolve_within_roots
from service.datasets.filters import prune_files
from service.datasets.listing import Listing, check_unchanged, is_parquet, list_source
from service.datasets.metadata import SourceMetadata, read_metadata
from service.datasets.parts import is_gzip, open_decompressed, open_file
from service.datasets.source import FileSource
from service.messages import OperationRequest
from service.settings import Settings

MAX_IN_MEMORY_BYTES = 2**26
"""A source up to this decoded size is read into memory, like an upload."""
_NO_MATCH = "No row of the source satisfies 'filters'. Check their values, or remove one."


class Manifest(BaseModel):
    """How to read a dataset. Exactly one of `request`, `file` and `source` is set."""

    format: int = MANIFEST_FORMAT
    options: dict[str, Any] = Field(default_factory=dict)
    fallback_encoding: str | None = None
    """The encoding of a `request` or `file` that neither declares one nor is Unicode."""
    request: tuple[str, str, str] | None = None
    """An upload's content type, content encoding and query. The store has its body."""
    file: File | None = None
    """A small file other than Parquet, which is read like an upload."""
    source: SourceMetadata | None = None

    @property
    def files(self) -> list[File]:
        return self.source.files if self.source else [self.file] if self.file else []


class Catalog:
    def __init__(self, store: DatasetStore, settings: Settings) -> None:
        self.store, self.settings, defaults = store, settings, Limits()
        self.limits = Limits(**{name: getattr(settings, name) for name in Limits.model_fields})
        """The limits for blocks, to which a lowered limit on request size does not apply."""
        for name in ("max_cells", "max_expanded_bytes"):
            setattr(self.limits, name, max(getattr(settings, name), getattr(defaults, name)))

    def get_part_location(self, dataset_id: str, part: str) -> str:
        return f"{resolve_location(self.settings.store)}/{make_part_key(dataset_id, part)}"

    def upload(
        self, request: OperationRequest, content: Content, options: DatasetOptions
    ) -> Dataset:
        if options.follow or options.filters:
            raise InvalidInputError(
                "'follow' and 'filters' are for a 'source'. Omit them to upload a table."
            )
        rows, dataset_id = read_table(content, options, self.settings), generate_id()
        _validate_table(rows)
        manifest = Manifest(request=(request.content_type, request.content_encoding, request.query))
        with self.store.write_transaction(dataset_id, self.settings.max_request_seconds):
            self.store.storage.put(make_part_key(dataset_id, "upload"), request.body)
            return self.save(dataset_id, manifest, rows, options.expires_in)

    def register(self, source: str, options: DatasetOptions) -> Dataset:
        location = resolve_within_roots(source, self.settings.data_roots)
        listing, row_filters = self._list_files(location, options.filters)
        manifest = self._build_manifest(location, listing, row_filters, options)
        rows: Table | FileSource
        if manifest.source is None:
            rows = read_table(_read_content(manifest.files[0]), options, self.settings)
            _validate_table(rows)
        else:
            rows = self.build_source(manifest.source, options)
            if options.index is not None:
                _validate_table(rows.head())
        ignored_names = listing.ignored_names
        names = quote_names(ignored_names)
        message = f"These files are neither Parquet nor CSV, and are not read: {names}."
        warnings = [Notice(code="files_ignored", message=message)] if ignored_names else []
        dataset_id = generate_id()
        with self.store.write_transaction(dataset_id, self.settings.max_request_seconds):
            return self.save(
                dataset_id,
                manifest,
                rows,
                options.expires_in,
                location,
                warnings,
                follow=options.follow,
                filters=options.filters,
            )

    def save(
        self,
        dataset_id: str,
        manifest: Manifest,
        rows: Table | FileSource,
        expires_in: float | None,
        source: str | None = None,
        warnings: list[Notice] | None = None,
        **members: Any,
    ) -> Dataset:
        now = datetime.now(UTC)
        dataset = Dataset(
            id=dataset_id,
            n_rows=rows.n_rows,
            columns=rows.names_or_positions if isinstance(rows, Table) else rows.names,
            source=source,
            created_at=now,
            expires_at=now + timedelta(seconds=expires_in) if expires_in else None,
            warnings=(warnings or []) + rows.warnings,
            **members,
        )
        data = manifest.model_dump_json().encode()
        self.store.storage.put(make_part_key(dataset_id, "manifest.json"), data)
        self.store.save(dataset)
        return dataset

    def open(self, dataset_id: str, options: TableOptions) -> Table | FileSource:
        """The reading options that are set in `options` override those of the dataset."""
        dataset = self.store.get(dataset_id)
        data = migrate_manifest(self.store.read_part(dataset_id, "manifest.json"))
        manifest = Manifest.model_validate_json(data)
        if manifest.request:
            content_type, content_encoding, query = manifest.request
            body = self.store.read_part(dataset_id, "upload")
            request = OperationRequest(body, content_type, content_encoding, query=query)
            stored_options, content = parse_request(request, DatasetOptions, self.settings)
            options = _merge_options(_get_reading_options(stored_options), options)
            return self._read_stored_table(content, options, manifest)
        if dataset.source:
            location = resolve_within_roots(dataset.source, self.settings.data_roots)
            listing, row_filters = self._list_files(location, dataset.filters)
            if not dataset.follow:
                check_unchanged(manifest.files, listing.files)
            # A commit to a table's log may change only its schema.
            elif listing.has_full_schema or listing.files != manifest.files:
                stored = TableOptions(**manifest.options)
                manifest = self._build_manifest(location, listing, row_filters, stored)
        metadata, files = manifest.source, manifest.files
        merged_options = _merge_options(manifest.options, options)
        if metadata is None:
            return self._read_stored_table(_read_content(files[0]), merged_options, manifest)
        if not dataset.source:  # A result is in the store, whose location differs in a backup.
            for index, part in enumerate(metadata.parts):
                location = self.get_part_location(dataset_id, part.file.name)
                metadata.parts[index] = part._replace(file=part.file._replace(location=location))
        check_options_apply(options, "a source, read as it was registered", ())
        return self.build_source(metadata, merged_options)

    def build_source(self, metadata: SourceMetadata, options: TableOptions) -> FileSource:
        return FileSource(metadata, options, self.limits, self.settings.cluster)

    def is_small(self, source: FileSource) -> bool:
        """Return whether `source` is within `MAX_IN_MEMORY_BYTES` and `max_cells`."""
        cell_count = source.n_rows * len(source.names)
        return (
            cell_count <= self.settings.max_cells
            and source.measure_bytes(MAX_IN_MEMORY_BYTES) <= MAX_IN_MEMORY_BYTES
        )

    def _list_files(self, location: str, filters: list[Filter]) -> tuple[Listing, list[Filter]]:
        listing = list_source(location, self.settings.data_roots)
        selected, row_filters = prune_files(listing, filters)
        if listing.files and not selected.files:
            raise InvalidInputError(_NO_MATCH)
        return selected, row_filters

    def _build_manifest(
        self, location: str, listing: Listing, row_filters: list[Filter], options: TableOptions
    ) -> Manifest:
        manifest, files = Manifest(options=_get_reading_options(options)), listing.files
        if not files:
            raise InvalidInputError(
                f"There is no Parquet or CSV file at {quote_text(location, 300)}."
            )
        if len(files) == 1 and not row_filters and self._can_read_as_upload(files[0]):
            manifest.file = files[0]
            return manifest
        manifest.source = read_metadata(listing, options, self.limits)
        if row_filters:
            manifest.source = self.build_source(manifest.source, options).apply_filters(row_filters)
            if not manifest.source.parts:
                raise InvalidInputError(_NO_MATCH)
        return manifest

    def _read_stored_table(
        self, content: Content, options: TableOptions, manifest: Manifest
    ) -> Table:
        if manifest.fallback_encoding and not options.encoding:
            copy = replace(content, uploads=[*content.uploads])  # `read_table` empties the list.
            with suppress(EncodingError):
                return read_table(copy, options, self.settings)
            options = options.model_copy(update={"encoding": manifest.fallback_encoding})
        return read_table(content, options, self.settings)

    def _can_read_as_upload(self, file: File) -> bool:
        """Assume at least two bytes per cell."""
        is_partitioned = "=" in file.name.rpartition("/")[0]
        max_size = min(MAX_IN_MEMORY_BYTES // 2, 2 * self.settings.max_cells)
        if is_parquet(file) or is_partitioned or file.size > max_size:
            return False
        with open_decompressed(file, "cannot be read: it is damaged or truncated") as stream:
            return not is_gzip(file) or len(stream.read(max_size + 1)) <= max_size


def _validate_table(table: Table) -> None:
    if not table.n_rows:
        raise InvalidInputError("The table has no rows. Send at least one.")
    find_label_column(table)  # Raises an error if 'index' names no column.


def _get_reading_options(options: TableOptions) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in TableOptions.model_fields}
    return {name: value for name, value in values.items() if value is not None}


def _merge_options(stored: dict[str, Any], options: TableOptions) -> TableOptions:
    return options.model_copy(update=stored | _get_reading_options(options))


def _read_content(file: File) -> Content:
    with open_file(file, "cannot be read") as handle:
        return Content([Upload(bytes(handle.read(file.size)), "", file.name)])
