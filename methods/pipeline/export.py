"""Export a model as a pipeline that needs only scikit-learn and its dependencies.

The pipeline raises an error for input that it cannot handle as the service does: a missing value
that it does not impute, an unseen category, or a data frame whose columns do not match.
"""

from copy import copy
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from methods.numerics.arrays import Integers
from methods.pipeline.model import Model
from methods.preprocessing.cells import get_numeric_codes
from methods.preprocessing.feature_schema import FeatureSchema
from methods.preprocessing.missing import Imputer
from methods.preprocessing.scaling import build_sklearn_validator
from schemas.errors import InvalidInputError

NamedSteps = list[tuple[str, BaseEstimator]]


def to_pipeline(model: Model) -> Pipeline:
    """Return the fitted pipeline. Raise an error if scikit-learn cannot represent `model`."""
    from methods.pipeline.export_encoding import build_encoder

    if model.schema.text_features:
        raise InvalidInputError(
            "A model of free text cannot be exported: scikit-learn lacks its tokeniser. Use "
            "/predict or /transform."
        )
    encoder = build_encoder(model.schema, _list_input_names(model.schema))
    steps: NamedSteps = [] if encoder is None else [("encode", encoder)]
    steps += _build_missing_code_steps(model.schema)
    steps += _build_missing_range_steps(model.schema)
    for name, step in model.pipeline.steps:
        fitted = [_build_sklearn_imputer(step)] if isinstance(step, Imputer) else step.to_sklearn()
        steps += _name_steps(name, fitted)
    if model.ids_by_index is not None:
        _map_predictions(steps[-1][1], model.ids_by_index)
    if model.schema.has_names:
        steps[0][1].feature_names_in_ = np.array(_list_input_names(model.schema), dtype=object)
    return Pipeline(steps)


def _map_predictions(clusterer: BaseEstimator, ids_by_index: Integers) -> None:
    """Make `clusterer.predict` return ids. A subclass would not unpickle without Latentia."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    functions = copy(clusterer).predict, partial(np.take, ids_by_index)
    clusterer.predict = make_pipeline(*map(FunctionTransformer, functions)).transform


def _list_input_names(schema: FeatureSchema) -> list[str]:
    """Return the feature names, with one name per dimension of a vector."""
    return [
        name
        for feature, span in schema.spans.items()
        for name in (schema.output_names[span] if feature in schema.vector_features else [feature])
    ]


def _name_steps(name: str, steps: list[BaseEstimator]) -> NamedSteps:
    """Number all `steps` but the last, which gets the service's `name` for the step."""
    *first, last = steps
    return [*((f"{name}_{index}", step) for index, step in enumerate(first, 1)), (name, last)]


def _build_sklearn_imputer(imputer: Imputer) -> BaseEstimator:
    from sklearn.impute import SimpleImputer

    if imputer.strategy != "auto":
        return SimpleImputer(strategy=imputer.strategy).fit(imputer.statistics_[None])
    # A statistic of NaN leaves a missing number in place, so that a later step rejects it.
    fitted = SimpleImputer(keep_empty_features=True).fit(imputer.statistics_[None])
    fitted.statistics_ = imputer.statistics_
    return fitted


def _build_missing_code_steps(schema: FeatureSchema) -> NamedSteps:
    """Return steps that replace numeric missing-value codes with NaN."""
    from sklearn.preprocessing import FunctionTransformer

    codes: list[list[float]] = []
    for name, span in schema.spans.items():
        encoder = schema.encoders[name]
        column_codes = [] if encoder.accepts_text else encoder.missing_codes
        codes += [get_numeric_codes(column_codes)] * (span.stop - span.start)
    if not any(codes):
        return []
    steps = build_sklearn_validator(len(codes))
    for code_index in range(max(map(len, codes))):
        row = np.array(
            [
                column_codes[code_index % len(column_codes)] if column_codes else np.nan
                for column_codes in codes
            ],
            dtype=float,
        )
        arguments = {"value": row, "rtol": 0, "atol": 0}
        steps.append(FunctionTransformer(np.ma.masked_values, kw_args=arguments))
    steps.append(FunctionTransformer(np.ma.filled, kw_args={"fill_value": np.nan}))
    return _name_steps("missing_values", steps)


def _build_missing_range_steps(schema: FeatureSchema) -> NamedSteps:
    """Return steps that replace the values within each `missing_range` with NaN."""
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    ranges = {
        name: encoder.missing_range
        for name, encoder in schema.encoders.items()
        if encoder.missing_range and not encoder.accepts_text
    }
    if not ranges:
        return []
    transformers = []
    for name, span in schema.spans.items():
        transformer = "passthrough"
        if name in ranges:
            low, high = ranges[name]
            transformer = make_pipeline(
                FunctionTransformer(np.ma.masked_inside, kw_args={"v1": low, "v2": high}),
                FunctionTransformer(np.ma.filled, kw_args={"fill_value": np.nan}),
            )
        transformers.append((f"from_{span.start}", transformer, span))
    column_count = len(schema.output_names)
    masker = ColumnTransformer(transformers).fit(np.zeros((1, column_count)))
    return _name_steps("missing_ranges", [*build_sklearn_validator(column_count), masker])
