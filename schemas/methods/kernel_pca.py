from typing import Literal

from pydantic import Field

from schemas.base import RandomState, Schema

KernelName = Literal["rbf", "poly", "sigmoid", "cosine", "linear"]


class KernelPCAParams(Schema):
    """Reduces nonlinear structure to a few components."""

    n_components: int = Field(default=2, ge=1, le=500)
    """The number of components. The default is 2, or 1 if the table allows only one."""
    kernel: KernelName = "rbf"
    """rbf is exp(-gamma |x - y|²), poly (gamma x·y + coef0)^degree, sigmoid tanh(the same)."""
    gamma: float | None = Field(default=None, ge=1e-250, le=1e250)
    """For rbf, poly and sigmoid. Default: estimated from the data."""
    degree: int = Field(default=3, ge=1, le=10)
    """For poly."""
    coef0: float = Field(default=1.0, ge=-1e6, le=1e6)
    """For poly and sigmoid."""
    n_landmarks: int | None = Field(default=None, ge=2, le=5000)
    """Rows for the Nystroem approximation. Default: exact up to 10,000 rows, then 500."""
    random_state: RandomState = 0


class KernelPCASummary(Schema):
    eigenvalues: list[float]
    """The eigenvalues of the centred kernel matrix, as in scikit-learn. kernlab divides by n."""
    explained_variance_ratio: list[float] | None
    """Each component's fraction of the variance in feature space; null for an indefinite kernel."""
    solver: Literal["exact", "nystroem"]
    """`exact`: The full kernel matrix was decomposed. `nystroem`: The kernel was approximated from
    `n_landmarks` rows.
    """
    n_landmarks: int
    """The number of stored training rows, against which each new row's kernel is evaluated."""
    inverse_r2: float
    """The fraction of the training rows' variance that `/inverse-transform` reconstructs."""
