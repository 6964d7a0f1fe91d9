"""Counterparts of the papers' image figures. A pair is two uint8 images; widths are in inches."""

from collections.abc import Mapping, Sequence
from itertools import compress, product
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np
import torch
from matplotlib.figure import Figure
from numpy import ndarray as Array
from torch import Tensor

from study import RESULTS
from study.figures import drawing
from study.figures.drawing import PRINT_WIDTH, draw_grid
from study.scores import tables
from transfuse.core.transforms import (
    apply_bezier,
    apply_blur,
    apply_destructions,
    apply_gamma,
    sample_parameters,
)
from transfuse.datasets import catalogue
from transfuse.datasets.pairs import load_scene
from transfuse.evaluation import compute_luma_uint8, score
from transfuse.pipeline import fuse, fusion_of

Pair = Sequence[Array]
COMPARED_METHODS = ("mean", "dwt", "gff", "densefuse", "transfuse", "learned-pyramid")
FOCUS_METHODS = ("mean", "densefuse", "mgff", "gff", "sesf", "edge")


def draw_destructions(patch: Tensor, width: float = drawing.WIDTH) -> Figure:
    """Draw TransFuse's Fig. 2: each destruction of a (1, H, W) patch, above its curve or kernel."""
    ramp, enabled = torch.linspace(0, 1, 64)[None, None], torch.tensor([True])
    # Control points far from the diagonal, so that both curves visibly change the patch.
    points = torch.tensor([[[[0.9, 0.0], [0.5, 1.0]]], [[[0.2, 0.7], [0.9, 0.3]]]])
    curves = {
        "original": lambda x: x,
        "Bézier": lambda x: apply_bezier(x, points[0], ~enabled),
        "Bézier, flipped": lambda x: apply_bezier(x, points[1], enabled),
        "gamma 0.3": lambda x: apply_gamma(x, enabled),
        "gamma 3": lambda x: apply_gamma(x, ~enabled),
    }
    figure, axes = plt.subplots(2, 6, figsize=(width, width * 0.35))
    for (top, bottom), (name, curve) in zip(
        axes.T, [*curves.items(), ("blur", apply_blur)], strict=True
    ):
        top.imshow(curve(patch)[0], "gray", vmin=0, vmax=1)
        top.set_title(name)
        top.axis("off")
        if name in curves:
            bottom.plot(ramp.flatten(), curve(ramp).flatten())
            bottom.set(xlabel="input value", xticks=[0, 1], yticks=[0, 1])
    axes[1, 0].set_ylabel("output value")
    impulse = torch.zeros(1, 41, 41)
    impulse[0, 20, 20] = 1
    bottom.plot(range(-20, 21), apply_blur(impulse)[0].sum(0))
    bottom.set(xlabel="offset, pixels", ylabel="weight")
    return figure


def draw_combinations(patch: Tensor, generator: torch.Generator, width: float = 9) -> Figure:
    """Draw TransFuse's Fig. 3: Algorithm 1's eight outcomes, with their probabilities."""
    parameters, panels = sample_parameters(1, 1, generator=generator)[:, 0], []
    parameters[0, 9:] = torch.tensor(
        [0.0, 1.0]
    )  # a flipped curve and gamma 3, which are easy to see
    for is_applied in product((0, 1), repeat=3):
        names = list(compress(("Bézier", "gamma", "blur"), is_applied))
        probability = 0.6 ** len(names) * 0.4 ** (3 - len(names))
        title = f"{' + '.join(names) or 'unchanged'} ({probability:.1%})"
        panels.append((title, apply_destructions(patch, parameters, is_applied)))
    return draw_grid([dict(panels[:4]), dict(panels[4:])], width=width)


