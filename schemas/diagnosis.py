"""The request and response of `/diagnose`."""

from operator import not_
from typing import Any, Literal

from pydantic import Field

from schemas.base import Notice, RandomState, Schema
from schemas.columns import ColumnRole
from schemas.methods.kmeans import ClusterChoice
from schemas.requests import TrainingOptions, WeightKind


class DiagnoseOptions(TrainingOptions):
    random_state: RandomState = 0


class MissingPattern(Schema):
    features: list[str]
    """The features that are missing together. Empty for complete rows."""
    n_rows: int
    """The number of rows in which exactly these features are missing."""


class MissingValues(Schema):
    """Unweighted counts over all rows, before any are dropped or imputed."""

    per_feature: dict[str, int]
    """The number of missing values in each feature."""
    n_incomplete_rows: int
    """The number of rows with at least one missing value."""
    patterns: list[MissingPattern]
    """The 20 most frequent patterns, in descending order of frequency."""
    n_patterns: int
    """The total number of distinct patterns."""


class FeatureStatistics(Schema):
    """Weighted statistics of a feature's observed values, in its original units."""

    mean: float
    std: float
    """The sample standard deviation, with denominator n - 1."""
    min: float
    max: float
    skewness: float
    """0 for a symmetric distribution. Above 2, a few large values dominate a fit."""


class Redundancy(Schema):
    feature: str
    """The redundant feature, which should be excluded."""
    follows_from: list[str]
    """The features of which it is a linear function."""


class KMO(Schema):
    """Kaiser-Meyer-Olkin sampling adequacy, from 0 to 1. Factor analysis needs 0.6 or more."""

    overall: float
    per_feature: dict[str, float]


class Bartlett(Schema):
    """Bartlett's test of sphericity. A small p-value indicates that some features correlate."""

    chi2: float
    df: int
    p_value: float


class ComponentCount(Schema):
    kaiser: int
    """The number of eigenvalues above 1. This rule tends to retain too many components."""
    parallel: int
    """The number of leading eigenvalues above their thresholds (Horn's parallel analysis)."""
    thresholds: list[float]
    """The 95th percentile of each eigenvalue for uncorrelated features."""


class FactorCount(Schema):
    parallel: int
    """The count from parallel analysis, capped at the number of identifiable factors."""
    items: list[str] | None = Field(default=None, exclude_if=not_)
    """The features used for the count, if factor analysis would exclude the others."""
    kmo: KMO | None = Field(default=None, exclude=True)
    """The KMO of the features used for the count, which `advice` reports."""


class RecommendedFit(Schema):
    """A `/fit` request body without the table. Unused members are omitted."""

    method: str
    params: dict[str, Any]
    preprocess: dict[str, Any]
    """The request's preprocessing options, plus any that the diagnosis recommends."""
    features: list[str] | None = Field(default=None, exclude_if=not_)
    exclude: list[str] | None = Field(default=None, exclude_if=not_)
    describe: list[str] | None = Field(default=None, exclude_if=not_)
    weights: str | None = Field(default=None, exclude_if=not_)
    weight_kind: WeightKind | None = Field(default=None, exclude_if=not_)


class Segments(Schema):
    """The segments that `recommended.segmentation` gives on this table."""

    kind: Literal["natural", "partition"]
    """`natural`: the rows form these groups. `partition`: a useful division, whose boundaries and
    count are a choice."""
    sizes: list[int]
    """The number of rows in each segment."""
    features: list[str]
    """The columns that the fit uses."""


class Recommended(Schema):
    clustering: RecommendedFit | None = None
    """The recommended clustering method and parameters. Null if no clusters are detected."""
    segmentation: RecommendedFit | None = None
    """A fit that gives 2 to 8 segments, each with at least 5% of the rows, which no single discrete
    column determines. If null, `unavailable` has the reason."""
    reduction: RecommendedFit | None = None
    """Null if parallel analysis retains no component."""


class Diagnosis(Schema):
    """A member that cannot be computed is null, with the reason in `unavailable`."""

    features: list[str]
    """The columns that were examined; a text column appears as its one-hot columns."""
    ignored_columns: list[str]
    column_roles: dict[str, ColumnRole]
    """The role of each column that is not used as a numeric feature."""
    weights: str | None
    """The column of row weights."""
    n_rows: int
    """The number of rows in the table."""
    n_samples: int = 0
    """The number of rows that a fit would use. The members from `constant` on describe these
    rows."""
    missing: MissingValues
    statistics: dict[str, FeatureStatistics]
    """The statistics of each feature that has observed values."""
    constant: list[str] | None = None
    """Features with a single value. They are excluded from the correlations."""
    duplicate: list[Redundancy] | None = None
    """Features that equal another up to scale, offset and sign."""
    collinear: list[Redundancy] | None = None
    """Features that are an exact linear combination of several others, such as a sum score."""
    kmo: KMO | None = None
    bartlett: Bartlett | None = None
    eigenvalues: list[float] | None = None
    """The eigenvalues of the correlation matrix, in descending order."""
    n_components: ComponentCount | None = None
    n_factors: FactorCount | None = None
    distance_contrast: float | None = None
    """The mean ratio of a row's farthest to its nearest distinct neighbour, after scaling."""
    n_clusters: ClusterChoice | None = None
    recommended: Recommended = Field(default_factory=Recommended)
    """The recommended `/fit` request bodies."""
    n_groups: int = 0
    """The number of clusters in the recommended clustering; 0 if there is none."""
    segments: Segments | None = None
    unavailable: dict[str, str] = Field(default_factory=dict)
    """The reason why each null member could not be computed."""
    sampled: dict[str, int] = Field(default_factory=dict)
    """The sample size of each member that was computed on a sample. The key `table` applies to all
    members, including counts: only `n_rows` then describes the full dataset."""
    warnings: list[Notice] = Field(default_factory=list)
    advice: list[str] = Field(default_factory=list)
    """Data problems to fix, then the recommended fits, as sentences."""
