"""Prevents a fit on unrelated columns from replacing the live model of a name."""

from contextlib import suppress

import numpy as np

from methods.numerics.arrays import make_numbered_names
from methods.pipeline.model import Model
from methods.preprocessing.column_names import find_columns
from methods.preprocessing.table import Table, casefold_text
from model_store.store import ModelStore
from schemas.errors import (
    DamagedModelError,
    NameConflictError,
    NotFoundError,
    quote_names,
    quote_text,
)
from schemas.requests import FitOptions


def check_candidate_columns(
    column_names: list[str], options: FitOptions, store: ModelStore[Model]
) -> None:
    """Raise before the fit if no column that it could select is a feature of the live model."""
    live_model = _get_replaced_model(options, store)
    is_positional = column_names == make_numbered_names("x", len(column_names), start=0)
    if live_model is None or not live_model.schema.has_names or is_positional:
        return
    if options.features:
        header = Table(np.empty((0, len(column_names))), column_names)
        column_indices = find_columns(header, options.features, "features")
        column_names = [column_names[index] for index in column_indices]
    _check_shares_feature(column_names, live_model, options)


def check_fitted_features(model: Model, options: FitOptions, store: ModelStore[Model]) -> None:
    """Raise if `model` shares no feature with the model that is live after the fit."""
    live_model = _get_replaced_model(options, store)
    if live_model is None:
        return
    fitted, live = model.schema, live_model.schema
    # If either model has no column names, features are matched by position.
    has_same_width = len(fitted.output_names) == len(live.output_names)
    has_same_count = len(fitted.features) == len(live.features)
    if (fitted.has_names and live.has_names) or not (has_same_width or has_same_count):
        _check_shares_feature(fitted.features, live_model, options)


def _get_replaced_model(options: FitOptions, store: ModelStore[Model]) -> Model | None:
    """Return the readable live model that the fit would replace, unless `previous=none`."""
    if options.name and options.promote and options.previous != "none":
        with suppress(NotFoundError, DamagedModelError):
            return store.get(options.name)
    return None


def _check_shares_feature(column_names: list[str], live_model: Model, options: FitOptions) -> None:
    live_features = live_model.schema.features
    if set(map(casefold_text, live_features)).isdisjoint(map(casefold_text, column_names)):
        raise NameConflictError(
            f"The name {quote_text(options.name)} points to model {live_model.document.id}, whose "
            f"features are {quote_names(live_features)}. This fit uses none of them, so requests "
            "to that name would fail. Choose another name, set promote=false to store the version "
            "without moving the name, or set previous=none to replace the live model."
        )
