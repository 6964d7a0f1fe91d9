"""The colour scale of an overlay."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array
from PIL import Image, ImageDraw, ImageFont


@dataclass(frozen=True)
class Legend:
    """The colours of 256 evenly spaced values from `low` to `high`."""

    colours: Array  # (256, 3) uint8 RGB
    low: float  # in the overlaid image's own units
    high: float
    unit: str = ""  # such as "°C"; empty if the source does not say

    def __str__(self) -> str:
        return f"colours run from {self.round_value(self.low):g} to {self.format_value(self.high)}"

    def format_value(self, value: float) -> str:
        """Return `value` with the unit, as in "36.6 °C"."""
        return f"{self.round_value(value):g} {self.unit}".rstrip()

    def round_value(self, value: float) -> float:
        """Round `value` to about a thousandth of the range, which is finer than its colours."""
        digits = 3 - math.floor(math.log10(abs(self.high - self.low) or 1))
        return round(value, digits) + 0.0  # the addition turns -0.0 into 0.0

    def render(self) -> Array:
        """Return a colour bar with five labelled ticks, as (H, W, 3) uint8 RGB."""
        margin, bar = 20, self.colours[::-1].repeat(2, axis=0)
        labels = list(map(self.format_value, np.linspace(self.low, self.high, 5)))
        font = ImageFont.load_default(18)
        width = max(170, 72 + round(max(map(font.getlength, labels))))
        canvas = Image.new("RGB", (width, len(bar) + 2 * margin), "white")
        canvas.paste(Image.fromarray(bar[:, None].repeat(40, axis=1)), (10, margin))
        draw = ImageDraw.Draw(canvas)
        rows = np.linspace(margin + len(bar) - 1, margin, len(labels)).round()
        for row, label in zip(rows, labels, strict=True):
            draw.line((50, row, 57, row), "black")
            draw.text((62, row), label, "black", font, anchor="lm")
        return np.array(canvas)
