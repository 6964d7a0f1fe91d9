"""Everything that has a row in the stored tables, as a function from frames to a fused image."""

import hashlib
import subprocess
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from transfuse import store
from transfuse.base.tasks import TASKS
from transfuse.evaluation.candidates import COPIES, get_builtin_method
from transfuse.evaluation.tables import CONTROLS
from transfuse.methods import METHODS
from transfuse.metrics.planted import Fuse
from transfuse.pipeline import fuse

VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {name: (name, {}) for name in METHODS} | {
    "transfuse, stretched": ("transfuse", {"stretch": True}),
    "edge, unrefined": ("edge", {"refine": False}),
}
MSRS_METHODS = ("learned-pyramid", "transfuse", *CONTROLS)
ENFUSE_OPTIONS = {
    "exposure": "",
    "focus": "--exposure-weight=0 --saturation-weight=0 --contrast-weight=1 --hard-mask "
    "--contrast-window-size=9",
}


def get_scored_methods(task: str) -> dict[str, Fuse]:
    """Return the library's methods without registration, and the two controls that copy a frame."""
    return COPIES | {
        name: get_builtin_method(task, method, **options)
        for name, (method, options) in VARIANTS.items()
        if task in METHODS[method].tasks
    }


def get_extra_methods(task: str) -> dict[str, Fuse]:
    """Return the methods that get only the task metrics."""
    methods: dict[str, Fuse] = {}
    if task in ENFUSE_OPTIONS:
        methods["enfuse"] = partial(run_enfuse, options=ENFUSE_OPTIONS[task])
    if task == "exposure":
        methods[f"{TASKS[task].method}, ghosts removed"] = partial(fuse, task=task, progress=False)
    return methods


def run_enfuse(frames: list[np.ndarray], options: str) -> np.ndarray:
    """Return the 8-bit RGB result of the `enfuse` program, run with the flags in `options`."""
    with TemporaryDirectory() as directory:
        names = [f"{k}.tif" for k in range(len(frames))]
        for name, frame in zip(names, frames, strict=True):
            Image.fromarray(frame).save(Path(directory, name))
        command = ["enfuse", *options.split(), "--output=fused.tif", *names]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
        with Image.open(Path(directory, "fused.tif")) as fused:
            return np.array(fused.convert("RGB"))


@cache
def compute_weights_hash(name: str) -> str:
    """Return 12 digits of the SHA-256 of a method's shipped weights, or "" if it has none."""
    weights = METHODS[VARIANTS[name][0]].weights if name in VARIANTS else ""
    return hashlib.sha256(store.shipped(weights).read_bytes()).hexdigest()[:12] if weights else ""
