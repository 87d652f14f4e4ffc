from typing import Annotated, Literal

from pydantic import Field

from schemas.base import RandomState, Schema


class TSNEParams(Schema):
    """Computes an embedding that preserves each row's nearest neighbours."""

    n_components: int = Field(default=2, ge=1, le=3)
    """Number of embedding dimensions."""
    perplexity: Annotated[float, Field(ge=1, le=500)] | Literal["auto"] = "auto"
    """Effective number of neighbours per row. `auto` is 30, or less in a small table."""
    random_state: RandomState = 0


class TSNESummary(Schema):
    kl_divergence: float
    """Between the neighbour probabilities of the input and the embedding. Lower is better."""
    n_distinct_rows: int
    """Number of embedded points. Duplicate rows share one."""
