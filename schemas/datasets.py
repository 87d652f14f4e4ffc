"""Datasets: tables that are uploaded or registered once, and then referenced by id."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from schemas.base import Notice, Schema
from schemas.tables import ExpiresIn, Location, TableOptions

FilterValue = bool | int | float | str
_Filter = tuple[
    str,
    Literal["=", "==", "!=", "<", "<=", ">", ">=", "in", "not in"],
    FilterValue | list[FilterValue | None],
]


def _convert_to_tuple(condition: object) -> tuple[object, ...]:
    if not isinstance(condition, list | tuple) or len(condition) != 3:
        raise ValueError("should be a list of conditions, each as [column, operator, value]")
    return tuple(condition)


def _validate_filter(condition: _Filter) -> _Filter:
    if isinstance(condition[2], list) != (condition[1] in ("in", "not in")):
        raise ValueError("should have a list of values for 'in' and 'not in', and else one value")
    return condition


Filter = Annotated[_Filter, BeforeValidator(_convert_to_tuple), AfterValidator(_validate_filter)]


class DatasetOptions(TableOptions):
    source: Location | None = None
    """A Parquet or CSV file, directory or `s3://bucket/prefix` under one of the service's data
    roots, to register instead of uploading a table. Its files are not copied."""
    follow: bool = False
    """Whether each use reads the files that `source` then has. Otherwise a change is an error."""
    filters: list[Filter] = Field(default_factory=list, max_length=100)
    """Conditions `[column, operator, value]` that every row of `source` must satisfy. A filter on
    a partition key reads no other partition."""
    expires_in: ExpiresIn | None = None
    """Seconds after which the dataset is deleted. Default: never."""


class Dataset(Schema):
    id: str
    n_rows: int
    """With `follow`, this and `columns` describe the source when it was registered."""
    columns: list[str]
    source: str | None = None
    """The location of the registered files. Null for a dataset in the store."""
    follow: bool = False
    filters: list[Filter] = Field(default_factory=list)
    model_id: str | None = None
    """For the result of a scoring job, the id of the model version that scored it."""
    created_at: datetime
    expires_at: datetime | None = None
    warnings: list[Notice] = Field(default_factory=list)


class DatasetListOptions(Schema):
    limit: int = Field(default=100, ge=1, le=1000)
    """Maximum number of datasets per page."""
    cursor: str | None = Field(default=None, pattern=r"^[0-9a-f]{32}$")
    """The `next` value of the previous page."""


class DatasetList(Schema):
    datasets: list[Dataset]
    """Newest first."""
    next: str | None
    """The `cursor` of the next page. Null on the last page."""


class DatasetRows(Schema):
    columns: list[str]
    data: list[list[float | str | bool | list[float] | None]]
    index: list[str | float | None] | None = None
