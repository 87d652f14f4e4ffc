"""The stages that assign a role to each column. docs/columns.md describes the rules."""

import numpy as np

from methods.preprocessing.categories import has_distinct_texts
from methods.preprocessing.cells import (
    UnusableColumnError,
    check_is_numeric,
    check_numbers_stored_as_text,
)
from methods.preprocessing.column_names import expand_patterns, find_column, get_unambiguous_name
from methods.preprocessing.column_selection import ColumnSelection
from methods.preprocessing.default_categories import select_default_categories
from methods.preprocessing.ordinal_encoding import (
    build_scale,
    find_responses,
    format_levels_hint,
    infer_scales,
)
from methods.preprocessing.questionnaire import (
    find_off_scale_columns,
    has_ordinal_block,
    sample_item_rows,
)
from methods.preprocessing.role_rules import MIN_ROWS, find_non_features
from methods.preprocessing.row_labels import find_label_column
from methods.preprocessing.table import Table
from methods.preprocessing.words import is_free_text
from schemas.base import Notice
from schemas.errors import InvalidInputError, format_list_option, quote_names, quote_text

EXCLUDED_REASON = "'exclude' names it."
NOT_REQUESTED_REASON = "The request names other columns as the features."
_DISTINCT_TEXTS_REASON = "It has a different text in nearly every row."
_FREE_TEXT_REASON = "It contains free text, and 'text' does not name it."
MOSTLY_MISSING_REASON = "Most of its values are missing."
_HEURISTIC_ROLES = {
    "row_label",
    "identifier",
    "time",
    "postal_code",
    "class",
    "paradata",
    "off_scale",
}
_DECLARED_ROLE_REASONS = {
    "identifier": "The file marks it as row labels.",
    "time": "The file marks it as a date or a time.",
    "note": "It has no name, and contains row labels or notes.",
    "nested": "It contains objects, or lists that are not vectors.",
}


def assign_roles(selection: ColumnSelection) -> None:
    """Run the stages in order. Each excludes some candidates, or sets how one is encoded."""
    _apply_request(selection)
    _exclude_declared_and_empty(selection)
    _apply_role_rules(selection)
    _find_ordinal_columns(selection)
    _classify_text_columns(selection)
    select_default_categories(selection)
    _exclude_mostly_missing_columns(selection)
    _detect_missing_codes(selection)
    _exclude_off_scale_columns(selection)
    _check_remaining_features(selection)
    selection.warnings += selection.missing.list_detection_warnings(selection.feature_indices)


def format_exclude_remedy(table: Table, columns: list[str]) -> str:
    names = [get_unambiguous_name(table, name) for name in columns]
    noun = "columns" if len(columns) > 1 else "column"
    return f"leave the {noun} out with exclude={format_list_option(names)}"


def _apply_request(selection: ColumnSelection) -> None:
    """Assign the roles that `weights`, `index`, `exclude`, `describe` and `features` specify."""
    table, options, requested = selection.table, selection.options, selection.requested
    if options.weights is not None:
        weights_index = find_column(table, options.weights, "weights")
        selection.exclude([weights_index], "weights", "'weights' names it.")
    label_index = find_label_column(table, {*selection.explicit, *selection.excluded})
    selection.label_index = label_index
    if label_index is not None and label_index not in selection.explicit:
        selection.exclude([label_index], "row_label", "It labels the rows.")
    selection.exclude(requested.exclude, "excluded", EXCLUDED_REASON)
    described = dict.fromkeys(requested.describe, "describe")
    for index, member in {**described, **selection.settings.reserved_columns}.items():
        if index not in (selection.candidates if options.features else selection.free_text):
            selection.exclude([index], "described", f"'{member}' names it.")
    not_requested = sorted(set(range(table.n_columns)).difference(selection.candidates))
    selection.exclude(not_requested, "excluded", NOT_REQUESTED_REASON)
    if ambiguous := sorted(selection.categorical.intersection(selection.free_text)):
        names = quote_names([selection.names[index] for index in ambiguous])
        raise InvalidInputError(f"Both 'text' and 'categorical' name {names}. Use one of them.")


