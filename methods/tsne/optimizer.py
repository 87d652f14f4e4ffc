"""Gradient descent on the Kullback-Leibler divergence, from a PCA initialisation."""

from typing import Any

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.numerics.arrays import Matrix, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.neighbors import estimate_search_operations
from methods.tsne.affinities import MAX_NEIGHBOR_CANDIDATES, compute_joint_probabilities
from methods.tsne.forces import (
    Float32Array,
    build_tree,
    compute_attractive_forces,
    compute_repulsive_forces,
)

# Chosen so that embeddings of 300 to 70,000 rows are no worse than openTSNE's
# (benchmarks/neighbors.py).
_EARLY_EXAGGERATION_STEPS, _MAIN_STEPS = 200, 350
_FINAL_STEPS = 50
_EARLY_MOMENTUM, _MAIN_MOMENTUM, _FINAL_MOMENTUM = 0.9, 0.95, 0.8
"""High momentum expands a large embedding in few steps. A lower final one damps oscillation."""
_THETA = 0.7
# As in openTSNE.
_EARLY_EXAGGERATION, _INITIAL_STD, _MAX_STEP_NORM = 12, 1e-4, 5
_STEPS_PER_REPORT = 25


def estimate_fit_operations(rows: Matrix, perplexity: float) -> float:
    """Return the operation count of a fit.

    Per row, a step costs about 0.4 µs for repulsion, and 1.3 ns for each neighbour.
    """
    k, n_steps = int(3 * perplexity), _EARLY_EXAGGERATION_STEPS + _MAIN_STEPS
    return estimate_search_operations(rows, k, MAX_NEIGHBOR_CANDIDATES) + n_steps * len(rows) * (
        8000 + 26 * k
    )


def optimize_embedding(
    rows: Matrix, n_components: int, perplexity: float, seed: int, progress: ProgressCallback
) -> tuple[Matrix, float]:
    """Return the embedding of the distinct `rows`, and its Kullback-Leibler divergence."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee
    from sklearn.utils.extmath import randomized_svd

    X = rows - rows.mean(axis=0)
    X /= np.abs(X).max()
    P = compute_joint_probabilities(X, perplexity, progress)
    # Give neighbours nearby indices, for cache locality.
    order = reverse_cuthill_mckee(P, symmetric_mode=True)
    forces = ForceCalculator(P[order][:, order], n_components)
    del P

    left_vectors, singular_values, _ = randomized_svd(X, n_components, random_state=seed)
    Y, jitter = np.zeros((2, 3, len(X)), np.float32)
    Y[: len(singular_values)] = (
        left_vectors[order] * (singular_values / singular_values[0] * len(X) ** 0.5 * _INITIAL_STD)
    ).T
    jitter[:n_components] = np.random.default_rng(seed).normal(
        0, _INITIAL_STD, (n_components, len(X))
    )
    _run_gradient_descent(Y, jitter, forces, progress)
    return Y[:n_components].T[np.argsort(order)].astype(float), forces.compute_kl_divergence(Y)


class ForceCalculator:
    """Evaluates the forces and the objective for the joint probabilities `P`, on threads."""

    def __init__(self, P: Any, n_components: int) -> None:
        self.P, self.n_components = P, n_components
        self.csr_arrays = P.indptr.astype(np.uint32), P.indices.astype(np.uint32), P.data
        self.order = np.arange(P.shape[0], dtype=np.uint32)
        # A partition of under 400 points does not amortise dispatch to a thread.
        self.n_partitions = 2 ** int(np.log2(len(self.order) / 400).clip(0, 4))
        self.partitions = np.array_split(self.order.copy(), self.n_partitions)

    def compute_forces(
        self, Y: Float32Array, theta: float
    ) -> tuple[Float32Array, Float32Array, float]:
        """Return the attractive forces, the repulsive forces, and the latter's divisor sum(w)."""
        attractive, repulsive = np.empty_like(Y), np.empty_like(Y)
        nodes = build_tree(Y, self.order)
        leaves = nodes[nodes["child"] == 0]

        def compute_partition(partition: int) -> float:
            compute_attractive_forces(Y, self.partitions[partition], *self.csr_arrays, attractive)
            partition_leaves = leaves[partition :: self.n_partitions].copy()
            return compute_repulsive_forces(
                Y, self.order, nodes, partition_leaves, self.n_components, theta, repulsive
            )

        return (
            attractive,
            repulsive,
            sum(map_in_threads(compute_partition, range(self.n_partitions))),
        )

    def compute_kl_divergence(self, Y: Float32Array) -> float:
        total = np.log(self.compute_forces(Y, _THETA / 4)[2])
        for chunk in iter_chunks(len(self.order), 1, 2**12):
            entries = self.P[chunk].tocoo()
            squared_distances = np.square(Y[:, chunk][:, entries.row] - Y[:, entries.col]).sum(
                axis=0, dtype=float
            )
            total += entries.data @ np.log(entries.data * (1 + squared_distances))
        return max(float(total), 0.0)


def _run_gradient_descent(
    Y: Float32Array, jitter: Float32Array, forces: ForceCalculator, progress: ProgressCallback
) -> None:
    """Update `Y` in place, with momentum and an adaptive gain per coordinate (Jacobs, 1988).

    Early exaggeration weakens the repulsive forces, so that clusters can pass through each other
    and form.
    """
    n_steps = _EARLY_EXAGGERATION_STEPS + _MAIN_STEPS
    update, gains = np.zeros_like(Y), np.ones_like(Y)
    Y += jitter / 100  # The input may have fewer dimensions than the embedding.
    for step in range(1, n_steps + 1):
        exaggeration_exponent = max(0.0, 1 - step / _EARLY_EXAGGERATION_STEPS)
        if step == _EARLY_EXAGGERATION_STEPS:
            Y += jitter  # Coincident points would never separate.
        attractive, repulsive, normalizer = forces.compute_forces(Y, _THETA)
        gradient = attractive - repulsive / (
            normalizer * _EARLY_EXAGGERATION**exaggeration_exponent
        )
        gains = np.where(gradient * update < 0, gains + 0.2, gains * 0.8 + 0.01)
        is_final_phase = step > n_steps - _FINAL_STEPS
        update *= (
            _EARLY_MOMENTUM
            if exaggeration_exponent
            else _FINAL_MOMENTUM
            if is_final_phase
            else _MAIN_MOMENTUM
        )
        update -= Y.shape[1] * gains * gradient
        update *= _MAX_STEP_NORM / np.maximum(np.linalg.norm(update, axis=0), _MAX_STEP_NORM)
        Y += update
        Y -= Y.mean(axis=1, keepdims=True)
        if step % _STEPS_PER_REPORT == 0:
            progress("optimising the embedding", 0.3 + 0.7 * step / n_steps)
