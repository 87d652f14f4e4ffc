"""Factorability of a correlation matrix: KMO, Bartlett's test, and linear dependencies."""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from schemas.base import Notice
from schemas.errors import (
    InvalidInputError,
    format_exclusion,
    join_quoted,
    quote_distinctly,
    quote_names,
)

ADEQUATE_KMO = 0.6
"""A lower Kaiser-Meyer-Olkin measure is rated "miserable" or "unacceptable" (Kaiser, 1974)."""
# A column is linearly dependent if the others leave less than this fraction of its variance.
SINGULARITY_TOLERANCE = 1e-10


@dataclass
class Adequacy:
    """A positive definite correlation matrix, and the tests that use its inverse."""

    correlation: Matrix
    inverse: Matrix
    log_determinant: float

    @classmethod
    def from_correlation(
        cls, correlation: Matrix, features: list[str], n_samples: float
    ) -> "Adequacy":
        """Invert `correlation`, or raise an error that names its linearly dependent columns."""
        check_enough_rows(len(features), n_samples)
        inversion = invert_positive_definite(correlation)
        if inversion is None or inversion[0].diagonal().max() * SINGULARITY_TOLERANCE > 1:
            dependencies = find_linear_dependencies(correlation, features)
            description = "; ".join(
                describe_dependency(*pair) for pair in list(dependencies.items())[:3]
            )
            columns = [find_one_hot_source(*pair) or pair[0] for pair in dependencies.items()]
            raise InvalidInputError(
                f"The correlation matrix is singular: {description}. {format_exclusion(columns)}."
            )
        return cls(correlation, *inversion)

    def compute_kmo(self) -> tuple[float, Vector]:
        """Return Σr² / (Σr² + Σpartial r²), overall and per feature (Kaiser and Rice, 1974).

        An uncorrelated feature gets 0.5, the limit as the correlations tend to 0.
        """
        squared_correlations, squared_partials = (
            np.square(matrix - np.diag(matrix.diagonal())).sum(axis=0) + np.finfo(float).tiny
            for matrix in (self.correlation, covariance_to_correlation(self.inverse))
        )
        return float(
            squared_correlations.sum() / (squared_correlations + squared_partials).sum()
        ), squared_correlations / (squared_correlations + squared_partials)

    def compute_bartlett_test(self, n_samples: float) -> tuple[float, int, float]:
        """Return χ², degrees of freedom and p-value of Bartlett's (1950) test of sphericity."""
        from scipy.special import chdtrc

        n_features = len(self.correlation)
        chi2 = max(0.0, -self.log_determinant * (n_samples - 1 - (2 * n_features + 5) / 6))
        df = n_features * (n_features - 1) // 2
        return chi2, df, float(chdtrc(df, chi2))

    def list_warnings(self, features: list[str]) -> list[Notice]:
        notices = []
        overall, per_feature = self.compute_kmo()
        if low_kmo_features := [
            features[j] for j in np.argsort(per_feature) if per_feature[j] < ADEQUATE_KMO
        ]:
            message = (
                f"KMO is {overall:.2f} overall, and under {ADEQUATE_KMO} for "
                f"{quote_names(low_kmo_features)}. "
                "These features share too little variance with the others to define factors."
            )
            notices.append(Notice(code="low_kmo", message=message))
        variance_inflation = self.inverse.diagonal()
        if collinear_features := [
            features[j] for j in np.argsort(-variance_inflation) if variance_inflation[j] > 1000
        ]:
            message = (
                f"Other features explain over 99.9% of {quote_names(collinear_features)}. "
                "If one is a sum or a mean of others, name it in 'exclude'."
            )
            notices.append(Notice(code="nearly_singular", message=message))
        return notices


def check_enough_rows(n_features: int, n_samples: float) -> None:
    if round(n_samples) <= n_features:
        raise InvalidInputError(
            f"The correlation matrix is singular: {n_features:,} features need more rows than "
            f"{n_samples:,.0f}. Send more rows, choose fewer 'features', or use pca."
        )


def covariance_to_correlation(covariance: Matrix) -> Matrix:
    stds = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(stds, stds)
    np.fill_diagonal(correlation, 1)
    return correlation


def invert_positive_definite(symmetric: Matrix) -> tuple[Matrix, float] | None:
    """Return the inverse and the log-determinant; None if the matrix is not positive definite."""
    from scipy.linalg import lapack

    cholesky, info = lapack.dpotrf(symmetric, lower=True)
    if info:
        return None
    lower, _ = lapack.dpotri(cholesky, lower=True)
    return lower + np.tril(lower, -1).T, 2 * float(np.log(cholesky.diagonal()).sum())


def find_linear_dependencies(correlation: Matrix, features: list[str]) -> dict[str, list[str]]:
    """Map each column that must be removed for full rank to the columns that determine it.

    Pivoted QR of the null space selects the column with the largest coefficient: a sum rather than
    its terms. Ties go to the later column.
    """
    from scipy.linalg import qr

    values, vectors = np.linalg.eigh(correlation)
    null_space = vectors[:, values < 2 * SINGULARITY_TOLERANCE].T
    if not len(null_space):
        return {}
    tie_breakers = 1 + 1e-6 * np.linspace(0, 1, len(features))
    pivots = qr(null_space * tie_breakers, mode="r", pivoting=True)[1]
    redundant = np.sort(pivots[: len(null_space)])
    dependencies = np.linalg.solve(null_space[:, redundant], null_space)
    return {
        features[column]: [
            features[j] for j in np.flatnonzero(abs(coefficients) > 1e-4) if j != column
        ]
        for column, coefficients in zip(redundant, dependencies, strict=True)
    }


def describe_dependency(feature: str, others: list[str]) -> str:
    quoted, *quoted_others = quote_distinctly([feature, *others[:10]])
    return f"{quoted} follows exactly from {join_quoted(quoted_others, len(others))}"


def find_one_hot_source(feature: str, others: list[str]) -> str | None:
    """Return the categorical column, if the dependency is that its one-hot indicators sum to 1."""
    column, equals, _ = feature.partition("=")
    return column if equals and all(other.startswith(f"{column}=") for other in others) else None


def count_degrees_of_freedom(n_features: int, n_factors: int) -> int:
    """Return a factor model's degrees of freedom: correlations minus free parameters."""
    return ((n_features - n_factors) ** 2 - n_features - n_factors) // 2


def compute_max_factors(n_features: int) -> int:
    """Return the Ledermann (1937) bound: the most factors with non-negative degrees of freedom."""
    return max(k for k in range(n_features) if count_degrees_of_freedom(n_features, k) >= 0)