def _exclude_declared_and_empty(selection: ColumnSelection) -> None:
    table = selection.table
    for index in selection.drop_explicit(table.metadata):
        if role := table.metadata[index].declared_role:
            selection.exclude([index], role, _DECLARED_ROLE_REASONS[role])
    empty_indices = _find_empty_columns(table, selection.feature_indices)
    selection.exclude(selection.drop_explicit(empty_indices), "empty", "It has no values.")


def _find_empty_columns(table: Table, indices: list[int]) -> list[int]:
    """Return the all-NaN columns, unless the table is a triangular matrix without a diagonal."""
    non_numeric = {*table.text_columns, *table.vector_columns}
    indices = [index for index in indices if index not in non_numeric]
    starts_with_nan = np.isnan(table.numbers[0])
    empty = [i for i in indices if starts_with_nan[i] and np.isnan(table.numbers[:, i]).all()]
    is_square = empty and len(indices) == table.n_rows
    if is_square and np.isnan(table.numbers[range(len(indices)), indices]).all():
        return []
    return [index for index in empty if table.get_metadata(index).parse_error is None]


def _apply_role_rules(selection: ColumnSelection) -> None:
    """Exclude numeric ids, times and classes. The first id labels the rows if nothing else does."""
    if not selection.uses_heuristics:
        return
    roles = find_non_features(selection.table, selection.drop_explicit(selection.numeric_indices))
    selection.excluded |= roles
    identifiers = [index for index, column in roles.items() if column.role == "identifier"]
    if identifiers and selection.label_index is None and selection.table.index is None:
        selection.label_index = index = min(identifiers)
        selection.excluded[index] = roles[index].model_copy(update={"role": "row_label"})


def _find_ordinal_columns(selection: ColumnSelection) -> None:
    table, levels, missing = selection.table, selection.options.preprocess.levels, selection.missing
    encoded = {*selection.categorical, *selection.free_text}
    indices = [index for index in selection.feature_indices if index not in encoded]
    text_indices = set(table.text_columns)
    selection.responses = {
        index: find_responses(table, index, missing.get_codes(index))
        for index in indices
        if index in text_indices and table.metadata[index].declared_role is None
    }
    shared_levels = None if isinstance(levels, dict) else levels
    selection.scales = infer_scales(table, selection.responses, missing.codes, shared_levels)
    if isinstance(levels, dict):
        groups = expand_patterns(table, list(levels), "levels", selection.requested.reserved)
        for group, group_levels in zip(groups, levels.values(), strict=True):
            matched = set(group).intersection(indices)
            selection.scales |= dict.fromkeys(matched, build_scale(group_levels))
            selection.explicit |= matched


def _classify_text_columns(selection: ColumnSelection) -> None:
    """Make a text column categorical if the request names it, and otherwise exclude it."""
    for index in selection.feature_indices:
        is_classified = index in selection.scales or index in selection.categorical
        if is_classified or index in selection.free_text or index not in selection.table.metadata:
            continue
        try:
            _classify_column(selection, index)
        except UnusableColumnError as error:
            if not selection.settings.lenient:
                raise
            reason = str(error.add_remedies(format_exclude_remedy(selection.table, error.columns)))
            selection.exclude([index], "mixed", reason)
            name = quote_text(error.column)
            message = f"{name} was excluded, and would make a fit fail. {reason}"
            selection.warnings.append(Notice(code="mixed_column", message=message))
    if skipped_names := [
        selection.names[index]
        for index, column in sorted(selection.excluded.items())
        if column.reason == _DISTINCT_TEXTS_REASON
    ]:
        message = (
            f"{quote_names(skipped_names)}: a different text in nearly every row, so the pattern "
            "in 'features' skips it. Name free text in 'text'. To one-hot encode such a column, "
            "name it in 'categorical'."
        )
        selection.warnings.append(Notice(code="distinct_texts", message=message))


