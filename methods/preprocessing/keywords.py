"""Summarises groups of texts by their distinctive words and their most typical members."""

from typing import NamedTuple

import numpy as np

from methods.numerics.arrays import Integers, Vector, sample_row_indices
from methods.preprocessing.words import split_words
from schemas.text import sanitize_text

MAX_KEYWORDS, MAX_EXAMPLES, MAX_EXAMPLE_LENGTH = 10, 3, 300
MAX_TEXTS_PER_GROUP = 2000
"""A larger group is sampled. The standard error of a word's frequency is then about 0.01."""
MAX_WORD_LENGTH = 40
"""Longer tokens are hashes or encoded data."""
# An English function word is a keyword only if it defines the group, as "top" does in "top up".
_MIN_STOP_WORD_FREQUENCY, _MIN_STOP_WORD_RATIO = 0.5, 8


class Topic(NamedTuple):
    keywords: list[str]
    examples: list[str]


def describe_topics(
    texts: list[str], labels: Integers, n_groups: int, weights: Vector | None = None
) -> list[Topic]:
    """Return the topic of each group. Rows labelled -1 count only as other texts.

    If a fraction p of a group's texts contains a word, and q of the others, the word's score is
    p log(p / q). Examples are the texts with the highest cosine similarity to those scores.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

    rows, weights = _sample_groups(texts, labels, weights)
    vectorizer = CountVectorizer(analyzer=_list_candidate_words, binary=True)
    try:
        X = vectorizer.fit_transform([texts[row] for row in rows])
    except ValueError:  # No text has a word.
        return [Topic([], []) for _ in range(n_groups)]
    words = vectorizer.get_feature_names_out()
    is_stop_word = np.array([word.partition("'")[0] in ENGLISH_STOP_WORDS for word in words])
    is_stop_word |= np.array([word.endswith("n't") for word in words])
    total_counts, lengths = weights @ X, np.maximum(np.diff(X.indptr), 1)
    topics = []
    for group in range(n_groups):
        if not (members := np.flatnonzero(labels[rows] == group)).size:
            topics.append(Topic([], []))
            continue
        X_group, size = X[members], weights[members].sum()
        columns, text_counts = np.unique(X_group.indices, return_counts=True)
        counts = (weights[members] @ X_group)[columns]
        other_size = weights.sum() - size if len(members) < len(rows) else size
        frequencies = counts / size
        ratios = frequencies * (other_size + 1) / (total_counts[columns] - counts + 0.5)
        scores = frequencies * np.log(np.maximum(ratios, 1))
        is_defining = (frequencies >= _MIN_STOP_WORD_FREQUENCY) & (ratios >= _MIN_STOP_WORD_RATIO)
        scores *= ~is_stop_word[columns] | is_defining
        scores *= text_counts >= min(2, text_counts[scores > 0].max(initial=0))
        best = [
            index for index in np.argsort(-scores, kind="stable")[:MAX_KEYWORDS] if scores[index]
        ]
        similarities = X_group[:, columns] @ scores / np.sqrt(lengths[members])
        ranked_rows = rows[members[np.argsort(-similarities, kind="stable")]]
        distinct_texts = list(dict.fromkeys(texts[row] for row in ranked_rows))
        examples = list(map(_format_example, distinct_texts[:MAX_EXAMPLES]))
        topics.append(Topic(words[columns[best]].tolist(), examples))
    return topics


def _sample_groups(
    texts: list[str], labels: Integers, weights: Vector | None
) -> tuple[Integers, Vector]:
    """Return a stratified sample of the rows that have a text, and weights with a mean of 1."""
    has_text = np.array(list(map(bool, texts)), bool)
    sample_weights = np.zeros(len(texts))
    for label in np.unique(labels[has_text]):
        members = np.flatnonzero(has_text & (labels == label))
        sampled = members[sample_row_indices(len(members), MAX_TEXTS_PER_GROUP)]
        sample_weights[sampled] = len(members) / len(sampled)
    if weights is not None:
        sample_weights *= weights
    rows = np.flatnonzero(sample_weights)
    return rows, sample_weights[rows] * len(rows) / (sample_weights.sum() or 1)


def _list_candidate_words(text: str) -> list[str]:
    return [word for word in split_words(text) if len(word) <= MAX_WORD_LENGTH]


def _format_example(text: str) -> str:
    text = " ".join(sanitize_text(text).split())
    return text if len(text) <= MAX_EXAMPLE_LENGTH else f"{text[: MAX_EXAMPLE_LENGTH - 1]}…"
