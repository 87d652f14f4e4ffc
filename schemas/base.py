"""The base class and common types of all schemas."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Schema(BaseModel):
    """Base schema that rejects unknown members. A field's docstring is its OpenAPI description."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class Notice(Schema):
    """A warning about a result that is still usable."""

    code: str
    message: str


RandomState = Annotated[
    int,
    Field(ge=0, le=2**32 - 1, description="Random seed. The same request gives the same model."),
]
Rows = list[list[float]]
