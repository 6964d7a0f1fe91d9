"""What `compare` can score: a directory of results, a user's function, or a built-in method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError
from transfuse.base.files import PathLike
from transfuse.datasets.pairs import format_names, index_images, load_scene
from transfuse.evaluation import convert_result_to_uint8
from transfuse.evaluation.benchmark import Benchmark
from transfuse.image.ranges import Scale
from transfuse.io.sources import open_sources
from transfuse.methods import validate_method
from transfuse.metrics.planted import Fuse

COPIES: dict[str, Fuse] = {"copy first": itemgetter(0), "copy last": itemgetter(-1)}
OWN_METHODS = ("learned-pyramid", "transfuse", "edge")


@dataclass(frozen=True)
class Candidate:
    """One row of a comparison. It has either a function `fuse`, or `files` with one per scene."""

    fuse: Fuse | None = None
    files: Mapping[str, Path] = field(default_factory=dict)
    is_builtin: bool = False  # then its name identifies its results, without fusing

    def get_result(self, scene: str, sources: list[Array], scales: Sequence[Scale] = ()) -> Array:
        """Return the 8-bit result for `scene`. `scales` are the sources' intensity ranges."""
        if self.fuse:
            return self.fuse(sources)
        path = self.files[scene]
        return convert_result_to_uint8(load_scene([path])[0], str(path), scales)


def get_builtin_method(task: str, name: str, **options: Any) -> Fuse:
    """Return a method of this package, or a copy of one source, as the benchmark runs it."""
    if name in COPIES:
        return COPIES[name]
    from transfuse.pipeline import fuse  # scoring a directory needs no PyTorch

    if validate_method(task, name) == "transfuse":
        options["float32"] = True  # or the scores would depend on the hardware
    return partial(fuse, task=task, method=name, align=False, progress=False, **options)


def call_user_function(function: Fuse, frames: list[Array]) -> Array:
    """Call `function` on copies of `frames`, and validate the image that it returns."""
    fused, size = np.asarray(function([frame.copy() for frame in frames])), frames[0].shape[:2]
    if fused.dtype != np.uint8 or fused.shape not in (size, (*size, 3)):
        expected = f"uint8 of shape {size} or {(*size, 3)}"
        raise InputError(f"the function returned {fused.dtype} {fused.shape}, not {expected}")
    return fused.copy()  # the function may reuse its buffer


def find_results(directory: Path, benchmark: Benchmark) -> dict[str, Path]:
    """Return each scene's image in `directory`. One error names the scenes without a usable one.

    An MSRS result may keep the data set's own file name: 00004N.png for the scene msrs_00004N.
    """
    images, results, missing, problems = index_images(directory), {}, [], []
    for scene, files in benchmark.pairs.items():
        stems = {scene, scene.removeprefix("msrs_")} if benchmark.dataset else {scene}
        if not (paths := [path for stem in stems for path in images.get(stem, [])]):
            missing.append(scene)
            continue
        frames, (height, width) = open_sources(paths), open_sources(files.values())[0].size
        if len(frames) > 1:
            problems.append(f"{scene} has {len(frames)} images")
        elif (size := frames[0].size) != (height, width):
            problems.append(f"{scene} is {size[1]}x{size[0]}, not {width}x{height}")
        results[scene] = paths[0]
    if missing:
        names = format_names(missing, limit=40)
        problems.insert(0, f"no image is named after the {benchmark.task} scenes {names}")
    if problems:
        raise InputError(f"{directory}: {format_names(problems, '; ', limit=40)}")
    return results


def create_candidate(results: PathLike | Fuse, benchmark: Benchmark) -> Candidate:
    """Return the candidate for a user's function, or for a directory of results."""
    if callable(results):
        return Candidate(fuse=partial(call_user_function, results))
    return Candidate(files=find_results(Path(results).expanduser(), benchmark))
