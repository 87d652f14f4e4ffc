"""The salient items of each factor, and their reliability as a scale."""

import numpy as np

from methods.factor_analysis.extraction import extract_factors
from methods.factor_analysis.moments import SampleMoments
from methods.numerics.arrays import Matrix, Vector
from methods.psychometrics.reliability import compute_cronbach_alpha
from methods.psychometrics.syntax import quote_variable_name
from schemas.methods.factor_analysis import Factor, SalientItem


def summarize_factor(
    name: str, loadings: Vector, sample: SampleMoments, features: list[str], cutoff: float
) -> Factor:
    salient = [j for j in np.argsort(-abs(loadings), kind="stable") if abs(loadings[j]) >= cutoff]
    items = [
        SalientItem(feature=features[j], loading=loadings[j], reversed=bool(loadings[j] < 0))
        for j in salient
    ]
    if len(items) < 2:
        return Factor(name=name, items=items)
    signs, submatrix = np.sign(loadings[salient]), np.ix_(salient, salient)
    keyed = sample.pearson.correlation[submatrix] * np.outer(signs, signs)
    return Factor(
        name=name,
        items=items,
        alpha=compute_cronbach_alpha(sample.item_covariance[submatrix] * np.outer(signs, signs)),
        standardized_alpha=compute_cronbach_alpha(keyed),
        omega=_compute_omega(keyed) if len(items) > 2 else None,
    )


def format_cfa_model(factors: list[Factor]) -> str | None:
    """Return `factors` in `cfa` syntax. A positive item is first, as the marker sets the sign."""
    lines = []
    for factor in factors:
        items = sorted(factor.items, key=lambda item: item.reversed)
        if len(items) > 1:
            indicators = " + ".join(quote_variable_name(item.feature) for item in items)
            lines.append(f"{factor.name} =~ {indicators}")
    return "\n".join(lines) or None


def _compute_omega(correlation: Matrix) -> float:
    """Return McDonald's (1999) omega: 1 - Σψ / the variance of the sum score."""
    loadings = extract_factors(
        correlation, 1 / np.linalg.inv(correlation).diagonal(), 1, "minres"
    ).loadings
    return 1 - (len(correlation) - np.square(loadings).sum()) / correlation.sum()
