"""Sparse count matrices with known topics, and their file formats."""

import io

import numpy as np
from scipy import sparse


def make_counts(n_rows, n_columns, n_topics=4, n_words=30, seed=0):
    """Return documents and their topics. Half of the words follow Zipf's law in a topic's order."""
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(n_columns), (n_topics, 1)), axis=1)
    rng, frequencies = np.random.default_rng([1, seed]), 1 / np.arange(1, n_columns + 1)
    topics = rng.integers(n_topics, size=n_rows)
    ranks = rng.choice(n_columns, (n_rows, n_words), p=frequencies / frequencies.sum())
    words = np.where(rng.random(ranks.shape) < 0.5, orders[topics[:, None], ranks], ranks)
    coordinates = np.arange(n_rows).repeat(n_words), words.ravel()
    return sparse.csr_array((np.ones(words.size), coordinates), (n_rows, n_columns)), topics


def encode_npz(matrix, compressed=False):
    sparse.save_npz(buffer := io.BytesIO(), matrix, compressed)
    return buffer.getvalue()


def to_csr_members(matrix):
    arrays = {name: getattr(matrix, name).tolist() for name in ("indptr", "indices", "data")}
    return {"shape": list(matrix.shape), **arrays}
