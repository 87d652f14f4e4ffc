from typing import Literal

from pydantic import Field

from schemas.base import Rows, Schema
from schemas.methods.mixture import MixtureParams, MixtureSummary


class BayesianMixtureParams(MixtureParams):
    """Finds overlapping clusters, with credible intervals for the membership probabilities."""

    draws: int = Field(default=2_000, ge=20, le=20_000)
    """Draws per chain, after a warm-up of a quarter of this number, and at least 100."""
    chains: int = Field(default=4, ge=2, le=16)
    """The number of MCMC chains."""
    inference: Literal["auto", "gibbs", "variational"] = "auto"
    """`auto` is Gibbs sampling up to 10,000 rows and 5 million rows × features²."""
    weight_concentration_prior: float = Field(default=1.0, ge=0.01, le=1_000)
    """The concentration of the Dirichlet prior on the weights, in pseudo-rows per cluster."""


class PriorSummary(Schema):
    """Each cluster's normal-inverse-Wishart prior, in the scaled space."""

    mean: list[float]
    """The table's mean."""
    mean_precision: float
    """The weight of the prior on a centre, in rows."""
    degrees_of_freedom: float
    """The number of features + 4, which gives the prior on a covariance the weight of three rows.
    """
    covariance: Rows | None
    """The prior mean of a covariance: the EM fit's pooled covariance. Null above 30 features."""


class BayesianMixtureSummary(MixtureSummary):
    centers_lower: Rows | None
    """The lower bound of each centre's 95% credible interval. Null if `reduce` has no inverse."""
    centers_upper: Rows | None
    """The upper bound of that interval."""
    weights_lower: list[float]
    """The lower bound of each weight's 95% credible interval."""
    weights_upper: list[float]
    """The upper bound of that interval."""
    r_hat: float | None
    """The worst rank-normalised R-hat of centres, weights and likelihood. Null if variational."""
    ess_bulk: float | None
    """Their lowest effective sample size, for means. Null if variational."""
    ess_tail: float | None
    """Their lowest effective sample size, for 5% and 95% quantiles. Null if variational."""
    inference: Literal["gibbs", "variational"]
    """The inference algorithm that was used."""
    n_stored_draws: int
    """The number of draws that predictions average over."""
    prior: PriorSummary
