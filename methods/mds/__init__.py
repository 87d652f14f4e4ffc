"""Multidimensional scaling."""

from methods.mds.estimator import MDS

__all__ = ["MDS"]
