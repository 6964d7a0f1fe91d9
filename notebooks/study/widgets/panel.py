"""One half of the explorer: a method, its options, and its result."""

import html
from collections.abc import Callable
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any

import cv2
import ipywidgets as w
import numpy as np
from numpy import ndarray as Array

from study.widgets.controls import set_visible
from study.widgets.saving import SaveControls
from study.widgets.viewer import RESULT, VIEW_SIZE, Viewer
from transfuse import Fusion, methods
from transfuse.evaluation import compute_luma_uint8
from transfuse.image.legend import Legend
from transfuse.image.ranges import Scale
from transfuse.io.writers.output import convert_for_display
from transfuse.methods.overlay import PALETTES
from transfuse.metrics import METRICS, compute_metrics

NO_METHOD = "(none)"
SHOWN_METRICS = ("q_abf", "mef_ssim", "q_mi")
SLIDERS = {  # option -> its minimum, its maximum, and the tasks on which it has an effect
    "heat": (0, 2, ("infrared",)),
    "brightness": (-1, 1, ("exposure",)),
    "opacity": (0, 1, ("infrared", "medical")),
}


def build_option_controls(method: str, task: str) -> dict[str, w.ValueWidget]:
    """Return a control for each of the method's options that changes the result's appearance."""
    controls: dict[str, w.ValueWidget] = {}
    for name, parameter in signature(methods.load_method(method, {})).parameters.items():
        if name in SLIDERS and task in SLIDERS[name][2]:
            low, high, _ = SLIDERS[name]
            controls[name] = w.FloatSlider(
                parameter.default, min=low, max=high, step=0.05, continuous_update=False
            )
        elif name == "palette":
            controls[name] = w.Dropdown(options=list(PALETTES), value=parameter.default)
    for name, control in controls.items():
        control.description = name.capitalize()
    return controls


def format_colour_bar(legend: Legend, source_name: str) -> str:
    """Return an overlay's legend as HTML, with its limits in the source's unit."""
    stops = ", ".join(f"rgb({red}, {green}, {blue})" for red, green, blue in legend.colours[::5])
    labels = (
        legend.format_value(legend.low),
        f"values of {source_name}",
        legend.format_value(legend.high),
    )
    spans = "".join(f"<span>{html.escape(label)}</span>" for label in labels)
    return (
        f'<div style="height: 14px; background: linear-gradient(90deg, {stops})"></div>'
        f'<div style="display: flex; justify-content: space-between">{spans}</div>'
    )


def format_scores(fusion: Fusion, result: Array) -> str:
    """Return SHOWN_METRICS of the uint8 `result` as one line of text."""
    if len(fusion.stack) > 2:
        return "The metrics are defined for two frames."
    first, second = (np.rint(luma * 255) for luma in fusion.stack.lumas())
    values, reasons = compute_metrics(first, second, compute_luma_uint8(result), SHOWN_METRICS)
    return " · ".join(
        f"{METRICS[name].label} {reasons.get(name) or format(value, '.3f')}"
        for name, value in values.items()
    )


def format_paragraph(markup: str) -> str:
    """Wrap HTML in a block as wide as the image."""
    style = f"line-height: 1.4; max-width: {VIEW_SIZE}px; overflow-wrap: anywhere"
    return f'<div style="{style}">{markup}</div>'


