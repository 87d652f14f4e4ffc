"""Detection of clusters of a few rows, and the warning about them."""

import numpy as np

from methods.framework.fit_result import WarningList, list_cluster_parts
from methods.numerics.arrays import Integers, Mask, Vector


def find_tiny_clusters(sizes: Vector) -> Mask:
    """Return a mask of the clusters that have too few rows to be groups, at any distance."""
    return sizes <= min(np.clip(0.05 * sizes.mean(), 1, 5), sizes.max() / 6)


def warn_about_tiny_clusters(sizes: Integers, warnings: WarningList) -> None:
    tiny_labels = np.flatnonzero(sizes <= min(5, 0.05 * sizes.mean()))
    if tiny_labels.size:
        warnings.add_about_clusters(
            "tiny_clusters",
            f"Only {sizes[tiny_labels].sum():,} of {sizes.sum():,} rows are in the clusters "
            "labelled ",
            *list_cluster_parts(tiny_labels.tolist()),
            ". Their centres show which values differ: check those for errors or missing-value "
            "codes, or set 'log' for skewed features.",
        )
