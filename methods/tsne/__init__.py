"""t-distributed stochastic neighbour embedding."""

from methods.tsne.estimator import TSNE

__all__ = ["TSNE"]
