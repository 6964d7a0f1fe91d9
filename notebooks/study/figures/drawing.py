"""The plots that the notebooks share. Images are shown on a fixed scale, never normalised."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from IPython.display import DisplayHandle, display
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle

from study.ablations.effects import Effect
from study.scores.tables import compute_interval
from transfuse.methods import METHODS

WIDTH, PRINT_WIDTH = 11, 7.2  # figure widths in inches, for the screen and for a page
MARKERS = "osD^vP*Xph<>d"
Images = Mapping[str, Any]
Box = tuple[int, int, int]  # left, top and side, in pixels


def apply_style(font_scale: float = 0.85) -> None:
    """Set the plotting style. Inline figures are JPEG, which keeps the notebooks small."""
    from matplotlib_inline.backend_inline import set_matplotlib_formats

    sns.set_theme("notebook", "ticks", "colorblind", font_scale=font_scale)
    plt.rcParams.update({"figure.dpi": 100, "figure.constrained_layout.use": True})
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "pdf.fonttype": 42})
    set_matplotlib_formats("jpeg", pil_kwargs={"quality": 88})


def get_method_style(method: str) -> dict[str, Any]:
    """Return the method's `color` and `marker`, fixed across the study. Other names are grey."""
    if method not in METHODS:
        return {"color": "grey", "marker": "o"}
    index, colours = list(METHODS).index(method), sns.color_palette("colorblind")
    # Ten colours and thirteen markers give 130 pairs before one repeats.
    return {"color": colours[index % len(colours)], "marker": MARKERS[index % len(MARKERS)]}


def draw_grid(
    rows: Images | Sequence[Images],
    *,
    zoom: Box | list[Box | None] | None = None,
    limits: tuple[float, float] | None = None,
    cmap: str = "gray",
    bar: str = "",
    width: float = WIDTH,
) -> Figure:
    """Draw rows of {title: image}, each (H, W) or (H, W, 3), in a figure `width` inches wide.

    All share one scale: `limits`, or else 0..255 for uint8 and 0..1 for other types. `bar` labels
    a colour bar. `zoom` is a box to enlarge in every panel's corner, or a list with one per row.
    """
    rows = [rows] if isinstance(rows, Mapping) else rows
    column_count = max(map(len, rows))
    shapes = [np.squeeze(next(iter(row.values()))).shape for row in rows]
    heights = [shape[0] / shape[1] for shape in shapes]
    title_line_count = sum(1 + max(title.count("\n") for title in row) for row in rows)
    font_size = FontProperties(size=plt.rcParams["axes.titlesize"]).get_size_in_points()
    title_height = title_line_count * font_size * 0.02 + 0.1 * len(rows)  # inches
    size = width, sum(heights) * width / column_count * (0.9 if bar else 1) + title_height
    figure, axes = plt.subplots(
        len(rows), column_count, figsize=size, squeeze=False, height_ratios=heights
    )
    for ax in axes.flat:
        ax.axis("off")
    boxes = zoom if isinstance(zoom, list) else [zoom] * len(rows)
    for row, row_axes, box in zip(rows, axes, boxes, strict=True):
        for ax, (title, pixels) in zip(row_axes, row.items(), strict=False):
            image = np.squeeze(np.asarray(pixels))
            low, high = limits or (0, 255 if image.dtype == np.uint8 else 1)
            mappable = ax.imshow(image, cmap, vmin=low, vmax=high)
            ax.set_title(title, parse_math=False)
            ax.add_patch(Rectangle((0, 0), 1, 1, transform=ax.transAxes, fill=False, color="0.6"))
            if box:
                left, top, side = box
                ax.add_patch(Rectangle((left, top), side, side, fill=False, color="gold"))
                inset = ax.inset_axes((0.5, 0.5, 0.5, 0.5), xticks=[], yticks=[], anchor="NE")
                crop = image[top : top + side, left : left + side]
                inset.imshow(crop, cmap, vmin=low, vmax=high, interpolation="nearest")
                inset.spines[:].set(color="gold", visible=True)
    if bar:
        figure.colorbar(mappable, ax=axes, label=bar, shrink=0.8, aspect=25, pad=0.01)
    return figure


def show_images(rows: Images | Sequence[Images], **options: Any) -> None:
    """Draw and display a grid of images. `options` are those of `draw_grid`."""
    draw_grid(rows, **options)
    plt.show()


def draw_paired_gains(ax: Any, gains: Mapping[str, np.ndarray], label: str) -> None:
    """Draw each method's per-scene gains as dots, with the mean and its 95% bootstrap interval."""
    for y, (method, values) in enumerate(gains.items()):
        mean, low, high = compute_interval(values)
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
        ax.scatter(values, y + jitter, s=9, alpha=0.45, **get_method_style(method))
        ax.errorbar(
            mean, y, xerr=[[mean - low], [high - mean]], color="black", marker="|", capsize=3
        )
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set_yticks(range(len(gains)), list(gains), parse_math=False)
    ax.set_xlabel(label)
    ax.set_ylim(len(gains) - 0.5, -0.5)


def draw_forest_plot(
    effects: Mapping[str, Mapping[str, Effect]], label: str, width: float = WIDTH
) -> Figure:
    """Draw a panel of paired gains per title in `effects`. Triangles mark the seeds' means."""
    row_count = len(next(iter(effects.values())))
    size = width, 0.8 + 0.3 * row_count
    figure, axes = plt.subplots(1, len(effects), figsize=size, sharey=True, squeeze=False)
    for ax, (title, rows) in zip(axes[0], effects.items(), strict=True):
        scene_gains = {name: effect.gains.mean(axis=0) for name, effect in rows.items()}
        draw_paired_gains(ax, scene_gains, label)
        for y, effect in enumerate(rows.values()):
            if len(means := effect.seed_means) > 1:
                ax.plot(means, [y + 0.3] * len(means), "^", color="C3", markersize=3)
        ax.set_title(f"{title}, n = {effect.gains.shape[1]}", parse_math=False)
        ax.locator_params("x", nbins=2)
    return figure


def draw_training_curves(history: Sequence[Mapping[str, float]]) -> Figure:
    """Draw a run's training loss and each validation metric against the step."""
    names = list(dict.fromkeys(name for row in history for name in row if name != "step"))
    figure = Figure(figsize=(min(WIDTH, 3.6 * len(names)), 2.4))
    for ax, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        points = np.array([(row["step"], row[name]) for row in history if name in row])
        ax.plot(*points.T, marker="" if name == "loss" else ".")
        ax.set(xlabel="step", title="training loss" if name == "loss" else f"validation: {name}")
    return figure


class LivePlot:
    """A `watch` callback for `train` that redraws the training curves in one output."""

    handle: DisplayHandle | None = None

    def __call__(self, history: Sequence[Mapping[str, float]]) -> None:
        if self.handle:
            self.handle.update(draw_training_curves(history))
        else:
            self.handle = display(draw_training_curves(history), display_id=True)
