"""Encodes free text as a vector: TF-IDF of character n-grams, reduced by a truncated SVD.

The reduction is part of the encoder so that each text is normalised on its own, whatever the other
features are. `benchmarks/text.py` measures the effect of the constants.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.preprocessing.cells import Codes, UnusableColumnError
from methods.preprocessing.encoders import VectorEncoder
from methods.preprocessing.table import Table
from methods.preprocessing.words import list_ngrams, read_texts, split_words
from schemas.base import Notice
from schemas.errors import quote_column

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

NGRAM_LENGTH = 4
"""Unlike words, 4-grams match inflections, compounds and typos, without language resources."""
MAX_TERMS, MAX_COMPONENTS = 20_000, 100
"""They limit the stored projection to 8 MB."""
MIN_COMPONENTS, TEXTS_PER_COMPONENT = 10, 4
"""More components overfit the training texts, so that new texts on the same topics are outliers.
With fewer, drift misses a new topic.
"""
TAPER_RANK = 40
"""Later components are attenuated. They separate many small topics, but are noise for a few."""
MAX_FIT_CHARACTERS = 4_000_000
"""The vocabulary and the projection are fitted on a random sample of texts of this total length."""
MIN_TEXTS_TO_PRUNE = 100
"""With fewer texts, terms that occur in only one are kept: many texts have no others."""
_MIN_NORM, _CHUNK_ROWS = 1e-3, 2000


@dataclass(frozen=True, eq=False)
class TextEncoder(VectorEncoder):
    """Encodes a text as a vector of unit norm, or as NaN if it has no term of the vocabulary.

    Attributes
    ----------
    terms : list of str
        The vocabulary.
    idf : ndarray of shape (n_terms,)
        The inverse document frequencies.
    projection : ndarray of shape (n_terms, length)
        The right singular vectors of the TF-IDF matrix, attenuated by rank.
    center : ndarray of shape (length,)
        The mean of the projected training texts.
    """

    kind = "text"
    accepts_text = True

    terms: list[str]
    idf: Vector
    projection: Matrix
    center: Vector

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, TextEncoder)
            and (self.terms, self.missing_codes) == (other.terms, other.missing_codes)
            and np.array_equal(self.projection, other.projection)
        )

    @classmethod
    def fit(cls, table: Table, column_index: int, codes: Codes) -> Self:
        from sklearn.utils.extmath import randomized_svd

        texts = _sample_texts(read_texts(table, column_index, codes))
        min_df = 2 if len(texts) >= MIN_TEXTS_TO_PRUNE else 1
        vectorizer = _build_vectorizer(min_df=min_df, max_features=MAX_TERMS)
        try:
            X = vectorizer.fit_transform(texts)
        except ValueError:  # The vocabulary is empty.
            raise UnusableColumnError(
                "Column {column} has no word that several rows share.",
                column=table.names_or_positions[column_index],
                remedy="Remove it from 'text'.",
            ) from None
        max_rank = max(len(texts) // TEXTS_PER_COMPONENT, MIN_COMPONENTS)
        _, singular_values, axes = randomized_svd(
            X, min(MAX_COMPONENTS, max_rank, *X.shape), n_iter=4, random_state=0
        )
        axes = axes[singular_values > _MIN_NORM * singular_values[0]]
        taper = 1 / np.hypot(1, np.arange(len(axes)) / TAPER_RANK)
        projection = np.ascontiguousarray(axes.T * taper, np.float32)
        center = np.asarray(X.mean(axis=0)).ravel() @ projection
        terms = vectorizer.get_feature_names_out().tolist()
        return cls(len(axes), terms, vectorizer.idf_, projection, center)

    def encode(self, table: Table, column_index: int, codes: Codes, out: Matrix) -> Notice | None:
        texts = read_texts(table, column_index, codes)
        for rows in iter_chunks(len(texts), 1, _CHUNK_ROWS):
            X = self._vectorizer.transform(texts[rows])
            vectors = (X @ self.projection).astype(float) - self.center
            norms = np.maximum(np.linalg.norm(vectors, axis=1), _MIN_NORM)
            out[rows] = vectors / np.where(np.diff(X.indptr), norms, np.nan)[:, None]
        unknown_count = np.count_nonzero(np.isnan(out[:, 0])) - texts.count("")
        if not unknown_count:
            return None
        message = (
            f"In {unknown_count:,} of {len(texts):,} rows, column "
            f"{quote_column(table.names_or_positions[column_index])} has a text with no term of "
            "the model's vocabulary. It is treated as a missing value."
        )
        return Notice(code="unknown_text", message=message)

    @cached_property
    def _vectorizer(self) -> "TfidfVectorizer":
        vectorizer = _build_vectorizer(vocabulary=self.terms)
        vectorizer.idf_ = self.idf
        return vectorizer


def _build_vectorizer(**parameters: Any) -> "TfidfVectorizer":
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer=list_terms, sublinear_tf=True, dtype=np.float32, **parameters)


def list_terms(text: str) -> list[str]:
    """Return the n-grams of each word, padded with spaces. Stored vocabularies depend on this."""
    return [term for word in split_words(text) for term in list_ngrams(f" {word} ", NGRAM_LENGTH)]


def _sample_texts(texts: list[str]) -> list[str]:
    """Return the non-empty `texts`, or a random sample of about `MAX_FIT_CHARACTERS`."""
    texts = list(filter(None, texts))
    order = np.random.default_rng(0).permutation(len(texts))
    total_lengths = np.cumsum([len(texts[index]) for index in order])
    count = max(np.count_nonzero(total_lengths <= MAX_FIT_CHARACTERS), 10 * MAX_COMPONENTS)
    return [texts[index] for index in np.sort(order[:count])]
