"""Model-implied moments and their derivatives, from RAM matrices (McArdle and McDonald, 1984).

With the directed paths in A and the residual covariances in S, the moments of all variables are
B S B', where B = (I - A)⁻¹. One variable is the constant 1, and intercepts are paths from it, so
means need no separate formulas. The observed moments Σ are the leading rows and columns.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from methods.numerics.adequacy import invert_positive_definite
from methods.numerics.arrays import Integers, Mask, Matrix, Vector

# A smaller eigenvalue of the information is rounding error: that direction is not identified.
_RANK_TOLERANCE = 1e-10


class MatrixEntries(NamedTuple):
    """Parameter positions in the RAM matrices: in A (a path from `column` to `row`), or in S."""

    row: Integers
    column: Integers
    is_path: Mask


class JacobianFactors(NamedTuple):
    """One column per entry. The derivative of Σ by that entry is u v' + v u'."""

    u: Matrix
    v: Matrix


class ImpliedMoments:
    """One group's RAM matrices, `paths` (A) and `symmetric` (S), and the moments they imply."""

    def __init__(
        self, entries: MatrixEntries, values: Vector, n_items: int, n_factors: int
    ) -> None:
        self.entries, self.values, self.n_observed = entries, values, n_items + 1
        size = n_items + 1 + n_factors
        ram_matrices = np.zeros((2, size, size))
        ram_matrices[entries.is_path.astype(int), entries.row, entries.column] = values
        self.symmetric = ram_matrices[0] + ram_matrices[0].T - np.diag(ram_matrices[0].diagonal())
        self.paths = ram_matrices[1]
        self.symmetric[n_items, n_items] = 1
        # The path graph is acyclic, so the series I + A + A² + ... is finite.
        self.total_effects, path_power = np.eye(size), self.paths
        while path_power.any() and np.isfinite(path_power).all():
            self.total_effects = self.total_effects + path_power
            path_power = path_power @ self.paths
        self.moments = self.total_effects @ self.symmetric @ self.total_effects.T
        self.observed = self.moments[: self.n_observed, : self.n_observed]

    @property
    def means(self) -> Vector:
        return self.moments[self.n_observed - 1]

    @cached_property
    def covariance(self) -> Matrix:
        return self.moments - np.outer(self.means, self.means)

    def compute_jacobian_factors(self, entries: MatrixEntries) -> JacobianFactors:
        u, v = self._compute_full_jacobian_factors(entries)
        return JacobianFactors(u[: self.n_observed], v[: self.n_observed])

    def _compute_full_jacobian_factors(self, entries: MatrixEntries) -> JacobianFactors:
        """Return the Jacobian factors for the moments of all variables, including the factors."""
        row, column, is_path = entries
        halved = self.total_effects[:, column] * np.where(row == column, 0.5, 1)
        return JacobianFactors(
            self.total_effects[:, row], np.where(is_path, self.moments[:, column], halved)
        )

    @cached_property
    def jacobian_factors(self) -> JacobianFactors:
        return self.compute_jacobian_factors(self.entries)

    def compute_second_order_term(self, gradient: Matrix) -> Matrix:
        """Return tr(gradient ∂²Σ) by pair of entries: the Hessian term that scoring omits."""
        u, v = self._compute_full_jacobian_factors(self.entries)
        _, column, is_path = self.entries
        weighted = u[: self.n_observed].T @ gradient
        path_term = is_path[:, None] * (weighted @ v[: self.n_observed]) * u[column]
        cross_term = (weighted @ u[: self.n_observed]) * v[column] * is_path[:, None]
        return 2 * (path_term + path_term.T + np.where(is_path[:, None], cross_term, cross_term.T))


@dataclass
class ParameterLayout:
    """Maps free parameters to RAM matrix entries. All groups have the same entries."""

    entries: MatrixEntries
    free_indices: Integers
    """Of shape (n_groups, n_entries): the free parameter's index, or -1 for a fixed entry."""
    fixed_values: Vector
    n_items: int
    n_factors: int

    @cached_property
    def n_free(self) -> int:
        return int(self.free_indices.max(initial=-1)) + 1

    def compute_implied_moments(self, estimates: Vector) -> list[ImpliedMoments]:
        values = np.where(
            self.free_indices < 0, self.fixed_values, np.append(estimates, 0)[self.free_indices]
        )
        return [
            ImpliedMoments(self.entries, group, self.n_items, self.n_factors) for group in values
        ]

    def sum_by_parameter(self, by_group: list[Matrix]) -> Matrix:
        """Convert derivatives by entry to derivatives by free parameter, along every axis."""
        ndim, size = by_group[0].ndim, self.n_free + 1
        indices = self.free_indices + 1
        if ndim == 2:
            indices = indices[:, :, None] * size + indices[:, None, :]
        sums = np.bincount(indices.ravel(), np.ravel(by_group), size**ndim)
        total = sums.astype(float, copy=False)
        return total.reshape((size,) * ndim)[(slice(1, None),) * ndim]

    def average_by_parameter(self, values: Matrix) -> Vector:
        """Return each free parameter's mean of `values` over its entries."""
        entry_counts = self.sum_by_parameter(list(np.ones_like(values)))
        return self.sum_by_parameter(list(values)) / entry_counts

    def find_unidentified_entries(self, include_diagonal: bool) -> Mask:
        """Return a mask of the first group's entries in the null space of the Jacobian of Σ.

        Without `include_diagonal`, only the off-diagonal of Σ counts. The Jacobian has its generic
        rank almost everywhere, so one random point is sufficient.
        """
        values = np.random.default_rng(0).uniform(0.4, 0.9, self.n_free)
        generic_layout = ParameterLayout(
            self.entries,
            self.free_indices,
            np.sign(self.fixed_values),
            self.n_items,
            self.n_factors,
        )
        group_grams = []
        for u, v in (
            group.jacobian_factors for group in generic_layout.compute_implied_moments(values)
        ):
            gram = (u.T @ u) * (v.T @ v) + (u.T @ v) * (v.T @ u)
            group_grams.append(gram if include_diagonal else gram - 2 * (u * v).T @ (u * v))
        gram = self.sum_by_parameter(group_grams)
        norms = np.sqrt(gram.diagonal().clip(min=1e-3))
        gram /= np.outer(norms, norms)
        if not self.n_free or invert_positive_definite(
            gram - _RANK_TOLERANCE * np.eye(self.n_free)
        ):
            return np.zeros(len(self.fixed_values), dtype=bool)
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        is_unidentified = (
            np.square(eigenvectors[:, eigenvalues < _RANK_TOLERANCE]).sum(axis=1) > 1e-8
        )
        return np.append(is_unidentified, False)[self.free_indices[0]]
