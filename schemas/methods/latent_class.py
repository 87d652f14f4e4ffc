from pydantic import Field

from schemas.base import Schema
from schemas.methods.mixture import MixtureParams
from schemas.methods.profiles import ClusterSummary


class LatentClassParams(MixtureParams):
    """Finds segments in categorical and mixed tables, and gives membership probabilities."""

    n_init: int = Field(default=20, ge=1, le=100)
    """The number of initialisations of EM for each number of classes."""
    max_iter: int = Field(default=1000, ge=1, le=10_000)
    """The maximum number of EM iterations on all rows."""


class LatentClassCandidate(Schema):
    """The highest-likelihood fit for one number of classes."""

    n_clusters: int
    log_likelihood: float
    n_parameters: int
    bic: float
    """Lower is better, as in poLCA."""


class LatentClassSummary(ClusterSummary):
    weights: list[float]
    """The mixing weights: each class's fraction of the population."""
    sizes: list[int]
    """The number of training rows assigned to each class by highest probability."""
    item_probabilities: dict[str, dict[str, list[float]]]
    """By feature and value, the probability of that value in each class. The values of a binned
    number are ranges, such as `18 to 29`."""
    log_likelihood: float
    """Total over the observed values of the training rows, with numbers as their bins."""
    n_parameters: int
    bic: float
    """Lower is better, as in poLCA."""
    selection: list[LatentClassCandidate]
    """The fit for each number of classes that was tried."""
    n_iter: int
    """EM iterations on all rows, after the best initialisation was selected."""
    converged: bool
