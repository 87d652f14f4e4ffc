"""Ordinal encoding of text responses: "Agree", "5 - Very often", or the request's `levels`."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from methods.numerics.arrays import Matrix, Vector
from methods.preprocessing.cells import (
    Codes,
    UnusableColumnError,
    check_is_numeric,
    factorize_cells,
    factorize_text,
    format_codes,
)
from methods.preprocessing.placeholders import NONRESPONSE_PATTERN, SYMBOL_PATTERN
from methods.preprocessing.table import MISSING_TOKENS, Table, casefold_text
from schemas.errors import InvalidInputError, quote_names, quote_text

ResponseScale = dict[str, float]
"""The score of each response. The keys are normalised by `normalize_response`."""

# No response scale is longer than 0 to 10. The remainder allows for nonresponses and typos.
MAX_DISTINCT_RESPONSES = 30
# This many columns with the same responses are a block of items, and not a coincidence.
MIN_ITEMS = 3
# With this many rows, a response that never occurs in a block of items is not on its scale.
_MIN_ROWS_FOR_SHORTER_SCALE = 30

_STRENGTHS = {
    "": 3,
    **dict.fromkeys(["slightly", "a little", "mildly"], 1),
    **dict.fromkeys(["somewhat", "tend to", "partly", "partially", "rather"], 2),
    **dict.fromkeys(["moderately", "mostly"], 2.5),
    "strongly": 4,
    **dict.fromkeys(["very strongly", "completely", "totally", "fully", "definitely"], 5),
}
_AGREEMENT_PATTERN = re.compile(r"(?:i )?(.*?)[ _]?(dis)?agree\b ?(.*)")
_NEUTRAL_PATTERN = re.compile(
    r"neutral|undecided|uncertain|neither( (dis)?agree n?or (dis)?agree)?"
)
NUMBERED_RESPONSE_PATTERN = re.compile(
    r"\(?(-?\d\d?) ?[-–=.:)]? ?[-(]?([^\W\d].*)|([^\W\d].*) \(?(-?\d\d?)\)?"
)
_INTENSIFIER_PATTERN = re.compile(
    r"agree|\b(very|extremely|strongly|completely|not at all|always)\b"
)


def normalize_response(text: str) -> str:
    return " ".join(casefold_text(text).replace("\u2019", "'").split())


_MISSING_RESPONSES = frozenset(map(normalize_response, MISSING_TOKENS))


def find_responses(table: Table, index: int, codes: Codes) -> set[str]:
    """Return the column's distinct text responses; empty above `MAX_DISTINCT_RESPONSES`."""
    # The first rows are enough to detect free text.
    head = table.get_labels(index, 10 * MAX_DISTINCT_RESPONSES)
    text_mask = table.get_text_mask(index)
    if len(set(compress(head, text_mask))) > MAX_DISTINCT_RESPONSES:
        return set()
    texts, inverse = factorize_text(table, index)
    responses = list(compress(texts, np.bincount(inverse, text_mask)))
    if len(responses) > MAX_DISTINCT_RESPONSES:
        return set()
    missing_texts = set(map(normalize_response, format_codes(codes))) | _MISSING_RESPONSES
    return set(map(normalize_response, responses)) - missing_texts


def find_nonresponses(responses: set[str], scale: ResponseScale) -> list[str]:
    """Return the `responses` that are not on `scale` and that denote a nonresponse."""
    unscored = sorted(responses - scale.keys())
    return [text for text in unscored if _is_nonresponse(text) or re.match(r"-\d", text)]


def _is_nonresponse(response: str) -> bool:
    return bool(NONRESPONSE_PATTERN.fullmatch(response))


def build_scale(levels: Sequence[str]) -> ResponseScale:
    """Return a scale that scores `levels` as 1, 2, 3 and so on."""
    return {normalize_response(level): float(score) for score, level in enumerate(levels, 1)}


def _build_declared_scale(levels: list[str], codes: Codes) -> ResponseScale:
    """Return an ordered categorical's scale, without "Don't know", often its last level."""
    code_texts = format_codes(codes)
    levels = [level for level in levels if casefold_text(level) not in code_texts]
    return build_scale(
        [level for level in levels if not _is_nonresponse(normalize_response(level))]
    )


def _is_mostly_recognized(responses: Collection[str], recognized: Collection[str]) -> bool:
    """Return whether most `responses` are `recognized`. The others then raise on encoding."""
    substantive = [text for text in responses if text in recognized or not _is_nonresponse(text)]
    return 2 * sum(response in recognized for response in substantive) > len(substantive)


