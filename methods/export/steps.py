"""The graph of each pipeline step. Each function mirrors that step's `transform_array`."""

from typing import NamedTuple

import numpy as np

from methods.cfa import CFA
from methods.export.graph import Node, apply_elementwise, concatenate, to_node
from methods.factor_analysis import FactorAnalysis
from methods.framework.estimator import Estimator
from methods.framework.step import Step
from methods.gaussian_mixture import GaussianMixture
from methods.kernel_pca import KernelPCA
from methods.kernel_pca.kernels import KERNELS_WITH_GAMMA, MIN_EXPONENT
from methods.kmeans import KMeans
from methods.latent_class import LatentClass
from methods.numerics.arrays import Matrix
from methods.pca import PCA
from methods.preprocessing.logarithm import Logarithm
from methods.preprocessing.missing import Imputer
from methods.preprocessing.scaling import Scaler
from schemas.errors import InvalidInputError

EXPORTABLE_METHODS = (
    "ONNX and SQL support pca, factor_analysis, cfa except with wlsmv, kmeans, gaussian_mixture "
    "and latent_class, also as 'reduce'. ONNX also supports kernel_pca."
)
MAX_INCOMPLETE_ITEMS = 150
"""With `missing=available`, a factor model's graph grows with the cube of its item count."""
_MIN_LOG_PROBABILITY = -600.0
"""PostgreSQL raises an error if `exp` underflows."""


class StepOutput(NamedTuple):
    data: Node
    affinities: Node | None = None
    """For a clusterer: a row's cluster is the first column with the highest value."""


def describe_step(step: Step, X: Node, may_be_missing: bool) -> StepOutput:
    """Apply `step` to `X`. Each subtracts its centre before any product, to keep precision."""
    match step:
        case Imputer():
            return StepOutput(X.is_missing().where(step.statistics_, X))
        case Logarithm():
            both = concatenate([X, _compute_log1p(X[np.flatnonzero(step.logged_)])])
            logged_columns = X.width + step.logged_.cumsum() - 1
            return StepOutput(both[np.where(step.logged_, logged_columns, np.arange(X.width))])
        case Scaler(kind="unit"):
            return StepOutput(_normalize_rows(X))
        case Scaler():
            return StepOutput(X if step.kind == "none" else (X - step.center_) / step.scale_)
        case PCA():
            return StepOutput((X - step.mean_) @ step.get_projection())
        case KernelPCA():
            return StepOutput(_describe_kernel_pca(step, X - step.origin_))
        case FactorAnalysis() | CFA() if not (isinstance(step, CFA) and step.is_ordinal):
            Z = (X - step.mean_) / step.scale_
            if may_be_missing:
                return StepOutput(_score_incomplete_rows(Z, step.precision_, step.score_weights_))
            return StepOutput(Z @ step.score_weights_)
        case KMeans():
            squares = concatenate([_sum_squares(X - center) for center in step.cluster_centers_])
            return StepOutput(apply_elementwise("Sqrt", squares), squares * -1)
        case GaussianMixture():
            squares = concatenate(
                [
                    _sum_squares((X - mean) @ factor if factor.ndim == 2 else (X - mean) * factor)
                    for mean, factor in zip(step.means_, step.precision_factors_, strict=True)
                ]
            )
            log_peaks = step.compute_log_densities(step.means_).diagonal()
            return _describe_posterior(squares * -0.5 + log_peaks)
        case LatentClass():
            values = X[step.level_columns_]
            is_below_upper = (values <= step.upper_bounds_).where(1, 0)
            levels = (values > step.lower_bounds_).where(is_below_upper, 0)
            logs = np.log(np.column_stack([step.weights_, step.probabilities_]))
            return _describe_posterior(levels @ logs[:, 1:].T + logs[:, 0])
    assert isinstance(step, Estimator)
    raise InvalidInputError(f"This {step.name} model cannot be exported. {EXPORTABLE_METHODS}")


def _sum_squares(X: Node) -> Node:
    return apply_elementwise("Square", X).reduce("ReduceSum")


def _normalize_rows(X: Node) -> Node:
    norms = apply_elementwise("Sqrt", _sum_squares(X))
    return X / (norms > 0).where(norms, 1)


def _compute_log1p(X: Node) -> Node:
    """Correct for the rounding of 1 + x (Goldberg, 1991, theorem 4). Neither format has log1p."""
    shifted = X + 1
    return shifted.equals(1).where(X, apply_elementwise("Log", shifted) * X / (shifted - 1))


def _compute_exp(X: Node, min_exponent: float) -> Node:
    return apply_elementwise("Exp", (X > min_exponent).where(X, min_exponent))


def _describe_posterior(log_densities: Node) -> StepOutput:
    odds = _compute_exp(log_densities - log_densities.reduce("ReduceMax"), _MIN_LOG_PROBABILITY)
    return StepOutput(odds / odds.reduce("ReduceSum"), log_densities)


def _describe_kernel_pca(step: KernelPCA, X: Node) -> Node:
    kernel = step.get_kernel()
    factor = kernel.build_right_factor(step.landmarks_)
    if kernel.name in KERNELS_WITH_GAMMA:
        values = products = X @ factor[2:] + factor[1]
    else:
        values = products = (_normalize_rows(X) if kernel.name == "cosine" else X) @ factor
    if kernel.name == "rbf":
        values = _compute_exp(products - _sum_squares(X) * kernel.gamma, MIN_EXPONENT)
    if kernel.name == "sigmoid":
        values = apply_elementwise("Tanh", products)
    for _ in range(kernel.degree - 1 if kernel.name == "poly" else 0):
        values *= products
    return values @ step.coefficients_ - step.kernel_means_ @ step.coefficients_


def _score_incomplete_rows(Z: Node, precision: Matrix, weights: Matrix) -> Node:
    """Return `impute_conditional_mean(Z, precision) @ weights`, by Gaussian elimination.

    With z = 0 in the missing items m, the scores are z W - (z P)[m] inv(P[m, m]) W[m]. They replace
    z W when the pivots m are eliminated from the matrix [[P, W], [z P, z W]]. P is symmetric, so
    only its upper triangle is computed.
    """
    item_count = Z.width
    if item_count > MAX_INCOMPLETE_ITEMS:
        raise InvalidInputError(
            f"The model has {item_count:,} items, and with missing=available at most "
            f"{MAX_INCOMPLETE_ITEMS} can be exported. Fit with missing=drop or missing=mean."
        )
    matrix, is_missing = np.hstack([precision, weights]), Z.is_missing()
    last_row = is_missing.where(0, Z) @ matrix
    column_count = matrix.shape[1]
    rows, columns = np.triu_indices(item_count, m=column_count)
    triangle = to_node(matrix[rows, columns])
    for pivot in range(item_count):
        width = column_count - pivot  # `triangle` starts with the pivot's row.
        pivot_row = triangle[range(1, width)]
        ratios = is_missing[[pivot]].where(pivot_row / triangle[[0]], 0)
        last_row = last_row[range(1, width)] - last_row[[0]] * ratios
        rows, columns = rows[width:] - 1, columns[width:] - 1
        triangle = triangle[range(width, triangle.width)] - ratios[rows] * pivot_row[columns]
    return last_row
