"""The benchmark's protocol: which scenes a method is given, and what is measured on them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, require_known
from transfuse.base.files import PathLike
from transfuse.base.tasks import TASKS
from transfuse.datasets import catalogue
from transfuse.datasets.pairs import Scenes, find_pairs, load_pair, load_scene
from transfuse.evaluation import compute_luma_uint8
from transfuse.evaluation.measurements import DIRECT, PLANTED, Observation, Trial, run_measurements
from transfuse.metrics import planted, purpose

STORED_DATASETS = {task: ["test"] for task in TASKS} | {"infrared": ["test", "msrs"]}
MAX_PLANTED_SCENES = 31  # of a larger data set, evenly spaced pairs get the planted measurements


@dataclass(frozen=True)
class TaskScene:
    """A scene whose measurements need the method itself, and not only its result on a pair."""

    name: str
    files: dict[str, Path]
    seed: int
    measurements: tuple[str, ...]
    needs_registration: bool = False


@dataclass(frozen=True)
class Benchmark:
    """A task's data set. `dataset` is a public split's name, or None for a user's directory."""

    task: str
    dataset: str | None
    pairs: Scenes

    @property
    def is_stored(self) -> bool:
        """Whether the package ships other methods' rows for this data set."""
        return self.dataset in STORED_DATASETS[self.task]

    @property
    def single_precision(self) -> bool:
        """Whether Q_P filters in float32. The small `test` sets keep the reference's float64."""
        return self.dataset != "test"

    @property
    def uses_stacks(self) -> bool:
        """Whether the task metrics are measured on the longer `hard` stacks, and not the pairs."""
        return self.dataset == "test" and TASKS[self.task].single_modality

    @property
    def pair_measurements(self) -> tuple[str, ...]:
        """The measurements on each pair's result."""
        return () if self.uses_stacks else DIRECT[self.task]

    def list_task_scenes(self) -> list[TaskScene]:
        """Return the scenes of the remaining measurements. A scene's sorted index is its seed."""
        task, scenes, names = self.task, self.pairs, tuple(PLANTED[self.task])
        if self.uses_stacks:
            scenes, names = dict(catalogue.scenes(task, "hard")), DIRECT[task] + names
        if is_focus_stack := self.uses_stacks and task == "focus":
            scenes["pcb"] = catalogue.scenes(task, "stack")["pcb"]
        selected = sorted(scenes)[:: math.ceil(len(scenes) / MAX_PLANTED_SCENES)]
        task_scenes = [
            TaskScene(name, scenes[name], seed, names, is_focus_stack)
            for seed, name in enumerate(selected)
        ]
        if self.uses_stacks and task == "exposure":
            for name, files in catalogue.scenes(task, "artifacts").items():
                task_scenes.append(TaskScene(name, files, 0, ("artifacts_halo", "artifacts_noise")))
        return task_scenes

    def load_task_frames(self, scene: TaskScene) -> list[Array]:
        """Return a scene as every method gets it: 8-bit, registered, and grey if multimodal."""
        if self.uses_stacks:
            frames = load_scene(scene.files.values())
            return register_focus_stack(frames) if scene.needs_registration else frames
        frames, _ = load_pair(scene.files.values(), self.task)
        return frames if TASKS[self.task].single_modality else list(map(compute_luma_uint8, frames))

    def measure_task_scene(
        self, fuse: planted.Fuse, scene: TaskScene, frames: list[Array], names: Iterable[str]
    ) -> list[Observation]:
        """Return the observations of the measurements `names` for the method `fuse`."""
        trial = Trial(self.task, frames, fuse(frames), fuse, list(scene.files), scene.seed)
        return list(run_measurements(trial, names))


def open_benchmark(task: str, dataset: PathLike = "test") -> Benchmark:
    """Return the benchmark for a public data set's name, or for a directory of pairs.

    A string that is exactly a known name never means a directory: write "./test" for that.
    """
    require_known("task", task, TASKS)
    names = {name: name for name in (*STORED_DATASETS[task], "tune")}
    if task == "infrared":
        names |= {"tno": "test", "detection": "detection"}
    if dataset not in names and Path(dataset).expanduser().is_dir():
        return Benchmark(task, None, find_pairs(dataset, task))
    if (split := names.get(str(dataset).casefold())) is None:
        raise InputError(
            f"dataset {str(dataset)!r} is neither a directory nor one of {', '.join(names)}"
        )
    return Benchmark(task, split, catalogue.scenes(task, split))


def register_focus_stack(frames: list[Array]) -> list[Array]:
    """Warp a focus stack onto its middle frame, and crop the border that some frame lacks.

    This is independent of `transfuse.registration`, so that the benchmark's frames do not change
    when that package does.
    """
    (height, width), middle = frames[0].shape[:2], len(frames) // 2
    scale = min(1, 700 / width)
    lumas = (purpose.compute_float_luma(frame) for frame in frames)
    thumbnails = (
        cv2.resize(x, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for x in lumas
    )
    guides = [purpose.apply_gaussian_blur(x, 1.5) for x in thumbnails]
    warps = np.tile(np.eye(3), (len(frames), 1, 1))
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 60, 1e-5
    for k in sorted(range(len(frames)), key=lambda k: abs(k - middle))[1:]:
        neighbour = k - 1 if k > middle else k + 1  # the next frame towards the middle
        step = np.eye(2, 3, dtype=np.float32)
        cv2.findTransformECC(guides[neighbour], guides[k], step, cv2.MOTION_AFFINE, criteria)
        step[:, 2] /= scale
        warps[k] = np.vstack([step, warps[k, 2]]) @ warps[neighbour]
    corners = np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    border = int(abs(warps @ corners - corners).max()) + 4
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    warped = (
        cv2.warpAffine(frame, warp[:2], (width, height), flags=flags)
        for frame, warp in zip(frames, warps, strict=True)
    )
    return [frame[border:-border, border:-border].copy() for frame in warped]
