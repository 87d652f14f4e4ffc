"""The immutable input of a fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from methods.alignment.previous import PreviousModel
from methods.framework.matrix_kind import MatrixKind, detect_matrix_kind
from methods.framework.progress import ProgressCallback, ignore_progress
from methods.framework.step import Step
from methods.framework.training_data import Batch, TrainingData
from methods.numerics.arrays import Matrix, Spans, Vector, make_numbered_names
from schemas.limits import Limits
from schemas.tables import Label


@dataclass(frozen=True)
class FitInput:
    """The training data of one estimator, with its metadata and the fit's environment.

    Attributes
    ----------
    data : TrainingData
        The rows. `X`, `weights` and `original` are shortcuts to `data.sample`.
    features : list of str
        The column names of `X`.
    original_features : list of str
        The column names of `original`.
    reported_columns : list of int or slice
        The encoded columns that are in `original`, and that a summary describes.
    supplementary_features : list of str
        The column names of `data.sample.supplementary`.
    row_labels : list or None
        The label of each row of `X`.
    vectors : sequence of slice
        The column ranges of `X` that are one vector each, and therefore share a unit.
    indicators : mapping of str to str
        The categorical column behind each one-hot column, original or supplementary.
    latent_features : frozenset of str
        The `original_features` that a caller cannot interpret, and that are never distinctive.
    groups : list or None
        Each row's value in `Capabilities.group_column`.
    may_contain_nan : bool
        Whether training rows or new rows may contain NaN, if the estimator allows it.
    upstream_steps : sequence of Step
        The fitted steps that transformed `original` into `X`.
    log_jacobian : float
        The term that converts a log density of `X` to the caller's units. 0 after a reduction.
    previous : PreviousModel or None
        In a refit, the model whose cluster numbers or axes are to be preserved.
    limits : Limits
        The limits on input size and operation count.
    progress : callable
        Receives progress reports.
    """

    data: TrainingData
    features: list[str]
    original_features: list[str]
    reported_columns: list[int] | slice = field(default_factory=lambda: slice(None))
    supplementary_features: list[str] = field(default_factory=list)
    row_labels: list[Label] | None = None
    vectors: Spans = ()
    indicators: Mapping[str, str] = field(default_factory=dict)
    latent_features: frozenset[str] = frozenset()
    groups: list[str | None] | None = None
    may_contain_nan: bool = True
    upstream_steps: Sequence[Step] = ()
    log_jacobian: float = 0.0
    previous: PreviousModel | None = None
    limits: Limits = field(default_factory=Limits)
    progress: ProgressCallback = ignore_progress

    @classmethod
    def from_array(
        cls,
        X: Matrix,
        features: list[str] | None = None,
        weights: Vector | None = None,
        **fields: Any,
    ) -> "FitInput":
        """Build the input for a matrix without preprocessing. `fields` sets other attributes."""
        features = features or make_numbered_names("x", X.shape[1], start=0)
        return cls(TrainingData.from_batch(Batch(X, weights, X)), features, features, **fields)

    @property
    def X(self) -> Matrix:
        return self.data.sample.X

    @property
    def weights(self) -> Vector | None:
        return self.data.sample.weights

    @property
    def original(self) -> Matrix:
        return self.data.sample.original

    def detect_matrix_kind(self, X: Matrix, *candidates: MatrixKind) -> MatrixKind | None:
        """Return the first of `candidates` that `X` matches, given this input's labels."""
        return detect_matrix_kind(X, self.original_features, self.row_labels, list(candidates))

    def to_original(self, points: Matrix) -> Matrix | None:
        """Map `points` from the space of `X` to the caller's units. None without an inverse."""
        for step in reversed(self.upstream_steps):
            if not step.has_inverse:
                return None
            points = step.inverse_transform_array(points)
        return points[..., self.reported_columns]
