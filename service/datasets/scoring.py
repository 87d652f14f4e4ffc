"""Batch scoring: a model's output for every row of a dataset, as one Parquet file per block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import parquet

from methods.pipeline.result import Result
from methods.preprocessing.table import Table
from schemas.base import Notice
from schemas.errors import format_scoped
from service.codecs.result_files import build_arrow_table
from service.codecs.results import get_column_names
from service.codecs.row_alignment import align_rows, get_kept_columns
from service.datasets.destination import DraftWriter
from service.messages import PredictionCounts

MODEL_ID_KEY = "latentia.model_id"
"""In the key-value metadata of each Parquet file."""


class ScoredBlock(NamedTuple):
    name: str
    size: int
    schema: Any
    counts: PredictionCounts
    warnings: list[Notice]


@dataclass
class Scorer:
    """Applies a model to one block, and writes the result as a Parquet file."""

    apply: Callable[[Table], tuple[Result, PredictionCounts]]
    keep: list[str] | None
    writer: DraftWriter
    label: str | None = None
    has_fixed_label: bool = False
    """Whether `label` is the index column of every block, so that all files have one schema."""

    def __call__(self, table: Table) -> ScoredBlock:
        kept_columns = get_kept_columns(table, self.keep) if self.keep else None
        result, counts = self.apply(table)
        if self.has_fixed_label:
            labels = get_kept_columns(table, [self.label]) if self.label is not None else {}
            result.index = next(iter(labels.values()), None)
        result = align_rows(result, table, kept_columns)
        frame = build_arrow_table(result, get_column_names(result))
        schema = pa.schema(map(_widen_indices, frame.schema), {MODEL_ID_KEY: result.model_id})
        name = f"{getattr(table, 'start', 0):012d}"
        size = self._write_file(name, frame, schema)
        return ScoredBlock(name, size, schema, counts, result.warnings)

    def unify_schemas(self, blocks: list[ScoredBlock]) -> None:
        """Rewrite the files whose types differ, as when a block's text output is all null."""
        schema = pa.unify_schemas([block.schema for block in blocks], promote_options="permissive")
        for index, block in enumerate(blocks):
            if block.schema != schema:
                data = self.writer.storage.get(self.writer.get_location(block.name))
                self.writer.check_token()
                frame = parquet.read_table(pa.BufferReader(data))
                blocks[index] = block._replace(size=self._write_file(block.name, frame, schema))

    def _write_file(self, name: str, frame: Any, schema: Any) -> int:
        """Return the size. Only dictionary encoding preserves a categorical's order of levels."""
        sink = pa.BufferOutputStream()
        categoricals = [field.name for field in schema if pa.types.is_dictionary(field.type)]
        parquet.write_table(frame.cast(schema), sink, use_dictionary=categoricals)
        data = sink.getvalue().to_pybytes()
        self.writer.write(name, data)
        return len(data)


def sum_counts(blocks: list[ScoredBlock]) -> PredictionCounts:
    return blocks[0].counts._replace(
        scored=sum(block.counts.scored for block in blocks),
        flagged=sum(block.counts.flagged for block in blocks),
        not_scored=sum(block.counts.not_scored for block in blocks),
    )


def merge_warnings(blocks: list[ScoredBlock], n_rows: int) -> list[Notice]:
    """Return the first warning of each code."""
    warnings = {notice.code: notice for block in reversed(blocks) for notice in block.warnings}
    if len(blocks) > 1:
        for code, notice in warnings.items():
            message = format_scoped(notice.message, ["at least one block of rows"])
            warnings[code] = Notice(code=code, message=message)
        if n_not_scored := sum_counts(blocks).not_scored:
            message = f"{n_not_scored:,} of {n_rows:,} rows are null: values are missing."
            warnings["rows_not_scored"] = Notice(code="rows_not_scored", message=message)
    return list(warnings.values())


def _widen_indices(field: Any) -> Any:
    """Use int32 dictionary indices: a reader merges the dictionaries of all blocks and files."""
    data_type = field.type
    if pa.types.is_dictionary(data_type):
        data_type = pa.dictionary(pa.int32(), data_type.value_type, data_type.ordered)
    elif pa.types.is_struct(data_type):
        data_type = pa.struct(map(_widen_indices, data_type))
    elif pa.types.is_list(data_type):
        data_type = pa.list_(_widen_indices(data_type.value_field))
    elif pa.types.is_large_list(data_type):
        data_type = pa.large_list(_widen_indices(data_type.value_field))
    return field.with_type(data_type)
