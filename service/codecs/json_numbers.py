"""Fast path for regular JSON tables, in cache-sized chunks: simdjson for rows, msgspec for records.

Any other input raises an exception, and the caller falls back to the general parser.
"""

import re
import struct
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, reduce
from operator import iadd
from typing import Any, NamedTuple

import msgspec
import numpy as np
import simdjson
from pydantic_core import from_json

from methods.numerics.arrays import Matrix
from service.messages import Buffer

CHUNK_BYTES = 2**18
# msgspec searches the keys linearly if their order differs between records.
MAX_RECORD_KEYS = 1024
# Bounds the key names that the cache of decoders retains.
MAX_RECORD_BYTES = 2**18

_OPENING = re.compile(rb"\s*(\[)\s*([\[{])")
_DATA = re.compile(rb'"data"\s*:' + _OPENING.pattern)
_LAST_CLOSING = {b"[": re.compile(rb"(?s:.*)\]\s*\]"), b"{": re.compile(rb"(?s:.*)\}\s*\]")}
_ROW_SEPARATOR = re.compile(rb"\]\s*(,)\s*\[")
_RECORD_SEPARATOR = re.compile(rb"\}\s*(,)\s*\{")
_FIRST_RECORD = re.compile(rb'\[\s*(\{(?:[^"{}\[]++|"(?:[^"\\]++|\\.)*+")*+\})')
_TEXT_TYPES = frozenset({str, bool})
# Sentinel for null during parsing. The fast path rejects genuine values this large.
_NULL_SENTINEL = b"9e99"

_thread_local = threading.local()


def find_data_span(body: Buffer) -> slice | None:
    """Return the probable byte range of the array of rows or records, or None."""
    if opening := _OPENING.match(body) or _DATA.search(body):
        closing = _LAST_CLOSING[bytes(opening[2])].match(body, opening.end())
        return closing and slice(opening.start(1), closing.end())
    return None


class Records(NamedTuple):
    """JSON records parsed by the fast path."""

    numbers: Matrix
    names: list[str]
    text_columns: dict[int, list[str | bool | None]]
    """The cells of each text column, such as an id, by column index."""
    read_original_cells: Callable[[int], list[Any]]


def parse_numeric_table(text: memoryview) -> Matrix | Records:
    """Parse `text` to a matrix (for rows) or to `Records` (for objects)."""
    if first_record := _FIRST_RECORD.match(text, 0, MAX_RECORD_BYTES):
        return _parse_records(text, from_json(first_record[1], cache_strings="keys"))
    numbers = bytearray()
    widths: set[int] = set()
    for chunk in _iter_chunks(text, _ROW_SEPARATOR):
        numbers += _parse_rows(chunk, widths)
    [width] = widths
    return _to_matrix(numbers, width)


