"""The tables in docs/multimodal.md: `python -m study.registration`, run in `notebooks/`.

One image of each public pair is perturbed by a known transform, which the search must recover. The
published pairs are themselves misregistered by a few pixels, so each estimate is compared both with
the published alignment and with the estimate for the unperturbed pair.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy import ndarray as Array
from numpy.random import Generator

from transfuse.datasets.catalogue import scenes
from transfuse.datasets.pairs import load_scene
from transfuse.image.luma import compute_luma
from transfuse.registration.multimodal import estimate_multimodal_transform, is_already_registered
from transfuse.registration.warping import build_translation, transform_points

MAX_ERROR = 4  # pixels, averaged over the first image
Perturbed = tuple[Array, Array, Array]  # two images, and the transform from the first to the second
Perturbation = Callable[[Array, Array, Generator], Perturbed]


@dataclass
class Pair:
    """A published pair's lumas on 0..1, and the estimate for them; None if it was refused."""

    first: Array
    second: Array
    transform: Array | None


def warp_second(first: Array, second: Array, rng: Generator) -> Perturbed:
    """Rotate `second` by up to 3 degrees, scale it by up to 10% and shift it by up to 5%."""
    size = np.array(second.shape[1::-1])
    rows = cv2.getRotationMatrix2D(size / 2, rng.uniform(-3, 3), rng.uniform(0.9, 1.1))
    rows[:, 2] += rng.uniform(-0.05, 0.05, 2) * size
    return first, cv2.warpAffine(second, rows, size), np.vstack([rows, [0, 0, 1]])


def crop_first(first: Array, second: Array, rng: Generator) -> Perturbed:
    """Crop `first` near its centre, to a field of view 1.2 to 2.5 times narrower."""
    size = np.array(first.shape[1::-1])
    width, height = crop_size = (size / rng.uniform(1.2, 2.5)).astype(int)
    x, y = ((size - crop_size) * rng.uniform(0.3, 0.7, 2)).astype(int)
    return first[y : y + height, x : x + width], second, build_translation((x, y))


def load_pairs(task: str, split: str) -> list[Pair]:
    """Load the 8-bit pairs of a split, and estimate each one's transform."""
    pairs = []
    for files in scenes(task, split).values():
        first, second = (compute_luma(x) / np.float32(255) for x in load_scene(files.values()))
        pairs.append(Pair(first, second, estimate_multimodal_transform(first, second)))
    return pairs


def compute_mean_distance(first: Array, second: Array, image: Array) -> float:
    """Return the distance in pixels between two transforms, averaged over `image`."""
    points = np.argwhere(np.ones(image.shape[:2]))[::97, ::-1]
    offsets = transform_points(first, points) - transform_points(second, points)
    return float(np.hypot(*offsets.T).mean())


def evaluate_perturbed(pairs: list[Pair], perturb: Perturbation) -> list[int]:
    """Return the number of pairs refused, near the published alignment, and near the unperturbed
    estimate; then the largest distance from the published alignment, in pixels."""
    published_errors, unperturbed_errors = [], []
    for seed, pair in enumerate(pairs):
        first, second, applied = perturb(pair.first, pair.second, np.random.default_rng(seed))
        if (estimate := estimate_multimodal_transform(first, second)) is None:
            continue
        published_errors.append(compute_mean_distance(estimate, applied, first))
        if pair.transform is not None:
            is_warped = perturb is warp_second
            expected = applied @ pair.transform if is_warped else pair.transform @ applied
            unperturbed_errors.append(compute_mean_distance(estimate, expected, first))
    return [
        len(pairs) - len(published_errors),
        sum(error <= MAX_ERROR for error in published_errors),
        sum(error <= MAX_ERROR for error in unperturbed_errors),
        round(max(published_errors, default=0)),
    ]


def evaluate_unperturbed(pairs: list[Pair]) -> list[int]:
    """Return the number of pairs that are refused, left unmoved, and moved."""
    is_unmoved = [
        is_already_registered(pair.first, pair.second, pair.transform)
        for pair in pairs
        if pair.transform is not None
    ]
    return [len(pairs) - len(is_unmoved), is_unmoved.count(True), is_unmoved.count(False)]


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_tables() -> None:
    """Print both tables as Markdown rows."""
    tasks, splits = ("infrared", "medical"), ("tune", "test")
    pair_sets = {(task, split): load_pairs(task, split) for task in tasks for split in splits}
    print_row("pairs", "count", "refused", "unmoved", "moved")
    for (task, split), pairs in pair_sets.items():
        print_row(f"{task} `{split}`", len(pairs), *evaluate_unperturbed(pairs))
    print_row("pairs", "perturbation", "count", "refused", "published", "unperturbed", "largest")
    for name, perturb in (("warped", warp_second), ("cropped", crop_first)):
        for (task, split), pairs in pair_sets.items():
            if task == "infrared" or perturb is warp_second:
                counts = evaluate_perturbed(pairs, perturb)
                print_row(f"{task} `{split}`", name, len(pairs), *counts)


if __name__ == "__main__":
    print_tables()
