"""Benchmarks of the Python API. schedule.py runs them.

Each returns a row of speed.csv, whose `yardstick*` columns describe the baseline. A `size` is
(width, height) in pixels.
"""

import timeit
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import transfuse
from study.speed import roofline
from transfuse.base.devices import select_device
from transfuse.datasets.catalogue import scenes
from transfuse.datasets.pairs import load_scene
from transfuse.diagnostics import timing
from transfuse.diagnostics.timing import (
    PLAIN,
    Row,
    Size,
    generate_frames,
    measure_min_time,
    time_fusion,
)
from transfuse.metrics import TRANSFUSE_NINE

TABLE2_OPTIONS = {
    name: {"method": name} for name in ("gff", "mgff", "densefuse", "sesf", "edge")
} | {
    "edge, unrefined": {"method": "edge", "refine": False},
    "learned-pyramid": {},
}


def get_peak_megabytes() -> float:
    """Return this process's peak resident memory in MB, or NaN without Linux's /proc."""
    status = Path("/proc/self/status")
    if not status.exists():
        return np.nan
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure_mertens(images: list[np.ndarray]) -> Row:
    """Time the baseline, OpenCV's Mertens exposure fusion, on uint8 (H, W, 3) frames."""
    seconds = measure_min_time(lambda: cv2.createMergeMertens(1, 1, 1).process(images), 1)
    return {"yardstick": "OpenCV Mertens", "yardstick_seconds": seconds}


def measure_api(task: str, method: str, size: Size, count: int = 2, align: bool = False) -> Row:
    """Time `fuse` on `count` simulated frames, with the network loaded, against Mertens."""
    images = list(generate_frames(task, size, count))
    seconds = time_fusion(images, task, method, align=align)
    return {"seconds": seconds, "peak_mb": get_peak_megabytes()} | measure_mertens(images)


def measure_against_eager(task: str, method: str, size: Size, count: int = 2) -> Row:
    """Time `fuse` as `measure_api` does, against the same network in eager float32."""
    images = list(generate_frames(task, size, count))
    row = {
        "seconds": time_fusion(images, task, method, align=False),
        "peak_mb": get_peak_megabytes(),
    }
    row["yardstick_seconds"] = timing.time_eager_fusion(images, task, method, select_device())
    return row | {"yardstick": PLAIN, "yardstick_mb": get_peak_megabytes()}


def measure_public_pairs(methods: Collection[str], repeats: int = 3) -> Iterator[Row]:
    """Time `methods`, keys of TABLE2_OPTIONS, on each public focus pair: the edge paper's Table 2.

    A row's `seconds` is the mean of `repeats` warm runs. The paper uses 10.
    """
    np.ones(30_000_000, np.uint8)  # warms the allocator for the methods and the baseline alike
    for index, (scene, files) in enumerate(scenes("focus").items()):
        pair = load_scene(files.values())
        baseline = measure_mertens(pair)
        for method in methods:
            fuse = partial(transfuse.fuse, pair, "focus", progress=False, **TABLE2_OPTIONS[method])
            warm_up_count = int(index == 0)
            times = timeit.repeat(fuse, number=1, repeat=warm_up_count + repeats)[warm_up_count:]
            yield {"scene": scene, "method": method, "seconds": np.mean(times)} | baseline


def measure_scoring(size: Size) -> Row:
    """Time TransFuse's nine metrics on one pair."""
    a, b = generate_frames("focus", size)
    seconds = measure_min_time(lambda: transfuse.score([a, b], a // 2 + b // 2, TRANSFUSE_NINE), 1)
    return {"seconds": seconds, "peak_mb": get_peak_megabytes()}


def measure_training(size: Size = (256, 256), count: int = 64) -> Row:
    """Time the `paper` recipe per image, at batch size `count`, against eager float32."""
    device = select_device()
    time_per_image = partial(timing.time_training, device, count, size[0])
    row = {"seconds": time_per_image(tuned=True), "peak_mb": get_peak_megabytes()}
    row["yardstick_seconds"] = time_per_image(tuned=False)
    multiply, operation_count = roofline.create_matrix_product(device)
    row["peak_flops"] = operation_count / measure_min_time(multiply, 1)
    return row | {"yardstick": PLAIN} | roofline.count_work_per_image()
