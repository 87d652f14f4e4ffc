"""Detects undeclared numeric missing-value codes (sentinels). docs/columns.md has the rule."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.moments import THREAD_CELLS

CodesByColumn = dict[int, list[float | str]]

# 99, 998, 9997, 999.9, 77, 888, and their negatives; -1 to -9; the minimum 16-bit integer.
_COMMON_CODE_PATTERN = re.compile(r"-?(9+[678]?|9+\.9+|66+|77+|88+)|-[1-9]|-32768")
_ONE_DIGIT_CODES = (7, 8, 9)
# The ratio of a code to the nearest valid value. Long-tailed counts often end at 66 or 96.
MIN_CODE_RATIO = 3
# For codes from 900. 999 is 2.8 times a bearing of 360, while the census's top-coded 99999, a valid
# value, is 2.4 times the next.
MIN_LARGE_CODE_RATIO = 2.5
# In a table that has such a code, this ratio and p-value suffice: 99 among heights that end at 70.
MIN_CORROBORATED_RATIO, MAX_CORROBORATED_P_VALUE = 1.2, 1e-3
# Among a few levels, such as the prices 9, 19 and 29, a code is this many steps beyond the last.
MIN_CODE_STEPS = 15
# The probability that the distance to a code arises by chance: over all columns, and in one column.
MAX_TABLE_P_VALUE, MAX_COLUMN_P_VALUE = 0.02, 1e-4
# Enough columns of a wider table to detect whether it uses one-digit codes.
_SAMPLE_COLUMNS = 500


@dataclass
class _Candidate:
    """Values at one end of a column that are separated from the other values."""

    column_index: int
    codes: list[float]
    n_skipped_values: int
    """The number of unused values between `codes` and the others, at the others' spacing."""
    log_p_value: float
    """The log probability of that separation, if density does not increase towards the end."""
    is_mode: bool
    """Whether one of `codes` is the column's most frequent value."""


def detect_numeric_codes(numbers: Matrix, indices: list[int]) -> CodesByColumn:
    """Return the undeclared codes in the columns `indices` of `numbers`."""
    if not indices:
        return {}
    ranges = _compute_min_max(numbers).T[indices].astype(float)
    # Any negative number may be a code if it is the minimum of three columns, as -200 is for some
    # sensors.
    minimum_counts = Counter(ranges[:, 0].tolist())
    shared_minima = {value for value, count in minimum_counts.items() if value < 0 and count > 2}
    extremes = [x for x in np.unique(ranges).tolist() if _is_possible_code(x, shared_minima)]
    stride = len(indices) // _SAMPLE_COLUMNS
    if stride > 1 and not detect_numeric_codes(numbers, indices[::stride]):
        extremes = [x for x in extremes if abs(x) > 9]  # Thousands of counts end at 7, 8 or 9.
    candidates_by_code = defaultdict(list)
    for i in np.flatnonzero(np.isin(ranges, extremes).any(axis=1)):
        column = numbers[:, indices[i]].astype(float)
        candidates, ranges[i] = _find_candidates(column, indices[i], shared_minima)
        for candidate in candidates:
            for code in candidate.codes:
                candidates_by_code[code].append(candidate)
    codes: CodesByColumn = defaultdict(list)
    for code, candidates in sorted(candidates_by_code.items(), reverse=True):
        # One column may skip a small number by chance, as stores 1, 2, 3, 4 and 7 do.
        is_uncorroborated = code in _ONE_DIGIT_CODES and len(candidates) == 1
        lacks_nine = is_uncorroborated and code < 9 and not any(9 in c for c in codes.values())
        if lacks_nine or (is_uncorroborated and candidates[0].is_mode):
            continue
        n_counterexamples = _count_counterexamples(numbers, indices, ranges, code)
        if confirmed := _confirm_candidates(candidates, n_counterexamples):
            # A column with the same range has the same scale, so new rows may have the code.
            coded_ranges = {(code, code), *map(tuple, ranges[np.isin(indices, confirmed)].tolist())}
            for index, bounds in zip(indices, ranges.tolist(), strict=True):
                if tuple(bounds) in coded_ranges:
                    codes[index].insert(0, code)
    if any(float(code) >= 99 for column_codes in codes.values() for code in column_codes):
        for i in np.flatnonzero(np.isin(ranges[:, 1], [x for x in extremes if x >= 97])):
            if indices[i] not in codes and (near_codes := _find_near_codes(numbers, indices[i])):
                codes[indices[i]] = near_codes
    return dict(codes)


def _find_near_codes(numbers: Matrix, index: int) -> list[float | str]:
    """Return the large codes of column `index`, given that other columns have such codes."""
    column = numbers[:, index].astype(float)
    candidates, _ = _find_candidates(column, index, set(), is_corroborated=True)
    threshold = math.log(MAX_CORROBORATED_P_VALUE)
    significant = [c for c in candidates if c.codes[0] > 9 and c.log_p_value < threshold]
    return [code for candidate in reversed(significant) for code in candidate.codes]


def detect_off_scale_codes(column: Vector, scale: Mapping[str, float]) -> list[float | str]:
    """Return the codes in an ordinal column that are outside `scale`, such as -99."""
    low, high = min(scale.values(), default=0), max(scale.values(), default=0)
    outside = np.unique(column[(column < low) | (column > high)]).tolist()
    return [value for value in outside if low < high and _is_possible_code(value, set())]


