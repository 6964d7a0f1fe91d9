"""The learned pyramid's objective on the user's pairs: the loss of one task, `recipe.task`."""

import math

import numpy as np
import torch
from torch.utils.data import default_collate

from transfuse.datasets.pair_directory import PairDirectory
from transfuse.learned_pyramid.fusion import fuse_lumas
from transfuse.learned_pyramid.model import LearnedRule
from transfuse.metrics import compute_metrics
from transfuse.training.objectives.learned_pyramid import compute_loss, prepare_batch
from transfuse.training.objectives.learned_pyramid_examples import sample_pair_example
from transfuse.training.recipes import Recipe

__all__ = ["compute_loss", "compute_validation_metrics", "prepare_batch", "sample_example"]

VALIDATION_METRICS = ("q_abf", "viff")
VALIDATION_CROP_COUNT = 4  # per pair, for the loss
MAX_VALIDATION_SIDE = 768  # of the central region on which the metrics are computed


def sample_example(
    pairs: PairDirectory, index: int, recipe: Recipe, rng: np.random.Generator, step: int
) -> dict[str, np.ndarray]:
    """Return an augmented crop of pair `index`, with the targets of its task's loss."""
    return sample_pair_example(pairs.read(index), recipe.task, recipe, rng)


def score_pair(network: LearnedRule, pair: np.ndarray, task: str) -> dict[str, float]:
    """Fuse the centre of an (H, W, 2) uint8 pair, and return its VALIDATION_METRICS."""
    top, left = (max(0, length - MAX_VALIDATION_SIDE) // 2 for length in pair.shape[:2])
    centre = pair[top : top + MAX_VALIDATION_SIDE, left : left + MAX_VALIDATION_SIDE]
    A, B = frames = np.ascontiguousarray(centre.transpose(2, 0, 1))
    X = torch.from_numpy(frames).to(next(network.parameters()).device)[:, None] / 255
    F = (255 * fuse_lumas(network, X, task)[0][0]).round().byte().cpu().numpy()
    return compute_metrics(A, B, F, VALIDATION_METRICS)[0]


@torch.no_grad()
def compute_validation_metrics(
    network: LearnedRule, pairs: PairDirectory, recipe: Recipe, limit: int
) -> dict[str, float]:
    """Return the means over the first `limit` pairs of the loss, on fixed crops, and the metrics.

    A metric that is undefined for a pair (too small, or blank) omits that pair.
    """
    device, rng, rows = next(network.parameters()).device, np.random.default_rng(0), []
    for index in range(min(limit, len(pairs))):
        pair = pairs.read(index)
        examples = [
            sample_pair_example(pair, recipe.task, recipe, rng)
            for _ in range(VALIDATION_CROP_COUNT)
        ]
        batch = {name: x.to(device) for name, x in default_collate(examples).items()}
        loss = float(compute_loss(network, prepare_batch(batch, recipe), recipe))
        rows.append({f"{recipe.task}_loss": loss} | score_pair(network, pair, recipe.task))
    columns = {name: [row[name] for row in rows if math.isfinite(row[name])] for name in rows[0]}
    return {name: float(np.mean(values)) for name, values in columns.items() if values}
