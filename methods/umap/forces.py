"""The gradient of UMAP's cross-entropy, estimated from sampled pairs of points.

Coordinates have shape (n_components, n_points), and every inner loop runs over a block of
consecutive points, so that it compiles to SIMD instructions for any `n_components`.
"""

import numpy as np
from numpy.typing import NDArray

from methods.numerics.compiled import compile_kernel

Float32Array = NDArray[np.float32]
UInt32Array = NDArray[np.uint32]

BLOCK_SIZE = 256
"""Points that share their random offsets. A block's temporary arrays fit in the L1 cache."""
_ATTRACTION_SOFTENING, _REPULSION_SOFTENING = np.float32(1e-3), np.float32(0.02)
"""Added to a squared distance. They bound the force between close points."""
_MOMENTUM, _VARIANCE_DECAY = np.float32(0.8), np.float32(0.95)
_ONE = np.float32(1)
_MANTISSA_SCALE = np.float32(2**23)
_ONE_BITS = np.float32(127 * 2**23)
_PARABOLA_HEIGHT = np.float32(0.345)


@compile_kernel
def approximate_power(base: np.float32, exponent: np.float32) -> np.float32:
    """Return `base ** exponent` to about 1%. Unlike `pow`, this can be vectorised.

    A float's bits are a piecewise linear log2 of its value. A parabola corrects each piece.
    """
    logarithm = (np.float32(np.float32(base).view(np.int32)) - _ONE_BITS) / _MANTISSA_SCALE
    fraction = logarithm - np.floor(logarithm)
    logarithm = exponent * (logarithm + _PARABOLA_HEIGHT * fraction * (_ONE - fraction))
    fraction = logarithm - np.floor(logarithm)
    logarithm -= _PARABOLA_HEIGHT * fraction * (_ONE - fraction)
    return np.int32(logarithm * _MANTISSA_SCALE + _ONE_BITS).view(np.float32)


@compile_kernel
def update_blocks(
    Y: Float32Array,
    block_starts: UInt32Array,
    neighbors: UInt32Array,
    negative_starts: UInt32Array,
    negative_weights: Float32Array,
    curve: Float32Array,
    learning_rate: np.float32,
    moments: Float32Array,
    out: Float32Array,
) -> None:
    """Write the coordinates of some blocks after one Adam step to `out`, and update `moments`.

    Points at squared distance s have the similarity q = 1 / (1 + a s^b), with `curve` = (a, b).
    Per unit of offset, a neighbour attracts with (1 - q) / s, and a negative sample repels with
    q / s. Adam cancels constant factors, such as the point's degree.

    Parameters
    ----------
    neighbors : ndarray of shape (n_neighbor_samples, n_points)
        The indices of each point's sampled neighbours.
    negative_starts, negative_weights : ndarray of shape (n_blocks, n_negative_samples)
        The block's point `i` is repelled by point `negative_start + i`, with that weight.
    moments : ndarray of shape (2, n_components, n_points)
        The moving averages of the force and of its square.
    """
    n_components, n_points = len(Y), neighbors.shape[1]
    a, b = curve[0], curve[1]
    offsets = np.empty((n_components, BLOCK_SIZE), np.float32)
    forces = np.empty((n_components, BLOCK_SIZE), np.float32)
    strengths = np.empty(BLOCK_SIZE, np.float32)
    for block in range(len(block_starts)):
        start = np.uint64(block_starts[block])
        size = np.uint64(min(BLOCK_SIZE, n_points - block_starts[block]))
        forces[:] = 0
        for sample in range(len(neighbors) + negative_starts.shape[1]):
            is_neighbor = sample < len(neighbors)
            softening = _ATTRACTION_SOFTENING if is_neighbor else _REPULSION_SOFTENING
            repulsion = _ONE if is_neighbor else negative_weights[block, sample - len(neighbors)]
            for i in range(size):
                strengths[i] = 1e-9
            for axis in range(n_components):
                if is_neighbor:
                    for i in range(size):
                        offsets[axis, i] = Y[axis, neighbors[sample, start + i]]
                    for i in range(size):
                        offsets[axis, i] = Y[axis, start + i] - offsets[axis, i]
                        strengths[i] += offsets[axis, i] * offsets[axis, i]
                else:
                    other = np.uint64(negative_starts[block, sample - len(neighbors)])
                    for i in range(size):
                        offsets[axis, i] = Y[axis, start + i] - Y[axis, other + i]
                        strengths[i] += offsets[axis, i] * offsets[axis, i]
            for i in range(size):
                odds = a * approximate_power(strengths[i], b)
                strengths[i] = (-odds if is_neighbor else repulsion) / (
                    (_ONE + odds) * (strengths[i] + softening)
                )
            for axis in range(n_components):
                for i in range(size):
                    forces[axis, i] += strengths[i] * offsets[axis, i]
        for axis in range(n_components):
            means, variances = moments[0, axis, start:], moments[1, axis, start:]
            for i in range(size):
                force = forces[axis, i]
                means[i] = force + _MOMENTUM * (means[i] - force)
                variances[i] = force * force + _VARIANCE_DECAY * (variances[i] - force * force)
            for i in range(size):
                step = means[i] / np.sqrt(variances[i] + np.float32(1e-12))
                out[axis, start + i] = Y[axis, start + i] + learning_rate * step
