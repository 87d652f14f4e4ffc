"""The expression graph that describes a model's arithmetic, independently of the output format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from methods.numerics.arrays import Integers, Matrix

Operand: TypeAlias = "Node | np.ndarray | float"

INVALID = 1e300
"""The value of a cell that the service rejects. Unlike NaN, it is never imputed."""
WHITESPACE = " \t\n\r\xa0\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
r"""Without \v and \f, which Spark would read as letters."""
NUMBER_PATTERN = r"[-+]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})(e[-+]?[0-9]{1,2})?"
CASE_FOLDS = {"ß": "ss", "ς": "σ", "…": "..."}
"""Common characters that `casefold_text` replaces, and that conversion to lower case does not."""


class TextRule(NamedTuple):
    """Maps a cell to `value` if it matches one of `keys`. Surrounding whitespace is ignored.

    "casefolded" also ignores case. "response" also ignores repeated whitespace and the apostrophe's
    form. "pattern" is like "response", with regular expressions as keys.
    """

    mode: Literal["exact", "casefolded", "response", "pattern"]
    keys: list[str]
    value: float


@dataclass(frozen=True, eq=False)
class Node:
    """A matrix with `width` columns and one row per input row. A width of 1 is broadcast.

    A missing value is NaN in ONNX and NULL in SQL. A comparison with it is not true.

    | `operator` | `attribute` | Result |
    |---|---|---|
    | Number, Vector, Text | The feature's name | An input |
    | Constant | A vector | That vector in every row |
    | Lookup | A list of `TextRule` | The first matching rule's value, or the second operand |
    | Parse | | Text as a number, or missing |
    | Gemm | A matrix | The product with that matrix |
    | Gather | Column indices | Those columns |
    | Square | | Each value squared |
    | Any other | | As in ONNX. Concat, ReduceSum, ReduceMax and ArgMax work along a row |
    """

    operator: str
    operands: tuple["Node", ...]
    width: int
    attribute: Any = None

    def __add__(self, other: Operand) -> "Node":
        return apply_elementwise("Add", self, other)

    def __sub__(self, other: Operand) -> "Node":
        return apply_elementwise("Sub", self, other)

    def __mul__(self, other: Operand) -> "Node":
        return apply_elementwise("Mul", self, other)

    def __truediv__(self, other: Operand) -> "Node":
        return apply_elementwise("Div", self, other)

    def __le__(self, other: Operand) -> "Node":
        return apply_elementwise("LessOrEqual", self, other)

    def __gt__(self, other: Operand) -> "Node":
        return apply_elementwise("Greater", self, other)

    def __matmul__(self, matrix: Matrix) -> "Node":
        return Node("Gemm", (self,), matrix.shape[1], matrix.astype(float))

    def __getitem__(self, columns: Sequence[int] | Integers) -> "Node":
        return Node("Gather", (self,), len(columns), np.array(columns, np.int64))

    def equals(self, other: Operand) -> "Node":
        return apply_elementwise("Equal", self, other)

    def is_missing(self) -> "Node":
        return apply_elementwise("IsNaN", self)

    def where(self, if_true: Operand, otherwise: Operand) -> "Node":
        return apply_elementwise("Where", self, if_true, otherwise)

    def reduce(self, operator: Literal["ReduceSum", "ReduceMax", "ArgMax"]) -> "Node":
        return Node(operator, (self,), 1)


@dataclass
class Graph:
    """A whole model. Its results are missing in a row that the service leaves null or rejects."""

    inputs: list[Node]
    data: Node | None
    """A reduction's scores, or a mixture's probabilities."""
    columns: list[str]
    """The column names of `data`."""
    cluster_index: Node | None
    cluster_ids: list[int]
    cluster_names: list[str | None]
    """By cluster index. Empty if no cluster has a name."""

    def sort_nodes(self) -> Iterable[Node]:
        """Return the nodes that the results need, with operands before their users."""
        pending = [node for node in (self.data, self.cluster_index) if node]
        operands: dict[Node, tuple[Node, ...]] = {}
        while pending:
            if (node := pending.pop()) not in operands:
                operands[node] = node.operands
                pending += node.operands
        return TopologicalSorter(operands).static_order()


def to_node(operand: Operand) -> Node:
    """Wrap a constant. An infinite one becomes finite, since SQL has no literal for it."""
    if isinstance(operand, Node):
        return operand
    values = np.array(operand, float, ndmin=1).clip(-INVALID, INVALID)
    return Node("Constant", (), len(values), values)


def apply_elementwise(operator: str, *operands: Operand) -> Node:
    nodes = tuple(map(to_node, operands))
    return Node(operator, nodes, max(node.width for node in nodes))


def concatenate(nodes: Sequence[Node]) -> Node:
    return Node("Concat", tuple(nodes), sum(node.width for node in nodes))


def make_unique_name(name: str, used_names: Iterable[str]) -> str:
    """Append underscores to `name` until it is not empty and not in `used_names`, in any case."""
    used = {"", *map(str.lower, used_names)}
    while name.lower() in used:
        name += "_"
    return name
