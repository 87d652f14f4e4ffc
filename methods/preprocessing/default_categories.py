"""The stage of column selection that makes categorical features without a request for them."""

import re
from collections import Counter

import numpy as np

from methods.preprocessing.cells import factorize_text, format_codes
from methods.preprocessing.column_selection import ColumnSelection
from methods.preprocessing.ordinal_encoding import find_response_block, format_levels_hint
from methods.preprocessing.questionnaire import has_ordinal_block
from methods.preprocessing.role_rules import find_metadata_columns, is_class_name
from methods.preprocessing.table import MISSING_TOKENS, casefold_text
from schemas.base import Notice
from schemas.columns import ColumnRole

MAX_DEFAULT_CATEGORIES = 30
"""Heuristic: a higher limit admits names and places, and a lower one loses occupations."""
MIN_RATING_POINTS = 4
"""Fewer shared responses are often nominal, such as "yes", "no" and "no service"."""
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d")
_CLASS_ROLE = ColumnRole(role="class", reason="It is named as a class, and has few values.")


def select_default_categories(selection: ColumnSelection) -> None:
    """Make nominal columns categorical, and text columns too if they are half of the table.

    With `models_categories`, any number of text columns is enough. It runs after text columns have
    been excluded. An empty `categorical` option disables it.
    """
    if not selection.uses_heuristics or selection.options.preprocess.categorical == []:
        return
    _select_nominal_columns(selection)
    if not selection.settings.uses_categories:
        return
    text_indices = [
        index
        for index, column in selection.excluded.items()
        if column.role == "text" and _has_few_categories(selection, index)
    ]
    class_indices = [index for index in text_indices if is_class_name(selection.names[index])]
    metadata_indices = find_metadata_columns(selection.table, text_indices) if text_indices else []
    indices = sorted(set(text_indices).difference(class_indices, metadata_indices))
    models_categories = selection.settings.models_categories
    if not indices or not (models_categories or _are_half_of_table(selection, indices)):
        return
    responses = {index: selection.responses.get(index, set()) for index in indices}
    block_responses, block_indices = find_response_block(responses)
    is_rating_table = len(block_responses) >= MIN_RATING_POINTS and 2 * len(block_indices) > len(
        indices
    )
    if is_rating_table and selection.settings.requires_ordered_ratings:
        return
    if len(block_responses) > 2 and not models_categories:
        hint = format_levels_hint(selection.table, responses)
        message = f"{hint}Without 'levels' they are unordered categories."
        selection.warnings.append(Notice(code="unordered_responses", message=message))
    selection.categorical.update(indices)
    selection.excluded |= dict.fromkeys(class_indices, _CLASS_ROLE)
    for index in indices:
        del selection.excluded[index]


def _select_nominal_columns(selection: ColumnSelection) -> None:
    """One-hot encode the codes that have nominal value labels, or exclude them."""
    indices = [
        index
        for index, metadata in selection.table.metadata.items()
        if metadata.is_nominal and index not in selection.excluded and index not in selection.scales
    ]
    class_indices = [index for index in indices if is_class_name(selection.names[index])]
    selection.excluded |= dict.fromkeys(selection.drop_explicit(class_indices), _CLASS_ROLE)
    if selection.settings.uses_categories:
        selection.categorical.update(indices)
    else:
        reason = "Its value labels are nominal, and the method takes no categories."
        selection.exclude(selection.drop_explicit(indices), "off_scale", reason)


def _has_few_categories(selection: ColumnSelection, index: int) -> bool:
    """Return whether most rows have a value, and the values are few, and not dates."""
    table = selection.table
    if table.metadata[index].parse_error is not None:
        return False
    # The first rows are enough to detect free text.
    if len(set(table.get_labels(index, 10 * MAX_DEFAULT_CATEGORIES))) > 2 * MAX_DEFAULT_CATEGORIES:
        return False
    cells, inverse = factorize_text(table, index)
    if len(cells) > 2 * MAX_DEFAULT_CATEGORIES:
        return False
    is_present = table.get_text_mask(index) | ~np.isnan(table.numbers[:, index])
    missing_texts = format_codes(selection.missing.get_codes(index)) | MISSING_TOKENS
    counts: Counter[str] = Counter()
    for cell, count in zip(cells, np.bincount(inverse, is_present), strict=True):
        if count and (text := casefold_text(cell)) not in missing_texts:
            counts[text] += int(count)
    return (
        1 < len(counts) <= min(MAX_DEFAULT_CATEGORIES, counts.total() / 2)
        and 2 * counts.total() >= table.n_rows
        and not all(map(_DATE_PATTERN.match, counts))
    )


def _are_half_of_table(selection: ColumnSelection, text_indices: list[int]) -> bool:
    """Return whether `text_indices` and the other categories are half of the usable columns.

    A vector counts once per dimension. Categories describe the respondents of a questionnaire,
    and the documents of free text.
    """
    if selection.free_text:
        return False
    table, features = selection.table, selection.feature_indices
    vectors = table.vector_columns
    n_usable = len(text_indices) + sum(vectors[i].shape[1] if i in vectors else 1 for i in features)
    if has_ordinal_block(selection.scales.values()) and 3 * len(selection.scales) > n_usable:
        return False
    n_categorical = len(text_indices) + sum(
        table.has_text(index) or table.get_metadata(index).is_nominal
        for index in selection.categorical.intersection(features)
    )
    return 2 * n_categorical >= n_usable
