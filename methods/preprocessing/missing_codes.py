"""Resolves each column's missing-value codes, such as 99 or "refused".

Codes come from the request, from the file's metadata, from the model's encoders, and from the
rules in `code_detection.py`. This is the only module that combines them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector
from methods.numerics.moments import compute_min_max
from methods.preprocessing.cells import Codes, find_text_cells, format_codes, get_numeric_codes
from methods.preprocessing.code_detection import (
    CodesByColumn,
    detect_numeric_codes,
    detect_off_scale_codes,
)
from methods.preprocessing.column_names import expand_patterns, find_columns
from methods.preprocessing.encoders import Encoder
from methods.preprocessing.ordinal_encoding import ResponseScale, find_nonresponses
from methods.preprocessing.placeholders import is_placeholder
from methods.preprocessing.table import MISSING_TOKENS, Table, casefold_text
from schemas.base import Notice
from schemas.errors import quote_names, quote_text
from schemas.requests import MissingCodes

_NUMERAL_PATTERN = re.compile(r"-?[0-9]{1,99}(\.[0-9]+)?")
# More occurrences of a value do not make it more likely to be detected as a code.
_MAX_CODE_OCCURRENCES = 100


class MissingCodeResolver:
    """The missing-value codes of a training table. `requested` is the option `missing_values`.

    Attributes
    ----------
    codes : dict of int to list
        By column index, the declared codes, followed by the detected ones.
    detected : dict of int to list
        The codes that `detect_codes` added.
    detection_disabled : set of int
        The columns for which the request turns detection off.
    """

    def __init__(
        self, table: Table, requested: MissingCodes | None, reserved: Collection[int]
    ) -> None:
        self._table, self._requested = table, requested
        self.codes = _resolve_declared_codes(table, requested, reserved)
        self.detected: CodesByColumn = {}
        self.detection_disabled = _find_columns_without_detection(table, requested)

    def get_codes(self, index: int) -> list[float | str]:
        return self.codes.get(index, [])

    def get_valid_values(self, index: int, rows: Integers | slice) -> Vector:
        """Return the finite numbers in `rows` of the column that are not codes."""
        values = self._table.numbers[rows, index]
        is_code = np.isin(values, get_numeric_codes(self.get_codes(index)))
        return values[np.isfinite(values) & ~is_code]

    def detect_codes(
        self,
        numeric_indices: list[int],
        scales: Mapping[int, ResponseScale],
        responses: Mapping[int, set[str]],
        extra_codes: Mapping[str, list[float | str]],
    ) -> None:
        """Add the undeclared codes of the numeric and ordinal columns, and `extra_codes`."""
        table, disabled = self._table, self.detection_disabled
        detected = self._detect_numeric_codes([i for i in numeric_indices if i not in disabled])
        for index in set(table.text_columns).intersection(numeric_indices) - disabled:
            texts = [cell.text for cell in find_text_cells(table, index, self.get_codes(index))]
            detected[index] = [*detected.get(index, []), *filter(is_placeholder, texts)]
        for index in (scales.keys() & responses.keys()) - disabled:
            detected[index] = [
                *find_nonresponses(responses[index], scales[index]),
                *detect_off_scale_codes(table.numbers[:, index], scales[index]),
            ]
        for name, codes in extra_codes.items():
            detected.setdefault(table.names_or_positions.index(name), []).extend(codes)
        for index, codes in detected.items():
            declared = self.get_codes(index)
            if undeclared := [code for code in codes if code not in declared]:
                self.detected[index] = undeclared
                self.codes[index] = list(dict.fromkeys([*declared, *undeclared]))

    def _detect_numeric_codes(self, indices: list[int]) -> CodesByColumn:
        """Detect with and without the declared values, which can hide or confirm another code."""
        numbers = self._table.numbers
        detected, masked = detect_numeric_codes(numbers, indices), None
        for index in self.codes.keys() & indices:
            is_declared = np.isin(numbers[:, index], get_numeric_codes(self.codes[index]))
            if is_declared.any():
                masked = numbers.copy() if masked is None else masked
                masked[is_declared, index] = np.nan
        if masked is not None:
            for index, codes in detect_numeric_codes(masked, indices).items():
                detected[index] = list(dict.fromkeys([*detected.get(index, []), *codes]))
        return detected

    def resolve_option(self, feature_indices: list[int]) -> MissingCodes:
        """Return a `missing_values` option that also lists the features' detected codes."""
        requested = self._requested or []
        if not (indices := [index for index in feature_indices if index in self.detected]):
            return requested
        option = dict(requested) if isinstance(requested, dict) else {}
        if requested and not option:  # A list applies to every feature.
            indices = feature_indices
        names = self._table.names_or_positions
        return option | {names[index]: self.codes[index] for index in indices}

    def list_detection_warnings(self, feature_indices: list[int]) -> list[Notice]:
        if not (indices := [index for index in feature_indices if index in self.detected]):
            return []
        all_names = self._table.names_or_positions
        names = quote_names([all_names[index] for index in sorted(indices)], max_count=5)
        codes = list(dict.fromkeys(code for index in indices for code in self.detected[index]))
        texts = [quote_text(c) if isinstance(c, str) else _format_code(c) for c in codes[:20]]
        message = f"In {names}, these were treated as missing values: {', '.join(texts)}."
        if get_numeric_codes(codes):
            message += (
                ' To keep the numbers as values, set missing_values=[], or {"column": []} for one '
                "column."
            )
        return [Notice(code="missing_values_found", message=message)]

    def list_unmatched_warnings(self, feature_indices: list[int]) -> list[Notice]:
        """Warn of requested codes that match no cell: probably a typo, such as `8;9` for `8,9`."""
        table, requested, indices = self._table, self._requested or [], feature_indices
        if isinstance(requested, dict):  # It may name a non-feature column, such as the weights.
            groups = expand_patterns(table, list(requested), "missing_values")
            indices = [index for group in groups for index in group]
            requested = [code for codes in requested.values() for code in codes]
        unmatched = [code for code in dict.fromkeys(requested) if code not in MISSING_TOKENS]
        for index in indices:
            if not unmatched:
                break
            unmatched = _find_absent_codes(table, index, unmatched)
        if not unmatched:
            return []
        message = (
            f"'missing_values' lists {quote_names(list(map(_format_code, unmatched)))}, which no "
            "feature contains. Write each code as it appears in the table, separated by commas."
        )
        return [Notice(code="missing_value_not_found", message=message)]


