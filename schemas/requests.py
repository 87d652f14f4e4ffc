"""Request options, excluding the table itself."""

import re
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from schemas.base import Schema
from schemas.images import MAX_COLORS
from schemas.tables import ExpiresIn, Location, TableOrDataset
from schemas.text import sanitize_text

Scale = Literal["standard", "minmax", "robust", "unit", "none"]
Missing = Literal["auto", "drop", "mean", "median", "available", "error"]
MissingCodes = list[float | str] | dict[str, list[float | str]]
WeightKind = Literal["auto", "counts", "relative"]

MODEL_ID = re.compile(r"[0-9a-f]{32}")


def _validate_not_an_id(name: str) -> str:
    if MODEL_ID.fullmatch(name.lower()):
        raise ValueError("may not look like an id (32 hexadecimal digits)")
    return name


def _validate_path_segment(name: str) -> str:
    if "/" in name or not name.isprintable() or name != name.strip() or not name.strip("."):
        raise ValueError("should be printable text with no slash and no space at either end")
    return name


ModelName = Annotated[
    str,
    Field(min_length=1, max_length=128),
    AfterValidator(_validate_not_an_id),
    AfterValidator(_validate_path_segment),
]
Tags = Annotated[
    dict[
        Annotated[str, Field(min_length=1, max_length=128)], Annotated[str, Field(max_length=1000)]
    ],
    Field(max_length=50),
]


def _validate_image_channels(shape: list[int]) -> list[int]:
    if shape[2:] not in ([], [3]):
        raise ValueError("should be height and width, or height, width and 3")
    return shape


ImageShape = Annotated[
    list[Annotated[int, Field(ge=1, le=100_000)]],
    Field(min_length=2, max_length=3),
    AfterValidator(_validate_image_channels),
]


class Reduce(Schema):
    """A dimensionality reduction that runs after scaling and before the method."""

    method: str
    params: dict[str, Any] = Field(default_factory=dict)


def _validate_unique_levels(levels: list[str]) -> list[str]:
    if len({" ".join(level.casefold().split()) for level in levels}) < len(levels):
        raise ValueError("should list each level once")
    return levels


Levels = Annotated[
    list[str], Field(min_length=2, max_length=1000), AfterValidator(_validate_unique_levels)
]


class Preprocess(Schema):
    scale: Scale | None = None
    """How to scale the features. Default: `standard`, or `none` for a single vector column,
    distance matrices, Hamming or Jaccard input and images. `unit` scales each row to an L2 norm of
    1."""
    missing: Missing = "auto"
    """How to handle a row with a missing value. `auto` imputes a missing category or free text
    and drops a row with a missing number; without such a feature it resolves to `drop`. With
    `available`, a factor model or `latent_class` uses the row's observed values. For
    `latent_class`, `auto` resolves to `available`."""
    missing_values: MissingCodes | None = None
    """Missing-value codes, such as `8,9`, for all features or per column. They also apply to new
    rows, and are added to the codes detected in the data. `[]` disables detection, for all columns
    or for one."""
    categorical: list[str] | None = Field(default=None, exclude_if=lambda value: value is None)
    """Columns to treat as categorical, although they contain numbers or ordinal text. With `[]`,
    only the text columns that `features` names are categorical."""
    text: list[str] | None = Field(default=None, exclude_if=not_)
    """Columns of free text. Each is a feature, encoded as TF-IDF and reduced to a vector of up to
    100 numbers. New rows have the raw text."""
    levels: Levels | dict[str, Levels] | None = Field(default=None, exclude_if=not_)
    """Ordinal levels in ascending order, such as `never,sometimes,often`, which are encoded as 1,
    2, 3 and so on. Give one list for all columns that contain these levels, or one per column."""
    log: bool | list[str] = Field(default=False, exclude_if=not_)
    """Apply log(1 + x) before scaling: `true`, or a list of columns. It also applies to new
    rows."""
    reduce: Reduce | None = None
    """A dimensionality reduction to run before the method. In a form or query, send it as one
    JSON-valued field."""


class TrainingOptions(TableOrDataset):
    features: list[str] | None = Field(default=None, min_length=1)
    """The columns to use. `q*` is a pattern and `q1:q9` a range. Default: detected; `column_roles`
    in the response gives the reason for each excluded column."""
    exclude: list[str] | None = None
    """Columns to exclude, in the same syntax as `features`."""
    describe: list[str] | None = None
    """Supplementary columns. They are not features, but a clustering summarises them per
    cluster: free text by keywords and examples, which the model then contains."""
    weights: str | None = None
    """The column of row weights. It is never a feature."""
    weight_kind: WeightKind = "auto"
    """`counts` are frequency weights, whose sum is the sample size. `relative` weights are survey
    sampling weights."""
    preprocess: Preprocess = Field(default_factory=Preprocess)
    _pattern_features: frozenset[str] = frozenset()
    """If the patterns in `features` have been expanded, the names that only a pattern matched."""


