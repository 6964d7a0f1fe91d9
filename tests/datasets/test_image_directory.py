"""Decoding and sampling training images."""

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from transfuse.datasets.image_directory import ImageDirectory, crop_randomly
from transfuse.image.luma import compute_luma

RGB = ImageDirectory.bundled().read(0, colour=True)[100:200, 100:220]


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif", "a.jpg", "a.png", "a.tga", "a.jp2"])
def test_scan_reads_raster_formats_with_the_library_luma(name, tmp_path):
    image = Image.fromarray(RGB)
    (pillow_heif.from_pillow(image) if "HEIC" in name else image).save(tmp_path / name, quality=95)
    images = ImageDirectory.scan(tmp_path)
    rgb = images.read(0, colour=True)
    assert np.abs(rgb - RGB.astype(int)).mean() < 4
    np.testing.assert_array_equal(images.read(0), compute_luma(rgb))


@pytest.mark.parametrize("white", [4095, 65535])
def test_high_bit_depth_image_is_scaled_to_full_range(white, tmp_path):
    ramp = np.tile(np.linspace(0, 1, 300), (32, 1))
    cv2.imwrite(str(tmp_path / "a.png"), np.rint(ramp * white).astype(np.uint16))
    assert np.abs(ImageDirectory.scan(tmp_path).read(0) - 255 * ramp).max() < 1


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 40))
def test_random_crop_is_square_for_any_image_size(height, width, size):
    image = np.zeros((height, width, 2), np.uint8)
    assert crop_randomly(image, size, np.random.default_rng(0)).shape == (size, size, 2)


@given(st.integers(2, 5000))
def test_split_is_disjoint_and_holds_out_at_most_128(count):
    names = [f"{index}.png" for index in range(count)]
    training_set, validation_set = ImageDirectory(None, names).split()
    assert sorted([*training_set.names, *validation_set.names]) == sorted(names)
    assert len(training_set) and 1 <= len(validation_set) <= 128
