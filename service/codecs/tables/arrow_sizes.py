"""Compute the decompressed size of Arrow IPC data, which pyarrow neither limits nor reports.

Field numbers refer to Message.fbs and File.fbs in the Arrow format specification.
"""

from collections.abc import Iterator
from struct import iter_unpack, unpack_from
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def read_declared_size(data: Any, is_file: bool) -> tuple[int, int]:
    """Return the row count and the decompressed buffer size that the messages declare."""
    n_rows = n_bytes = 0
    for message in _iter_file_messages(data) if is_file else pa.ipc.MessageReader.open_stream(data):
        if message.type not in ("record batch", "dictionary"):
            continue
        metadata = message.metadata.to_pybytes()
        batch = _find_child(metadata, _dereference(metadata, 0), 2)
        if message.type == "dictionary":
            batch = _find_child(metadata, batch, 1)
        elif length_offset := _find_field(metadata, batch, 0):
            n_rows += unpack_from("<Q", metadata, length_offset)[0]
        if not _find_field(metadata, batch, 3):
            n_bytes += len(message.body or b"")
            continue
        # A buffer starts with its decompressed length, or with -1 if it is not compressed.
        for offset, size in _iter_structs(metadata, batch, 2, "<qq", 16):
            n_bytes += max(size, unpack_from("<q", message.body, offset)[0]) if size > 0 else 0
    return n_rows, n_bytes


def count_text_bytes(cells: Any) -> int:
    """Return the size in bytes of the text in `cells`, with dictionaries and views expanded."""
    is_dictionary = pa.types.is_dictionary(cells.type)
    values = cells.dictionary if is_dictionary else cells
    if values.type in (pa.string_view(), pa.binary_view()) and len(values):
        # A view is four int32, of which the first is its length.
        views = np.frombuffer(values.buffers()[1], np.int32, 4 * len(values), 16 * values.offset)
        lengths = pa.array(views[::4], mask=values.is_null().to_numpy(zero_copy_only=False))
    elif values.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        lengths = pc.binary_length(values)
    else:
        return 0
    return pc.sum(lengths.take(cells.indices) if is_dictionary else lengths).as_py() or 0


def _iter_file_messages(data: Any) -> Iterator[Any]:
    end = len(data) - len(b"ARROW1") - 4
    footer = data[end - unpack_from("<i", data, end)[0] : end].to_pybytes()
    for field in (2, 3):
        for offset, _, _ in _iter_structs(footer, _dereference(footer, 0), field, "<qi4xq", 24):
            yield pa.ipc.read_message(data[offset:])


def _dereference(buffer: bytes, position: int) -> int:
    return position + unpack_from("<I", buffer, position)[0]


def _find_field(buffer: bytes, table: int, field_number: int) -> int:
    """Return the offset of field `field_number` of a FlatBuffers table, or 0 if it is absent."""
    vtable = table - unpack_from("<i", buffer, table)[0]
    if 4 + 2 * field_number >= unpack_from("<H", buffer, vtable)[0]:
        return 0
    offset = unpack_from("<H", buffer, vtable + 4 + 2 * field_number)[0]
    return offset and table + offset


def _find_child(buffer: bytes, table: int, field_number: int) -> int:
    return _dereference(buffer, _find_field(buffer, table, field_number))


def _iter_structs(
    buffer: bytes, table: int, field_number: int, struct_format: str, size: int
) -> Iterator[Any]:
    if _find_field(buffer, table, field_number):
        start = _find_child(buffer, table, field_number) + 4
        count = unpack_from("<I", buffer, start - 4)[0]
        yield from iter_unpack(struct_format, buffer[start : start + size * count])
