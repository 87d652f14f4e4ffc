"""Heuristics that detect numeric columns which are not features. docs/columns.md lists them."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from methods.numerics.arrays import Vector
from methods.preprocessing.questionnaire import MAX_SCALE_POINTS
from methods.preprocessing.row_labels import is_named_identifier
from methods.preprocessing.table import Table, casefold_text
from schemas.columns import ColumnRole

# Tokenizes a column name: "YearBuilt", "year_built" and "Year built" all have two tokens.
_TOKEN_PATTERN = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![^\W\d_A-Z])|\d+|#")

# A noun after a quantifier or a preposition only qualifies a quantity: `n_species`, `on_target`.
_QUANTITY_PATTERN = re.compile(
    r"^(n|nb|no|num|number|count|total|mean|avg|pct) |\b(per|by|of|on|off|in|to) "
)
# Three levels of evidence from a name. The weaker it is, the more `_is_named_id` needs from values.
_CODE_PATTERN = re.compile(
    r"^(participant|respondent|subject|caseno|idno|idnum|respid)$|code$|^(code|c[oó]digo)\b"
    r"|\biso (3 |3166 )?(n|num|numeric)\b"
)
_ID_PATTERN = re.compile(
    r"(#|\b(key|no|nr|seq|serial))$|^(index|obs|pid)$"
    r"|^(account|case|customer|invoice|patient|record|row|sample|serial)( num(ber)?)?$"
)
_AMBIGUOUS_ID_PATTERN = re.compile(r"([^a]id|no|nr|num|number)$|^(cod\b|seqn)")
_DATE_TOKENS = {"date", "datetime", "datum", "fecha", "timestamp"}
_TIME_NAMES = {"time", "timestamp", "ts", "time s", "time ms"}
_YEAR_TOKENS = {"year", "yr", "año", "ano", "anno", "année", "annee", "jahr", "yob"}
_DATE_PART_MAXIMA = {"month": 12, "day": 366, "hour": 24, "minute": 60}
_POSTAL_CODE_PATTERN = re.compile(
    r"(?<!per )(?<!by )\b((zip|postal|plz|\w*fips)( ?code| 5)?|(post|pin) ?code|c[oó]digo postal)$"
)
# After another noun, these name a nominal attribute and not the class: `payment_type`, `age_group`.
_ATTRIBUTE_SUFFIXES = {"class", "category", "group", "segment", "type"}
_CLASS_SUFFIXES = {"label", "labels", "target", "cluster", "outcome", "diagnosis", "species"}
_CLASS_SUFFIXES |= {"variety", "cultivar", "truth"} | _ATTRIBUTE_SUFFIXES
_CLASS_QUALIFIERS = {"true", "actual", "predicted", "target"}
_PARADATA_NAMES = {"status", "progress", "duration in seconds", "finished", "start date"}
_PARADATA_NAMES |= {"end date", "location latitude", "location longitude", "lastpage", "seed"}
_PARADATA_NAMES |= {"submitdate", "startlanguage", "q recaptcha score"}
_PARADATA_NAMES |= {"distribution channel", "user language"}
_RESPONDENT_NAMES = {"participant", "respondent", "subject"}

# With fewer rows, the content rules match measurements by chance.
MIN_ROWS = 10
MIN_PANEL_SUBJECTS = 6
MAX_CLASSES = 50
# With more distinct values, a column must also be distributed like labels and not like a count.
MAX_UNCHECKED_CLASSES = 8
# In a table of thousands of genes or pixels, non-feature columns are among the first or last.
MAX_EDGE_COLUMNS = 500
# Unix time from the year 2000 to 2040.
_UNIX_SECONDS_RANGE = 946_684_800, 2_208_988_800


@dataclass
class _ColumnProfile:
    table: Table
    index: int
    tokens: list[str]
    """The tokens of the column's name. Empty if the table has no names."""
    is_integer: bool
    low: float
    high: float
    """`is_integer`, `low` and `high` use the first rows, which rule out most columns cheaply."""
    table_names: set[str]
    """The `normalized_name` of the table's first columns."""

    def __post_init__(self) -> None:
        self.normalized_name = " ".join(self.tokens)

    @property
    def names_quantity(self) -> bool:
        return bool(_QUANTITY_PATTERN.search(self.normalized_name))

    @cached_property
    def values(self) -> Vector:
        numbers = self.table.numbers[:, self.index]
        return numbers[np.isfinite(numbers)].astype(float, copy=False)

    @cached_property
    def n_distinct(self) -> int:
        return len(np.unique(self.values))

    @property
    def is_increasing(self) -> bool:
        return bool((np.diff(self.values) > 0).all())

    @property
    def is_grouped(self) -> bool:
        """Whether values repeat, and only in adjacent rows."""
        n_runs = 1 + np.count_nonzero(np.diff(self.values))
        return bool(1 < n_runs == self.n_distinct < len(self.values))

    @property
    def has_smooth_histogram(self) -> bool:
        """Whether adjacent values have similar frequencies, as in a count but not in a code."""
        counts = np.unique(self.values, return_counts=True)[1]
        deviations = counts - counts.mean()
        is_correlated = deviations[1:] @ deviations[:-1] > deviations @ deviations / 2
        return bool(is_correlated and np.ptp(self.values) < 2 * len(counts))

    @property
    def is_serial(self) -> bool:
        """Whether the values are long numbers of similar magnitude, like serial numbers."""
        return self.low >= 100_000 and self.high < 2 * self.low

    def is_within(self, low: float, high: float) -> bool:
        if not low <= self.low <= self.high <= high:
            return False
        return bool(low <= self.values.min() and self.values.max() <= high)


