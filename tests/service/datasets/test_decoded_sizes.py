"""Sources whose decoded size is many times their encoded size."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from schemas.tables import TableOptions
from service.codecs.tables.arrow_lists import SPARK_VECTOR_TYPE
from service.datasets import catalog, parquet, sizes
from service.datasets.source import FileSource
from service.operations.runtime import Runtime
from service.settings import Settings

N_ROWS, ROW_BYTES, BLOCK_BYTES = 4000, 1000, 200_000
TEXTS = pa.array(["a" * ROW_BYTES, "b" * ROW_BYTES] * (N_ROWS // 2))
SPARSE_VECTOR = {"type": 0, "size": ROW_BYTES // 8, "indices": [3], "values": [1.0]}
DELTA_ENCODING = {"use_dictionary": False, "column_encoding": {"cells": "DELTA_BYTE_ARRAY"}}
COLUMNS = {
    "text": (TEXTS, {}),
    "categorical": (TEXTS.dictionary_encode(), {}),
    "prefix_encoded": (pa.array(["a" * ROW_BYTES] * N_ROWS), DELTA_ENCODING),
    "list": (pa.array([[0.0] * (ROW_BYTES // 8)] * N_ROWS, pa.list_(pa.float32())), {}),
    "spark_vector": (pa.array([SPARSE_VECTOR] * N_ROWS, SPARK_VECTOR_TYPE), {}),
}


def write_source(directory, kind):
    cells, options = COLUMNS[kind]
    frame = pa.table({"row": np.arange(N_ROWS), "cells": cells})
    pq.write_table(frame, directory / "a.parquet", **options)
    return FileSource.open(str(directory))


@pytest.fixture
def small_catalog(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_IN_MEMORY_BYTES", N_ROWS * ROW_BYTES // 2)
    return Runtime.open(
        Settings(store=str(tmp_path / ".store"), data_roots=[str(tmp_path)])
    ).catalog


@pytest.mark.parametrize("kind", COLUMNS)
def test_blocks_are_bounded_by_decoded_size(tmp_path, monkeypatch, small_catalog, kind):
    monkeypatch.setattr(parquet, "BLOCK_BYTES", BLOCK_BYTES)
    source = write_source(tmp_path, kind)
    assert source.n_bytes < BLOCK_BYTES
    blocks = list(source.map(lambda block: block.numbers[:, 0]))
    assert max(map(len, blocks)) * ROW_BYTES < 1.3 * BLOCK_BYTES
    assert np.concatenate(blocks).tolist() == [*range(N_ROWS)]
    assert list(source.map(lambda block: block.n_rows, ["row"])) == [N_ROWS]
    assert not small_catalog.is_small(source)
    monkeypatch.setattr(catalog, "MAX_IN_MEMORY_BYTES", 2 * N_ROWS * ROW_BYTES)
    assert small_catalog.is_small(source)


def test_gzipped_csv_is_read_in_blocks_if_it_expands(tmp_path, small_catalog):
    text = "row,cells\n" + "".join(f"{row},{'a' * ROW_BYTES}\n" for row in range(N_ROWS))
    (tmp_path / "A.CSV.GZ").write_bytes(gzip.compress(text.encode()))
    dataset = small_catalog.register(str(tmp_path / "A.CSV.GZ"), catalog.DatasetOptions())
    source = small_catalog.open(dataset.id, TableOptions())
    assert source.n_rows == N_ROWS
    assert not small_catalog.is_small(source)


def test_sample_of_long_texts_is_smaller_and_uniform(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BLOCK_BYTES", BLOCK_BYTES)
    monkeypatch.setattr(sizes, "MAX_SAMPLE_TEXT_BYTES", 600 * ROW_BYTES)
    source = write_source(tmp_path, "text")
    samples = [source.sample(3000, seed).numbers[:, 0].astype(int) for seed in range(5)]
    assert all(400 < len(rows) <= 600 for rows in samples)
    rows = np.concatenate(samples)
    assert np.bincount(rows // 1000) / len(rows) == pytest.approx(0.25, abs=0.03)
    assert source.sample(3000, 0, ["row"]).n_rows == 3000


def test_row_groups_have_their_own_int8_dictionaries(tmp_path):
    arrow_type = pa.dictionary(pa.int8(), pa.string())
    labels = [f"label {index}" for index in range(400)]
    with pq.ParquetWriter(tmp_path / "a.parquet", pa.schema({"label": arrow_type})) as writer:
        for start in range(0, 400, 100):
            cells = pa.array(labels[start : start + 100]).dictionary_encode().cast(arrow_type)
            writer.write_table(pa.table({"label": cells}))
    source = FileSource.open(str(tmp_path))
    assert source.read_table().get_labels(0) == labels
    assert source.sample(400, 0).get_labels(0) == labels
