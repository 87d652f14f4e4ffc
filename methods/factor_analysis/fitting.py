"""Selection of the factor count, extraction and rotation, with their warnings."""

from itertools import count

import numpy as np

from methods.factor_analysis.extraction import extract_factors
from methods.factor_analysis.moments import SampleMoments
from methods.factor_analysis.rotation import FactorSolution, rotate_loadings
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList
from methods.numerics.adequacy import compute_max_factors, count_degrees_of_freedom
from methods.numerics.parallel_analysis import ParallelAnalysis, run_parallel_analysis
from schemas.errors import InvalidInputError, quote_names
from schemas.methods.factor_analysis import MAX_FACTORS, Factor, FactorAnalysisParams
from schemas.methods.pca import ComponentEvidence


def count_factors(sample: SampleMoments, seed: int) -> tuple[int, ParallelAnalysis]:
    """Return the identifiable factor count, which may be 0, and the parallel analysis behind it.

    `/fit` and `/diagnose` both use it.
    """
    evidence = run_parallel_analysis(sample.pearson.correlation, sample.n_samples, seed)
    max_factors = compute_max_factors(len(evidence.eigenvalues))
    return min(evidence.n_retained, max_factors, MAX_FACTORS), evidence


def resolve_factor_count(
    sample: SampleMoments, seed: int, warnings: WarningList
) -> tuple[int, ComponentEvidence]:
    """Return the count from parallel analysis, clipped between 1 and the identifiable maximum."""
    factor_count, evidence = count_factors(sample, seed)
    n_features, n_factors = len(evidence.eigenvalues), max(1, factor_count)
    if evidence.n_retained == 0:
        warnings.add(
            "no_structure",
            "Parallel analysis finds no factor: the features correlate no more than random ones "
            "would. One factor was fitted regardless.",
        )
    elif n_factors < evidence.n_retained:
        warnings.add(
            "fewer_factors",
            f"Parallel analysis suggests {evidence.n_retained} factors, but at most {n_factors} "
            f"can be fitted to {n_features:,} features.",
        )
    return n_factors, ComponentEvidence(
        eigenvalues=evidence.eigenvalues.tolist(), thresholds=evidence.thresholds.tolist()
    )


def fit_factors(
    sample: SampleMoments,
    n_factors: int,
    params: FactorAnalysisParams,
    fit_input: FitInput,
    warnings: WarningList,
) -> FactorSolution:
    _check_factor_count(n_factors, fit_input, warnings)
    step_counter = count()
    extracted = extract_factors(
        sample.analyzed.correlation,
        1 / sample.analyzed.inverse.diagonal(),
        n_factors,
        params.extraction,
        on_step=lambda: fit_input.progress(
            "extracting factors", 0.9 - 0.5 * 0.9 ** next(step_counter)
        ),
    )
    if (rank := int((np.square(extracted.loadings).sum(axis=0) > 1e-8).sum())) < n_factors:
        remedy = (
            f"Set n_components to at most {rank}." if rank else "The features do not correlate."
        )
        raise InvalidInputError(
            f"Factor {rank + 1} of {n_factors} would explain no variance. {remedy}"
        )
    if unconverged := [fit_input.features[j] for j in extracted.unconverged_indices]:
        warnings.add(
            "extraction_not_converged",
            f"The {params.extraction} extraction did not converge for {quote_names(unconverged)}. "
            "Try fewer factors, or another extraction.",
        )
    if heywood_features := [fit_input.features[j] for j in extracted.heywood_indices]:
        warnings.add(
            "heywood_case",
            f"The uniqueness of {quote_names(heywood_features)} is near or below 0 (a Heywood "
            "case), so the loadings are unreliable. Try fewer factors, more rows, or excluding one "
            "of two redundant features.",
        )
    fit_input.progress("rotating factors", 0.9)
    solution = rotate_loadings(
        extracted.loadings, params.rotation, bool(params.kaiser_normalization)
    )
    if not solution.converged:
        warnings.add(
            "rotation_not_converged",
            f"The {params.rotation} rotation did not converge. The fit and the communalities "
            "are valid, but the loadings are not optimally rotated. Try fewer factors, or another "
            "rotation.",
        )
    return solution


def check_salience(factors: list[Factor], cutoff: float, warnings: WarningList) -> None:
    if empty_factors := [factor.name for factor in factors if not factor.items]:
        warnings.add(
            "no_salient_item",
            f"No feature has an absolute loading of {cutoff:g} or more on "
            f"{quote_names(empty_factors)}. Try fewer factors, or a lower 'cutoff'.",
        )


def _check_factor_count(n_factors: int, fit_input: FitInput, warnings: WarningList) -> None:
    n_features = len(fit_input.features)
    max_factors = compute_max_factors(n_features)
    remedy = (
        f"Set n_components to at most {max_factors}, or add features."
        if max_factors
        else "One factor needs 3 features."
    )
    if n_factors >= n_features:
        raise InvalidInputError(
            f"n_components is {n_factors}, but there must be fewer factors than the {n_features:,} "
            f"features. {remedy}"
        )
    if (df := count_degrees_of_freedom(n_features, n_factors)) < 0:
        warnings.add(
            "negative_df",
            f"n_components={n_factors} leaves {df} degrees of freedom with {n_features:,} "
            f"features: the loadings are not identified, and the fit cannot be tested. {remedy}",
        )
