"""Image decoding, colour management and encoding round trips."""

import io
import struct
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from methods.palette.colors import add_alpha
from methods.palette.quantize import quantize_pixels
from schemas.errors import LatentiaError
from schemas.limits import Limits
from service.codecs.content import Upload
from service.codecs.images.reading import read_images
from service.codecs.images.writing import write_png
from tests.support.data import get_shared_path
from tests.support.images import (
    build_png,
    compute_psnr,
    count_colors,
    decode_image,
    encode_image,
    make_noise_image,
    zero_transparent_pixels,
)

FORMATS = ["PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP", "AVIF"]
SMALL_PIXELS = make_noise_image(6, 10)


def read_image(data):
    return read_images([Upload(data, "")], Limits(max_pixels=10**7))[0]


def round_trip(data, n_colors=256):
    decoded = read_image(data)
    return write_png(quantize_pixels(decoded.pixels, n_colors), decoded)


@pytest.mark.parametrize(
    ("format", "mode"),
    [(format, "RGB") for format in FORMATS]
    + [(format, "RGBA") for format in ("PNG", "WEBP", "GIF", "TIFF", "AVIF")]
    + [(format, mode) for format in ("PNG", "TIFF", "BMP") for mode in ("1", "L", "P")]
    + [("PNG", "LA"), ("TIFF", "LA"), ("JPEG", "L"), ("JPEG", "CMYK"), ("TIFF", "CMYK")],
)
def test_each_format_and_mode_round_trips(format, mode):
    pixels = make_noise_image(6, 10, 4)
    pixels[0, :, 3] = 0
    data = encode_image(
        Image.fromarray(pixels if "A" in mode else SMALL_PIXELS).convert(mode), format
    )
    assert (decode_image(round_trip(data)) == zero_transparent_pixels(decode_image(data))).all()


def test_a_jpeg_may_have_a_second_frame_or_trailing_bytes():
    image = Image.fromarray(SMALL_PIXELS)
    expected = decode_image(encode_image(image, "JPEG"), "RGB")
    two_frames = encode_image(image, "MPO", save_all=True, append_images=[image.rotate(90)])
    for data in (two_frames, encode_image(image, "JPEG") + b"a phone's video"):
        assert (read_image(data).pixels == expected).all()


@pytest.mark.parametrize(("format", "order"), [("PNG", "<"), ("TIFF", "<"), ("TIFF", ">")])
def test_sixteen_bit_grey_is_scaled(format, order):
    data = encode_image(np.array([[0, 200, 128 * 257, 65535]], f"{order}u2"), format)
    assert read_image(data).pixels[0].tolist() == [[level] * 3 for level in (0, 1, 128, 255)]


