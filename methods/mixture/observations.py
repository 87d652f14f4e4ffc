"""The training rows of a mixture, and the E-step and other chunked passes over them.

`stats` are sufficient statistics: responsibility-weighted sums of the terms of a `Basis`.
A design matrix holds those terms, with shape (n_terms, n_rows).
"""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Protocol

import numpy as np

from methods.mixture.quadratic_basis import QuadraticBasis, apply_softmax
from methods.numerics.arrays import Integers, Mask, Matrix, Vector, iter_chunks
from methods.numerics.compiled import map_in_threads
from methods.numerics.moments import compute_total_weight
from methods.numerics.weighted_rows import WeightedRows, build_coreset

CHUNK_CELLS = 2**17
"""1 MB, to fit in the CPU cache."""
MIN_TASK_CELLS, MAX_TASKS = 4 * CHUNK_CELLS, 16
"""A task must amortise its thread dispatch, and each task holds its own partial sums."""
MAX_CACHED_CELLS = 2**21
"""A design matrix of up to 16 MB is cached. A larger one is recomputed in each pass."""
MIN_LOG_RESPONSIBILITY = -60.0
"""A responsibility of exp(-60) is effectively 0, and subnormal numbers are very slow."""
MIN_POINT_MASS_FRACTION = 0.15
"""With a lower fraction, ties caused by rounding become clusters."""

ChunkFunction = Callable[[Matrix, slice], Matrix]
"""Takes a chunk's design matrix and its row slice."""


class Basis(Protocol):
    """Functions of a row in which each cluster's log density is linear. The first is 1."""

    @property
    def n_terms(self) -> int: ...

    def expand_rows(self, X: Matrix) -> Matrix:
        """Return the design matrix, of shape (n_terms, n_rows)."""


