"""Detects groups of rows that the previous model assigns to a cluster that they do not resemble.

A model labels every row, also those of a segment that it has never seen. Among categories, or near
a cluster, such rows are not outliers one by one, but their mean differs from the cluster's.
"""

import numpy as np

from methods.numerics.arrays import Integers, Mask, Matrix, Vector

MAX_STANDARDIZED_SHIFT = 2.0
"""In standard deviations of a cluster's rows, along the shift of their mean. With a lower value, a
drifting cluster loses its id. With a higher one, a segment that replaces it inherits the id.
"""


def find_foreign_rows(
    X: Matrix, weights: Vector, new_labels: Integers, old_labels: Integers, old_means: Matrix
) -> Mask:
    """Return a mask of the rows that do not continue their previous cluster.

    `X` and `old_means`, the previous clusters' training means, are in the same standardised space.
    """
    from scipy.spatial.distance import cdist

    new_sizes = np.bincount(new_labels + 1, weights).astype(float)[new_labels + 1]
    members, shifts = {}, {}
    for label in np.unique(old_labels[old_labels >= 0]):
        rows = np.flatnonzero(old_labels == label)
        residuals = np.nan_to_num(X[rows] - old_means[label])
        is_member = _select_members(residuals, weights[rows], new_labels[rows], new_sizes[rows])
        members[label] = rows[is_member], residuals[is_member]
        shifts[label] = np.average(residuals[is_member], axis=0, weights=weights[rows[is_member]])

    is_foreign = old_labels >= 0
    common_shift = np.median([*shifts.values()], axis=0) if shifts else 0
    separations = cdist(old_means, old_means)
    np.fill_diagonal(separations, np.inf)
    for label, (rows, residuals) in members.items():
        # A shift of all clusters replaces none of them.
        shift = min(shifts[label], shifts[label] - common_shift, key=np.linalg.norm)
        deviations = (residuals - shifts[label]) @ shift
        spread = np.sqrt(np.average(deviations**2, weights=weights[rows]))
        is_far = np.linalg.norm(shift) > separations[label].min() / 2
        is_foreign[rows] = is_far and shift @ shift > MAX_STANDARDIZED_SHIFT * spread
    return is_foreign


def _select_members(
    residuals: Matrix, weights: Vector, new_labels: Integers, new_sizes: Vector
) -> Mask:
    """Select the rows of one previous cluster that continue it. `residuals` are from its mean.

    If it was only split, the mean of all rows is unchanged, and all are selected. If a segment was
    added, that mean has moved, and one new cluster is much nearer to the previous mean.
    """
    labels, first_rows, parts = np.unique(new_labels, return_index=True, return_inverse=True)
    sizes, means = np.bincount(parts, weights), np.zeros((len(labels), residuals.shape[1]))
    np.add.at(means, parts, residuals * (weights / sizes[parts])[:, None])
    mean = np.average(means, axis=0, weights=sizes)
    spread = np.sqrt(np.average(np.square(means - mean).sum(axis=1), weights=sizes))
    is_candidate = (labels >= 0) & (2 * sizes > new_sizes[first_rows])
    distances = np.where(is_candidate, np.linalg.norm(means, axis=1), np.inf)
    if np.linalg.norm(mean) > max(2 * distances.min(), spread / 2):
        return parts == distances.argmin()
    return np.ones(len(parts), bool)
