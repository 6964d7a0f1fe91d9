"""Tensors and PIL images fuse like the arrays and files that they represent."""

import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import torch
from PIL import Image

import transfuse
from transfuse import InputError
from transfuse.image.conversion import convert_inputs


def fuse_by_mean(images, task="focus"):
    return transfuse.fuse(images, task, "mean", align=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_float_tensors_give_a_tensor_of_their_dtype(pair, dtype):
    arrays = [pair[0][..., :1] // 8, pair[1]]  # a dim 8-bit image must not be stretched
    tensors = [(torch.tensor(x).permute(2, 0, 1) / 255).to(dtype).requires_grad_() for x in arrays]
    fused = fuse_by_mean(iter(tensors), "infrared")
    assert (fused.dtype, fused.shape, fused.requires_grad) == (dtype, (3, 96, 128), False)
    expected = fuse_by_mean([x / 255 for x in arrays], "infrared")
    np.testing.assert_allclose(
        fused.float().permute(1, 2, 0), expected, atol=max(1e-6, torch.finfo(dtype).eps)
    )


@pytest.mark.parametrize(
    "shape, expected_shape",
    [((2, 3, 9, 7), (3, 9, 7)), ((3, 1, 9, 7), (1, 9, 7)), ((5, 9, 7), (9, 7))],
)
def test_one_tensor_is_a_stack_along_its_first_axis(rng, shape, expected_shape):
    stack = torch.from_numpy(rng.integers(0, 256, shape, np.uint8))
    fused = fuse_by_mean(stack)
    assert (fused.dtype, fused.shape) == (torch.uint8, expected_shape)
    arrays = [np.dstack(list(x)) if x.ndim == 3 else x for x in stack.numpy()]
    expected = np.moveaxis(np.atleast_3d(fuse_by_mean(arrays)), 2, 0)
    np.testing.assert_array_equal(fused, expected.reshape(expected_shape))


@pytest.mark.parametrize(
    "images, message",
    [
        (np.zeros((8, 8, 3)), "at least two"),
        (np.zeros((2, 3, 8, 8)), "shape"),
        ([1, 2], "image 1"),
        (None, "image 1"),
        (torch.zeros(3, 8, 8), "at least two"),
        (torch.zeros(2, 8, 8, 3), r"tensor of shape \(8, 8, 3\)"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.complex64), "not real numbers"),
        (torch.zeros(2, 3, 8, 8, device="meta"), "meta"),
    ],
)
def test_invalid_images_raise_input_error(images, message):
    with pytest.raises(InputError, match=message):
        fuse_by_mean(images)


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr", "HSV", "LAB"]
)
def test_pil_image_of_any_8_bit_mode_becomes_grey_or_rgb(pair, mode):
    image = Image.fromarray(pair[0]).convert("P" if mode == "PA" else "RGB").convert(mode)
    expected = image.convert("L" if mode in ("1", "L", "LA") else "RGB")
    np.testing.assert_array_equal(fuse_by_mean([image, image]), expected)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", "i4", "f4"])
def test_pil_image_keeps_its_bit_depth(rng, dtype):
    pixels = rng.integers(0, 60_000, (9, 7)).astype(dtype)
    np.testing.assert_allclose(fuse_by_mean([Image.fromarray(pixels)] * 2), pixels, rtol=1e-6)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "L"])
def test_pil_orientation_and_transparency_match_the_file(tmp_path, pair, mode):
    image, exif = Image.fromarray(pair[0]).convert(mode), Image.Exif()
    exif[0x0112] = 6
    image.paste((0,) * len(mode), (10, 20, 50, 40))
    transparency = {"transparency": 0} if len(mode) == 1 else {}
    image.save(path := tmp_path / "a.png", exif=exif, **transparency)
    other = np.rot90(pair[1], -1)
    with Image.open(path) as opened:
        assert np.ma.is_masked(convert_inputs(opened)[0])
        np.testing.assert_array_equal(fuse_by_mean([opened, other]), fuse_by_mean([path, other]))


def test_pil_images_are_converted_to_the_first_profile(pair):
    adobe_rgb, srgb = map(imagecodecs.cms_profile, ("adobergb", "srgb"))
    image = Image.fromarray(imagecodecs.cms_transform(pair[0], srgb, adobe_rgb, colorspace="rgb"))
    image.info["icc_profile"] = adobe_rgb
    _, converted = convert_inputs([Image.fromarray(pair[0]), image])
    assert np.abs(converted.astype(int) - pair[0]).mean() < 1


def test_arrays_and_pil_images_fuse_without_importing_torch():
    code = (
        "import sys, numpy, PIL.Image, transfuse\n"
        "transfuse.fuse([numpy.eye(9), PIL.Image.new('L', (9, 9))], 'focus', 'mean')\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
