"""The attractive and repulsive forces of the t-SNE gradient, as compiled kernels.

The embedding `Y` is float32, of shape (3, n_samples). With w = 1 / (1 + distance²), the attractive
force is p w and the repulsive force w² / sum(w), times the offset between two points. Attraction is
limited to neighbours. Repulsion involves all points, so a distant tree node is approximated by its
centroid (Barnes and Hut, 1986). The points of a leaf share one interaction list, which lets the
sums vectorise (Barnes, 1990).

Indices are unsigned, so that numba omits its check for negative indices.
"""

import numpy as np
from numpy.typing import NDArray

from methods.numerics.compiled import compile_kernel

Float32Array = NDArray[np.float32]
UInt32Array = NDArray[np.uint32]

_MAX_LEAF_POINTS = 32
"""Larger leaves give fewer but longer interaction lists."""
_SQUARED_DISTANCE_OFFSET = np.float32(0.1)
"""w is nearly constant at this range, so a tiny node is approximated even for its own points."""
_ONE, _ZERO = np.float32(1), np.float32(0)
_NODE_DTYPE = np.dtype(
    [
        *((name, np.uint32) for name in ("start", "stop", "child")),
        *((name, np.float32, 3) for name in ("low", "high", "mean")),
        *((name, np.float32) for name in ("squared_diagonal", "variance")),
    ]
)
"""A node covers `order[start:stop]`. Its children are `child` and `child + 1`; a leaf has 0."""


@compile_kernel
def compute_attractive_forces(
    Y: Float32Array,
    point_indices: UInt32Array,
    indptr: UInt32Array,
    indices: UInt32Array,
    p: Float32Array,
    out: Float32Array,
) -> None:
    """Write the attractive forces on `point_indices` to `out`. `indptr`, `indices`, `p` are P's
    CSR.
    """
    for i in point_indices:
        fx = fy = fz = _ZERO
        for entry in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j = indices[entry]
            dx, dy, dz = Y[0, i] - Y[0, j], Y[1, i] - Y[1, j], Y[2, i] - Y[2, j]
            strength = p[entry] / (_ONE + dx * dx + dy * dy + dz * dz)
            fx, fy, fz = fx + strength * dx, fy + strength * dy, fz + strength * dz
        out[0, i], out[1, i], out[2, i] = fx, fy, fz


@compile_kernel
def build_tree(Y: Float32Array, order: UInt32Array) -> np.ndarray:
    """Return the nodes of a k-d tree, root first, and permute `order` in place to match.

    Each node is split at the midpoint of its longest side.
    """
    nodes = np.empty(2 * len(order), _NODE_DTYPE)
    nodes[0]["start"], nodes[0]["stop"] = 0, len(order)
    head, node_count = 0, 1
    while head < node_count:
        node = nodes[head]
        head += 1
        point_indices, split_axis, max_extent = order[node.start : node.stop], 0, _ZERO
        node.child = node.squared_diagonal = node.variance = 0
        for axis in range(3):
            low = high = Y[axis, point_indices[0]]
            total = sum_of_squares = 0.0
            for i in point_indices:
                low, high = min(low, Y[axis, i]), max(high, Y[axis, i])
                total = total + Y[axis, i]
                sum_of_squares = sum_of_squares + np.float64(Y[axis, i]) ** 2
            node.low[axis], node.high[axis], node.mean[axis] = low, high, total / len(point_indices)
            node.squared_diagonal += (high - low) ** 2
            node.variance += sum_of_squares / len(point_indices) - (total / len(point_indices)) ** 2
            if high - low > max_extent:
                split_axis, max_extent = axis, high - low
        if len(point_indices) > _MAX_LEAF_POINTS:
            split_value, left_count = node.low[split_axis] + max_extent / 2, 0
            for index in range(len(point_indices)):
                if Y[split_axis, point_indices[index]] < split_value:
                    point_indices[index], point_indices[left_count] = (
                        point_indices[left_count],
                        point_indices[index],
                    )
                    left_count += 1
            # Coincident points are split into two halves of equal count.
            middle = node.start + (
                left_count if 0 < left_count < len(point_indices) else len(point_indices) // 2
            )
            nodes[node_count]["start"], nodes[node_count]["stop"] = node.start, middle
            nodes[node_count + 1]["start"], nodes[node_count + 1]["stop"] = middle, node.stop
            node.child = node_count
            node_count += 2
    return nodes[:node_count]


@compile_kernel
def _build_interaction_list(
    Y: Float32Array,
    order: UInt32Array,
    nodes: np.ndarray,
    leaf: np.record,
    theta: float,
    queue: UInt32Array,
    out: Float32Array,
) -> int:
    """Write x, y, z, point count and variance of each source for `leaf`. Return their number."""
    queue[0], head, tail, source_count = 0, 0, 1, 0
    while head < tail:
        node = nodes[queue[head]]
        head += 1
        squared_distance = _SQUARED_DISTANCE_OFFSET
        for axis in range(3):
            mean = node.mean[axis]
            squared_distance += max(leaf.low[axis] - mean, mean - leaf.high[axis], _ZERO) ** 2
        if node.squared_diagonal < theta**2 * squared_distance:
            for axis in range(3):
                out[axis, source_count] = node.mean[axis]
            out[3, source_count], out[4, source_count] = node.stop - node.start, node.variance
            source_count += 1
        elif node.child:
            queue[tail], queue[tail + 1] = node.child, node.child + 1
            tail += 2
        else:
            for index in range(node.start, node.stop):
                for axis in range(3):
                    out[axis, source_count] = Y[axis, order[index]]
                out[3, source_count], out[4, source_count] = 1, 0
                source_count += 1
    return source_count


@compile_kernel
def compute_repulsive_forces(
    Y: Float32Array,
    order: UInt32Array,
    nodes: np.ndarray,
    leaves: np.ndarray,
    n_components: int,
    theta: float,
    out: Float32Array,
) -> float:
    """Write the unnormalised repulsive forces on `leaves` to `out`. Return their part of sum(w).

    A node is approximated if its diagonal is below `theta` times its distance. A point mass would
    underestimate the repulsion and compress the embedding. So w gets the second-order Taylor term
    for an isotropic node, variance * Laplacian(w) / (2 n_components), and the force gets the
    gradient of that term.
    """
    sources, queue = np.empty((5, len(order)), np.float32), np.empty(len(nodes), np.uint32)
    total, laplacian_factor = 0.0, np.float32(4 / n_components)
    for leaf in leaves:
        source_count = _build_interaction_list(Y, order, nodes, leaf, theta, queue, sources)
        for i in order[leaf.start : leaf.stop]:
            fx = fy = fz = kernel_sum = _ZERO
            for j in range(source_count):
                dx = Y[0, i] - sources[0, j]
                dy = Y[1, i] - sources[1, j]
                dz = Y[2, i] - sources[2, j]
                w = _ONE / (_ONE + dx * dx + dy * dy + dz * dz)
                weight = sources[3, j] * w
                variance_term = sources[4, j] * w
                curvature = laplacian_factor - _ONE - laplacian_factor * w
                kernel_sum += weight * (_ONE + variance_term * curvature)
                strength = (
                    weight
                    * w
                    * (_ONE + variance_term * (curvature + curvature - laplacian_factor * w))
                )
                fx, fy, fz = fx + strength * dx, fy + strength * dy, fz + strength * dz
            out[0, i], out[1, i], out[2, i] = fx, fy, fz
            # Subtract the self-interaction, w = 1. The floor is the float32 resolution.
            total += max(float(kernel_sum) - 1, 1e-7)
    return total
