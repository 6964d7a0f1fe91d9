"""Comparing a device's results with the CPU's in float32. Agreement is measured in dB."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from transfuse.datasets.image_directory import ImageDirectory
from transfuse.diagnostics.timing import generate_frames
from transfuse.methods import METHODS
from transfuse.pipeline import fuse
from transfuse.training.batches import Batches
from transfuse.training.objectives.reconstruction import convert_to_decibels
from transfuse.training.recipes import RECIPES, get_recipe
from transfuse.training.trainer import Trainer

# The minimum agreement that passes. A method that selects between frames differs wherever rounding
# flips a near tie, so only the methods with a decoder must reach 16-bit precision.
MIN_DECIBELS = {"uint8": 50, "uint16": 50, "uint16, decoded": 80, "gradient": 15}


def compare_images(
    device: torch.device, size: tuple[int, int] = (400, 300)
) -> Iterator[dict[str, Any]]:
    """Yield the PSNR of each network's fused image against the CPU's, for 8 and 16-bit frames."""
    for name, method in METHODS.items():
        if not method.weights:
            continue
        task = "exposure" if "exposure" in method.tasks else "focus"
        options: dict[str, Any] = {"task": task, "method": name, "align": False, "progress": False}
        pair = list(generate_frames(task, size))
        floats = [(x / 255).astype(np.float32) for x in pair]  # never computed in bfloat16
        expected = fuse(floats, device="cpu", **options)
        for dtype in (np.uint8, np.uint16):
            max_value = np.iinfo(dtype).max
            integers = [np.multiply(x, max_value // 255, dtype=dtype) for x in pair]
            actual = fuse(integers, device=str(device), **options) / max_value
            rounding = 0.5 / max_value  # the output's quantisation is not an error
            error = np.square((np.abs(actual - expected) - rounding).clip(0)).mean()
            decoded = dtype == np.uint16 and name in ("transfuse", "densefuse")
            kind = dtype.__name__ + ", decoded" * decoded
            yield {
                "check": f"{name}, {kind}",
                "db": convert_to_decibels(error),
                "least": MIN_DECIBELS[kind],
            }


def compare_gradients(device: torch.device) -> Iterator[dict[str, Any]]:
    """Yield the SNR of each model's gradient, computed as in a long run, against the CPU's."""
    for model in RECIPES:
        recipe = replace(get_recipe(model), size=64, batch=2, clip=0)
        actual = compute_gradient(Trainer(recipe, device, compiled=device.type == "cuda"))
        expected = compute_gradient(Trainer(recipe, torch.device("cpu"), tuned=False))
        error = float((actual - expected).norm() / expected.norm()) ** 2
        yield {
            "check": f"{model}, gradient",
            "db": convert_to_decibels(error),
            "least": MIN_DECIBELS["gradient"],
        }


def compute_gradient(trainer: Trainer) -> torch.Tensor:
    """Return the gradient on the first batch of bundled images, as one vector on the CPU."""
    trainer(Batches(ImageDirectory.bundled(), trainer.recipe)[0], lr=0)
    gradients = [p.grad for p in trainer.network.parameters() if p.grad is not None]
    return torch.cat([gradient.flatten().cpu() for gradient in gradients])
