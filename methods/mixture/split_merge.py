"""Split and merge proposals, from which EM continues (Ueda and others, 2000).

Each function takes one mixture's sufficient statistics, of shape (n_clusters, n_terms), and returns
those of several proposals, best first.
"""

import numpy as np
from scipy.special import entr

from methods.mixture.gaussians import CovarianceModel
from methods.mixture.observations import MIN_LOG_RESPONSIBILITY, Observations
from methods.mixture.quadratic_basis import apply_softmax
from methods.numerics.arrays import Matrix
from methods.numerics.euclidean import compute_squared_distances

POWER_ITERATIONS = 6
"""An approximate principal axis suffices, because EM corrects the split."""
PARTIAL_EM_ITERATIONS = 2
"""Partial EM steps within each cluster. More gain little; each costs four ordinary EM steps."""


def propose_merges(sample: Observations, model: CovarianceModel, stats: Matrix) -> Matrix:
    """Return proposals in which one cluster is merged into the others.

    The candidates are the two clusters, or the quarter of many, whose rows lose the least log
    density when reassigned.
    """
    n_proposals = min(max(2, len(stats) // 4), len(stats) - 1)
    coefficients = model.run_m_step(stats).compute_coefficients(sample.basis)
    logits = sample.compute_log_densities(coefficients)
    second_best, best = np.partition(logits, -2, axis=0)[-2:]
    losses = np.bincount(
        logits.argmax(axis=0), (best - second_best) * sample.row_weights, len(stats)
    )
    reduced = [
        np.delete(coefficients, cluster, axis=0) for cluster in np.argsort(losses)[:n_proposals]
    ]
    return sample.run_e_step(np.array(reduced), use_float32=True)[1]


def propose_splits(
    sample: Observations, model: CovarianceModel, stats: Matrix, n_proposals: int
) -> Matrix:
    """Return the best `n_proposals` mixtures in which one cluster is split in two.

    All clusters are split by all rules at once. In the partial EM steps, the two children divide
    only their parent's responsibilities.
    """
    k, basis = len(stats), sample.basis
    responsibilities = sample.compute_log_densities(
        model.run_m_step(stats).compute_coefficients(basis)
    )
    log_likelihoods = apply_softmax(responsibilities, MIN_LOG_RESPONSIBILITY, use_float32=True)
    parent_log_densities = log_likelihoods + np.log(responsibilities)
    responsibilities *= sample.row_weights
    split_masks = _initialize_splits(sample, model, responsibilities)
    n_rules = len(split_masks)

    def compute_child_stats(design: Matrix, rows: slice, first_child: Matrix) -> Matrix:
        return (first_child * responsibilities[:, rows]).reshape(n_rules * k, -1) @ design.T

    def run_partial_e_step(design: Matrix, rows: slice) -> Matrix:
        logits = (coefficients @ design).reshape(n_rules, k, 2, -1)
        split_log_densities = apply_softmax(logits, MIN_LOG_RESPONSIBILITY, use_float32=True)
        gains = np.vecdot(
            split_log_densities - parent_log_densities[:, rows], responsibilities[:, rows]
        )
        return np.column_stack([gains.ravel(), compute_child_stats(design, rows, logits[:, :, 0])])

    def pair_children(first_child: Matrix) -> Matrix:
        first_child = first_child.reshape(n_rules, k, -1)
        return np.stack([first_child, parent_stats - first_child], axis=2).reshape(
            n_rules, 2 * k, -1
        )

    parent_stats = sample.sum_over_chunks(
        lambda design, rows: responsibilities[:, rows] @ design.T, k
    )
    child_stats = pair_children(
        sample.sum_over_chunks(
            lambda design, rows: compute_child_stats(design, rows, split_masks[..., rows]),
            n_rules * k,
        )
    )
    for _ in range(PARTIAL_EM_ITERATIONS):
        coefficients = (
            model.run_m_step(child_stats).compute_coefficients(basis).reshape(2 * n_rules * k, -1)
        )
        totals = sample.sum_over_chunks(run_partial_e_step, 2 * n_rules * k)
        child_stats = pair_children(totals[:, 1:])
    pairs = child_stats.reshape(n_rules * k, 2, -1)
    best = np.argsort(-totals[:, 0], kind="stable")[:n_proposals]
    return np.array(
        [np.vstack([np.delete(parent_stats, index % k, axis=0), pairs[index]]) for index in best]
    )


def _initialize_splits(
    sample: Observations, model: CovarianceModel, responsibilities: Matrix
) -> Matrix:
    """Return the initial splits as a mask of shape (n_rules, n_clusters, n_rows).

    One rule splits at the mean along the principal axis, and one by distance from the mean. If a
    column has a point mass, such as 0, a third rule separates the rows with that value.
    """
    points = sample.standardized
    responsibilities = responsibilities / responsibilities.sum(axis=1, keepdims=True)
    means = responsibilities @ points
    squared_distances = compute_squared_distances(means, points)
    axes = points[(squared_distances * responsibilities).argmax(axis=1)] - means
    for _ in range(POWER_ITERATIONS):
        projections = axes @ points.T - np.vecdot(axes, means)[:, None]
        axes = (projections * responsibilities) @ points
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    split_masks = [
        projections > 0,
        squared_distances > np.vecdot(squared_distances, responsibilities)[:, None],
    ]
    mass_fractions = np.minimum(responsibilities @ sample.is_point_mass, 1)
    variance_ratios = np.maximum(
        (responsibilities @ points**2 - means**2) / model.variance_floors, 1
    )
    gains = (
        mass_fractions * np.log(variance_ratios) / 2
        - entr(mass_fractions)
        - entr(1 - mass_fractions)
    )
    if gains.max() > 0:
        split_masks.append(sample.is_point_mass.T[gains.argmax(axis=1)])
    return np.array(split_masks)
