"""The minimum spanning tree of mutual reachability, without computing all pairwise distances.

In Borůvka's algorithm (1926), each component adds its shortest outgoing edge until one component
remains. That edge is nearly always in the nearest-neighbour graph. Otherwise it is approximated by
a search between components.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from methods.density.connected_components import iter_bipartitions, merge_components
from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks
from methods.numerics.neighbors import NeighborIndex
from methods.numerics.weighted_rows import WeightedRows, merge_duplicate_rows

# Higher values bring the tree closer to the exact one, and take longer.
EXTRA_NEIGHBORS, MAX_STORED_NEIGHBORS = 12, 64
N_SEEDS, N_ALTERNATIONS, N_CROSS_NEIGHBORS = 256, 2, 4
# A sparse matrix would treat an edge of length 0 as absent.
MIN_DISTANCE = 1e-150

Edges = tuple[Integers, Integers, Vector]
"""Sources, targets and mutual reachability: the maximum of distance and both core distances."""


@dataclass
class MutualReachabilityTree:
    """An approximate minimum spanning tree of the distinct rows under mutual reachability."""

    rows: WeightedRows
    """The distinct rows, with their counts."""
    inverse: Integers
    """For each input row, the index of its distinct row."""
    core_distances: Vector
    """The distance from each distinct row to its `min_samples`-th neighbour, counting itself."""
    edges: Edges
    """The edges between distinct rows, in ascending order of length."""

    @classmethod
    def build(cls, X: Matrix, min_samples: int) -> "MutualReachabilityTree":
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import minimum_spanning_tree

        rows, inverse = merge_duplicate_rows(WeightedRows.from_matrix(X))
        core_distances, indices, distances = _query_neighbors(rows, min_samples)
        n = len(core_distances)
        sources, targets, lengths = _run_boruvka(rows.X, core_distances, indices, distances)
        # The sparse matrix would sum the lengths of duplicate edges.
        unique_indices = np.unique(sources * n + targets, return_index=True)[1]
        pairs = sources[unique_indices].astype(np.int32), targets[unique_indices].astype(np.int32)
        tree = minimum_spanning_tree(coo_array((lengths[unique_indices], pairs), (n, n))).tocoo()
        order = tree.data.argsort(kind="stable")
        return cls(
            rows, inverse, core_distances, (tree.row[order], tree.col[order], tree.data[order])
        )

    def extract_clusters(self, min_cluster_size: int, selection_method: str) -> Integers:
        """Return the label of each distinct row; -1 is noise."""
        from methods.hdbscan.condensed_tree import select_clusters

        sources, targets, lengths = self.edges
        lambdas = 1 / np.append(self.core_distances, lengths)
        counts, select_leaves = self.rows.weights, selection_method == "leaf"
        return select_clusters(sources, targets, lambdas, counts, min_cluster_size, select_leaves)


def _query_neighbors(rows: WeightedRows, min_samples: int) -> tuple[Vector, Integers, Matrix]:
    """Return the core distances, and the indices and distances of neighbours around that rank."""
    X, counts = rows
    k = min(len(X), min_samples + EXTRA_NEIGHBORS)
    ranks = np.unique(np.linspace(0, k - 1, MAX_STORED_NEIGHBORS).round().astype(int))
    neighbors, parts = NeighborIndex(X), []
    for chunk in iter_chunks(len(X), k, cells=2**20):
        distances, indices = neighbors.query(X[chunk], k)
        reaches_min_samples = counts[indices].cumsum(axis=1) >= min_samples
        core_distances = (
            np.where(reaches_min_samples, distances, np.inf).min(axis=1).clip(min=MIN_DISTANCE)
        )
        parts.append((core_distances, indices[:, ranks], distances[:, ranks]))
    core_distances, indices, distances = map(np.concatenate, zip(*parts, strict=True))
    return core_distances, indices, distances


def _run_boruvka(X: Matrix, core_distances: Vector, indices: Integers, distances: Matrix) -> Edges:
    """Return the spanning tree's edges, plus a few tied edges that form cycles."""
    components = np.arange(len(X))
    edges = _build_edges(components, indices, distances, core_distances)
    tree_edges = [_take_edges(edges, components[:0])]
    while components.any():
        edges = _take_edges(edges, np.flatnonzero(components[edges[0]] != components[edges[1]]))
        best, shortest = _find_shortest_edges(components, edges)
        # An edge beyond a row's last queried neighbour may be shorter than its component's best.
        is_uncertain = np.bincount(components, distances[:, -1] < shortest[components]) > 0
        if is_uncertain.all():
            edges = _concatenate_edges([edges, *_iter_cross_edges(X, core_distances, components)])
            # The search may have continued to a third component, so add an edge from every row to
            # the outer endpoint of its component's best edge.
            sources, targets, _ = _take_edges(
                edges, _find_shortest_edges(components, edges)[0][components]
            )
            endpoints = np.where(components[sources] == components, targets, sources)
            endpoint_distances = np.linalg.norm(X - X[endpoints], axis=1, keepdims=True)
            edges = _concatenate_edges(
                [
                    edges,
                    _build_edges(
                        np.arange(len(X)), endpoints[:, None], endpoint_distances, core_distances
                    ),
                ]
            )
            best = _find_shortest_edges(components, edges)[0]
        else:
            best = best[~is_uncertain]
        tree_edges.append(_take_edges(edges, best))
        components = merge_components(components, *tree_edges[-1][:2])
    return _concatenate_edges(tree_edges)