def _classify_column(selection: ColumnSelection, index: int) -> None:
    table, metadata = selection.table, selection.table.metadata[index]
    if not selection.is_text(index):
        if selection.settings.lenient and metadata.vectors is None:
            check_is_numeric(table, index, selection.missing.get_codes(index))
        return
    if metadata.parse_error is not None and index in selection.explicit:
        check_is_numeric(table, index, [])
    codes = selection.missing.get_codes(index)
    if warning := check_numbers_stored_as_text(table, index, codes, index in selection.explicit):
        selection.warnings.append(warning)
    if index not in selection.explicit:
        reason = "It contains text, and 'features' does not name it."
        is_free = is_free_text(table, index)
        selection.exclude([index], "text", _FREE_TEXT_REASON if is_free else reason)
    elif selection.settings.allows_distinct_texts or not has_distinct_texts(table, index, codes):
        selection.categorical.add(index)
    elif index in selection.requested.pattern_features:
        selection.exclude([index], "text", _DISTINCT_TEXTS_REASON)
    else:
        raise UnusableColumnError(
            "Column {column} has a different text in nearly every row, so its categories would "
            "not group any rows.",
            column=selection.names[index],
            remedy="If it is free text, name it in 'text'. To one-hot encode it anyway, up to "
            "'max_categories', name it in 'categorical'.",
        )


