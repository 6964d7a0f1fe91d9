"""Measuring one variant: a row per test pair that it fuses and per image that it reconstructs.

Everything runs on 8-bit luma and in float32, so that machines agree.
"""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray as Array
from torch import Tensor

from study import samples
from study.ablations.variants import OWN_DESTRUCTION_TASK, VALIDATION_TASK, Variant
from study.scores.evaluate import resize_luma_to_256
from transfuse.base.tasks import TASKS
from transfuse.core.models.transfuse import merge_patches, split_into_patches
from transfuse.core.rules import RULES
from transfuse.datasets import catalogue
from transfuse.datasets.image_directory import ImageDirectory, resize_image
from transfuse.datasets.pairs import load_scene
from transfuse.datasets.synthetic import primitives
from transfuse.evaluation import compute_luma_uint8
from transfuse.image.stack import Stack
from transfuse.io.sources import open_sources
from transfuse.methods import Fused, autoencoder, multi_focus
from transfuse.metrics import TRANSFUSE_NINE, bind_metrics_to_pair, compute_metrics
from transfuse.pipeline import Fusion
from transfuse.pipeline.prepare import prepare_stack
from transfuse.training.objectives.reconstruction import convert_to_decibels, evaluate_per_image
from transfuse.training.recipes import Recipe

Row = dict[str, Any]
MAX_VALIDATION_IMAGES = 128
SIMULATED_PAIR_COUNT = 24
NOISE_BY_TASK = {"simulated": 0.003, "simulated, noisy": 0.03}  # standard deviations, on 0..1
METRICS_BY_MODEL = {"transfuse": TRANSFUSE_NINE, "edge": ("q_abf", "q_mi", "q_y")}


@dataclass
class Scene:
    """A registered pair of uint8 (H, W) frames."""

    task: str
    name: str
    frames: list[Array]

    def __post_init__(self) -> None:
        self.metrics = bind_metrics_to_pair(*self.frames)

    def build_stack(self) -> Stack:
        """Return the frames as a method's input, without registration."""
        return prepare_stack(open_sources(self.frames), self.task, align=False, progress=False)

    def score_result(self, model: str, fused: Array) -> Row:
        """Return the row for a uint8 (H, W) result, with the metrics used for `model`."""
        first, second = self.frames
        scores, _ = compute_metrics(first, second, fused, METRICS_BY_MODEL[model], self.metrics)
        return {"task": self.task, "scene": self.name} | scores


@cache
def load_test_scenes(model: str, scale: str, resize: bool) -> list[Scene]:
    """Load the public test pairs, or the bundled ones at scale "quick". `resize` gives 256x256."""
    scenes, convert = [], resize_luma_to_256 if resize else compute_luma_uint8
    for task in ["focus"] if model == "edge" else TASKS:
        if scale == "quick":
            pairs = {"sample": samples.load_pair(task)}
        else:
            files = catalogue.scenes(task)
            pairs = {name: load_scene(paths.values()) for name, paths in files.items()}
        scenes += [Scene(task, name, list(map(convert, pair))) for name, pair in pairs.items()]
    return scenes


def ablate_transformer_output(network: Any, mode: str) -> Any:
    """Return a copy of a TransFuse whose transformer output is "zeroed" or patch-"shuffled"."""

    def replace_output(_module: object, _inputs: object, output: Tensor) -> Tensor:
        if mode == "zeroed":
            return torch.zeros_like(output)
        patches = split_into_patches(output, 16)
        order = torch.randperm(patches.shape[1], generator=torch.Generator().manual_seed(0))
        return merge_patches(patches[:, order], *output.shape[-2:])

    network = copy.deepcopy(network)
    network.transformer.register_forward_hook(replace_output)
    return network


@torch.inference_mode()
def blend_pixels(stack: Stack, network: Any) -> Array:
    """Blend the frames' pixels by the task's fusion rule. Returns (H, W) on 0..1.

    The activity maps come from the network's features or, if `network` is None, from the pixels.
    """
    rule = RULES[autoencoder.get_default_rule(stack.task)]
    frames = torch.from_numpy(np.stack(list(stack.lumas())))[:, None]
    height, width = stack.size
    features = frames
    if network:
        padded = F.pad(frames, (0, -width % 16, 0, -height % 16), "replicate")
        features = network.encode(padded.to(next(network.parameters()).device)).cpu()
    activity = rule(features[..., :height, :width])
    return ((activity * frames).sum(dim=0) / activity.sum(dim=0))[0].numpy()


