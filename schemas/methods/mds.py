from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from schemas.base import RandomState, Schema
from schemas.tables import Label, stringify_large_integers

Metric = Literal[
    "euclidean", "manhattan", "cosine", "correlation", "hamming", "jaccard", "precomputed"
]
Ties = Literal["primary", "secondary"]


class MDSParams(Schema):
    """Computes an embedding that preserves the distances between rows, or a distance matrix."""

    n_components: int = Field(default=2, ge=1, le=100)
    """Number of embedding dimensions."""
    metric: Metric | Literal["auto"] = "auto"
    """The distance between rows, or `precomputed` if the table has distances. `auto` is
    `precomputed` for a square, symmetric table with a zero diagonal, and else `euclidean`."""
    algorithm: Literal["smacof", "classical", "nonmetric"] = "smacof"
    """`smacof` fits the distances, `nonmetric` only their order, `classical` is R's cmdscale."""
    ties: Ties = "primary"
    """For `nonmetric`: tied dissimilarities may get different disparities (`primary`), or must
    get the same one (`secondary`)."""
    n_landmarks: Annotated[int, Field(ge=10, le=1_000_000)] | Literal["auto"] | None = "auto"
    """Fit on this many sampled rows and embed the others out of sample; null fits every row.
    `auto` is 1,000 for more than 3,000 rows of features, and else null."""
    random_state: RandomState = 0


class MDSSummary(Schema):
    stress: float
    """sqrt(sum (distance - disparity)² / sum disparity²) over pairs of rows. For `nonmetric` it
    equals Kruskal's stress-1. With landmarks it is estimated on a separate sample of rows."""
    stress_per_point: list[float] | None
    """Each fitted row's fraction of the squared error. Null if the stress is from a sample."""
    labels: Annotated[list[Label], AfterValidator(stringify_large_integers)] | None
    """The row labels of `stress_per_point`, if the table has any."""
    n_landmarks: int | None
    """Number of sampled rows that the model was fitted on. Null if it was fitted on all."""
    n_iter: int = 0
    """Iterations of the best initialisation. 0 for `classical`."""
    eigenvalues: list[float] | None = None
    """`classical`: of the double-centred matrix, descending. Trailing zeros may be omitted."""
    n_negative_eigenvalues: int | None = None
    """`classical`: more than 0 means that the distances are not Euclidean."""
    goodness_of_fit: list[float] | None = None
    """`classical`: the retained eigenvalues' sum over the absolute sum, and the positive sum."""
