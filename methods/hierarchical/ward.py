"""Ward's linkage from the clusters' centroids, in memory linear in the row count.

Merging two clusters costs |a - b|² / (1 / n_a + 1 / n_b), the increase in inertia. A merged
cluster is never nearer to a third than the nearer of its parts was. All pairs of reciprocal
nearest neighbours can therefore be merged in one round, and only the clusters whose neighbour
was merged need a new search (Murtagh, 1983).
"""

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.hierarchical.tree import MergeTree
from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.compiled import compile_kernel, map_in_threads

_UNKNOWN = -1
# The shape of one float32 matrix product. Smaller is less efficient; larger exceeds the L2 cache.
_QUERY_BLOCK_SIZE, _CANDIDATE_BLOCK_SIZE = 128, 256
# A merge typically invalidates a few neighbours. Without a limit, a cluster that is the neighbour
# of all others would make the time cubic. A lower limit needs more rounds.
_MAX_SEARCHES_PER_MERGE = 8


def estimate_ward_operations(n_distinct_rows: int, n_features: int) -> float:
    """Return the cost for `Limits.check_work`: about 3 n² pairs, compared in float32."""
    return 3 * n_distinct_rows**2 * (4 + n_features / 2)


def build_ward_tree(X: Matrix, first_duplicates: Integers, progress: ProgressCallback) -> MergeTree:
    """Return the tree of `X`. `first_duplicates` has the index of each row's first occurrence."""
    rows, counts = np.unique(first_duplicates, return_counts=True)
    duplicates = np.flatnonzero(first_duplicates != np.arange(len(X)))
    row_pairs = [np.column_stack([first_duplicates[duplicates], duplicates])]
    merge_costs = [np.zeros(len(duplicates))]

    centroids = np.ascontiguousarray(X[rows] - np.median(X[rows], axis=0))
    scale = 2.0 ** np.frexp(np.abs(centroids).max())[1]  # Dividing by it is exact.
    centroids /= scale
    sizes, n_distinct_rows = counts.astype(float), len(rows)
    neighbors: Integers = np.full(len(rows), _UNKNOWN)
    costs: Vector = np.zeros(len(rows))
    last_merge_costs, queries = np.zeros(len(X)), np.arange(len(rows))
    while len(rows) > 1:
        progress("merging clusters", 0.9 * (1 - (len(rows) / n_distinct_rows) ** 2))
        _update_neighbors(centroids, sizes, queries, neighbors, costs)
        indices = np.arange(len(rows))
        first = np.flatnonzero((neighbors > indices) & (neighbors[neighbors] == indices))
        second = neighbors[first]
        row_pairs.append(pairs := np.column_stack([rows[first], rows[second]]))
        # Rounding must not make a merge lower than those of its clusters.
        merge_costs.append(np.maximum(costs[first], last_merge_costs[pairs].max(axis=1)))
        last_merge_costs[rows[first]] = merge_costs[-1]

        sizes[first] += sizes[second]
        fractions = sizes[second] / sizes[first]
        centroids[first] += fractions[:, None] * (centroids[second] - centroids[first])
        remaining = np.delete(indices, second)
        new_indices = np.full(len(rows) + 1, _UNKNOWN)  # The last entry maps `_UNKNOWN`.
        new_indices[remaining] = np.arange(len(remaining))
        new_indices[first] = _UNKNOWN
        neighbors = new_indices[neighbors[remaining]]
        rows, sizes, costs = rows[remaining], sizes[remaining], costs[remaining]
        centroids = centroids.take(remaining, axis=0)
        queries = _select_queries(neighbors, len(first))
    heights = scale * np.sqrt(2 * np.concatenate(merge_costs))
    return MergeTree.from_row_pairs(np.concatenate(row_pairs), heights)


def _select_queries(neighbors: Integers, n_merges: int) -> Integers:
    """Return the clusters to search from: the ends of neighbour chains, and some others."""
    is_unknown = neighbors == _UNKNOWN
    is_query = np.zeros(len(neighbors), bool)
    is_query[neighbors[~is_unknown]] = True
    is_query[np.flatnonzero(is_unknown)[: _MAX_SEARCHES_PER_MERGE * n_merges]] = True
    queries = np.flatnonzero(is_query & is_unknown)
    # If rounding has made a cycle of neighbours, a full search finds a reciprocal pair.
    return queries if len(queries) else np.arange(len(neighbors))


def _update_neighbors(
    centroids: Matrix, sizes: Vector, queries: Integers, neighbors: Integers, costs: Vector
) -> None:
    """Set `neighbors` and `costs` at the indices `queries`."""
    n_features, inverse_sizes = centroids.shape[1], 1 / sizes
    terms = np.empty((len(centroids), n_features + 1), np.float32)
    terms[:, :-1] = centroids
    # Reduced by the float32 rounding error, so that |a|² - 2ab + |b|² is a lower bound.
    terms[:, -1] = np.vecdot(centroids, centroids) * (1 - (n_features + 8) * 2.0**-22)
    clusters = centroids, inverse_sizes, terms, inverse_sizes.astype(np.float32)
    map_in_threads(
        lambda block: _search_neighbors(*clusters, queries[block], neighbors, costs),
        iter_chunks(len(queries), 1, _QUERY_BLOCK_SIZE),
    )


@compile_kernel
def _compute_merge_cost(centroids: Matrix, inverse_sizes: Vector, a: int, b: int) -> float:
    squared_distance = 0.0
    for column in range(centroids.shape[1]):
        squared_distance += (centroids[a, column] - centroids[b, column]) ** 2
    return squared_distance / (inverse_sizes[a] + inverse_sizes[b])


@compile_kernel
def _search_neighbors(
    centroids: Matrix,
    inverse_sizes: Vector,
    terms: np.ndarray,
    float32_inverse_sizes: np.ndarray,
    queries: Integers,
    neighbors: Integers,
    costs: Vector,
) -> None:
    """Find each query's cheapest merge. Ties go to the lower index.

    A float32 product excludes most candidates. The others are compared in float64.
    """
    n_clusters, n_features = centroids.shape
    query_terms = np.ones((len(queries), n_features + 1), np.float32)
    for index, query in enumerate(queries):
        for column in range(n_features):
            query_terms[index, column] = -2 * terms[query, column]
        # A strict upper bound, which is tight if the rows are sorted.
        adjacent = query - 1 if query else 1
        costs[query] = (
            1.01 * _compute_merge_cost(centroids, inverse_sizes, query, adjacent) + 1e-300
        )
    for start in range(0, n_clusters, _CANDIDATE_BLOCK_SIZE):
        stop = min(start + _CANDIDATE_BLOCK_SIZE, n_clusters)
        products = np.dot(query_terms, terms[start:stop].T)
        block_inverse_sizes = float32_inverse_sizes[start:stop]
        for index, query in enumerate(queries):
            # The margins cover float32 rounding and underflow.
            bound = np.float32(1.00001 * costs[query])
            limit = np.float32(bound * inverse_sizes[query] - terms[query, n_features] + 1e-30)
            has_candidate = False
            for offset in range(np.uint64(stop - start)):
                has_candidate |= (
                    products[index, offset] - bound * block_inverse_sizes[offset] <= limit
                )
            if not has_candidate:
                continue
            for candidate in range(start, stop):
                product = products[index, candidate - start]
                if product - bound * float32_inverse_sizes[candidate] <= limit:
                    cost = _compute_merge_cost(centroids, inverse_sizes, query, candidate)
                    if cost < costs[query] and candidate != query:
                        neighbors[query], costs[query] = candidate, cost
