from typing import Annotated, Literal

from pydantic import Field

from schemas.base import Rows, Schema
from schemas.methods.profiles import ClusterSummary


class HierarchicalParams(Schema):
    """Merges the rows, or the objects of a distance matrix, into a tree, and cuts it."""

    n_clusters: Annotated[int, Field(ge=1, le=1000)] | Literal["auto"] = "auto"
    """The number of clusters. `auto` selects the best silhouette, from 2 to 10 clusters."""
    linkage: Literal["ward", "average", "complete"] = "ward"
    """Which two clusters are merged next. `ward`: those that add the least inertia. `average`:
    those with the lowest mean distance between their rows. `complete`: those with the lowest
    maximum distance."""
    metric: Literal["auto", "euclidean", "precomputed"] = "auto"
    """The distance between rows, or `precomputed` if the table has distances. `auto` is
    `precomputed` for a square, symmetric table with a zero diagonal, and else `euclidean`."""


class HierarchicalSummary(ClusterSummary):
    n_clusters: int
    """The number of clusters into which the tree was cut."""
    sizes: list[int]
    """The number of rows in each cluster."""
    centers: Rows | None
    """Cluster by feature: the means, inverse-transformed as for k-means. Null for a distance
    matrix."""
    merge_heights: list[float]
    """The heights of the last 200 merges at most, ascending, in the scaled space. They are those
    of R's `hclust`, where `ward` is `ward.D2`."""
