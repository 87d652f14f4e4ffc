"""The graph of each feature encoder."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np

from methods.export.graph import INVALID, NUMBER_PATTERN, Node, TextRule, to_node
from methods.preprocessing.cells import format_codes, get_numeric_codes
from methods.preprocessing.encoders import Encoder, OneHotEncoder, OrdinalEncoder, VectorEncoder
from methods.preprocessing.ordinal_encoding import NUMBERED_RESPONSE_PATTERN, normalize_response
from methods.preprocessing.placeholders import (
    NONRESPONSE_PATTERN,
    PLACEHOLDER_PATTERN,
    SYMBOL_PATTERN,
)
from methods.preprocessing.table import MISSING_TOKENS, casefold_text

_UNSEEN = -1.0
_MISSING_TEXTS = set(map(casefold_text, MISSING_TOKENS))
_TIME_PADDING_PATTERN = re.compile(r"(\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0+)$")
"""Trailing zeros in a time's fraction of a second, which Arrow writes and databases omit."""


def describe_feature(name: str, encoder: Encoder, is_untyped: bool) -> tuple[Node, Node]:
    """Return the feature's input and its encoded columns.

    If `is_untyped`, a numeric feature that has a text among its missing codes may arrive as text.
    """
    has_text_code = any(isinstance(code, str) for code in encoder.missing_codes)
    if isinstance(encoder, VectorEncoder) or not (
        encoder.accepts_text or (is_untyped and has_text_code)
    ):
        operator = "Vector" if isinstance(encoder, VectorEncoder) else "Number"
        number = Node(operator, (), encoder.n_outputs, name)
        return number, _mask_codes(encoder, number, number)
    text = Node("Text", (), 1, name)
    number = Node("Parse", (text,), 1)
    if isinstance(encoder, OneHotEncoder):
        return text, _describe_categories(encoder, text, number)
    values = number.is_missing().where(INVALID, number)
    if isinstance(encoder, OrdinalEncoder):
        rules = _list_response_rules(encoder)
        if numerals := {float(key): encoder.scale[key] for key in encoder.scale if key.isdecimal()}:
            values = _map_numbers(number, numerals, INVALID)
    else:
        rules = [
            _make_rule("casefolded", format_codes(encoder.missing_codes) | _MISSING_TEXTS, np.nan),
            _make_pattern_rule(PLACEHOLDER_PATTERN.pattern, np.nan),
        ]
    return text, _mask_codes(encoder, number, _look_up(text, rules, values))


def _describe_categories(encoder: OneHotEncoder, text: Node, number: Node) -> Node:
    """Mirror `encode_one_hot`."""
    categories = encoder.categories
    casefolded = list(map(casefold_text, categories))
    counts, by_value = Counter(casefolded), _index_numeric_categories(encoder)
    missing_texts = format_codes(encoder.missing_codes) | (
        {""} if encoder.fitted_on_typed_table else _MISSING_TEXTS
    )
    if by_value:  # The column may be of floats, and a NaN is then cast to this text.
        missing_texts.add("nan")
    rules = [
        _make_rule("exact", [category], index)
        for index, (category, key) in enumerate(zip(categories, casefolded, strict=True))
        if counts[key] > 1 or category in MISSING_TOKENS or not category.isascii()
    ]
    rules.append(_make_rule("casefolded", missing_texts, np.nan))
    rules += [
        _make_rule("casefolded", [key, _TIME_PADDING_PATTERN.sub(r"\1\2", key)], index)
        for index, key in enumerate(casefolded)
        if counts[key] == 1
    ]
    indices = _look_up(text, rules, _map_numbers(number, by_value, _UNSEEN))
    indices = _mask_codes(encoder, number, indices)
    indicators = indices.equals(np.arange(len(categories))).where(1, 0)
    return indices.is_missing().where(np.nan, indicators)


def _index_numeric_categories(encoder: OneHotEncoder) -> dict[float, float]:
    """Return each category's index by value. Empty for a text column, where "007" is not "7"."""
    texts = encoder.categories
    if not all(re.fullmatch(NUMBER_PATTERN, text.lower()) for text in texts):
        return {}
    indices = {float(text): float(index) for index, text in enumerate(texts)}
    is_padded = any(re.fullmatch(r"0\d.*|.*\.\d+0", text) for text in texts)
    if len(indices) < len(texts) or (is_padded and encoder.fitted_on_typed_table):
        return {}
    # A database writes a float32 as 0.1, where the category is 0.10000000149011612.
    return {
        float(str(np.float32(value))): index
        for value, index in indices.items()
        if not value.is_integer() and float(np.float32(value)) == value
    } | indices


def _list_response_rules(encoder: OrdinalEncoder) -> list[TextRule]:
    """Mirror `encode_responses`."""
    scale, codes = encoder.scale, encoder.missing_codes
    missing_texts = {*map(normalize_response, format_codes(codes)), *(_MISSING_TEXTS - set(scale))}
    rules = [_make_rule("response", missing_texts, np.nan)]
    for score in sorted(set(scale.values())):
        rules.append(_make_rule("response", [key for key in scale if scale[key] == score], score))
    if encoder.skips_nonresponses:
        pattern = f"{NONRESPONSE_PATTERN.pattern}|{SYMBOL_PATTERN.pattern}"
        rules.append(_make_pattern_rule(pattern, np.nan))
    if any(map(NUMBERED_RESPONSE_PATTERN.fullmatch, scale)) and not any(map(str.isdigit, scale)):
        # ONNX cannot extract a group, so each point of the longest scale has its own pattern.
        for point in range(-10 if min(scale.values()) < 0 else 0, 11):
            pattern = NUMBERED_RESPONSE_PATTERN.pattern.replace(r"-?\d\d?", str(point))
            pattern = pattern.replace(r"[^\W\d]", r"[^\s!-@]")  # RE2's \W has non-ASCII letters.
            rules.append(_make_pattern_rule(pattern, np.nan if point in codes else point))
    return rules


def _make_rule(
    mode: Literal["exact", "casefolded", "response"], keys: Iterable[str], value: float
) -> TextRule:
    """List both Unicode forms of each key, since ONNX and some dialects cannot normalise text."""
    forms = {form for key in keys for form in (key, unicodedata.normalize("NFD", key))}
    return TextRule(mode, sorted(forms), float(value))


def _make_pattern_rule(pattern: str, value: float) -> TextRule:
    """Rewrite Python's `pattern` in the syntax that RE2, Java and POSIX engines share."""
    pattern = re.sub(r"\\u(\w{4})", lambda match: chr(int(match[1], 16)), pattern)
    return TextRule("pattern", [pattern.replace("(?:", "(")], float(value))


def _look_up(text: Node, rules: list[TextRule], default: Node) -> Node:
    return Node("Lookup", (text, default), 1, rules)


def _map_numbers(number: Node, values: dict[float, float], default: float) -> Node:
    """Return the item of `values` whose key is `number`, or `default`."""
    if not values:
        return to_node(default)
    matches = number.equals(np.array(list(values)))
    matched_value = matches.where(np.array(list(values.values())), -INVALID).reduce("ReduceMax")
    return (matched_value > -INVALID).where(matched_value, default)


def _mask_codes(encoder: Encoder, number: Node, values: Node) -> Node:
    """Return `values`, but missing where `number` is a missing code or in the missing range."""
    for code in get_numeric_codes(encoder.missing_codes):
        values = number.equals(code).where(np.nan, values)
    if encoder.missing_range:
        low, high = encoder.missing_range
        values = (to_node(low) <= number).where((number <= high).where(np.nan, values), values)
    return values
