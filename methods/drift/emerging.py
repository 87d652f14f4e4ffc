"""Finds groups of new vectors in regions where the training rows have almost none.

Without drift, the training rows and the new rows are exchangeable, so the number of new rows among
a row's k nearest neighbours in their union is hypergeometric (Schilling, 1986). The test is thus
exact for any distribution.
"""

import numpy as np

from methods.numerics.arrays import Integers, Mask, Matrix, iter_chunks

FALSE_GROUP_RATE = 0.01
"""The probability of any group in a batch without drift, by Bonferroni's bound."""
MIN_DENSITY_RATIO = 5
"""Of new rows to training rows. A lower value also reports known topics that only grew."""
NEIGHBORHOOD_SIZES = np.array([6, 10, 16, 25, 40, 64, 100, 160])
MIN_GROUP_SIZE = 5
N_LINKED_NEIGHBORS = 10
"""A higher value merges related groups, and a lower one splits a group."""


def find_emerging_groups(reference: Matrix, current: Matrix, n_tests: int = 1) -> list[Integers]:
    """Return each group's indices into `current`, most central first. The largest group is first.

    `n_tests` is the number of calls that share `FALSE_GROUP_RATE`.
    """
    if min(len(reference), len(current)) < MIN_GROUP_SIZE:
        return []
    neighbors = _find_neighbors(reference, current)
    is_member = _find_members(neighbors, len(reference), n_tests)
    groups = []
    for members in _split_members(neighbors, is_member):
        rows = current[members].astype(float)
        distances = np.linalg.norm(rows - rows.mean(axis=0), axis=1)
        groups.append(members[np.argsort(distances, kind="stable")])
    return sorted(groups, key=len, reverse=True)


def _find_neighbors(reference: Matrix, current: Matrix) -> Integers:
    """Return each new row's neighbours in both sets, nearest first. A training row is -1."""
    # Ties must not favour either set, so the rows are shuffled.
    order = np.random.default_rng(0).permutation(len(current) + len(reference))
    points = np.vstack([current, reference])[order].astype(np.float32)  # Exact for int8 sketches.
    squared_norms, positions = np.vecdot(points, points), np.argsort(order)[: len(current)]
    k = min(NEIGHBORHOOD_SIZES[-1], len(points) - 1)
    neighbors = np.empty((len(current), k), np.int64)
    for rows in iter_chunks(len(current), len(points), 2**20):
        scores = (squared_norms - 2 * points[positions[rows]] @ points.T).astype(np.int64)
        keys = scores * len(points) + np.arange(len(points))
        keys[np.arange(len(keys)), positions[rows]] = np.iinfo(np.int64).max
        keys.partition(k - 1, axis=1)
        neighbors[rows] = order[np.sort(keys[:, :k], axis=1) % len(points)]
    return np.where(neighbors < len(current), neighbors, -1)


def _find_members(neighbors: Integers, n_reference: int, n_tests: int) -> Mask:
    """Mask the new rows in the neighbourhoods that have significantly few training rows."""
    from scipy.stats import hypergeom

    n_current, max_size = neighbors.shape
    sizes = NEIGHBORHOOD_SIZES[: np.searchsorted(NEIGHBORHOOD_SIZES, max_size, side="right")]
    level = FALSE_GROUP_RATE / (n_tests * n_current * len(sizes))
    reference_counts = np.cumsum(neighbors < 0, axis=1)
    is_member, is_seed = np.zeros((2, n_current), bool)
    for size in sizes.tolist():
        counts = np.arange(size + 1)
        is_rare = hypergeom.cdf(counts, n_reference + n_current - 1, n_reference, size) <= level
        is_rare &= MIN_DENSITY_RATIO * counts * n_current <= (size - counts) * n_reference
        # Each row contributes only its smallest such neighbourhood.
        is_new_seed = is_rare[reference_counts[:, size - 1]] & ~is_seed
        members = neighbors[is_new_seed, :size]
        is_member[members[members >= 0]] = True
        is_seed |= is_new_seed
    is_member |= is_seed
    # A row at the edge belongs to the side that has most of its nearest neighbours.
    nearest = neighbors[:, :MIN_GROUP_SIZE]
    return np.append(is_member, False)[nearest].mean(axis=1) > 0.5


def _split_members(neighbors: Integers, is_member: Mask) -> list[Integers]:
    """Return the connected components of the members that are each other's near neighbours."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    nearest, is_member = neighbors[:, :N_LINKED_NEIGHBORS], np.append(is_member, False)
    rows, ranks = np.nonzero(is_member[:-1, None] & is_member[nearest])
    graph = csr_array((np.ones(len(rows)), (rows, nearest[rows, ranks])), (len(is_member),) * 2)
    labels = connected_components(graph.multiply(graph.T))[1]
    labels[np.bincount(labels)[labels] < MIN_GROUP_SIZE] = -1
    # A member outside those components joins that of its nearest neighbour that has one.
    for row in np.flatnonzero(is_member & (labels < 0)):
        labels[row] = next((label for label in labels[nearest[row]] if label >= 0), -1)
    return [np.flatnonzero(labels == label) for label in np.unique(labels[labels >= 0])]
