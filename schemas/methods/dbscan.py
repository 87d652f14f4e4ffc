from typing import Annotated, Literal

from pydantic import Field

from schemas.base import Rows, Schema
from schemas.methods.profiles import ClusterSummary


class DBSCANParams(Schema):
    """Finds dense clusters of any shape, and labels the other rows as noise."""

    eps: Annotated[float, Field(gt=0, le=1e150)] | Literal["auto"] = "auto"
    """The maximum distance between neighbours, in the scaled space. `auto` selects it from the
    longest range over which the number of clusters is constant.
    """
    min_samples: Annotated[int, Field(ge=1, le=1000)] | Literal["auto"] = "auto"
    """The minimum number of rows within `eps` of a core point, itself included. `auto` is 5 if
    `eps` is set, and otherwise grows logarithmically with the number of rows.
    """


class DensitySummary(ClusterSummary):
    n_clusters: int
    """The number of clusters."""
    sizes: list[int]
    """Rows in each cluster."""
    n_noise: int
    """Rows in no cluster, labelled -1."""
    centers: Rows
    """Each cluster's mean in original units. It may be outside a non-convex cluster."""


class DBSCANSummary(DensitySummary):
    n_core: int
    """Rows that are core points."""
