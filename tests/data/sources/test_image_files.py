import numpy as np
import pytest
from PIL import ExifTags, Image, features

from uq_bench.core.errors import UserError
from uq_bench.data.sources import image_files
from uq_bench.data.sources.image_files import (
    get_displayed_shape,
    get_image_suffixes,
    open_image,
    read_image,
)

# Maps an upright image to its stored pixels, by EXIF orientation.
INVERSE_EXIF_TRANSFORMS = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda image: np.rot90(image, 2).T,
    8: lambda image: np.rot90(image, -1),
}
BLOCKS = np.kron([[0, 50, 100], [150, 200, 250]], np.ones((8, 8))).astype(np.uint8)


def read_shape(path):
    with open_image(path) as image:
        return get_displayed_shape(image)


def create_exif(**tags):
    block = Image.Exif()
    block.update({ExifTags.Base[name]: value for name, value in tags.items()})
    return block


def create_palette_image(**info):
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    image.info |= info
    return image


@pytest.mark.parametrize("orientation", INVERSE_EXIF_TRANSFORMS)
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_orientation_is_applied(suffix, orientation, save_image):
    stored = np.dstack([INVERSE_EXIF_TRANSFORMS[orientation](BLOCKS)] * 3)
    path = save_image(f"x.{suffix}", stored, exif=create_exif(Orientation=orientation))
    np.testing.assert_allclose(np.asarray(read_image(path).convert("L")), BLOCKS.astype(int), atol=1)
    assert read_shape(path) == (3, 16, 24)


def test_exif_orientation_is_applied_despite_corrupt_tag(save_image):
    block = create_exif(Orientation=6, Make="maker").tobytes()
    # Store the Make string under the ID of XResolution, a rational tag.
    path = save_image("x.jpg", np.rot90(BLOCKS), exif=block.replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"))
    assert Image.open(path).getexif()[ExifTags.Base.XResolution] == "maker"
    np.testing.assert_allclose(np.asarray(read_image(path)), BLOCKS.astype(int), atol=1)


@pytest.mark.parametrize(
    ("name", "image", "expected_rgb", "channels"),
    [
        ("deep.png", Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), (100, 100, 100), 1),
        ("deep.tif", Image.fromarray(np.full((4, 4), 100 * 257, ">u2")), (100, 100, 100), 1),
        ("deep.pgm", Image.new("I", (4, 4), 100 * 257), (100, 100, 100), 1),
        ("float.tif", Image.new("F", (4, 4), 0.2), (51, 51, 51), 1),
        ("bits.png", Image.new("1", (4, 4), 1), (255, 255, 255), 1),
        ("clear.png", Image.new("RGBA", (4, 4), (9, 9, 9, 0)), (255, 255, 255), 3),
        ("half.png", Image.new("RGBA", (4, 4), (255, 0, 0, 128)), (255, 127, 127), 3),
        ("half_grey.png", Image.new("LA", (4, 4), (0, 128)), (127, 127, 127), 1),
        ("palette.png", create_palette_image(), (10, 200, 30), 3),
        ("palette.gif", create_palette_image(), (10, 200, 30), 3),
        ("clear_palette.png", create_palette_image(transparency=1), (255, 255, 255), 3),
        ("cmyk.jpg", Image.new("CMYK", (4, 4), (255, 0, 255, 0)), (0, 255, 0), 3),
        ("cmyk.tif", Image.new("CMYK", (4, 4), (0, 0, 0, 255)), (0, 0, 0), 3),
    ],
)
def test_each_mode_decodes_to_expected_rgb(name, image, expected_rgb, channels, save_image):
    path = save_image(name, image)
    assert read_image(path).convert("RGB").getpixel((1, 1)) == expected_rgb
    assert read_shape(path) == (channels, 4, 4)


@pytest.mark.parametrize("suffix", ["bmp", "jfif", "jp2", "mpo", "pcx", "ppm", "tga", "tiff", "webp", "avif"])
def test_still_formats_decode_and_truncated_files_raise(suffix, save_image):
    if suffix == "avif" and suffix not in features.get_supported_modules():
        pytest.skip("this Pillow reads no AVIF")
    path = save_image(f"x.{suffix}", Image.fromarray(BLOCKS).convert("RGB"))
    assert path.suffix in get_image_suffixes()
    assert np.abs(np.asarray(read_image(path).convert("L")) - BLOCKS.astype(int)).mean() < 2

    content = path.read_bytes()
    for byte_count in (0, 20, len(content) * 9 // 10):
        path.write_bytes(content[:byte_count])
        with pytest.raises(UserError, match=f"Cannot read .*{path.name}"):
            read_image(path)


def test_postscript_with_png_suffix_is_rejected(save_image):
    with pytest.raises(UserError, match="not an image that Pillow reads"):
        read_shape(save_image("x.png", BLOCKS, format="EPS"))


@pytest.mark.parametrize("side", [11_000, 20_000])  # on either side of Pillow's own limit
@pytest.mark.parametrize("read", [read_image, read_shape])
def test_oversized_image_is_rejected_from_header(read, side, tmp_path):
    (tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255\n".encode())
    with pytest.raises(UserError, match=r"huge\.pgm has more than 120,000,000 pixels"):
        read(tmp_path / "huge.pgm")


def test_image_with_max_pixels_is_read(save_image, monkeypatch):
    monkeypatch.setattr(image_files, "MAX_PIXELS", BLOCKS.size)
    assert read_image(save_image("x.png", BLOCKS)).size == (24, 16)