def _is_named_id(column: _ColumnProfile) -> bool:
    """Detect an identifier by name. For an ambiguous name, the values must confirm it."""
    if is_named_identifier(column.table, column.index):
        return True
    name = column.normalized_name
    if not column.is_integer:
        return False
    if _CODE_PATTERN.search(name) and not column.names_quantity:
        is_indicator = column.n_distinct <= 2 and column.low <= 1
        return not is_indicator and (column.is_grouped or not column.has_smooth_histogram)
    is_id_name = bool(_ID_PATTERN.search(name))
    if not is_id_name and (column.names_quantity or not _AMBIGUOUS_ID_PATTERN.search(name)):
        return False
    n, is_first = len(column.values), column.index == 0
    is_narrow = column.high < 10 * column.low
    if is_narrow and column.low >= 10_000:
        # Unlike an amount, an invoice number has a common prefix, or repeats on each line.
        is_repeated = 2 * column.n_distinct < min(n, column.high - column.low)
        has_prefix = column.high < 1.1 * column.low or (is_first and column.low >= 100_000)
        if is_id_name or has_prefix or is_repeated or name.startswith("cod "):
            return True
    if column.n_distinct <= 0.9 * n:
        return column.n_distinct >= MIN_ROWS and column.is_grouped
    if is_id_name:
        return is_first or column.is_increasing or (is_narrow and n >= MIN_ROWS)
    return is_first and column.is_increasing and n >= MIN_ROWS


def _is_named_time(column: _ColumnProfile) -> bool:
    # A spreadsheet's day count, 20240131, or Unix time.
    if _DATE_TOKENS.intersection(column.tokens) and column.is_within(10_000, np.inf):
        return column.high < 2 * column.low or (column.is_integer and not column.names_quantity)
    if column.normalized_name in _TIME_NAMES and len(column.values) >= MIN_ROWS:
        return bool((np.diff(column.values) >= 0).all())  # A duration would not be monotonic.
    if column.normalized_name in _YEAR_TOKENS and column.is_within(50, 99):
        return column.is_integer  # A two-digit year. A duration or a year of study starts lower.
    if _YEAR_TOKENS.intersection(column.tokens) or column.normalized_name in _DATE_TOKENS:
        # In `hours_per_year`, the year is a unit. In `year_of_birth`, it is the subject.
        is_subject = column.tokens[0] in _YEAR_TOKENS
        low, high = (1500, 2100) if is_subject or column.is_increasing else (1700, 2040)
        fraction = np.mean((column.values >= low) & (column.values <= high))
        return bool(fraction > 0.75) and (is_subject or not column.names_quantity)
    maximum = _DATE_PART_MAXIMA.get(column.normalized_name)
    if maximum is None or "year" not in column.table_names:
        return False
    return column.is_integer and column.is_within(0, maximum)


def _is_postal_code(column: _ColumnProfile) -> bool:
    return column.is_integer and bool(_POSTAL_CODE_PATTERN.search(column.normalized_name))


def is_class_name(name: str) -> bool:
    """Return whether `name` denotes the class, like `true_class` and unlike `payment_type`."""
    tokens = _tokenize_name(name)
    return _has_class_suffix(tokens) and (
        tokens[-1] not in _ATTRIBUTE_SUFFIXES or _CLASS_QUALIFIERS.issuperset(tokens[:-1])
    )


