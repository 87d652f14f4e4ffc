"""Nearest-neighbour search over points that are partitioned into cells.

A query searches its nearest cell first, and then only the cells whose bounding ball is closer than
its current k-th neighbour (after Cayton's random ball cover, 2012). Within a cell, an int16 dot
product prunes most points: it takes half the memory and half the multiply instructions of float32.
The remaining distances are computed in float64, so quantisation does not affect the result.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from methods.numerics.arrays import Integers, Matrix, Vector, iter_chunks, sample_row_indices
from methods.numerics.compiled import compile_kernel, map_in_threads
from methods.numerics.nearest_center import NearestCenterSearch

_TILE_QUERIES, _BLOCK_POINTS = 4, 16
"""The products that are computed at once. They fit in AVX2's registers, and in a 64-bit mask."""
_POINT_SCALE, _QUERY_SCALE = 2**15 - 1, 2**14 - 1
"""A point's terms are in [-1, 1], and a query's in [-2, 2]. Scaled by these, they fit in int16."""
_MAX_PRODUCT = 2**31 - 1


class BallCoverIndex:
    def __init__(self, points: Matrix) -> None:
        # More cells allow more pruning, but make each matrix product smaller and less efficient.
        pivots = NearestCenterSearch(
            points[sample_row_indices(len(points), 1 + math.isqrt(len(points)) // 3)]
        )
        chunks = iter_chunks(len(points), len(pivots.centers), 2**18)
        assignments = map_in_threads(pivots.query, (points[chunk] for chunk in chunks))
        cell_labels = np.concatenate([assignment.labels for assignment in assignments])
        self.order = np.argsort(cell_labels, kind="stable")
        """The points' original indices, sorted by cell."""
        self.starts = np.append(
            np.unique(cell_labels[self.order], return_index=True)[1], len(points)
        )
        self.points = np.ascontiguousarray(points[self.order], float)
        self.centers = np.empty((len(self.starts) - 1, points.shape[1]))
        self.radii = np.empty(len(self.centers))
        self.block_starts = np.append(0, np.cumsum(-(-np.diff(self.starts) // _BLOCK_POINTS)))
        n_pairs = points.shape[1] // 2 + 1
        self.blocks = np.empty((self.block_starts[-1], n_pairs, _BLOCK_POINTS, 2), np.int16)
        """Each point's terms, in pairs: `(point - center) / radius`, then its squared norm."""
        for cell, chunk in enumerate(map(slice, self.starts, self.starts[1:])):
            self.centers[cell] = self.points[chunk].mean(axis=0)
            offsets = self.points[chunk] - self.centers[cell]
            squared_distances = np.vecdot(offsets, offsets)
            self.radii[cell] = radius = math.sqrt(squared_distances.max()) + 1e-150
            blocks = self.blocks[self.block_starts[cell] : self.block_starts[cell + 1]]
            terms = np.zeros((len(blocks) * _BLOCK_POINTS, 2 * n_pairs))
            terms[: len(offsets), : points.shape[1]] = offsets / radius
            terms[: len(offsets), -1] = squared_distances / radius**2
            codes = np.rint(terms * _POINT_SCALE)
            blocks[:] = codes.reshape(-1, _BLOCK_POINTS, n_pairs, 2).swapaxes(1, 2)

    def search(
        self, X: Matrix, k: int, max_distance: float, max_comparisons: float
    ) -> tuple[Matrix, Integers]:
        """As `NeighborIndex.query`, in the nearest cells that contain `max_comparisons` points."""
        X = np.array(X, float, order="C")
        center_distances = _compute_center_distances(X, self.centers)
        # Pruning needs the distance to every cell, so `NearestCenterSearch` would repeat the work.
        nearest_cells = center_distances.argmin(axis=1)
        if max_comparisons < len(self.points):
            ranked = center_distances.argsort(axis=1, kind="stable")
            is_skipped = np.diff(self.starts)[ranked].cumsum(axis=1)[:, :-1] >= max_comparisons
            center_distances[np.nonzero(is_skipped)[0], ranked[:, 1:][is_skipped]] = np.nan
        cells = self.starts, self.centers, self.radii, self.block_starts, self.blocks
        return _search_cells(
            X, k, max_distance, center_distances, nearest_cells, *cells, self.points, self.order
        )


@compile_kernel
def _compute_squared_distance(A: Matrix, a: int, B: Matrix, b: int) -> float:
    total = 0.0
    for column in range(A.shape[1]):
        total += (A[a, column] - B[b, column]) ** 2
    return total


@compile_kernel
def _compute_center_distances(X: Matrix, centers: Matrix) -> Matrix:
    distances = np.empty((len(X), len(centers)))
    for row in range(len(X)):
        for cell in range(len(centers)):
            distances[row, cell] = math.sqrt(_compute_squared_distance(X, row, centers, cell))
    return distances


def _generate_tile_comparison(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit `_compare_tile` as portable LLVM vector code, which numba cannot derive from loops."""
    query_codes, limits, blocks = (
        context.make_array(array_type)(context, builder, value)
        for array_type, value in zip(signature.args[:3], arguments, strict=False)
    )
    first_query, block = arguments[3:5]
    n_queries, n_pairs = signature.args[5].literal_value, builder.extract_value(blocks.shape, 1)
    int16, int32, int64 = map(ir.IntType, (16, 32, 64))
    sum_type, product_type = (ir.VectorType(int32, n * _BLOCK_POINTS) for n in (1, 2))

    def load_vector(array: Any, index: Any, vector_type: Any) -> Any:
        data = builder.bitcast(array.data, vector_type.as_pointer())
        return builder.load(builder.gep(data, [index]), align=2)

    def select_lanes(vector: Any, lanes: Any) -> Any:
        return builder.shuffle_vector(vector, vector, ir.VectorType(int32, len(lanes))(list(lanes)))

    queries = [builder.add(first_query, int64(offset)) for offset in range(n_queries)]
    sums = [cgutils.alloca_once_value(builder, sum_type(None)) for _ in queries]
    with cgutils.for_range(builder, n_pairs) as loop:
        index = builder.add(builder.mul(block, n_pairs), loop.index)
        point_pairs = load_vector(blocks, index, ir.VectorType(int16, 2 * _BLOCK_POINTS))
        for query, total in zip(queries, sums, strict=True):
            index = builder.add(builder.mul(query, n_pairs), loop.index)
            query_pair = load_vector(query_codes, index, ir.VectorType(int32, 1))
            query_pairs = builder.bitcast(
                select_lanes(query_pair, [0] * _BLOCK_POINTS), point_pairs.type
            )
            # On x86, LLVM compiles this product and the sum of adjacent lanes to `pmaddwd`.
            products = builder.mul(
                builder.sext(query_pairs, product_type), builder.sext(point_pairs, product_type)
            )
            even, odd = (select_lanes(products, range(i, 2 * _BLOCK_POINTS, 2)) for i in (0, 1))
            builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
    mask = int64(0)
    for query, total in zip(queries[::-1], sums[::-1], strict=True):
        limit = load_vector(limits, query, ir.VectorType(int32, 1))
        is_candidate = builder.icmp_signed(
            "<=", builder.load(total), select_lanes(limit, [0] * _BLOCK_POINTS)
        )
        bits = builder.zext(builder.bitcast(is_candidate, ir.IntType(_BLOCK_POINTS)), int64)
        mask = builder.or_(builder.shl(mask, int64(_BLOCK_POINTS)), bits)
    return mask


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def _compare_tile(
    _context: Any, query_codes: Any, limits: Any, blocks: Any, first: Any, block: Any, count: Any
) -> Any:
    """Multiply `count` queries from index `first` by `blocks[block]`, and return a bit mask.

    Bit `i * _BLOCK_POINTS + j` is set if the product of query `first + i` and point `j` is at most
    `limits[first + i]`. `count` is a constant, and the arrays are C-contiguous.
    """
    signature = types.uint64(query_codes, limits, blocks, types.int64, types.int64, count)
    return signature, _generate_tile_comparison


@compile_kernel
def _compute_product_limit(
    squared_distance: float, center_distance: float, radius: float, n_terms: int
) -> int:
    """Return an upper bound on the product of a query and a point within `squared_distance`.

    Before scaling, it is `(distance² - center_distance²) / (center_distance + radius) / radius`.
    """
    excess = squared_distance * (1 + 1e-9) - center_distance * center_distance * (1 - 1e-9)
    product = excess / ((center_distance + radius) * radius) * (_POINT_SCALE * _QUERY_SCALE)
    # Each term is rounded by up to 1/2. A query's norm is at most 2, and a point's at most √2.
    limit = product + math.sqrt(n_terms) * (_QUERY_SCALE + 0.71 * _POINT_SCALE) + n_terms
    return int(max(limit, -_MAX_PRODUCT)) if limit < _MAX_PRODUCT else _MAX_PRODUCT


@compile_kernel
def _search_cells(
    X: Matrix,
    k: int,
    max_distance: float,
    center_distances: Matrix,
    nearest_cells: Integers,
    starts: Integers,
    centers: Matrix,
    radii: Vector,
    block_starts: Integers,
    blocks: np.ndarray,
    points: Matrix,
    point_indices: Integers,
) -> tuple[Matrix, Integers]:
    """Return the distances and indices. Search each row's nearest cell, and then the others."""
    squared_distances = np.full((len(X), k), max_distance * max_distance)
    neighbor_indices = np.full((len(X), k), -1)
    max_queries, n_terms = len(X) + _TILE_QUERIES, 2 * blocks.shape[1]
    query_rows, limits = np.empty(max_queries, np.int64), np.empty(max_queries, np.int32)
    query_codes = np.zeros((max_queries, n_terms), np.int16)
    for step in range(2 * len(centers)):
        cell, is_first_pass = step % len(centers), step < len(centers)
        radius, count = radii[cell], 0
        for row in range(len(X)):
            center_distance, kth = center_distances[row, cell], squared_distances[row, -1]
            if (nearest_cells[row] == cell) == is_first_pass and (
                center_distance <= (radius + math.sqrt(kth)) * (1 + 1e-9)
            ):
                scale = _QUERY_SCALE / (center_distance + radius)
                for column in range(X.shape[1]):
                    offset = X[row, column] - centers[cell, column]
                    query_codes[count, column] = np.int32(np.rint(-2 * scale * offset))
                query_codes[count, -1] = np.int32(np.rint(scale * radius))
                limits[count] = _compute_product_limit(kth, center_distance, radius, n_terms)
                query_rows[count] = row
                count += 1
        for block in range(block_starts[cell], block_starts[cell + 1] if count else 0):
            first_point = starts[cell] + (block - block_starts[cell]) * _BLOCK_POINTS
            for first in range(0, count, _TILE_QUERIES):
                if first + 1 == count:
                    mask = _compare_tile(query_codes, limits, blocks, first, block, 1)
                else:
                    mask = _compare_tile(query_codes, limits, blocks, first, block, _TILE_QUERIES)
                while mask:
                    bit = np.int64(trailing_zeros(mask))
                    mask &= mask - np.uint64(1)
                    query, point = first + bit // _BLOCK_POINTS, first_point + bit % _BLOCK_POINTS
                    if query >= count or point >= starts[cell + 1]:  # Padding of a tile or block.
                        continue
                    row = query_rows[query]
                    candidate = _compute_squared_distance(X, row, points, point)
                    _insert_neighbor(
                        squared_distances, neighbor_indices, row, candidate, point_indices[point]
                    )
                    limits[query] = _compute_product_limit(
                        squared_distances[row, -1], center_distances[row, cell], radius, n_terms
                    )
    for row in range(len(X)):
        for rank in range(k):
            is_found = neighbor_indices[row, rank] >= 0
            distance = math.sqrt(squared_distances[row, rank]) if is_found else np.inf
            squared_distances[row, rank] = distance
    return squared_distances, neighbor_indices


@compile_kernel
def _insert_neighbor(
    squared_distances: Matrix,
    neighbor_indices: Integers,
    row: int,
    squared_distance: float,
    point_index: int,
) -> None:
    """Insert into the row's sorted neighbour list. Ties go to the lower `point_index`."""
    one = np.uint64(1)  # An unsigned index skips numba's check for negative indices.
    position = np.uint64(squared_distances.shape[1] - 1)
    if squared_distance < squared_distances[row, position] or (
        squared_distance == squared_distances[row, position]
        and point_index < neighbor_indices[row, position]
    ):
        while position and squared_distances[row, position - one] >= squared_distance:
            if (
                squared_distances[row, position - one] == squared_distance
                and neighbor_indices[row, position - one] < point_index
            ):
                break
            squared_distances[row, position], neighbor_indices[row, position] = (
                squared_distances[row, position - one],
                neighbor_indices[row, position - one],
            )
            position -= one
        squared_distances[row, position], neighbor_indices[row, position] = (
            squared_distance,
            point_index,
        )
