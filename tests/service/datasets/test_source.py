"""Files as a source of blocks, without a server."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from methods.preprocessing.cells import extract_numeric_matrix
from schemas.errors import InvalidInputError
from service.datasets import parquet, source
from service.datasets.source import FileSource

N_ROWS = 6000


@pytest.fixture
def lake(tmp_path, monkeypatch):
    """Blocks of about 200 rows, from small, medium and oversized row groups."""
    monkeypatch.setattr(parquet, "BLOCK_BYTES", 200 * 24)
    rows = np.arange(N_ROWS)
    frame = pa.table({"row": rows, "x": np.where(rows == 5500, np.inf, 1.0), "y": rows / 2})
    for index, group_size in enumerate([10, 150, 2000]):
        part = frame.slice(2000 * index, 2000)
        pq.write_table(part, tmp_path / f"part-{index}.parquet", row_group_size=group_size)
    (tmp_path / "_SUCCESS").touch()
    return FileSource.open(str(tmp_path))


def test_blocks_are_small_and_cover_all_rows_in_order(lake):
    fractions = []
    blocks = list(lake.map(lambda block: block, ["y", "row"], fractions.append))
    assert all(block.names == ["y", "row"] and block.n_rows < 300 for block in blocks)
    assert np.concatenate([block.numbers[:, 1] for block in blocks]).tolist() == [*range(N_ROWS)]
    for block in blocks:
        assert block.start == block.numbers[0, 1]
        assert block.file == f"part-{block.start // 2000}.parquet"
        assert block.first_row == block.start % 2000
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_error_reports_the_file_and_row(lake):
    with pytest.raises(
        InvalidInputError, match=r"In 'part-2.parquet': Row 1,501, column 'x' is infinite"
    ):
        list(lake.map(lambda block: extract_numeric_matrix(block, [0]), ["x"]))


@pytest.mark.parametrize("max_bytes", [2**35, 8 * N_ROWS])
def test_sample_is_uniform_over_rows(lake, monkeypatch, max_bytes):
    monkeypatch.setattr(source, "MAX_SAMPLED_BYTES", max_bytes)
    samples = [lake.sample(300, seed, ["row"]).numbers[:, 0] for seed in range(30)]
    assert all(len(rows) == 300 and (np.diff(rows) > 0).all() for rows in samples)
    fractions = np.bincount(np.concatenate(samples).astype(int) // 2000) / 9000
    assert fractions == pytest.approx(1 / 3, abs=0.03)


def test_oversized_sample_returns_all_rows(lake):
    assert lake.sample(10**6, 0).numbers[:, 0].tolist() == [*range(N_ROWS)]
