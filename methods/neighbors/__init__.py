"""Exact nearest-neighbour search among the training rows."""

from methods.neighbors.estimator import Neighbors

__all__ = ["Neighbors"]
