"""A Gaussian mixture, fitted by expectation-maximisation (EM). The algorithm is in `mixture`."""

from methods.gaussian_mixture.estimator import GaussianMixture

__all__ = ["GaussianMixture"]
