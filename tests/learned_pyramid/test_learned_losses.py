"""The learned rule's loss terms, on cases that can be worked out by hand."""

import math

import pytest
import torch

from transfuse.learned_pyramid import losses

STEP = (torch.arange(64) >= 32).expand(1, 64, 64) * 0.5 + 0.2  # 0.2 on the left, 0.7 on the right
FLAT = torch.full((1, 64, 64), 0.4)


def test_edge_loss_is_low_for_a_copy_and_high_without_the_edge():
    frames = torch.stack([STEP, FLAT])
    assert (
        losses.compute_edge_loss(STEP, frames)
        < 0.06
        < 0.98
        < losses.compute_edge_loss(FLAT, frames)
    )


def test_reference_loss_of_a_constant_offset_is_that_offset():
    assert losses.compute_reference_loss(STEP + 0.1, STEP) == pytest.approx(0.1, abs=1e-5)


def test_halo_loss_ignores_a_constant_mix_and_sees_shading():
    frames = torch.stack([STEP, FLAT])
    assert losses.compute_halo_loss(0.6 * STEP + 0.4 * FLAT + 0.1, frames) < 1e-6
    assert losses.compute_halo_loss(STEP + torch.linspace(0, 0.1, 64)[:, None], frames) > 0.01


@pytest.mark.parametrize("spot_level", [0.2, 0.6])
def test_rim_loss_allows_only_compact_features_that_a_frame_has(spot_level):
    with_spot = FLAT.clone()
    with_spot[:, 24:32, 24:32] = spot_level
    assert losses.compute_rim_loss(with_spot + 0.2, torch.stack([FLAT + 0.2, with_spot])) < 1e-6
    loss = losses.compute_rim_loss(with_spot, torch.stack([FLAT, FLAT]))
    assert loss == pytest.approx((0.2 - losses.RIM_TOLERANCE) / 64, rel=1e-4)


def test_rim_loss_sees_a_rim_along_a_step_of_the_darker_frame():
    frames, with_rim = torch.stack([STEP / 2, FLAT]), FLAT.clone()
    with_rim[..., 32:36] += 0.1
    assert losses.compute_rim_loss(FLAT, frames) == 0
    assert losses.compute_rim_loss(with_rim, frames) > 0.09 / 16


@pytest.mark.parametrize("retention, expected", [(1, 0), (0.5, 0.16), (0, 3.51), (2.2, 0.3)])
def test_spot_loss_depends_on_the_retained_fraction(retention, expected):
    spots = torch.zeros(1, 64, 64)
    spots[:, 6::16, 6::16] = 0.2
    assert losses.compute_spot_loss(retention * spots, spots, 16) == pytest.approx(
        expected, abs=0.01
    )


def test_heat_loss_is_the_logarithm_of_the_shortfall_except_for_a_silhouette():
    kernel, thermal = ((STEP > 0.5) * 2 - 1)[:, None] / (32 * 64), STEP / 2
    half_contrast = 0.16 * STEP
    loss = losses.compute_heat_loss(half_contrast, torch.stack([thermal, FLAT]), kernel)
    assert loss == pytest.approx(2048 / 800 * math.log(1.5), abs=1e-3)
    assert losses.compute_heat_loss(FLAT, torch.stack([thermal, 0.9 - STEP]), kernel) == 0


def test_clipping_loss_starts_at_45_percent_of_the_room():
    assert losses.compute_clipping_loss(FLAT + 0.6, FLAT + 0.4) == pytest.approx(0.11, abs=1e-6)


def test_detail_loss_is_zero_for_the_sharpest_frame():
    frames = torch.stack([STEP, FLAT])
    assert losses.compute_detail_loss(STEP, frames) == 0 < losses.compute_detail_loss(FLAT, frames)


def test_shadow_loss_is_the_distance_below_80_percent_of_the_brightest_frame():
    assert losses.compute_shadow_loss(FLAT / 4, FLAT / 2) == pytest.approx(0.06, abs=1e-6)


def test_seam_loss_counts_only_an_edge_that_no_frame_has():
    assert losses.compute_seam_loss(STEP, torch.stack([STEP, FLAT])) == 0
    assert losses.compute_seam_loss(STEP, torch.stack([FLAT, FLAT])) > 0.01
