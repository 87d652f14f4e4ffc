"""Decides from the value labels of an SPSS or Stata file which variables are nominal."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from methods.preprocessing.ordinal_encoding import MIN_ITEMS, normalize_response
from methods.preprocessing.placeholders import NONRESPONSE_PATTERN
from methods.preprocessing.table import Table

# With more unlabelled cells, the labels mark only the ends of a scale, or special values.
MIN_LABELLED_FRACTION = 0.9
_CODE_PREFIX_PATTERN = re.compile(r"^[(\[]?-?\d+ ?[-=.:)\]]? (?=[^\W\d])")
# A digit, as in "18 to 24", or a word of degree.
_DEGREE_PATTERN = re.compile(
    r"\d|agree|satisf|likely|important|\b(very|extremely|strongly|somewhat|fairly|quite|slightly"
    r"|little|lot|much|not at all|never|rarely|seldom|sometimes|often|always|daily|weekly|monthly"
    r"|poor|bad|fair|good|excellent|low|medium|middle|high|mild|moderate|severe|less|more)\b"
)


def mark_nominal_columns(
    table: Table, value_labels: Mapping[int, Mapping[Any, str]], measures: Mapping[int, str]
) -> None:
    """Set `is_nominal` for the fully labelled numeric columns that show no sign of an order.

    `value_labels` and `measures` are by column index. Only the measure "ordinal" is evidence:
    SPSS assigns "nominal" and "scale" by default. Labels that `MIN_ITEMS` columns share are a
    response scale, in any language.
    """
    responses = {index: _find_substantive_labels(labels) for index, labels in value_labels.items()}
    column_counts = Counter(responses.values())
    for index, texts in responses.items():
        is_ordinal = (
            measures.get(index) == "ordinal"
            or column_counts[texts] >= MIN_ITEMS
            or sum(bool(_DEGREE_PATTERN.search(text)) for text in texts) > 1
        )
        if is_ordinal or len(texts) < 2 or table.has_text(index):
            continue
        values = table.numbers[:, index]
        values = values[~np.isnan(values)]
        codes = [code for code in value_labels[index] if not isinstance(code, str)]
        if values.size and np.isin(values, codes).mean() >= MIN_LABELLED_FRACTION:
            table.update_metadata(index, is_nominal=True)


def _find_substantive_labels(labels: Mapping[Any, str]) -> frozenset[str]:
    """Return the normalised labels without their code prefixes, except for nonresponses."""
    texts = (_CODE_PREFIX_PATTERN.sub("", normalize_response(text)) for text in labels.values())
    return frozenset(text for text in texts if not NONRESPONSE_PATTERN.fullmatch(text))
