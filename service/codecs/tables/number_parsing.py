"""Parsing of string columns as numbers, with either decimal mark and with thousands separators."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from methods.numerics.arrays import Mask, Vector
from methods.preprocessing.cells import has_many_text_cells
from methods.preprocessing.placeholders import is_placeholder
from methods.preprocessing.table import MISSING_TOKENS
from schemas.base import Notice
from schemas.errors import CellError, quote_text
from schemas.tables import Label
from service.codecs.tables.assembly import Column

StringArray = Any
"""An Arrow string array, chunked or not. An empty cell is null."""

MISSING_TOKEN_ARRAY = pa.array(sorted(MISSING_TOKENS))
# Enough cells to contain a decimal mark, and few enough to match patterns in a millisecond.
MAX_SAMPLE_CELLS = 5_000
# Prefixes of a column that are tested before the full column: a short one where a common case
# decides, and a long one to find a rare case.
SHORT_PREFIX_CELLS, LONG_PREFIX_CELLS = 100, 1000
# Statistical offices append status flags to a value: p is provisional, e is estimated.
_STATUS_FLAGS = r" [bcdefprsuz]{1,3}| n"
# Their symbols for a missing value, and Fortran's for a field overflow.
_MISSING_SYMBOL = rf":(?:{_STATUS_FLAGS}| @?[A-Za-z]{{1,3}})?|\.\.\.?|…|\*{{3,}}"
_PERCENT = "[ \u00a0\u202f]?%"
_OPPOSITE_MARK = {".": ",", ",": "."}
_THOUSANDS_SEPARATORS = " '’\u00a0\u202f\u2009"  # noqa: RUF001


def _build_number_pattern(decimal: str) -> str:
    separator = f"[{_OPPOSITE_MARK[decimal]}{_THOUSANDS_SEPARATORS}]"
    integer = rf"[0-9]+|[1-9][0-9]{{0,2}}({separator}[0-9]{{3}})+"
    if decimal == ".":
        integer += r"|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}"  # Indian digit grouping.
    return rf"[-+−]?(({integer})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?"


_NUMBER_PATTERNS = {
    decimal: f"^({_build_number_pattern(decimal)}|[-+]?(?i:inf|infinity))$" for decimal in ".,"
}
is_number = re.compile("|".join(_NUMBER_PATTERNS.values()), re.ASCII).fullmatch
match_suffixed_number = re.compile(
    f"(?P<number>{'|'.join(map(_build_number_pattern, '.,'))})({_PERCENT}|{_STATUS_FLAGS})",
    re.ASCII,
).fullmatch
is_missing_symbol = re.compile(_MISSING_SYMBOL).fullmatch


def is_missing(cell: str) -> bool:
    return cell in MISSING_TOKENS or bool(is_missing_symbol(cell))


@dataclass
class NumberParser:
    """Parses the columns of one file, and collects the warnings."""

    decimal: str | None
    """The decimal mark. If None, it is inferred for each column from all of its cells."""
    delimiter: str = ""
    warnings: list[Notice] = field(default_factory=list)

    @classmethod
    def from_columns(
        cls, columns: Sequence[StringArray], decimal: str | None, delimiter: str = ""
    ) -> "NumberParser":
        """If `decimal` is None, infer it from the first rows of `columns`."""
        if decimal or not columns:
            return cls(decimal, delimiter)
        row_count = max(1, MAX_SAMPLE_CELLS // len(columns))
        chunks = [chunk for cells in columns for chunk in _get_chunks(cells[:row_count])]
        sample = pc.utf8_trim_whitespace(pa.chunked_array(chunks, pa.string()).combine_chunks())
        return cls(_infer_decimal(_strip_suffix(sample, f"{_PERCENT}|{_STATUS_FLAGS}")), delimiter)

    def parse_column(self, cells: StringArray, has_typed_numbers: bool = False) -> Column:
        """`has_typed_numbers` is whether a worksheet stores other cells of it as numbers."""
        column = self._parse_unsuffixed(cells)
        if column.text_mask is None or not column.text_mask.any():
            return column
        return self._parse_suffixed(cells, column, has_typed_numbers)

    def _parse_unsuffixed(self, cells: StringArray) -> Column:
        numbers = text_mask = error = None
        if self.decimal or self.delimiter != ";":
            numbers = _cast_to_float(cells, self.decimal or ".")
            if numbers is None:
                numbers = _cast_to_float(_nullify_missing_tokens(cells), self.decimal or ".")
        if numbers is None or (
            not self.decimal and self._may_have_thousands_points(cells, numbers)
        ):
            decimal = self.decimal
            if not decimal:
                check_points = numbers is not None or self.delimiter == ";"
                decimal, error = self._infer_column_decimal(cells, check_points)
            numbers, text_mask = _parse_numbers(cells, decimal)
        if text_mask is None and _has_fractions(numbers[:SHORT_PREFIX_CELLS]):
            return Column(
                numbers, parse_error=error
            )  # Fractions are not labels, so release the strings.
        return Column(numbers, text_mask, lambda count: to_labels(cells[:count]), error)

    def _parse_suffixed(
        self, cells: StringArray, unsuffixed: Column, has_typed_numbers: bool
    ) -> Column:
        """Parse again if the text cells are percentages, flagged numbers or missing symbols."""
        assert unsuffixed.text_mask is not None
        texts = cells.take(np.flatnonzero(unsuffixed.text_mask)[:SHORT_PREFIX_CELLS]).to_pylist()
        texts = set(map(str.strip, texts))
        if not any(match_suffixed_number(text) or is_missing_symbol(text) for text in texts):
            return unsuffixed
        cells = pc.utf8_trim_whitespace(cells)
        missing_mask = _match_pattern(cells, f"^({_MISSING_SYMBOL})$")
        cells = pc.if_else(missing_mask, None, cells)
        # In a column with 41%, an unsuffixed 0.33 may mean 33% or 0.33%.
        has_unsuffixed = has_typed_numbers or np.nan_to_num(unsuffixed.numbers).any()
        flag_mask = _match_pattern(cells, f"[0-9]({_STATUS_FLAGS})$")
        suffix = _STATUS_FLAGS if has_unsuffixed or flag_mask.any() else _PERCENT
        column = self._parse_unsuffixed(_strip_suffix(cells, suffix))
        if _is_text(column, cells):
            if has_unsuffixed:
                return unsuffixed._replace(text_mask=unsuffixed.text_mask & ~missing_mask)
            return unsuffixed
        if flag_mask.any() and not self.warnings:
            example = quote_text(cells[int(flag_mask.argmax())].as_py())
            message = f"Letters after a number, as in {example}, were ignored as status flags."
            self.warnings.append(Notice(code="flags_ignored", message=message))
        return column._replace(read_labels=unsuffixed.read_labels)

    def _may_have_thousands_points(self, cells: StringArray, numbers: Vector) -> bool:
        """Detect 850 with 1.200: a writer that zero-pads decimals would have written 850.000."""
        if self.delimiter == "," or not _has_fractions(numbers[:LONG_PREFIX_CELLS]):
            return False
        patterns = r"^[1-9][0-9]{0,2}$", r"^[1-9][0-9]{0,2}\.[0-9]{2}0$"
        return all(_match_pattern(cells[:LONG_PREFIX_CELLS], pattern).any() for pattern in patterns)

    def _infer_column_decimal(
        self, cells: StringArray, check_points: bool
    ) -> tuple[str, CellError | None]:
        """Return the column's decimal mark, and the error to raise on use if it is ambiguous."""
        candidates = ",." if check_points else ","
        marks = [mark for mark in candidates if pc.any(pc.match_substring(cells, mark)).as_py()]
        if not marks:
            return ".", None
        cells, mark = pc.utf8_trim_whitespace(cells), marks[0]
        if decimal := _infer_decimal(cells):
            return decimal, None
        ambiguous_mask = _match_pattern(cells, rf"^[-+−]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$")
        if not ambiguous_mask.any():
            return ".", None
        # A writer that zero-pads decimals would pad integers too.
        is_padded = (ambiguous_mask & _match_pattern(cells, "0$")).any()
        # Only a semicolon delimiter implies a locale in which the point separates thousands.
        is_separator = self.delimiter == "," or (
            is_padded and (mark == "," or self.delimiter == ";")
        )
        if is_separator and _match_pattern(cells, "^[-+]?[0-9]{1,3}$").any():
            return _OPPOSITE_MARK[mark], None
        row = int(ambiguous_mask.argmax())
        return ".", CellError(
            "row {row}: in {cell} the {mark} may mark decimals or thousands.",
            row=row,
            remedy="Set 'decimal' to '.' or ','.",
            cell=quote_text(cells[row].as_py()),
            mark=quote_text(mark),
        )


