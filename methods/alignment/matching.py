"""Similarity measures between two models' clusters or axes, and their optimal matching.

A similarity matrix has shape (n_new, n_old), where each count is of clusters or of axes.
"""

from typing import Literal

import numpy as np

from methods.numerics.arrays import Integers, Matrix, Vector

AxisInvariance = Literal["none", "sign", "order", "rotation"]
"""The transformations of a method's axes that preserve its fit. Each includes the previous ones."""

JACCARD_THRESHOLD = 0.5
"""At or below this Jaccard index, a cluster counts as dissolved (Hennig, 2008)."""
CONGRUENCE_THRESHOLD = 0.85
"""Above this congruence, two factors are fairly similar (Lorenzo-Seva and ten Berge, 2006)."""


def compute_jaccard_indices(
    new_labels: Integers,
    old_labels: Integers,
    shape: tuple[int, int],
    weights: Vector,
    novelty: Vector,
) -> Matrix:
    """Return the weighted Jaccard index of each pair of new and old clusters. Noise has label -1.

    The old model labels even rows that are unlike its training data. A row's weight in its old
    cluster therefore decays quickly as `novelty` exceeds 1, so that a new cluster does not inherit
    the label of the nearest old one.
    """
    discounted_weights = weights * np.clip(novelty, 1, 3) ** -8.0
    intersections = np.zeros((shape[0] + 1, shape[1] + 1))
    np.add.at(intersections, (new_labels + 1, old_labels + 1), discounted_weights)
    new_sizes = np.bincount(new_labels + 1, weights, len(intersections))
    unions = new_sizes[:, None] + intersections.sum(axis=0) - intersections
    return (intersections / np.where(unions > 0, unions, 1))[1:, 1:]


def compute_congruences(new: Matrix, old: Matrix) -> Matrix:
    """Return Tucker's congruence, the cosine of each pair of columns. Two zero columns give 1."""
    norm_products = np.outer(np.linalg.norm(new, axis=0), np.linalg.norm(old, axis=0))
    cosines = (new.T @ old / np.where(norm_products > 0, norm_products, 1)).clip(-1, 1)
    return np.where(np.outer(~new.any(axis=0), ~old.any(axis=0)), len(new) > 0, cosines)


def find_best_permutation(similarities: Matrix, match_threshold: float) -> Integers:
    """Return the index of the new cluster or axis for each output position, shape (n_new,).

    This is a linear assignment (Hungarian matching) that favours pairs with a similarity above
    `match_threshold`. Positions are consecutive from 0, so old positions from n_new on are
    unavailable. Unmatched clusters or axes fill the remaining positions in their original order.
    """
    from scipy.optimize import linear_sum_assignment

    n_new = len(similarities)
    gains = _resize_columns(similarities + (similarities > match_threshold), n_new)
    ranks = np.arange(n_new) / n_new
    return linear_sum_assignment(gains.T + 1e-9 * np.outer(ranks, ranks), maximize=True)[1]


def compute_axis_transform(new: Matrix, old: Matrix, invariance: AxisInvariance) -> Matrix:
    """Return the orthogonal matrix allowed by `invariance` that best maps `new` to `old`."""
    n_axes = new.shape[1]
    if invariance == "none":
        return np.eye(n_axes)
    if invariance == "rotation":  # Orthogonal Procrustes (Schönemann, 1966).
        U, _, Vt = np.linalg.svd(new.T @ _resize_columns(old, n_axes))
        return U @ Vt
    cosines = compute_congruences(new, old)
    order = (
        find_best_permutation(abs(cosines), CONGRUENCE_THRESHOLD)
        if invariance == "order"
        else np.arange(n_axes)
    )
    # A moved axis takes the sign of its match, not of the old axis at its new position.
    ordered_cosines = cosines[order]
    same_position_cosines = _resize_columns(cosines[order], n_axes).diagonal()
    best_cosines = ordered_cosines[np.arange(n_axes), abs(ordered_cosines).argmax(axis=1)]
    sign_source = np.where(
        abs(best_cosines) > CONGRUENCE_THRESHOLD, best_cosines, same_position_cosines
    )
    return np.eye(n_axes)[:, order] * np.where(sign_source < 0, -1, 1)


def _resize_columns(matrix: Matrix, n_columns: int) -> Matrix:
    """Truncate or zero-pad `matrix` to `n_columns` columns."""
    return np.pad(matrix[:, :n_columns], [(0, 0), (0, max(n_columns - matrix.shape[1], 0))])