class BaseObservations:
    """Rows `X` with optional weights, and the basis in which their statistics are computed."""

    def __init__(self, X: Matrix, weights: Vector | None, basis: Basis) -> None:
        self.X, self.weights, self.basis = X, weights, basis
        self.total_weight = compute_total_weight(X, weights)

    @cached_property
    def row_weights(self) -> Vector:
        return np.ones(len(self.X)) if self.weights is None else self.weights

    def run_e_step(self, coefficients: Matrix, use_float32: bool = False) -> tuple[Vector, Matrix]:
        """Return the log-likelihood and the sufficient statistics of each of several mixtures.

        `coefficients` and the statistics have shape (n_mixtures, n_clusters, n_terms).
        """
        flat_coefficients = coefficients.reshape(-1, self.basis.n_terms)

        def compute_chunk_stats(design: Matrix, rows: slice) -> Matrix:
            responsibilities = (flat_coefficients @ design).reshape(*coefficients.shape[:2], -1)
            log_likelihoods = apply_softmax(responsibilities, MIN_LOG_RESPONSIBILITY, use_float32)
            if self.weights is not None:
                responsibilities *= self.weights[rows]
                log_likelihoods *= self.weights[rows]
            return np.append(
                log_likelihoods.sum(axis=1),
                responsibilities.reshape(len(flat_coefficients), -1) @ design.T,
            )

        totals = self.sum_over_chunks(compute_chunk_stats, len(flat_coefficients))
        return totals[: len(coefficients)], totals[len(coefficients) :].reshape(coefficients.shape)

    def compute_assignment_totals(self, coefficients: Matrix) -> Matrix:
        """Return each cluster's row count, weight and log density sum under hard assignment.

        The result has shape (3, n_clusters).
        """
        k = len(coefficients)

        def compute_chunk_totals(design: Matrix, rows: slice) -> Matrix:
            logits, weights = coefficients @ design, self.row_weights[rows]
            labels, max_logits = logits.argmax(axis=0), logits.max(axis=0)
            return np.array(
                [np.bincount(labels, values, k) for values in (None, weights, weights * max_logits)]
            )

        return self.sum_over_chunks(compute_chunk_totals, k)

    def compute_stats_by_label(self, labels: Integers, n_clusters: int) -> Matrix:
        """Return the sufficient statistics of hard partitions.

        `labels` has shape (n_partitions, n_rows), and the result (n_partitions, n_clusters,
        n_terms).
        """

        def compute_chunk_stats(design: Matrix, rows: slice) -> Matrix:
            one_hot = labels[:, None, rows] == np.arange(n_clusters)[:, None]
            return one_hot * self.row_weights[rows] @ design.T

        return self.sum_over_chunks(compute_chunk_stats, len(labels) * n_clusters)

    def compute_log_densities(self, coefficients: Matrix) -> Matrix:
        """Return one mixture's weighted log densities, of shape (n_clusters, n_rows)."""
        return np.hstack([coefficients @ self.get_design(rows) for rows in self.get_chunks(1)])

    def sum_over_chunks(self, function: ChunkFunction, n_outputs: int) -> Matrix:
        """Sum `function` over chunks of rows. It allocates `n_outputs` values per row."""

        def sum_chunks(chunks: list[slice]) -> Matrix:
            return reduce(np.add, (function(self.get_design(rows), rows) for rows in chunks))

        chunks = self.get_chunks(n_outputs)
        chunk_cells = max(CHUNK_CELLS, chunks[0].stop * (self.basis.n_terms + n_outputs))
        step = max(-(-MIN_TASK_CELLS // chunk_cells), len(chunks) // MAX_TASKS)
        tasks = [chunks[start : start + step] for start in range(0, len(chunks), step)]
        return reduce(np.add, map_in_threads(sum_chunks, tasks))

    def get_chunks(self, n_outputs: int) -> list[slice]:
        """Return row slices that fit in the cache, but are long enough for an efficient product."""
        width = self.basis.n_terms + n_outputs
        cells = min(max(CHUNK_CELLS, 256 * width), MAX_CACHED_CELLS)
        return list(iter_chunks(len(self.X), width, cells))

    def get_design(self, rows: slice) -> Matrix:
        return (
            self.basis.expand_rows(self.X[rows])
            if self._cached_design is None
            else self._cached_design[:, rows]
        )

    @cached_property
    def _cached_design(self) -> Matrix | None:
        fits_cache = len(self.X) * self.basis.n_terms <= MAX_CACHED_CELLS
        return self.basis.expand_rows(self.X) if fits_cache else None


class Observations(BaseObservations):
    """The rows of a Gaussian mixture."""

    basis: QuadraticBasis

    @cached_property
    def standardized(self) -> Matrix:
        return self.basis.standardize(self.X)

    @cached_property
    def is_point_mass(self) -> Mask:
        """Mask of the cells equal to their column's mode, if it has `MIN_POINT_MASS_FRACTION`."""
        value_counts = (np.unique(column, return_counts=True) for column in self.X.T)
        is_mode = np.array([values[counts.argmax()] for values, counts in value_counts]) == self.X
        return is_mode & (self.row_weights @ is_mode >= MIN_POINT_MASS_FRACTION * self.total_weight)

    def add_excluded_rows(self, X: Matrix, is_included: Mask) -> "Observations":
        """Return all of `X`, of which these rows are `X[is_included]`. The others have weight 0."""
        if is_included.all():
            return self
        weights = np.zeros(len(X))
        weights[is_included] = self.row_weights
        return Observations(X, weights, self.basis)

    def build_coreset(self, max_rows: int, seed: int) -> "Observations":
        """Return at most `max_rows` weighted rows.

        Distant rows are oversampled, so that a small distant cluster is represented.
        """
        if len(self.X) <= max_rows:
            return self
        squared_norms = np.empty(len(self.X))
        for rows in iter_chunks(*self.X.shape):
            standardized = self.basis.standardize(self.X[rows])
            squared_norms[rows] = np.einsum("ij,ij->i", standardized, standardized)
        X, weights = build_coreset(
            WeightedRows(self.X, self.row_weights),
            squared_norms,
            max_rows,
            np.random.default_rng(seed),
        )
        return Observations(X, weights * (max_rows / weights.sum()), self.basis)
