"""DBSCAN: clusters of any shape, as connected regions of high density."""

from methods.dbscan.estimator import DBSCAN

__all__ = ["DBSCAN"]
