"""Warnings about a degenerate kernel, and the explained variance ratio in feature space."""

import numpy as np

from methods.framework.fit_result import WarningList
from methods.kernel_pca.kernels import Kernel
from methods.numerics.arrays import Matrix, Vector, iter_chunks, sample_row_indices

# A negative eigenvalue is negligible below this ratio to the largest eigenvalue.
NEGLIGIBLE_EIGENVALUE_RATIO = 0.01


def warn_if_degenerate(
    kernel: Kernel, X: Matrix, kernel_means: Vector, warnings: WarningList
) -> None:
    """Warn if the kernel matrix is indefinite, or close to the identity matrix."""
    if kernel.may_be_indefinite:
        _warn_if_indefinite(kernel, X[sample_row_indices(len(X), 200)], warnings)
    if kernel.name == "rbf" and len(X) > 20 and kernel_means.mean() < 1.5 / len(X):
        warnings.add(
            "narrow_kernel",
            f"With gamma={kernel.gamma:g} the kernel is near 0 between most rows, so the "
            "components fit individual rows and do not generalise. Lower gamma, or omit it.",
        )


def compute_variance_ratios(
    kernel: Kernel, X: Matrix, eigenvalues: Vector, kernel_means: Vector, is_exact: bool
) -> list[float] | None:
    """Return the explained variance ratios, or None if the kernel may be indefinite."""
    if kernel.may_be_indefinite:
        return None
    mean = kernel_means.mean()
    if not is_exact:
        sample = X[sample_row_indices(len(X), 1000)]
        mean = kernel(sample, sample).mean()
    trace = (
        sum(kernel.compute_diagonal(X[rows]).sum() for rows in iter_chunks(*X.shape))
        - len(X) * mean
    )
    return (eigenvalues / max(trace, eigenvalues.sum())).tolist()


def _warn_if_indefinite(kernel: Kernel, sample: Matrix, warnings: WarningList) -> None:
    matrix = kernel(sample, sample)
    matrix -= matrix.mean(axis=0)
    eigenvalues = np.linalg.eigvalsh(matrix - matrix.mean(axis=1, keepdims=True))
    if -eigenvalues[0] > NEGLIGIBLE_EIGENVALUE_RATIO * eigenvalues[-1] > 0:
        warnings.add(
            "indefinite_kernel",
            f"The {kernel.name} kernel has negative eigenvalues on this table, up to "
            f"{-eigenvalues[0] / eigenvalues[-1]:.0%} of the largest positive one. The "
            "components omit that part. The rbf kernel has none.",
        )