def infer_scales(
    table: Table,
    responses_by_column: Mapping[int, set[str]],
    codes: Mapping[int, Codes],
    levels: Sequence[str] | None,
) -> dict[int, ResponseScale]:
    """Return the scale of each ordinal column in `responses_by_column`.

    The request's `levels` take precedence, then the file's order, then the built-in scales.
    """
    scales = _infer_builtin_scales(table, responses_by_column)
    for index in responses_by_column:
        if (declared_levels := table.get_metadata(index).levels) is not None:
            scales[index] = _build_declared_scale(declared_levels, codes.get(index, []))
    if not levels:
        return scales
    scale = build_scale(levels)
    indices = [i for i, texts in responses_by_column.items() if _is_mostly_recognized(texts, scale)]
    if not indices:
        hint = format_levels_hint(table, responses_by_column)
        raise InvalidInputError(
            f"No feature has responses that match 'levels' {quote_names(levels)}. "
            + (hint or "Write the levels as they appear in the table.")
        )
    return scales | dict.fromkeys(indices, scale)


def _infer_builtin_scales(
    table: Table, columns: Mapping[int, set[str]]
) -> dict[int, ResponseScale]:
    substantive = {
        index: {response for response in responses if not _is_nonresponse(response)}
        for index, responses in columns.items()
    }
    return _infer_agreement_scales(table, substantive) | _infer_numbered_scales(table, substantive)


def _infer_agreement_scales(
    table: Table, columns: Mapping[int, set[str]]
) -> dict[int, ResponseScale]:
    """Infer Likert scales. Columns share one, so a response absent from an item keeps its score."""
    agreements = {text: _parse_agreement(text) for texts in columns.values() for text in texts}
    recognized = {text: value for text, value in agreements.items() if value is not None}
    blocks = defaultdict(list)
    for index, responses in columns.items():
        if _is_mostly_recognized(responses, recognized):
            strengths = frozenset(abs(recognized[text]) for text in responses if text in recognized)
            blocks[strengths].append(index)
    all_strengths = frozenset[float]().union(*blocks)
    if len(set(recognized.values())) < 2:  # "I agree" alone is a consent field.
        return {}
    # New rows may have the opposite of any training response.
    opposites = {_negate_response(text): -value for text, value in recognized.items() if value}
    mirrored = recognized | opposites
    scales: dict[int, ResponseScale] = {}
    for strengths, indices in blocks.items():
        # Several items that all lack the same intermediate responses have a shorter scale.
        has_shorter_scale = (
            len(indices) >= MIN_ITEMS
            and max(strengths) == max(all_strengths)
            and table.n_rows >= _MIN_ROWS_FOR_SHORTER_SCALE
        )
        has_numerals = bool((table.numbers[:, indices] == 2).any())
        steps = strengths if has_numerals or has_shorter_scale else all_strengths
        ranks = sorted({sign * step for step in steps for sign in (-1, 1)})
        points = list(range(1, len(ranks) + 1))
        if has_numerals and len(ranks) <= 3:
            points = _find_unused_scores(table.numbers[:, indices])[: len(ranks)]
        scores = dict(zip(ranks, map(float, points), strict=True))
        scale = {text: scores[value] for text, value in mirrored.items() if value in scores}
        scales |= dict.fromkeys(indices, scale)
    return scales


def _find_unused_scores(numbers: Matrix) -> list[int]:
    """Return the scores for the text anchors of a scale such as "Disagree, 2, 3, 4, Agree"."""
    used = [point for point in range(1, 11) if (numbers == point).any()]
    return [point for point in range(used[0] - 1, 14) if point not in used]


def find_response_block(
    responses_by_column: Mapping[int, set[str]],
) -> tuple[frozenset[str], list[int]]:
    """Return the responses that most columns share, and those columns. Empty below `MIN_ITEMS`."""
    blocks = dict.fromkeys(
        frozenset(texts) for texts in responses_by_column.values() if 1 < len(texts) <= 11
    )
    indices_by_block = {
        responses: [i for i, texts in responses_by_column.items() if texts and texts <= responses]
        for responses in blocks
    }
    responses = max(blocks, key=lambda block: len(indices_by_block[block]), default=frozenset())
    indices = indices_by_block.get(responses, [])
    return (responses, indices) if len(indices) >= MIN_ITEMS else (frozenset(), [])


