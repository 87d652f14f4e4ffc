"""A Bayesian Gaussian mixture, fitted by Gibbs sampling or variational inference."""

from methods.bayesian_mixture.estimator import BayesianMixture

__all__ = ["BayesianMixture"]
