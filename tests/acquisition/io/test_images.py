import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from acquisition.io import images
from acquisition.io.images import read_image, read_images

GREY = np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8)
GREY[0, 0] = 255
GREY_16_BIT = GREY * np.uint16(257)
OPAQUE = np.full_like(GREY, 255)


def make_pillow_saver(array, mode=None, **options):
    return lambda path: Image.fromarray(array).convert(mode).save(path, **options)


def save_palette_image(path):
    image = Image.frombytes("P", GREY.shape[::-1], (255 - GREY).tobytes())
    image.putpalette(np.repeat(np.arange(255, -1, -1, dtype=np.uint8), 3).tobytes())
    image.save(path)


SAVERS = {
    "plain.png": make_pillow_saver(GREY),
    "UPPER CASE é.PNG": make_pillow_saver(GREY),
    "colour.bmp": make_pillow_saver(GREY, "RGB"),
    "alpha.png": make_pillow_saver(GREY, "RGBA"),
    "grey alpha.png": make_pillow_saver(GREY, "LA"),
    "palette.png": save_palette_image,
    "palette.gif": save_palette_image,
    "palette.tif": save_palette_image,
    "lossless.webp": make_pillow_saver(GREY, lossless=True),
    "cmyk.tif": make_pillow_saver(GREY, "CMYK"),
    "deep.png": make_pillow_saver(GREY_16_BIT),
    "deep.pgm": make_pillow_saver(GREY_16_BIT),
    "deep colour.png": lambda path: path.write_bytes(imagecodecs.png_encode(np.dstack([GREY_16_BIT] * 3))),
    "deep lzw.TIFF": make_pillow_saver(GREY_16_BIT, compression="tiff_lzw"),
    "deep big-endian.tif": lambda path: tifffile.imwrite(path, GREY_16_BIT, byteorder=">"),
    "deep planes.tif": lambda path: tifffile.imwrite(
        path, np.array([GREY_16_BIT] * 3), photometric="rgb", planarconfig="separate"
    ),
    "deep negative.tif": lambda path: tifffile.imwrite(path, ~GREY_16_BIT, photometric="miniswhite"),
    "doubles.tif": lambda path: tifffile.imwrite(path, GREY / 255),
    "bytes.npy": lambda path: np.save(path, GREY),
    "floats to 255.npy": lambda path: np.save(path, GREY.astype(float)),
    "python integers.npy": lambda path: np.save(path, GREY.tolist()),
    "labelled.npz": lambda path: np.savez(path, x=[GREY], labels=[3]),
    "split.npz": lambda path: np.savez(path, test=[~GREY], train=[GREY]),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_file_format_gives_the_same_values(tmp_path, name):
    SAVERS[name](tmp_path / name)
    np.testing.assert_allclose(read_images(tmp_path), [GREY / 255], atol=1e-6)
    np.testing.assert_allclose(read_image(tmp_path / name, colour=True), np.dstack([GREY / 255] * 3), atol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_at_every_bit_depth(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    for name, pixels in {"a.png": GREY, "b.png": GREY_16_BIT, "c.tif": GREY, "d.tif": GREY_16_BIT}.items():
        Image.fromarray(pixels).save(tmp_path / name, exif=exif)
    loaded = read_images(tmp_path)
    np.testing.assert_allclose(loaded, loaded[[0] * 4], atol=1e-6)
    if orientation == 6:
        np.testing.assert_allclose(loaded[0], np.rot90(GREY, -1) / 255, atol=1e-6)


def test_twelve_bit_colour_keeps_its_low_bits(tmp_path):
    grey_12_bit = GREY * np.uint16(16) + 7
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([grey_12_bit] * 3)))
    Image.fromarray(GREY).save(tmp_path / "b.png")
    np.testing.assert_allclose(read_images(tmp_path, white=4095), [grey_12_bit / 4095, GREY / 255], atol=1e-6)


def test_alpha_is_composited_over_white(tmp_path):
    Image.fromarray(np.dstack([GREY, np.where(GREY > 99, OPAQUE, 0)])).save(tmp_path / "a.png")
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), np.where(GREY > 99, GREY / 255, 1))


