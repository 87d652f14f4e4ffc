"""Parallel analysis: how many eigenvalues exceed those of uncorrelated columns.

Horn (1965), with the 95th percentile in place of the mean (Glorfeld, 1995), as in R's
`psych::fa.parallel`. Correlation matrices are sampled directly, so the cost is independent of
the row count.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from methods.numerics.arrays import Matrix, Vector

# The 95th percentile is estimated as mean + 1.645 sd, which needs fewer simulations than an
# empirical quantile.
_Z_95 = 1.645
_MAX_EXACT_FEATURES = 30
"""Exact sampling costs O(n_features³). Wider tables use the tridiagonal approximation."""
_MAX_ONE_HOT_FEATURES = 500
"""One-hot columns need exact sampling. In a wider table they are treated as uncorrelated."""


@dataclass
class ParallelAnalysis:
    eigenvalues: Vector
    """The eigenvalues of the correlation matrix, descending."""
    thresholds: Vector
    """Each eigenvalue's 95th percentile for uncorrelated normal columns."""

    @property
    def n_retained(self) -> int:
        """The number of leading eigenvalues that exceed their thresholds. It may be 0."""
        above = self.eigenvalues > self.thresholds + 1e-9
        return int(np.logical_and.accumulate(above).sum())


def run_parallel_analysis(
    correlation: Matrix, n_samples: float, random_state: int, source_features: Sequence[str] = ()
) -> ParallelAnalysis:
    """Simulate the thresholds. `correlation` must have a unit diagonal: omit constant columns.

    `source_features` is empty, or names the feature that each column encodes. The one-hot columns
    of a feature correlate by construction, so they keep their correlations in the simulation.
    """
    n_features, df = len(correlation), max(round(n_samples) - 1, 1)
    rng = np.random.default_rng(random_state)
    sample_eigenvalues = (
        _sample_exact_eigenvalues
        if n_features <= _MAX_EXACT_FEATURES
        else _sample_tridiagonal_eigenvalues
    )
    if len(set(source_features)) < len(source_features) <= _MAX_ONE_HOT_FEATURES:
        features = np.array(source_features)
        values, vectors = np.linalg.eigh(correlation * (features[:, None] == features))
        sample_eigenvalues = partial(
            _sample_exact_eigenvalues, root=vectors * np.sqrt(values.clip(min=0))
        )
    # The eigenvalues of a larger matrix vary less between simulations.
    simulated = sample_eigenvalues(
        n_features, df, int(np.clip(400_000 // n_features**2, 10, 200)), rng
    )
    thresholds = np.zeros(n_features)
    thresholds[: simulated.shape[1]] = simulated.mean(axis=0) + _Z_95 * simulated.std(
        axis=0, ddof=1
    )
    compute_eigenvalues = (
        _compute_low_rank_eigenvalues if 2 * df < n_features else compute_descending_eigenvalues
    )
    return ParallelAnalysis(compute_eigenvalues(correlation), thresholds)


def compute_descending_eigenvalues(symmetric: Matrix) -> Vector:
    """Return the eigenvalues of a symmetric matrix, or of each in a stack, descending."""
    return np.asarray(np.linalg.eigvalsh(symmetric), float)[..., ::-1]


def _compute_low_rank_eigenvalues(correlation: Matrix) -> Vector:
    """Use the pivoted Cholesky factor L: L'L is small, and has the nonzero eigenvalues of LL'."""
    from scipy.linalg import lapack

    packed, _, rank, _ = lapack.dpstrf(correlation.T, lower=True)
    factor = np.tril(packed[:, :rank])
    return np.pad(compute_descending_eigenvalues(factor.T @ factor), (0, len(correlation) - rank))


def _sample_exact_eigenvalues(
    n_features: int,
    df: int,
    n_simulations: int,
    rng: np.random.Generator,
    root: Matrix | None = None,
) -> Matrix:
    """Sample Wishart matrices by the Bartlett decomposition, normalised to correlation matrices.

    The population's correlation matrix is `root @ root.T`, by default the identity.
    """
    rank = min(n_features, df)
    diagonal_indices = np.arange(rank)
    factors = np.tril(rng.standard_normal((n_simulations, n_features, rank)))
    factors[:, diagonal_indices, diagonal_indices] = np.sqrt(
        rng.chisquare(float(df) - diagonal_indices, (n_simulations, rank))
    )
    factors = factors if root is None else root @ factors
    factors /= np.linalg.norm(factors, axis=2, keepdims=True)
    return compute_descending_eigenvalues(factors.transpose(0, 2, 1) @ factors)


def _sample_tridiagonal_eigenvalues(
    n_features: int, df: int, n_simulations: int, rng: np.random.Generator
) -> Matrix:
    """Sample Wishart eigenvalues in O(n_features²) (Dumitriu and Edelman, 2002).

    They are rescaled to the sum, and the expected sum of squares, of a correlation matrix's.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    rank, max_dimension = sorted((n_features, df))
    if rank == 1:
        return np.full((n_simulations, 1), float(n_features))
    main = rng.chisquare(float(max_dimension) - np.arange(rank), (n_simulations, rank))
    below = rng.chisquare(np.arange(rank - 1, 0, -1), (n_simulations, rank - 1))
    diagonals, bands = main + np.pad(below, ((0, 0), (1, 0))), np.sqrt(main[:, :-1] * below)
    values = np.array(
        [
            eigvalsh_tridiagonal(diagonal, band, lapack_driver="sterf")[::-1]
            for diagonal, band in zip(diagonals, bands, strict=True)
        ]
    )
    deviations = values / values.mean(axis=1, keepdims=True) - 1
    expected_squares = (n_features - n_features**2 / rank) + n_features * (n_features - 1) / df
    return n_features / rank + deviations * np.sqrt(
        expected_squares / (deviations**2).sum(axis=1).mean()
    )
