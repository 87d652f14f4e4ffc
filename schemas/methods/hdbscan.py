from typing import Annotated, Literal

from pydantic import Field

from schemas.base import Schema


class HDBSCANParams(Schema):
    """Finds clusters of any shape and of varying density, and labels the other rows as noise."""

    min_cluster_size: Annotated[int, Field(ge=2, le=10**9)] | Literal["auto"] = "auto"
    """The minimum number of rows in a cluster. `auto` is 1.5% of the rows, or a larger fraction of
    a small table. For embeddings, if `min_samples` and `cluster_selection_method` are also `auto`,
    the three are selected together by the quality of the clusters.
    """
    min_samples: Annotated[int, Field(ge=1, le=1000)] | Literal["auto"] = "auto"
    """A row's core distance is the distance to this neighbour, counting itself. Higher values give
    smoother clusters and more noise. `auto` is the smaller of 10 and `min_cluster_size`.
    """
    cluster_selection_method: Literal["auto", "eom", "leaf"] = "auto"
    """`eom` (excess of mass) selects a cluster if it is more stable than its subclusters. `leaf`
    selects the leaves of the condensed tree. `auto` is `eom`, unless selected for embeddings.
    """
    assign_noise: bool | Literal["auto"] = "auto"
    """Assign every row, including new rows, to its nearest cluster, so that none is labelled -1.
    `auto` is true if the other parameters are selected for embeddings, and otherwise false.
    """