def find_metadata_columns(table: Table, indices: list[int]) -> list[int]:
    """Return the text columns among `indices` that are named as ids or as a survey's paradata."""
    names = [" ".join(_tokenize_name(name)) for name in (table.names or [])[:MAX_EDGE_COLUMNS]]
    paradata = _PARADATA_NAMES if len(_PARADATA_NAMES.intersection(names)) > 3 else set()
    matches = {i for i, name in enumerate(names) if name in paradata or name in _RESPONDENT_NAMES}
    return [index for index in indices if index in matches or is_named_identifier(table, index)]


def _has_class_suffix(tokens: list[str]) -> bool:
    has_suffix = bool(tokens) and tokens[-1] in _CLASS_SUFFIXES
    return has_suffix and not _QUANTITY_PATTERN.search(" ".join(tokens))


def _is_named_class(column: _ColumnProfile) -> bool:
    if not (column.is_integer and _has_class_suffix(column.tokens)):
        return False
    values, counts = np.unique(column.values, return_counts=True)
    if len(values) > min(MAX_CLASSES, len(column.values) / 2):
        return False
    # Labels are numbered from 0 or 1. A count starts anywhere, and has rare values in its tail.
    is_enumeration = bool(values[0] <= 1 and counts.min() > 1)
    return len(values) <= MAX_UNCHECKED_CLASSES or is_enumeration or column.is_grouped


def _is_paradata(column: _ColumnProfile) -> bool:
    return (
        column.normalized_name in _PARADATA_NAMES and len(_PARADATA_NAMES & column.table_names) > 3
    )


def _is_timestamp(column: _ColumnProfile) -> bool:
    low, high = _UNIX_SECONDS_RANGE
    if any(column.is_within(low * unit, high * unit) for unit in (1.0, 1e3, 1e6, 1e9)):
        # Amounts of one or two billion are in that range too, but timestamps span only a few years.
        return bool(np.ptp(column.values) < column.low / 3) or column.is_increasing
    # 20240131, optionally followed by hours, minutes and seconds.
    for multiplier in (1, 10**2, 10**4, 10**6):
        if column.is_integer and column.is_within(1900_01_01 * multiplier, 2100_00_00 * multiplier):
            month, day = np.divmod(column.values // multiplier % 10_000, 100)
            return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())
    return False


def _is_year(column: _ColumnProfile) -> bool:
    return column.is_integer and column.is_within(1900, 2040) and "per" not in column.tokens


def _is_row_number(column: _ColumnProfile) -> bool:
    if not column.is_integer or column.high - column.low < MIN_ROWS - 1:
        return False
    if "rank" in column.tokens or "age" in column.tokens:  # Both are often consecutive integers.
        return False
    starts_at_one = column.index == 0 and column.low == 1 and column.high > MAX_SCALE_POINTS
    if starts_at_one and np.isin(np.diff(column.values), (0, 1)).all():
        return True  # In long format, a subject's number repeats on each of its rows.
    first_values = column.table.numbers[:100, column.index]
    if len(np.unique(first_values)) < len(first_values) or column.n_distinct < column.table.n_rows:
        return False
    n, value_range = column.table.n_rows, np.ptp(column.values) + 1
    if column.is_increasing and column.low in (0, 1) and value_range == n:
        return True
    if column.is_increasing and column.index == 0 and n >= 2 * MIN_ROWS:
        # A table is often sorted by a measurement. Ids are denser, and start near 1 or at a prefix.
        has_id_origin = not MIN_ROWS <= column.low < 1000
        if value_range == n or (has_id_origin and value_range <= 3 * n) or column.is_serial:
            return True
    # The expected number of tied pairs in a measurement. The probability of none is below exp(-10).
    return bool(n * (n - 1) / (2 * value_range) > 10)


def _is_panel_id(column: _ColumnProfile) -> bool:
    """Detect the subjects of a balanced panel: sorted first, each with the same number of years."""
    if column.index > 0 or "year" not in column.table_names or "age" in column.tokens:
        return False
    if not (column.is_integer and column.is_grouped and column.n_distinct >= MIN_PANEL_SUBJECTS):
        return False
    # The last subject may be truncated.
    return bool(np.ptp(np.unique(column.values, return_counts=True)[1][:-1]) == 0)


