"""`edge` and `sesf` on stacks of any size: `core`'s steps, run tile by tile and frame by frame."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import starmap

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from transfuse.base.devices import set_inference_precision
from transfuse.base.errors import InputError, require_known
from transfuse.base.files import PathLike
from transfuse.base.process import release_freed_memory
from transfuse.core import decision, focus
from transfuse.core.models.dense import DenseAutoencoder
from transfuse.image.stack import Stack
from transfuse.image.tiles import compute_by_strips, split_into_tiles
from transfuse.methods import Fused, require_between
from transfuse.methods.decision import compute_argmax
from transfuse.methods.networks import load_network
from transfuse.methods.opencv_operations import OPENCV_OPERATIONS, view_as_array, view_as_tensor
from transfuse.methods.smoothing import apply_guided_filter_by_strips
from transfuse.methods.tiled_encoder import encode_tiles

TILE_SIZE = 256  # pixels; a larger tile's temporaries are page-faulted anew at each allocation
HEAP_TRIM_THRESHOLD = 2_000_000  # pixels; above it, freed features leave large gaps in the heap


@torch.inference_mode()
def compute_focus_measure_tiled(
    luma: Array, network: DenseAutoencoder | None, rule: str = "edge", radius: int = 5
) -> Tensor:
    """Return `compute_focus_measure` of an (H, W) luma on 0..1, as (1, 1, H, W) on the CPU."""
    device = next(network.parameters()).device if network else torch.device("cpu")
    padded, padding = focus.pad_image(view_as_tensor(luma).to(device), network, radius)
    cores = [tile.core for tile in split_into_tiles(luma.shape, TILE_SIZE, 0)]
    tiles = [
        padded[..., y.start : y.stop + 2 * padding, x.start : x.stop + 2 * padding]
        for y, x in cores
    ]
    interiors = [(slice(padding, -padding), slice(padding, -padding))] * len(tiles)
    measure = torch.empty(1, 1, *luma.shape, dtype=torch.float32, device="cpu")
    with set_inference_precision(device, use_bfloat16=False):
        encoded = encode_tiles(network, tiles, interiors) if network else ([x] for x in tiles)
        for core, layers in zip(cores, encoded, strict=True):
            measure[..., *core] = focus.measure_layers(layers, rule, radius, padding)
    if luma.size > HEAP_TRIM_THRESHOLD:
        release_freed_memory()
    return measure


def refine_boundaries(decision_map: Array, lumas: Iterable[Array]) -> Array:
    """Return the (H, W) index of the frame with the highest `compute_refinement_score`."""

    def score_frame(index: int, luma: Array) -> Array:
        def score_strip(rows: slice) -> Array:
            strip, mask = view_as_tensor(luma[rows]), view_as_tensor(decision_map[rows] == index)
            return view_as_array(decision.compute_refinement_score(strip, mask, OPENCV_OPERATIONS))

        return compute_by_strips(score_strip, luma.shape, 4 * decision.PRIOR_SIGMA, 1 << 20)

    return compute_argmax(starmap(score_frame, enumerate(lumas)))


def select_sharpest(
    stack: Stack,
    network: DenseAutoencoder | None,
    rule: str = "edge",
    radius: int = 5,
    area: float = 0.01,
    step: int | None = None,
    *,
    refine: bool = False,
) -> Fused:
    """Measure each frame's focus, select the sharpest at each pixel, and remove small regions.

    With `refine` this is `core.fusion.fuse_focus_stack`, and without it `fuse_focus_pair`. The
    stages are the (H, W) maps "initial", "margin" and "decision". docs/methods.md has the options.
    """
    step = decision.get_sampling_step(*stack.size) if step is None else step
    require_known("rule", rule, focus.FOCUS_MEASURES)
    for name, value in (("radius", radius), ("step", step)):
        if not (isinstance(value, int) and 1 <= value <= 64):
            raise InputError(f"{name} must be a whole number from 1 to 64, got {value!r}")
    require_between("area", area, 0, 1)

    radius = decision.scale_radius(radius, step)
    initial, margin = decision.compute_decision_map(
        compute_focus_measure_tiled(luma[::step, ::step], network, rule, radius)
        for luma in stack.lumas("measuring")
    )
    cleaned = decision.remove_small_regions(
        initial, len(stack), area, margin if refine else None, OPENCV_OPERATIONS, step=step
    )

    def upsample(stage: Tensor) -> Array:
        return view_as_array(decision.upsample_map(stage, step, *stack.size))

    decision_map = upsample(cleaned).view(np.uint16)
    if refine:
        decision_map = refine_boundaries(decision_map, stack.lumas("refining"))

    def compute_weight_map(index: int) -> Array:
        weight = (decision_map == index).astype(np.float32)
        if not refine:
            return weight
        return view_as_array(decision.feather_weight_map(view_as_tensor(weight), OPENCV_OPERATIONS))

    stages = {
        "initial": upsample(initial).view(np.uint16),
        "margin": upsample(margin),
        "decision": decision_map,
    }
    return Fused(weight_map=compute_weight_map, stages=stages)


def fuse_edge(
    stack: Stack,
    *,
    radius: int = 5,
    area: float = 0.01,
    refine: bool = True,
    rule: str = "edge",
    step: int | None = None,
    weights: PathLike | None = None,
    device: str = "auto",
) -> Fused:
    """Tian et al. (2023). `refine=False` omits our additions to the decision."""
    network = load_network("edge", weights, device)
    return select_sharpest(stack, network, rule, radius, area, step, refine=refine)


def fuse_sesf(stack: Stack, *, weights: PathLike | None = None, device: str = "auto") -> Fused:
    """Ma et al. (2021): squeeze-and-excitation, spatial frequency, and a guided-filtered map."""
    step = min(decision.get_sampling_step(*stack.size), 2)  # its measure is cheap enough at step 2
    fused = select_sharpest(stack, load_network("sesf", weights, device), "sf", step=step)
    decision_map, guide = fused.stages["decision"], np.zeros(stack.size, np.float32)
    for index, luma in enumerate(stack.lumas("smoothing")):
        np.copyto(guide, luma, where=decision_map == index)

    def compute_weight_map(index: int) -> Array:
        mask = (decision_map == index).astype(np.float32)
        weight = apply_guided_filter_by_strips(mask, guide, 4, 0.1)
        mask *= 1e-6  # the selected frame's minimum weight, so that the weights never sum to zero
        return weight.clip(mask, 1, out=weight)

    return replace(fused, weight_map=compute_weight_map)
