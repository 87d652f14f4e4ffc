"""The weighted neighbour graph of the input rows: UMAP's fuzzy simplicial set."""

import math
from typing import Any

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.neighbor_embedding.graph import build_neighbor_graph
from methods.numerics.arrays import Integers, Matrix


def get_max_comparisons(n_rows: int, n_neighbors: int) -> int:
    """Return how many rows are searched for each row's neighbours: about seven index cells.

    More increase the recall and the time. On text embeddings, these find about 95%.
    """
    return max(2048, 20 * math.isqrt(n_rows), 10 * n_neighbors)


def build_fuzzy_graph(
    X: Matrix, n_neighbors: int, progress: ProgressCallback
) -> tuple[Any, Integers]:
    """Return the symmetric CSR matrix of memberships, and each row's neighbours' indices.

    `n_neighbors` counts the row itself, so the indices have shape (n_rows, n_neighbors - 1).
    """
    directed = build_neighbor_graph(
        X, n_neighbors - 1, get_max_comparisons(len(X), n_neighbors), _compute_memberships, progress
    )
    return directed + directed.T - directed * directed.T, directed.indices.reshape(len(X), -1)


def _compute_memberships(sorted_distances: Matrix) -> np.ndarray:
    """Return exp(-(distance - nearest) / sigma), with each row's sum bisected to log2(k + 1)."""
    shifted = sorted_distances - sorted_distances[:, :1]
    shifted = (shifted / (shifted[:, -1:] + np.finfo(float).tiny)).astype(np.float32)
    log_rate = np.full((len(shifted), 1), 4, np.float32)
    for iteration in range(16):
        memberships = np.exp(np.maximum(shifted * -np.exp(log_rate), -60))
        excess = memberships.sum(axis=1, keepdims=True) - np.log2(shifted.shape[1] + 1)
        log_rate += np.sign(excess) * 4 / 2**iteration
    return memberships