def _find_shortest_edges(components: Integers, edges: Edges) -> tuple[Integers, Vector]:
    """Return the index and length of each component's shortest edge. The length is inf if none."""
    *endpoints, lengths = edges
    best, shortest = np.zeros(components.max() + 1, int), np.full(components.max() + 1, np.inf)
    for endpoint in endpoints:
        edge_components = components[endpoint]
        np.minimum.at(shortest, edge_components, lengths)
        shortest_indices = np.flatnonzero(lengths == shortest[edge_components])
        best[edge_components[shortest_indices]] = shortest_indices
    return best, shortest


def _iter_cross_edges(X: Matrix, core_distances: Vector, components: Integers) -> Iterator[Edges]:
    """Yield candidate edges between components, by alternating nearest-neighbour queries.

    Seed rows query the other side of a bipartition, and their nearest neighbours are the next
    seeds.
    """
    is_seed = np.random.default_rng(0).random(len(X)) < N_SEEDS / len(X)
    is_seed[np.unique(components, return_index=True)[1]] = True
    for sides in iter_bipartitions(components):
        side_neighbors = [NeighborIndex(X[side]) for side in sides]
        seeds = [side[is_seed[side]] for side in sides]
        for _ in range(N_ALTERNATIONS):
            for source_side, query_indices in enumerate(seeds.copy()):
                target_side = 1 - source_side
                k = min(len(sides[target_side]), N_CROSS_NEIGHBORS)
                distances, indices = side_neighbors[target_side].query(X[query_indices], k)
                yield _build_edges(
                    query_indices, sides[target_side][indices], distances, core_distances
                )
                seeds[target_side] = np.unique(sides[target_side][indices[:, 0]])


def _build_edges(
    query_indices: Integers, indices: Integers, distances: Matrix, core_distances: Vector
) -> Edges:
    """Return the edges from each query row to its neighbours, with mutual reachability lengths."""
    lengths = np.maximum(
        distances, np.maximum(core_distances[query_indices, None], core_distances[indices])
    )
    return query_indices.repeat(indices.shape[1]), indices.ravel(), lengths.ravel()


def _take_edges(edges: Edges, indices: Integers) -> Edges:
    return edges[0][indices], edges[1][indices], edges[2][indices]


def _concatenate_edges(parts: list[Edges]) -> Edges:
    sources, targets, lengths = map(np.concatenate, zip(*parts, strict=True))
    return sources, targets, lengths
