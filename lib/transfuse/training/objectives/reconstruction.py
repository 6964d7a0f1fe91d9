"""The objective of both papers' networks: reconstruct an image from a clean or destroyed input."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from transfuse.core.losses import compute_reconstruction_loss
from transfuse.core.transforms import PARAMETER_COUNT, destroy_subregions
from transfuse.datasets.image_directory import ImageDirectory, sample_view
from transfuse.training.recipes import Recipe

# In the `settle` phase, the weight of the squared error outside the destroyed subregions.
BACKGROUND_LOSS_WEIGHT = 600


def add_hard_negatives(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add content that resembles destruction but must be kept: high contrast, bars, a border.

    `image` is square, (S, S) on 0..1, as is the result. It may be modified in place.
    """
    if rng.random() < 0.4:
        image = ((image - image.mean()) * rng.uniform(1, 4) + rng.uniform(0.1, 0.9)).clip(0, 1)
    for _ in range(rng.integers(3)):
        view, value = np.rot90(image, int(rng.integers(4))), rng.choice([0, 1, rng.random()])
        top, left = rng.integers(len(image), size=2) * (rng.random(2) < (0.6, 0.4))
        view[top : top + int(2 ** rng.uniform(0, 5)), left : left + rng.integers(24, 300)] = value
    if rng.random() < 0.15:
        width = int(2 ** rng.uniform(0, 3))
        image = np.pad(image[width:-width, width:-width], width, constant_values=rng.integers(2))
    return image


def sample_example(
    images: ImageDirectory, index: int, recipe: Recipe, rng: np.random.Generator, step: int
) -> dict[str, np.ndarray]:
    """Return `clean`, (1, size, size) on 0..1, and the `random_parameters` of its destruction.

    In the `settle` phase, `clean` has hard negatives, and `background_weight` is added.
    """
    clean = sample_view(images, index, recipe.view, recipe.size, rng)
    example = {"random_parameters": rng.random((recipe.regions, PARAMETER_COUNT), np.float32)}
    if step >= recipe.get_settle_start(recipe.count_steps(len(images))):
        clean = add_hard_negatives(clean, rng)
        example["background_weight"] = np.full((1, 1, 1), BACKGROUND_LOSS_WEIGHT, np.float32)
    return example | {"clean": clean[None]}


def apply_destruction(batch: dict[str, Tensor], recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Return the destroyed images and the mask of their subregions, both (B, 1, size, size)."""
    return destroy_subregions(
        batch["clean"],
        batch["random_parameters"],
        size=recipe.region_size,
        probabilities=recipe.probabilities,
    )


def prepare_batch(batch: dict[str, Tensor], recipe: Recipe) -> dict[str, Tensor]:
    """Return the inputs of `compute_loss`. Runs on the training device, in float32."""
    destroyed, mask = apply_destruction(batch, recipe)
    prepared = {"clean": batch["clean"], "destroyed": destroyed}
    if "background_weight" in batch:
        prepared["background_weight"] = batch["background_weight"] * ~mask
    return prepared


def compute_loss(network: nn.Module, batch: dict[str, Tensor], recipe: Recipe) -> Tensor:
    """Return the batch's mean reconstruction loss, a float32 scalar."""
    output, clean = network(batch["destroyed"]), batch["clean"]
    with torch.autocast(output.device.type, enabled=False):
        weights, constants = recipe.loss_weights, recipe.ssim_constants
        loss = compute_reconstruction_loss(output.float(), clean, weights, constants)
        if "background_weight" in batch:
            loss = loss + (batch["background_weight"] * (output - clean).square()).mean()
        return loss


def convert_to_decibels(mse: float) -> float:
    """Return the PSNR, in dB and at most 120, of a mean squared error of images on 0..1."""
    return -10 * math.log10(max(mse, 1e-12))


@torch.no_grad()
def evaluate_per_image(
    network: nn.Module, images: ImageDirectory, recipe: Recipe, limit: int
) -> dict[str, np.ndarray]:
    """Evaluate the first `limit` images under the recipe's augmentation and destruction.

    Each array has one value per image. `error` is the MSE and `loss` the reconstruction loss for a
    clean input. For TransFuse, `before` and `after` are the MSE inside the destroyed subregions, of
    the network's input and of its output.
    """
    device, rng, rows = next(network.parameters()).device, np.random.default_rng(0), []
    for index in range(min(limit, len(images))):
        example = sample_example(images, index, recipe, rng, 0)
        batch = {name: torch.from_numpy(array)[None].to(device) for name, array in example.items()}
        clean = batch["clean"]
        output = network(clean)
        row = {
            "error": (output.clamp(0, 1) - clean).square().mean(),
            "loss": compute_reconstruction_loss(
                output, clean, recipe.loss_weights, recipe.ssim_constants
            ),
        }
        if recipe.model == "transfuse":
            destroyed, mask = apply_destruction(batch, recipe)
            row["before"] = (destroyed - clean)[mask].square().mean()
            row["after"] = (network(destroyed).clamp(0, 1) - clean)[mask].square().mean()
        rows.append(row)
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


def compute_validation_metrics(
    network: nn.Module, images: ImageDirectory, recipe: Recipe, limit: int
) -> dict[str, float]:
    """Evaluate `limit` images at 256x256 under the paper's destruction, whatever the recipe's is.

    clean_db: the PSNR for clean inputs, from the MSE pooled over all images.
    clean_loss: the reconstruction loss for clean inputs.
    repair_db: the reduction of the MSE inside the destroyed subregions, in dB (TransFuse only).
    """
    paper_recipe = Recipe(
        recipe.model, loss_weights=recipe.loss_weights, ssim_constants=recipe.ssim_constants
    )
    per_image = evaluate_per_image(network, images, paper_recipe, limit)
    means = {name: float(values.mean()) for name, values in per_image.items()}
    metrics = {"clean_db": convert_to_decibels(means["error"]), "clean_loss": means["loss"]}
    if recipe.model == "transfuse":
        before, after = (convert_to_decibels(means[name]) for name in ("before", "after"))
        metrics["repair_db"] = after - before
    return metrics
