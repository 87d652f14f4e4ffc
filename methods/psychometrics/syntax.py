"""A parser for the measurement part of lavaan's model syntax (Rosseel, 2012)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from schemas.errors import InvalidInputError, quote_text

LOADING, COVARIANCE, INTERCEPT = "=~", "~~", "~1"
MAX_TERMS = 5000

_NAME = r"""(?:"[^"\n]+"|'[^'\n]+'|`[^`\n]+`|(?:[^\W\d]|\.(?!\d))[\w.]*)"""
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?"
_TOKEN = re.compile(rf"{_NAME}|(?<![\w.\"'`]){_NUMBER}|=\s*~|~~|[#!].*|\S")
_SYNTAX_HELP = (
    "A line has the form 'f =~ x1 + x2' or 'x1 ~~ x2', and a name on the right may follow a number,"
    " NA or a label, as in '0.5*x2'. Quote a name that has spaces or symbols. Regressions, "
    "intercepts, thresholds and constraints are not supported."
)


@dataclass
class Term:
    """One model parameter, as a row of lavaan's parameter table."""

    lhs: str
    op: str
    rhs: str
    value: float | None = None
    """The fixed value, or None if the parameter is free."""
    label: str | None = None
    """Parameters with the same label are constrained to be equal."""
    is_freed: bool = False
    """Whether it has the modifier `NA*`."""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.lhs} {self.op} {self.rhs}".strip()

    @property
    def key(self) -> tuple[str, ...]:
        names = self.lhs, self.rhs
        return self.op, *(sorted(names) if self.op == COVARIANCE else names)

    def build_error(self, reason: str) -> InvalidInputError:
        return InvalidInputError(f"Line {self.line} of 'model', at {quote_text(self)}: {reason}")


def parse_model(text: str) -> list[Term]:
    """Return the terms of `text`. A repeated term, as in `NA*x + a*x`, gets both modifiers."""
    terms: dict[tuple[str, ...], Term] = {}
    term_counter = count(1)
    for line, tokens in _split_statements(text):
        for parsed, modifier in _parse_statement(line, tokens):
            if next(term_counter) > MAX_TERMS:
                raise parsed.build_error(f"a model may state at most {MAX_TERMS:,} parameters.")
            term = terms.setdefault(parsed.key, parsed)
            if modifier == "NA":
                term.is_freed = True
            elif re.fullmatch(_NUMBER, modifier):
                if term.value not in (None, float(modifier)):
                    raise parsed.build_error("it is fixed at two values.")
                term.value = float(modifier)
            elif modifier:
                term.label = _unquote_name(modifier)
    if not any(term.op == LOADING for term in terms.values()):
        raise InvalidInputError(f"'model' defines no factor. {_SYNTAX_HELP}")
    return list(terms.values())


def quote_variable_name(name: str) -> str:
    """Return the column name `name`, quoted if the model syntax requires it."""
    if re.fullmatch(_NAME, name) and name == _unquote_name(name):
        return name
    quote = next((quote for quote in "\"'" if quote not in name), "`")
    return f"{quote}{name}{quote}"


def _split_statements(text: str) -> list[tuple[int, list[str]]]:
    """Return each statement's line number and tokens. A `+` next to a line break joins lines."""
    statements: list[tuple[int, list[str]]] = []
    for line_number, line in enumerate(text.splitlines(), start=1):
        tokens = [token for token in _TOKEN.findall(line) if token[0] not in "#!"]
        tokens = [LOADING if re.fullmatch(r"=\s*~", token) else token for token in tokens]
        # A single-line input field replaces pasted line breaks with spaces.
        for index in range(len(tokens) - 2, 0, -1):
            if tokens[index + 1] in (LOADING, COVARIANCE) and re.fullmatch(
                _NAME, tokens[index - 1]
            ):
                tokens.insert(index, ";")
        for part in _split_tokens(tokens, ";"):
            is_open = statements and statements[-1][1][-1] in ("+", LOADING, COVARIANCE)
            is_continuation = statements and part[:1] == ["+"]
            if (is_open or is_continuation) and not {LOADING, COVARIANCE} & set(part):
                statements[-1][1].extend(part)
            elif part:
                statements.append((line_number, part))
    return statements


def _parse_statement(line: int, tokens: list[str]) -> Iterator[tuple[Term, str]]:
    """Yield each term of the statement with its modifier, which may be empty."""
    error = InvalidInputError(
        f"Line {line} of 'model' cannot be read: {quote_text(' '.join(tokens))}. {_SYNTAX_HELP}"
    )
    op = LOADING if LOADING in tokens else COVARIANCE
    if tokens.count(op) != 1:
        raise error
    left_operands, right_operands = (_split_tokens(side, "+") for side in _split_tokens(tokens, op))
    for lhs in left_operands:
        for rhs in right_operands:
            match lhs, [token for token in rhs if token not in "()"]:
                case [lhs_name], [rhs_name]:
                    modifier = ""
                case [lhs_name], [modifier, "*", rhs_name] if re.fullmatch(
                    f"{_NAME}|{_NUMBER}", modifier
                ):
                    pass
                case _:
                    raise error
            if not (re.fullmatch(_NAME, lhs_name) and re.fullmatch(_NAME, rhs_name)):
                raise error
            yield Term(_unquote_name(lhs_name), op, _unquote_name(rhs_name), line=line), modifier


def _split_tokens(tokens: list[str], separator: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in tokens:
        if token == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _unquote_name(name: str) -> str:
    return name[1:-1] if name[0] in "\"'`" else name
