"""Reads a column of free text, and splits a text into words in any script."""

import re
import unicodedata
from functools import cache

from methods.preprocessing.cells import Codes, factorize_text, format_codes
from methods.preprocessing.table import MISSING_TOKENS, Table, casefold_text
from schemas.errors import CellError

# Scripts without word separators: kana and Han; and Thai, Lao, Myanmar and Khmer.
_IDEOGRAPHIC = "\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_UNSPACED_ALPHABETIC = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
# Heuristics for `is_free_text`. Lower values would match personal names and long category labels.
_MIN_PHRASE_WORDS, _MIN_DISTINCT_PHRASES = 3, 10
_MIN_SENTENCE_WORDS, _MIN_DISTINCT_SENTENCES = 6, 30
_MAX_INSPECTED_ROWS, _MAX_INSPECTED_TEXTS = 2000, 100


def read_texts(table: Table, index: int, codes: Codes = ()) -> list[str]:
    """Return the text of each row. A missing value, or one of `codes`, is the empty string."""
    metadata = table.get_metadata(index)
    if metadata.declared_role == "nested" or metadata.vectors is not None:
        raise CellError(
            "Column {column} should contain text, and contains lists or objects.",
            column=table.names_or_positions[index],
        )
    cells, inverse = factorize_text(table, index)
    missing_texts = format_codes([*codes, *MISSING_TOKENS])
    cells = ["" if casefold_text(cell) in missing_texts else cell for cell in cells]
    return [cells[position] for position in inverse.tolist()]


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`.

    In a script without word separators, overlapping character n-grams of the length of a typical
    word take their place.
    """
    words = []
    for ideographic, unspaced, word in _compile_word_pattern().findall(casefold_text(text)):
        if word:
            words.append(word.replace("\u2019", "'"))
        else:
            words += list_ngrams(ideographic or unspaced, 2 if ideographic else 4)
    return words


def list_ngrams(text: str, length: int) -> list[str]:
    """Return the substrings of `length` characters, or `[text]` if it is shorter."""
    return [text[start : start + length] for start in range(max(len(text) - length, 0) + 1)]


def compute_mean_word_count(texts: list[str]) -> float:
    """Return the mean number of words per text, excluding numbers."""
    return sum(not word[0].isdigit() for text in texts for word in split_words(text)) / len(texts)


def is_free_text(table: Table, index: int) -> bool:
    """Return whether the column has phrases that mostly differ, or many distinct sentences."""
    if not table.has_text(index) or table.metadata[index].vectors is not None:
        return False
    texts = [str(cell) for cell in table.get_labels(index, _MAX_INSPECTED_ROWS) if cell]
    distinct = list(dict.fromkeys(texts))
    if len(distinct) < _MIN_DISTINCT_PHRASES:
        return False
    mean_words = compute_mean_word_count(distinct[:_MAX_INSPECTED_TEXTS])
    if 2 * len(distinct) > len(texts):
        return mean_words >= _MIN_PHRASE_WORDS
    return mean_words >= _MIN_SENTENCE_WORDS and len(distinct) > _MIN_DISTINCT_SENTENCES


@cache
def _compile_word_pattern() -> re.Pattern[str]:
    r"""`\w` excludes combining marks, such as the vowel signs of Devanagari, so they are added."""
    characters = map(chr, range(0x300, 0x3000))
    marks = "".join(mark for mark in characters if unicodedata.category(mark)[0] == "M")
    letter = rf"[^\W{_IDEOGRAPHIC}{_UNSPACED_ALPHABETIC}]"
    word = rf"{letter}+(?:[{marks}]+{letter}*|['\u2019]{letter}+)*"
    return re.compile(rf"([{_IDEOGRAPHIC}]+)|([{_UNSPACED_ALPHABETIC}]+)|({word})")
