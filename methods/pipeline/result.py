"""The row-wise result of inference, from which every response format is encoded."""

from dataclasses import dataclass
from typing import Any

from methods.framework.estimator import OutputArrays
from methods.numerics.arrays import Mask
from schemas.base import Notice
from schemas.tables import Label

Cells = Any
"""A column of the input: a list, or an Arrow array."""


@dataclass
class Result:
    model_id: str
    fields: OutputArrays
    """The response's arrays by name, with one entry per scored row. NaN is encoded as null."""
    columns: list[str]
    """Names of the columns of a two-dimensional field."""
    scored: Mask | None
    """The mask of the input rows that were scored, or None if all were."""
    index: list[Label] | None
    warnings: list[Notice]
    kept: dict[str, Cells] | None = None
    """The input columns that `keep` names, with one entry per input row."""
    as_vector: bool = False
    """Whether to encode a two-dimensional field as one list column, if the format supports it."""
