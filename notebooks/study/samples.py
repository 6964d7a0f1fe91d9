"""Loading and simulating the bundled samples. Credits: data/samples/README.md."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray as Array
from skimage import data as stock

from study import SAMPLES
from transfuse.base.errors import require_known
from transfuse.datasets import catalogue
from transfuse.datasets.pairs import load_scene
from transfuse.datasets.synthetic.primitives import (
    blur_image,
    generate_random_field,
    render_layers,
    simulate_exposure,
    simulate_sensor,
    transform_image,
)
from transfuse.io.writers.encoders import write_image

ROLES = {  # the file stems of each task's pair, in the order in which they are fused
    "infrared": ("infrared", "visible"),
    "medical": ("t1", "proton_density"),
    "exposure": ("under", "over"),
    "focus": ("near", "far"),
}


def get_sample_path(task: str, role: str) -> Path:
    """Return the path of a bundled image. `role` is one of `ROLES[task]`, "truth" or "mask"."""
    return SAMPLES / task / f"{role}.png"


def load_sample(task: str, role: str) -> Array:
    """Load one bundled image as uint8, (H, W) or (H, W, 3) RGB."""
    return load_scene([get_sample_path(task, role)])[0]


def load_pair(task: str, public: bool = False) -> list[Array]:
    """Load the task's bundled pair or, if `public`, the first pair of its public `tune` split."""
    require_known("task", task, ROLES)
    if public:
        return load_scene(next(iter(catalogue.scenes(task, "tune").values())).values())
    return [load_sample(task, role) for role in ROLES[task]]


def convert_to_unit(image: Array) -> Array:
    """Convert a uint8 image to float32 on 0..1."""
    return image.astype(np.float32) / 255


def create_ellipse_mask(
    shape: tuple[int, ...], centre: tuple[float, float], radii: tuple[float, float]
) -> Array:
    """Return a float32 (H, W) mask, 1 inside. `centre` and `radii` are (x, y), in pixels."""
    y, x = np.indices(shape[:2], np.float32)
    return (np.hypot((x - centre[0]) / radii[0], (y - centre[1]) / radii[1]) < 1).astype(np.float32)


def simulate_infrared_scene(rng: np.random.Generator) -> dict[str, Array]:
    """Simulate a hot cup in shadow: uint8 `infrared`, `visible`, `truth`, `mask` (the cup)."""
    scene = convert_to_unit(stock.coffee())
    grey, create_mask = scene.mean(axis=2), partial(create_ellipse_mask, scene.shape)
    cup = np.maximum(create_mask((290, 113), (118, 96)), create_mask((289, 200), (104, 100)))
    drink, saucer = create_mask((287, 143), (84, 48)), create_mask((279, 228), (203, 160))
    heat = 0.14 + 0.1 * saucer + 0.3 * blur_image(cup, 25) * saucer + 0.24 * cup + 0.28 * drink
    emissivity_outlines = (blur_image(grey, 1) - blur_image(grey, 12)) * (0.1 + 0.3 * saucer)
    column_noise = generate_random_field((1, grey.shape[1]), grey.shape[1] // 2, rng) * 0.003
    heat += emissivity_outlines
    heat += column_noise
    illumination = 1 - 0.9 * blur_image(create_mask((250, 130), (190, 170)), 45)
    return {
        "infrared": simulate_sensor(blur_image(heat, 1.4), 0.006, rng),
        "visible": simulate_sensor(scene * illumination[..., None] * 0.85, 0.006, rng),
        "truth": simulate_sensor(scene, 0, rng),
        "mask": simulate_sensor(cup, 0, rng),
    }


def simulate_exposure_scene(rng: np.random.Generator) -> dict[str, Array]:
    """Simulate a portrait, 3 stops brighter on the right: uint8 `under`, `over`, `truth`."""
    scene = convert_to_unit(stock.astronaut())[:400]
    y, x = np.indices(scene.shape[:2], np.float32)
    radiance = scene**2.2 * 2 ** (3 / (1 + np.exp((330 - x - 0.3 * y) / 30)))[..., None]
    return {
        "under": simulate_sensor(simulate_exposure(radiance, -3.2), 0.003, rng),
        "over": simulate_sensor(simulate_exposure(radiance, 0.5), 0.003, rng),
        "truth": simulate_sensor(scene, 0, rng),
    }


def simulate_focus_scene(
    rng: np.random.Generator,
    *,
    blur: float = 4,
    spread: bool = True,
    noise: float = 0.003,
    shift: float = 0,
    cup: float = 0.62,
) -> dict[str, Array]:
    """Simulate a cup in front of a cat: uint8 `near`, `far`, `truth` and `mask`, 540x360.

    `blur` is the defocus radius and `shift` the far frame's horizontal displacement, in pixels.
    If `spread`, the defocused foreground extends over the background. `noise` is a standard
    deviation on 0..1, and `cup` the foreground's scale. The mask is 255 where `near` is sharp.
    """
    size = 540, 360
    background = cv2.resize(convert_to_unit(stock.chelsea()), size, interpolation=cv2.INTER_CUBIC)
    coffee = convert_to_unit(stock.coffee())
    create_mask = partial(create_ellipse_mask, coffee.shape)
    outline = np.maximum(create_mask((279, 228), (200, 157)), create_mask((290, 113), (116, 94)))
    affine = np.array([[cup, 0, 130 - 279 * cup], [0, cup, 255 - 228 * cup]])
    affine[:, 2] += rng.uniform(0, 12, 2)
    foreground, mask = (
        cv2.warpAffine(blur_image(image, 0.3 / cup), affine, size) for image in (coffee, outline)
    )
    near, far, truth = (
        render_layers([background, foreground], [mask], radii, spread=spread)
        for radii in ((blur, 0), (0, blur), (0, 0))
    )
    if shift:
        far = transform_image(far, (shift, shift / 2))
    return {
        "truth": simulate_sensor(truth, 0, rng),
        "mask": simulate_sensor(mask.round(), 0, rng),
        "near": simulate_sensor(near, noise, rng),
        "far": simulate_sensor(far, noise, rng),
    }


def simulate_false_colour(scan: Array) -> Array:
    """Simulate PET or SPECT from a uint8 (H, W) scan: its bright tissue, blurred, as uint8 RGB."""
    uptake = blur_image(np.clip(convert_to_unit(scan) * 3 - 1.7, 0, 1), 4)
    levels = (uptake / uptake.max() * 255).astype(np.uint8)
    return cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1] * (levels > 3)[..., None]


def write_simulated(directory: Path = SAMPLES) -> None:
    """Regenerate the simulated samples, as `directory`/TASK/ROLE.png."""
    simulators = {
        "infrared": simulate_infrared_scene,
        "exposure": simulate_exposure_scene,
        "focus": simulate_focus_scene,
    }
    for task, simulate_scene in simulators.items():
        (directory / task).mkdir(parents=True, exist_ok=True)
        for role, image in simulate_scene(np.random.default_rng(0)).items():
            write_image(directory / task / f"{role}.png", image)
