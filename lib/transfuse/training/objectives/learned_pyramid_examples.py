"""The learned rule's training examples: one stack for each task, real or simulated."""

from functools import cache
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy import ndarray as Array
from numpy.random import Generator

from transfuse.datasets import catalogue
from transfuse.datasets.image_directory import ImageDirectory, decode_image, resize_image
from transfuse.datasets.synthetic import hot_objects, multimodal, spots
from transfuse.datasets.synthetic.brackets import simulate_bracket
from transfuse.datasets.synthetic.focus_stacks import simulate_focus_stack
from transfuse.learned_pyramid import features, pyramid
from transfuse.training.recipes import Recipe

# The public pairs that each task draws on. A split is chosen first, and then one of its pairs.
REAL_SPLITS = {
    "infrared": ("train", "train", "train", "roads", "roads"),
    "medical": ("tune",),
    "exposure": ("tune", "registration", "registration"),
    "focus": ("tune",),
}
REAL_FRACTIONS = {"infrared": 1, "medical": 0.8, "exposure": 0.7, "focus": 0.2}  # of `real_pairs`
SIGN_FRACTION = 0.05  # of the infrared examples
FRAME_COUNTS = {"exposure": (2, 3, 2, 13, 3, 7, 2, 4, 2, 9, 2, 13), "focus": (2, 3, 2, 4, 2, 6)}
Example = dict[str, Array]


@cache
def list_real_pairs(task: str, split: str) -> list[list[Path]]:
    """Return the two files of each public pair.

    Of the `registration` split, only the long brackets were taken on a tripod. Each gives all its
    pairs of frames that are at least three exposure steps apart.
    """
    scenes = [list(files.values()) for files in catalogue.scenes(task, split).values()]
    if split != "registration":
        return scenes
    brackets = [files for files in scenes if len(files) >= 6]
    return [
        [files[i], files[j]]
        for files in brackets
        for i, j in combinations(range(len(files)), 2)
        if j - i >= 3
    ]


def sample_crop(image: Array, size: int, max_zoom: float, rng: Generator) -> Array:
    """Return a random (size, size, ...) crop of a uint8 image, as float32 on 0..1.

    It is magnified by 0.8 to `max_zoom`. An image that is too small is extended by mirroring.
    """
    side = round(size / np.exp(rng.uniform(np.log(0.8), np.log(max_zoom))))
    padding = [(max(0, side - length + 1) // 2,) * 2 for length in image.shape[:2]]
    image = np.pad(image, padding + [(0, 0)] * (image.ndim - 2), "symmetric")
    top, left = (rng.integers(length - side + 1) for length in image.shape[:2])
    crop = image[top : top + side, left : left + side][:, :: rng.choice([1, -1])]
    return resize_image(crop.astype(np.float32) / 255, size, size)


def sample_pair_example(pair: Array, task: str, recipe: Recipe, rng: Generator) -> Example:
    """Return an example from a registered pair of grey images, (H, W, 2) uint8, thermal first."""
    frames = list(cv2.split(sample_crop(pair, recipe.size, rng.choice([1.25, 1.25, 2.5]), rng)))
    if task in ("infrared", "medical") and rng.random() < 0.5:
        return create_example(task, augment_pair(task, frames, rng), rng)
    return create_example(task, [cv2.convertScaleAbs(x, alpha=255) for x in frames], rng)


def augment_pair(task: str, pair: list[Array], rng: Generator) -> list[Array]:
    """Return uint8 frames from an infrared or medical pair on 0..1."""
    if task == "infrared":
        return multimodal.augment_infrared_pair(pair, rng)
    return multimodal.augment_medical_pair(pair, rng)


@pyramid.enable_opencv()
def compute_terrain(thermal: Array) -> list[Array]:
    """Return `features.compute_terrain` at the size and in the units of a uint8 thermal image."""
    levels = 1 + features.FIRST_LEVEL
    G = pyramid.build_gaussian_pyramid(torch.from_numpy(thermal).float(), levels)[-1]
    backgrounds = features.compute_terrain(G)
    return [pyramid.upsample_levels(x, thermal.shape, levels).numpy() for x in backgrounds]


def create_example(
    task: str, frames: list[Array], rng: Generator, truth: Array | None = None
) -> Example:
    """Return a task's uint8 frames as (K, S, S), with what its loss must know about them.

    `truth` is a simulated bracket without noise, or the index of a focus stack's sharpest frame.
    For a real scene it is estimated from the frames.
    """
    X, is_sign = np.array(frames), np.zeros(frames[0].shape, bool)
    if task == "infrared" and rng.random() < SIGN_FRACTION:
        X, is_sign = multimodal.add_sunlit_sign(X, rng)
    example = {task: X}
    if task == "infrared":
        connected, ambient = compute_terrain(X[0])
        heat, kernels = hot_objects.find_hot_objects(X, connected, ambient, is_sign, rng)
        example |= {"heat": heat, "contrast_kernels": kernels}
    if task in ("infrared", "medical"):
        example[f"{task}_with_spots"] = spots.add_random_spots(X, rng)
    if task == "exposure":
        example["exposure_clean"] = np.asarray(X / 255 if truth is None else truth, np.float32)
    if task == "focus":
        if truth is None:
            details = (np.abs(cv2.Laplacian(x, cv2.CV_32F)) for x in X)
            truth = np.argmax([cv2.GaussianBlur(x, (0, 0), 4) for x in details], axis=0)
        example["is_sharpest"] = (np.arange(len(X))[:, None, None] == truth) * np.uint8(255)
    return example


def sample_task_example(
    task: str, images: list[Array], recipe: Recipe, rng: Generator, step: int
) -> Example:
    """Return a real example, or one simulated from three grey uint8 training images.

    The number of frames depends on `step` alone, so that the examples of a batch can be stacked.
    """
    counts = FRAME_COUNTS.get(task, (2,))
    frame_count = counts[step % len(counts)]
    if frame_count == 2 and rng.random() < recipe.real_pairs * REAL_FRACTIONS[task]:
        pairs = list_real_pairs(task, rng.choice(REAL_SPLITS[task]))
        pair = np.dstack([decode_image(path) for path in pairs[rng.integers(len(pairs))]])
        return sample_pair_example(pair, task, recipe, rng)
    max_zoom = 4 if task == "focus" else 2.5  # few cameras are sharp to the pixel
    crops = [sample_crop(images[i], recipe.size, max_zoom, rng) for i in rng.permutation(3)]
    if task == "focus":
        frames, sharpest = simulate_focus_stack(crops, frame_count, rng)
        return create_example(task, frames, rng, sharpest)
    if task == "exposure":
        frames, clean = simulate_bracket(crops, frame_count, rng)
        return create_example(task, frames, rng, np.array(clean))
    if task == "infrared":
        simulated = multimodal.simulate_infrared_pair(crops, rng)
    else:
        simulated = multimodal.simulate_medical_pair(crops, rng)
    return create_example(task, augment_pair(task, simulated, rng), rng)


def sample_example(
    images: ImageDirectory, index: int, recipe: Recipe, rng: Generator, step: int
) -> Example:
    """Return one stack for each task, from the image at `index` and two random others."""
    sources = [images.read(i) for i in (index, *rng.integers(len(images), size=2))]
    examples = (sample_task_example(task, sources, recipe, rng, step) for task in REAL_SPLITS)
    return {name: array for example in examples for name, array in example.items()}
