"""Uniform manifold approximation and projection."""

from methods.umap.estimator import UMAP

__all__ = ["UMAP"]
