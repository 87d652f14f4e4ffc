"""Correlation diagnostics: redundant features, sampling adequacy and dimensionality."""

import numpy as np

from methods.diagnostics.error_handling import record_unavailable
from methods.numerics.adequacy import (
    Adequacy,
    check_enough_rows,
    compute_max_factors,
    covariance_to_correlation,
    find_linear_dependencies,
)
from methods.numerics.arrays import Matrix
from methods.numerics.moments import (
    compute_mean_and_covariance,
    compute_mean_and_variance,
    compute_total_weight,
    is_constant,
)
from methods.numerics.parallel_analysis import ParallelAnalysis, run_parallel_analysis
from methods.preprocessing.supplementary_columns import map_indicators_to_features
from methods.preprocessing.training_table import TrainingTable
from schemas.diagnosis import KMO, Bartlett, ComponentCount, Diagnosis, FactorCount, Redundancy
from schemas.errors import InvalidInputError
from schemas.limits import Limits

CORRELATION_FIELDS = (
    "constant",
    "duplicate",
    "collinear",
    "eigenvalues",
    "n_components",
    "n_factors",
    "kmo",
    "bartlett",
)


def add_correlations(
    diagnosis: Diagnosis,
    X: Matrix,
    training: TrainingTable,
    seed: int,
    limits: Limits,
) -> None:
    """Set the members of `diagnosis` that are listed in `CORRELATION_FIELDS`.

    `X` is the imputed matrix of `training`. The dimensions of a vector have no individual meaning,
    so they count only for the eigenvalues and the number of components.
    """
    schema, weights = training.schema, training.weights
    features, is_scalar = schema.output_names, np.full(X.shape[1], True)
    for span in training.vectors:
        is_scalar[span] = False
    mean, variance = compute_mean_and_variance(X, weights)
    constant_mask = is_constant(mean, variance)
    diagnosis.constant = [features[j] for j in np.flatnonzero(constant_mask & is_scalar)]
    varying_indices = np.flatnonzero(~constant_mask)
    if schema.text_features == schema.features:
        raise InvalidInputError("A text is encoded as components, which are already uncorrelated.")
    if len(varying_indices) < 2:
        raise InvalidInputError(
            f"Correlations need 2 features that vary, and the table has {len(varying_indices)}."
        )
    limits.check("max_pairwise_features", len(features), "features", "Choose fewer 'features'")
    features = [features[j] for j in varying_indices]
    total_weight = compute_total_weight(X, weights)
    if len(X) < len(varying_indices):
        # The correlation matrix is larger than `X`, so avoid intermediate matrices of its size.
        normalized_weights = (
            np.full(len(X), 1 / total_weight) if weights is None else weights / total_weight
        )
        X_scaled = (X - mean)[:, varying_indices] * np.sqrt(
            np.outer(normalized_weights, 1 / variance[varying_indices])
        )
        correlation = X_scaled.T @ X_scaled.copy()
    else:
        correlation = covariance_to_correlation(
            compute_mean_and_covariance(X, weights)[1][np.ix_(varying_indices, varying_indices)]
        )

    indicators = map_indicators_to_features(schema)
    sources = [indicators.get(name, name) for name in features]
    _add_dimension_counts(
        diagnosis, run_parallel_analysis(correlation, total_weight, seed, sources)
    )
    if training.vectors:
        reason = "This does not apply to the dimensions of a vector."
        diagnosis.n_factors, diagnosis.unavailable["n_factors"] = None, reason
        if len(scalar_indices := np.flatnonzero(is_scalar[varying_indices])) < 2:
            raise InvalidInputError(reason)
        features = [features[j] for j in scalar_indices]
        correlation = correlation[np.ix_(scalar_indices, scalar_indices)]
    with record_unavailable(diagnosis, "collinear"):
        _add_redundancies(diagnosis, correlation, features, total_weight)
    adequacy = Adequacy.from_correlation(correlation, features, total_weight)
    overall, per_feature = adequacy.compute_kmo()
    diagnosis.kmo = KMO(overall=overall, per_feature=dict(zip(features, per_feature, strict=True)))
    if diagnosis.n_factors:
        diagnosis.n_factors.kmo = diagnosis.kmo
    chi2, df, p_value = adequacy.compute_bartlett_test(total_weight)
    diagnosis.bartlett = Bartlett(chi2=chi2, df=df, p_value=p_value)
    diagnosis.warnings += adequacy.list_warnings(features)


def _add_dimension_counts(diagnosis: Diagnosis, analysis: ParallelAnalysis) -> None:
    diagnosis.eigenvalues = analysis.eigenvalues.clip(min=0).tolist()
    diagnosis.n_components = ComponentCount(
        kaiser=int((analysis.eigenvalues > 1 + 1e-9).sum()),
        parallel=analysis.n_retained,
        thresholds=analysis.thresholds.tolist(),
    )
    diagnosis.n_factors = FactorCount(
        parallel=min(analysis.n_retained, compute_max_factors(len(analysis.eigenvalues)))
    )


def _add_redundancies(
    diagnosis: Diagnosis, correlation: Matrix, features: list[str], total_weight: float
) -> None:
    first_duplicates = np.array([(abs(row) > 1 - 1e-10).argmax() for row in correlation])
    diagnosis.duplicate = [
        Redundancy(feature=features[j], follows_from=[features[original]])
        for j, original in enumerate(first_duplicates)
        if original != j
    ]
    unique_indices = np.flatnonzero(first_duplicates == np.arange(len(features)))
    check_enough_rows(len(unique_indices), total_weight)
    dependencies = find_linear_dependencies(
        correlation[np.ix_(unique_indices, unique_indices)], [features[j] for j in unique_indices]
    )
    diagnosis.collinear = [
        Redundancy(feature=feature, follows_from=predictors)
        for feature, predictors in dependencies.items()
    ]