@pytest.mark.parametrize("pixels", [GREY, GREY_16_BIT])
def test_tiff_stack_gives_every_page(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "stack.tif", np.array([pixels, ~pixels] * 3), imagej=True)
    np.testing.assert_allclose(read_images(tmp_path / "stack.tif"), [GREY / 255, 1 - GREY / 255] * 3, atol=1e-6)


def test_directory_is_read_recursively_without_unrelated_files(tmp_path):
    for directory in ("more", ".cache", "__MACOSX"):
        (tmp_path / directory).mkdir()
    for name in ("Thumbs.db", "._a.png", "notes.txt", ".cache/a.png", "__MACOSX/a.png"):
        (tmp_path / name).write_text("not an image")
    Image.fromarray(GREY).save(tmp_path / "a.png")
    Image.new("L", (90, 40), 51).save(tmp_path / "more" / "b.jpg")
    np.testing.assert_allclose(read_images(tmp_path, (12, 16)), [GREY / 255, np.full((12, 16), 0.2)], atol=1e-6)
    with pytest.raises(ValueError, match=r"b\.jpg is 40x90.*shape"):
        read_images(tmp_path)


def test_other_aspect_ratios_are_centre_cropped():
    np.testing.assert_allclose(read_images([GREY], (12, 12)), [GREY[:, 2:14] / 255], atol=1e-6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.tuples(st.integers(1, 40), st.integers(1, 40)))
def test_resizing_preserves_the_value_range(shape):
    loaded = read_images(np.array([GREY // 2 + 20]), shape)
    assert loaded.shape == (1, *shape)
    assert 20 / 255 - 1e-6 <= loaded.min() <= loaded.max() <= 147 / 255 + 1e-6


@pytest.mark.parametrize(
    "name", ["plain.png", "deep colour.png", "colour.bmp", "doubles.tif", "bytes.npy", "split.npz"]
)
@pytest.mark.parametrize("retained_fraction", [0, 0.6])
def test_error_names_the_damaged_file(tmp_path, name, retained_fraction):
    SAVERS[name](tmp_path / name)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(retained_fraction * len(data))])
    with pytest.raises(ValueError, match=name):
        read_images(tmp_path)


@pytest.mark.parametrize("pixels", [GREY, GREY_16_BIT])
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("imagej", [True, False])
def test_truncated_tiff_stack_is_rejected(tmp_path, pixels, imagej):
    tifffile.imwrite(tmp_path / "stack.tif", np.array([pixels] * 20), imagej=imagej)
    (tmp_path / "stack.tif").write_bytes((tmp_path / "stack.tif").read_bytes()[:2500])
    with pytest.raises(ValueError, match=r"stack\.tif"):
        read_images(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.full((2, 4, 4), np.nan),), "not finite"),
        ((np.ones((2, 4, 4), complex),), "real numbers"),
        ((np.ones(5),), "count, rows, columns"),
        ((np.ones((0, 4, 4)),), "no images"),
        ((GREY, (0, 4)), "rows, columns"),
        ((GREY, (1100, 1100)), "limit"),
        ((GREY, None, 0), "white"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_images(*arguments)


def test_too_many_images_are_rejected(monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGE_VALUES", 2 * GREY.size)
    with pytest.raises(ValueError, match="limit is 2 images"):
        read_images([GREY] * 3)


def test_large_rotated_jpeg_matches_its_full_size_decoding(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(GREY).resize((800, 600)).convert("RGB").save(tmp_path / "a.JPG", exif=exif, quality=95)
    with Image.open(tmp_path / "a.JPG") as image:
        expected = np.rot90(np.asarray(image.convert("L")), -1)
    np.testing.assert_allclose(read_images(tmp_path, (16, 12)), read_images(expected, (16, 12)), atol=0.01)
