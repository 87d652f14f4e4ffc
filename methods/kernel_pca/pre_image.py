"""The pre-image map from scores to rows, by regression (Bakir, Weston and Schölkopf, 2004).

The map is linear, plus a ridge regression of the residual on Gaussian radial basis functions (RBF).
Generalised cross-validation (Golub, Heath and Wahba, 1979) selects the ridge penalty, to avoid
overfitting.
"""

from typing import Any

import numpy as np

from methods.kernel_pca.kernels import Kernel, estimate_gamma
from methods.numerics.arrays import Matrix, sample_row_indices

MAX_RBF_CENTERS = 200
"""More centres lower the reconstruction error, at a cubic cost in the fit."""
PreImageMap = dict[str, Any]


def fit_pre_image(Z: Matrix, X: Matrix, is_linear: bool, seed: int) -> tuple[PreImageMap, float]:
    """Regress `X` on the scores `Z`. Return the map as storable state, and its R²."""
    mean_z, mean_x = Z.mean(axis=0), X.mean(axis=0)
    scores, centered = Z - mean_z, X - mean_x
    pseudoinverse = np.linalg.pinv(scores)
    linear_coef = pseudoinverse @ centered
    residual = centered - scores @ linear_coef
    gamma = estimate_gamma("rbf", Z, seed) / 2
    centers = Z[
        sample_row_indices(len(Z), 0 if is_linear else min(MAX_RBF_CENTERS, len(Z) // 2), seed)
    ]
    rbf_features = Kernel("rbf", gamma)(Z, centers)
    # Orthogonalise the RBF features against the scores, so both parts can be fitted separately.
    rbf_mean = rbf_features.mean(axis=0)
    rbf_features -= rbf_mean
    rbf_linear_coef = pseudoinverse @ rbf_features
    rbf_features -= scores @ rbf_linear_coef
    rbf_coef = _fit_ridge_gcv(rbf_features, residual, len(Z) - Z.shape[1] - 1)
    linear_coef -= rbf_linear_coef @ rbf_coef
    residual -= rbf_features @ rbf_coef
    pre_image = {
        "intercept": mean_x - mean_z @ linear_coef - rbf_mean @ rbf_coef,
        "linear_coef": linear_coef,
        "gamma": gamma,
        "centers": centers,
        "rbf_coef": rbf_coef,
    }
    return pre_image, float(1 - np.vdot(residual, residual) / (np.vdot(centered, centered) or 1))


def predict_pre_image(pre_image: PreImageMap, Z: Matrix) -> Matrix:
    rbf_features = Kernel("rbf", pre_image["gamma"])(Z, pre_image["centers"])
    return (
        pre_image["intercept"] + Z @ pre_image["linear_coef"] + rbf_features @ pre_image["rbf_coef"]
    )


def _fit_ridge_gcv(design: Matrix, targets: Matrix, degrees_of_freedom: int) -> Matrix:
    """Return the ridge coefficients at the penalty that minimises the GCV error."""
    values, vectors = np.linalg.eigh(design.T @ design)
    values = values.clip(min=0)
    projected = vectors.T @ (design.T @ targets)
    penalties = max(values.max(initial=0), 1) * np.logspace(-7, 2, 19)[:, None]
    explained = (
        (values + 2 * penalties) / (values + penalties) ** 2 @ np.vecdot(projected, projected)
    )
    residual_dof = np.maximum(
        degrees_of_freedom - (values / (values + penalties)).sum(axis=1), 1e-3
    )
    best_penalty = penalties[np.argmin((np.vdot(targets, targets) - explained) / residual_dof**2)]
    return vectors @ (projected / (values + best_penalty)[:, None])
