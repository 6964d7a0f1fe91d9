"""The explorer's view controls: layer, source frame, wipe, zoom and pan."""

from collections.abc import Callable

import cv2
import ipywidgets as w
import numpy as np
from numpy import ndarray as Array

from study.widgets.controls import build_row

VIEW_SIZE = 520  # the longer side of a rendered view, in pixels
RESULT, WEIGHT_MAP = "Result", "Weight map"


class Viewer(w.VBox):
    """One set of controls for both panels, so that they always show the same region."""

    def __init__(self) -> None:
        self.layer = w.ToggleButtons(options=[RESULT, WEIGHT_MAP])
        self.frame = w.Dropdown(description="Frame")
        self.wipe = w.IntSlider(0, description="Wipe", tooltip="Reveal the frame from the left, %")
        self.zoom = w.IntSlider(1, min=1, max=16, description="Zoom")
        self.pan_x, self.pan_y = (w.IntSlider(50, description=name) for name in ("Pan x", "Pan y"))
        rows = [self.layer, self.frame, self.wipe], [self.zoom, self.pan_x, self.pan_y]
        super().__init__(list(map(build_row, rows)))

    def on_change(self, callback: Callable[[object], None]) -> None:
        """Call `callback` whenever a control's value changes."""
        for row in self.children:
            for control in row.children:
                control.observe(callback, "value")

    def render_region(self, image: Array) -> Array:
        """Return the visible region of a uint8 image as RGB, enlarged without interpolation."""
        height, width = (max(1, length // self.zoom.value) for length in image.shape[:2])
        top = (image.shape[0] - height) * self.pan_y.value // 100
        left = (image.shape[1] - width) * self.pan_x.value // 100
        factor = VIEW_SIZE / max(height, width)
        size = max(1, round(width * factor)), max(1, round(height * factor))
        interpolation = cv2.INTER_NEAREST if factor > 1 else cv2.INTER_AREA
        region = image[top : top + height, left : left + width]
        view = cv2.resize(region, size, interpolation=interpolation)
        return view if view.ndim == 3 else cv2.cvtColor(view, cv2.COLOR_GRAY2RGB)

    def render_view(self, image: Array, load_frame: Callable[[], Array]) -> Array:
        """Return `render_region` of `image`, with the frame's to the left of the gold wipe line."""
        view = self.render_region(image)
        if column := view.shape[1] * self.wipe.value // 100:
            view[:, :column] = self.render_region(load_frame())[:, :column]
            view[:, column : column + 1] = np.array([255, 215, 0])
        return view
