"""Patterns of the text that stands for a missing value. They match case-folded text in full."""

import re

from methods.preprocessing.table import MISSING_TOKENS, casefold_text

NONRESPONSE_PATTERN = re.compile(
    r"(?:[-\d(]+\W+|\.[a-z]: )?(i )?(do(n'?t| not) know|dk|not sure|unsure|refused?|missing"
    r"|no (answer|opinion|response)|(not |in)applicable|does not apply|skipped( on web)?"
    r"|can('|no)?t (say|choose)|prefer not to (say|answer))(/.*)?"
)
SYMBOL_PATTERN = re.compile(r"[-\u2010-\u2015\u2212_.?]+|#\S+[!?]|#[^\d\s]*|err:\d{3}")
"""Dashes, and spreadsheet errors in any locale, such as #DIV/0!, #WERT!, #NV and Err:502."""
PLACEHOLDER_PATTERN = re.compile(
    rf"{SYMBOL_PATTERN.pattern}|{NONRESPONSE_PATTERN.pattern}|n[./]? ?[adr]\.?|k\. ?a\.|\\n"
    r"|none|null|nan|unknown|undefined|unavailable|empty|blank|\(blank\)|no (data|value)"
    r"|not (available|determined|known|measured|recorded|reported|specified|stated)"
)
"""Missing in a numeric column. In a text column, "None" or "-" may be a category."""


def is_placeholder(text: str) -> bool:
    """Return whether `text` denotes a missing value in a numeric column."""
    folded = casefold_text(text).replace("\u2019", "'")
    return folded in MISSING_TOKENS or bool(PLACEHOLDER_PATTERN.fullmatch(folded))
