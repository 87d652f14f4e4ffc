"""Stochastic gradient descent on UMAP's cross-entropy, with Adam.

In each epoch, every point is attracted by a sample of its neighbours and repelled by a sample of
all points. An epoch reads only the previous epoch's coordinates, so the result does not depend on
the order in which threads run.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.numerics.arrays import Integers, Matrix, iter_chunks, sample_row_indices
from methods.numerics.compiled import map_in_threads
from methods.umap.forces import BLOCK_SIZE, UInt32Array, update_blocks


class Schedule(NamedTuple):
    learning_rate: float
    """The initial step per coordinate. It decays quadratically to 0."""
    exaggerated_epochs: int
    """Repulsion grows linearly during these epochs, so that clusters can pass through others."""


COLD_START, WARM_START = Schedule(1.0, 60), Schedule(0.3, 30)
"""A higher warm learning rate moves old clusters more. A lower one leaves new clusters split."""
# Chosen so that embeddings of 300 to 20,000 rows keep as many neighbours as umap-learn's
# (benchmarks/neighbors.py).
_EPOCHS, _NEIGHBOR_SAMPLES, _NEGATIVE_SAMPLES = 250, 8, 24
_EPOCHS_PER_SORT = 50
_OFFSET_SCALE = 30
"""Index offsets below this are about equally likely to be negative samples."""
_INITIAL_RADIUS, _JITTER_STD = 4, 1e-3
_PCA_SAMPLE_ROWS = 1_000
_BLOCKS_PER_TASK = 16
"""Fewer blocks do not amortise dispatch to a thread."""
_EPOCHS_PER_REPORT = 10


def estimate_operations(n_rows: int, n_components: int) -> float:
    """Return the operation count of `optimize_embedding`, for `Limits.check_work`."""
    return n_rows * _EPOCHS * (_NEIGHBOR_SAMPLES + _NEGATIVE_SAMPLES) * (20 + 8 * n_components)


def initialize_with_pca(rows: Matrix, n_components: int, seed: int) -> Matrix:
    """Return the scores on a sample's principal axes, and 0 on axes beyond its rank."""
    from sklearn.utils.extmath import randomized_svd

    sample = rows[sample_row_indices(len(rows), _PCA_SAMPLE_ROWS, seed)]
    sample = sample - sample.mean(axis=0)
    axes = randomized_svd(sample / abs(sample).max(), n_components, n_iter=2, random_state=seed)[2]
    scores = np.zeros((len(rows), n_components))
    scores[:, : len(axes)] = rows @ axes.T
    # Robust scaling and clipping, so that a far row does not compress all others into a point.
    scores -= np.median(scores, axis=0)
    scores /= np.median(abs(scores).max(axis=1)) or 1
    return _INITIAL_RADIUS * scores.clip(-3, 3)


@lru_cache
def fit_similarity_curve(min_dist: float) -> tuple[float, float]:
    """Return a and b, such that 1 / (1 + a d^2b) approximates min(1, exp(min_dist - d))."""
    from scipy.optimize import least_squares

    distances = np.linspace(0, 3, 300)
    target = np.exp(min_dist - distances).clip(max=1)
    a, b = least_squares(lambda ab: 1 / (1 + ab[0] * distances ** (2 * ab[1])) - target, (1, 1)).x
    return a, b


def optimize_embedding(
    graph: Any,
    initial: Matrix,
    schedule: Schedule,
    min_dist: float,
    seed: int,
    progress: ProgressCallback,
) -> Matrix:
    """Return the centred embedding of the CSR matrix `graph`, with the shape of `initial`."""
    random = np.random.default_rng(seed)
    jittered = initial + random.normal(0, _JITTER_STD, initial.shape)
    layout = _Layout(jittered, _sample_neighbors(graph, random), fit_similarity_curve(min_dist))
    # The weight of a point's negative samples relative to its neighbours', which umap-learn fixes
    # at 5. Repulsion is an average over all points, so large clusters would then collapse.
    repulsion = len(initial) ** 0.25 * _NEIGHBOR_SAMPLES
    for epoch in range(_EPOCHS):
        if epoch % _EPOCHS_PER_SORT == 0:
            layout.sort_points()
        offsets, weights = sample_negative_offsets(len(initial), len(layout.block_starts), random)
        weights *= repulsion * min(1, (epoch + 1) / schedule.exaggerated_epochs)
        learning_rate = schedule.learning_rate * (1 - epoch / _EPOCHS) ** 2
        layout.run_epoch(epoch, offsets, weights, learning_rate)
        if (epoch + 1) % _EPOCHS_PER_REPORT == 0:
            progress("optimising the embedding", 0.3 + 0.7 * (epoch + 1) / _EPOCHS)
    embedding = layout.Y.T[np.argsort(layout.row_indices)].astype(float, order="C")
    return embedding - embedding.mean(axis=0)


