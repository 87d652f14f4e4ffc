"""Orthogonal and oblique factor rotations. This is the only module that imports factor_analyzer."""

from dataclasses import dataclass

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from schemas.methods.factor_analysis import Rotation

MAX_ITERATIONS = 5000
"""Bounds the time of a rotation that does not converge, which then gets a warning."""
NORMALIZED_BY_DEFAULT = ("varimax", "promax")
# R stops varimax up to about 0.05 radians early, and users compare with R.
_ANGLE_TOLERANCE = 0.1


@dataclass
class FactorSolution:
    """A pattern matrix of shape (n_features, n_factors), with the factor correlations."""

    loadings: Matrix
    factor_correlations: Matrix
    converged: bool = True

    @property
    def structure(self) -> Matrix:
        return self.loadings @ self.factor_correlations

    @property
    def communalities(self) -> Vector:
        return (self.structure * self.loadings).sum(axis=1)

    @property
    def ss_loadings(self) -> Vector:
        return (self.structure * self.loadings).sum(axis=0)

    def to_canonical_order(self) -> "FactorSolution":
        """Return the factors by descending variance, each with a positive sum of loadings."""
        signs = np.where(self.loadings.sum(axis=0) < 0, -1.0, 1.0)
        return self.apply_signed_permutation(
            np.diag(signs)[:, np.argsort(-self.ss_loadings, kind="stable")]
        )

    def apply_signed_permutation(self, permutation: Matrix) -> "FactorSolution":
        """Return the factors reordered and reflected by the matrix `permutation`."""
        correlations = permutation.T @ self.factor_correlations @ permutation
        np.fill_diagonal(correlations, 1)
        return FactorSolution(self.loadings @ permutation, correlations, self.converged)


def rotate_loadings(loadings: Matrix, rotation: Rotation, normalize: bool) -> FactorSolution:
    """Return the rotated solution. `normalize` applies Kaiser (1958) normalisation."""
    if rotation == "none" or loadings.shape[1] == 1:
        return FactorSolution(loadings, np.eye(loadings.shape[1])).to_canonical_order()
    row_norms = np.linalg.norm(loadings, axis=1, keepdims=True).clip(min=1e-12) if normalize else 1
    normalized = loadings / row_norms
    if rotation == "varimax":
        solution = _rotate_varimax(normalized)
    elif rotation == "promax":
        # As in R, promax starts from a normalised varimax, so the Rotator does only the oblique
        # step.
        varimax = rotate_loadings(loadings, "varimax", normalize=True)
        solution = _run_rotator(varimax.loadings / row_norms, "promax", max_iterations=0)
        solution.converged = varimax.converged
    else:
        method = "geomin_obl" if rotation == "geomin" else rotation
        solution = _rotate_to_convergence(normalized, method)
        # In a symmetric design, the initial loadings are a saddle point.
        if np.allclose(solution.loadings, normalized):
            solution = _rotate_to_convergence(_rotate_varimax(normalized).loadings, method)
    solution.loadings *= row_norms
    return solution.to_canonical_order()


def _rotate_varimax(loadings: Matrix) -> FactorSolution:
    """Run R's varimax, plus a planar rotation whenever it stops early, as in symmetric designs."""
    for _ in range(loadings.shape[1] ** 2):
        solution = _rotate_to_convergence(loadings, "varimax")
        loadings = solution.loadings.copy()
        angles = _compute_varimax_angles(loadings)
        first, second = np.unravel_index(abs(angles).argmax(), angles.shape)
        if abs(angle := angles[first, second]) < _ANGLE_TOLERANCE:
            return solution
        rotated = (loadings[:, first] + 1j * loadings[:, second]) * np.exp(-1j * angle)
        loadings[:, first], loadings[:, second] = rotated.real, rotated.imag
    return FactorSolution(loadings, solution.factor_correlations, converged=False)


def _compute_varimax_angles(loadings: Matrix) -> Matrix:
    """Return the optimal planar angle per factor pair (Kaiser, 1958); 0 if none improves."""
    squares, n_features = np.square(loadings), len(loadings)
    fourth_power_sums = (squares**2).sum(axis=0)
    cubic_products = loadings.T @ loadings**3
    square_sums = squares.sum(axis=0)
    moment = (
        fourth_power_sums[:, None]
        + fourth_power_sums
        - 6 * squares.T @ squares
        + 4j * (cubic_products.T - cubic_products)
    )
    moment -= (square_sums[:, None] - square_sums + 2j * loadings.T @ loadings) ** 2 / n_features
    np.fill_diagonal(moment, 0)
    return np.where(
        abs(moment) - moment.real > 1e-3 * fourth_power_sums.sum(), np.angle(moment) / 4, 0
    )


def _rotate_to_convergence(loadings: Matrix, method: str) -> FactorSolution:
    """Rotate, and test convergence by one more iteration: the Rotator does not report it."""
    solution = _run_rotator(loadings, method, MAX_ITERATIONS)
    next_solution = _run_rotator(loadings, method, MAX_ITERATIONS + 1)
    solution.converged = np.allclose(solution.loadings, next_solution.loadings, rtol=0, atol=1e-9)
    return solution


def _run_rotator(loadings: Matrix, method: str, max_iterations: int) -> FactorSolution:
    from factor_analyzer import Rotator

    rotator = Rotator(method, normalize=False, max_iter=max_iterations).fit(loadings)
    is_orthogonal = rotator.phi_ is None
    return FactorSolution(
        rotator.loadings_, np.eye(loadings.shape[1]) if is_orthogonal else rotator.phi_
    )