def score_transfuse(
    network: Any, scenes: Iterable[Scene], stretch: bool = False, decode: bool = True
) -> Iterator[Row]:
    """Fuse and score each scene. Without a `network`, or without `decode`, use `blend_pixels`."""
    for scene in scenes:
        stack = scene.build_stack()
        if network and decode:
            fused = autoencoder.fuse_tiled(network, stack, None, stretch, use_bfloat16=False)
        else:
            luma = blend_pixels(stack, network)
            fused = Fused(autoencoder.stretch_contrast(luma) if stretch else luma)
        yield scene.score_result("transfuse", Fusion(stack, fused).image)


def score_edge(network: Any, scenes: Iterable[Scene], **options: Any) -> Iterator[Row]:
    """Fuse and score each focus pair. `raw_q_abf` is the score before morphology."""
    for scene in scenes:
        stack = scene.build_stack()
        fused = multi_focus.select_sharpest(stack, network, **options)
        first, second = scene.frames
        raw_image = np.where(fused.stages["initial"] == 0, first, second)
        raw_scores, _ = compute_metrics(first, second, raw_image, ["q_abf"])
        row = scene.score_result("edge", Fusion(stack, fused).image)
        yield row | {"raw_q_abf": raw_scores["q_abf"]}


def simulate_focus_pair(images: ImageDirectory, index: int, noise: float) -> tuple[Scene, Array]:
    """Simulate a 256x256 pair of one image in front of the next, with its true decision map."""
    rng = np.random.default_rng(index)
    layers = [
        samples.convert_to_unit(resize_image(images.read(layer_index), 256, 256))
        for layer_index in (index, (index + 1) % len(images))
    ]
    mask = primitives.generate_blob_mask((256, 256), rng.uniform(0.2, 0.6), rng)
    radius = rng.uniform(1.5, 4)
    frames = [
        primitives.simulate_sensor(primitives.render_layers(layers, [mask], radii), noise, rng)
        for radii in ((0, radius), (radius, 0))
    ]
    return Scene("focus", images.names[index], frames), mask


def measure_decision_errors(network: Any, images: ImageDirectory, **options: Any) -> Iterator[Row]:
    """Measure the fraction of pixels taken from the blurred frame of simulated pairs.

    It is `wrong` after morphology, and `raw_wrong` before.
    """
    for task, noise in NOISE_BY_TASK.items():
        for index in range(min(SIMULATED_PAIR_COUNT, len(images))):
            scene, truth = simulate_focus_pair(images, index, noise)
            stages = multi_focus.select_sharpest(scene.build_stack(), network, **options).stages
            yield {
                "task": task,
                "scene": scene.name,
                "raw_wrong": float((stages["initial"] != truth).mean()),
                "wrong": float((stages["decision"] != truth).mean()),
            }


def measure_reconstruction(network: Any, images: ImageDirectory, recipe: Recipe) -> Iterator[Row]:
    """Measure each validation image under the recipe's view, destruction and loss.

    `clean_db` is the PSNR without destruction. `before` and `after` are the mean squared error in
    the destroyed subregions of the network's input and of its output.
    """
    values = evaluate_per_image(network, images, recipe, MAX_VALIDATION_IMAGES)
    for index, name in enumerate(images.names[:MAX_VALIDATION_IMAGES]):
        row = {"task": VALIDATION_TASK, "scene": name, "loss": values["loss"][index]}
        row["clean_db"] = convert_to_decibels(values["error"][index])
        yield row | {key: values[key][index] for key in ("before", "after") if key in values}


def measure_variant(
    network: Any, variant: Variant, base: Recipe, images: ImageDirectory, scene_stride: int = 1
) -> list[Row]:
    """Return all rows of one variant, on every `scene_stride`-th test pair.

    Every variant reconstructs `images` under `base`, so that variants are comparable. One that was
    trained on a different destruction is also measured on that.
    """
    options, is_trained = dict(variant.options), variant.network == "trained"
    resize = is_trained or variant.model == "transfuse"
    scenes = load_test_scenes(variant.model, base.name, resize=resize)[::scene_stride]
    if "plane" in options:
        network = ablate_transformer_output(network, options.pop("plane"))
    score_scenes = score_edge if variant.model == "edge" else score_transfuse
    rows = list(score_scenes(network, scenes, **options))
    if is_trained:
        rows += measure_reconstruction(network, images, base)
    elif variant.model == "edge":
        rows += measure_decision_errors(network, images, **options)
    elif variant.network == "shipped" and not options:  # trained on subregions of the paper's size
        rows += measure_reconstruction(network, images, Recipe())
    if variant.uses_destruction and {"region_size", "probabilities"} & set(variant.recipe_changes):
        for row in measure_reconstruction(network, images, variant.build_recipe(base, seed=0)):
            errors = {key: row[key] for key in ("scene", "before", "after")}
            rows.append({"task": OWN_DESTRUCTION_TASK} | errors)
    return rows
