"""OpenAPI schemas of the JSON request bodies and of the model documents."""

from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from methods.framework.estimator import Clusterer, Estimator
from methods.registry import METHODS
from schemas.base import Schema
from schemas.requests import FitOptions
from schemas.responses import ModelDocument
from service.api.openapi import build_method_union, register_schema
from service.codecs.flat_options import JsonSchema

Cell = float | str | bool | None


class SplitFrame(Schema):
    """A pandas DataFrame in JSON, with orient `split`."""

    data: list[list[Cell]]
    columns: list[Cell] = Field(default_factory=list)
    index: list[Cell] = Field(default_factory=list)


class CsrMatrix(Schema):
    """A sparse matrix in compressed sparse row format, with the attributes of scipy's."""

    shape: list[int] = Field(min_length=2, max_length=2)
    indptr: list[int]
    indices: list[int]
    data: list[float | None]


DATA_FIELD: Any = (
    # With a union of two list types, a generated client would serialize a record as its keys.
    list[list[Cell] | dict[str, Cell | list[float | None]]] | SplitFrame | CsrMatrix,
    Field(
        default=None,
        description="Rows of numbers, one object per row, or CSR. null is a missing value. "
        "It is required unless the request names its table.",
    ),
)


def derive_model(name: str, base: type[BaseModel], **fields: Any) -> type[BaseModel]:
    """Return a subclass of `base` with `fields` added or replaced."""
    class_kwargs = {"use_attribute_docstrings": False}
    return create_model(name, __base__=base, __cls_kwargs__=class_kwargs, **fields)


def describe_table_body(options: type[BaseModel]) -> JsonSchema:
    name = options.__name__.replace("Options", "Request")
    return register_schema(derive_model(name, options, data=DATA_FIELD))


def _derive_method_model(
    method: type[Estimator[Any]], suffix: str, base: Any, **fields: Any
) -> Any:
    name: Any = Literal[method.name]
    return derive_model(f"{method.__name__}{suffix}", base, method=(name, ...), **fields)


def _derive_summary(method: type[Estimator[Any]]) -> type[BaseModel]:
    """Return the method's summary, with the member that the pipeline adds to a clustering's."""
    if not issubclass(method, Clusterer):
        return method.Summary
    description = (
        "The label of each entry of the per-cluster lists: 0 to k - 1, until a refit retires one."
    )
    cluster_ids = list[int], Field(description=description)
    return derive_model(method.Summary.__name__, method.Summary, cluster_ids=cluster_ids)


FIT_REQUEST = build_method_union(
    {
        name: _derive_method_model(
            method, "Request", FitOptions, params=(method.Params, {}), data=DATA_FIELD
        )
        for name, method in METHODS.items()
    }
)
MODEL_DOCUMENT = build_method_union(
    {
        name: _derive_method_model(
            method, "Model", ModelDocument, params=method.Params, summary=_derive_summary(method)
        )
        for name, method in METHODS.items()
    }
)
