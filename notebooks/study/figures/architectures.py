"""Block diagrams of the three networks. Widths and depths are read from the networks themselves."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from torch import nn

from study.figures.drawing import PRINT_WIDTH
from transfuse.core.models import dense, transfuse

DATA, LEARNED, FIXED = "#f0f0f0", "#c6dbef", "#fdd9a8"
Block = tuple[float, float, str, str]  # column, row, text, colour


def draw_panel(
    ax: Any, title: str, blocks: Sequence[Block], paths: Sequence[Sequence[int]]
) -> None:
    """Draw `blocks` on a grid of seven columns, joined by arrows along each path of indices."""
    boxes = []
    for x, y, text, colour in blocks:
        box = FancyBboxPatch(
            (x - 0.37, y - 0.33), 0.74, 0.66, "round,pad=0.02", fc=colour, ec="0.4"
        )
        boxes.append(ax.add_patch(box))
        ax.text(x, y, text, ha="center", va="center", size=6.5)
    for path in paths:
        for a, b in pairwise(path):
            (xa, ya), (xb, yb) = blocks[a][:2], blocks[b][:2]
            arrow = {"arrowstyle": "-|>", "color": "0.25", "shrinkA": 0, "shrinkB": 0, "lw": 0.8}
            start, end = (xa + 0.39, ya), (xb - 0.39, yb)
            if xa == xb:
                start, end = (xa, ya + (yb - ya) * 0.35), (xb, yb - (yb - ya) * 0.35)
            elif ya == yb and xb - xa > 1:  # a skip connection: arc over the blocks in between
                start, end = (xa, ya - 0.35), (xb, yb - 0.35)
                arrow["connectionstyle"] = f"arc3,rad={-0.2 / (xb - xa) ** 0.75}"
            ax.annotate("", end, start, arrowprops=arrow)
    ax.set(
        xlim=(-0.45, 6.45), ylim=(max(b[1] for b in blocks) + 0.45, min(b[1] for b in blocks) - 0.7)
    )
    ax.set_title(title, loc="left", size=8, pad=0)
    ax.axis("off")


def draw_diagram(*panels: tuple[str, Sequence[Block], Sequence[Sequence[int]]]) -> Figure:
    """Draw panels of (title, blocks, paths) below one another, with a legend."""
    heights = [np.ptp([block[1] for block in blocks]) + 1.15 for _, blocks, _ in panels]
    size = PRINT_WIDTH, 0.62 * sum(heights) + 0.2 * len(panels) + 0.2
    figure, axes = plt.subplots(len(panels), figsize=size, height_ratios=heights, squeeze=False)
    for ax, content in zip(axes[:, 0], panels, strict=True):
        draw_panel(ax, *content)
    legend = {"images and maps": DATA, "learned": LEARNED, "fixed": FIXED}
    handles = [
        FancyBboxPatch((0, 0), 1, 1, fc=colour, ec="0.4", label=label)
        for label, colour in legend.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, fontsize=7)
    return figure


def build_row(row: float, *blocks: tuple[str, str], start: int = 0) -> list[Block]:
    """Position blocks of (text, colour) in consecutive columns, from column `start`."""
    return [(x, row, text, colour) for x, (text, colour) in enumerate(blocks, start)]


def format_channel_counts(layers: nn.Module) -> str:
    """Return each ConvBlock's output channels, as in 16-16-16."""
    convs = [layer for layer in layers.modules() if isinstance(layer, nn.Conv2d)]
    return "-".join(str(conv.out_channels) for conv in convs[1::2])


