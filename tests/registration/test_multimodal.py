"""Multimodal registration, automatic or from control points."""

import cv2
import numpy as np
import pytest

import transfuse
from study import samples
from transfuse.datasets.synthetic.primitives import transform_image
from transfuse.registration.warping import (
    build_resize_transform,
    build_translation,
    get_corners,
    transform_points,
)

THERMAL, VISIBLE = samples.load_pair("infrared")
NARROW = cv2.resize(THERMAL[40:240, 160:430], (135, 100), interpolation=cv2.INTER_AREA)
INTO_NARROW = build_resize_transform((200, 270), (100, 135)) @ build_translation((-160, -40))
VISIBLE_POINTS = np.array([[170.0, 50], [420, 60], [300, 230]])
CONTROL_POINTS = np.hstack([transform_points(INTO_NARROW, VISIBLE_POINTS), VISIBLE_POINTS])


@pytest.mark.parametrize("task", ["infrared", "medical"])
@pytest.mark.parametrize("shift, degrees, scale", [((9, -8), 2.5, 1.09), ((-7, 5), -3, 0.92)])
def test_known_transform_is_recovered(task, shift, degrees, scale):
    first, second = samples.load_pair(task)
    fusion = transfuse.fusion_of(
        [first, transform_image(second, shift, degrees, scale)], task, "mean", align=True
    )
    height, width = first.shape[:2]
    rotation = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, scale)
    corners = get_corners(first.shape)
    expected = transform_points(np.vstack([rotation, [0, 0, 1]]), corners) + shift
    assert np.abs(transform_points(fusion.report.frames[1].motion, corners) - expected).max() < 3


@pytest.mark.parametrize("task", ["infrared", "medical"])
@pytest.mark.parametrize("offset, is_moved", [(1, False), (6, True)])
def test_pair_is_moved_only_if_clearly_misregistered(task, offset, is_moved):
    first, second = samples.load_pair(task)
    fusion = transfuse.fusion_of([first, np.roll(second, offset, (0, 1))], task, "mean", align=True)
    assert (fusion.report.frames[1].motion is not None) == is_moved


@pytest.mark.parametrize("options", [{"align": True}, {"points": CONTROL_POINTS}])
def test_narrower_thermal_view_is_located_in_the_visible_image(options):
    fusion = transfuse.fusion_of([NARROW, VISIBLE], "infrared", "mean", **options)
    assert (
        np.abs(
            transform_points(fusion.report.frames[0].motion, VISIBLE_POINTS) - CONTROL_POINTS[:, :2]
        ).max()
        < 1
    )
    np.testing.assert_allclose(fusion.image[260:], VISIBLE[260:], atol=1)  # beyond the thermal view


def test_valid_pixels_are_unchanged_beside_missing_ones():
    masked = np.ma.array(THERMAL, mask=False)
    masked[:, :100] = np.ma.masked
    stack = transfuse.fusion_of([masked, VISIBLE], "infrared", "mean").stack
    np.testing.assert_array_equal(stack.pixels(0)[:, 100:], THERMAL[:, 100:])


def test_output_has_the_size_of_the_reference():
    fused = transfuse.fuse(
        [NARROW, VISIBLE], "infrared", "mean", points=CONTROL_POINTS, reference=0
    )
    assert fused.shape == (100, 135, 3)


@pytest.mark.parametrize(
    "other", [samples.load_sample("exposure", "truth"), np.zeros_like(VISIBLE)]
)
def test_unrelated_or_blank_image_is_refused(other):
    with pytest.raises(transfuse.InputError, match=r"image 2 cannot be registered.*--points"):
        transfuse.fuse([THERMAL, other], "infrared", align=True)


def test_resize_refuses_different_aspect_ratios():
    assert (
        transfuse.fuse([THERMAL[::3, ::3], VISIBLE], "infrared", resize=True).shape == VISIBLE.shape
    )
    with pytest.raises(transfuse.InputError, match="stretch|aspect"):
        transfuse.fuse([THERMAL[:, :400], VISIBLE], "infrared", resize=True)
