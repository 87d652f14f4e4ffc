"""Agglomerative hierarchical clustering."""

from methods.hierarchical.estimator import HierarchicalClustering

__all__ = ["HierarchicalClustering"]
