"""k-means: the estimator, and its search functions for use on a numpy array."""

from methods.kmeans.dithering import dither_discrete_columns
from methods.kmeans.estimator import KMeans
from methods.kmeans.lloyd import compute_initial_labels
from methods.kmeans.search import Clustering, find_clusters
from methods.kmeans.silhouette_scan import MAX_EXHAUSTIVE_K
from methods.kmeans.warm_start import is_clearly_better, list_initial_partitions

__all__ = [
    "MAX_EXHAUSTIVE_K",
    "Clustering",
    "KMeans",
    "compute_initial_labels",
    "dither_discrete_columns",
    "find_clusters",
    "is_clearly_better",
    "list_initial_partitions",
]
