"""Selecting the training and validation data of a run."""

from typing import TypeVar

from transfuse.base.errors import InputError
from transfuse.base.files import PathLike
from transfuse.datasets.catalogue import fetch_training_images, scenes
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.datasets.pair_directory import PairDirectory
from transfuse.training.distributed import log_on_main_rank
from transfuse.training.objectives.learned_pyramid_examples import REAL_SPLITS
from transfuse.training.recipes import Recipe
from transfuse.training.run_directory import Record

Dataset = ImageDirectory | PairDirectory
D = TypeVar("D", ImageDirectory, PairDirectory)


def split_dataset(dataset: D, validation_set: D | None) -> tuple[D, D]:
    """Return disjoint training and validation sets. Without `validation_set`, hold some out."""
    if validation_set is None:
        return dataset.split()
    if not (training_set := dataset.exclude(validation_set)):
        raise InputError(f"validation: {validation_set.root} contains all of the training data")
    return training_set, validation_set


def load_splits(
    recipe: Recipe, photos: PathLike | None, validation: PathLike | None
) -> tuple[ImageDirectory, ImageDirectory]:
    """Return the training and the validation images, with the defaults that `train` describes."""
    if not photos and recipe.name != "quick":
        photos = fetch_training_images("train")
        validation = validation or fetch_training_images("val")
    images = ImageDirectory.scan(photos) if photos else ImageDirectory.bundled()
    return split_dataset(images, ImageDirectory.scan(validation) if validation else None)


def load_data(
    recipe: Recipe, photos: PathLike | None, pairs: PathLike | None, validation: PathLike | None
) -> tuple[Dataset, Dataset, Record]:
    """Return the training set, the validation set, and their keys of the run's record.

    Logs the sets' sizes and every skipped file.
    """
    splits: tuple[Dataset, Dataset]
    if pairs:
        validation_pairs = PairDirectory.scan(validation, recipe.task) if validation else None
        splits = split_dataset(PairDirectory.scan(pairs, recipe.task), validation_pairs)
    else:
        splits = load_splits(recipe, photos, validation)
    training_set, validation_set = splits
    for line in training_set.describe_skipped_files() + validation_set.describe_skipped_files():
        log_on_main_rank(line)
    log_on_main_rank(
        f"{len(training_set)} {'pairs' if pairs else 'images'}, {len(validation_set)} held out, "
        f"{len(training_set.unreadable) + len(validation_set.unreadable)} unreadable"
    )
    count_key = "pairs" if pairs else "photographs"
    record = {
        "data": {count_key: len(training_set), "fingerprint": training_set.compute_fingerprint()},
        "source": {"training": training_set.root.name, "validation": validation_set.root.name},
        "held_out": len(validation_set),
    }
    if recipe.model != "learned-pyramid":  # the autoencoders reconstruct single images
        training_set, validation_set = (
            split.to_images() if isinstance(split, PairDirectory) else split for split in splits
        )
    return training_set, validation_set, record


def fetch_pairs(recipe: Recipe) -> None:
    """Download the recipe's public pairs before the run, so that its workers need not."""
    if recipe.real_pairs and not recipe.task:
        for task, split_names in REAL_SPLITS.items():
            for split_name in dict.fromkeys(split_names):
                scenes(task, split_name)
