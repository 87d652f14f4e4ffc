from pydantic import Field

from schemas.base import Schema


class NeighborsParams(Schema):
    """Stores the rows, and finds those that are nearest to a new row."""

    n_neighbors: int = Field(default=5, ge=1, le=1000)
    """Number of training rows returned for each new row."""


class NeighborsSummary(Schema):
    median_distances: list[float]
    """For each rank: the median distance from a training row to that neighbour, other than
    itself."""
    duplicate_share: float
    """The fraction of training rows that equal another one."""
