"""The retained posterior draws."""

from dataclasses import dataclass

from methods.mixture.gaussians import GaussianComponents
from methods.numerics.arrays import Matrix


@dataclass
class PosteriorDraws:
    """Posterior draws in standardised units, with label switching removed."""

    weights: Matrix
    """Shape (n_chains, n_draws, n_clusters)."""
    means: Matrix
    """Shape (n_chains, n_draws, n_clusters, n_features)."""
    log_likelihoods: Matrix | None
    """Shape (n_chains, n_draws). None if the draws are independent."""
    coefficients: Matrix
    """Shape (n_stored, n_clusters, n_terms): the thinned draws that prediction uses."""
    posterior_mean: GaussianComponents
    """The posterior means of weights, centres and covariances."""
