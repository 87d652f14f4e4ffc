"""The interface of a discrepancy function, which is all that optimisation and inference use."""

from dataclasses import dataclass
from typing import Protocol

from methods.cfa.ram import JacobianFactors
from methods.numerics.arrays import Matrix, Vector


@dataclass
class ChiSquareCorrection:
    """The scaled and shifted test statistic, statistic / scale + shift, follows χ²."""

    scale: float = 1.0
    shift: float = 0.0


class Discrepancy(Protocol):
    """One group's discrepancy function, evaluated at model-implied moments.

    An entry is one cell of the RAM matrices (see `ram.py`). Several may share a free parameter.
    """

    value: float
    """Half the test statistic, so that its second derivatives are the information."""
    gradient: Matrix
    """With respect to the implied moments."""

    def compute_information(self, a: JacobianFactors, b: JacobianFactors) -> Matrix:
        """Return the expected information between each entry of `a` and each entry of `b`."""

    def compute_information_diagonal(self, a: JacobianFactors) -> Vector:
        """Return the diagonal of `compute_information(a, a)`."""

    def compute_curvature(self, a: JacobianFactors) -> Matrix:
        """Return the Hessian by entry, without the term for the moments' second derivatives."""

    def compute_sandwich_terms(
        self, a: JacobianFactors, bread: Matrix, df: int
    ) -> tuple[Matrix, ChiSquareCorrection]:
        """Return the gradient's sampling covariance (the meat) and the robust test correction.

        `bread` is the inverse information, by entry. Normality is not assumed.
        """


class SampleStatistics(Protocol):
    """The statistics of one group that an estimator is fitted on."""

    n_samples: float
    moments: Matrix
    """The saturated model's second moments of the items and the constant."""
    log_likelihood: float
    """Of the saturated model, or NaN."""
    has_missing: bool
    """If true, the estimator is full-information maximum likelihood (FIML)."""

    def compute_discrepancy(self, implied: Matrix) -> Discrepancy | None:
        """Return the discrepancy at `implied`, or None if those moments are inadmissible."""
