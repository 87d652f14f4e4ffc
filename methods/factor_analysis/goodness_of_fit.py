"""Goodness of fit of a factor solution. The formulas are those of psych's `fa.stats`."""

import numpy as np

from methods.factor_analysis.moments import SampleMoments
from methods.factor_analysis.rotation import FactorSolution
from methods.numerics.adequacy import count_degrees_of_freedom, invert_positive_definite
from methods.numerics.arrays import Matrix
from methods.psychometrics.fit_indices import compute_p_value, compute_rmsea_interval, compute_tli
from schemas.methods.factor_analysis import ModelFit, Residual


def compute_implied_correlations(solution: FactorSolution) -> Matrix:
    implied = solution.structure @ solution.loadings.T
    np.fill_diagonal(implied, 1)
    return implied


def compute_fit_indices(sample: SampleMoments, implied: Matrix, n_factors: int) -> ModelFit:
    observed, n_features, n = sample.analyzed, len(implied), sample.n_samples
    df, n_pairs = count_degrees_of_freedom(n_features, n_factors), n_features * (n_features - 1) / 2
    rmsr = np.linalg.norm(observed.correlation - implied) / np.sqrt(2 * n_pairs)
    fit = ModelFit(n_samples=n, df=df, rmsr=rmsr)
    if df < 0 or sample.is_smoothed or (inversion := invert_positive_definite(implied)) is None:
        return fit
    inverse, log_determinant = inversion
    trace = float(np.vdot(inverse, observed.correlation))
    discrepancy = max(0.0, trace + log_determinant - observed.log_determinant - n_features)
    corrected_n = n - 1 - (2 * n_features + 5) / 6 - 2 * n_factors / 3
    fit.chi2 = chi2 = discrepancy * corrected_n
    if df > 0:
        fit.p_value = compute_p_value(chi2, df)
        fit.rmsea = max(chi2 / (df * n) - 1 / (n - 1), 0) ** 0.5
        fit.rmsea_interval = compute_rmsea_interval(chi2, df, n - 1)
        fit.tli = compute_tli(chi2, df, -observed.log_determinant * corrected_n, n_pairs)
        fit.bic = chi2 - df * float(np.log(n))
    return fit


def find_largest_residuals(
    residuals: Matrix, features: list[str], max_count: int = 10
) -> list[Residual]:
    first, second = np.triu_indices(len(features), 1)
    values = residuals[first, second]
    largest = np.argpartition(-abs(values), min(max_count, len(values)) - 1)[:max_count]
    return [
        Residual(features=[features[first[pair]], features[second[pair]]], residual=values[pair])
        for pair in sorted(largest, key=lambda pair: -abs(values[pair]))
    ]