class FitOptions(TrainingOptions):
    method: str
    """The name of the method to fit."""
    params: dict[str, Any] = Field(default_factory=dict)
    """The method's parameters."""
    n_colors: int | None = Field(default=None, ge=2, le=MAX_COLORS)
    """An alias of `n_clusters`, when the input is an image. Default: 16."""
    name: ModelName | None = None
    """Store the model as a version of this name, and point the name to it."""
    promote: bool = True
    """If false, store the version without pointing the name to it. Promote it later with `PUT
    /names/{name}`."""
    previous: str | None = Field(default=None, max_length=128)
    """The id or name of a model to align with, so that clusters, factors or embedding axes keep
    their numbering. Default: the live model of `name`. `none` disables alignment."""
    tags: Tags = Field(default_factory=dict)
    """A map of text keys to text values, stored and listed with the model. In a form or query, send
    it as one JSON-valued field."""
    color_by: str | None = None
    """The text or numeric column that colours the rows in plots. It is not a feature unless
    `features` lists it."""
    image_shape: ImageShape | None = None
    """To plot each row as an image: `[height, width]`, or `[height, width, 3]` for RGB."""
    return_output: bool = False
    """Add `output`, the `/predict` response for this table."""


def _validate_cluster_name(name: str) -> str:
    if sanitize_text(name) != name or not name.strip():
        raise ValueError("should be one line of printable text")
    return name


def _validate_cluster_label(label: str) -> str:
    if not re.fullmatch(r"0|[1-9][0-9]{0,17}", label):
        raise ValueError('should have the labels of clusters as its keys, such as "0"')
    return label


ClusterLabel = Annotated[str, AfterValidator(_validate_cluster_label)]
ClusterName = Annotated[
    str, Field(min_length=1, max_length=200), AfterValidator(_validate_cluster_name)
]


class VersionOptions(Schema):
    """The changes from a stored model to its new version."""

    cluster_names: dict[ClusterLabel, ClusterName | None] = Field(default_factory=dict)
    """Names by label, such as `{"0": "Students"}`. Null removes a name, and a cluster that is not
    listed keeps its name. With `n_clusters`, the labels are those of the new cut."""
    n_clusters: int | None = Field(default=None, ge=1)
    """For `hierarchical`: cut the stored tree into this number of clusters."""
    promote: bool = True
    """If false, store the version without pointing the name to it."""
    tags: Tags | None = None
    """The version's tags. Default: those of the model."""


class ApplyOptions(TableOrDataset):
    model_id: str = Field(max_length=128)
    """A model's id or name."""
    missing_values: MissingCodes | None = None
    """Missing-value codes for these rows, in addition to the model's codes."""
    keep: list[str] | None = None
    """Input columns to return with the results. `*` selects all."""
    dtype: Literal["float64", "float32"] = "float64"
    """`float32` rounds the results to seven digits, and halves their size."""
    as_vector: bool = False
    """Parquet and Arrow: return each row's coordinates or probabilities in one list column."""
    destination: Location | None = None
    """For a job on a `dataset`: a new or empty directory under a data root, for the Parquet
    files. Default: the store."""
    expires_in: ExpiresIn | None = None
    """For a job on a `dataset`: seconds after which the resulting dataset is deleted."""


class PredictOptions(ApplyOptions):
    credible_level: float | None = Field(default=None, gt=0, lt=1)
    """Add a credible interval of this mass, such as 0.95, to each probability (Bayesian models)."""
    outlier_rate: float | None = Field(default=None, ge=0.001, le=0.2)
    """The expected fraction of inliers that is flagged. Default: 0.01. A row is flagged if its
    score is above 1."""
    explain: bool = False
    """Add `outlier_reasons`, the features that contribute most to each flagged row's score."""


class ListOptions(Schema):
    limit: int = Field(default=100, ge=1, le=1000)
    """Maximum number of models per page."""
    name: ModelName | None = None
    """List only the versions of this name."""
    cursor: str | None = Field(default=None, pattern=r"^[0-9a-f]{16}-[0-9a-f]{32}$")
    """The `next` value of the previous page."""


class NameListOptions(Schema):
    limit: int = Field(default=100, ge=1, le=1000)
    """Maximum number of names per page."""
    cursor: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")
    """The `next` value of the previous page."""


class NamePath(Schema):
    name: ModelName


class NameTarget(Schema):
    model_id: str = Field(max_length=128)
    """The target model: its id, or a name that currently points to it."""
