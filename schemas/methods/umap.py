from typing import Annotated, Literal

from pydantic import Field

from schemas.base import RandomState, Schema


class UMAPParams(Schema):
    """Computes an embedding of the rows' neighbour graph, to plot or to cluster."""

    n_components: int = Field(default=2, ge=1, le=100)
    """Number of embedding dimensions: 2 to plot, 5 to 10 to cluster."""
    n_neighbors: Annotated[int, Field(ge=2, le=500)] | Literal["auto"] = "auto"
    """Neighbours per row, including the row itself. `auto` is 15, or less in a small table."""
    min_dist: float = Field(default=0.1, ge=0, le=1)
    """Embedded points that are closer than this count as equally similar. 0 packs clusters."""
    random_state: RandomState = 0


class UMAPSummary(Schema):
    neighbor_recall: float
    """The mean share of a row's neighbours that are also its nearest rows in the embedding."""
    n_distinct_rows: int
    """Number of embedded points. Duplicate rows share one."""
