"""Execution of a task per block, on local threads or Dask workers, with results in order."""

import operator
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from io import BytesIO
from itertools import chain, islice
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa
from joblib import cpu_count

from methods.preprocessing.source import BlockResultT
from schemas.errors import UnavailableError
from service.datasets.parts import Part
from service.datasets.reader import BlockReader, RawBlock

# Each thread has several copies of a block in memory, and a job should use less than 1 GB.
MAX_THREADS = 4
CONNECT_TIMEOUT_SECONDS = 5

BlockTask = Callable[[RawBlock], BlockResultT]
BlockResult = tuple[int, BlockResultT]
"""The block's exclusive end row in the source, and the task's result."""


def run_on_threads(
    reader: BlockReader, parts: list[Part], task: BlockTask[BlockResultT]
) -> Iterator[BlockResult[BlockResultT]]:
    def iter_batches() -> Iterator[Iterator[RawBlock]]:
        for part in parts:
            blocks = reader.iter_blocks(part)
            # Read a multi-block part in this thread, so that its blocks are processed in parallel.
            yield from [blocks] if part.n_blocks == 1 else (iter([block]) for block in blocks)

    def process_first(blocks: Iterator[RawBlock]) -> tuple[Any, Iterator[RawBlock]]:
        return _process_blocks(task, islice(blocks, 1)), blocks

    n_threads = min(cpu_count(), MAX_THREADS)
    with ThreadPoolExecutor(n_threads) as executor:
        futures = (executor.submit(process_first, blocks) for blocks in iter_batches())
        for results, remaining in _iter_results(futures, max_pending=n_threads):
            yield from results
            # A part with long texts or lists has more blocks than its footer predicts.
            extra = (executor.submit(_process_blocks, task, [block]) for block in remaining)
            yield from chain.from_iterable(_iter_results(extra, max_pending=n_threads - 1 or 1))
    pa.default_memory_pool().release_unused()  # Otherwise Arrow retains it during the fit.


def run_on_dask(
    address: str, reader: BlockReader, parts: list[Part], task: BlockTask[BlockResultT]
) -> Iterator[BlockResult[BlockResultT]]:
    """Submit one Dask task per part. Dask schedules them, and retries those of a lost worker."""
    from dask.task_spec import Task
    from distributed import Client, KilledWorker
    from distributed.client import ClosedClientError
    from distributed.protocol.pickle import dumps

    from service.datasets.dask_task import REMEDY, VERSION, run_task

    # Dask itself unpickles only standard-library objects: Latentia is imported when the task runs.
    # A BytesIO, unlike bytes, has a repr that shows no content in a log.
    load_task = Task(None, resolve_name, f"{run_task.__module__}:{run_task.__name__}")

    try:
        with Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
            # As a task's result, the model is sent once, and is recomputed if its worker dies.
            function = client.submit(
                BytesIO, dumps(partial(_process_part, reader, task)), pure=False
            )
            submit = partial(client.submit, operator.call, load_task, VERSION, function, pure=False)
            futures = (submit(BytesIO(dumps(part))) for part in parts)
            results = _iter_results(futures, max_pending=2 * sum(client.nthreads().values()))
            for result in map(pickle.loads, results):
                if isinstance(result, BaseException):
                    raise result
                yield from result
    except ImportError as error:
        raise UnavailableError(
            f"A Dask worker cannot import {error.name!r}: it has no Latentia, or not version "
            f"{VERSION} with its dependencies. {REMEDY}"
        ) from error
    except KilledWorker as error:
        raise UnavailableError(
            "Several of the cluster's workers died on the same block. Give them more memory."
        ) from error
    except (OSError, CancelledError, ClosedClientError) as error:
        raise UnavailableError(
            "The cluster's scheduler cannot be reached, or has no workers. Try again soon."
        ) from error


def _iter_results(futures: Iterator[Any], max_pending: int) -> Iterator[Any]:
    """Yield results in order. Few futures are pending, so memory does not grow with the rows."""
    pending = deque(islice(futures, max_pending))
    while pending:
        pending.extend(islice(futures, 1))
        yield pending.popleft().result()


def _process_blocks(
    task: BlockTask[BlockResultT], blocks: Iterable[RawBlock]
) -> list[BlockResult[BlockResultT]]:
    return [(block.start + len(block.frame), task(block)) for block in blocks]


def _process_part(
    reader: BlockReader, task: BlockTask[BlockResultT], part: Part
) -> list[BlockResult[BlockResultT]]:
    return _process_blocks(task, reader.iter_blocks(part))
