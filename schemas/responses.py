"""Response schemas."""

from datetime import datetime
from operator import not_
from typing import Any, Literal

from pydantic import Field

from schemas.alignment import Alignment
from schemas.base import Notice, Schema
from schemas.columns import ColumnRole
from schemas.requests import Preprocess, WeightKind
from schemas.tables import Label

RowsOrNull = list[list[float] | None]


class RowsResponse(Schema):
    """One entry per input row, in order. A row with a missing value is null in each list."""

    model_id: str
    index: list[Label] | None = None
    """The row labels of the input."""
    kept: dict[str, list[Any]] | None = None
    """The input columns that `keep` selects."""
    warnings: list[Notice]


class Transformed(RowsResponse):
    columns: list[str]
    data: RowsOrNull


class OutlierReason(Schema):
    feature: str
    """The name of an input column. A text column or a vector is one feature."""
    share: float
    """The feature's relative contribution to the outlier score, from 0 to 1."""


class Prediction(RowsResponse):
    columns: list[str] | None = None
    data: RowsOrNull | None = None
    """Dimensionality reductions: the coordinates or scores, as returned by `/transform`."""
    labels: list[int | None] | None = None
    """Clusterings: one of `summary.cluster_ids`, or -1 for noise. In the first version of a
    model, cluster 0 is the largest."""
    cluster_names: list[str | None] | None = None
    """If the model has `cluster_names`: the name of each row's cluster. Null for noise, and for a
    cluster without a name."""
    probabilities: RowsOrNull | None = None
    """Mixtures: the probability of each cluster, in the order of `summary.cluster_ids`."""
    probabilities_lower: RowsOrNull | None = None
    """With `credible_level`: the lower bound of each probability's credible interval."""
    probabilities_upper: RowsOrNull | None = None
    """With `credible_level`: the upper bound of each probability's credible interval."""
    neighbors: list[list[Label] | None] | None = None
    """`neighbors`: the nearest training rows, nearest first. Each is a row label or, if the
    training table had none, a row's index in it, from 0."""
    distances: RowsOrNull | None = None
    """`neighbors`: the Euclidean distance to each of them, after preprocessing."""
    outlier_score: list[float | None]
    """Higher for rows that differ more from the training rows. A fraction `outlier_rate` of rows
    from the training distribution scores above 1."""
    is_outlier: list[bool | None]
    """Null if the model is not calibrated. The model's `outliers.reason` gives the cause."""
    outlier_reasons: list[list[OutlierReason] | None] | None = None
    """With `explain`: up to five features for each flagged row, in descending order of `share`."""


class OutlierCalibration(Schema):
    calibrated: bool
    reason: str | None = None
    """Why `is_outlier` is null for this model."""


class ModelEntry(Schema):
    """The fields common to a model's document and its list entry."""

    id: str
    name: str | None
    method: str
    created_at: datetime
    n_samples: int
    """Number of training rows. For a correlation matrix, the specified sample size."""
    n_features: int
    tags: dict[str, str] = Field(default_factory=dict)


class ListedModel(ModelEntry):
    other_names: list[str] = Field(default_factory=list)
    """Other names that `PUT /names/{name}` has pointed to this model, now or earlier."""
    live: bool = False
    """Whether any name points to this model. In a list of one name's versions, whether that name
    does."""

    @property
    def names(self) -> list[str]:
        return ([self.name] if self.name else []) + self.other_names


class ScalerValues(Schema):
    """An encoded feature x becomes (x - center) / scale, after imputation and `log`."""

    center: dict[str, float]
    scale: dict[str, float]


class ModelDocument(ModelEntry):
    features: list[str]
    encoded_features: list[str] | None = None
    """With text or vector features: the names of the encoded columns, to which `summary` refers."""
    ignored_columns: list[str]
    column_roles: dict[str, ColumnRole] | None = None
    """The role of each column that is not an ordinary numeric feature. Null for a model stored in
    format 1."""
    weights: str | None = None
    weight_kind: WeightKind | None = None
    """How the weights were interpreted."""
    n_dropped: int
    """Number of rows dropped because of a missing value or a zero weight."""
    dataset_id: str | None = None
    """The dataset on which the model was fitted. Null if the table was in the request."""
    sampled: dict[str, int] = Field(default_factory=dict)
    """For a large dataset: each part of the fit that used a sample, with the sample size."""
    params: dict[str, Any]
    """The effective values, with defaults and automatic choices resolved."""
    preprocess: Preprocess
    """The effective values, with defaults and automatic choices resolved."""
    scaler: ScalerValues | None = None
    """By encoded feature. Null with `scale=unit`, which divides each row by its length."""
    summary: dict[str, Any]
    reduce_summary: dict[str, Any] | None = None
    """The summary of `preprocess.reduce`."""
    cluster_names: dict[int, str] = Field(default_factory=dict, exclude_if=not_)
    """The name of each named cluster, by label. `POST /models/{id}/versions` sets them."""
    next_cluster_id: int = Field(default=0, exclude_if=not_)
    """Clusterings: the lowest label that a new cluster can get in a refit."""
    aligned_to: str | None = None
    """The id of the model that this one is aligned with, and whose numbering it keeps."""
    alignment: Alignment | None = None
    """How closely this model matches the model in `aligned_to`."""
    outliers: OutlierCalibration
    warnings: list[Notice]
    output: Prediction | None = Field(default=None, exclude=True)
    """With `return_output`: the `/predict` response for the training table."""


class ModelList(Schema):
    models: list[ListedModel]
    """Newest first."""
    next: str | None
    """The `cursor` of the next page. Null on the last page."""


class Name(Schema):
    name: str
    model_id: str
    """The id of the live model, to which the name points."""


class NameList(Schema):
    names: list[Name]
    """Sorted within each page."""
    next: str | None
    """The `cursor` of the next page. Null on the last page."""


class Health(Schema):
    status: Literal["ok"]


class Problem(Schema):
    """An error, as RFC 9457 defines it."""

    type: str
    title: str
    status: int
    detail: str
    """The cause, the row and column where there is one, and the remedy."""
    error: str = Field(default="", exclude=True)
    """Under /v2 only: a copy of `detail`, in the member that Open Inference Protocol clients
    read."""