@pytest.mark.parametrize(
    ("depth", "color_type", "row", "color_key", "expected_level"),
    [
        (4, 0, b"\x5f", b"\0\x05", 255),
        (16, 0, b"\x80\x80\x80\x81", b"\x80\x80", 128),
        (16, 2, b"\x80\x80" * 3 + b"\x80\x81" * 3, b"\x80\x80" * 3, 128),
    ],
)
def test_trns_color_key_is_transparent(depth, color_type, row, color_key, expected_level):
    output = decode_image(round_trip(build_png(2, 1, depth, color_type, [row], tRNS=color_key)))
    assert output[0].tolist() == [
        [0, 0, 0, 0],
        [expected_level, expected_level, expected_level, 255],
    ]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode_image(SMALL_PIXELS, format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert upright.size == ((6, 10) if orientation > 4 else (10, 6))
    assert (decode_image(round_trip(data), "RGB") == np.asarray(upright)).all()


def test_no_personal_metadata_is_copied():
    exif = Image.Exif()
    exif[0x013B] = "the photographer"
    exif.get_ifd(0x8825)[2] = (43.0, 11.0, 0.0)
    output = Image.open(
        io.BytesIO(round_trip(encode_image(SMALL_PIXELS, "JPEG", exif=exif, comment="home")))
    )
    output.load()
    assert output.info == {}


@pytest.mark.parametrize("channels", [3, 4])
def test_an_rgb_profile_is_converted_to_srgb(channels):
    pixels, adobe = make_noise_image(6, 10, channels), imagecodecs.cms_profile("adobergb")
    expected = ImageCms.profileToProfile(
        Image.fromarray(pixels), io.BytesIO(adobe), ImageCms.createProfile("sRGB")
    )
    actual = read_image(encode_image(pixels, icc_profile=adobe)).pixels
    np.testing.assert_allclose(actual, np.asarray(expected, int), atol=1)
    assert compute_psnr(actual, pixels) < 35


def test_a_grey_profile_is_converted_to_srgb():
    """Linear intensity 0.5 is sRGB level 188."""
    linear = imagecodecs.cms_profile("gray", gamma=1.0)
    data = encode_image(np.array([[[128, 77]]], np.uint8), icc_profile=linear)
    np.testing.assert_allclose(read_image(data).pixels[0, 0], [188, 188, 188, 77], atol=1)


def build_cmyk_profile():
    """Build an ICC v2 printer profile that maps cyan to black and ignores other inks."""
    identity = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    corners = b"\xff\x80\x80" * 8 + b"\x00\x80\x80" * 8
    ramp = bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4xI12s12x4s", 144 + len(table), 2 << 24, b"prtrCMYKLab ", b"acsp")
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize(("inks", "level"), [((255, 0, 0, 0), 0), ((0, 255, 0, 0), 255)])
def test_a_cmyk_profile_is_converted_to_srgb(format, inks, level):
    data = encode_image(Image.new("CMYK", (8, 8), inks), format, icc_profile=build_cmyk_profile())
    np.testing.assert_allclose(read_image(data).pixels, np.full((8, 8, 3), level), atol=2)


@pytest.mark.parametrize(
    "profile", [imagecodecs.cms_profile("srgb"), b"broken", build_cmyk_profile()]
)
def test_srgb_or_invalid_profile_is_ignored(profile):
    assert (
        read_image(encode_image(SMALL_PIXELS, icc_profile=profile)).pixels == SMALL_PIXELS
    ).all()


def test_png_gamma_is_preserved():
    data = build_png(1, 1, 8, 0, [b"\x80"], gAMA=struct.pack(">I", 100_000))
    assert Image.open(io.BytesIO(round_trip(data))).info["gamma"] == 1


def decode_pngsuite_reference(path):
    """Decode `path` with Pillow, correcting its 16-bit grey scaling and grey transparency."""
    image, data = Image.open(path), path.read_bytes()
    # Parse tRNS directly: Pillow releases scale a grey image's transparent value differently.
    _, marker, rest = data.partition(b"tRNS")
    depth, color_key = data[24], int.from_bytes(rest[:2]) if marker else None
    if image.mode == "I;16":
        grey = np.asarray(image)
        return np.dstack([np.rint(grey / 257)] * 3 + [255 * (grey != color_key)])
    pixels = np.array(image.convert("RGBA"))
    if image.mode == "L" and color_key is not None:
        pixels[..., 3] = 255 * (pixels[..., 0] != color_key * 255 // (2**depth - 1))
    return pixels


def test_pngsuite_matches_reference():
    paths = sorted(get_shared_path("images/pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        data = path.read_bytes()
        actual = zero_transparent_pixels(add_alpha(read_image(data).pixels))
        # Pillow drops the low byte of 16-bit colour, where rounding may go up by one.
        tolerance = int(data[24] == 16)
        expected = decode_pngsuite_reference(path)
        is_visible = (expected[..., 3] > 0) & (actual[..., 3] > 0)
        np.testing.assert_allclose(
            actual[is_visible], expected[is_visible], atol=tolerance, err_msg=path.name
        )
        np.testing.assert_allclose(
            actual[..., 3], expected[..., 3], atol=tolerance, err_msg=path.name
        )
        output = decode_image(round_trip(data))
        assert count_colors(output) == min(256, count_colors(actual)), path.name
        assert count_colors(actual) > 256 or (output == actual).all(), path.name


@pytest.mark.parametrize("scene", ["Landscape", "Portrait"])
def test_exif_samples_are_oriented_upright(scene):
    def make_thumbnail(data):
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB").reduce(20))

    files = [
        get_shared_path(f"images/exif/{scene}_{orientation}.jpg").read_bytes()
        for orientation in range(1, 9)
    ]
    upright = make_thumbnail(files[0])
    # Each image displays its orientation number, so they are similar but not identical.
    assert min(compute_psnr(make_thumbnail(round_trip(data, 32)), upright) for data in files) > 26


VALID_FILES = {format: encode_image(make_noise_image(16, 16), format) for format in FORMATS}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=60)
@given(st.data())
def test_corrupt_file_is_decoded_or_rejected(format, data):
    file = bytearray(VALID_FILES[format])
    offsets = st.integers(0, 200) | st.integers(0, len(file) - 1)
    for offset, byte in data.draw(st.lists(st.tuples(offsets, st.integers(0, 255)), max_size=4)):
        file[offset] = byte
    with suppress(LatentiaError):
        output = round_trip(file[: data.draw(st.none() | offsets)], 4)
        assert count_colors(decode_image(output)) <= 4


def test_corrupt_tiff_writes_nothing_to_stderr(capfd):
    file = bytearray(
        encode_image(make_noise_image(16, 16), "TIFF", compression="tiff_adobe_deflate")
    )
    file[8:40] = bytes(32)
    with pytest.raises(LatentiaError, match="damaged"):
        read_image(file)
    assert capfd.readouterr().err == ""
