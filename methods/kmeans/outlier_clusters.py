"""Detection of k-means clusters that consist of a few distant outliers."""

import numpy as np

from methods.framework.tiny_clusters import find_tiny_clusters
from methods.kmeans.search import Clustering
from methods.numerics.arrays import Mask
from methods.numerics.nearest_center import find_nearest_centers

# An outlier cluster's minimum distance from the nearest large cluster's centre, in units of the RMS
# distance of inliers from their centre, and from the overall mean. The first unit alone tends to 0
# as k grows.
MIN_WITHIN_CLUSTER_RADII, MIN_TOTAL_RADII = 3.0, 1.5


def find_outlier_clusters(clustering: Clustering) -> Mask:
    """Return a mask of shape `(n_clusters,)`: the clusters that are both small and distant."""
    n_rows = clustering.sizes.sum()
    is_small = clustering.sizes <= min(max(5, np.sqrt(n_rows) / 2), clustering.sizes.max() / 6)
    centers = clustering.centers[~is_small]
    proportions = clustering.sizes[~is_small] / clustering.sizes[~is_small].sum()
    within_variance = clustering.inertias[~is_small].sum() / clustering.sizes[~is_small].sum()
    total_variance = within_variance + proportions @ np.square(centers - proportions @ centers).sum(
        axis=1
    )
    squared_distances = find_nearest_centers(clustering.centers, centers).squared_distances
    return is_small & (
        squared_distances
        > max(MIN_WITHIN_CLUSTER_RADII**2 * within_variance, MIN_TOTAL_RADII**2 * total_variance)
    )


def find_spurious_clusters(clustering: Clustering) -> Mask:
    """Return a mask of shape `(n_clusters,)`: the clusters that "auto" must avoid."""
    return find_outlier_clusters(clustering) | find_tiny_clusters(clustering.sizes)