def _is_unnamed_id(column: _ColumnProfile) -> bool:
    if column.table.names or column.index > 0 or not column.is_integer:
        return False
    max_other_value = np.nan_to_num(np.abs(column.table.numbers[:100, 1:])).max(initial=0)
    is_long = np.median(column.values) >= max(100_000, 10 * max_other_value)
    return bool(is_long and column.n_distinct > 0.9 * len(column.values))


def _is_unnamed_class(column: _ColumnProfile) -> bool:
    table = column.table
    if table.names or not column.is_integer or column.index not in (0, table.n_columns - 1):
        return False
    if not column.is_grouped or column.n_distinct > min(MAX_CLASSES, table.n_rows / MIN_ROWS):
        return False
    # Response patterns are often sorted too, but their other columns have as few distinct values.
    return len(np.unique(table.numbers[:1000])) > 4 * column.n_distinct


Rules = list[tuple[Callable[[_ColumnProfile], bool], ColumnRole]]

_NAME_RULES: Rules = [
    (_is_postal_code, ColumnRole(role="postal_code", reason="It is named as a postal code.")),
    (_is_named_id, ColumnRole(role="identifier", reason="It is named as an id or a code.")),
    (_is_named_time, ColumnRole(role="time", reason="It is named as a date or a year.")),
    (
        _is_named_class,
        ColumnRole(role="class", reason="It is named as a class, and has few values."),
    ),
    (_is_paradata, ColumnRole(role="paradata", reason="It is metadata from a survey tool.")),
]
_CONTENT_RULES: Rules = [
    (_is_timestamp, ColumnRole(role="time", reason="Every value is a Unix time or a date.")),
    (_is_year, ColumnRole(role="time", reason="Every value is a year.")),
    (
        _is_row_number,
        ColumnRole(role="identifier", reason="Its values number the rows or subjects."),
    ),
    (_is_panel_id, ColumnRole(role="identifier", reason="It numbers the subjects of a panel.")),
    (
        _is_unnamed_id,
        ColumnRole(role="identifier", reason="It is first, with long, unique integers."),
    ),
    (
        _is_unnamed_class,
        ColumnRole(
            role="class", reason="It is first or last, and has a few values in sorted groups."
        ),
    ),
]


def find_non_features(table: Table, indices: list[int]) -> dict[int, ColumnRole]:
    """Return the role of each of the numeric columns `indices` that a rule excludes."""
    if len(indices) > 2 * MAX_EDGE_COLUMNS:
        indices = indices[:MAX_EDGE_COLUMNS] + indices[-MAX_EDGE_COLUMNS:]
    columns = _build_profiles(table, indices) if indices else []
    name_matches = _apply_rules(columns, _NAME_RULES)
    unmatched = [column for column in columns if column.index not in name_matches]
    content_matches = _apply_rules(unmatched, _CONTENT_RULES) if table.n_rows >= MIN_ROWS else {}
    counts = Counter(role.reason for role in content_matches.values())
    for column in unmatched:
        if (role := content_matches.get(column.index)) is None:
            continue
        # Several columns that match one rule are features, such as ranks or year-like prices.
        count = counts[role.reason]
        if 2 * count > len(unmatched):
            is_feature = count > 1 or table.n_columns == 1 or not column.is_increasing
        else:
            is_feature = count > 3 and role.role == "identifier" and not column.is_increasing
        if is_feature:
            del content_matches[column.index]
    return name_matches | content_matches


def _build_profiles(table: Table, indices: list[int]) -> list[_ColumnProfile]:
    first_rows = table.numbers[:1000, indices]
    integer_flags = [not (column > np.floor(column)).any() for column in first_rows.T]
    lows, highs = np.fmin.reduce(first_rows).tolist(), np.fmax.reduce(first_rows).tolist()
    names = table.names or [""] * table.n_columns
    table_names = {" ".join(_tokenize_name(name)) for name in names[:MAX_EDGE_COLUMNS]}
    return [
        _ColumnProfile(
            table, index, _tokenize_name(names[index]), is_integer, low, high, table_names
        )
        for index, is_integer, low, high in zip(indices, integer_flags, lows, highs, strict=True)
    ]


def _tokenize_name(name: str) -> list[str]:
    return list(map(casefold_text, _TOKEN_PATTERN.findall(name)))


def _apply_rules(columns: list[_ColumnProfile], rules: Rules) -> dict[int, ColumnRole]:
    """Return, by column index, the role of the first rule that matches."""
    roles = {}
    for column in columns:
        for matches_rule, role in rules:
            if matches_rule(column):
                roles[column.index] = role
                break
    return roles
