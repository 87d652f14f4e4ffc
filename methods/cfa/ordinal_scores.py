"""Factor scores from ordinal responses: the mode of each row's posterior (Muthén, 2004)."""

import numpy as np

from methods.numerics.arrays import Matrix

# An item with zero uniqueness would make the posterior a step function.
_MIN_UNIQUENESS = 1e-3


class OrdinalScorer:
    """Finds the posterior mode by Newton's method, in whitened factor coordinates.

    As in lavaan, residual covariances are ignored.
    """

    def __init__(
        self, loadings: Matrix, covariance: Matrix, categories: Matrix, thresholds: Matrix
    ) -> None:
        """`categories` and `thresholds` have a row for each item, padded with infinity."""
        uniquenesses = 1 - np.einsum("ij,ij->i", loadings @ covariance, loadings)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        self.covariance_root = eigenvectors * np.sqrt(eigenvalues.clip(min=0))
        unique_std = np.sqrt(uniquenesses.clip(min=_MIN_UNIQUENESS))[:, None]
        self.slopes = loadings @ self.covariance_root / unique_std
        self.category_midpoints = (categories[:, 1:] + categories[:, :-1]) / 2
        self.bounds = (
            np.pad(thresholds, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf)) / unique_std
        )

    def compute_scores(self, X: Matrix) -> Matrix:
        """Return scores of shape (n_samples, n_factors).

        A value that was not seen in training is treated as the nearest category.
        """
        codes, items = (X[:, :, None] > self.category_midpoints).sum(axis=2), np.arange(X.shape[1])
        low = np.where(np.isnan(X), -np.inf, self.bounds[items, codes])
        high = np.where(np.isnan(X), np.inf, self.bounds[items, codes + 1])
        n_factors = len(self.covariance_root)
        outer_products = (self.slopes[:, :, None] * self.slopes[:, None, :]).reshape(len(items), -1)
        modes, active = np.zeros((len(X), n_factors)), np.arange(len(X))
        for _ in range(100):
            expected = modes[active] @ self.slopes.T
            gradient, curvature = _compute_interval_derivatives(
                low[active] - expected, high[active] - expected
            )
            hessians = (curvature @ outer_products).reshape(-1, n_factors, n_factors) + np.eye(
                n_factors
            )
            steps = np.linalg.solve(hessians, (gradient @ self.slopes - modes[active])[..., None])[
                ..., 0
            ]
            modes[active] += steps
            # Newton's method converges quadratically: the error is about the last step squared.
            if not (active := active[abs(steps).max(axis=1) > 1e-4]).size:
                break
        return modes @ self.covariance_root.T


def _compute_interval_derivatives(low: Matrix, high: Matrix) -> tuple[Matrix, Matrix]:
    """Return f'(0) and -f''(0), where f(shift) = log P(low < z + shift < high)."""
    from scipy.special import ndtr

    low, high = low.clip(-1e3, 1e3), high.clip(-1e3, 1e3)
    # Reflect into the lower tail, where probabilities keep their precision.
    sign = np.where(low + high > 0, -1.0, 1.0)
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    # Beyond 30 standard deviations they underflow, and the log-probability is quadratic.
    tail_shift = (high + 30).clip(max=0)
    low, high = (low - tail_shift).clip(min=-36), (high - tail_shift).clip(max=36)
    scaled_probability = (ndtr(high) - ndtr(low)) * np.sqrt(2 * np.pi)
    low_ratio = np.exp(-(low**2) / 2) / scaled_probability
    high_ratio = np.exp(-(high**2) / 2) / scaled_probability
    mean = low_ratio - high_ratio
    return sign * (mean + tail_shift), mean**2 + high * high_ratio - low * low_ratio
