"""The decision map, and its PyTorch image operations against OpenCV's."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt

from transfuse.core import filters, morphology
from transfuse.core.decision import (
    TORCH_OPERATIONS,
    compute_decision_map,
    remove_small_regions,
    upsample_map,
)
from transfuse.methods.opencv_operations import OPENCV_OPERATIONS, view_as_tensor

seeds, lengths = st.integers(0, 10**6), st.integers(1, 70)
parametrize_operations = pytest.mark.parametrize(
    "operations", [TORCH_OPERATIONS, OPENCV_OPERATIONS], ids=["torch", "opencv"]
)


def generate_mask(seed, height, width, blur_size=1, threshold=0.5):
    noise = np.random.default_rng(seed).random((height, width))
    return view_as_tensor(cv2.blur(noise, (blur_size, blur_size)) > threshold)


def assert_labels_match_opencv(mask):
    actual, expected = morphology.label_components(mask), OPENCV_OPERATIONS.label_components(mask)
    label_pairs = (actual * (mask.numel() + 1) + expected).unique()
    assert len(label_pairs) == len(actual.unique()) == len(expected.unique())
    assert torch.equal(actual > 0, mask)


def test_equation_9_gives_ties_to_first_frame():
    decision, margin = compute_decision_map(torch.tensor([[3.0, 1, 2], [1, 3, 2]]))
    assert decision.tolist() == [0, 1, 0] and margin.tolist() == [0.5, 0.5, 0]


@parametrize_operations
def test_small_and_thin_regions_are_removed_unless_confident(operations):
    expected = torch.zeros(1, 1, 100, 100, dtype=torch.int16)
    expected[..., 60:] = 1
    decision, margin = expected.clone(), torch.zeros(1, 1, 100, 100)
    decision[..., 15:35, 15:35], decision[..., 60, :40], decision[..., 70:72, 80:82] = 1, 1, 0
    assert torch.equal(remove_small_regions(decision, 2, 0.05, margin, operations), expected)
    assert remove_small_regions(decision, 2, 0.03, None, operations)[0, 0, 25, 25] == 1
    margin[..., 15:35, 15:35] = 0.8
    assert remove_small_regions(decision, 2, 0.05, margin, operations)[0, 0, 25, 25] == 1


@parametrize_operations
@given(seeds)
def test_remove_small_regions_is_symmetric_in_frames(operations, seed):
    decision = generate_mask(seed, 60, 70, blur_size=21).short()
    swapped = remove_small_regions(1 - decision, operations=operations)
    assert torch.equal(swapped, 1 - remove_small_regions(decision, operations=operations))


@given(seeds, lengths, lengths, st.integers(0, 5))
def test_open_mask_matches_opencv(seed, height, width, radius):
    mask = generate_mask(seed, height, width, blur_size=15)
    expected = OPENCV_OPERATIONS.open_mask(mask, radius)
    assert torch.equal(morphology.open_mask(mask, radius), expected)


@given(seeds, lengths, lengths, st.floats(0.5, 0.65))
def test_label_components_matches_opencv_near_percolation_threshold(seed, height, width, threshold):
    assert_labels_match_opencv(generate_mask(seed, height, width, threshold=threshold))


@pytest.mark.parametrize("quarter_turns", range(4))
def test_label_components_converges_on_serpentine_path(quarter_turns):
    mask = torch.zeros(1, 1, 201, 200, dtype=torch.bool)
    mask[..., ::2, :] = mask[..., 1::4, 0] = mask[..., 3::4, -1] = True
    assert_labels_match_opencv(mask.rot90(quarter_turns, (2, 3)).contiguous())


@given(seeds, lengths, lengths)
def test_fill_from_nearest_matches_euclidean_distance_transform(seed, height, width):
    valid = generate_mask(seed, height, width, threshold=0.99)
    valid[0, 0, seed % height, seed % width] = True
    indices = torch.arange(height * width).view_as(valid)
    nearest = morphology.fill_from_nearest(indices, valid)
    assert valid.flatten()[nearest].all()
    distance = np.hypot(
        *np.subtract(divmod(nearest.numpy(), width), np.divmod(indices.numpy(), width))
    )
    np.testing.assert_allclose(distance[0, 0], distance_transform_edt(~valid[0, 0].numpy()), atol=1)


@parametrize_operations
def test_fill_from_nearest_without_valid_pixels_returns_input(operations):
    values = torch.arange(12).view(1, 1, 3, 4)
    assert torch.equal(operations.fill_from_nearest(values, values < 0), values)


@given(seeds, st.integers(1, 12), st.integers(1, 12))
def test_filter_separable_matches_opencv_on_images_smaller_than_kernel(seed, height, width):
    generator = torch.Generator().manual_seed(seed)
    arguments = [torch.rand(shape, generator=generator) for shape in ((1, 1, height, width), 17, 3)]
    expected = OPENCV_OPERATIONS.filter_separable(*arguments)
    torch.testing.assert_close(filters.filter_separable(*arguments), expected)


@given(lengths, lengths, st.integers(1, 4))
def test_upsample_map_repeats_sampled_pixels(height, width, step):
    sampled = torch.arange(height * width).view(height, width)[::step, ::step]
    expected = sampled.numpy().repeat(step, 0).repeat(step, 1)[:height, :width]
    np.testing.assert_array_equal(upsample_map(sampled, step, height, width), expected)