def draw_transfuse() -> Figure:
    """Draw the counterpart of TransFuse's Fig. 1."""
    network = transfuse.TransFuse()
    assert network.transformer is not None
    training = [
        *build_row(0.5, ("training\nimage", DATA), ("destroy\nsubregions", FIXED)),
        (2, 0, f"CNN-Module\n{format_channel_counts(network.cnn)}", LEARNED),
        (2, 1, f"Transformer-\nModule, (c) x {len(network.transformer.layers)}", LEARNED),
        *build_row(
            0.5,
            (f"EnhanceBlock\n{format_channel_counts(network.enhance)}", LEARNED),
            (f"decoder\n{format_channel_counts(network.decoder)}-1", LEARNED),
            ("reconstruction", DATA),
            ("MSE, SSIM, TV\nagainst the\ntraining image", FIXED),
            start=3,
        ),
    ]
    fusing = [
        *build_row(0, ("source A", DATA), ("encoder", LEARNED), ("features", DATA)),
        *build_row(1, ("source B", DATA), ("the same\nencoder", LEARNED), ("features", DATA)),
        *build_row(
            0.5, ("mean, or\nL1-norm rule", FIXED), ("decoder", LEARNED), ("fused", DATA), start=3
        ),
    ]
    attend, mlp = ("norm, self-\nattention, add", LEARNED), ("norm, MLP,\nadd", LEARNED)
    fine, coarse = (f"{n}x{n} pixels" for n in (transfuse.SUB_PATCH_SIZE, transfuse.PATCH_SIZE))
    layer = [
        *build_row(0, (f"fine tokens\n{fine}", DATA), attend, mlp, ("flatten,\nproject", LEARNED)),
        (6, 0, "next fine\ntokens", DATA),
        (2, 1, f"global tokens\n{coarse}", DATA),
        *build_row(1, ("add", FIXED), attend, mlp, ("next global\ntokens", DATA), start=3),
    ]
    return draw_diagram(
        ("(a) Training. A ConvBlock is two 3x3 convolutions with ReLU; each number is one block's "
         "channels.", training, [(0, 1, 2, 4, 5, 6, 7), (1, 3, 4)]),
        ("(b) Fusing", fusing, [(0, 1, 2, 6, 7, 8), (3, 4, 5, 6)]),
        ("(c) One layer of the Transformer-Module", layer, [(0, 1, 2, 3, 6), (2, 4), range(5, 10)]),
    )  # fmt: skip


def draw_edge_network() -> Figure:
    """Draw the counterpart of the edge paper's Fig. 1."""
    layer = f"3x3 conv, {dense.WIDTH};\npolarized\nattention", LEARNED
    training = build_row(
        0, ("64x64 crop", DATA), *[layer] * dense.LAYERS, ("decoder", LEARNED),
        ("MSE, SSIM, TV\nagainst\nthe crop", FIXED),
    )  # fmt: skip
    skips = [(a, b) for a in range(1, dense.LAYERS) for b in range(a + 2, dense.LAYERS + 2)]
    measure = ("guided minus\nGaussian", FIXED), ("SMD2", FIXED)
    fusing = [
        *build_row(0, ("source A", DATA), ("encoder", LEARNED), *measure),
        *build_row(1, ("source B", DATA), ("the same\nencoder", LEARNED), *measure),
        *build_row(
            0.5,
            ("argmax over\nthe sources", FIXED),
            ("morphology", FIXED),
            ("copy pixels\nby the map", FIXED),
            start=4,
        ),
    ]
    return draw_diagram(
        (
            "(a) Training. Each layer receives the outputs of all earlier layers.",
            training,
            [range(7), *skips],
        ),
        ("(b) Fusing", fusing, [(0, 1, 2, 3, 8, 9, 10), (4, 5, 6, 7, 8)]),
    )


def draw_learned_pyramid() -> Figure:
    """Draw the data flow of the learned pyramid."""
    blocks = [
        *build_row(
            0,
            ("each frame", DATA),
            ("Laplacian\npyramid", FIXED),
            ("features\nat each level", FIXED),
            ("the task's\nU-Net, plus\na prior", LEARNED),
            ("softmax over\nframes, gain", FIXED),
            ("weighted sum\nof bands", FIXED),
            ("collapse,\npointwise\nterms, clamp", FIXED),
        ),
        *build_row(1, ("all frames", DATA), ("stack\nstatistics", FIXED), ("task", DATA), start=1),
        (6, 1, "fused", DATA),
    ]
    paths = [(*range(7), 10), (1, 5), (7, 8, 2), (9, 3)]
    return draw_diagram(("The learned pyramid", blocks, paths))
