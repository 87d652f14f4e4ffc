"""Finds columns by name, glob pattern or range."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from methods.preprocessing.table import Table, casefold_text, normalize_text
from schemas.errors import InvalidInputError, quote_names, quote_text, suggest_name
from schemas.text import sanitize_text

FIRST_OCCURRENCE_SUFFIX = ".0"
"""In a request, `a.0` is the first of the columns `a`, `a.1`, ... that share a name in the file."""


def find_repeated_names(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(map(normalize_text, names)).items() if count > 1]


def number_repeated_names(names: Sequence[str]) -> list[str]:
    """Return unique names, as `pandas.read_csv` does: `a`, `a.1`, skipping existing names."""
    keys = list(map(normalize_text, names))
    existing, numbered = set(keys), list(names)
    if len(existing) == len(keys):
        return numbered
    last_numbers: dict[str, int] = {}
    for index, key in enumerate(keys):
        number = last_numbers.get(key, -1) + 1
        while number and f"{key}.{number}" in existing:
            number += 1
        last_numbers[key] = number
        if number:
            numbered[index] = f"{key}.{number}"
    return numbered


def get_unambiguous_name(table: Table, name: str) -> str:
    """Return the name by which a request selects the column `name` alone."""
    return name + FIRST_OCCURRENCE_SUFFIX if name in table.repeated_names else name


def match_names(requested: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the index in `names` of each requested name, or None.

    An exact match takes precedence over a case-insensitive one.
    """
    index_by_name = dict(zip(names, range(len(names)), strict=True))
    indices = list(map(index_by_name.get, requested))
    if None not in indices:
        return indices
    unmatched_by_folded_name: dict[str, list[int]] = {}
    for index in sorted(set(range(len(names))).difference(indices)):
        unmatched_by_folded_name.setdefault(casefold_text(names[index]), []).append(index)
    for position, name in enumerate(requested):
        if indices[position] is None:
            matches = (
                [index_by_name[normalize_text(name)]]
                if normalize_text(name) in index_by_name
                else unmatched_by_folded_name.pop(casefold_text(name), [])
            )
            if len(matches) > 1:
                ambiguous = quote_names([names[index] for index in matches])
                raise InvalidInputError(
                    f"{quote_text(name)} could be any of the columns {ambiguous}. Rename them."
                )
            indices[position] = matches[0] if matches else None
    return indices


def match_requested_names(table: Table, requested: Sequence[str], member: str) -> list[int | None]:
    """Return `match_names` for the request member `member`. Reject a repeated name as ambiguous.

    It is unambiguous with `FIRST_OCCURRENCE_SUFFIX`, or if `requested` also has a numbered form.
    """
    names = table.names_or_positions
    indices = match_names(requested, names)
    if table.repeated_names:
        matched = [names[index] for index in indices if index is not None]
        numbered_stems = {name.rpartition(".")[0] for name in matched}
        for name in matched:
            if name in table.repeated_names and name not in numbered_stems:
                first, second = (quote_text(f"{name}.{number}", 300) for number in range(2))
                raise InvalidInputError(
                    f"'{member}' names {quote_text(name)}, and several columns have that name. "
                    f"Use {first} for the first, {second} for the second, and so on."
                )
    for position, name in enumerate(requested):
        if indices[position] is None and name.endswith(FIRST_OCCURRENCE_SUFFIX):
            [indices[position]] = match_names([name.removesuffix(FIRST_OCCURRENCE_SUFFIX)], names)
        if indices[position] is None and "…" in name:  # A long name, as a message quotes it.
            matches = _match_glob(name.replace("…", "*"), list(map(sanitize_text, names)))
            indices[position] = matches[0] if len(matches) == 1 else None
    return indices


def find_column(table: Table, name: str, member: str) -> int:
    """Return the index of the column `name`. `member` is the request member, for the error."""
    names = table.names_or_positions
    if (index := match_requested_names(table, [name], member)[0]) is None:
        raise InvalidInputError(
            f"'{member}' names {quote_text(name)}, which is not a column. "
            + suggest_name(name, names)
        )
    return index


def find_columns(
    table: Table, requested: Sequence[str] | None, member: str, reserved: Collection[int] = ()
) -> list[int]:
    """Return the distinct indices of the columns that `expand_patterns` matches."""
    groups = expand_patterns(table, requested or [], member, reserved)
    return list(dict.fromkeys(index for group in groups for index in group))


def expand_patterns(
    table: Table, requested: Sequence[str], member: str, reserved: Collection[int] = ()
) -> list[list[int]]:
    """Return the column indices that each item of `requested` matches.

    `q*` is a glob pattern and `q1:q9` is a range, unless a column has that exact name. Patterns and
    ranges skip the indices in `reserved`.
    """
    names = table.names_or_positions
    groups, exact_indices = [], set()
    for name, index in zip(requested, match_requested_names(table, requested, member), strict=True):
        if index in exact_indices or (index is None and match_names([name], names) != [None]):
            raise InvalidInputError(
                f"'{member}' names {quote_text(name)} twice. Name each column once."
            )
        if index is None:
            group = _match_glob(name, names) or _match_range(name, names)
            group = group or [find_column(table, name, member)]
            groups.append([i for i in group if i not in reserved])
        else:
            groups.append([index])
            exact_indices.add(index)
    return groups


def _match_glob(pattern: str, names: list[str]) -> list[int]:
    if "*" not in pattern:
        return []
    first, *middle, last = map(re.escape, casefold_text(pattern).split("*"))
    # Atomic groups never backtrack, so a pattern with many wildcards stays fast.
    middle_pattern = "".join(f"(?>.*?{part})" for part in middle)
    expression = re.compile(f"{first}{middle_pattern}.*{last}", re.DOTALL)
    return [index for index, name in enumerate(names) if expression.fullmatch(casefold_text(name))]


def _match_range(column_range: str, names: list[str]) -> list[int]:
    """Return the indices in the inclusive range `first:last`. Either name may contain a colon."""
    for colon in list(re.finditer(":", column_range))[:10]:
        first, last = match_names(
            [column_range[: colon.start()], column_range[colon.end() :]], names
        )
        if first is not None and last is not None:
            return list(range(min(first, last), max(first, last) + 1))
    return []


def check_first_row_is_data(table: Table, features: list[str]) -> None:
    """Raise if row 1 is a header of numeric names that the reader parsed as data."""
    try:
        numbers = {float(name.replace(",", ".")) for name in features}
    except ValueError:
        return
    if table.n_rows and numbers <= set(table.numbers[0].tolist()):
        raise InvalidInputError(
            f"Row 1 repeats the names of the model's features, {quote_names(features)}. "
            "Set 'header' to true if it has the column names, or to false if it is data."
        )
