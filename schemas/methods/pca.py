from typing import Annotated, Literal

from pydantic import Field

from schemas.base import RandomState, Rows, Schema

Count = Annotated[int, Field(ge=1, le=100_000)]
Fraction = Annotated[float, Field(gt=0, lt=1)]


class PCAParams(Schema):
    """Compresses correlated measurements into a few components."""

    n_components: Count | Fraction | Literal["auto"] = 2
    """A count, a fraction of the variance such as 0.9, or `auto` for parallel analysis.

    The default is 2, or 1 if the table allows only one component.
    """
    whiten: bool = False
    """Scale the scores to unit variance."""
    random_state: RandomState = 0


class ComponentEvidence(Schema):
    """Parallel analysis: components are retained while the eigenvalue exceeds its threshold."""

    eigenvalues: list[float]
    """The eigenvalues of the correlation matrix, in descending order."""
    thresholds: list[float]
    """The 95th percentile of each eigenvalue for uncorrelated columns."""


class PCASummary(Schema):
    explained_variance: list[float]
    """The variance of each component's scores before whitening, with divisor n - 1."""
    explained_variance_ratio: list[float]
    """Each component's fraction of the total variance."""
    cumulative_variance_ratio: list[float]
    """The cumulative sum of `explained_variance_ratio`."""
    components: Rows
    """Shape (n_components, n_features), with rows of unit length. In a model's first version, each
    row's largest entry is positive.
    """
    loadings: Rows
    """Shape (n_features, n_components): the correlations. 0 for a constant feature."""
    contributions: Rows
    """Shape (n_features, n_components): each feature's percentage of each component."""
    communalities: list[float]
    """The fraction of each feature's variance that the components explain."""
    scree: list[float]
    """The explained variance ratios of the leading components, including discarded ones."""
    parallel_analysis: ComponentEvidence | None = None
    """With `n_components=auto`: the evidence for the count."""
