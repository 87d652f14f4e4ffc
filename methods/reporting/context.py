"""The input from which a method builds its tables and plots."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from methods.numerics.arrays import Matrix


@dataclass
class ReportContext:
    """The data of one estimator of a stored model: the final one, or the `reduce` step."""

    fields: dict[str, Any]
    """The non-null members of the estimator's summary and of the model's `plot_data`."""
    features: list[str]
    """The names of the encoded features, to which centres and profiles refer."""
    is_category: list[bool]
    """Whether each encoded feature is a category's indicator, whose mean is a share."""
    input_names: list[str]
    """The names of the estimator's input columns."""
    output_names: list[str]
    """The names of the estimator's output columns."""
    is_standardized: bool
    """Whether each input column has variance 1."""
    inverse_transform: Callable[[Matrix], Matrix] | None
    """Maps outputs back to the original feature space. None if a step has no inverse."""
    center_note: str
    """Explains the inverse-transformed centres. Empty if they are arithmetic means."""
    cluster_labels: list[str]
    """The text that identifies each cluster, by index: its id, and its name if it has one."""
    has_only_text: bool = False
    """Whether all features are free text, whose encoded columns a reader cannot interpret."""

    def has_fields(self, *names: str) -> bool:
        return all(name in self.fields for name in names)

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def get_array(self, name: str) -> Matrix:
        return np.asarray(self.fields[name], dtype=float)

    def get_record_values(self, name: str, key: str) -> list[Any]:
        """Return `key` of each record in the list field `name`."""
        return [record[key] for record in self.fields[name]]
