"""Export of a fitted kernel PCA as scikit-learn transformers."""

import numpy as np
from sklearn.base import BaseEstimator

from methods.kernel_pca.kernels import Kernel
from methods.kernel_pca.solvers import KernelDecomposition
from methods.numerics.arrays import Matrix, Vector
from methods.preprocessing.scaling import build_sklearn_shift
from schemas.errors import InvalidInputError


def build_sklearn_steps(
    kernel: Kernel, origin: Vector, landmarks: Matrix, solution: KernelDecomposition, is_exact: bool
) -> list[BaseEstimator]:
    norms = np.linalg.norm(landmarks, axis=1)
    if kernel.name == "cosine" and ((norms > 0) & (norms < 1e-14)).any():
        raise InvalidInputError(
            "scikit-learn's cosine kernel treats rows as small as these (norm below 1e-14) as "
            "zero. Fit the model in larger units."
        )
    build_steps = _build_exact_steps if is_exact else _build_nystroem_steps
    return build_sklearn_shift(origin) + build_steps(kernel, landmarks, solution)


def _build_exact_steps(
    kernel: Kernel, rows: Matrix, solution: KernelDecomposition
) -> list[BaseEstimator]:
    from sklearn.decomposition import KernelPCA
    from sklearn.preprocessing import KernelCenterer

    centerer = KernelCenterer().set_output(transform="default")
    centerer.n_features_in_ = len(rows)
    centerer.K_fit_rows_, centerer.K_fit_all_ = solution.kernel_means, solution.kernel_means.mean()
    model = KernelPCA(len(solution.eigenvalues), **_get_kernel_params(kernel))
    model.n_features_in_, model.gamma_, model.X_fit_ = rows.shape[1], kernel.gamma, rows
    model.eigenvalues_ = solution.eigenvalues
    model.eigenvectors_ = solution.coefficients * np.sqrt(solution.eigenvalues)
    model._centerer = centerer
    return [model]


def _build_nystroem_steps(
    kernel: Kernel, landmarks: Matrix, solution: KernelDecomposition
) -> list[BaseEstimator]:
    """Return a Nystroem step that includes the projection, followed by the centring."""
    from sklearn.kernel_approximation import Nystroem

    model = Nystroem(n_components=len(landmarks), **_get_kernel_params(kernel))
    model.n_features_in_, model.components_ = landmarks.shape[1], landmarks
    model.normalization_ = solution.coefficients.T
    model._n_features_out = len(solution.eigenvalues)
    return [model, *build_sklearn_shift(solution.kernel_means @ solution.coefficients)]


def _get_kernel_params(kernel: Kernel) -> dict[str, str | float]:
    return {
        "kernel": kernel.name,
        "gamma": kernel.gamma,
        "degree": kernel.degree,
        "coef0": kernel.coef0,
    }
