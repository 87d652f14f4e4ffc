"""Writes a `Graph` as one SQL query.

Each column of each node becomes a `Scalar`. One that is used several times is computed once, as a
column of a nested select, so that the query's length is linear in the number of operations.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, TypeAlias

import numpy as np
from sqlglot import exp

from methods.export.graph import (
    CASE_FOLDS,
    INVALID,
    NUMBER_PATTERN,
    WHITESPACE,
    Graph,
    Node,
    TextRule,
    make_unique_name,
)
from schemas.errors import InvalidInputError, quote_names
from schemas.export import Dialect

MAX_QUERY_BYTES = 1_000_000
"""The limit of BigQuery and of Snowflake."""
MAX_OPERATIONS = 100_000
"""Checked before any SQL is built. More would rarely fit in `MAX_QUERY_BYTES`."""
MAX_POSTGRES_COLUMNS = 1_664
_TABLE_ALIAS = "source"
_BINARY_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": exp.Add,
    "Sub": exp.Sub,
    "Mul": exp.Mul,
    "Div": partial(exp.Div, typed=True),
    "Equal": exp.EQ,
    "Greater": exp.GT,
    "LessOrEqual": exp.LTE,
}
_FUNCTIONS = {"Exp": "EXP", "Log": "LN", "Sqrt": "SQRT"}

Value: TypeAlias = "Scalar | float"


@dataclass(frozen=True, eq=False)
class Scalar:
    """One value per row. `build` maps the SQL expressions of `operands` to this one's."""

    build: Callable[..., Any]
    operands: Sequence[Value] = ()


def write_sql(graph: Graph, dialect: Dialect, table: str, table_columns: list[str]) -> str:
    """Return a query of `table`'s columns and the results, renamed if in `table_columns`."""
    _check_feature_names([node.attribute for node in graph.inputs], dialect)
    nodes = list(graph.sort_nodes())
    _check_size(sum(map(_count_operations, nodes)), MAX_OPERATIONS, "operations")
    columns: dict[Node, list[Value]] = {}
    for node in nodes:
        columns[node] = _expand_node(node, [columns[item] for item in node.operands], dialect)
    results: list[tuple[str, Value]] = []
    if graph.cluster_index:
        index = columns[graph.cluster_index]
        results.append(("label", Scalar(partial(_choose_item, graph.cluster_ids), index)))
        if graph.cluster_names:
            results.append(
                ("cluster_name", Scalar(partial(_choose_item, graph.cluster_names), index))
            )
    if graph.data:
        results += zip(graph.columns, columns[graph.data], strict=True)
    named: dict[str, Value] = {}
    for name, value in results:
        named[make_unique_name(name, [*table_columns, *named])] = value
    parts = [exp.to_identifier(part, quoted=True) for part in reversed(table.split("."))]
    source = exp.Table(**dict(zip(("this", "db", "catalog"), parts, strict=False)))
    prefix = "_latentia_"
    while any(name.lower().startswith(prefix) for name in table_columns):
        prefix += "_"
    query = _build_query(named, source.as_(_TABLE_ALIAS), dialect, prefix).sql(dialect, copy=False)
    # NUL ends a query's text, and Spark substitutes variables before it parses quotes.
    if (text := "${" if dialect == "spark" else "\0") in query:
        raise InvalidInputError(
            f"A name or a category contains {text!r}, which dialect={dialect} cannot quote. "
            "Rename it, or use format=onnx."
        )
    _check_size(len(query.encode()), MAX_QUERY_BYTES, "bytes")
    return query


def _check_feature_names(features: list[str], dialect: Dialect) -> None:
    """Raise if `dialect` would read two features from one column, as it ignores their case."""
    first_by_key: dict[str, str] = {}
    for name in features if dialect not in ("postgres", "snowflake") else ():
        if (first := first_by_key.setdefault(name.lower(), name)) != name:
            raise InvalidInputError(
                f"The features {quote_names([first, name])} differ only in case, which "
                f"dialect={dialect} ignores. Rename one and refit, or use format=onnx."
            )


