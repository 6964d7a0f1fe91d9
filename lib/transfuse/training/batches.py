"""Batches as a pure function of the seed and the step.

Sampling has no state, so a resumed run, or a run on a different number of devices, gets exactly the
same images and augmentations.
"""

from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from transfuse.datasets.image_directory import ImageDirectory
from transfuse.datasets.pair_directory import PairDirectory
from transfuse.training.objectives import learned_pyramid, pair_fusion, reconstruction
from transfuse.training.recipes import Recipe


def get_objective(recipe: Recipe) -> ModuleType:
    """Return the module that defines the recipe's training objective.

    It has `sample_example`, `prepare_batch`, `compute_loss` and `compute_validation_metrics`.
    """
    if recipe.model != "learned-pyramid":
        return reconstruction
    return pair_fusion if recipe.task else learned_pyramid


@lru_cache(maxsize=2)
def get_permutation(count: int, seed: int, epoch: int) -> np.ndarray:
    """Return the order in which an epoch visits `count` images."""
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


@dataclass
class Batches(Dataset[dict[str, Tensor]]):
    """`batches[step]` is the shard of that step's batch that belongs to process `rank`."""

    images: ImageDirectory | PairDirectory
    recipe: Recipe
    rank: int = 0
    world_size: int = 1

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        recipe, examples = self.recipe, []
        start = step * recipe.batch
        for position in range(start + self.rank, start + recipe.batch, self.world_size):
            epoch, offset = divmod(position, len(self.images))
            index = int(get_permutation(len(self.images), recipe.seed, epoch)[offset])
            rng = np.random.default_rng([recipe.seed, 1, position])
            examples.append(
                get_objective(recipe).sample_example(self.images, index, recipe, rng, step)
            )
        return dict(default_collate(examples))
