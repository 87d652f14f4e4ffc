"""The client's result, exception and warning types."""

from dataclasses import dataclass, field
from typing import Any

import httpx

Json = dict[str, Any]


class LatentiaError(Exception):
    """An error response: `status` is the HTTP status code and `detail` the error message."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status, self.detail = status, detail

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})"

    @classmethod
    def from_response(cls, response: httpx.Response) -> "LatentiaError":
        # An error from a proxy may have a different content type.
        is_problem_json = response.headers.get("content-type") == "application/problem+json"
        detail = response.json()["detail"] if is_problem_json else response.reason_phrase
        return cls(response.status_code, detail)


class LatentiaWarning(UserWarning):
    """An entry of a response's `warnings`."""


@dataclass(frozen=True)
class Model:
    """A stored model. Client methods accept a `Model`, a model id or a model name."""

    id: str
    name: str | None
    method: str
    features: list[str]
    params: Json
    summary: Json = field(repr=False)
    document: Json = field(repr=False)
    """The complete model document from the service."""

    @classmethod
    def from_document(cls, document: Json) -> "Model":
        member_names = ("id", "name", "method", "features", "params", "summary")
        return cls(**{name: document[name] for name in member_names}, document=document)


@dataclass(frozen=True)
class Dataset:
    """An uploaded or registered dataset. Client methods accept it as their `table` argument."""

    id: str
    n_rows: int
    columns: list[str]
    source: str | None
    document: Json = field(repr=False)

    @classmethod
    def from_document(cls, document: Json) -> "Dataset":
        member_names = ("id", "n_rows", "columns", "source")
        return cls(**{name: document[name] for name in member_names}, document=document)

    @property
    def model_id(self) -> str | None:
        """For the result of a scoring job, the id of the model version that scored it."""
        return self.document.get("model_id")


@dataclass(frozen=True)
class Prediction:
    """Per-row results, in the container type of the input table.

    A field that the model does not produce is None.
    """

    model_id: str
    outlier_score: Any
    is_outlier: Any
    labels: Any = None
    data: Any = None
    probabilities: Any = None
    probabilities_lower: Any = None
    probabilities_upper: Any = None
    index: list[Any] | None = None
    """The row labels that the service read from the table."""
    outlier_reasons: list[list[Json] | None] | None = None
    """With `explain=True`, a list of the `feature` and `share` entries of each flagged row."""
    kept: dict[str, list[Any]] | None = None
    """The input columns listed in the `keep` option."""
    cluster_names: Any = None
    """If the model has names, that of each row's cluster. Missing for noise or no name."""
    neighbors: Any = None
    """The nearest training rows, nearest first: their labels, or else their indices from 0."""
    distances: Any = None