def _exclude_mostly_missing_columns(selection: ColumnSelection) -> None:
    """Exclude numeric columns for which most rows would be dropped, if they are few.

    A factor model keeps them, since it can use incomplete items with `missing=available`.
    """
    table, policy = selection.table, selection.options.preprocess.missing
    if policy not in ("auto", "drop") or selection.settings.only_items:
        return
    if not selection.uses_heuristics or table.n_rows < MIN_ROWS:
        return
    # Evenly spaced rows rule out complete columns cheaply.
    has_nan = np.isnan(table.numbers[:: max(1, table.n_rows // 100)]).any(axis=0)
    candidates = set(np.flatnonzero(has_nan).tolist()).intersection(selection.numeric_indices)
    indices = [
        index
        for index in selection.drop_explicit(sorted(candidates))
        if np.isnan(table.numbers[:, index]).mean() > 0.5
        # A request that lists the column's words in `missing_values` asks to use its numbers.
        and not (table.has_text(index) and selection.missing.get_codes(index))
    ]
    if 3 * len(indices) <= len(selection.feature_indices):
        selection.exclude(indices, "empty", MOSTLY_MISSING_REASON)


def _detect_missing_codes(selection: ColumnSelection) -> None:
    """Detect undeclared missing-value codes, and exclude the columns that have nothing else."""
    missing = selection.missing
    selection.warnings += missing.list_unmatched_warnings(selection.feature_indices)
    missing.detect_codes(
        selection.numeric_indices if selection.uses_heuristics else [],
        selection.scales,
        selection.responses,
        selection.settings.extra_codes,
    )
    coded = selection.drop_explicit(i for i in missing.detected if i not in selection.scales)
    empty = [index for index in coded if not missing.get_valid_values(index, slice(None)).size]
    selection.exclude(empty, "empty", "It contains only missing-value codes.")


def _exclude_off_scale_columns(selection: ColumnSelection) -> None:
    """Keep only a questionnaire's items: for factor models, or for any method if they are text."""
    if not selection.uses_heuristics or selection.options.features:
        return
    if selection.settings.models_categories:
        return
    if not (selection.settings.only_items or has_ordinal_block(selection.scales.values())):
        return
    if any(map(selection.table.has_text, selection.categorical - selection.explicit)):
        return  # Default categories outnumber the items.
    rows = sample_item_rows(selection.table.n_rows)
    values = {i: selection.missing.get_valid_values(i, rows) for i in selection.numeric_indices}
    off_scale = selection.drop_explicit(find_off_scale_columns(values, len(selection.scales)) or [])
    if off_scale:
        selection.exclude(off_scale, "off_scale", "It is not on the items' answer scale.")
        message = (
            f"{quote_names([selection.names[index] for index in off_scale])}: not on the items' "
            "answer scale, so excluded. To use such a column, list it in 'features'."
        )
        selection.warnings.append(Notice(code="off_scale_columns", message=message))


def _check_remaining_features(selection: ColumnSelection) -> None:
    """Raise if no feature remains. Warn if rules excluded numbers, items or most columns."""
    names, n_features = selection.names, len(selection.feature_indices)
    inferred_roles = {
        names[index]: column.role
        for index, column in sorted(selection.excluded.items())
        if column.role not in ("row_label", "weights", "described", "excluded")
    }
    unscored = {i: texts for i, texts in selection.responses.items() if names[i] in inferred_roles}
    hint = format_levels_hint(selection.table, unscored)
    examples = ", ".join(
        f"{quote_text(name)} ({role})" for name, role in [*inferred_roles.items()][:10]
    )
    remedy = f"{hint}Name a column in 'features' to use it; text is then one-hot encoded."
    if selection.settings.only_items:  # A factor model rejects one-hot columns.
        remedy = f"{hint}Name a numeric column in 'features' to use it; text needs 'levels'."
    if free_text_names := [
        get_unambiguous_name(selection.table, names[index])
        for index, column in sorted(selection.excluded.items())
        if column.reason == _FREE_TEXT_REASON
    ]:
        message = f"To fit on free text, set text={format_list_option(free_text_names)}."
        if not n_features:
            raise InvalidInputError(
                f"The table has no numeric column to fit on. Excluded: {examples}. {message} "
                f"{remedy}"
            )
        if selection.settings.lenient:
            selection.warnings.append(Notice(code="free_text_unused", message=message))
        remedy = f"{message} {remedy}"
    if not n_features:
        may_be_misparsed = not (selection.table.is_typed or hint)
        raise InvalidInputError(
            "The table has no numeric column to fit on. "
            + (f"Excluded: {examples}. " if inferred_roles else "")
            + "".join(warning.message + " " for warning in selection.warnings[:1])
            + remedy
            + (
                " If the columns were split incorrectly, set 'delimiter'."
                if may_be_misparsed
                else ""
            )
        )
    sentences = []
    if numeric_names := _list_excluded_numeric_names(selection):
        sentences.append(f"Numeric columns were excluded: {quote_names(numeric_names, 1000)}.")
    if (n_excluded := len(inferred_roles)) > n_features or hint:
        sentences.append(
            f"{n_excluded:,} of {n_excluded + n_features:,} columns were excluded, "
            f"such as {examples}. {remedy}"
        )
    elif numeric_names:
        sentences.append("See 'column_roles'. To use one, list it with the others in 'features'.")
    if sentences:
        selection.warnings.append(Notice(code="columns_left_out", message=" ".join(sentences)))


def _list_excluded_numeric_names(selection: ColumnSelection) -> list[str]:
    """Return the numeric columns that a heuristic excluded, and not the request or the file.

    The list is empty if all are `off_scale`, since `off_scale_columns` then names them.
    """
    table = selection.table
    if not selection.uses_heuristics or selection.options.features:
        return []
    requested = {*selection.requested.exclude, *selection.requested.describe}
    if table.index_column is not None and selection.label_index is not None:
        requested.add(selection.label_index)
    roles = {
        selection.names[index]: column.role
        for index, column in sorted(selection.excluded.items())
        if column.reason == MOSTLY_MISSING_REASON
        or (
            column.role in _HEURISTIC_ROLES
            and index not in requested
            and selection.names[index]
            and not (table.has_text(index) or table.get_metadata(index).declared_role)
        )
    }
    return [] if set(roles.values()) == {"off_scale"} else list(roles)
