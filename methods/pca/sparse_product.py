"""The product of a sparse matrix's covariance with a block of vectors, in one pass over it."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.numerics.compiled import compile_kernel, map_in_threads
from methods.numerics.sparse import SparseMatrix, get_row_width, to_sparse

BLOCK_SIZE = 16
"""The vectors per product: in float32, one cache line per feature."""
CACHE_LINE_BYTES = 64
PARTITION_VALUES, MAX_PARTITIONS = 2**19, 16
"""The partition count doubles when the number of stored values grows eightfold from this."""


def build_product(
    X: SparseMatrix, unit: float, mean: Vector, weights: Vector, dtype: type[np.floating]
) -> Callable[[Matrix], Matrix]:
    """Return the function that multiplies row vectors by `C.T @ diag(weights) @ C`.

    `C` is `X / unit - mean`, and `mean` is the weighted mean of `X / unit`.
    """
    values = np.multiply(X.data, 1 / unit, np.empty(X.nnz, dtype))
    center, row_weights = mean.astype(dtype), weights.astype(dtype)
    # Unsigned indices need no check for wraparound.
    indptr, indices = X.indptr.astype(np.uint64), X.indices.astype(np.uint32)
    n_doublings = ((X.nnz // PARTITION_VALUES).bit_length() + 2) // 3
    n_partitions = min(2**n_doublings, MAX_PARTITIONS)
    bounds = [*np.searchsorted(X.indptr, np.arange(n_partitions) * X.nnz // n_partitions), len(X)]
    vectors, *products = (_allocate_block(len(mean), dtype) for _ in range(n_partitions + 1))

    def multiply(block: Matrix) -> Matrix:
        vectors[:, : len(block)] = block.T
        offset = -center @ vectors

        def multiply_partition(index: int) -> Matrix:
            start, stop = bounds[index : index + 2]
            rows = indptr[start:], indices, values, row_weights[start:stop]
            return _multiply_rows(*rows, center, vectors, offset, products[index])

        product = reduce(np.add, map_in_threads(multiply_partition, range(n_partitions)))
        return product.T[: len(block)]

    return multiply


def project_rows(X: SparseMatrix, projection: Matrix) -> Matrix:
    """Return `X @ projection`, several times as fast as scipy does."""
    n_features, width = projection.shape
    n_blocks = -(-width // BLOCK_SIZE)
    padded = _allocate_block(n_features * n_blocks, np.float64).reshape(n_features, -1)
    padded[:, :width] = projection
    scores = np.zeros((len(X), n_blocks * BLOCK_SIZE))
    indptr, indices = X.indptr.astype(np.uint64), X.indices.astype(np.uint32)
    values = np.require(X.data, requirements=["C", "W"])

    def project_chunk(rows: slice) -> None:
        _project_rows(indptr[rows.start :], indices, values, padded, scores[rows])

    map_in_threads(project_chunk, iter_chunks(len(X), get_row_width(X), PARTITION_VALUES))
    return scores[:, :width]


def warm_up() -> None:
    X = to_sparse(np.eye(2))
    project_rows(X, np.eye(2))
    for dtype in (np.float32, np.float64):
        build_product(X, 1, np.zeros(2), np.ones(2), dtype)(np.eye(2))


def _allocate_block(n_features: int, dtype: type[np.floating]) -> Matrix:
    """Return zeros of shape (n_features, BLOCK_SIZE), aligned to a cache line."""
    size = n_features * BLOCK_SIZE
    buffer = np.zeros(size + BLOCK_SIZE, dtype)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(n_features, BLOCK_SIZE)


@intrinsic  # type: ignore[untyped-decorator]
def _add_row(
    _: Any, target: Any, target_row: Any, factor: Any, source: Any, source_row: Any
) -> Any:
    """`target[target_row] += factor * source[source_row]`, for rows of `BLOCK_SIZE` values.

    It emits vector instructions. numba compiles so short a loop to scalar ones.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_type = ir.VectorType(context.get_value_type(factor), BLOCK_SIZE)

        def get_row_pointer(position: int) -> Any:
            array = context.make_array(signature.args[position])(
                context, builder, arguments[position]
            )
            row = context.cast(
                builder, arguments[position + 1], signature.args[position + 1], types.intp
            )
            return builder.gep(builder.bitcast(array.data, row_type.as_pointer()), [row])

        factors = ir.Constant(row_type, None)
        for lane in range(BLOCK_SIZE):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        pointer, flags = get_row_pointer(0), ["contract"]
        term = builder.fmul(factors, builder.load(get_row_pointer(3), align=4), flags=flags)
        total = builder.fadd(builder.load(pointer, align=4), term, flags=flags)
        builder.store(total, pointer, align=4)

    return types.void(target, target_row, factor, source, source_row), generate


@compile_kernel
def _multiply_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: Matrix,
    weights: Matrix,
    mean: Matrix,
    vectors: Matrix,
    offset: Matrix,
    product: Matrix,
) -> Matrix:
    """Set `product` to `(X - mean).T @ (weights[:, None] * (X @ vectors + offset))`."""
    scores, sums = np.empty_like(offset), np.zeros_like(offset)
    for column in range(len(mean)):
        for lane in range(BLOCK_SIZE):
            product[column, lane] = 0
    for row in range(len(weights)):
        for lane in range(BLOCK_SIZE):
            scores[lane] = 0
        for entry in range(indptr[row], indptr[row + 1]):
            _add_row(scores, 0, values[entry], vectors, indices[entry])
        _add_row(scores, 0, values.dtype.type(1), offset, 0)
        weight = weights[row]
        _add_row(sums, 0, weight, scores, 0)
        for entry in range(indptr[row], indptr[row + 1]):
            _add_row(product, indices[entry], weight * values[entry], scores, 0)
    for column in range(len(mean)):
        _add_row(product, column, -mean[column], sums, 0)
    return product


@compile_kernel
def _project_rows(
    indptr: np.ndarray, indices: np.ndarray, values: Matrix, projection: Matrix, scores: Matrix
) -> None:
    n_blocks = scores.shape[1] // BLOCK_SIZE
    for row in range(len(scores)):
        for entry in range(indptr[row], indptr[row + 1]):
            value, start = values[entry], np.int64(indices[entry]) * n_blocks
            for block in range(n_blocks):
                _add_row(scores, row * n_blocks + block, value, projection, start + block)
