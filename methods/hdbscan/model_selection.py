"""Selects `min_cluster_size` and `cluster_selection_method` for embedding vectors.

In high dimensions the density varies little between topics. Excess of mass then keeps two or three
clusters near the root, and only the dense core of a topic is a cluster at any level.
"""

from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from methods.density.core_points import NOISE
from methods.hdbscan.spanning_tree import MutualReachabilityTree
from methods.numerics.arrays import Integers, Matrix
from methods.numerics.partition_score import PartitionScorer

# A higher value smooths the density, which merges adjacent topics.
MIN_SAMPLES = 2
# Random unit vectors score lower, and weakly separated topics ten times as high.
MIN_SCORE = 0.002
# The sizes that are compared: a geometric sequence up to a quarter of the rows.
MIN_CLUSTER_SIZE, SIZE_GROWTH = 5, 2**0.5
# Each step labels the noise rows that have a labelled neighbour. Few remain after three.
N_PROPAGATION_STEPS = 3

SelectionMethod = Literal["eom", "leaf"]
SELECTION_METHODS: tuple[SelectionMethod, ...] = ("eom", "leaf")


class Selection(NamedTuple):
    tree: MutualReachabilityTree
    min_cluster_size: int
    min_samples: int
    method: SelectionMethod


def select_parameters(X: Matrix) -> Selection | None:
    """Return the parameters with the best score, or None if it is below `MIN_SCORE`."""
    if (max_size := len(X) / 4) < MIN_CLUSTER_SIZE:
        return None
    tree = MutualReachabilityTree.build(X, MIN_SAMPLES)
    exponents = np.arange(np.log(max_size / MIN_CLUSTER_SIZE) / np.log(SIZE_GROWTH) + 1e-9)
    sizes = (MIN_CLUSTER_SIZE * SIZE_GROWTH**exponents).round().astype(int).tolist()
    scorer, scores = PartitionScorer(tree.rows.X, tree.rows.X), {}
    # Of equal scores the first is selected, and the largest size is the most stable in a refit.
    for method, size in product(SELECTION_METHODS, reversed(sizes)):
        if (labels := tree.extract_clusters(size, method)).max() > 0:
            scores[size, method] = scorer.compute_score(_propagate_labels(labels, scorer.neighbors))
    if max(scores.values(), default=0) < MIN_SCORE:
        return None
    size, method = max(scores, key=scores.__getitem__)
    return Selection(tree, size, MIN_SAMPLES, method)


def _propagate_labels(labels: Integers, neighbors: Integers) -> Integers:
    """Approximate `assign_noise` without a search. Unreached noise becomes one more cluster."""
    for _ in range(N_PROPAGATION_STEPS):
        noise_rows = np.flatnonzero(labels == NOISE)
        neighbor_labels = labels[neighbors[noise_rows]]
        nearest = (neighbor_labels != NOISE).argmax(axis=1)
        labels[noise_rows] = neighbor_labels[np.arange(len(noise_rows)), nearest]
    return labels - NOISE
