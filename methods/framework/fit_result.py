"""What a fit returns. The learned state itself is in the estimator's fitted attributes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import Field

from methods.numerics.arrays import Integers, Matrix
from schemas.base import Notice, Schema

MAX_LISTED_CLUSTERS = 10


class ClusterNotice(Notice):
    """A warning that mentions clusters by index. The pipeline rewrites it with their ids."""

    parts: list[str | int] = Field(exclude=True)
    """The pieces of `message`. An integer is a cluster's index."""

    def to_notice(self, cluster_ids: Sequence[int]) -> Notice:
        texts = (part if isinstance(part, str) else str(cluster_ids[part]) for part in self.parts)
        return Notice(code=self.code, message="".join(texts))


class WarningList(list[Notice]):
    """Collects the warnings of a fit, for `FitResult.warnings`."""

    def add(self, code: str, message: str) -> None:
        self.append(Notice(code=code, message=message))

    def add_about_clusters(self, code: str, *parts: str | int) -> None:
        """Add a `ClusterNotice`."""
        self.append(ClusterNotice(code=code, message="".join(map(str, parts)), parts=list(parts)))


def list_cluster_parts(indices: Sequence[int]) -> list[str | int]:
    """Return the `ClusterNotice.parts` of a comma-separated list of clusters."""
    parts: list[str | int] = []
    for index in indices[:MAX_LISTED_CLUSTERS]:
        parts += [", ", index]
    n_omitted = len(indices) - MAX_LISTED_CLUSTERS
    return [*parts[1:], f" and {n_omitted:,} more" if n_omitted > 0 else ""]


@dataclass(frozen=True)
class PreparedInput:
    """The result of `Estimator.prepare_input`.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
        The matrix to preprocess and fit.
    warnings, resolved_params
        As in `FitResult`.
    """

    X: Matrix
    warnings: Sequence[Notice] = ()
    resolved_params: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FitResult:
    """The result of `Estimator.fit_validated`.

    Attributes
    ----------
    summary : Schema
        An instance of the estimator's `Summary`.
    warnings : sequence of Notice
        The warnings for the caller.
    resolved_params : mapping of str to object
        The value chosen for each automatic parameter, such as `n_clusters="auto"`.
    labels : ndarray of shape (n_samples,) or None
        The cluster of each row of `FitInput.X`, if the fit has computed it.
    embedding : ndarray of shape (n_samples, n_outputs) or None
        The transform of `FitInput.X`, if the fit has computed it.
    compute_held_out_statistics : callable or None
        Maps row indices of `FitInput.X` to outlier statistics, computed as if each row had been
        excluded from the fit. They calibrate the outlier threshold. With None, the in-sample
        statistics of `predict_with_statistics` are used.
    n_samples : int or None
        The number of observations, if it is not the row count, as for a correlation matrix.
    sampled_fields : sequence of str
        If `TrainingData.is_sampled`, the summary fields that were computed from the sample only.
    plot_data : mapping of str to object
        Small arrays that only plots need. They are stored with the model.
    """

    summary: Schema
    warnings: Sequence[Notice] = ()
    resolved_params: Mapping[str, Any] = field(default_factory=dict)
    labels: Integers | None = None
    embedding: Matrix | None = None
    compute_held_out_statistics: Callable[[Integers], Matrix] | None = None
    n_samples: int | None = None
    sampled_fields: Sequence[str] = ()
    plot_data: Mapping[str, Any] = field(default_factory=dict)
