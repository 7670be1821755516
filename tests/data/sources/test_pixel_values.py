import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter

from uq_bench.core.errors import UserError
from uq_bench.data.sources.folder import Folder
from uq_bench.data.sources.preprocessing import ImagePreprocessor

LEVELS = np.arange(256).reshape(16, 16)


def write_tiff(path, values, compress=False):
    """Write a one-strip TIFF of any sample type. Pillow's writer converts most of them."""
    height, width, band_count = np.atleast_3d(values).shape
    data = zlib.compress(values.tobytes()) if compress else values.tobytes()
    data += bytes(len(data) % 2)
    tags = {256: width, 257: height, 258: 8 * values.itemsize, 259: 8 if compress else 1}
    tags |= {262: 2 if band_count == 3 else 1, 273: 8, 277: band_count, 278: height, 279: len(data)}
    tags[339] = "uif".index(values.dtype.kind) + 1
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    header = struct.pack("<2sHI", b"II", 42, 8 + len(data))
    path.write_bytes(header + data + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


def write_rgb16_png(path, values):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    body = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("dtype", "offset", "step"),
    [
        ("int8", -128, 1),
        ("uint16", 0, 16),
        ("uint16", 30_000, 1),
        ("int16", -1024, 16),
        ("int32", -(10**6), 10**5),
        ("uint32", 0, 2**24),
        ("float32", 0, 1),
        ("float32", 280, 0.125),
        ("float32", -1, 2 / 255),
        ("float32", 0, 1e-6),
    ],
)
def test_one_scale_keeps_the_contrast_of_all_images(
    dtype, offset, step, compress, make_folder_source, tmp_path
):
    images = {"train/a": LEVELS, "train/b": LEVELS // 2, "test/a": LEVELS // 4}
    for directory, levels in images.items():
        write_tiff(tmp_path / directory / "x.tif", (offset + step * levels).astype(dtype), compress)
    source = make_folder_source()
    pixels = np.concatenate([source.read(part).pixels[..., 0] for part in ("train", "test")])
    np.testing.assert_array_equal(pixels, list(images.values()))

    adapter, path = TypeAdapter(ImagePreprocessor), tmp_path / "test/a/x.tif"
    restored = adapter.validate_json(adapter.dump_json(source.framing))
    with Image.open(path) as image:
        np.testing.assert_array_equal([restored.read_file(path), restored(image)], [pixels[2, ..., None]] * 2)


def test_12_bit_colour_keeps_its_low_byte(make_folder_source, tmp_path):
    levels = np.dstack([LEVELS, LEVELS.T, 255 - LEVELS])
    values = (16 * levels).astype(np.uint16)
    write_rgb16_png(tmp_path / "a/x.png", values)
    write_tiff(tmp_path / "b/plain.tif", values)
    write_tiff(tmp_path / "b/compressed.tif", values, compress=True)
    np.testing.assert_array_equal(make_folder_source().read("train").pixels, [levels] * 3)


@pytest.mark.parametrize("invalid_value", [-9999, -3.4e38, np.nan, -np.inf])
def test_no_data_values_do_not_set_the_scale(invalid_value, make_folder_source, tmp_path):
    write_tiff(tmp_path / "a/x.tif", np.float32(LEVELS))
    write_tiff(tmp_path / "b/x.tif", np.float32(np.where(LEVELS < 100, invalid_value, LEVELS)))
    expected = [LEVELS, np.where(LEVELS < 100, 0, LEVELS)]
    np.testing.assert_allclose(make_folder_source().read("train").pixels[..., 0], expected, atol=1)


@pytest.mark.parametrize("values", [np.uint16(200 * LEVELS), np.float32(LEVELS / 300)])
def test_values_that_fill_the_nominal_range_keep_their_key(values, make_folder_source, tmp_path):
    write_tiff(tmp_path / "a/x.tif", values)
    assert make_folder_source().framing.key == ((1, 16, 16), 1.0, "bilinear", False)


def test_mixed_pixel_types_need_an_explicit_range(make_folder_source, storage, tmp_path):
    write_tiff(tmp_path / "a/x.tif", np.uint16(16 * LEVELS))
    write_tiff(tmp_path / "b/x.tif", np.float32(LEVELS))
    with pytest.raises(
        UserError, match=r"integer from 0 to 4080 and float from 0 to 255.*dataset\.pixel_range"
    ):
        make_folder_source()
    source = Folder("folder", storage, root=tmp_path, size=None, pixel_range=[0, 4080])
    assert source.read("train").pixels.max((1, 2, 3)).tolist() == [255, 16]


def test_out_of_range_image_error_includes_both_ranges(tmp_path):
    path = write_tiff(tmp_path / "x.tif", np.float32(280 + LEVELS))
    with pytest.raises(UserError, match=r"x\.tif.*280 to 535.*pixel_range=\[0,1\]"):
        ImagePreprocessor((1, 16, 16)).read_file(path)


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_a_data_band_is_dropped_and_transparency_is_composited(
    suffix, make_folder_source, save_image, random_pixels
):
    colour = random_pixels(16, 16, 3)
    save_image(f"a/x.{suffix}", np.dstack([colour, np.uint8(100 + LEVELS // 3)]))
    np.testing.assert_array_equal(make_folder_source().read("train").pixels[0], colour)

    save_image(f"a/x.{suffix}", np.dstack([colour, np.uint8(255 * (LEVELS > 99))]))
    expected = np.where(LEVELS[..., None] > 99, colour, 255)
    np.testing.assert_array_equal(make_folder_source().read("train").pixels[0], expected)