def draw_reconstructions(directory: Path = RESULTS, width: float = PRINT_WIDTH) -> Figure:
    """Draw TransFuse's Fig. 8 from the sweep's stored outputs, with a column per variant."""
    with np.load(directory / "ablation_copies.npz") as stored:
        images = {name: stored[name] for name in stored.files}
    original = images["input"][0].astype(float)
    rows: list[dict[str, Array]] = [{}, {}, {}]
    for name, (clean, destroyed) in images.items():
        title = name.replace(" + ", "\n+ ").replace(", ", ",\n")
        rows[0][title], rows[2][title] = clean, destroyed
        rows[1][title] = 10 * np.abs(clean - original) / 255
    side = len(original)
    figure = draw_grid(rows, zoom=[(side // 3, side // 8, side // 4), None, None], width=width)
    axes = np.reshape(figure.axes, (3, -1))
    for ax in axes[1:].flat:
        ax.set_title("")
    for ax, label in zip(axes[:, 0], ("clean", "absolute error x 10", "destroyed"), strict=True):
        ax.text(-0.03, 0.5, label, transform=ax.transAxes, rotation=90, ha="right", va="center")
    figure.set_figheight(width * (3 / len(images) + 0.06))
    return figure


def find_zoom_box(values: Array) -> drawing.Box:
    """Return the box, a sixth of the short side, with the highest mean of `values` (H, W)."""
    side = min(values.shape) // 6
    mean = cv2.blur(values.astype(np.float32), (side, side), anchor=(0, 0))[:-side, :-side]
    mean[: len(values) // 2, values.shape[1] // 2 - side :] = -1  # the inset would hide it
    mean[:side] = mean[:, :side] = -1  # avoid the image border
    top, left = np.unravel_index(mean.argmax(), mean.shape)
    return int(left), int(top), side


def draw_comparison(
    task: str, scenes: Mapping[str, Pair], methods: Sequence[str] = COMPARED_METHODS
) -> Figure:
    """Draw TransFuse's Figs. 4 to 7 and the edge paper's 3 and 4. Titles give Q_AB/F.

    The zoom is where the methods' fine detail differs most.
    """
    rows, boxes, column_count = [], list[drawing.Box | None](), (len(methods) + 3) // 2
    for name, pair in scenes.items():
        results = {method: fuse(pair, task, method, align=False) for method in methods}
        detail = [cv2.Laplacian(compute_luma_uint8(x), cv2.CV_32F) for x in results.values()]
        panels = [(f"{name}: A", pair[0]), ("B", pair[1])]
        panels += [
            (f"{method}, {score(pair, x, 'q_abf')['q_abf']:.3f}", x)
            for method, x in results.items()
        ]
        rows += [dict(panels[:column_count]), dict(panels[column_count:])]
        boxes += [find_zoom_box(np.std(detail, axis=0))] * 2
    return draw_grid(rows, zoom=boxes, width=PRINT_WIDTH)


def draw_decision_maps(scenes: Mapping[str, Pair]) -> Figure:
    """Draw the edge paper's Fig. 2. Black selects source A, and white source B."""
    rows = []
    for name, pair in scenes.items():
        fusion = fusion_of(pair, "focus", "edge", refine=False, align=False)
        maps = {"decision": fusion.decision().astype(float), "fused": fusion.image}
        rows.append({f"{name}: A": pair[0], "B": pair[1]} | maps)
    return draw_grid(rows, width=PRINT_WIDTH)


def draw_differences(pair: Pair, methods: Sequence[str] = FOCUS_METHODS) -> Figure:
    """Draw the edge paper's Figs. 5 and 6. Where a source is sharp, the difference should be 0."""
    results = {
        method: compute_luma_uint8(fuse(pair, "focus", method, align=False)).astype(float)
        for method in methods
    }
    rows = [
        {f"{method} - {name}": results[method] - compute_luma_uint8(source) for method in group}
        for group in (methods[:3], methods[3:])
        for name, source in zip("AB", pair, strict=True)
    ]
    return draw_grid(rows, limits=(-15, 15), cmap="RdBu_r", bar="grey levels", width=PRINT_WIDTH)


def draw_focus_rules(scenes: Mapping[str, Pair]) -> Figure:
    """Draw the edge paper's Fig. 7: the decision maps before morphology."""
    rows = []
    for name, pair in scenes.items():
        row = {f"{name}: A": pair[0], "B": pair[1]}
        for rule, title in (("sf", "spatial frequency"), ("edge", "edge features")):
            fusion = fusion_of(pair, "focus", "edge", rule=rule, align=False)
            row[title] = fusion.stages["initial"].astype(float)
        rows.append(row)
    return draw_grid(rows, width=PRINT_WIDTH)


def select_public_scenes(task: str, method: str, count: int = 2) -> dict[str, Pair]:
    """Load `count` test scenes, evenly spaced from the method's worst to its median.

    Scenes are ordered by the method's Q_AB/F gain over the best control.
    """
    rows, files = tables.read_scores(task), catalogue.scenes(task)
    gains = tables.compute_gains(rows, method, tables.find_best_control(rows, "q_abf"), "q_abf")
    indices = gains.argsort()[np.linspace(0, len(gains) // 2, count).astype(int)]
    return {name: load_scene(files[name].values()) for name in np.array(sorted(files))[indices]}
