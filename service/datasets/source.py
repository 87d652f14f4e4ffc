"""A `RowSource` of Parquet or CSV files."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from methods.framework.training_data import sum_results
from methods.numerics.arrays import Integers, make_numbered_names
from methods.preprocessing.column_names import find_repeated_names, number_repeated_names
from methods.preprocessing.source import HEAD_ROWS, Block, BlockResultT
from methods.preprocessing.table import Table, normalize_text
from schemas.datasets import Filter
from schemas.errors import InvalidInputError, quote_text, suggest_name
from schemas.limits import Limits
from schemas.tables import TableOptions
from service.codecs.tables.number_parsing import NumberParser
from service.codecs.tables.originals import cast_if_lossless
from service.datasets.executors import run_on_dask, run_on_threads
from service.datasets.files import resolve_location
from service.datasets.filters import FilteredReader, count_selected_rows
from service.datasets.listing import list_source
from service.datasets.metadata import SourceMetadata, read_metadata
from service.datasets.partitions import PARTITION_FIELD_METADATA
from service.datasets.reader import BlockReader, RawBlock
from service.datasets.sizes import SampleBuffer, count_decoded_bytes, has_fixed_size

MAX_SAMPLED_BYTES = 2**35
"""The limit on the bytes that `sample` reads: about a thousand blocks."""


class FileSource:
    def __init__(
        self,
        metadata: SourceMetadata,
        options: TableOptions,
        limits: Limits,
        cluster: str | None = None,
    ) -> None:
        self.parts, self.warnings, self.limits = metadata.parts, metadata.warnings, limits
        self.csv_layout = self.parts[0].layout
        self._metadata = metadata
        self.n_rows = metadata.selected_row_count or sum(part.n_rows for part in self.parts)
        self._row_counts = np.diff([part.start for part in self.parts], append=self.n_rows).tolist()
        self.n_bytes = sum(
            part.n_bytes * row_count // part.n_rows
            for part, row_count in zip(self.parts, self._row_counts, strict=True)
        )
        self.schema = pa.ipc.read_schema(pa.py_buffer(metadata.arrow_schema))
        names = self._resolve_names(options.columns)
        self.names = number_repeated_names(names)
        self.repeated_names = metadata.repeated_names or find_repeated_names(names)
        if isinstance(options.index, list):
            raise InvalidInputError(
                "For a source, 'index' is the name of a column, and not a list."
            )
        self._index_column = options.index and normalize_text(options.index)
        self._run_tasks = partial(run_on_dask, cluster) if cluster else run_on_threads

    @classmethod
    def open(cls, location: str, cluster: str | None = None) -> "FileSource":
        """Open a file, a directory or an S3 prefix with default options, without a server."""
        options, limits = TableOptions(), Limits()
        listing = list_source(resolve_location(location), ["/"])
        return cls(read_metadata(listing, options, limits), options, limits, cluster)

    def apply_filters(self, filters: list[Filter]) -> SourceMetadata:
        """Count the rows that satisfy `filters`, and return the metadata of only those rows."""
        stored_names = dict(zip(self.names, self.schema.names, strict=True))
        filters = [(normalize_text(name), operator, value) for name, operator, value in filters]
        names = list(dict.fromkeys(name for name, _, _ in filters))
        for name in names:
            if name not in stored_names:
                raise InvalidInputError(
                    f"In 'filters', {quote_text(name)} is not a column. "
                    f"{suggest_name(name, self.names)}"
                )
        filters = [(stored_names[name], operator, value) for name, operator, value in filters]
        task, counts = partial(count_selected_rows, filters, self.csv_layout), Counter[int]()
        for _, (part_start, count) in self._run_tasks(self._create_reader(names), self.parts, task):
            counts[part_start] += count
        parts, start = [], 0
        for part in self.parts:
            if counts[part.start]:
                parts.append(part._replace(start=start))
                start += counts[part.start]
        update = {"parts": parts, "row_filters": filters, "selected_row_count": start}
        return self._metadata.model_copy(update=update)

    def sample(self, n: int, seed: int, columns: Sequence[str] | None = None) -> Table:
        rows = self.list_sample_indices(n, seed)
        reader = self._create_reader(columns)
        parts = [self.parts[index] for index in np.unique(self._find_part_indices(rows))]
        results = self._run_tasks(reader, parts, partial(_take_rows, rows))
        sample = SampleBuffer(seed, (frame for _, frame in results))
        return self._concatenate_frames(reader, sample.frames)

    def list_sample_indices(self, n: int, seed: int) -> Integers:
        """Return the indices of the rows that `sample` returns."""
        return self._sample_row_indices(n, MAX_SAMPLED_BYTES, seed)

    def sample_and_aggregate(
        self,
        n: int,
        seed: int,
        columns: Sequence[str],
        function: Callable[[Block], BlockResultT],
        progress: Callable[[float], None],
    ) -> tuple[Table, BlockResultT]:
        # Every block is read anyway, so the sample has no limit in bytes.
        rows = self._sample_row_indices(n, self.n_bytes, seed)
        reader, sample = self._create_reader(columns), SampleBuffer(seed)
        task = partial(_take_and_apply, rows, partial(reader.apply_function, function))
        total: Any = None
        for end_row, (frame, outcome) in self._run_tasks(reader, self.parts, task):
            sample.append(frame)
            total = sum_results([total, outcome])
            progress(end_row / self.n_rows)
        return self._concatenate_frames(reader, sample.frames, is_block=True), total

    def map(
        self,
        function: Callable[[Block], BlockResultT],
        columns: Sequence[str] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Iterator[BlockResultT]:
        reader = self._create_reader(columns)
        task = partial(reader.apply_function, function)
        for end_row, outcome in self._run_tasks(reader, self.parts, task):
            if progress:
                progress(end_row / self.n_rows)
            yield outcome

    def measure_bytes(self, max_bytes: int) -> int:
        """Return the decoded size, or stop at a lower bound on it that exceeds `max_bytes`."""
        types = zip(self.names, self.schema.types, strict=True)
        names = [name for name, arrow_type in types if not has_fixed_size(arrow_type)]
        if self.csv_layout or not names or self.n_bytes > max_bytes:
            return self.n_bytes
        reader, byte_count = (
            self._create_reader(names),
            8 * self.n_rows * (len(self.names) - len(names)),
        )
        for block in (block for part in self.parts for block in reader.iter_blocks(part)):
            if (byte_count := byte_count + count_decoded_bytes(block.frame)) > max_bytes:
                break
        return byte_count

    def read_table(self) -> Table:
        """Read all rows into memory."""
        reader = self._create_reader(None)
        results = self._run_tasks(reader, self.parts, partial(_take_rows, None))
        frame = pa.concat_tables(frame for _, frame in results)
        table = self._concatenate_frames(reader, [frame])
        if layout := self.csv_layout:
            parser = NumberParser.from_columns(frame.columns, layout.decimal, layout.delimiter)
            table.read_original_cells = lambda index: cast_if_lossless(frame.column(index), parser)
        return table

    def head(self, columns: Sequence[str] | None = None) -> Table:
        """Return at most `HEAD_ROWS` rows of the first block."""
        reader = self._create_reader(columns)
        return reader.build_table(next(reader.iter_blocks(self.parts[0])).frame[:HEAD_ROWS])

    def iter_arrow_tables(self) -> Iterator[Any]:
        """Yield each block with its stored types, read in this process."""
        reader = self._create_reader(None)
        return (block.frame for part in self.parts for block in reader.iter_blocks(part))

    def _concatenate_frames(
        self, reader: BlockReader, frames: Iterable[Any], is_block: bool = False
    ) -> Table:
        """With `is_block`, the rows are few enough to convert in one call, with an extra copy."""
        table = reader.build_table(pa.concat_tables(frames), is_block)
        table.numbers = np.ascontiguousarray(table.numbers) if is_block else table.numbers
        table.warnings += self.warnings
        return table

    def _sample_row_indices(self, n: int, max_bytes: int, seed: int) -> Integers:
        """Return at most `n` sorted row indices.

        A source larger than `max_bytes` gets a two-stage sample: evenly spaced positions select
        parts, and each position contributes an equal number of random rows from its part.
        """
        n, rng = min(n, self.n_rows), np.random.default_rng(seed)
        fraction = max(max_bytes / self.n_bytes, 2 * n / self.n_rows)
        if fraction >= 1:
            return np.sort(rng.choice(self.n_rows, n, replace=False, shuffle=False))
        n_positions = min(n, math.ceil(fraction * sum(part.n_blocks for part in self.parts)))
        positions = (rng.random() + np.arange(n) * n_positions // n) * self.n_rows / n_positions
        part_indices, counts = np.unique(self._find_part_indices(positions), return_counts=True)
        samples = []
        for index, count in zip(part_indices, counts, strict=True):
            start, row_count = self.parts[index].start, self._row_counts[index]
            samples.append(start + rng.choice(row_count, min(count, row_count), False))
        return np.sort(np.concatenate(samples))

    def _find_part_indices(self, rows: np.ndarray) -> Integers:
        return np.searchsorted([part.start for part in self.parts], rows, side="right") - 1

    def _resolve_names(self, requested: list[str] | None) -> list[str]:
        names = list(map(normalize_text, self.schema.names))
        stored_count = sum(field.metadata != PARTITION_FIELD_METADATA for field in self.schema)
        is_headerless = self.csv_layout and not self.csv_layout.header_rows
        if is_headerless and (not requested or len(requested) == stored_count):
            stored_names = requested or make_numbered_names("x", stored_count, start=0)
            return [*map(normalize_text, stored_names), *names[stored_count:]]
        if requested is not None and sorted(map(normalize_text, requested)) != sorted(names):
            raise InvalidInputError(
                "'columns' is for CSV files without a header, and needs one name per column."
            )
        return names

    def _create_reader(self, columns: Sequence[str] | None) -> BlockReader:
        names = self.names if columns is None else list(columns)
        fields = dict(zip(self.names, self.schema, strict=True))
        schema = pa.schema([fields[name] for name in names], self.schema.metadata)
        has_index = columns is None or self._index_column in names
        index_column = self._index_column if has_index else None
        reader = BlockReader(
            schema, names, self.csv_layout, index_column, self.limits, self.repeated_names
        )
        if not (filters := self._metadata.row_filters):
            return reader
        filter_fields = [self.schema.field(name) for name in {item[0]: None for item in filters}]
        return FilteredReader(**vars(reader), filters=filters, filter_fields=filter_fields)


def _take_and_apply(rows: Integers, function: Callable[[RawBlock], Any], block: RawBlock) -> Any:
    return _take_rows(rows, block), function(block)


def _take_rows(rows: Integers | None, block: RawBlock) -> Any:
    """Select the source's `rows` that are in `block`. None selects all."""
    if rows is None:
        return block.frame
    start, end = np.searchsorted(rows, [block.start, block.start + len(block.frame)])
    return block.frame.take(rows[start:end] - block.start)