def _parse_records(text: memoryview, first_record: dict[str, Any]) -> Records:
    """Parse records that all have the keys of `first_record`, with text in the same columns."""
    names, width = list(first_record), len(first_record)
    texts: dict[int, list[Any]] = {
        index: [] for index, cell in enumerate(first_record.values()) if type(cell) in _TEXT_TYPES
    }
    decode = _build_record_decoder(tuple(names), tuple(texts)).decode
    numbers = bytearray()
    for chunk in _iter_chunks(text, _RECORD_SEPARATOR):
        cells = flatten_rows(map(msgspec.structs.astuple, decode(chunk)))
        for index, column in texts.items():
            column += cells[index::width]
            cells[index::width] = [0.0] * (len(cells) // width)
        numbers += pack_floats(cells)
    matrix = _to_matrix(numbers, width)
    for index in texts:
        matrix[:, index] = np.nan

    def read_original_cells(index: int) -> list[Any]:
        nonlocal cells
        if index not in texts and len(cells) < matrix.size:  # Only the last chunk was retained.
            cells = flatten_rows(map(msgspec.structs.astuple, decode(text)))
        return texts.get(index) or cells[index::width]

    return Records(matrix, names, texts, read_original_cells)


@lru_cache(maxsize=32)  # Clients send few distinct record layouts.
def _build_record_decoder(
    names: tuple[str, ...], text_indices: tuple[int, ...]
) -> msgspec.json.Decoder[Any]:
    if not 0 < len(names) <= MAX_RECORD_KEYS:
        raise ValueError("A record has no keys, or more than MAX_RECORD_KEYS.")
    # A key need not be an identifier, so the fields are numbered and renamed.
    keys = {f"field{index}": name for index, name in enumerate(names)}
    fields = [
        (field, str | bool | None if index in text_indices else int | float | None)
        for index, field in enumerate(keys)
    ]
    record: Any = msgspec.defstruct(
        "Record", fields, rename=keys, forbid_unknown_fields=True, gc=False
    )
    return msgspec.json.Decoder(list[record])


def flatten_rows(rows: Iterable[Iterable[Any]]) -> list[Any]:
    """Concatenate `rows`, several times as fast as `itertools.chain`."""
    return reduce(iadd, rows, [])


def pack_floats(cells: list[Any]) -> bytes:
    """Return numbers as float64, with NaN for None. `struct` is twice as fast as numpy."""
    try:
        return struct.Struct(f"{len(cells)}d").pack(*cells)
    except struct.error:
        return np.array(cells, float).tobytes()


def has_large_magnitude(numbers: np.ndarray) -> bool:
    """Return whether a magnitude is 2**53 or more, where float64 rounds integers."""
    if np.vdot(numbers, numbers) < 2.0**106:  # This bounds every value, unless one is NaN.
        return False
    return bool(max(-np.fmin.reduce(numbers, None), np.fmax.reduce(numbers, None)) >= 2**53)


def _to_matrix(numbers: bytearray, width: int) -> Matrix:
    cells = np.frombuffer(numbers)
    if has_large_magnitude(cells):
        raise ValueError("A magnitude of 2**53 or more may be an id, which must stay exact.")
    return cells.reshape(-1, width)


def count_byte(text: Buffer, character: bytes) -> int:
    codes, code = np.frombuffer(text, np.uint8), ord(character)
    starts = range(0, len(codes), CHUNK_BYTES)
    return sum(
        int(np.count_nonzero(codes[start : start + CHUNK_BYTES] == code)) for start in starts
    )


def _iter_chunks(text: memoryview, separator_pattern: re.Pattern[bytes]) -> Iterator[bytes]:
    """Split the JSON array `text` into shorter arrays."""
    start = 1
    while separator := separator_pattern.search(text, start + CHUNK_BYTES):
        yield b"".join([b"[", text[start : separator.start(1)], b"]"])
        start = separator.end(1)
    yield b"".join([b"[", text[start:]])


def _parse_rows(chunk: bytes, widths: set[int]) -> memoryview:
    """Return the numbers in `chunk`, and add the length of each row to `widths`."""
    rows, numbers = _parse_numbers(chunk)
    # `_parse_numbers` flattens any nesting, so validate the shape separately.
    widths.update(map(len, rows))  # type: ignore[arg-type]
    # `replace` searches with memchr, which is many times as fast as `count`.
    if len(chunk) - len(chunk.replace(b"[", b"")) != len(rows) + 1:
        raise ValueError("A cell contains an array.")
    return numbers


def _parse_numbers(text: bytes) -> tuple[simdjson.Array, memoryview]:
    """Return the parsed array and its numbers, flattened, with NaN for null.

    Each thread reuses its parser, since allocating new buffers takes a third of the time.
    """
    if not hasattr(_thread_local, "parser"):
        _thread_local.parser = simdjson.Parser()
    # A parser retains buffers of several times the size of its largest input.
    parser = _thread_local.parser if len(text) <= 2 * CHUNK_BYTES else simdjson.Parser()
    n_nulls = count_byte(text, b"n") if b"n" in text else 0
    items: Any = parser.parse(text.replace(b"null", _NULL_SENTINEL) if n_nulls else text)
    numbers = np.frombuffer(items.as_buffer(of_type="d"))
    if n_nulls:
        if np.count_nonzero(null_mask := numbers == float(_NULL_SENTINEL)) != n_nulls:
            raise ValueError("The null count does not match the sentinel count.")
        numbers = np.where(null_mask, np.nan, numbers)
    return items, numbers.data
