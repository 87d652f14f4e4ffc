"""The sample statistics that factor analysis is fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.numerics.adequacy import (
    SINGULARITY_TOLERANCE,
    Adequacy,
    check_enough_rows,
    covariance_to_correlation,
    invert_positive_definite,
)
from methods.numerics.arrays import Matrix, Vector, has_nan
from methods.psychometrics.missing_values import (
    check_item_correlations,
    check_pairwise_correlations,
    compute_pairwise_moments,
    compute_ranges,
)
from methods.psychometrics.polychoric import PolychoricCorrelation
from schemas.errors import quote_names


@dataclass
class SampleMoments:
    """Means and standard deviations, of shape (n_features,), and the matrices to be factored."""

    n_samples: float
    mean: Vector
    std: Vector
    """Standard deviations, with the divisor n - 1."""
    item_covariance: Matrix
    """In the original units of the features."""
    pearson: Adequacy
    analyzed: Adequacy
    """The correlations that are factored: Pearson or polychoric."""
    is_smoothed: bool = False
    """Whether `analyzed` was smoothed to be positive definite, invalidating its determinant."""

    @classmethod
    def from_correlations(
        cls, matrix: Matrix, n_samples: int, fit_input: FitInput
    ) -> "SampleMoments":
        adequacy = Adequacy.from_correlation(matrix, fit_input.features, n_samples)
        ones = np.ones(len(matrix))
        return cls(n_samples, np.zeros(len(matrix)), ones, matrix, adequacy, adequacy)

    @classmethod
    def from_rows(cls, X: Matrix, fit_input: FitInput, warnings: WarningList) -> "SampleMoments":
        """Compute the moments of `X`, with pairwise deletion of missing values."""
        n_samples = fit_input.data.total_weight
        items = _get_original_items(X, fit_input)
        is_pairwise = has_nan(X)
        if fit_input.data.is_sampled:
            moments, original_extremes = fit_input.data.moments, fit_input.data.original_extremes
            assert original_extremes is not None
            # Only the column ranges of the rows are needed below.
            items = moments.min_max if items is X else original_extremes
            X, is_pairwise = moments.min_max, moments.has_missing
            check_item_correlations(items, fit_input.features)
            mean = moments.compute_mean_and_variance()[0]
            covariance, correlation = moments.compute_covariance_and_correlation()
            check_pairwise_correlations(correlation, fit_input.features)
        else:
            check_item_correlations(items, fit_input.features)
            mean, covariance, correlation = compute_pairwise_moments(X, fit_input.weights)
        if is_pairwise:
            check_enough_rows(len(mean), n_samples)
            pearson, is_smoothed = _smooth_correlations(
                correlation, "pairwise", n_samples, fit_input, warnings
            )
        else:
            pearson = Adequacy.from_correlation(correlation, fit_input.features, n_samples)
            is_smoothed = False
        std, unit_ratios = np.sqrt(covariance.diagonal()), compute_ranges(items) / compute_ranges(X)
        covariance *= unit_ratios * unit_ratios[:, None]
        return cls(n_samples, mean, std, covariance, pearson, pearson, is_smoothed)

    def to_polychoric(
        self, X: Matrix, fit_input: FitInput, warnings: WarningList
    ) -> "SampleMoments":
        matrix = PolychoricCorrelation(_get_original_items(X, fit_input), fit_input).correlation
        analyzed, is_smoothed = _smooth_correlations(
            matrix, "polychoric", self.n_samples, fit_input, warnings
        )
        return replace(self, analyzed=analyzed, is_smoothed=is_smoothed)


def _smooth_correlations(
    matrix: Matrix, kind: str, n_samples: float, fit_input: FitInput, warnings: WarningList
) -> tuple[Adequacy, bool]:
    """Return the pairwise `matrix`, and whether it was smoothed as by psych's `cor.smooth`."""
    if inversion := invert_positive_definite(matrix):
        return Adequacy(matrix, *inversion), False
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    involved = [fit_input.features[j] for j in np.argsort(-abs(eigenvectors[:, 0]))[:3]]
    warnings.add(
        "correlations_smoothed",
        f"The {kind} correlation matrix is not positive definite, mainly due to "
        f"{quote_names(involved)}. It was smoothed, which leaves chi2 undefined. Merge rare "
        "response categories, or exclude an item that is mostly missing or is a sum of others.",
    )
    matrix = covariance_to_correlation(
        (eigenvectors * eigenvalues.clip(min=100 * SINGULARITY_TOLERANCE)) @ eigenvectors.T
    )
    return Adequacy.from_correlation(matrix, fit_input.features, n_samples), True


def _get_original_items(X: Matrix, fit_input: FitInput) -> Matrix:
    """Return the features in their original units, or `X` if a reduction has replaced them."""
    return fit_input.original if fit_input.features == fit_input.original_features else X
