"""Reliability of a sum score, from the item covariance matrix after reverse keying."""

import numpy as np

from methods.numerics.arrays import Matrix, Vector


def compute_cronbach_alpha(covariance: Matrix) -> float | None:
    """Return Cronbach's (1951) alpha, or None if it is undefined."""
    if (n_items := len(covariance)) < 2 or covariance.sum() <= 0:
        return None
    return n_items / (n_items - 1) * (1 - covariance.trace() / covariance.sum())


def compute_alphas_if_deleted(covariance: Matrix) -> list[float | None]:
    return [
        compute_cronbach_alpha(covariance[is_retained][:, is_retained])
        for is_retained in ~np.eye(len(covariance), dtype=bool)
    ]


def compute_item_total_correlations(covariance: Matrix) -> Vector:
    """Return the correlation of each item with the sum of the other items."""
    variances = covariance.diagonal()
    rest_covariances = covariance.sum(axis=0) - variances
    return rest_covariances / np.sqrt(
        variances * (covariance.sum() - 2 * rest_covariances - variances)
    )
