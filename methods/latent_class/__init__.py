"""Latent class analysis: a mixture of independent categorical features, fitted by EM."""

from methods.latent_class.estimator import LatentClass

__all__ = ["LatentClass"]
