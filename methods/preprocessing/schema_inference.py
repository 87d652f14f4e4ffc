"""Infers a `FeatureSchema` from a training table and the request's options."""

from dataclasses import dataclass, replace

from methods.numerics.sparse import is_sparse
from methods.preprocessing.categories import (
    check_category_count,
    find_categories,
    warn_of_similar_categories,
)
from methods.preprocessing.column_selection import ColumnSelection, ColumnSelectionOptions
from methods.preprocessing.encoders import (
    DEFAULT_ENCODER,
    Encoder,
    OneHotEncoder,
    OrdinalEncoder,
    SparseEncoder,
    VectorEncoder,
)
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.missing import resolve_missing_policy
from methods.preprocessing.roles import assign_roles
from methods.preprocessing.table import Table
from methods.preprocessing.text_encoder import TextEncoder
from schemas.base import Notice
from schemas.columns import ColumnRole
from schemas.errors import InvalidInputError, quote_names, quote_text
from schemas.limits import Limits
from schemas.requests import Preprocess, TrainingOptions


@dataclass
class InferredSchema:
    schema: FeatureSchema
    roles: dict[str, ColumnRole]
    """The role of each column that is not a numeric feature, in the table's order."""
    preprocess: Preprocess
    """The request's `preprocess`, with `missing` resolved and the detected codes added."""
    warnings: list[Notice]


def infer_schema(
    table: Table, options: TrainingOptions, limits: Limits, settings: ColumnSelectionOptions
) -> InferredSchema:
    """Assign a role to each column of `table`, and fit an encoder for each feature."""
    selection = ColumnSelection(table, options, settings)
    assign_roles(selection)
    names, indices, label_index = selection.names, selection.feature_indices, selection.label_index
    encoders = _build_encoders(selection, limits)
    default_encoders = {names[index]: DEFAULT_ENCODER for index in indices}
    schema = FeatureSchema(
        default_encoders | {names[index]: encoder for index, encoder in encoders.items()},
        has_names=table.names is not None,
        label_column=None if label_index is None else names[label_index],
        n_training_columns=table.n_columns,
        log_features=[names[index] for index in _find_log_features(selection)],
        repeated_names=list(table.repeated_names),
    )
    roles = selection.excluded | {
        index: role for index, encoder in encoders.items() if (role := _describe_role(encoder))
    }
    missing_values = selection.missing.resolve_option(indices)
    policy = resolve_missing_policy(options.preprocess.missing, schema)
    if settings.models_categories and options.preprocess.missing == "auto" and not schema.is_sparse:
        policy = "available"
    return InferredSchema(
        schema,
        {names[index]: roles[index] for index in sorted(roles)},
        options.preprocess.model_copy(update={"missing": policy, "missing_values": missing_values}),
        selection.warnings,
    )


def _build_encoders(selection: ColumnSelection, limits: Limits) -> dict[int, Encoder]:
    """Return the encoders by column index. Features that use `DEFAULT_ENCODER` may be omitted."""
    table, missing = selection.table, selection.missing
    special = {*table.metadata, *missing.codes, *selection.categorical, *selection.scales}
    special.update(selection.free_text)
    encoders = {}
    for index in [index for index in selection.feature_indices if index in special]:
        encoder = _build_encoder(selection, index, limits)
        codes, bounds = missing.get_codes(index), table.get_metadata(index).missing_range
        if codes or bounds:
            encoder = replace(encoder, missing_codes=codes, missing_range=bounds)
        encoders[index] = encoder
    return encoders


def _build_encoder(selection: ColumnSelection, index: int, limits: Limits) -> Encoder:
    table = selection.table
    if index in selection.free_text:
        return TextEncoder.fit(table, index, selection.missing.get_codes(index))
    if index in selection.categorical and (categories := _fit_categories(selection, index, limits)):
        return OneHotEncoder(categories, table.is_typed)
    if (vectors := table.get_metadata(index).vectors) is not None:
        if is_sparse(vectors):
            return SparseEncoder(vectors.shape[1], table.get_metadata(index).dimension_names)
        return VectorEncoder(vectors.shape[1])
    if index in selection.scales:
        skips_nonresponses = selection.missing.detection_disabled.isdisjoint(selection.scales)
        return OrdinalEncoder(selection.scales[index], skips_nonresponses)
    return DEFAULT_ENCODER


def _fit_categories(selection: ColumnSelection, index: int, limits: Limits) -> list[str]:
    table, name = selection.table, selection.names[index]
    categories = find_categories(table, index, selection.missing.get_codes(index), limits)
    if (extra := selection.settings.extra_categories.get(name)) is not None:
        categories = sorted({*categories, *extra}, key=str if table.has_text(index) else float)
        check_category_count(name, len(categories), limits)
    if warning := warn_of_similar_categories(name, categories):
        selection.warnings.append(warning)
    return categories


def _find_log_features(selection: ColumnSelection) -> list[int]:
    log = selection.options.preprocess.log
    if isinstance(log, bool):
        is_dense = selection.table.sparse_rows is None
        return (selection.numeric_indices if is_dense else [0]) if log else []
    matched = selection.find_columns(log, "log")
    eligible = set(selection.feature_indices) - {*selection.categorical, *selection.free_text}
    if invalid := set(log).intersection(selection.names[i] for i in matched if i not in eligible):
        raise InvalidInputError(
            f"'log' names {quote_names(sorted(invalid))}, which is not a numeric feature."
        )
    return [index for index in matched if index in eligible]


def _describe_role(encoder: Encoder) -> ColumnRole | None:
    match encoder:
        case OneHotEncoder(categories=categories):
            reason = f"It is one-hot encoded, with {len(categories):,} categories."
            return ColumnRole(role="category", reason=reason)
        case OrdinalEncoder(scale=scale):
            responses = sorted(scale, key=scale.__getitem__)[:12]
            scores = ", ".join(f"{quote_text(text)} as {scale[text]:g}" for text in responses)
            return ColumnRole(role="answer", reason=f"Its responses are scored: {scores}.")
        case TextEncoder(terms=terms, length=length):
            reason = f"It is TF-IDF of {len(terms):,} terms, reduced to {length} dimensions."
            return ColumnRole(role="free_text", reason=reason)
        case VectorEncoder(length=length):
            return ColumnRole(role="vector", reason=f"It contains lists of {length:,} numbers.")
        case SparseEncoder(length=length):
            return ColumnRole(role="vector", reason=f"It is a sparse matrix of {length:,} columns.")
    return None