def _is_text(column: Column, cells: StringArray) -> bool:
    """Return whether many `cells`, parsed as `column`, are neither numbers nor placeholders."""
    if column.text_mask is None:
        return False
    counts = pc.value_counts(cells.filter(column.text_mask)).to_pylist()
    text_count = sum(item["counts"] for item in counts if not is_placeholder(item["values"]))
    return has_many_text_cells(text_count, int(np.count_nonzero(~np.isnan(column.numbers))))


def to_labels(cells: StringArray) -> list[Label]:
    """Return integers if the conversion is lossless, which it is not for 007, else strings."""
    cells = pc.utf8_trim_whitespace(cells)
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(pa.int64())  # A failing cast of all cells is slow, so fail early.
        integers = cells.cast(pa.int64())
        if integers.cast(cells.type).equals(cells):
            cells = integers
    return cells.to_pylist()


def to_mask(booleans: Any) -> Mask:
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def _get_chunks(cells: StringArray) -> list[StringArray]:
    return cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]


def _has_fractions(numbers: Vector) -> bool:
    return bool((numbers > np.floor(numbers)).any())


def _strip_suffix(cells: StringArray, pattern: str) -> StringArray:
    return pc.replace_substring_regex(cells, f"([0-9])({pattern})$", r"\1")


