"""The messages of the Open Inference Protocol."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, NonNegativeInt

from schemas.base import Schema

Datatype = Literal[
    "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BYTES", "BOOL",
]  # fmt: skip


class TensorParameters(Schema):
    model_config = ConfigDict(extra="ignore")

    binary_data_size: NonNegativeInt | None = None
    """Size in bytes of the tensor's binary data, which follows the JSON and replaces `data`."""


class InputTensor(Schema):
    name: str
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    datatype: Datatype
    parameters: TensorParameters | None = None
    data: Any = None
    """The values in row-major order, as a flat list or a list of rows."""


class RequestedOutput(Schema):
    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(Schema):
    id: str | None = None
    model_name: str | None = None
    """Accepted because KServe's client sends it. The URL path selects the model."""
    parameters: dict[str, Any] | None = None
    inputs: list[InputTensor] = Field(min_length=1)
    """One tensor of shape (rows, features), or one tensor per feature with that feature's name."""
    outputs: list[RequestedOutput] | None = None
    """The members of the `/predict` response to return. Default: all."""


class TensorMetadata(Schema):
    name: str
    datatype: Datatype
    shape: list[int]


class OutputTensor(TensorMetadata):
    data: list[float | bool]


class InferenceResponse(Schema):
    id: str | None = None
    model_name: str
    model_version: str
    """The model's id."""
    outputs: list[OutputTensor]
    """The first output is `labels` for a clustering, or `data` for a dimensionality reduction."""


class InferenceMetadata(Schema):
    name: str
    versions: list[str]
    """Always empty: there are no `/versions/` paths. Use a version's id as the model name."""
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class ModelReadiness(Schema):
    name: str
    ready: bool


class ServerMetadata(Schema):
    name: str
    version: str
    extensions: list[str]
