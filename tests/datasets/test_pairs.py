"""Discovery and loading of the pairs in a user's directory."""

import numpy as np
import pytest
from PIL import Image

from transfuse import InputError
from transfuse.datasets.pairs import find_pairs, load_pair


def write_images(root, *names, size=(8, 6)):
    for name in names:
        (root / name).parent.mkdir(exist_ok=True)
        Image.new("L", size).save(root / name)


@pytest.mark.parametrize(
    "task, a, b",
    [
        ("infrared", "ir/1.png", "vi/1.jpg"),
        ("infrared", "Thermal/1.png", "RGB/1.png"),
        ("infrared", "1/x_thermal.png", "1/x_rgb.png"),
        ("exposure", "under/1.png", "over/1.png"),
        ("medical", "MRI/1.png", "CT/1.png"),
        ("focus", "source_1/1.png", "source_2/1.png"),
    ],
)
def test_find_pairs_orders_sources_by_role(tmp_path, task, a, b):
    write_images(tmp_path, a, b)
    assert find_pairs(tmp_path, task) == {"1": {"a": tmp_path / a, "b": tmp_path / b}}


def test_find_pairs_ignores_label_directory(tmp_path):
    write_images(tmp_path, *(f"{d}/{n}.png" for d in ("ir", "vi", "labels") for n in (1, 2)))
    assert find_pairs(tmp_path, "infrared")["2"]["b"] == tmp_path / "vi" / "2.png"


def test_find_pairs_does_not_take_scene_names_for_roles(tmp_path):
    write_images(
        tmp_path, *(f"{d}/{n}.png" for d in ("low", "high", "x") for n in ("under", "over"))
    )
    assert list(find_pairs(tmp_path, "exposure")) == ["high", "low", "x"]


@pytest.mark.parametrize(
    "names, message",
    [
        (["ir/1.png", "ir/2.png", "vi/1.png"], "fails for 2"),
        (["ir/1.png", "ir/1.jpg", "vi/1.png"], "fails for 1"),
        (["left/1.png", "right/1.png"], "is thermal"),
        (["1.png", "2.png"], "found no pairs"),
    ],
)
def test_find_pairs_rejects_ambiguous_layouts(tmp_path, names, message):
    write_images(tmp_path, *names)
    with pytest.raises(InputError, match=message):
        find_pairs(tmp_path, "infrared")


def test_load_pair_scales_16_bit_thermal_image_and_rejects_unequal_sizes(tmp_path, rng):
    Image.fromarray(rng.integers(7000, 8000, (6, 8), np.uint16)).save(tmp_path / "ir.png")
    write_images(tmp_path, "vi.png")
    (thermal, _), _ = load_pair([tmp_path / "ir.png", tmp_path / "vi.png"], "infrared")
    assert thermal.dtype == np.uint8 and np.ptp(thermal) > 200
    write_images(tmp_path, "vi.png", size=(9, 6))
    with pytest.raises(InputError, match="sizes differ"):
        load_pair([tmp_path / "ir.png", tmp_path / "vi.png"], "infrared")
