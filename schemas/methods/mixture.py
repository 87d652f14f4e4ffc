"""Parameters and summary fields shared by both mixtures."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.base import RandomState, Rows, Schema
from schemas.methods.profiles import ClusterSummary

CovarianceType = Literal["full", "tied", "diag", "spherical"]
MAX_REPORTED_FEATURES = 30


class MixtureParams(Schema):
    n_clusters: Annotated[int, Field(ge=1, le=100)] | Literal["auto"] = "auto"
    """The number of clusters; `auto` selects the number with the lowest BIC."""
    max_clusters: int = Field(default=20, ge=1, le=100)
    """The largest number that `auto` tries. The search stops three beyond the lowest BIC."""
    n_init: int = Field(default=10, ge=1, le=100)
    """The number of k-means initialisations of EM; with `auto`, only for the best candidates."""
    max_iter: int = Field(default=500, ge=1, le=10_000)
    """The maximum number of EM iterations on all rows."""
    random_state: RandomState = 0


class Candidate(Schema):
    """The highest-likelihood fit for one number of clusters and covariance type."""

    n_clusters: int
    covariance_type: CovarianceType
    log_likelihood: float
    n_parameters: int
    bic: float
    """Lower is better, as in scikit-learn; mclust uses the opposite sign."""
    icl: float
    """BIC plus a penalty for rows whose cluster is uncertain. Lower is better."""


class MixtureSummary(ClusterSummary):
    centers: Rows
    """One row per cluster: the fitted centres, inverse-transformed. With `log`, a value is the
    geometric mean of 1 + x, minus 1; with `scale=unit`, the mean of the normalised rows; after
    `reduce`, a reconstruction, or the rows' mean if there is no inverse. `profiles` has the rows'
    arithmetic means."""
    weights: list[float]
    """The mixing weights: each cluster's fraction of the population."""
    sizes: list[int]
    """The number of training rows assigned to each cluster by highest probability."""
    covariances: list[Rows] | None
    """A matrix per cluster, in original units; with `scale=unit`, of the normalised rows. Null with
    more than 30 features, and with `log` or `reduce`.
    """
    selection: list[Candidate]
    """BIC and ICL of the EM fit for each number of clusters that was tried."""
