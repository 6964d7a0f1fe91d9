"""The widget at the end of 04_fuse: upload images, fuse them by two methods, compare, and save."""

from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import ipywidgets as w

from study.figures import drawing
from study.notebook import resolve_input_path
from study.samples import ROLES, get_sample_path
from study.widgets.controls import build_row, capture_outputs, set_visible, show_with_fallback
from study.widgets.messages import StatusLine
from study.widgets.panel import NO_METHOD, ResultPanel
from study.widgets.uploads import UploadList
from study.widgets.viewer import Viewer
from transfuse import fusion_of, methods
from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import PathLike
from transfuse.base.tasks import TASKS
from transfuse.cli.options import parse_value_ranges

ORDER_HINTS = {
    "infrared": "The thermal image goes first.",
    "medical": "A PET or SPECT image goes first.",
}
# Keyed by label, because a Dropdown whose value is None is rendered blank.
ALIGN_CHOICES = {"task's default": None, "yes": True, "no": False}
WIDE_TEXT = {"width": "600px", "max_width": "95%"}


class Explorer(w.VBox):
    """Two results side by side: the task's default method on the left, and `beside` on the right.

    `weights` replaces the shipped weights of the method that it was trained for.
    """

    def __init__(self, beside: str = "mean", weights: PathLike = "", device: str = "auto") -> None:
        self.device, self.has_fused = device, False
        self.weights_by_method: dict[str, Path] = {}
        if weights:
            path = resolve_input_path(weights)
            self.weights_by_method[methods.resolve_method("focus", None, {"weights": path})] = path
        self.uploads, self.viewer, self.status = UploadList(), Viewer(), StatusLine()
        self.path = w.Text(
            description="or a path",
            placeholder="a directory or multi-page TIFF on the machine where Jupyter runs",
            layout=WIDE_TEXT,
        )
        self.task = w.Dropdown(options=list(TASKS), value="focus", description="Task")
        self.align = w.Dropdown(options=list(ALIGN_CHOICES), description="Align")
        self.resize, self.deghost = (
            w.Checkbox(value, description=label, indent=False, layout={"width": "auto"})
            for label, value in (("Resize", False), ("Remove ghosts", True))
        )
        self.value_ranges = w.Text(
            description="Value ranges",
            style={"description_width": "initial"},
            placeholder="automatic; or LOW:HIGH for each image, in its own unit, as in 10:40,auto",
            layout=WIDE_TEXT,
        )
        self.fuse_button = w.Button(description="Fuse", button_style="primary")
        self.panels = [
            ResultPanel(
                label, self.viewer, self.status.wrap_action(partial(self.fuse_panel, index))
            )
            for index, label in enumerate(("Method", "Versus"))
        ]
        super().__init__([
            self.uploads,
            self.path,
            build_row([self.task, self.align, self.resize, self.deghost]),
            self.value_ranges,
            build_row([self.fuse_button, self.status]),
            self.viewer,
            build_row(self.panels),
        ])  # fmt: skip
        self.apply_task(beside)
        self.fuse_button.on_click(self.status.wrap_action(self.fuse_panels))
        self.task.observe(lambda _: self.apply_task(self.panels[1].method.value), "value")
        self.uploads.observe(lambda _: self.select_uploads(), "paths")
        for control in (self.path, self.align, self.resize, self.deghost, self.value_ranges):
            control.observe(lambda _: self.clear_results(), "value")
        self.viewer.on_change(lambda _: [panel.redraw() for panel in self.panels])

    def show(self) -> None:
        """Fuse the bundled pair, and display the explorer."""
        self.status.set_text(self.fuse_panels())
        results = {panel.heading: panel.result for panel in self.panels if panel.fusion}
        show_with_fallback(self, capture_outputs(drawing.show_images, rows=results)[0])

    def clear_results(self) -> None:
        """Discard the results, which no longer match the inputs."""
        self.has_fused = False
        set_visible(self.viewer, False)
        for panel in self.panels:
            panel.clear_result()
        self.status.set_text(self.get_prompt())

    def get_prompt(self) -> str:
        """Return the status message that precedes fusion."""
        return f"Press Fuse. {ORDER_HINTS.get(self.task.value, '')}"

    def select_uploads(self) -> None:
        """Make the uploads the input, by clearing the path."""
        self.path.value = ""
        self.clear_results()

    def apply_task(self, second_method: str) -> None:
        """Show the selected task's methods and controls."""
        task = self.task.value
        self.clear_results()
        self.panels[0].set_task(task, TASKS[task].method)
        self.panels[1].set_task(task, second_method)
        set_visible(self.resize, not TASKS[task].single_modality)
        set_visible(self.deghost, task == "exposure")

    def get_input_paths(self) -> list[Path]:
        """Return the typed path, or else the uploads, or else the task's bundled pair."""
        if typed_path := self.path.value.strip():
            return [resolve_input_path(typed_path)]
        task = self.task.value
        return list(self.uploads.paths) or [get_sample_path(task, role) for role in ROLES[task]]

    def get_shared_options(self) -> dict[str, Any]:
        """Return the keywords of `transfuse.fuse` that apply to both panels."""
        task, ranges_text = self.task.value, self.value_ranges.value.strip()
        with reraise_as_input_error("Value ranges", ValueError):
            value_ranges = parse_value_ranges(ranges_text) if ranges_text else None
        return {
            "align": ALIGN_CHOICES[self.align.value],
            "resize": self.resize.value and not TASKS[task].single_modality,
            "deghost": None if self.deghost.value or task != "exposure" else False,
            "value_ranges": value_ranges,
            "progress": False,
        }

    def fuse_panels(self) -> str:
        """Fuse for both panels. Return a status message."""
        self.clear_results()
        if all(panel.method.value == NO_METHOD for panel in self.panels):
            raise InputError("choose a method first")
        self.has_fused = True
        left_message, right_message = self.fuse_panel(0), self.fuse_panel(1)
        return left_message or right_message

    def fuse_panel(self, index: int) -> str:
        """Update one panel, once Fuse has been pressed. Return what was done to the frames."""
        if not self.has_fused:
            return self.get_prompt()
        panel = self.panels[index]
        method, options = panel.method.value, panel.get_options()
        if method == NO_METHOD:
            panel.clear_result()
            return ""
        self.status.set_text(f"Fusing with {method}...")
        if "device" in signature(methods.load_method(method, {})).parameters:
            options["device"] = self.device
        if weights := self.weights_by_method.get(method):
            options["weights"] = weights
        panel.fusion = None
        try:
            options |= self.get_shared_options()
            fusion = fusion_of(self.get_input_paths(), self.task.value, method, **options)
            sources = enumerate(fusion.stack.sources, 1)
            labels = [f"{number}. {Path(source.name).name}" for number, source in sources]
            if list(self.viewer.frame.options) != labels:
                self.viewer.frame.options, self.viewer.frame.index = labels, 0
            panel.show_result(fusion, weights)
        except BaseException:  # an interrupt too must not leave the previous result on display
            panel.clear_result()
            raise
        set_visible(self.viewer, True)
        summary, report = f"Fused {len(labels)} frames", str(fusion.report)
        return f"{summary}. Preprocessing: {report}." if report else f"{summary} as they are."
