"""Row sources: rows that need not fit in memory, read by sampling and by passes over blocks."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from methods.framework.training_data import sum_results
from methods.numerics.arrays import iter_chunks, sample_row_indices
from methods.numerics.compiled import map_in_threads
from methods.preprocessing.table import Table
from schemas.errors import locate_errors

BlockResultT = TypeVar("BlockResultT")
HEAD_ROWS = 1_000
N_IN_MEMORY_PARTITIONS = 4


@dataclass
class Block(Table):
    """Consecutive rows of one file."""

    file: str = ""
    first_row: int = 0
    """The index of the block's first row in its file."""
    start: int = 0
    """The index of the block's first row in the source."""


class RowSource(Protocol):
    """Rows in one or more blocks. `columns` selects the columns to read, by default all."""

    @property
    def n_rows(self) -> int: ...

    @property
    def names(self) -> list[str]: ...

    @property
    def repeated_names(self) -> Collection[str]: ...

    def head(self, columns: Sequence[str] | None = None) -> Table:
        """Return at most `HEAD_ROWS` of the first rows."""

    def sample(self, n: int, seed: int, columns: Sequence[str] | None = None) -> Table:
        """Return a uniform random sample of `min(n, n_rows)` rows, in the source's order."""

    def map(
        self,
        function: Callable[[Block], BlockResultT],
        columns: Sequence[str] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Iterator[BlockResultT]:
        """Yield `function(block)` for each block, in order.

        `function` may run on another machine and more than once, so it must be picklable and
        have no side effects. Its `LatentiaError` is raised again with the file name and the row
        index in that file. `progress` receives the completed fraction of the rows.

        Block boundaries depend only on the files, so every machine sums in the same order.
        """

    def sample_and_aggregate(
        self,
        n: int,
        seed: int,
        columns: Sequence[str],
        function: Callable[[Block], BlockResultT],
        progress: Callable[[float], None],
    ) -> tuple[Table, BlockResultT]:
        """Return `sample` and the `sum_results` of `map`, from a single pass."""


class InMemorySource:
    """A table as a `RowSource` of one block. `columns` is ignored, since nothing is read."""

    def __init__(self, table: Table) -> None:
        self.table, self.n_rows, self.names = table, table.n_rows, table.names_or_positions
        self.repeated_names = table.repeated_names

    def head(self, columns: object = None) -> Table:
        return self.table.select_rows(slice(HEAD_ROWS))

    def sample(self, n: int, seed: int, columns: object = None) -> Table:
        return self.table.select_rows(sample_row_indices(self.n_rows, n, seed))

    def map(
        self,
        function: Callable[[Any], BlockResultT],
        columns: object = None,
        progress: object = None,
    ) -> Iterator[BlockResultT]:
        """Yield one result, summed over partitions of the table that run in threads."""
        partition_rows = -(-self.n_rows // N_IN_MEMORY_PARTITIONS)
        yield sum_over_chunks(function, partition_rows, self.table, map_in_threads)

    def sample_and_aggregate(
        self,
        n: int,
        seed: int,
        columns: object,
        function: Callable[[Any], BlockResultT],
        progress: Callable[[float], None],
    ) -> tuple[Table, BlockResultT]:
        [total] = self.map(function)
        progress(1.0)
        return self.sample(n, seed), total


def to_source(rows: Table | RowSource) -> RowSource:
    return InMemorySource(rows) if isinstance(rows, Table) else rows


def sum_over_chunks(
    function: Callable[[Table], BlockResultT],
    chunk_rows: int,
    table: Table,
    mapper: Callable[..., Any] = map,
) -> BlockResultT:
    """Sum `function` over chunks of `chunk_rows` rows. Errors have row indices of `table`."""
    table = table.cache_cells()

    def process_chunk(chunk: slice) -> BlockResultT:
        with locate_errors(row_offset=chunk.start):
            return function(table.select_rows(chunk))

    return sum_results(mapper(process_chunk, iter_chunks(table.n_rows, 1, chunk_rows)))
