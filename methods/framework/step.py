"""The base class of pipeline steps: scikit-learn transformers whose fitted state is plain data."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from methods.framework.capabilities import Capabilities
from methods.framework.training_data import Batch, TrainingData
from methods.framework.weights import resolve_weights
from methods.numerics.arrays import Matrix, Vector
from schemas.base import Notice
from schemas.errors import LatentiaError
from schemas.requests import WeightKind

_CHECK_ARRAY_OPTIONS = {"dtype": np.float64, "order": "C", "force_writeable": True}
# These follow from the model's columns, so they are not stored with each step.
_INPUT_ATTRIBUTES = ("n_features_in_", "feature_names_in_")


class Step(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Base class of preprocessing steps and estimators.

    A subclass implements `fit_data`, `transform_array` and optionally `inverse_transform_array`,
    which do not validate their input. The service calls them directly. `fit`, `transform` and
    `inverse_transform` wrap them in scikit-learn's input validation.

    Fitted attributes end in `_`, and are the stored state. They may hold only JSON-like values
    and numeric arrays: no other classes, enums or numpy scalars. Compute anything else from them
    in a `cached_property`.

    Attributes
    ----------
    capabilities : Capabilities
        What the class supports. `get_capabilities` refines it for an instance.
    """

    capabilities: ClassVar[Capabilities] = Capabilities()
    _MIN_SAMPLES: ClassVar[int] = 1

    def get_capabilities(self) -> Capabilities:
        """Return `capabilities`, with the values that depend on parameters or fitted state."""
        return self.capabilities

    def fit_data(self, data: TrainingData) -> Self:
        """Fit on all rows of `data`."""
        raise NotImplementedError

    def transform_data(self, data: TrainingData) -> TrainingData:
        """Return `data` with `transform_array` applied to all its rows."""
        return data.transform(self.transform_array)

    def fit_array(self, X: Matrix, weights: Vector | None = None) -> Self:
        """Fit on validated rows. `weights` are positive, and a weight w counts as w rows."""
        return self.fit_data(TrainingData.from_batch(Batch(X, weights, X)))

    def transform_array(self, X: Matrix) -> Matrix:
        """Transform validated rows without modifying them.

        `X` is a C-contiguous, writable float64 array of shape (n_samples, n_features), with at
        least one row.
        """
        raise NotImplementedError

    def inverse_transform_array(self, Z: Matrix) -> Matrix:
        """Map transformed rows back to the input space. Required with `supports_inverse`."""
        raise NotImplementedError

    @property
    def has_inverse(self) -> bool:
        return self.capabilities.supports_inverse and self.get_capabilities().supports_inverse

    def get_fitted_state(self) -> dict[str, Any]:
        """Return the fitted attributes that are stored, by name."""
        names = (name for name in vars(self) if name.endswith("_"))
        return {name: getattr(self, name) for name in names if name not in _INPUT_ATTRIBUTES}

    def set_fitted_state(self, state: dict[str, Any]) -> Self:
        """Restore the result of `get_fitted_state`."""
        self.__dict__.update(state)
        return self

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        weight_kind: WeightKind = "auto",
    ) -> Self:
        """Validate `X` and fit on it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row. A row of weight 0 is excluded.
        weight_kind : {"auto", "counts", "relative"}, default="auto"
            Whether the weights are frequencies or survey weights, as in a request.
        """
        if weight_kind not in get_args(WeightKind):
            raise ValueError(f"weight_kind is {weight_kind!r}. Choose from {get_args(WeightKind)}.")
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._clear_cached_properties()
        rows = self._validate_rows(X, reset=True, ensure_min_samples=self._MIN_SAMPLES)
        weights = None if sample_weight is None else _validate_weights(sample_weight, rows)
        with raise_as_value_error():
            self._fit(rows, weights, weight_kind)
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        """Validate `X`, of shape (n_samples, n_features), and transform it."""
        return self._transform(X)

    @available_if(lambda step: step.has_inverse)  # type: ignore[untyped-decorator]
    def inverse_transform(self, X: ArrayLike) -> Matrix:
        """Validate `X`, of shape (n_samples, n_outputs), and map it back to the input space."""
        n_outputs, Z = len(self.get_feature_names_out()), check_array(X, **_CHECK_ARRAY_OPTIONS)
        if Z.shape[1] != n_outputs:
            raise ValueError(f"X has {Z.shape[1]} columns, but transform gives {n_outputs}.")
        return self.inverse_transform_array(Z)

    def _fit(self, X: Matrix, weights: Vector | None, weight_kind: WeightKind) -> list[Notice]:
        """Resolve the weights and fit. Return the warnings about the weights."""
        if weights is None:
            self.fit_array(X)
            return []
        X, weights = X[weights > 0], weights[weights > 0]
        resolved = resolve_weights(weights, X, weight_kind)
        self.fit_array(X, resolved.values)
        return resolved.warnings

    def _transform(self, X: ArrayLike) -> Matrix:
        """Like `transform`, but unaffected by `set_output`."""
        with raise_as_value_error():
            return self.transform_array(self._validate_rows(X))

    def _validate_rows(self, X: ArrayLike, reset: bool = False, **checks: Any) -> Matrix:
        if not reset:
            check_is_fitted(self)
        checks["ensure_all_finite"] = "allow-nan" if self.capabilities.allows_nan else True
        return validate_data(self, X, reset=reset, **_CHECK_ARRAY_OPTIONS, **checks)

    def _clear_cached_properties(self) -> None:
        for name in list(filter(self._is_cached, vars(self))):
            delattr(self, name)

    def _is_cached(self, name: str) -> bool:
        return isinstance(getattr(type(self), name, None), cached_property)

    def __getstate__(self) -> dict[str, Any]:
        """Omit cached properties, which may hold closures that cannot be pickled."""
        return {name: value for name, value in vars(self).items() if not self._is_cached(name)}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.capabilities.allows_nan
        return tags


def get_max_nan_count(n_features: int) -> int:
    """Return how many values of a row may be NaN if an estimator that allows NaN is to score it."""
    return n_features // 2


def _validate_weights(sample_weight: ArrayLike, X: Matrix) -> Vector:
    weights = check_array(
        sample_weight, ensure_2d=False, input_name="sample_weight", **_CHECK_ARRAY_OPTIONS
    )
    if weights.shape != (len(X),):
        raise ValueError(f"sample_weight has the shape {weights.shape}, but X has {len(X)} rows.")
    if weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight may not be negative, nor be zero in every row.")
    return weights


@contextmanager
def raise_as_value_error() -> Iterator[None]:
    """Convert a `LatentiaError` to the `ValueError` that scikit-learn's callers expect."""
    try:
        yield
    except LatentiaError as error:
        raise ValueError(str(error)) from None