class ResultPanel(w.VBox):
    """A method selector above its result. A new method or option value calls `on_change`."""

    def __init__(self, label: str, viewer: Viewer, on_change: Callable[[Any], None]) -> None:
        self.viewer, self.on_change = viewer, on_change
        self.fusion: Fusion | None = None
        self.method, self.option_box = w.Dropdown(description=label), w.VBox()
        self.title, self.caption, self.save_controls = w.HTML(), w.HTML(), SaveControls()
        self.image = w.Image(layout={"max_width": "100%", "align_self": "flex-start"})
        self.body = w.VBox(
            [self.title, self.image, self.caption, self.option_box, self.save_controls]
        )
        super().__init__([self.method, self.body], layout={"flex": "1 1 320px"})
        self.method.observe(self.rebuild_options, "value")
        self.clear_result()

    def set_task(self, task: str, preferred_method: str) -> None:
        """List the methods for `task`, and select `preferred_method` if it is one of them."""
        names = [name for name, method in methods.METHODS.items() if task in method.tasks]
        self.task, self.method.options = task, [NO_METHOD, *names]
        self.method.value = preferred_method if preferred_method in names else NO_METHOD
        self.rebuild_options(None)

    def rebuild_options(self, change: Any) -> None:
        """Show the selected method's option controls, at their defaults."""
        has_method = self.method.value not in (None, NO_METHOD)
        self.controls = build_option_controls(self.method.value, self.task) if has_method else {}
        for control in self.controls.values():
            control.observe(self.on_change, "value")
        self.option_box.children = list(self.controls.values())
        self.on_change(change)

    def get_options(self) -> dict[str, Any]:
        """Return the option controls' values, as keywords of `transfuse.fuse`."""
        return {name: control.value for name, control in self.controls.items()}

    def clear_result(self) -> None:
        """Discard the result, and hide everything but the method selector."""
        self.fusion = None
        set_visible(self.body, False)

    def show_result(self, fusion: Fusion, weights: Path | None) -> None:
        """Show `fusion`, labelled with its sources, task, method, options and `weights`."""
        self.fusion = fusion
        self.source_names = [Path(source.name).name for source in fusion.stack.sources]
        settings = [self.task, self.method.value] + [
            f"{name}={value if isinstance(value, str) else format(value, 'g')}"
            for name, value in self.get_options().items()
        ]
        self.heading = ", ".join(settings + ([f"weights from {weights.name}"] if weights else []))
        name_parts = [
            Path(self.source_names[0]).stem,
            *settings,
            *([weights.stem] if weights else []),
        ]
        self.save_controls.set_result(fusion, "_".join(name_parts).replace(" ", "-"))
        self.result = self.convert_to_uint8(fusion.image, fusion.stack.scale)
        self.score_text = format_scores(fusion, self.result)
        self.load_frame = lru_cache(1)(self._load_frame)
        self.load_weight_map = lru_cache(1)(self._load_weight_map)
        set_visible(self.body, True)
        self.redraw()

    def convert_to_uint8(self, image: Array, scale: Scale) -> Array:
        """Return uint8 grey or RGB for display. Other channel counts are shown as their mean."""
        is_linear = any(source.linear for source in self.fusion.stack.sources)
        image = convert_for_display(image, scale, is_linear, np.uint8)
        return image if image.shape[2:] in ((), (3,)) else image.mean(axis=2).astype(np.uint8)

    def _load_frame(self, index: int) -> Array:
        stack = self.fusion.stack
        return self.convert_to_uint8(stack.pixels(index), stack.scales[index])

    def _load_weight_map(self, index: int) -> Array:
        return np.rint(self.fusion.weight(index) * 255).astype(np.uint8)

    def redraw(self) -> None:
        """Render the result or a weight map, as the viewer's controls specify."""
        if not self.fusion:
            return
        index, names, colour_bar = self.viewer.frame.index or 0, self.source_names, ""
        if self.viewer.layer.value == RESULT:
            image, caption = self.result, self.score_text
            if legend := self.fusion.legend:
                colour_bar = format_colour_bar(legend, names[0])
        elif self.fusion.answer.weight_map is not None:
            image = self.load_weight_map(index)
            caption = f"The method's own weight map: white where {names[index]} has weight 1."
        else:
            image = self.load_weight_map(index)
            caption = (
                "Inferred, because this method has no weight map: white where the "
                f"result's detail resembles that of {names[index]}."
            )
        wipe_note = f"Left of the gold line: {names[index]}" if self.viewer.wipe.value else ""
        files = " + ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more"
        title = f"<b>{html.escape(self.heading)}</b><br>{html.escape(files)}"
        self.title.value = format_paragraph(title)
        self.caption.value = format_paragraph(
            f"{colour_bar}{html.escape(caption)}<br>{html.escape(wipe_note)}"
        )
        view = self.viewer.render_view(image, lambda: self.load_frame(index))
        self.image.value = cv2.imencode(".png", view[..., ::-1])[1].tobytes()
