"""Normal-theory maximum likelihood, including full-information maximum likelihood (FIML).

The likelihood is a sum over the missing-data patterns (Arbuckle, 1996). Complete data is the case
of one pattern.
"""

import numpy as np

from methods.cfa.discrepancy import ChiSquareCorrection
from methods.cfa.ram import JacobianFactors
from methods.numerics.arrays import Mask, Matrix, Vector, iter_chunks
from methods.psychometrics.missing_values import group_by_missing_pattern
from schemas.limits import Limits

# Bounds the time of EM when many responses are missing.
_MAX_EM_ITERATIONS = 2000


class NormalSample:
    """The sufficient statistics of one group, by missing-data pattern."""

    def __init__(
        self, counts: Vector, is_observed: Mask, cross_products: Matrix, rows: Matrix | None = None
    ) -> None:
        """Take each pattern's row count, observed variables and zero-padded mean cross-products."""
        self.counts = counts
        self.is_observed = is_observed
        self.cross_products = cross_products
        self.rows = rows
        self.n_samples, self.has_missing = float(counts.sum()), not is_observed.all()
        self.is_pair_observed = is_observed[:, :, None] & is_observed[:, None, :]
        self.moments, self.saturated_value, self.converged = cross_products[0], 0.0, True
        if self.has_missing:
            self._fit_saturated_model()
        else:
            self.saturated_value = (
                self.n_samples * (np.linalg.slogdet(self.moments)[1] + len(self.moments)) / 2
            )
        # The constant does not count as an observed value.
        n_values = counts @ (is_observed.sum(axis=1) - 1)
        self.log_likelihood = float(
            self.n_samples / 2 - self.saturated_value - n_values * np.log(2 * np.pi) / 2
        )

    @classmethod
    def from_moments(
        cls, moments: Matrix, n_samples: float, rows: Matrix | None = None
    ) -> "NormalSample":
        return cls(
            np.array([n_samples]), np.ones((1, len(moments)), dtype=bool), moments[None], rows
        )

    @classmethod
    def from_rows(cls, centered: Matrix, limits: Limits) -> "NormalSample":
        rows = np.column_stack([centered, np.ones(len(centered))])
        if not (is_missing := np.isnan(rows)).any():
            return cls.from_moments(rows.T @ rows / len(rows), len(rows), rows)
        rows[is_missing] = 0
        pattern_indices = group_by_missing_pattern(is_missing)
        cell_count = 8 * len(pattern_indices) * rows.shape[1] ** 2
        limits.check(
            "max_cells", cell_count, "cells for the missing-data patterns", "Send fewer rows"
        )
        return cls(
            np.array([len(indices) for indices in pattern_indices], dtype=float),
            ~is_missing[[indices[0] for indices in pattern_indices]],
            np.array(
                [rows[indices].T @ rows[indices] / len(indices) for indices in pattern_indices]
            ),
        )

    def _fit_saturated_model(self) -> None:
        """Estimate `moments` by EM (Dempster, Laird and Rubin, 1977).

        A step is proportional to Σ G Σ, where G is the gradient.
        """
        sums_of_squares = np.einsum("k,kii->i", self.counts, self.cross_products)
        self.moments = np.diag(sums_of_squares / (self.counts @ self.is_observed))
        previous_value = np.inf
        for _ in range(_MAX_EM_ITERATIONS):
            discrepancy = self.compute_discrepancy(self.moments)
            self.converged = discrepancy is not None and previous_value - discrepancy.value < 1e-7
            if discrepancy is None or self.converged:
                break
            step = self.moments @ discrepancy.gradient @ self.moments
            self.moments = self.moments - (step + step.T) / self.n_samples
            previous_value = discrepancy.value
        self.saturated_value = previous_value

    def compute_discrepancy(self, implied: Matrix) -> "NormalDiscrepancy | None":
        if not (np.isfinite(implied).all() and (implied.diagonal() > 0).all()):
            return None
        # Invert on the correlation scale, which is accurate for any item units.
        scale = np.sqrt(implied.diagonal())
        scale_products = np.outer(scale, scale)
        submatrices = np.where(
            self.is_pair_observed, implied / scale_products, np.eye(len(implied))
        )
        try:
            cholesky_diagonals = np.linalg.cholesky(submatrices).diagonal(axis1=1, axis2=2)
            inverses = np.linalg.inv(submatrices) * self.is_pair_observed / scale_products
        except np.linalg.LinAlgError:
            return None
        pattern_values = (np.log(cholesky_diagonals * scale) * self.is_observed).sum(axis=1)
        pattern_values += np.einsum("kij,kij->k", inverses, self.cross_products) / 2
        return NormalDiscrepancy(
            self, inverses, float(self.counts @ pattern_values - self.saturated_value)
        )