def resolve_feature_codes(
    table: Table, indices: list[int], encoders: Iterable[Encoder]
) -> list[Codes]:
    """Return the codes of each feature in `table`: its encoder's, the request's and the file's."""
    declared = _resolve_declared_codes(table, table.missing_values)
    feature_codes: list[Codes] = []
    for index, encoder in zip(indices, encoders, strict=True):
        codes = [*encoder.missing_codes, *declared.get(index, [])]
        if encoder.missing_range:
            (low, high), values = encoder.missing_range, table.numbers[:, index]
            codes += np.unique(values[(values >= low) & (values <= high)]).tolist()
        feature_codes.append(codes)
    return feature_codes


def resolve_non_feature_codes(
    table: Table, requested: MissingCodes | None, index: int
) -> list[float | str]:
    """Return the codes of a column such as the weights.

    A list or a pattern in `requested` applies only to features: 9 is a valid weight.
    """
    by_name = requested if isinstance(requested, dict) else None
    return _resolve_declared_codes(table, by_name, [index]).get(index, [])


def detect_unsampled_codes(
    table: Table,
    requested: MissingCodes | None,
    numeric_features: Mapping[int, str],
    X: Matrix,
    min_max: Matrix,
    count_occurrences: Callable[[Matrix], Matrix],
) -> dict[str, list[float | str]]:
    """Return, by feature, the extremes of a source that its sample lacks and that are codes.

    `table` is the sample, `X` is its feature matrix, and `numeric_features` names the numeric
    columns of `X`. `min_max`, of shape (2, n_outputs), is over all rows. `count_occurrences` counts
    such values in all rows. It costs a pass, so it is called only if a value could be a code.
    """
    table_names = table.names_or_positions
    disabled = {table_names[i] for i in _find_columns_without_detection(table, requested)}
    names = {j: name for j, name in numeric_features.items() if name not in disabled}
    candidates = np.where(min_max == compute_min_max(X), np.nan, min_max)

    def detect_codes(counts: Matrix) -> dict[str, list[float | str]]:
        is_filled = np.arange(_MAX_CODE_OCCURRENCES)[:, None, None] < counts
        extra_rows = np.where(is_filled, candidates, np.nan).reshape(-1, X.shape[1])
        detected = detect_numeric_codes(np.vstack([X, extra_rows]), list(names)).items()
        unsampled = {code for j, codes in detected for code in codes if code in candidates[:, j]}
        new_codes = {j: [code for code in codes if code in unsampled] for j, codes in detected}
        return {names[j]: codes for j, codes in new_codes.items() if codes}

    if not detect_codes(np.full(candidates.shape, np.inf)):
        return {}
    return detect_codes(count_occurrences(candidates))


def _find_columns_without_detection(table: Table, requested: MissingCodes | None) -> set[int]:
    """Return the indices of the columns for which an empty list turns code detection off."""
    if requested is not None and not requested:
        return set(range(table.n_columns))
    by_name = requested if isinstance(requested, dict) else {}
    names = [name for name, codes in by_name.items() if not codes]
    return set(find_columns(table, names, "missing_values"))


def _resolve_declared_codes(
    table: Table, requested: MissingCodes | None, reserved: Collection[int] = ()
) -> CodesByColumn:
    """Return the request's codes, whose patterns skip `reserved`, and those of the file."""
    codes: CodesByColumn = {}
    if isinstance(requested, dict):
        groups = expand_patterns(table, list(requested), "missing_values", reserved)
        pairs = zip(groups, requested.values(), strict=True)
        codes = {index: _add_numeric_forms(listed) for group, listed in pairs for index in group}
    elif requested:
        codes = dict.fromkeys(range(table.n_columns), _add_numeric_forms(requested))
    for index, column in table.metadata.items():
        if column.missing_codes:
            codes[index] = [*codes.get(index, []), *column.missing_codes]
    return codes


def _add_numeric_forms(codes: list[float | str]) -> list[float | str]:
    """Return `codes` and the value of each numeral among them, so that "9" also matches 9."""
    numerals = [c for c in codes if isinstance(c, str) and _NUMERAL_PATTERN.fullmatch(c)]
    return [*codes, *map(float, numerals)]


def _find_absent_codes(table: Table, index: int, codes: list[float | str]) -> list[float | str]:
    labels = set(table.get_labels(index)) if table.has_text(index) else ()
    texts = {casefold_text(str(label)) for label in labels}
    numbers = table.numbers[:, index]
    return [
        code
        for code in codes
        if texts.isdisjoint(format_codes([code]))
        and not np.isin(numbers, get_numeric_codes(_add_numeric_forms([code]))).any()
    ]


def _format_code(code: float | str) -> str:
    return code if isinstance(code, str) else f"{code:.15g}"
