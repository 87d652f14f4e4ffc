"""Columns that are not features: those that profile clusters, and the one that groups rows."""

import numpy as np

from methods.preprocessing.categories import encode_one_hot, find_categories
from methods.preprocessing.cells import factorize_text, is_text_column
from methods.preprocessing.column_names import find_column, find_columns, get_unambiguous_name
from methods.preprocessing.column_selection import ColumnSelectionOptions
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.missing_codes import resolve_non_feature_codes
from methods.preprocessing.requested_columns import resolve_columns
from methods.preprocessing.table import Table
from methods.preprocessing.training_table import TrainingTable
from methods.preprocessing.words import is_free_text, read_texts
from schemas.limits import Limits
from schemas.requests import FitOptions, TrainingOptions


def encode_supplementary_columns(
    table: Table, options: FitOptions, training: TrainingTable, limits: Limits
) -> TrainingTable | None:
    """Encode the columns of `describe`, except features and free text, in all rows of `table`."""
    indices, _ = _split_described_columns(table, options, training.schema, limits)
    if not indices:
        return None
    requested = [get_unambiguous_name(table, table.names_or_positions[index]) for index in indices]
    levels = options.preprocess.levels if isinstance(options.preprocess.levels, dict) else None
    preprocess = options.preprocess.model_copy(
        update={"log": False, "levels": levels, "text": None}
    )
    return TrainingTable.from_table(
        table,
        TrainingOptions(features=requested, preprocess=preprocess),
        limits,
        ColumnSelectionOptions(allows_distinct_texts=True),
    )


def read_row_texts(
    table: Table, options: FitOptions, training: TrainingTable, limits: Limits
) -> list[str] | None:
    """Return each training row's free text from `text` and `describe`, or None without either."""
    _, described = _split_described_columns(table, options, training.schema, limits)
    features = map(table.names_or_positions.index, training.schema.text_features)
    missing_values = options.preprocess.missing_values
    columns = [
        read_texts(table, index, resolve_non_feature_codes(table, missing_values, index))
        for index in sorted([*features, *described])
    ]
    if not columns:
        return None
    texts = [" | ".join(filter(None, cells)) for cells in zip(*columns, strict=True)]
    return np.array(texts, object)[training.row_selection].tolist()


def _split_described_columns(
    table: Table, options: FitOptions, schema: FeatureSchema, limits: Limits
) -> tuple[list[int], list[int]]:
    """Return the columns of `describe` that are not features: those to encode, and free text.

    Text with too many distinct values to one-hot encode counts as free text.
    """
    if not options.describe:
        return [], []
    names, color_by = table.names_or_positions, options.color_by
    reserved = [] if color_by is None else [find_column(table, color_by, "color_by")]
    described = resolve_columns(table, options, reserved).describe
    indices = [index for index in described if names[index] not in schema.spans]
    categorical = find_columns(table, options.preprocess.categorical, "categorical")
    free_text = [
        index
        for index in indices
        if index not in categorical
        and is_text_column(table, index, [])
        and (
            is_free_text(table, index)
            or len(factorize_text(table, index)[0]) > limits.max_categories
        )
    ]
    return [index for index in indices if index not in free_text], free_text


def read_row_groups(
    table: Table, name: str, options: TrainingOptions, training: TrainingTable, limits: Limits
) -> list[str | None]:
    """Return each training row's category in the column `name`, or None if it is missing."""
    index = find_column(table, name, "group")
    codes = resolve_non_feature_codes(table, options.preprocess.missing_values, index)
    groups = find_categories(table, index, codes, limits)
    limits.check("max_cells", table.n_rows * len(groups), "rows times groups", "Use fewer groups")
    indicators = np.zeros((table.n_rows, len(groups) + 1))
    encode_one_hot(table, index, groups, codes, indicators[:, 1:], table.is_typed)
    group_numbers = (indicators[training.row_selection] == 1).argmax(axis=1)
    return [groups[number - 1] if number else None for number in group_numbers]


def map_indicators_to_features(schema: FeatureSchema) -> dict[str, str]:
    """Return the categorical feature of each one-hot column."""
    return {
        indicator: feature
        for feature in schema.categories
        for indicator in schema.output_names[schema.spans[feature]]
    }
