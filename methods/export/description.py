"""Builds the graph of a whole model from those of its encoders and steps."""

from typing import Literal

import numpy as np

from methods.export.encoders import describe_feature
from methods.export.graph import Graph, Node, concatenate
from methods.export.steps import EXPORTABLE_METHODS, describe_step
from methods.framework.step import get_max_nan_count
from methods.kernel_pca import KernelPCA
from methods.kmeans import KMeans
from methods.pipeline.model import Model
from methods.preprocessing.cells import MAX_MAGNITUDE
from schemas.errors import InvalidInputError


def describe_model(model: Model, file_format: Literal["onnx", "sql"]) -> Graph:
    """Return the graph of `model`. Raise if `file_format` cannot reproduce its results."""
    schema, is_sql = model.schema, file_format == "sql"
    if schema.is_sparse or schema.text_features:
        source = "a sparse matrix" if schema.is_sparse else "free text"
        raise InvalidInputError(
            f"A model of {source} cannot be exported. For other tables, {EXPORTABLE_METHODS}"
        )
    if is_sql and any(isinstance(step, KernelPCA) for step in model.steps):
        raise InvalidInputError(f"kernel_pca cannot be exported to SQL. {EXPORTABLE_METHODS}")
    features = [describe_feature(*item, is_untyped=is_sql) for item in schema.encoders.items()]
    X = concatenate([encoded for _, encoded in features])
    is_usable = _find_usable_rows(model, X)
    X = is_usable.where(X, np.nan)  # An invalid value would raise an error in SQL.
    may_be_missing, affinities = model.document.preprocess.missing == "available", None
    for step in model.steps:
        X, affinities = describe_step(step, X, may_be_missing)
        may_be_missing &= step in model.preprocessing
    names = model.document.cluster_names
    return Graph(
        inputs=[node for node, _ in features],
        data=None if isinstance(model.estimator, KMeans) else is_usable.where(X, np.nan),
        columns=model.output_columns,
        cluster_index=affinities and is_usable.where(affinities.reduce("ArgMax"), np.nan),
        cluster_ids=model.cluster_ids,
        cluster_names=list(map(names.get, model.cluster_ids)) if names else [],
    )


def _find_usable_rows(model: Model, X: Node) -> Node:
    """Mirror `find_usable_rows`, and also exclude the rows for which the service raises an error.

    Each cell has a penalty: 0 if it is valid, 1 if it is missing and may be, and else `X.width`.
    """
    schema, policy, width = model.schema, model.document.preprocess.missing, X.width
    missing_penalties = np.full(width, width if policy in ("auto", "drop", "error") else 1)
    for span in schema.auto_imputed_spans if policy == "auto" else ():
        missing_penalties[span] = 1
    lower_bounds = np.full(width, -MAX_MAGNITUDE)
    for feature in schema.log_features:
        lower_bounds[schema.spans[feature]] = -1
    penalties = (X > lower_bounds).where(
        (X <= MAX_MAGNITUDE).where(0, width), X.is_missing().where(missing_penalties, width)
    )
    needs_half = policy == "available" and model.requires_half_of_values
    return penalties.reduce("ReduceSum") <= (get_max_nan_count(width) if needs_half else width - 1)
