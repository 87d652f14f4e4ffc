"""Reading of one part as blocks, on a thread or on a Dask worker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import pyarrow as pa

from methods.preprocessing.source import Block, BlockResultT
from methods.preprocessing.table import Table
from schemas.errors import InvalidInputError, locate_errors
from schemas.limits import Limits
from service.codecs.tables.arrow import from_arrow
from service.codecs.tables.csv_layout import CsvLayout
from service.codecs.tables.text_vectors import parse_text_vectors
from service.datasets import delimited, parquet
from service.datasets.partitions import PARTITION_FIELD_METADATA
from service.datasets.parts import Part
from service.datasets.schema import LEVELS_KEY, conform_column


class RawBlock(NamedTuple):
    frame: Any
    """An Arrow table."""
    part: Part
    row_offset: int
    """The index of the block's first row in `part`."""

    @property
    def start(self) -> int:
        return self.part.start + self.row_offset


@dataclass
class BlockReader:
    schema: Any
    """The Arrow schema of the columns to read."""
    names: list[str] | None
    """The names of those columns in the resulting `Table`."""
    csv_layout: CsvLayout | None
    """The layout of any file of a CSV source: all have the same number format."""
    index_column: str | None
    limits: Limits
    repeated_names: list[str]

    def __post_init__(self) -> None:
        self.schema = pa.schema(map(_widen_dictionary_indices, self.schema), self.schema.metadata)

    @cached_property
    def _stored_names(self) -> list[str]:
        return [field.name for field in self.schema if field.metadata != PARTITION_FIELD_METADATA]

    @cached_property
    def _has_levels(self) -> bool:
        return any(LEVELS_KEY in (field.metadata or ()) for field in self.schema)

    def iter_blocks(self, part: Part) -> Iterator[RawBlock]:
        row_offset = 0
        damage_error = InvalidInputError(
            f"The file {part.file.quoted_name} is damaged, or has a value that overflows its "
            "column's type."
        )
        if part.layout:
            frames = delimited.iter_blocks(part, self.limits)
        else:
            frames = parquet.iter_blocks(part, self._stored_names)
        for frame in frames:
            try:
                frame.validate(full=True)
                frame = self._conform_frame(frame, part)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
                raise damage_error from error
            yield RawBlock(frame, part, row_offset)
            row_offset += len(frame)
        if row_offset != part.n_rows:
            raise damage_error

    def _conform_frame(self, frame: Any, part: Part) -> Any:
        is_stored = len(self._stored_names) == len(self.schema) and not self._has_levels
        if is_stored and frame.schema.equals(self.schema) and not part.layout:
            # Work per column would dominate the time of a wide table or a small file.
            return frame.replace_schema_metadata(self.schema.metadata)
        columns = [conform_column(frame, field, part.file) for field in self.schema]
        return pa.table(columns, schema=self.schema)

    def build_table(self, frame: Any, is_block: bool = False) -> Table:
        if self.csv_layout:
            table = delimited.build_table(frame, self.csv_layout)
        else:
            table = from_arrow(frame, self.limits, is_block)
        parse_text_vectors(table, self.limits)
        table.names, table.repeated_names = self.names, self.repeated_names
        table.index_column = self.index_column or table.index_column
        return table

    def apply_function(
        self, function: Callable[[Block], BlockResultT], raw: RawBlock
    ) -> BlockResultT:
        file, first_row = raw.part.file, raw.part.first_row + raw.row_offset
        with locate_errors(file.name, first_row):
            table = self.build_table(raw.frame, is_block=True)
            values = {field.name: getattr(table, field.name) for field in fields(table)}
            return function(Block(**values, file=file.name, first_row=first_row, start=raw.start))


def _widen_dictionary_indices(field: Any) -> Any:
    """Each row group has its own dictionary, and their union can overflow pandas' int8 indices."""
    if not pa.types.is_dictionary(field.type):
        return field
    return field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
