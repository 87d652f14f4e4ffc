"""The joint neighbour probabilities (affinities) of the input rows: t-SNE's matrix P."""

from functools import partial
from typing import Any

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.neighbor_embedding.graph import build_neighbor_graph
from methods.numerics.arrays import Matrix

MAX_NEIGHBOR_CANDIDATES = 30_000
"""Rows searched for each row's neighbours. More increase the recall and the time."""


def compute_joint_probabilities(X: Matrix, perplexity: float, progress: ProgressCallback) -> Any:
    """Return the symmetric CSR matrix P, which sums to 1, over 3 * `perplexity` neighbours."""
    compute_weights = partial(_compute_conditional_probabilities, perplexity=perplexity)
    k = int(3 * perplexity)
    P = build_neighbor_graph(X, k, MAX_NEIGHBOR_CANDIDATES, compute_weights, progress)
    return (P + P.T) * (0.5 / len(X))


def _compute_conditional_probabilities(sorted_distances: Matrix, perplexity: float) -> np.ndarray:
    """Return Gaussian probabilities, with each row's precision bisected to match `perplexity`."""
    shifted = np.square(sorted_distances) - np.square(sorted_distances[:, :1])
    shifted = (shifted / (shifted[:, -1:] + np.finfo(float).tiny)).astype(np.float32)
    log_precision = np.full((len(shifted), 1), 24, np.float32)
    for iteration in range(20):
        exponents = np.maximum(shifted * -np.exp(log_precision), -60)
        probabilities = np.exp(exponents)
        total = probabilities.sum(axis=1, keepdims=True)
        entropy = np.log(total) - np.vecdot(probabilities, exponents)[:, None] / total
        log_precision += np.sign(entropy - np.log(perplexity)) * 16 / 2**iteration
    return probabilities / total
