"""TransFuse and DenseFuse on images of any size: `core.fusion.fuse_features` on tiles."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from tqdm import tqdm

from transfuse.base.devices import has_bfloat16, select_device, set_inference_precision
from transfuse.base.errors import require_known
from transfuse.base.files import PathLike
from transfuse.base.tasks import TASKS
from transfuse.core.fusion import fuse_features
from transfuse.core.models.transfuse import PATCH_SIZE
from transfuse.core.rules import RULES
from transfuse.image.stack import Stack
from transfuse.image.tiles import Tile, split_into_tiles
from transfuse.methods import Fused
from transfuse.methods.networks import load_network

# In pixels. The convolutions and the rule have a receptive radius of 15. Tiles share one grid of
# patches, so beyond that radius they differ only in the transformer's context.
TILE_SIZE, TILE_MARGIN, CROSS_FADE_WIDTH = 352, 24, 16
MAX_BUFFERED_PIXELS = 1 << 25  # over all frames: the tiles cropped in one pass over the stack


def fuse_transfuse(
    stack: Stack,
    *,
    rule: str | None = None,
    stretch: bool = False,
    float32: bool = False,
    weights: PathLike | None = None,
    device: str = "auto",
) -> Fused:
    """Qu et al. (2022). 8-bit frames run in bfloat16 where that is faster, unless `float32`."""
    network = load_network("transfuse", weights, device)
    use_bfloat16 = (
        not float32 and stack.scale.dtype == np.uint8 and has_bfloat16(select_device(device))
    )
    return fuse_tiled(network, stack, rule, stretch, use_bfloat16=use_bfloat16)


def fuse_densefuse(
    stack: Stack,
    *,
    rule: str | None = None,
    stretch: bool = False,
    weights: PathLike | None = None,
    device: str = "auto",
) -> Fused:
    """Li and Wu (2019), on the network of Tian et al. without attention."""
    network = load_network("densefuse", weights, device)
    return fuse_tiled(network, stack, rule, stretch, use_bfloat16=False)


def get_default_rule(task: str) -> str:
    """Return TransFuse's rule: "mean" for exposure and focus, "l1" for infrared and medical."""
    return "mean" if TASKS[task].single_modality else "l1"


@torch.inference_mode()
def fuse_tiled(
    network: Any, stack: Stack, rule: str | None, stretch: bool, *, use_bfloat16: bool
) -> Fused:
    """Run `fuse_features` on overlapping tiles, and cross-fade them into one (H, W) luma.

    `rule` is a key of RULES, or None for the task's default. `stretch` rescales the result to 0..1.
    """
    rule = rule or get_default_rule(stack.task)
    require_known("rule", rule, RULES)
    device, luma = next(network.parameters()).device, np.zeros(stack.size, np.float32)
    # bfloat16 represents a weight of one half exactly, and is too coarse for any other.
    dtype = torch.bfloat16 if use_bfloat16 and rule == "mean" and len(stack) == 2 else torch.float32
    with set_inference_precision(device, use_bfloat16):
        for tile, crops in iterate_tiles(stack):
            frames = (torch.from_numpy(crop)[None, None].to(device) for crop in crops)
            fused = fuse_features(network, frames, RULES[rule], dtype)[0, 0].float().cpu().numpy()
            luma[tile.outer] += fused * tile.compute_blend_weights(stack.size, CROSS_FADE_WIDTH)
    return Fused(stretch_contrast(luma) if stretch else luma)


def iterate_tiles(stack: Stack) -> Iterator[tuple[Tile, list[Array]]]:
    """Yield each tile with its crop of every frame's luma. One read serves many tiles."""
    tiles = split_into_tiles(stack.size, TILE_SIZE, TILE_MARGIN, PATCH_SIZE)
    group_size = max(1, MAX_BUFFERED_PIXELS // (len(stack) * TILE_SIZE**2))
    disable = None if stack.progress else True  # None shows the bar only in a terminal
    buffered_crops = []
    for index, tile in enumerate(tqdm(tiles, "fusing", delay=2, leave=False, disable=disable)):
        if index % group_size == 0:
            buffered_crops = [
                [luma[member.outer].copy() for member in tiles[index : index + group_size]]
                for luma in map(stack.luma, range(len(stack)))
            ]
        yield tile, [crops.pop(0) for crops in buffered_crops]


def stretch_contrast(luma: Array) -> Array:
    """Rescale `luma` linearly to span 0..1. A constant image is returned unchanged."""
    span = np.ptp(luma)
    return (luma - luma.min()) / span if span > 0 else luma
