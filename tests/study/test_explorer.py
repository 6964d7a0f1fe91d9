"""The explorer's behaviour, without a browser. test_browser.py covers it in JupyterLab."""

import io
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from PIL import Image

import transfuse
from study import CHECKOUT, samples
from study.widgets import explorer as explorer_module
from study.widgets.explorer import Explorer
from study.widgets.panel import format_colour_bar
from study.widgets.viewer import WEIGHT_MAP
from transfuse import store
from transfuse.methods.overlay import PALETTES


def upload_image(explorer, name, image):
    Image.fromarray(image).save(content := io.BytesIO(), "png")
    file = {"name": name, "type": "image/png", "content": content.getvalue()}
    explorer.uploads.button.value = [file | {"size": 0, "last_modified": datetime.now(UTC)}]


def build_explorer(frames, task="focus", **arguments):
    explorer = Explorer(**arguments)
    for name, frame in zip(("a.png", "b.png"), frames, strict=True):
        upload_image(explorer, name, frame)
    explorer.task.value = task
    return explorer


def load_small_pair(task):
    return [image[::3, ::3] for image in samples.load_pair(task)]


def press_fuse(explorer):
    """Return the text of the status line afterwards."""
    explorer.fuse_button.click()
    return explorer.status.value.split(">", 1)[1].removesuffix("</div>")


@pytest.fixture
def explorer(pair):
    return build_explorer(pair)


def test_uploads_append_with_unique_names_and_can_be_reordered(explorer, pair):
    upload_image(explorer, "a.png", pair[1])
    explorer.uploads.file_list.index = 2
    explorer.uploads.move_selected_up()
    assert [path.name for path in explorer.get_input_paths()] == ["a.png", "a (2).png", "b.png"]
    explorer.uploads.remove_all()
    assert [path.name for path in explorer.get_input_paths()] == ["near.png", "far.png"]


def test_changing_task_clears_results(explorer):
    press_fuse(explorer)
    assert all(panel.fusion for panel in explorer.panels)
    explorer.task.value = "infrared"
    assert not any(panel.fusion for panel in explorer.panels)
    assert "thermal image goes first" in explorer.status.value


def test_size_error_names_file_and_resize_control(pair):
    explorer = build_explorer([pair[0][::2, ::2], pair[1]], "infrared")
    message = press_fuse(explorer)
    assert "a.png" in message and "“Resize”" in message
    assert "--" not in message and explorer.uploads.directory.name not in message
    explorer.resize.value = True
    assert "Fused 2 frames" in press_fuse(explorer)


def test_path_relative_to_repository_root_is_found_from_notebooks_directory(monkeypatch):
    monkeypatch.chdir(CHECKOUT / "notebooks")
    explorer = Explorer(weights="lib/transfuse/weights/densefuse.safetensors")
    assert explorer.weights_by_method["densefuse"].is_file()
    explorer.path.value = "data/samples/medical"
    assert explorer.get_input_paths() == [CHECKOUT / "data" / "samples" / "medical"]
    explorer.path.value = "missing"
    assert press_fuse(explorer).startswith("Error: no such file")


def test_interrupt_clears_result_and_reports_stop(explorer, monkeypatch):
    def interrupt(*_arguments, **_options):
        raise KeyboardInterrupt

    press_fuse(explorer)
    monkeypatch.setattr(explorer_module, "fusion_of", interrupt)
    explorer.panels[0].method.value = "max"
    assert "Stopped" in explorer.status.value and explorer.panels[0].body.layout.display == "none"


def test_inferred_weight_map_is_labelled(explorer):
    explorer.panels[0].method.value = "edge"
    press_fuse(explorer)
    explorer.viewer.layer.value = WEIGHT_MAP
    own, inferred = (panel.caption.value for panel in explorer.panels)
    assert "own weight map" in own and "Inferred" not in own and "Inferred" in inferred


def test_custom_weights_apply_to_their_method_and_are_named(tmp_path, pair):
    record = store.read_record(store.shipped("densefuse"))
    tensors = store.read_tensors(store.shipped("densefuse"), "")
    tensors["network.decode.4.bias"] += 0.1
    store.write_tensors(weights := tmp_path / "custom.safetensors", "weights", tensors, record)
    explorer = build_explorer(pair, beside="densefuse", weights=weights)
    press_fuse(explorer)
    panel = explorer.panels[1]
    np.testing.assert_array_equal(panel.result, transfuse.fuse(pair, "focus", weights=weights))
    assert panel.result.mean() > transfuse.fuse(pair, "focus", "densefuse").mean() + 10
    assert "custom.safetensors" in panel.title.value
    assert panel.save_controls.file_name.value == "a_focus_densefuse_custom.png"


@pytest.mark.parametrize(
    "task, method, option, value",
    [
        ("infrared", "learned-pyramid", "heat", 2),
        ("exposure", "learned-pyramid", "brightness", -0.5),
        ("exposure", "learned-pyramid", "brightness", 1),
        ("medical", "overlay", "opacity", 0.9),
        ("infrared", "overlay", "palette", list(PALETTES)[-1]),
    ],
)
def test_changing_option_fuses_again_and_updates_labels(task, method, option, value):
    frames = load_small_pair(task)
    explorer = build_explorer(frames, task)
    panel = explorer.panels[0]
    panel.method.value = method
    press_fuse(explorer)
    panel.controls[option].value = value
    expected = transfuse.fuse(frames, task, method, **{option: value})
    np.testing.assert_array_equal(panel.result, expected)
    assert f"{option}={value}" in panel.title.value
    assert f"{option}={value}" in panel.save_controls.file_name.value
    assert ("values of a.png" in panel.caption.value) == (method == "overlay")


def test_typed_file_name_survives_option_change():
    explorer = build_explorer(load_small_pair("medical"), "medical", beside="overlay")
    explorer.panels[1].method.value = "overlay"
    press_fuse(explorer)
    panel = explorer.panels[1]
    panel.save_controls.file_name.value = "typed.tif"
    panel.controls["opacity"].value = 0.9
    assert panel.save_controls.file_name.value == "typed.tif"


def test_value_ranges_set_result_and_legend():
    frames = load_small_pair("infrared")
    explorer = build_explorer(frames, "infrared")
    panel = explorer.panels[0]
    panel.method.value, explorer.value_ranges.value = "overlay", "40:120, auto"
    press_fuse(explorer)
    expected = transfuse.fuse(frames, "infrared", "overlay", value_ranges=[(40, 120), None])
    np.testing.assert_array_equal(panel.fusion.image, expected)
    assert "<span>40</span>" in panel.caption.value and "<span>120</span>" in panel.caption.value
    colour_bar = format_colour_bar(replace(panel.fusion.legend, unit="°C"), "a.png")
    assert "40 °C" in colour_bar and "120 °C" in colour_bar


@pytest.mark.parametrize("text", ["warm", "40:x,auto", "40:10,auto", "1:2,auto,auto"])
def test_invalid_value_ranges_show_error_and_no_result(pair, text):
    explorer = build_explorer(pair, "infrared")
    explorer.value_ranges.value = text
    message = press_fuse(explorer)
    assert message.startswith("Error") and "ranges" in message
    assert not any(panel.fusion for panel in explorer.panels)


def test_status_reports_registration():
    near, far = samples.load_pair("focus")
    explorer = build_explorer([near[:200, :300], far[3:203, 4:304]])
    message = press_fuse(explorer)
    assert explorer.panels[0].fusion.report.frames and "Preprocessing" in message