def format_levels_hint(table: Table, responses_by_column: Mapping[int, set[str]]) -> str:
    """Return a hint to set `levels` for the largest block of columns with the same responses."""
    responses, indices = find_response_block(responses_by_column)
    if not indices:
        return ""
    names = quote_names([table.names_or_positions[index] for index in indices], max_count=3)
    # No literal `levels` value is suggested: it would score the responses in alphabetical order.
    return (
        f"{names} have the same responses, {quote_names(sorted(responses), max_count=11)}. "
        "To score them as 1, 2, 3 and so on, list them in order: levels=lowest,middle,highest. "
    )


def _parse_agreement(response: str) -> float | None:
    """Return the strength of agreement: negative for disagreement, and None for other text."""
    if _NEUTRAL_PATTERN.fullmatch(response):
        return 0
    match = _AGREEMENT_PATTERN.fullmatch(response)
    if match and (intensifier := match[1] + match[3]) in _STRENGTHS:
        return -_STRENGTHS[intensifier] if match[2] else _STRENGTHS[intensifier]
    return None


def _negate_response(response: str) -> str:
    return re.sub("(dis)?agree", lambda match: "agree" if match[1] else "disagree", response)


def _infer_numbered_scales(
    table: Table, columns: Mapping[int, set[str]]
) -> dict[int, ResponseScale]:
    """Infer scales from numbered responses, such as "5 - Very often".

    "2 - Married" is numbered too, so a scale needs an intensifier or several columns.
    """
    numbered = {}
    for index, responses in columns.items():
        parts = {text: parsed for text in responses if (parsed := _parse_numbered_response(text))}
        labels = {label for _, label in parts.values()}
        n_numbers = np.count_nonzero(~np.isnan(table.numbers[:, index]))
        # "3 rooms" and "4 rooms" have the same label, so they are quantities.
        if (
            _is_mostly_recognized(responses, parts)
            and len(labels) == len(parts)
            and (n_numbers or len(parts) > 1)
        ):
            numbered[index] = _drop_negative_codes(
                {response: number for response, (number, _) in parts.items()}
            )
    return {
        index: scale
        for index, scale in numbered.items()
        if any(map(_INTENSIFIER_PATTERN.search, scale))
        or sum(len(scale.keys() & other.keys()) > 1 for other in numbered.values()) >= MIN_ITEMS
    }


def _drop_negative_codes(scale: ResponseScale) -> ResponseScale:
    """Drop negative codes such as "-5. Interview breakoff", but not "-2 Disagree"."""
    negative_responses = [response for response, number in scale.items() if number < 0]
    if 0 in scale.values() or any(map(_INTENSIFIER_PATTERN.search, negative_responses)):
        return scale
    return {text: number for text, number in scale.items() if text not in negative_responses}


def _parse_numbered_response(response: str) -> tuple[float, str] | None:
    match = NUMBERED_RESPONSE_PATTERN.fullmatch(response)
    return match and (float(match[1] or match[4]), match[2] or match[3])


def encode_responses(
    table: Table, index: int, scale: ResponseScale, codes: Codes, skips_nonresponses: bool
) -> Vector:
    """Return the column's scores, of shape (n_rows,).

    A number or a numbered response is scored as that number, unless some levels are numerals.
    """
    if not table.has_text(index):
        check_is_numeric(table, index, codes)
    cells, inverse = factorize_cells(table.get_labels(index))
    scores = np.empty(len(cells))
    scores[inverse] = table.numbers[:, index]
    code_texts = set(map(normalize_response, format_codes(codes)))
    accepts_numbers = not any(map(str.isdigit, scale))
    for i, cell in enumerate(cells):
        response = "" if cell is None else normalize_response(str(cell))
        if response in code_texts or (response in MISSING_TOKENS and response not in scale):
            scores[i] = np.nan
        elif response in scale:
            scores[i] = scale[response]
        elif skips_nonresponses and (
            _is_nonresponse(response) or SYMBOL_PATTERN.fullmatch(response)
        ):
            scores[i] = np.nan
        elif accepts_numbers and (parts := _parse_numbered_response(response)):
            scores[i] = np.nan if parts[0] in codes else parts[0]
        elif not (accepts_numbers and abs(scores[i]) < 1e9):
            raise UnusableColumnError(
                "Row {row}, column {column}: {code} is not one of the responses {responses}.",
                row=np.argmax(inverse == i),
                column=table.names_or_positions[index],
                remedy="Correct it.",
                code=quote_text(cell),
                responses=quote_names(sorted(scale, key=scale.__getitem__)),
            )
    return scores[inverse]
