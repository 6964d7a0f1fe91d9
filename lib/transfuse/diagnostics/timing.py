"""Timing fusion and training against an eager float32 baseline. The study's benchmarks use it."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import skimage.data
import torch

from transfuse.base.devices import describe_device
from transfuse.base.files import write_atomically
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.datasets.synthetic.primitives import blur_image, simulate_exposure, simulate_sensor
from transfuse.methods.modules import create_model
from transfuse.pipeline import fuse
from transfuse.training.batches import Batches
from transfuse.training.recipes import get_recipe
from transfuse.training.trainer import Trainer

Row = dict[str, Any]
Size = tuple[int, int]  # width and height
FORMAT = 1  # of speed.csv
PLAIN = "plain eager float32"
NETWORKS = {"learned-pyramid": "infrared", "transfuse": "exposure", "edge": "focus"}  # method: task


def generate_frames(task: str, size: Size, count: int = 2) -> Iterator[np.ndarray]:
    """Yield `count` synthetic frames of `task`, (height, width, 3) uint8, tiled from one image."""
    image, rng = skimage.data.coffee().astype(np.float32) / 255, np.random.default_rng(0)
    for index in range(count):
        if task == "focus":
            sharp = np.arange(image.shape[1])[:, None] * count // image.shape[1] == index
            view = np.where(sharp, image, blur_image(image, 2))
        elif task == "exposure":
            view = simulate_exposure(image**2.2, 4 * index / (count - 1) - 2)
        else:
            view = np.roll(image, 37 * index, axis=1)
        padding = (0, size[1]), (0, size[0]), (0, 0)
        tiled = np.pad(simulate_sensor(view, 0.003, rng), padding, "symmetric")
        yield tiled[: size[1], : size[0]].copy()


def measure_min_time(function: Callable[[], object], time_budget: float = 3) -> float:
    """Return the shortest time, in seconds, of up to 20 calls within `time_budget` seconds."""
    times: list[float] = []
    while len(times) < 20 and sum(times) < time_budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def time_fusion(images: list[np.ndarray], task: str, method: str, **options: Any) -> float:
    """Return the seconds that `fuse` takes on arrays, excluding the loading of the network."""
    warm_up_options: dict[str, Any] = options | {"align": False}
    fuse([image[:64, :64] for image in images[:2]], task, method, **warm_up_options)
    np.ones(30_000_000, np.uint8)  # warms the allocator, for the baseline too
    time_budget = 2 if images[0].size > 3e6 else 0.5
    return measure_min_time(
        lambda: fuse(images, task, method, progress=False, **options), time_budget
    )


def create_eager_fusion(
    method: str, task: str, device: torch.device
) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
    """Return the baseline: `create_model`'s module in eager float32, in the default memory layout.

    It maps (H, W) or (H, W, 3) uint8 frames to (1 or 3, H, W) floats on 0..1, without registration.
    """
    model = create_model(method, task).to(device)
    model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]

    @torch.no_grad()
    def fuse_eagerly(images: Sequence[np.ndarray]) -> np.ndarray:
        tensors = (torch.from_numpy(np.atleast_3d(image)).to(device) for image in images)
        batches = (tensor.permute(2, 0, 1).contiguous()[None] / 255 for tensor in tensors)
        return model(*batches)[0].cpu().numpy()

    return fuse_eagerly


def time_eager_fusion(
    images: list[np.ndarray], task: str, method: str, device: torch.device
) -> float:
    """Return the seconds that `create_eager_fusion`'s baseline takes on the same arrays."""
    fuse_eagerly = create_eager_fusion(method, task, device)
    fuse_eagerly([x[:64, :64] for x in images])
    return measure_min_time(lambda: fuse_eagerly(images), 2)


def time_training(device: torch.device, count: int, side: int = 256, *, tuned: bool) -> float:
    """Return the seconds per image of TransFuse's `paper` recipe, at batch size `count`."""
    recipe = get_recipe("transfuse", "paper", batch=count, size=side)
    batch = Batches(ImageDirectory.bundled(), recipe)[0]
    trainer = Trainer(recipe, device, tuned=tuned, compiled=tuned and device.type == "cuda")
    trainer(batch, recipe.lr)
    return measure_min_time(lambda: float(trainer(batch, recipe.lr)), 10) / count


def benchmark_against_eager(
    device: torch.device, size: Size = (2048, 1536), count: int = 64
) -> Iterator[Row]:
    """Yield a row for training at batch size `count`, and one per network for fusing a pair."""

    def create_row(seconds: float, eager_seconds: float, **case: object) -> Row:
        times = {"seconds": seconds, "yardstick": PLAIN, "yardstick_seconds": eager_seconds}
        return case | {"device": str(device)} | times | {"ratio": seconds / eager_seconds}

    seconds, eager_seconds = (time_training(device, count, tuned=tuned) for tuned in (True, False))
    yield create_row(seconds, eager_seconds, interface="training", size="256x256", count=count)
    for method, task in NETWORKS.items():
        pair = list(generate_frames(task, size))
        seconds = time_fusion(pair, task, method, device=str(device))
        eager_seconds = time_eager_fusion(pair, task, method, device)
        case = {"size": f"{size[0]}x{size[1]}", "task": task, "method": method}
        yield create_row(seconds, eager_seconds, interface="plain", **case)


def describe_hardware(device: torch.device) -> str:
    """Return the processor, the device and the library versions, as one line."""
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name}; {describe_device(device)}; torch {torch.__version__}; OpenCV {cv2.__version__}"


def print_rows(rows: Iterable[Row]) -> Iterator[Row]:
    """Print each row as it passes through."""
    for row in rows:
        print(*(f"{v:.3g}" if isinstance(v, float) else v for v in row.values()), flush=True)
        yield row


def write_timings(rows: Iterable[Row], table: Path, device: torch.device) -> None:
    """Write the rows to the CSV file `table`, with the columns `hardware` and `format` added."""
    timings = pd.DataFrame(rows).assign(hardware=describe_hardware(device), format=FORMAT)
    with write_atomically(table) as temporary_path:
        temporary_path.write_bytes(timings.to_csv(index=False, float_format="%.4g").encode())
