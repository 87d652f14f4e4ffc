"""Warnings about degenerate clusters: too few rows, or a variance at the floor."""

from itertools import compress

import numpy as np

from methods.framework.fit_input import FitInput
from methods.framework.fit_result import WarningList, list_cluster_parts
from methods.mixture.gaussians import CovarianceModel
from methods.numerics.arrays import Integers, Mask, Matrix
from schemas.errors import quote_names

MIN_FLOOR_FRACTION = 0.9
"""A variance is reported as degenerate if the floor is at least this fraction of it."""
COLLINEARITY_VIF = 500
"""The variance inflation factor above which a feature is reported as collinear."""


def warn_if_degenerate(
    precision_factors: Matrix,
    covariances: Matrix,
    sizes: Integers,
    model: CovarianceModel,
    fit_input: FitInput,
    warnings: WarningList,
) -> None:
    min_rows = max(model.min_cluster_rows, 1)
    if small_clusters := np.flatnonzero(sizes < min_rows).tolist():
        warnings.add_about_clusters(
            "small_clusters",
            "Cluster(s) ",
            *list_cluster_parts(small_clusters),
            f" have fewer than {min_rows} "
            "rows, too few to estimate a covariance, so they use the pooled covariance. They may "
            "be outliers, or n_clusters may be too high.",
        )
    is_degenerate = _find_degenerate_features(precision_factors, covariances, model)
    if is_degenerate.any():
        names = quote_names(list(compress(fit_input.features, is_degenerate)))
        warnings.add(
            "degenerate_features",
            f"Within a cluster, these features are nearly constant or collinear: {names}. The "
            "variance floor then determines their variance, the likelihood and BIC. Exclude "
            "constant, derived and low-cardinality columns.",
        )


def _find_degenerate_features(
    precision_factors: Matrix, covariances: Matrix, model: CovarianceModel
) -> Mask:
    """Return the mask of features that load on a direction whose variance is at the floor."""
    variance_floors = (
        model.variance_floors.min()
        if model.covariance_type == "spherical"
        else model.variance_floors
    )
    floor_stds = np.sqrt(variance_floors) * model.basis.scale
    if model.basis.is_diagonal:
        return np.max((precision_factors * floor_stds) ** 2, axis=0) > MIN_FLOOR_FRACTION
    directions, singular_values, _ = np.linalg.svd(precision_factors * floor_stds[:, None])
    is_at_floor = singular_values**2 > MIN_FLOOR_FRACTION
    is_involved = np.matvec(directions**2, is_at_floor) > 0.1
    inflation = (precision_factors**2).sum(axis=2) * np.diagonal(covariances, axis1=1, axis2=2)
    return (is_involved | (inflation > COLLINEARITY_VIF))[is_at_floor.any(axis=1)].sum(axis=0) > 0
