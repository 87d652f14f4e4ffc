import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from methods.palette import kernels, warm_up
from methods.palette.colors import add_alpha, from_hex, to_hex
from methods.palette.quantize import apply_palette, quantize_pixels
from schemas.errors import InvalidInputError
from tests.support.images import (
    COFFEE,
    compute_psnr,
    count_colors,
    decode_image,
    make_noise_image,
    zero_transparent_pixels,
)

# Boundary values cause distance ties, and separate transparent, translucent and opaque.
LEVELS = st.sampled_from([0, 1, 2, 127, 128, 254, 255]) | st.integers(0, 255)
SHAPES = st.tuples(st.integers(1, 12), st.integers(1, 12), st.sampled_from([3, 4]))
IMAGES = arrays(np.uint8, SHAPES, elements=LEVELS)


def to_rgba(result):
    return result.palette[result.indices]


def assert_transparency_preserved(original, quantized):
    for alpha in (0, 255):
        assert (quantized[original[..., 3] == alpha, 3] == alpha).all()


@settings(max_examples=200)
@given(IMAGES, st.integers(2, 40))
def test_quantize_is_lossless_or_uses_exactly_n_colors(pixels, n_colors):
    original, quantized = (
        zero_transparent_pixels(add_alpha(pixels)),
        to_rgba(quantize_pixels(pixels, n_colors)),
    )
    assert count_colors(quantized) == min(n_colors, count_colors(original))
    assert count_colors(original) > n_colors or (quantized == original).all()
    assert_transparency_preserved(original, quantized)


@settings(max_examples=50)
@given(IMAGES, st.integers(2, 8))
def test_dithering_preserves_transparency(pixels, n_colors):
    assert_transparency_preserved(
        add_alpha(pixels), to_rgba(quantize_pixels(pixels, n_colors, dither=True))
    )


@pytest.mark.parametrize("n_colors", [2, 17, 256])
@pytest.mark.parametrize("channels", [3, 4])
def test_sampled_image_uses_exactly_n_colors(n_colors, channels):
    pixels = make_noise_image(100, 100, channels)
    quantized = to_rgba(quantize_pixels(pixels, n_colors))
    assert count_colors(quantized) == n_colors
    assert_transparency_preserved(add_alpha(pixels), quantized)


def test_alpha_extremes_outside_sample_are_preserved():
    pixels = make_noise_image(700, 600, 4)
    pixels[..., 3] = 100
    pixels[-1, -2:, 3] = [0, 255]
    assert to_rgba(quantize_pixels(pixels, 4))[-1, -2:, 3].tolist() == [0, 255]


def test_rgb_of_transparent_pixels_is_ignored():
    pixels = make_noise_image(40, 40, 4)
    pixels[..., 3] = 0
    pixels[0, :3] = [[255, 0, 0, 255], [0, 255, 0, 255], [0, 0, 255, 128]]
    assert (to_rgba(quantize_pixels(pixels, 4)) == zero_transparent_pixels(pixels)).all()


def test_rare_nearly_opaque_pixel_gets_no_palette_entry():
    pixels = np.full((20, 20, 4), 255, np.uint8)
    pixels[:10, :, :3] = 0
    pixels[0, 0, 3] = 254
    assert sorted(to_hex(quantize_pixels(pixels, 2).palette)) == ["#000000", "#ffffff"]


def test_uniform_ramp_reaches_optimal_psnr():
    """The optimal 16 levels for 256 equiprobable values have an MSE of (16² - 1) / 12 + 1/4."""
    ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 256, 3)
    optimal_psnr = 10 * np.log10(255**2 / 21.5)
    assert optimal_psnr - 0.1 < quantize_pixels(ramp, 16).compute_psnr(ramp) <= optimal_psnr + 1e-9


@pytest.mark.parametrize("n_colors", [1, 2, 9, 256])
def test_apply_palette_matches_exact_nearest_neighbor(n_colors):
    pixels, palette = (
        make_noise_image(200, 200),
        add_alpha(make_noise_image(1, n_colors, seed=1)[0]),
    )
    nearest = cdist(pixels.reshape(-1, 3), palette[:, :3], "sqeuclidean").argmin(axis=1)
    assert (apply_palette(pixels, palette).indices.ravel() == nearest).all()


@pytest.mark.parametrize(("n_colors", "alpha_error"), [(1, 0), (16, 11), (256, 128)])
def test_apply_palette_bounds_alpha_error(n_colors, alpha_error):
    pixels, palette = (
        make_noise_image(80, 80, 4),
        add_alpha(make_noise_image(1, n_colors, seed=1)[0]),
    )
    quantized = to_rgba(apply_palette(pixels, palette))
    opaque = to_rgba(apply_palette(pixels[..., :3], palette))
    is_visible = quantized[..., 3] > 0
    assert (quantized[is_visible, :3] == opaque[is_visible, :3]).all()
    assert np.abs(quantized[..., 3].astype(int) - pixels[..., 3]).max() <= alpha_error
    assert_transparency_preserved(pixels, quantized)


def test_dithering_preserves_local_mean():
    ramp = np.tile(np.arange(0, 256, 2, dtype=np.uint8)[None, :, None], (64, 1, 3))
    quantized = to_rgba(apply_palette(ramp, from_hex(["000000", "ffffff"]), dither=True))
    original, quantized = (
        image[..., 0].reshape(64, 8, 16).mean(axis=(0, 2)) for image in (ramp, quantized)
    )
    np.testing.assert_allclose(quantized, original, atol=3)


def test_pinned_colors_are_included_and_reduce_error():
    pixels = decode_image(COFFEE.read_bytes(), "RGB")
    pinned = ["#00ff00", "#a03a18"]
    result = quantize_pixels(pixels, 8, from_hex(pinned))
    assert len(set(to_hex(result.palette))) == 8
    assert set(pinned) <= set(to_hex(result.palette))
    assert result.compute_psnr(pixels) > quantize_pixels(pixels, 6).compute_psnr(pixels)


def test_fully_pinned_palette_rejects_transparent_pixels():
    with pytest.raises(InvalidInputError, match="Transparent pixels need one"):
        quantize_pixels(np.zeros((1, 1, 4), np.uint8), 2, from_hex(["000000", "ffffff"]))


def test_psnr_is_the_mean_over_black_and_white():
    pixels = make_noise_image(30, 30, 4)
    result = quantize_pixels(pixels, 8)

    def composite_over_black_and_white(rgba):
        opacity = rgba[..., 3:] / 255
        return np.stack(
            [rgba[..., :3] * opacity + background * (1 - opacity) for background in (0, 255)]
        )

    assert result.compute_psnr(pixels) == pytest.approx(
        compute_psnr(
            composite_over_black_and_white(pixels), composite_over_black_and_white(to_rgba(result))
        )
    )


def test_warm_up_compiles_one_signature_per_kernel():
    warm_up()
    for name in (
        "accumulate_histogram",
        "add_moments",
        "remap_pixels",
        "diffuse_error",
        "compute_squared_error",
    ):
        assert len(getattr(kernels, name).signatures) == 1, name
