"""HDBSCAN: clusters of any shape and of varying density."""

from methods.hdbscan.estimator import HDBSCAN
from methods.hdbscan.spanning_tree import MutualReachabilityTree

__all__ = ["HDBSCAN", "MutualReachabilityTree"]
