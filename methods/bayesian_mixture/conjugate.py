"""The conjugate Dirichlet and normal-inverse-Wishart prior, and the conditional posterior.

    weights ~ Dirichlet(α), covariance ~ InverseWishart(ν, Ψ), mean ~ N(0, covariance / κ)

All values are in standardised units, so 0 is the data's mean. The updates follow Gelman and others,
Bayesian Data Analysis, chapter 3.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy.linalg import blas

from methods.mixture.gaussians import (
    CovarianceModel,
    GaussianComponents,
    compute_precision_cholesky,
)
from methods.mixture.quadratic_basis import QuadraticBasis
from methods.numerics.arrays import Integers, Matrix

MAX_MEAN_PRECISION = 0.01
"""The default of mclust's prior (Fraley and Raftery, 2007)."""
COVARIANCE_PRIOR_ROWS = 3
"""The covariance prior's weight in rows. With less, chains get stuck in near-singular clusters."""


@dataclass
class Prior:
    """The prior shared by all clusters. `concentration` is α, and `mean_precision` is κ."""

    basis: QuadraticBasis
    concentration: float
    mean_precision: float
    covariance: Matrix
    """The prior's mean, Ψ / (ν − features − 1)."""
    ridge: Matrix
    """Added to each row's scatter. It is nonzero only in directions where no cluster varies. There
    the largest cluster would get the smallest variance, and attract rows for that reason alone.
    """

    @classmethod
    def from_stats(cls, stats: Matrix, model: CovarianceModel, concentration: float) -> Self:
        """Return a weak prior on the pooled covariance's scale that covers the farthest mean.

        The total covariance would inflate the covariances of well-separated clusters.
        """
        pooled, ridge = model.compute_pooled_covariance(stats)
        covariance, means = pooled + ridge, model.run_m_step(stats).means
        max_squared_distance = np.vecdot(means, np.linalg.solve(covariance, means.T).T).max()
        mean_precision = 1 / max(max_squared_distance, 1 / MAX_MEAN_PRECISION)
        return cls(model.basis, concentration, mean_precision, covariance, ridge)

    @property
    def degrees_of_freedom(self) -> int:
        return self.basis.n_features + 1 + COVARIANCE_PRIOR_ROWS

    def compute_posterior(self, stats: Matrix) -> "Posterior":
        counts, totals, products = self.basis.split_stats(stats)
        mean_precisions = counts + self.mean_precision
        means = totals / mean_precisions[..., None]
        scales = products - totals[..., :, None] * means[..., None, :]
        scales += COVARIANCE_PRIOR_ROWS * self.covariance + counts[..., None, None] * self.ridge
        return Posterior(
            counts + self.concentration,
            means,
            mean_precisions,
            counts + self.degrees_of_freedom,
            scales,
        )


@dataclass
class Posterior:
    """Each cluster's α, mean, κ, ν and Ψ. Leading axes index chains or draws."""

    concentrations: Matrix
    means: Matrix
    mean_precisions: Matrix
    degrees_of_freedom: Matrix
    scales: Matrix

    def draw_components(
        self, rng: np.random.Generator, size: tuple[int, ...] = ()
    ) -> GaussianComponents:
        """Draw parameters by Bartlett's decomposition: with Ψ = L L', precision = L'⁻¹ A A' L⁻¹.

        A is upper triangular, so L'⁻¹ A is too, and its diagonal gives the determinant.
        `size` is the shape of additional leading axes, for repeated draws.
        """
        d = self.means.shape[-1]
        upper_indices, dof_offsets = _get_bartlett_layout(d)
        shapes = np.concatenate(
            [
                (self.degrees_of_freedom[..., None] + dof_offsets) / 2,
                self.concentrations[..., None],
            ],
            axis=-1,
        )
        gammas = rng.standard_gamma(shapes, size + shapes.shape)
        bartlett = np.zeros((gammas[..., 0].size, d * d))
        bartlett[:, upper_indices] = rng.standard_normal((len(bartlett), len(upper_indices)))
        bartlett[:, :: d + 1] = np.sqrt(2 * gammas[..., :d]).reshape(-1, d)
        factors = self._inverse_scale_factors @ bartlett.reshape(size + self.scales.shape)
        offsets = rng.standard_normal(size + self.means.shape)
        for factor, offset in zip(factors.reshape(-1, d, d), offsets.reshape(-1, d), strict=True):
            offset[:] = blas.dtrsv(factor.T, offset, lower=True)
        unnormalized_weights = gammas[..., d] + 1e-300
        return GaussianComponents(
            unnormalized_weights / unnormalized_weights.sum(axis=-1, keepdims=True),
            self.means + offsets / np.sqrt(self.mean_precisions)[..., None],
            factors @ factors.mT,
            2 * np.log(factors.diagonal(0, -2, -1)).sum(axis=-1),
        )

    def draw_marginals(self, rng: np.random.Generator, n_draws: int) -> tuple[Matrix, Matrix]:
        """Draw one mixture's weights and means, with the covariances integrated out.

        A mean is multivariate t with ν − d + 1 degrees of freedom, which takes d² operations a
        draw where a covariance takes d³.
        """
        k, d = self.means.shape
        normals = rng.standard_normal((k, n_draws, d)) @ np.linalg.cholesky(self.scales).mT
        chi_squares = rng.chisquare(self.degrees_of_freedom - d + 1, (n_draws, k))
        offsets = normals.swapaxes(0, 1) / np.sqrt(self.mean_precisions * chi_squares)[..., None]
        return rng.dirichlet(self.concentrations, n_draws), self.means + offsets

    @cached_property
    def _inverse_scale_factors(self) -> Matrix:
        return compute_precision_cholesky(self.scales)

    @property
    def expected_covariances(self) -> Matrix:
        return self.scales / (self.degrees_of_freedom - self.means.shape[-1] - 1)[..., None, None]

    def compute_mean(self) -> GaussianComponents:
        weights = self.concentrations / self.concentrations.sum(axis=-1, keepdims=True)
        return GaussianComponents.from_covariances(weights, self.means, self.expected_covariances)

    def compute_expected_coefficients(self, basis: QuadraticBasis) -> Matrix:
        """Return the expected log density's coefficients, up to a constant (Bishop 2006, 10.46)."""
        from scipy.special import digamma

        d = basis.n_features
        digamma_sums = digamma((self.degrees_of_freedom[..., None] - np.arange(d)) / 2).sum(axis=-1)
        log_determinants = digamma_sums - np.linalg.slogdet(self.scales)[1]
        log_peaks = digamma(self.concentrations) + (log_determinants - d / self.mean_precisions) / 2
        precisions = np.linalg.inv(self.scales) * self.degrees_of_freedom[..., None, None]
        return basis.compute_coefficients(log_peaks, self.means, precisions)


@cache
def _get_bartlett_layout(d: int) -> tuple[Integers, Matrix]:
    """Return the flat indices above the diagonal, and each diagonal entry's offset from ν."""
    return np.flatnonzero(np.triu(np.ones((d, d)), 1)), np.arange(1.0 - d, 1)
