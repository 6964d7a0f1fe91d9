"""The learned rule's objective: for each task, a weighted sum of a few loss terms."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from transfuse.base.tasks import TASKS
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.datasets.synthetic.spots import get_cell_size
from transfuse.learned_pyramid import losses, pyramid
from transfuse.learned_pyramid.features import compute_well_exposedness
from transfuse.learned_pyramid.fusion import HIGHLIGHT_LEVEL, fuse_lumas
from transfuse.learned_pyramid.model import LearnedRule
from transfuse.learned_pyramid.morphology import compute_dilation
from transfuse.training.objectives.learned_pyramid_examples import sample_example as sample_example
from transfuse.training.recipes import Recipe

LOSS_WEIGHTS: dict[str, dict[str, float]] = {
    "infrared": {"edge": 18, "reference": 16, "halo": 160, "rim": 190, "spot": 8, "heat": 120},
    "medical": {"edge": 24, "reference": 8, "rim": 1600, "spot": 14, "clipping": 60},
    "exposure": {
        "edge": 40,
        "reference": 8,
        "halo": 130,
        "seam": 800,
        "clipping": 100,
        "shadow": 250,
        "detail": 15,
    },
    "focus": {"edge": 10, "reference": 35, "detail": 60},
}
Batch = dict[str, Tensor]
Terms = dict[str, Tensor]


def prepare_batch(batch: Batch, recipe: Recipe) -> Batch:
    """Scale the uint8 tensors to 0..1."""
    return {name: x / 255 if x.dtype == torch.uint8 else x for name, x in batch.items()}


def fuse_with_spots(network: LearnedRule, batch: Batch, task: str) -> tuple[Tensor, Tensor]:
    """Return the fused scenes, and the spot loss from fusing them again with spots planted."""
    X, with_spots = batch[task], batch[f"{task}_with_spots"]
    fused, perturbed = fuse_lumas(network, torch.stack([X, with_spots], dim=1), task)[0]
    spots, cell_size = (with_spots - X).sum(dim=0), get_cell_size(X.shape[-1])
    spots = spots.minimum((1 - X.amax(dim=0)).clamp(min=0.06))  # white leaves little room
    return fused, losses.compute_spot_loss(perturbed - fused, spots, cell_size)


def find_structure(L: list[Tensor]) -> Tensor:
    """Return (..., H, W): 1 where the pyramid L has features of 8 pixels, 0 where only noise."""
    magnitude = pyramid.downsample(L[2].abs())
    return pyramid.upsample_levels((magnitude / 0.002 - 1).clamp(0, 1), L[0].shape, 3)


def find_visible_structure(X: Tensor, is_skyline: Tensor) -> Tensor:
    """Return (B, H, W): 1 where the thermal X[0] would only disturb a brighter visible X[1].

    That is near a skyline, and near visible edges of about the thermal edges' strength or more.
    """
    G, L = pyramid.build_pyramids(pyramid.downsample(X), 2)
    edges = compute_dilation(pyramid.downsample(L[0].abs()) + L[1].abs(), 2)
    lumas = compute_dilation(G[1], 2)
    is_near_skyline = compute_dilation(F.max_pool2d(is_skyline, 4, ceil_mode=True), 2) > 0
    is_protected = (is_near_skyline | (edges[1] > 0.7 * edges[0] + 0.005)) & (lumas[1] > lumas[0])
    return pyramid.upsample_levels(is_protected.float(), X.shape, 2)


def compute_expected_pair(X: Tensor, labels: Tensor, nearby: Tensor) -> Tensor:
    """Return the (thermal, visible) pair whose pixel maximum is the infrared reference.

    `labels` come from `find_hot_objects`. Hot objects are added to the visible image, and faint
    ones are boosted. Nothing can stand out against white, so the visible image's white is lowered
    to 0.99, and to 0.7 where `nearby` is 1. Where only the visible image should show, as on a sign,
    the thermal image does no more than raise its level.
    """
    heat, boost, _, _, is_visible_only = labels
    visible = X[1] - (0.03 + 0.62 * nearby) * (X[1] - HIGHLIGHT_LEVEL).relu()
    expected = torch.stack([X[0] + boost, visible + (heat + boost).clamp(max=0.12)])
    lift = pyramid.build_gaussian_pyramid((X[0] - X[1]).relu(), 4)[-1]
    lifted = visible + pyramid.upsample_levels(lift, X.shape, 4)
    return expected.lerp(lifted, is_visible_only).clamp(max=1)


def compute_infrared_terms(network: LearnedRule, batch: Batch) -> Terms:
    """The reference is the pixel maximum of `compute_expected_pair`.

    Away from hot objects, the visible image's structure is protected: thermal edges there do not
    count, and the reference counts more. It also counts more in highlights that must be lowered.
    """
    X, (heat, _, is_in_highlight, is_skyline, is_visible_only) = batch["infrared"], batch["heat"]
    is_hot = (heat > 0.04).float()
    nearby = compute_dilation(F.max_pool2d(is_in_highlight, 8, ceil_mode=True), 3)
    nearby = pyramid.upsample_levels(pyramid.build_gaussian_pyramid(nearby, 2)[-1], X.shape, 5)
    expected = compute_expected_pair(X, batch["heat"], nearby)
    fused, spot_loss = fuse_with_spots(network, batch, "infrared")
    kernels = batch["contrast_kernels"].transpose(0, 1)
    is_not_noise = find_structure(pyramid.build_pyramids(X[0], 3)[1])
    is_protected = find_visible_structure(X, is_skyline) * (1 - compute_dilation(is_hot, 6))
    is_protected = is_protected.maximum(is_visible_only)
    edge_weights = torch.stack([is_not_noise * (1 - is_protected), 1 + 2 * is_visible_only])
    weights = 1 + is_protected * (5 + 40 * is_skyline) + 6 * nearby * (X[1] > 0.7) * (1 - is_hot)
    return {
        "edge": losses.compute_edge_loss(fused, X, edge_weights),
        "reference": losses.compute_reference_loss(fused, expected.amax(dim=0), weights),
        "halo": losses.compute_halo_loss(fused, expected),
        "rim": losses.compute_rim_loss(fused, expected, 0.25 * is_hot),
        "spot": spot_loss,
        "heat": losses.compute_heat_loss(fused, expected, kernels),
    }


def compute_medical_terms(network: LearnedRule, batch: Batch) -> Terms:
    """The reference is the pixel maximum."""
    X = batch["medical"]
    fused, spot_loss = fuse_with_spots(network, batch, "medical")
    return {
        "edge": losses.compute_edge_loss(fused, X),
        "reference": losses.compute_reference_loss(fused, X.amax(dim=0)),
        "rim": losses.compute_rim_loss(fused, X, is_scan=True),
        "spot": spot_loss,
        "clipping": losses.compute_clipping_loss(fused, X.amax(dim=0)),
    }


def compute_exposure_terms(network: LearnedRule, batch: Batch) -> Terms:
    """The reference is Mertens et al.'s fusion by well-exposedness alone.

    A constant added to those weights moves it towards the mean where no frame is well exposed.
    It is computed from the frames before noise was added, and edges count only where those frames
    have structure. So the rule learns to avoid noise.
    """
    X, clean = batch["exposure"], batch["exposure_clean"]
    fused = fuse_lumas(network, X, "exposure")[0]
    weights = compute_well_exposedness(clean) + 0.2 / len(X)
    W = pyramid.build_gaussian_pyramid(weights / weights.sum(dim=0), 6)
    L = pyramid.build_pyramids(clean, 6)[1]
    reference = pyramid.blend_stacked_pyramids(L, W, network.exposure.base_octaves).clamp(0, 1)
    return {
        "edge": losses.compute_edge_loss(fused, X, find_structure(L).amax(dim=0, keepdim=True)),
        "reference": losses.compute_reference_loss(fused, reference),
        "halo": losses.compute_halo_loss(fused, clean),
        "seam": losses.compute_seam_loss(fused, X),
        "clipping": losses.compute_clipping_loss(fused, X.amin(dim=0)),
        "shadow": losses.compute_shadow_loss(fused, clean.amax(dim=0)),
        "detail": losses.compute_detail_loss(fused, clean),
    }


def compute_focus_terms(network: LearnedRule, batch: Batch) -> Terms:
    """The reference blends the sharpest frames without seams. Thin structures count more."""
    X, W = batch["focus"], pyramid.build_gaussian_pyramid(batch["is_sharpest"], 6)
    fused, L = fuse_lumas(network, X, "focus")[0], pyramid.build_pyramids(X, 6)[1]
    reference = pyramid.blend_stacked_pyramids(L, W).clamp(X.amin(dim=0), X.amax(dim=0))
    thinness = (W[0] - pyramid.upsample_levels(W[3], X.shape, 3)).relu().sum(dim=0)
    weights = 1 + 40 * thinness.square()
    return {
        "edge": losses.compute_edge_loss(fused, X),
        "reference": losses.compute_reference_loss(fused, reference, weights, masking=0),
        "detail": losses.compute_detail_loss(fused, X),
    }


TERMS_BY_TASK = {
    "infrared": compute_infrared_terms,
    "medical": compute_medical_terms,
    "exposure": compute_exposure_terms,
    "focus": compute_focus_terms,
}


def compute_task_losses(network: LearnedRule, batch: Batch, recipe: Recipe) -> dict[str, Tensor]:
    """Return the loss of each task that the batch holds."""
    batch = {name: x.transpose(0, 1) for name, x in batch.items()}  # to (K, B, H, W)
    factors = dict(zip(("edge", "halo", "reference"), recipe.terms, strict=True))
    task_losses = {}
    for task in (task for task in TASKS if task in batch):
        terms = TERMS_BY_TASK[task](network, batch).items()
        weighted = [LOSS_WEIGHTS[task][name] * factors.get(name, 1) * x for name, x in terms]
        task_losses[task] = torch.stack(weighted).sum()
    return task_losses


def compute_loss(network: LearnedRule, batch: Batch, recipe: Recipe) -> Tensor:
    """Return the sum of the tasks' losses, computed in float32 as in inference."""
    resampling = nullcontext() if torch.compiler.is_compiling() else pyramid.enable_opencv()
    with resampling, torch.autocast(next(network.parameters()).device.type, enabled=False):
        return torch.stack(list(compute_task_losses(network, batch, recipe).values())).sum()


@torch.no_grad()
def compute_validation_metrics(
    network: LearnedRule, images: ImageDirectory, recipe: Recipe, limit: int
) -> dict[str, float]:
    """Return each task's loss on fixed stacks, simulated from at most `limit` held-out images."""
    device, rng, rows = next(network.parameters()).device, np.random.default_rng(0), []
    recipe = replace(recipe, real_pairs=0)
    for index in range(min(limit, len(images))):
        example = sample_example(images, index, recipe, rng, index)
        batch = {name: torch.from_numpy(x)[None].to(device) for name, x in example.items()}
        rows.append(compute_task_losses(network, prepare_batch(batch, recipe), recipe))
    return {f"{task}_loss": float(sum(row[task] for row in rows)) / len(rows) for task in TASKS}
