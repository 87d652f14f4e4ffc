"""Streaming of a Parquet file in blocks. A part is a range of row groups."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from methods.preprocessing.column_names import number_repeated_names
from service.codecs.tables.arrow import open_parquet
from service.datasets.files import File
from service.datasets.parts import FileMetadata, Part, open_file
from service.datasets.sizes import count_decoded_bytes, has_fixed_size

BLOCK_BYTES = 2**25
"""The target decoded size of a block: large enough for a task's overhead to be negligible."""
MAX_BATCH_ROWS = 4096
"""The maximum number of rows of texts or lists that are decoded before their size is known."""
_READ_ERROR = "cannot be read as Parquet: it is damaged or truncated. Write it again"


def read_footer(file: File) -> FileMetadata:
    with open_file(file, _READ_ERROR) as handle:
        reader = open_parquet(handle)
        footer, schema = reader.metadata, reader.schema_arrow
    parts: list[Part] = []
    start = first_row = n_rows = n_bytes = 0
    for end in range(1, footer.num_row_groups + 1):
        group = footer.row_group(end - 1)
        n_rows += group.num_rows
        n_bytes += max(group.total_byte_size, 8 * group.num_rows * footer.num_columns)
        if n_rows and (2 * n_bytes > BLOCK_BYTES or end == footer.num_row_groups):
            n_blocks = max(1, round(n_bytes / BLOCK_BYTES))
            parts.append(Part(file, n_rows, n_bytes, n_blocks, (start, end), first_row))
            start, first_row, n_rows, n_bytes = end, first_row + n_rows, 0, 0
    return FileMetadata(schema, parts)


def iter_blocks(part: Part, names: list[str]) -> Iterator[Any]:
    """Yield each block as an Arrow table, with at least those of `names` that the file has."""
    groups, is_single_block = range(*part.row_group_range), part.n_blocks == 1
    # With a buffer, pyarrow streams a large row group instead of loading it.
    buffer_size = 0 if is_single_block else max(2**14, BLOCK_BYTES // max(1, len(names)))
    is_remote = part.file.location.startswith("s3://")  # Coalesced reads help only on S3.
    with open_file(part.file, _READ_ERROR) as handle:
        reader = open_parquet(
            handle,
            pre_buffer=is_remote and is_single_block,
            buffer_size=buffer_size,
            page_checksum_verification=True,
        )
        schema = reader.schema_arrow
        stored_names = schema.names
        unique_names = number_repeated_names(stored_names)
        # A column with a repeated name cannot be selected by name, so read all columns.
        selected = names if unique_names == stored_names else None
        block_rows = -(-part.n_rows // part.n_blocks)
        types = zip(stored_names, schema.types, strict=True)
        variable_names = {name for name, arrow_type in types if not has_fixed_size(arrow_type)}
        if variable_names.intersection(stored_names if selected is None else selected):
            frames = _iter_measured_blocks(reader, groups, selected, block_rows)
        elif is_single_block:
            frames = iter([reader.read_row_groups(groups, selected, use_threads=False)])
        else:
            frames = map(pa.table, reader.iter_batches(block_rows, groups, selected))
        for frame in frames:
            yield frame.rename_columns(unique_names) if selected is None else frame


def _iter_measured_blocks(
    reader: Any, groups: range, names: list[str] | None, max_rows: int
) -> Iterator[Any]:
    """Join small batches into blocks of `max_rows` rows, or fewer if they reach `BLOCK_BYTES`."""
    frames, row_count, byte_count, batch_rows = [], 0, 0, min(16, max_rows)
    for batch in reader.iter_batches(batch_rows, groups, names, use_threads=False):
        batch.validate()
        frames.append(frame := pa.Table.from_batches([batch]))
        batch_bytes = count_decoded_bytes(frame)
        row_count += len(frame)
        byte_count += max(batch_bytes, frame.get_total_buffer_size())  # It includes dictionaries.
        if row_count >= max_rows or byte_count >= BLOCK_BYTES:
            yield pa.concat_tables(frames)
            frames, row_count, byte_count = [], 0, 0
        quarter_block_rows = 1 + len(frame) * BLOCK_BYTES // max(1, 4 * batch_bytes)
        batch_rows = min(16 * batch_rows, quarter_block_rows, MAX_BATCH_ROWS)
        reader.reader.set_batch_size(min(batch_rows, max_rows - row_count))
    if frames:
        yield pa.concat_tables(frames)
