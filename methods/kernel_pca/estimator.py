"""The kernel PCA estimator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from methods.framework.capabilities import Capabilities
from methods.framework.estimator import ReportItem
from methods.framework.fit_input import FitInput
from methods.framework.fit_result import FitResult, WarningList
from methods.kernel_pca.diagnostics import compute_variance_ratios, warn_if_degenerate
from methods.kernel_pca.export import build_sklearn_steps
from methods.kernel_pca.kernels import (
    KERNELS_WITH_GAMMA,
    SHIFT_INVARIANT_KERNELS,
    Kernel,
    estimate_gamma,
)
from methods.kernel_pca.pre_image import fit_pre_image, predict_pre_image
from methods.kernel_pca.solvers import (
    KernelDecomposition,
    select_landmarks,
    solve_exact,
    solve_nystroem,
)
from methods.numerics.arrays import (
    Matrix,
    Vector,
    compute_column_signs,
    iter_chunks,
    make_numbered_names,
    sample_row_indices,
)
from methods.numerics.moments import compute_mean_and_variance
from methods.outliers.novelty import NoveltyEstimator
from methods.reporting import dimensions
from methods.reporting.charts import (
    Plot,
)
from methods.reporting.context import ReportContext
from methods.reporting.summary_statistics import iter_statistics_table
from schemas.errors import InvalidInputError
from schemas.limits import Limits
from schemas.methods.kernel_pca import KernelPCAParams, KernelPCASummary

MAX_EXACT_ROWS = 10_000
"""The kernel matrix of this many rows takes 400 MB in float32."""
DEFAULT_LANDMARKS = 500
"""More landmarks improve the Nystroem approximation, and slow every prediction."""
MAX_PRE_IMAGE_ROWS = 2000
"""Ten rows per RBF centre of the pre-image map. More would slow the fit."""
MAX_SCREE_ROWS, EXTRA_SCREE_EIGENVALUES = 500, 10


class KernelPCA(NoveltyEstimator[KernelPCAParams]):
    """Kernel principal component analysis (Schölkopf, Smola and Müller, 1998).

    The scores are `(k(X - origin_, landmarks_) - kernel_means_) @ coefficients_`. Large inputs use
    the Nystroem approximation. `inverse_transform` returns an approximate pre-image.

    Parameters
    ----------
    n_components : int, default=2
        The number of components.
    kernel : {"rbf", "poly", "sigmoid", "cosine", "linear"}, default="rbf"
        The kernel function.
    gamma : float, optional
        Coefficient of the rbf, poly and sigmoid kernels. Estimated from the data by default.
    degree : int, default=3
        Degree of the poly kernel.
    coef0 : float, default=1.0
        Constant term of the poly and sigmoid kernels.
    n_landmarks : int, optional
        Rank of the Nystroem approximation. By default the fit is exact up to 10,000 rows.
    random_state : int, default=0
        Seed for sampling rows.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components,)
        The eigenvalues of the centred kernel matrix, in descending order.
    eigenvectors_ : ndarray of shape (n_samples, n_components)
        Its eigenvectors. Only available if `is_exact_`.
    landmarks_ : ndarray of shape (n_landmarks, n_features)
        The stored training rows, minus `origin_`. All rows if `is_exact_`.
    coefficients_ : ndarray of shape (n_landmarks, n_components)
        The dual coefficients of the components.
    kernel_means_ : ndarray of shape (n_landmarks,)
        The mean kernel value between the training rows and each landmark.
    origin_ : ndarray of shape (n_features,)
        The offset subtracted from rows to preserve precision, or zeros.
    is_exact_ : bool
        False if the Nystroem approximation was used.
    pre_image_ : dict
        The regression from scores to rows.
    """

    name = "kernel_pca"
    Params = KernelPCAParams
    Summary = KernelPCASummary
    capabilities = Capabilities(supports_inverse=True, is_randomized=True)

    is_exact_ = False

    def get_capabilities(self) -> Capabilities:
        return replace(self.capabilities, has_slow_transform=self.is_exact_)

    def fit_validated(self, fit_input: FitInput) -> FitResult:
        X, warnings = fit_input.X, WarningList()
        kernel_name, seed = self.params.kernel, self.params.random_state
        mean, variances = compute_mean_and_variance(X)
        should_center = kernel_name in SHIFT_INVARIANT_KERNELS and mean @ mean > variances.sum()
        self.origin_ = mean if should_center else np.zeros_like(mean)
        shifted = X - mean if should_center else X
        resolved: dict[str, Any] = {}
        if kernel_name in KERNELS_WITH_GAMMA and self.params.gamma is None:
            resolved["gamma"] = estimate_gamma(kernel_name, shifted, seed)
        self._kernel = _build_kernel(self.params.model_copy(update=resolved))
        resolved["n_landmarks"] = self._resolve_landmark_count(len(X), fit_input.limits)
        solution = self._decompose_kernel(shifted, resolved["n_landmarks"], fit_input)
        resolved["n_components"] = len(solution.eigenvalues)
        self._check_component_count(len(solution.eigenvalues))
        self.eigenvalues_, self.kernel_means_ = solution.eigenvalues, solution.kernel_means
        self.coefficients_ = solution.coefficients * compute_column_signs(solution.coefficients)
        if fit_input.previous:
            alignment = self.compute_alignment(fit_input, "sign", self._compute_embedding())
            self.coefficients_ *= alignment.diagonal()
            self.__dict__.pop("_offset", None)
        embedding = self._compute_embedding()

        fit_input.progress("fitting the pre-image map", 0.9)
        sample_indices = sample_row_indices(len(X), MAX_PRE_IMAGE_ROWS, seed)
        scores = self.transform_training_rows(X, embedding, sample_indices)
        self.pre_image_, inverse_r2 = fit_pre_image(
            scores, X[sample_indices], kernel_name == "linear", seed
        )
        self.fit_novelty(X, fit_input.vectors, seed)
        warn_if_degenerate(self._kernel, shifted, self.kernel_means_, warnings)
        variance_ratios = compute_variance_ratios(
            self._kernel, shifted, self.eigenvalues_, self.kernel_means_, self.is_exact_
        )
        summary = KernelPCASummary(
            eigenvalues=self.eigenvalues_.tolist(),
            explained_variance_ratio=variance_ratios,
            solver="exact" if self.is_exact_ else "nystroem",
            n_landmarks=len(self.landmarks_),
            inverse_r2=inverse_r2,
        )
        return FitResult(
            summary,
            warnings,
            resolved_params=resolved,
            embedding=embedding,
            compute_held_out_statistics=partial(self.compute_held_out_statistics, X),
        )

    def _resolve_landmark_count(self, n_rows: int, limits: Limits) -> int | None:
        max_rows = limits.max_pairwise_rows
        if self.params.n_landmarks is None and n_rows > min(MAX_EXACT_ROWS, max_rows):
            return min(max(DEFAULT_LANDMARKS, 4 * self.params.n_components), max_rows)
        return self.params.n_landmarks

    def _decompose_kernel(
        self, shifted: Matrix, n_landmarks: int | None, fit_input: FitInput
    ) -> KernelDecomposition:
        n, n_components = len(shifted), self.params.n_components
        n_landmarks = min(n_landmarks or n, n)
        fit_input.limits.check("max_pairwise_rows", n_landmarks, "landmarks", "Lower n_landmarks")
        if n_landmarks < n:
            n_operations = n * n_landmarks * (n_landmarks / 2 + shifted.shape[1] + 200)
            fit_input.limits.check_work(n_operations, "Lower n_landmarks, or fit on fewer rows")
        entry_bound = self._kernel.compute_entry_bound(shifted)
        self.is_exact_ = n_landmarks == n
        self.landmarks_ = select_landmarks(
            self._kernel, shifted, n_landmarks, self.params.random_state
        )
        if self.is_exact_:
            fit_input.progress("decomposing the kernel", 0.1)
            return solve_exact(self._kernel, shifted, min(n_components, n - 1), entry_bound)
        return solve_nystroem(
            self._kernel, shifted, self.landmarks_, n_components, fit_input.progress
        )

    def _check_component_count(self, n_positive: int) -> None:
        kernel, requested = self.params.kernel, self.params.n_components
        if n_positive == 0:
            raise InvalidInputError(
                f"The {kernel} kernel finds no variance in these rows. Use scale=standard and "
                "omit gamma, or choose another kernel."
            )
        if n_positive < requested and "n_components" in self.params.model_fields_set:
            raise InvalidInputError(
                f"n_components is {requested}, but with the {kernel} kernel these rows allow "
                f"at most {n_positive}: no further eigenvalue is positive. Lower n_components"
                + ("." if self.is_exact_ else ", or raise n_landmarks.")
            )

    def get_kernel(self) -> Kernel:
        return self._kernel

    @cached_property
    def _kernel(self) -> Kernel:
        return _build_kernel(self.params)

    @cached_property
    def _landmark_factor(self) -> Matrix:
        return self._kernel.build_right_factor(self.landmarks_)

    @cached_property
    def _offset(self) -> Vector:
        return self.kernel_means_ @ self.coefficients_

    @property
    def eigenvectors_(self) -> Matrix:
        if not self.is_exact_:
            raise AttributeError("eigenvectors_ is not available after a Nystroem fit.")
        return self.coefficients_ * np.sqrt(self.eigenvalues_)

    @property
    def output_names(self) -> list[str]:
        return make_numbered_names("kpc", len(self.eigenvalues_))

    def transform_array(self, X: Matrix) -> Matrix:
        scores = np.empty((len(X), len(self.eigenvalues_)))
        for rows in iter_chunks(len(X), max(self.landmarks_.shape), cells=2**18):
            products = (
                self._kernel.build_left_factor(X[rows] - self.origin_) @ self._landmark_factor
            )
            np.dot(
                self._kernel.apply_nonlinearity(products),
                self.coefficients_,
                out=scores[rows],
            )
        scores -= self._offset
        return scores

    def _compute_embedding(self) -> Matrix | None:
        """Return the training rows' scores, or None after a Nystroem fit."""
        return self.coefficients_ * self.eigenvalues_ if self.is_exact_ else None

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        return np.vstack(
            [predict_pre_image(self.pre_image_, Z[rows]) for rows in iter_chunks(len(Z), 64)]
        )

    def build_report(self, context: ReportContext) -> Iterator[ReportItem]:
        yield from iter_statistics_table(context.fields, self.Summary)
        yield from dimensions.iter_dimensions_table(context, "eigenvalues", "Eigenvalue")
        yield from dimensions.iter_embedding_plot(context)
        yield from dimensions.iter_variance_plot(context)
        yield from self._iter_scree_plot(context)
        yield from dimensions.iter_reconstruction_plot(context)

    def _iter_scree_plot(self, context: ReportContext) -> Iterator[Plot]:
        """Yield the scree plot, with further eigenvalues estimated to show the elbow."""
        retained, landmarks = self.eigenvalues_, self.landmarks_
        sample = landmarks[sample_row_indices(len(landmarks), MAX_SCREE_ROWS)]
        count = min(len(retained) + EXTRA_SCREE_EIGENVALUES, len(sample) - 1)
        entry_bound = self._kernel.compute_entry_bound(sample)
        sample_eigenvalues = solve_exact(self._kernel, sample, count, entry_bound).eigenvalues
        discarded = sample_eigenvalues[len(retained) :]
        if discarded.size:  # Eigenvalues scale with the number of rows.
            discarded = np.minimum(
                discarded * retained.sum() / sample_eigenvalues[: len(retained)].sum(), retained[-1]
            )
        is_exact = self.is_exact_ and len(sample) == len(landmarks)
        note = "" if is_exact else f" Those not kept are estimated from {len(sample):,} rows."
        yield from dimensions.iter_scree_plot(context, [*retained, *discarded], note=note)

    def to_sklearn(self) -> list[BaseEstimator]:
        solution = KernelDecomposition(self.eigenvalues_, self.coefficients_, self.kernel_means_)
        return build_sklearn_steps(
            self._kernel, self.origin_, self.landmarks_, solution, self.is_exact_
        )

    @classmethod
    def warm_up(cls) -> None:
        cls().fit_array(np.random.default_rng(0).normal(size=(310, 2)))


def _build_kernel(params: KernelPCAParams) -> Kernel:
    return Kernel(params.kernel, params.gamma or 1, params.degree, params.coef0)
