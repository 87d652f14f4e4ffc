"""The role that a fit or a diagnosis assigned to each column."""

from typing import Literal

from schemas.base import Schema

FeatureRole = Literal["category", "answer", "vector", "free_text"]
OtherRole = Literal[
    "row_label",
    "weights",
    "described",
    "excluded",
    "identifier",
    "time",
    "postal_code",
    "class",
    "paradata",
    "off_scale",
    "text",
    "note",
    "nested",
    "empty",
    "mixed",
]


class ColumnRole(Schema):
    role: Literal[FeatureRole, OtherRole]
    """Columns with the role `category`, `answer` (an ordinal item response), `vector` or
    `free_text` are features. Columns with any other role are not."""
    reason: str