class NormalDiscrepancy:
    """n (log|Σ| + tr(Σ⁻¹ S)) / 2, minus its value for the saturated model."""

    def __init__(self, sample: NormalSample, inverses: Matrix, value: float) -> None:
        self.sample, self.inverses, self.value = sample, inverses, value
        self.weighted_moments = inverses @ sample.cross_products @ inverses
        self.gradient = np.einsum("k,kij->ij", sample.counts / 2, inverses - self.weighted_moments)

    def compute_information(self, a: JacobianFactors, b: JacobianFactors) -> Matrix:
        return self._sum_traces(a, b)

    def compute_curvature(self, a: JacobianFactors) -> Matrix:
        return self._sum_traces(a, a, 2 * self.weighted_moments - self.inverses)

    def _sum_traces(
        self, a: JacobianFactors, b: JacobianFactors, other: Matrix | None = None
    ) -> Matrix:
        """Return the sum over patterns of n tr(W ∂Σ Z ∂Σ) / 2, with W = Σ⁻¹, Z = `other` or W."""
        total = np.zeros((a.u.shape[1], b.u.shape[1]))
        for k in iter_chunks(len(self.inverses), total.size):
            w, z = self.inverses[k], (self.inverses if other is None else other)[k]
            w = w * self.sample.counts[k, None, None]
            for first, second in [(w, z)] if other is None else [(w / 2, z), (z, w / 2)]:
                left, right = a.u.T @ first, a.v.T @ second
                total += ((left @ b.u) * (right @ b.v) + (left @ b.v) * (right @ b.u)).sum(axis=0)
        return total

    def compute_information_diagonal(self, a: JacobianFactors) -> Vector:
        total = np.zeros(a.u.shape[1])
        for count, inverse in zip(self.sample.counts, self.inverses, strict=True):
            wu, wv = inverse @ a.u, inverse @ a.v
            uu, vv, uv = (np.einsum("ij,ij->j", *p) for p in ((a.u, wu), (a.v, wv), (a.u, wv)))
            total += count * (uu * vv + uv**2)
        return total

    def compute_sandwich_terms(
        self, a: JacobianFactors, bread: Matrix, df: int
    ) -> tuple[Matrix, ChiSquareCorrection]:
        """Return the meat and the Satorra-Bentler (1994) correction, whose scale is tr(UΓ) / df.

        Both are sums over rows, so the fourth-moment matrix Γ is never formed.
        """
        rows = self.sample.rows
        (inverse,) = self.inverses
        (weighted_moments,) = self.weighted_moments
        assert rows is not None
        n, moments = len(rows), self.sample.moments
        mean = np.einsum("ij,ij->j", a.u, weighted_moments @ a.v)
        meat, fourth_moment_sum = np.zeros_like(bread), 0.0
        for chunk in iter_chunks(n, len(bread)):
            whitened = rows[chunk] @ inverse
            scores = (whitened @ a.u) * (whitened @ a.v) - mean
            meat += scores.T @ scores
            fourth_moment_sum += np.square(
                np.einsum("ij,ij->i", whitened[:, :-1], rows[chunk, :-1])
            ).sum()
        total_trace = (
            fourth_moment_sum / n - np.vdot(weighted_moments[:-1, :-1], moments[:-1, :-1])
        ) / 2
        return meat, ChiSquareCorrection((total_trace - np.vdot(bread, meat)) / df if df else 1.0)
