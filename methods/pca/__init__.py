"""Principal component analysis: the eigenvectors of the covariance matrix (Hotelling, 1933)."""

from methods.pca.estimator import PCA

__all__ = ["PCA"]