def _compute_min_max(numbers: Matrix) -> Matrix:
    def reduce_chunk(rows: slice) -> tuple[Vector, Vector]:
        return np.fmin.reduce(numbers[rows]), np.fmax.reduce(numbers[rows])

    chunks = iter_chunks(len(numbers), numbers.shape[1], THREAD_CELLS)
    minima, maxima = zip(*map_in_threads(reduce_chunk, chunks), strict=True)
    return np.array([np.fmin.reduce(minima), np.fmax.reduce(maxima)])


def _is_possible_code(value: float, shared_minima: set[float]) -> bool:
    if value in shared_minima or value in _ONE_DIGIT_CODES:
        return True
    return bool(_COMMON_CODE_PATTERN.fullmatch(f"{value:.7g}"))


def _find_candidates(
    column: Vector, column_index: int, shared_minima: set[float], is_corroborated: bool = False
) -> tuple[list[_Candidate], tuple[float, float]]:
    """Return the candidates at both ends of `column`, and the range of the remaining values."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    # A value that occurs once is an outlier.
    shared_minima = shared_minima.intersection(values[counts > 1].tolist())
    candidates = []
    for is_upper_end in (True, False):
        values, counts = values[::-1], counts[::-1]  # Ordered from that end inwards.
        n_codes = 1
        # Two values must remain: a column of only 0 and 99 is an indicator.
        while n_codes <= len(values) - 2 and _is_possible_code(values[n_codes - 1], shared_minima):
            codes, remaining = values[:n_codes], values[n_codes:]
            fraction = counts[:n_codes].sum() / counts.sum()
            n_codes += 1
            if _is_separated(codes, remaining, fraction, is_upper_end, is_corroborated):
                candidates.append(_build_candidate(column_index, codes, remaining, counts))
                values, counts, n_codes = remaining, counts[len(codes) :], 1
    return candidates, (values[0], values[-1]) if len(values) else (np.nan, np.nan)


def _build_candidate(
    column_index: int, codes: Vector, remaining: Vector, counts: Integers
) -> _Candidate:
    """Score `codes` by the least probable interval between values: -8 to -1 in -9, -8, -1, 0."""
    spacing = max(1, np.abs(np.diff(remaining[:10])).mean())
    n_skipped = np.maximum(np.ceil(np.abs(np.diff([*codes, remaining[0]])) / spacing) - 1, 0)
    n_codes = np.arange(1, len(codes) + 1)
    log_p_values = np.cumsum(counts[: len(codes)]) * np.log(n_codes / (n_codes + n_skipped))
    best = log_p_values.argmin()
    is_mode = bool(counts[: len(codes)].max() > counts[len(codes) :].max())
    return _Candidate(
        column_index, sorted(codes.tolist()), int(n_skipped[best]), log_p_values[best], is_mode
    )


def _is_separated(
    codes: Vector, remaining: Vector, fraction: float, is_upper_end: bool, is_corroborated: bool
) -> bool:
    """Both arrays are ordered from the end inwards, so `codes[-1]` is next to `remaining[0]`."""
    code, nearest = codes[-1], remaining[0]
    if abs(code) > 9:
        ratio = MIN_CODE_RATIO if abs(code) < 900 else MIN_LARGE_CODE_RATIO
        if not is_upper_end:
            return bool(code < ratio * min(nearest, 0))
        step = np.ptp(remaining) / (len(remaining) - 1)
        if len(remaining) <= 10 and code - nearest < MIN_CODE_STEPS * step:
            return False
        return bool(code > (MIN_CORROBORATED_RATIO if is_corroborated else ratio) * max(nearest, 0))
    if fraction > 1 / 3:
        return False
    if not is_upper_end:  # Below non-negative values, and not half of a scale centred on zero.
        return code < 0 <= nearest and abs(codes[0] + remaining[-1]) > 1
    is_rating_scale = remaining[-1] in (0, 1) and (np.diff(remaining) == -1).all()
    return bool(is_rating_scale and code > nearest + 1)


def _count_counterexamples(numbers: Matrix, indices: list[int], ranges: Matrix, code: float) -> int:
    """Count the columns in which `code`, or an adjacent number of its sign, is a valid value."""
    lows = np.maximum(ranges[:, 0], code - 1)
    highs = np.minimum(ranges[:, 1], min(code + 1, code / 2) if code < 0 else code + 1)
    overlapping = np.flatnonzero((lows <= highs) & (ranges[:, 0] < ranges[:, 1]))
    count = 0
    for chunk in iter_chunks(len(overlapping), len(numbers)):
        positions = overlapping[chunk]
        cells = numbers[:, np.take(indices, positions)]
        count += int(((cells >= lows[positions]) & (cells <= highs[positions])).any(axis=0).sum())
    return count


def _confirm_candidates(candidates: list[_Candidate], n_counterexamples: int) -> list[int]:
    """Return the indices of the columns in which the candidates' shared value is a code.

    In counts, pixels and nine-point scales, counterexamples outnumber the chance candidates.
    """
    threshold = math.log(MAX_COLUMN_P_VALUE)
    significant = [c.column_index for c in candidates if c.log_p_value < threshold]
    if candidates[0].codes[0] < 0 and n_counterexamples > 10 * len(candidates):
        return []  # Negative values are common in this table.
    if candidates[0].codes[0] in _ONE_DIGIT_CODES and n_counterexamples > len(candidates):
        return significant
    log_p_value = sum(candidate.log_p_value for candidate in candidates)
    if not significant and (
        n_counterexamples >= len(candidates) or log_p_value > math.log(MAX_TABLE_P_VALUE)
    ):
        return []
    return significant + [
        c.column_index for c in candidates if c.n_skipped_values > 1 or not n_counterexamples
    ]
