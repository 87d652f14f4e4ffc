"""Minimisation of the stress, the sum over pairs of (distance - disparity)².

This is the SMACOF objective (de Leeuw, 1977). It is minimised by L-BFGS, which takes fewer passes
over the pairs than majorisation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from methods.framework.progress import ProgressCallback
from methods.numerics.arrays import Matrix, Vector
from methods.numerics.compiled import map_in_threads

Disparities = Vector | Callable[[Vector], Vector]
"""Fixed disparities, or a function from distances to disparities with a mean square of 1."""

MAX_ITERATIONS = 1000
"""Bounds the time of a fit that does not converge, which then gets a warning."""
_PAIRS_PER_TASK = 500_000
"""Enough work to amortise dispatch to a thread."""
# L-BFGS-B's tolerance is relative only while the objective is above 1.
_OBJECTIVE_SCALE = 1e8


@dataclass
class StressSolution:
    embedding: Matrix
    stress: float
    n_iter: int


def compute_errors_and_gradient(embedding: Matrix, disparities: Vector) -> tuple[Vector, Matrix]:
    """Return each point's sum of squared residuals, and the gradient of the raw stress."""
    from methods.mds.kernels import accumulate_stress

    n, transposed = len(embedding), np.ascontiguousarray(embedding.T)
    task_count = 1 + len(disparities) // _PAIRS_PER_TASK
    boundaries = [round(n * (1 - (1 - task / task_count) ** 0.5)) for task in range(task_count + 1)]

    def compute_partial_sums(row_range: tuple[int, int]) -> Matrix:
        sums = np.zeros((1 + len(transposed), n))
        accumulate_stress(transposed, disparities, *row_range, sums[0], sums[1:])
        return sums

    sums = np.sum(map_in_threads(compute_partial_sums, pairwise(boundaries)), axis=0)
    return sums[0], 2 * sums[1:].T


def minimize_stress(
    initial_embedding: Matrix,
    disparities: Disparities,
    scale: float,
    tolerance: float,
    progress: ProgressCallback,
) -> StressSolution:
    """Iterate until the relative decrease of the squared stress is below `tolerance`.

    The optimiser's variables are the coordinates divided by `scale`, the root mean square
    dissimilarity.
    """
    from scipy.optimize import minimize
    from scipy.spatial.distance import pdist

    multiplier = _OBJECTIVE_SCALE / (len(initial_embedding) * (len(initial_embedding) - 1) / 2)
    evaluation_counter = count(1)

    def compute_objective(flat_embedding: Vector) -> tuple[float, Vector]:
        progress("minimising stress", 1 - 0.97 ** next(evaluation_counter))
        embedding = flat_embedding.reshape(initial_embedding.shape)
        if callable(disparities):
            # The disparities are optimal for this embedding, so they add no gradient term.
            squared_errors, gradient = compute_errors_and_gradient(
                embedding, disparities(pdist(embedding))
            )
        else:
            squared_errors, gradient = compute_errors_and_gradient(embedding * scale, disparities)
            squared_errors, gradient = squared_errors / scale**2, gradient / scale
        return multiplier * squared_errors.sum() / 2, multiplier * gradient.ravel()

    options = {"ftol": tolerance, "gtol": 1e-4, "maxiter": MAX_ITERATIONS}
    result = minimize(
        compute_objective,
        initial_embedding.ravel() / scale,
        jac=True,
        method="L-BFGS-B",
        options=options,
    )
    return StressSolution(
        scale * result.x.reshape(initial_embedding.shape),
        np.sqrt(result.fun / _OBJECTIVE_SCALE),
        result.nit,
    )