def sample_negative_offsets(
    n_points: int, n_blocks: int, random: np.random.Generator
) -> tuple[Integers, Matrix]:
    """Return index offsets and importance weights, each (n_blocks, `_NEGATIVE_SAMPLES`).

    Most of the repulsion comes from nearby points, so offsets are stratified and log-uniform. A
    weighted sum over them estimates the mean over all points, whatever the points' order.
    """
    strata = np.arange(_NEGATIVE_SAMPLES) + random.random((n_blocks, 1))
    quantiles = strata * (2 / _NEGATIVE_SAMPLES) - 1
    log_range = np.log1p(n_points / 2 / _OFFSET_SCALE)
    magnitudes = _OFFSET_SCALE * np.expm1(abs(quantiles) * log_range)
    weights = (magnitudes + _OFFSET_SCALE) * (2 * log_range / n_points / _NEGATIVE_SAMPLES)
    return np.rint(np.copysign(magnitudes, quantiles)).astype(np.int64), weights


class _Layout:
    """The optimiser's state. Points are sorted so that close indices are close in space."""

    def __init__(self, initial: Matrix, neighbors: UInt32Array, curve: tuple[float, float]) -> None:
        self.n_points = n_points = len(initial)
        self.neighbors, self.curve = neighbors, np.array(curve, np.float32)
        self.row_indices = np.arange(n_points)
        self.block_starts = np.arange(0, n_points, BLOCK_SIZE, dtype=np.uint32)
        # A block's negative samples are consecutive points, which wrap around into a padding.
        self.padded_indices = np.arange(n_points + BLOCK_SIZE) % n_points
        self.Y = np.ascontiguousarray(initial[self.padded_indices].T, np.float32)
        self.moments = np.zeros((2, len(self.Y), n_points), np.float32)

    def sort_points(self) -> None:
        from scipy.spatial import KDTree

        order = KDTree(self.Y.T[: self.n_points], balanced_tree=False, compact_nodes=False).indices
        new_indices = np.argsort(order).astype(np.uint32)
        for samples in self.neighbors.reshape(-1, self.n_points):
            samples[:] = new_indices[samples[order]]
        self.Y = self.Y.take(order[self.padded_indices], axis=1)
        self.moments, self.row_indices = self.moments.take(order, axis=2), self.row_indices[order]

    def run_epoch(
        self, epoch: int, offsets: Integers, weights: Matrix, learning_rate: float
    ) -> None:
        negative_starts = ((self.block_starts[:, None] + offsets) % self.n_points).astype(np.uint32)
        updated = np.empty_like(self.Y)

        def run_task(blocks: slice) -> None:
            update_blocks(
                self.Y,
                self.block_starts[blocks],
                self.neighbors[epoch % len(self.neighbors)],
                negative_starts[blocks],
                weights[blocks].astype(np.float32),
                self.curve,
                np.float32(learning_rate),
                self.moments,
                updated,
            )

        map_in_threads(run_task, iter_chunks(len(self.block_starts), 1, _BLOCKS_PER_TASK))
        updated[:, self.n_points :] = updated[:, self.padded_indices[self.n_points :]]
        self.Y = updated


def _sample_neighbors(graph: Any, random: np.random.Generator) -> UInt32Array:
    """Return neighbour indices of shape (n_sets, `_NEIGHBOR_SAMPLES`, n_points), a set per epoch.

    Systematic sampling repeats each neighbour in proportion to its weight.
    """
    n_points = graph.shape[0]
    n_sets = 2 + graph.nnz // (n_points * _NEIGHBOR_SAMPLES)
    n_samples, totals = n_sets * _NEIGHBOR_SAMPLES, graph.sum(axis=1, dtype=float)
    degrees = np.diff(graph.indptr)
    cumulative = np.cumsum(graph.data * np.repeat(n_samples / totals, degrees))
    cumulative[graph.indptr[1:] - 1] = np.arange(1, n_points + 1) * n_samples  # Exact row totals.
    offsets = np.repeat(random.uniform(0.01, 0.99, n_points), degrees)
    counts = np.diff((cumulative + offsets).astype(np.int64), prepend=0)
    samples = np.repeat(graph.indices.astype(np.uint32), counts)
    return np.ascontiguousarray(samples.reshape(n_points, _NEIGHBOR_SAMPLES, n_sets).T)
