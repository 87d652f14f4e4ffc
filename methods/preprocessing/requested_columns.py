"""Expands a request's patterns and ranges, without matching columns that have another role."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from methods.preprocessing.column_names import expand_patterns, find_column, match_requested_names
from methods.preprocessing.table import Table
from schemas.errors import InvalidInputError, quote_names
from schemas.requests import TrainingOptions


@dataclass
class RequestedColumns:
    """Column indices by request member. A column that a member names exactly is always listed."""

    features: list[int]
    exclude: list[int]
    describe: list[int]
    reserved: set[int]
    """The columns of `index`, `weights`, `color_by` and `group`, which no pattern matches."""
    pattern_features: set[int]
    """The `features` that a pattern or range matches, and that the request does not name."""


def resolve_columns(
    table: Table, options: TrainingOptions, reserved_indices: Collection[int] = ()
) -> RequestedColumns:
    """Return the columns that `options` selects.

    `reserved_indices` are named by members outside `TrainingOptions`, such as `color_by`.
    Between `describe` and `features` or `exclude`, a column goes to the pattern that matches fewer
    columns, so that `*` means "all others" in any of them. `describe` loses a tie.
    """
    reserved = set(reserved_indices)
    for member, name in {"weights": options.weights, "index": table.index_column}.items():
        if name is not None:
            reserved.add(find_column(table, name, member))
    features = _count_matches(table, options.features, "features", reserved)
    exclude = _count_matches(table, options.exclude, "exclude", reserved)
    describe = _count_matches(table, options.describe, "describe", reserved)
    described = [
        index
        for index, count in describe.items()
        if count == 0 or count < min(features.get(index, math.inf), exclude.get(index, math.inf))
    ]
    described_indices = set(described)
    feature_indices, excluded_indices = (
        [index for index, count in counts.items() if count == 0 or index not in described_indices]
        for counts in (features, exclude)
    )
    if options.features and not feature_indices:
        raise InvalidInputError(
            f"Every column that 'features' matches with {quote_names(options.features)} has "
            "another role in the request. List the features by name."
        )
    names = table.names_or_positions if features else []
    pattern_features = {
        index
        for index in feature_indices
        if features[index] or names[index] in options._pattern_features
    }
    return RequestedColumns(
        feature_indices, excluded_indices, described, reserved, pattern_features
    )


def _count_matches(
    table: Table, items: list[str] | None, member: str, reserved: Collection[int]
) -> dict[int, float]:
    """Return, by column index, the size of its narrowest matching pattern; 0 for an exact name."""
    if not items:
        return {}
    exact_indices = match_requested_names(table, items, member)
    counts: dict[int, float] = defaultdict(lambda: math.inf)
    for group, exact in zip(
        expand_patterns(table, items, member, reserved), exact_indices, strict=True
    ):
        for index in group:
            counts[index] = min(counts[index], len(group) if exact is None else 0)
    return dict(counts)
