from typing import Annotated, Literal

from pydantic import Field

from schemas.base import RandomState, Rows, Schema
from schemas.methods.profiles import ClusterSummary


class KMeansParams(Schema):
    """Partitions the rows into compact clusters by minimising the inertia."""

    n_clusters: Annotated[int, Field(ge=1, le=65_536)] | Literal["auto"] = "auto"
    """The number of clusters. `auto` selects the one with the best silhouette."""
    max_clusters: int = Field(default=60, ge=2, le=200)
    """The largest number that `auto` tries. It exceeds 10 only while the silhouette improves."""
    n_init: Annotated[int, Field(ge=1, le=1000)] | Literal["auto"] = "auto"
    """The number of starts to compare. `auto` is 10, and fewer for large fits."""
    profiles: bool | Literal["auto"] = "auto"
    """Whether to compute each cluster's profile and rule. `auto` does, unless there are over 50
    centres with over 20,000 values in total.
    """
    random_state: RandomState = 0


class ClusterChoice(Schema):
    """The k-means inertia and silhouette for each number of clusters."""

    k: list[int]
    """The values of k: 1 to 10 if there are enough distinct rows, and more while the fit improves.
    """
    inertia: list[float]
    """For each k, the sum of squared distances to the nearest centre, in the scaled space."""
    silhouette: list[float | None]
    """For each k, the mean silhouette, from -1 to 1. Null for one cluster."""
    elbow: int
    """The k at which the inertia curve is farthest below the line between its endpoints."""
    best_silhouette: int
    """The k with the highest silhouette. A k above 10 must exceed its baseline, and a k with a
    cluster of a few outliers is selected only if every k has one. A refit keeps the previous
    k unless that is clearly worse.
    """
    baseline_silhouette: float
    """The silhouette at that k on null reference data: similar tables with unimodal columns."""
    has_structure: bool
    """Whether the fit at that k is clearly better than on the null reference data."""
    n_far_rows: int = 0
    """The number of outliers that were excluded from these scores and from the centres."""
    inertia_sample_size: int | None
    """Size of the sample from which the table's inertia was estimated. Null if from all rows."""
    silhouette_sample_size: int | None
    """Size of the sample on which the silhouettes were computed. Null if on all rows."""


class KMeansSummary(ClusterSummary):
    centers: Rows
    """Cluster by feature: the fitted centres, inverse-transformed. With `log`, a value is the
    geometric mean of 1 + x, minus 1; with `scale=unit`, the mean of the normalised rows; after
    `reduce`, a reconstruction, or the rows' mean if there is no inverse. `profiles` has the rows'
    arithmetic means."""
    sizes: list[int]
    """The number of rows in each cluster."""
    weighted_sizes: list[float] | None
    """Each cluster's total weight, by which the clusters are then ordered. Null without weights."""
    inertia: float
    """Sum of squared distances to the nearest centre, in the scaled space."""
    inertia_per_cluster: list[float]
    """Each cluster's contribution to the inertia."""
    silhouette: float | None
    """Mean silhouette, from -1 to 1. Null for one cluster, and for over 500 in a large table."""
    silhouette_per_cluster: list[float | None]
    """Each cluster's mean silhouette. Null for a cluster with no rows in the sample."""
    silhouette_sample_size: int | None
    """Size of the sample on which the silhouettes were computed. Null if on all rows."""
    stability: list[float | None] | None = None
    """Each cluster's mean bootstrap Jaccard index, from 0 to 1. Null for a cluster with no rows in
    the sample, and for all if there are too many to refit.
    """
    selection: ClusterChoice | None
    """The scores by which `n_clusters` was selected, if it was `auto`."""
