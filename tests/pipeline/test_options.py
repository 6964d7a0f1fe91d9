"""Images, channel stacks and volumes accept and refuse the same options."""

import nibabel
import numpy as np
import pytest
import tifffile

import transfuse
from transfuse import InputError


@pytest.fixture
def inputs(tmp_path, rng):
    """Two frames of each kind of input. The volumes differ in resolution."""
    planes = rng.integers(0, 256, (2, 2, 16, 16), np.uint8)
    tifffile.imwrite(tmp_path / "stack.tif", planes, imagej=True, metadata={"axes": "ZCYX"})
    for side in (8, 16):
        affine = np.diag([16 / side, 16 / side, 1, 1])
        volume = nibabel.Nifti1Image(rng.random((side, side, 2), "f4"), affine)
        volume.to_filename(tmp_path / f"{side}.nii")
    return {
        "images": (planes[0], "focus"),
        "channels": (tmp_path / "stack.tif", "focus"),
        "volumes": ([tmp_path / "8.nii", tmp_path / "16.nii"], "medical"),
    }


@pytest.mark.parametrize("kind", ["images", "channels", "volumes"])
@pytest.mark.parametrize(
    "name, value",
    [
        ("reference", "nonsense"),
        ("reference", 2),
        ("reference", "3"),
        ("reference", 0.5),
        ("reference", True),
        ("align", "no"),
        ("deghost", "yes"),
        ("crop", "yes"),
        ("value_ranges", (10, 40)),
        ("value_ranges", [(40, 10), None]),
        ("value_ranges", [(0, np.nan), None]),
        ("value_ranges", [(0, 1, 2), None]),
        ("value_ranges", [None] * 3),
        ("misspelt", 1),
    ],
)
def test_invalid_option_error_names_the_option(inputs, kind, name, value):
    with pytest.raises(InputError, match=name):
        transfuse.fuse(*inputs[kind], "mean", **{name: value})


@pytest.mark.filterwarnings("ignore::transfuse.base.errors.InputWarning")
@pytest.mark.parametrize(
    "reference, side", [(0, 8), (1, 16), (-2, 8), ("1", 8), ("2", 16), ("8.nii", 8), (None, 16)]
)
def test_volume_reference_counts_integers_from_0_and_text_from_1(inputs, reference, side):
    assert transfuse.fuse(*inputs["volumes"], "mean", reference=reference).shape == (side, side, 2)


def test_value_ranges_apply_to_volumes(inputs):
    path = inputs["volumes"][0][1]
    voxels = nibabel.load(path).get_fdata()
    fused = transfuse.fuse([path, path], "medical", "mean", value_ranges=[(0, 0.5), (-1, 1)])
    np.testing.assert_allclose(fused, ((voxels * 2).clip(0, 1) + (voxels + 1) / 2) / 2, atol=1e-5)


def test_value_ranges_apply_to_each_channel(inputs):
    path = inputs["channels"][0]
    fused = transfuse.fuse(path, "focus", "max", value_ranges=[None, (0, 85)])
    expected = (tifffile.imread(path).max(axis=0) * [[[1]], [[3]]]).clip(0, 255)
    np.testing.assert_array_equal(np.moveaxis(fused, 2, 0), expected)


def test_stack_beyond_the_pixel_limit_is_refused_before_reading():
    frame = np.broadcast_to(np.uint8(0), (10_000, 10_000))
    with pytest.raises(InputError, match="501 frames of 100 megapixels exceed .* 50 gigapixels"):
        transfuse.fuse([frame] * 501, "focus", "mean")
