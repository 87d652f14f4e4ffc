from typing import Literal

from schemas.methods.mixture import CovarianceType, MixtureParams, MixtureSummary


class GaussianMixtureParams(MixtureParams):
    """Finds clusters that may overlap, and gives each row's membership probabilities."""

    covariance_type: Literal[CovarianceType, "auto"] = "auto"
    """A matrix per cluster (`full`), one for all (`tied`), or variances per feature (`diag`) or
    per cluster (`spherical`). `auto` is `full`, unless there are too few rows or too many features.
    """


class GaussianMixtureSummary(MixtureSummary):
    log_likelihood: float
    """Total over the training rows, in original units; after `reduce` or `scale=unit`, in
    the units of their output."""
    n_parameters: int
    bic: float
    """Lower is better, as in scikit-learn; mclust uses the opposite sign."""
    icl: float
    """BIC plus a penalty for rows whose cluster is uncertain. Lower is better."""
    n_iter: int
    """EM iterations on all rows, after the best initialisation was selected."""
    converged: bool
