"""Encoders, each of which converts one column of a `Table` to columns of the feature matrix."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from methods.numerics.arrays import Matrix, make_numbered_names
from methods.numerics.sparse import SparseMatrix, to_dense, to_sparse
from methods.preprocessing.categories import encode_one_hot
from methods.preprocessing.cells import Codes, check_magnitudes, extract_numeric_matrix
from methods.preprocessing.ordinal_encoding import ResponseScale, encode_responses
from methods.preprocessing.table import Table
from methods.preprocessing.vectors import extract_vectors
from schemas.base import Notice

_ENCODER_TYPES: dict[str, type["Encoder"]] = {}


@dataclass(frozen=True)
class Encoder(ABC):
    """The fitted encoding of one feature. It has no name, so that features can share an instance.

    Attributes
    ----------
    missing_codes : list of float or str
        The values that denote a missing value.
    missing_range : list of float or None
        The inclusive `[low, high]` of missing values. A bound may be infinite.
    """

    kind: ClassVar[str]
    """Identifies the subclass in stored state."""
    accepts_text: ClassVar[bool] = False

    missing_codes: list[float | str] = field(default_factory=list, kw_only=True)
    missing_range: list[float] | None = field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        _ENCODER_TYPES[cls.kind] = cls

    @property
    def n_outputs(self) -> int:
        return 1

    def get_output_names(self, feature: str) -> list[str]:
        return [feature]

    @abstractmethod
    def encode(self, table: Table, column_index: int, codes: Codes, out: Matrix) -> Notice | None:
        """Write the column to `out`, a zero matrix of shape (n_rows, n_outputs).

        Cells that match `codes`, from `resolve_feature_codes`, become NaN. Return any warning.
        """

    def to_state(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Encoder":
        fields = dict(state)
        return _ENCODER_TYPES[fields.pop("kind")](**fields)


@dataclass(frozen=True)
class NumericEncoder(Encoder):
    """Passes numbers through."""

    kind = "numeric"

    def encode(self, table: Table, column_index: int, codes: Codes, out: Matrix) -> None:
        out[:] = extract_numeric_matrix(table, [column_index], [codes])


@dataclass(frozen=True)
class OneHotEncoder(Encoder):
    """Encodes a categorical feature as one indicator column per category.

    Attributes
    ----------
    categories : list of str
        The categories, in the order of the output columns.
    fitted_on_typed_table : bool
        Whether the training table had real nulls, so that "NA" was ordinary text in it.
    """

    kind = "one_hot"
    accepts_text = True

    categories: list[str]
    fitted_on_typed_table: bool

    @property
    def n_outputs(self) -> int:
        return len(self.categories)

    def get_output_names(self, feature: str) -> list[str]:
        return [f"{feature}={category}" for category in self.categories]

    def encode(self, table: Table, column_index: int, codes: Codes, out: Matrix) -> Notice | None:
        return encode_one_hot(
            table, column_index, self.categories, codes, out, self.fitted_on_typed_table
        )


@dataclass(frozen=True)
class OrdinalEncoder(Encoder):
    """Encodes text responses, such as "Agree", as their scores.

    Attributes
    ----------
    scale : dict of str to float
        The score of each normalised response.
    skips_nonresponses : bool
        Whether "Don't know" and similar are missing, even if no training row had them.
    """

    kind = "ordinal"
    accepts_text = True

    scale: ResponseScale
    skips_nonresponses: bool

    def encode(self, table: Table, column_index: int, codes: Codes, out: Matrix) -> None:
        out[:, 0] = encode_responses(
            table, column_index, self.scale, codes, self.skips_nonresponses
        )


@dataclass(frozen=True)
class VectorEncoder(Encoder):
    """Expands lists of `length` numbers, such as embeddings, to one column per dimension."""

    kind = "vector"

    length: int

    @property
    def n_outputs(self) -> int:
        return self.length

    def get_output_names(self, feature: str) -> list[str]:
        return [f"{feature}[{dimension}]" for dimension in range(self.length)]

    def extract(self, table: Table, column_index: int, codes: Codes) -> Matrix:
        """Return the validated vectors in their own dtype. Without `codes` this makes no copy."""
        vectors = extract_vectors(table, column_index, self.length, codes)
        check_magnitudes(vectors, table, [column_index] * self.length)
        return vectors

    def encode(self, table: Table, column_index: int, codes: Codes, out: Matrix) -> Notice | None:
        out[:] = self.extract(table, column_index, codes)
        return None


@dataclass(frozen=True)
class SparseEncoder(Encoder):
    """Passes the rows of a sparse matrix through. It is a model's only feature.

    Attributes
    ----------
    length : int
        The number of columns.
    names : list of str or None
        The column names, if the request gave them. Otherwise they are x0, x1 and so on.
    """

    kind = "sparse"

    length: int
    names: list[str] | None = None

    @property
    def n_outputs(self) -> int:
        return self.length

    def get_output_names(self, feature: str) -> list[str]:
        return self.names or make_numbered_names("x", self.length, start=0)

    def extract(self, table: Table, column_index: int, codes: Codes) -> SparseMatrix:
        return to_sparse(extract_vectors(table, column_index, self.length, codes))

    def encode(self, table: Table, column_index: int, codes: Codes, out: Matrix) -> None:
        out[:] = to_dense(self.extract(table, column_index, codes))


DEFAULT_ENCODER = NumericEncoder()
"""Shared by all numeric features without missing-value codes, so that wide tables stay cheap."""