def _count_operations(node: Node) -> int:
    if node.operator == "Gemm":
        return int(np.count_nonzero(node.attribute))
    return 0 if node.operator in ("Constant", "Gather", "Concat") else node.width


def _check_size(size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InvalidInputError(
            f"The model is too large for SQL: its query needs {size:,} {unit}, and the limit is "
            f"{limit:,}. Use format=onnx, or fit with fewer features, components or clusters."
        )


def _expand_node(node: Node, operands: list[list[Value]], dialect: Dialect) -> list[Value]:
    """Return the columns of `node`, given those of its operands."""
    first = operands[0] if operands else []
    match node.operator:
        case "Constant":
            return node.attribute.tolist()
        case "Number" | "Vector":
            cells = (Scalar(partial(_read_number, node, i)) for i in range(node.width))
            if dialect == "bigquery":  # Only there is NaN unequal to itself.
                return [_choose_case(Scalar(_call("IS_NAN"), [x]), math.nan, x) for x in cells]
            return [Scalar(_replace_nan, [cell]) for cell in cells]
        case "Text":
            return [Scalar(partial(_read_text, node))]
        case "Parse":
            is_number = Scalar(
                partial(_match_pattern, NUMBER_PATTERN), [Scalar(_call("LOWER"), first)]
            )
            return [_choose_case(is_number, Scalar(_cast_to_double, first), math.nan)]
        case "Lookup":
            return [_look_up(node.attribute, first[0], operands[1][0])]
        case "Gather":
            return [first[index] for index in node.attribute]
        case "Concat":
            return [column for operand in operands for column in operand]
        case "Gemm":
            return [
                _sum_terms(
                    [_apply_operator("Mul", x, w) for x, w in zip(first, weights, strict=True) if w]
                )
                for weights in node.attribute.T.tolist()
            ]
        case "Square":
            if dialect == "postgres":  # It raises an error if a square underflows.
                first = [Scalar(_clip_magnitude, [x]) for x in first]
            return [Scalar(_call("POWER"), [x, 2.0]) for x in first]
        case "ReduceSum":
            return [_sum_terms(first)]
        case "ReduceMax" | "ArgMax":
            highest = Scalar(_call("GREATEST"), first) if len(first) > 1 else first[0]
            return [
                highest if node.operator == "ReduceMax" else Scalar(_find_index, [highest, *first])
            ]
    broadcast = (operand * (node.width // len(operand)) for operand in operands)
    return [_apply_operator(node.operator, *cells) for cells in zip(*broadcast, strict=True)]


def _apply_operator(operator: str, *operands: Value) -> Value:
    match operator:
        case "Where":
            return _choose_case(*operands)
        case "IsNaN":
            return Scalar(lambda x: exp.Is(this=_parenthesize(x), expression=exp.Null()), operands)
        case _ if operator in _FUNCTIONS:
            return Scalar(_call(_FUNCTIONS[operator]), operands)
    build = _BINARY_OPERATORS[operator]
    return Scalar(
        lambda left, right: build(this=_parenthesize(left), expression=_parenthesize(right)),
        operands,
    )


def _sum_terms(terms: list[Value]) -> Value:
    """Add in a balanced tree, since databases limit an expression's depth."""
    if len(terms) < 2:
        return terms[0] if terms else 0.0
    middle = len(terms) // 2
    return _apply_operator("Add", _sum_terms(terms[:middle]), _sum_terms(terms[middle:]))


def _choose_case(*operands: Value) -> Scalar:
    """`operands` are pairs of a condition and its value, and then the default."""

    def build(*items: Any) -> Any:
        pairs = zip(items[:-1:2], items[1::2], strict=True)
        return exp.Case(ifs=[exp.If(this=test, true=x) for test, x in pairs], default=items[-1])

    return Scalar(build, operands)


def _look_up(rules: list[TextRule], text: Value, default: Value) -> Scalar:
    casefolded = Scalar(_call("LOWER"), [text])
    for character, replacement in CASE_FOLDS.items():
        if any(replacement in key for rule in rules if rule.mode != "pattern" for key in rule.keys):
            casefolded = Scalar(_call("REPLACE", character, replacement), [casefolded])
    response = Scalar(_collapse_whitespace, [Scalar(_call("REPLACE", "\u2019", "'"), [casefolded])])
    operands: list[Value] = []
    for mode, keys, value in rules:
        match = partial(_match_pattern, *keys) if mode == "pattern" else partial(_match_keys, keys)
        operands += [
            Scalar(match, [{"exact": text, "casefolded": casefolded}.get(mode, response)]),
            value,
        ]
    return _choose_case(*operands, default)


def _call(name: str, *texts: str) -> Callable[..., Any]:
    """Return a builder of a function that all dialects share. `texts` are its last arguments."""
    return lambda *items: exp.Anonymous(this=name, expressions=[*items, *map(exp.convert, texts)])


def _parenthesize(item: Any) -> Any:
    return exp.Paren(this=item) if isinstance(item, exp.Binary) else item


def _cast_to_double(item: Any) -> Any:
    return exp.Cast(this=item, to=exp.DataType(this=exp.DataType.Type.DOUBLE))


def _clip_magnitude(item: Any) -> Any:
    return _call("GREATEST")(_call("ABS")(item), _write_constant(1e-150))


def _replace_nan(item: Any) -> Any:
    return _call("NULLIF")(item, _cast_to_double(exp.convert("NaN")))


def _read_column(node: Node) -> Any:
    return exp.column(exp.to_identifier(node.attribute, quoted=True), _TABLE_ALIAS)


def _read_number(node: Node, index: int) -> Any:
    if node.operator == "Number":
        return _cast_to_double(_read_column(node))
    item = exp.Bracket(
        this=_read_column(node), expressions=[exp.convert(index)], offset=0, safe=True
    )
    if index:
        return _cast_to_double(item)
    has_wrong_length = exp.ArraySize(this=_read_column(node)).isin(0, node.width).not_()
    return exp.case().when(has_wrong_length, _write_constant(INVALID)).else_(_cast_to_double(item))


def _read_text(node: Node) -> Any:
    text = _call("COALESCE", "")(exp.cast(_read_column(node), "text"))
    return exp.Trim(this=text, expression=exp.convert(WHITESPACE))


def _collapse_whitespace(text: Any) -> Any:
    pattern = exp.convert(f"[{WHITESPACE}]+")
    return exp.RegexpReplace(this=text, expression=pattern, replacement=exp.convert(" "))


def _match_pattern(pattern: str, text: Any) -> Any:
    return exp.RegexpLike(this=text, expression=exp.convert(f"^({pattern})$"))


def _match_keys(keys: list[str], text: Any) -> Any:
    return exp.In(this=text, expressions=list(map(exp.convert, keys)))


def _find_index(value: Any, *candidates: Any) -> Any:
    cases = [exp.If(this=item, true=exp.convert(index)) for index, item in enumerate(candidates)]
    return exp.Case(this=value, ifs=cases)


def _choose_item(items: Sequence[int | str | None], index: Any) -> Any:
    cases = [exp.If(this=exp.convert(i), true=exp.convert(item)) for i, item in enumerate(items)]
    return exp.Case(this=index, ifs=cases)


def _write_constant(value: float, dialect: Dialect = "postgres") -> Any:
    """A literal with an exponent is a double, except in PostgreSQL and Snowflake."""
    if math.isnan(value):
        return exp.Null()
    text = repr(value) if "e" in repr(value) else f"{value!r}e0"
    literal = exp.Literal(this=text, is_string=False)
    return _cast_to_double(literal) if dialect in ("postgres", "snowflake") else literal


def _assign_levels(results: Sequence[Value]) -> tuple[dict[Scalar, int], dict[Scalar, int]]:
    """Return the level of the select that computes each shared scalar, and of its last user.

    The innermost select is level 1, and the outermost, of `results`, has the highest level.
    """
    root = Scalar(exp.Tuple, results)
    operands: dict[Scalar, list[Scalar]] = {}
    pending = [root]
    while pending:
        if (scalar := pending.pop()) not in operands:
            operands[scalar] = [item for item in scalar.operands if isinstance(item, Scalar)]
            pending += operands[scalar]
    use_counts = Counter(item for items in operands.values() for item in items)
    levels: dict[Scalar, int] = {}
    last_levels: dict[Scalar, int] = {}
    shared_operands: dict[Scalar, set[Scalar]] = {}
    for scalar in TopologicalSorter(operands).static_order():
        shared = set[Scalar]().union(*(shared_operands[item] for item in operands[scalar]))
        # Only the innermost select reads the table, so an input is always a column of it.
        if use_counts[scalar] != 1 or not scalar.operands:
            levels[scalar] = level = 1 + max((levels[item] for item in shared), default=0)
            last_levels |= {item: max(level, last_levels.get(item, 0)) for item in shared}
            shared = {scalar}
        shared_operands[scalar] = shared
    del levels[root]
    return levels, last_levels


def _build_query(
    results: dict[str, Value], source: Any, dialect: Dialect, prefix: str
) -> exp.Select:
    """Nest one select per level. Each passes on the table's columns and those still needed.

    `prefix` starts the names of the intermediate columns.
    PostgreSQL has no `* EXCEPT`, so there the nested selects are a lateral subquery.
    """
    levels, last_levels = _assign_levels(list(results.values()))
    names = {scalar: f"{prefix}{index}" for index, scalar in enumerate(levels)}
    is_lateral = dialect == "postgres"

    def write_value(value: Value, is_definition: bool = False) -> Any:
        if not isinstance(value, Scalar):
            return _write_constant(value, dialect)
        if value in names and not is_definition:
            return exp.Column(this=exp.Identifier(this=names[value], quoted=False))
        return value.build(*map(write_value, value.operands))

    def select_all_except(scalars: list[Scalar]) -> Any:
        return exp.Star(except_=list(map(write_value, scalars)))

    inner = None if is_lateral else source
    live: list[Scalar] = []
    for level in range(1, max(levels.values()) + 1):
        expired = [scalar for scalar in live if last_levels[scalar] == level]
        live = [scalar for scalar in live if last_levels[scalar] > level]
        items = list(map(write_value, live)) if is_lateral else [select_all_except(expired)]
        for scalar in (scalar for scalar in levels if levels[scalar] == level):
            items.append(exp.alias_(write_value(scalar, True), names[scalar], copy=False))
            live.append(scalar)
        select = exp.Select(expressions=items, from_=inner and exp.From(this=inner))
        if is_lateral:
            _check_size(len(items), MAX_POSTGRES_COLUMNS, "columns in one select")
            select.offset(0, copy=False)  # Prevents inlining, which would repeat each expression.
        inner = select.subquery(f"level_{level}", copy=False)
    items = [
        exp.alias_(write_value(value), exp.to_identifier(name, quoted=True), copy=False)
        for name, value in results.items()
    ]
    if not is_lateral:
        return exp.Select(expressions=[select_all_except(live), *items], from_=exp.From(this=inner))
    _check_size(len(items), MAX_POSTGRES_COLUMNS, "columns in one select")
    return exp.Select(
        expressions=[exp.Column(this=exp.Star(), table=exp.to_identifier(_TABLE_ALIAS)), *items],
        from_=exp.From(this=source),
        joins=[exp.Join(this=exp.Lateral(this=inner), kind="CROSS")],
    )
