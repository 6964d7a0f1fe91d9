"""The palette overlay, whose colours must be readable against its legend."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transfuse
from study import samples
from transfuse.evaluation import compute_luma_uint8
from transfuse.image.legend import Legend
from transfuse.image.source import create_array_source
from transfuse.methods.overlay import PALETTES, fuse_overlay, get_palette_colours
from transfuse.pipeline.prepare import prepare_stack


@given(st.sampled_from(list(PALETTES)), st.floats(0, 1))
def test_overlay_blends_the_palette_with_the_visible_luma(palette, opacity):
    thermal, visible = (x[100:140, 200:260] for x in samples.load_pair("infrared"))
    fusion = transfuse.fusion_of(
        [thermal, visible], "infrared", "overlay", palette=palette, opacity=opacity
    )
    legend = fusion.legend
    assert (legend.low, legend.high) == (thermal.min(), thermal.max())
    indices = np.rint((thermal - legend.low) * 255 / (legend.high - legend.low)).astype(int)
    expected = (
        opacity * legend.colours[indices] + (1 - opacity) * compute_luma_uint8(visible)[..., None]
    )
    assert np.abs(fusion.image - expected).mean() < 0.5
    np.testing.assert_allclose(fusion.weight(0), opacity, atol=1e-6)


@pytest.mark.parametrize("maximum, tolerance", [(350, 0.2), (500, 2)])
def test_temperatures_can_be_read_back_from_the_colours(maximum, tolerance):
    kelvins = np.linspace(280, 350, 64 * 64, dtype=np.float32).reshape(64, 64)
    kelvins[30, 10:40] = maximum  # at 500 K, the scale has a knee
    fusion = transfuse.fusion_of([kelvins, kelvins * 0], "infrared", "overlay", opacity=1)
    legend, colours = fusion.legend, fusion.stack.scale.to_unit(fusion.image) * 255
    nearest = np.abs(colours[:, :, None] - legend.colours).sum(axis=3).argmin(axis=2)
    temperatures = legend.low + nearest / 255 * (legend.high - legend.low)
    assert np.abs(temperatures - kelvins).max() < tolerance
    bar = legend.render()[20:-20, 30]
    assert (bar[0] == legend.colours[-1]).all() and (bar[-1] == legend.colours[0]).all()


def test_false_colour_scan_keeps_its_own_palette_in_either_order():
    scan, other = samples.load_pair("medical")
    pet = samples.simulate_false_colour(other)
    for frames in ([scan, pet], [pet, scan]):
        fusion = transfuse.fusion_of(frames, "medical", "overlay")
        assert np.abs(fusion.image - (pet / 2 + scan[..., None] / 2)).max() < 0.6
        assert fusion.legend is None


@pytest.mark.parametrize("option", [{"opacity": 2}, {"palette": "plaid"}])
def test_invalid_option_error_names_the_option(option, pair):
    with pytest.raises(transfuse.InputError, match=next(iter(option))):
        transfuse.fuse(pair, "infrared", "overlay", **option)


@pytest.mark.parametrize("method", ["overlay", "learned-pyramid"])
def test_visible_image_is_unchanged_where_thermal_pixels_are_missing(method):
    thermal, visible = map(compute_luma_uint8, samples.load_pair("infrared"))
    alpha = np.where(np.arange(thermal.shape[1]) < 300, np.uint8(255), np.zeros_like(thermal))
    fused = compute_luma_uint8(
        transfuse.fuse([np.dstack([thermal] * 3 + [alpha]), visible], "infrared", method)
    )
    assert np.abs(fused.astype(int) - visible)[:, 300:].max() <= 1
    assert np.abs(fused.astype(int) - visible)[:, :300].mean() > 10


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_fixed_range_gives_a_temperature_the_same_colour_in_every_scene(dtype):
    for maximum in (30, 90):
        celsius = np.linspace(20, maximum, 400).reshape(20, 20).astype(dtype)
        fusion = transfuse.fusion_of(
            [celsius, celsius * 0], "infrared", "overlay", opacity=1, value_ranges=[(10, 40), None]
        )
        assert (fusion.legend.low, fusion.legend.high) == (10, 40)
        colour = fusion.stack.scale.to_unit(fusion.image[0, 0]) * 255
        np.testing.assert_allclose(colour, get_palette_colours("inferno")[85], atol=0.5)


@pytest.mark.parametrize(
    "value_ranges, width", [(None, 400), ([(0, 5), None], 400), ([None, (-500, 500)], 1000)]
)
def test_overlay_uses_the_files_window_unless_a_range_is_given(value_ranges, width):
    ct = np.tile(np.int16([-1000, -100, 45, 1500]), (4, 1))  # air, fat, muscle and bone
    sources = [
        replace(create_array_source(np.eye(4, dtype="f4") * 5.5, "pet"), unit="SUV"),
        replace(create_array_source(ct, "ct"), unit="HU", window=(-160, 240)),
    ]
    stack = prepare_stack(sources, "medical", method="overlay", value_ranges=value_ranges)
    fused = fuse_overlay(stack, opacity=0)
    assert fused.colour[0, 2, 0] - fused.colour[0, 1, 0] == pytest.approx(145 / width)
    assert str(fused.legend).endswith(" SUV")
    assert not prepare_stack(sources, "medical", method="mean").fixed_ranges


def test_anatomy_is_no_brighter_where_the_overlaid_scan_is_missing():
    pet = np.ma.masked_array(np.zeros((8, 8), np.uint8), np.eye(8))
    fused = transfuse.fuse([pet, np.full((8, 8), 200, np.uint8)], "medical", "overlay")
    assert np.abs(fused.astype(int) - 100).max() <= 2


def test_legend_labels_are_rounded_to_the_range_and_show_the_unit():
    legend = Legend(get_palette_colours("hot"), -4.5e-5, 21.5362, "SUV")
    assert str(legend) == "colours run from 0 to 21.54 SUV"
    assert not np.array_equal(legend.render(), replace(legend, unit="").render())
