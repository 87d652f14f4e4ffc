"""Recommends a hierarchical clustering of a neighbour map, for embedding vectors.

Topics overlap in the original space, where k-means splits large ones and merges small ones. A map
keeps only the nearest neighbours, which mostly share a topic.
"""

import numpy as np

from methods.diagnostics.candidates import Candidate
from methods.framework.fit_input import FitInput
from methods.hierarchical.tree import MergeTree
from methods.numerics.arrays import Integers, Matrix, sample_row_indices
from methods.numerics.partition_score import PartitionScorer
from methods.numerics.weighted_rows import WeightedRows, merge_duplicate_rows
from methods.pipeline.fitting import build_reduction
from schemas.limits import Limits
from schemas.requests import Reduce

# In a smaller table, the neighbourhoods that the map preserves span several clusters.
MIN_DISTINCT_ROWS = 200
# The map of a larger table is computed on a sample. Fewer rows would miss small clusters.
MAX_SAMPLE_ROWS = 5_000
# The cluster counts that are compared: a geometric sequence from 2.
MAX_CLUSTERS, MIN_ROWS_PER_CLUSTER, N_CLUSTER_COUNTS = 250, 8, 45
# The score is noisy and has a wide maximum. Counts within this fraction of the best are tied.
SCORE_TOLERANCE = 0.06


def recommend_map_clustering(
    X: Matrix, kmeans_labels: Integers, seed: int, limits: Limits
) -> Candidate | None:
    """Return the best cut of the tree of a map of `X`.

    Return None if `X` has too few distinct rows, or if `kmeans_labels` have a higher modularity, as
    they do for spherical clusters in much noise.
    """
    from scipy.spatial.distance import pdist

    sample_rows = sample_row_indices(len(X), MAX_SAMPLE_ROWS, seed)
    rows, inverse = merge_duplicate_rows(WeightedRows.from_matrix(X[sample_rows]))
    if len(rows.X) < MIN_DISTINCT_ROWS:
        return None
    reduce = Reduce(method="tsne", params={"random_state": seed} if seed else {})
    reduction = build_reduction(reduce)
    reduction.run_fit(FitInput.from_array(rows.X, limits=limits))
    points = reduction.transform_array(rows.X)
    # Average linkage suits unequal sizes better, but a fit with it stores all pairs of rows.
    linkage = "average" if len(X) <= min(MAX_SAMPLE_ROWS, limits.max_pairwise_rows) else "ward"
    tree, scorer = MergeTree.from_distances(pdist(points), linkage), PartitionScorer(rows.X, points)
    max_count = min(MAX_CLUSTERS, len(points) // MIN_ROWS_PER_CLUSTER)
    counts = np.unique(np.geomspace(2, max_count, N_CLUSTER_COUNTS).round().astype(int))
    scores = np.array([scorer.compute_score(tree.cut(count)) for count in counts])
    tied_counts = counts[scores >= (1 - SCORE_TOLERANCE) * scores.max()]
    n_clusters = round(float(np.sqrt(tied_counts[0] * tied_counts[-1])))
    labels, first_rows = tree.cut(n_clusters), np.unique(inverse, return_index=True)[1]
    kmeans_modularity = scorer.compute_modularity(kmeans_labels[sample_rows][first_rows])
    if kmeans_modularity >= scorer.compute_modularity(labels):
        return None
    params = {"n_clusters": n_clusters, "linkage": linkage}
    return Candidate("hierarchical", params, labels[inverse], reduce=reduce)
