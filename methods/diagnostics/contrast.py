"""Distance contrast, which measures distance concentration (Beyer et al., 1999)."""

import numpy as np

from methods.numerics.arrays import Matrix, Vector, iter_chunks, sample_row_indices
from methods.numerics.weighted_rows import WeightedRows, merge_duplicate_rows
from schemas.errors import InvalidInputError

# Limits on the sample: the cost is quadratic in its row count.
MAX_SAMPLE_ROWS = 2000
MAX_SAMPLE_CELLS = 2**23
# Heuristic. 1,000 normal points have a contrast of about 9 in 5 dimensions, and 1.19 in 500.
LOW_CONTRAST_THRESHOLD = 1.5
# A very small sample has a low contrast in any dimension.
MIN_ROWS_FOR_WARNING = 20


def get_sample_size(X: Matrix) -> int:
    return min(len(X), int(np.clip(MAX_SAMPLE_CELLS // X.shape[1], 100, MAX_SAMPLE_ROWS)))


def compute_distance_contrast(X: Matrix, weights: Vector | None, seed: int) -> float:
    """Return the weighted mean ratio of each row's largest to its smallest nonzero distance."""
    sample_indices = sample_row_indices(len(X), get_sample_size(X), seed)
    counts = np.ones(len(sample_indices)) if weights is None else weights[sample_indices]
    (points, counts), _ = merge_duplicate_rows(WeightedRows(X[sample_indices], counts))
    points -= points.mean(axis=0)
    half_squared_norms = np.einsum("ij,ij->i", points, points) / 2
    nearest, farthest = np.empty((2, len(points)))
    for chunk in iter_chunks(len(points), len(points), cells=2**18):
        # One product ranks both the nearest and the farthest row, so `NearestCenterSearch` is not
        # used. It loses precision, so those two distances are recomputed from differences.
        distance_keys = half_squared_norms - points[chunk] @ points.T
        farthest[chunk] = np.linalg.norm(
            points[chunk] - points[distance_keys.argmax(axis=1)], axis=1
        )
        np.fill_diagonal(distance_keys[:, chunk], np.inf)
        nearest[chunk] = np.linalg.norm(
            points[chunk] - points[distance_keys.argmin(axis=1)], axis=1
        )
    # Rows that differ only by rounding error are not distinct.
    is_distinct = nearest > 1e-12 * farthest
    if is_distinct.sum() < 3:
        raise InvalidInputError("The distance contrast requires at least 3 distinct rows.")
    return float(
        np.average(farthest[is_distinct] / nearest[is_distinct], weights=counts[is_distinct])
    )
