"""The decoded size of Arrow data. A Parquet footer does not bound it for texts and lists."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.limits import Limits
from service.codecs.tables.arrow_lists import (
    get_storage_type,
    is_numeric_list_type,
    is_spark_vector_type,
)
from service.codecs.tables.arrow_sizes import count_text_bytes

MAX_SAMPLE_TEXT_BYTES = 2**26
_MAX_VECTOR_LENGTH = Limits().max_columns
"""A longer sparse vector is never converted to a dense one."""


def has_fixed_size(arrow_type: Any) -> bool:
    """Return whether a value takes about 8 bytes, as the estimate from a footer assumes."""
    return bool(pa.types.is_primitive(arrow_type) or pa.types.is_decimal(arrow_type))


def count_decoded_bytes(frame: Any) -> int:
    """Return the size of an Arrow table with dictionaries expanded, and vectors as float64."""
    return sum(_count_array_bytes(chunk) for cells in frame.columns for chunk in cells.chunks)


def _count_array_bytes(cells: Any) -> int:
    byte_count = 8 * len(cells)
    if is_numeric_list_type(cells.type):
        return byte_count + 8 * len(getattr(cells, "storage", cells).flatten())
    if is_spark_vector_type(cells.type) and pa.types.is_integer(cells.type["size"].type):
        lengths = pc.struct_field(cells, "size").fill_null(0).to_numpy()
        byte_count += 8 * int(lengths[(lengths > 0) & (lengths <= _MAX_VECTOR_LENGTH)].sum())
    if pa.types.is_dictionary(cells.type):
        return byte_count + count_text_bytes(cells)
    return byte_count if has_fixed_size(cells.type) else byte_count + cells.nbytes


class SampleBuffer:
    """Collects sampled rows, and subsamples them uniformly to `MAX_SAMPLE_TEXT_BYTES` of text.

    The caller's sample size accounts only for numbers and vectors.
    """

    def __init__(self, seed: int, frames: Iterable[Any] = ()) -> None:
        self.frames: list[Any] = []
        self._rng, self._fraction, self._text_bytes = np.random.default_rng([seed, 1]), 1.0, 0
        self._text_indices: list[int] = []
        for frame in frames:
            self.append(frame)

    def append(self, frame: Any) -> None:
        if not self.frames:
            types = enumerate(frame.schema.types)
            self._text_indices = [index for index, item in types if not _is_numeric(item)]
        if self._fraction < 1:
            frame = self._subsample(frame, self._fraction)
        if len(frame) or not self.frames:
            self.frames.append(frame)
            self._text_bytes += self._count_text_bytes(frame)
        while self._text_bytes > MAX_SAMPLE_TEXT_BYTES and sum(map(len, self.frames)) > 100:
            self._fraction *= 0.75
            self.frames = [self._subsample(frame, 0.75) for frame in self.frames]
            self._text_bytes = sum(map(self._count_text_bytes, self.frames))

    def _count_text_bytes(self, frame: Any) -> int:
        texts = frame.select(self._text_indices)
        return count_decoded_bytes(texts) - 8 * texts.num_rows * texts.num_columns

    def _subsample(self, frame: Any, fraction: float) -> Any:
        return frame.filter(self._rng.random(len(frame)) < fraction)


def _is_numeric(arrow_type: Any) -> bool:
    is_vector = is_numeric_list_type(arrow_type) or is_spark_vector_type(arrow_type)
    return is_vector or has_fixed_size(get_storage_type(arrow_type))