def _match_pattern(cells: StringArray, pattern: str) -> Mask:
    return to_mask(pc.match_substring_regex(cells, pattern))


def _infer_decimal(cells: StringArray) -> str | None:
    """Return the decimal mark with which more cells parse as numbers, or None for a tie."""
    point_count, comma_count = (
        np.count_nonzero(_match_pattern(cells, _NUMBER_PATTERNS[decimal])) for decimal in ".,"
    )
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def _nullify_missing_tokens(cells: StringArray) -> StringArray:
    return pc.if_else(pc.is_in(cells, MISSING_TOKEN_ARRAY), pa.NA, cells)


def _parse_numbers(cells: StringArray, decimal: str) -> tuple[Vector, Mask | None]:
    """Return the numbers, and the mask of cells that are neither numbers nor missing."""
    cells = _nullify_missing_tokens(pc.utf8_trim_whitespace(cells))
    if (numbers := _cast_to_float(cells, decimal)) is not None:
        return numbers, None
    number_mask = _match_pattern(cells, _NUMBER_PATTERNS[decimal])
    numbers = np.full(len(cells), np.nan)
    if number_mask.any():
        separators = f"[{_OPPOSITE_MARK[decimal]}{_THOUSANDS_SEPARATORS}]"
        digits = pc.replace_substring_regex(cells.filter(number_mask), separators, "")
        digits = pc.replace_substring(pc.replace_substring(digits, "−", "-"), ",", ".")
        numbers[number_mask] = digits.cast(pa.float64()).to_numpy()
    return numbers, to_mask(cells.is_valid()) & ~number_mask


def _cast_to_float(cells: StringArray, decimal: str) -> Vector | None:
    """Return None unless every cell is null or a number without thousands separators."""
    if decimal == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    try:
        if len(cells) > LONG_PREFIX_CELLS:
            cells[:SHORT_PREFIX_CELLS].cast(pa.float64())  # A failing cast is slow, so fail early.
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
