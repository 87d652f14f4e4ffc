"""Diagonally weighted least squares on polychoric correlations (Muthén, du Toit and Spisic, 1997).

Each item's latent response has variance 1. The thresholds are unconstrained and so equal the
sample's, which leaves only the correlations to fit.
"""

import numpy as np

from methods.cfa.discrepancy import ChiSquareCorrection
from methods.cfa.ram import JacobianFactors
from methods.numerics.arrays import Matrix, Vector
from methods.psychometrics.polychoric import PolychoricCorrelation


class OrdinalSample:
    """The polychoric correlations of one group, with their sampling covariance."""

    log_likelihood, has_missing = np.nan, False

    def __init__(self, items: PolychoricCorrelation) -> None:
        self.items, self.n_samples = items, float(len(items.codes))
        self.pairs = np.triu_indices(len(items.correlation), 1)
        self.moments = np.eye(len(items.correlation) + 1)
        self.moments[:-1, :-1] = items.correlation
        self.covariance = (
            items.compute_sampling_covariance() * self.n_samples / (self.n_samples - 1)
        )
        self.weights = 1 / self.covariance.diagonal()

    def get_padded_categories(self) -> tuple[Matrix, Matrix]:
        """Return each item's categories and thresholds, padded with infinity to equal length."""
        categories = np.full(self.items.margins.shape, np.inf)
        for row, values in zip(categories, self.items.categories, strict=True):
            row[: len(values)] = values
        return categories, np.where(np.isinf(categories[:, 1:]), np.inf, self.items.thresholds)

    def compute_discrepancy(self, implied: Matrix) -> "OrdinalDiscrepancy":
        return OrdinalDiscrepancy(self, (implied - self.moments)[self.pairs])


class OrdinalDiscrepancy:
    """Half the sum of squared residual correlations, each divided by its sampling variance."""

    def __init__(self, sample: OrdinalSample, residuals: Vector) -> None:
        self.sample, self.value = sample, float(sample.weights @ residuals**2 / 2)
        upper = np.zeros_like(sample.moments)
        upper[sample.pairs] = sample.weights * residuals / 2
        self.gradient = upper + upper.T

    def _compute_jacobian(self, a: JacobianFactors) -> Matrix:
        """Return the Jacobian of the weighted residuals, of shape (n_pairs, n_entries)."""
        i, j = self.sample.pairs
        return (a.u[i] * a.v[j] + a.u[j] * a.v[i]) * np.sqrt(self.sample.weights[:, None])

    def compute_information(self, a: JacobianFactors, b: JacobianFactors) -> Matrix:
        return self._compute_jacobian(a).T @ self._compute_jacobian(b)

    def compute_information_diagonal(self, a: JacobianFactors) -> Vector:
        return np.square(self._compute_jacobian(a)).sum(axis=0)

    def compute_curvature(self, a: JacobianFactors) -> Matrix:
        return self.compute_information(a, a)

    def compute_sandwich_terms(
        self, a: JacobianFactors, bread: Matrix, df: int
    ) -> tuple[Matrix, ChiSquareCorrection]:
        """Return the meat and the scaled-and-shifted correction (Asparouhov and Muthén, 2010)."""
        jacobian, sqrt_weights = self._compute_jacobian(a), np.sqrt(self.sample.weights)
        gamma = self.sample.covariance * np.outer(sqrt_weights, sqrt_weights)
        projected_gamma = jacobian.T @ gamma
        meat = projected_gamma @ jacobian
        if not df:
            return meat, ChiSquareCorrection()
        residual_gamma = gamma - jacobian @ bread @ projected_gamma
        scale = float(np.sqrt(np.einsum("ij,ji", residual_gamma, residual_gamma) / df))
        return meat, ChiSquareCorrection(scale, df - residual_gamma.trace() / scale)
