"""Kernel PCA: principal components in feature space (Schölkopf, Smola and Müller, 1998)."""

from methods.kernel_pca.estimator import KernelPCA

__all__ = ["KernelPCA"]
