"""Benchmarks of the command line, from a cold start and files to file. schedule.py runs them."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from transfuse.datasets.catalogue import scenes
from transfuse.datasets.synthetic.primitives import transform_image
from transfuse.diagnostics.timing import Row, Size, generate_frames, measure_min_time

PROGRAM = sys.executable, "-m", "transfuse"
ENFUSE_BASELINE = "align_image_stack + enfuse"
FOCUS_FLAGS = (  # for the two programs, as their manuals advise for a focus stack
    ["-m"],
    ["--exposure-weight=0", "--saturation-weight=0", "--contrast-weight=1", "--hard-mask"],
)
# A small parent process starts the command, because a child inherits its parent's peak memory.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)
# The least that importing PyTorch can cost: no garbage collection, and no interpreter shutdown.
IMPORT_SCRIPT = "import gc, os; gc.disable(); import torch; os._exit(0)"


def run_command(*command: object) -> bytes:
    """Run a program and return its standard output. Raise CalledProcessError if it fails."""
    return subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout


def measure_transfuse(*arguments: object) -> Row:
    """Return the `seconds` and, on Linux, the `peak_mb` of `transfuse` with `arguments`."""
    row = {}
    if sys.platform == "linux":  # this run also warms the file cache
        row["peak_mb"] = float(
            run_command(sys.executable, "-c", PEAK_MEMORY_SCRIPT, *PROGRAM, *arguments).split()[-1]
        )
    return row | {"seconds": measure_min_time(lambda: run_command(*PROGRAM, *arguments), 3)}


def measure_enfuse(paths: list[Path], task: str, directory: Path) -> Row:
    """Time Hugin's align_image_stack followed by enfuse. Return {} if either is not installed."""
    if not (shutil.which("align_image_stack") and shutil.which("enfuse")):
        return {}
    align_flags, fuse_flags = FOCUS_FLAGS if task == "focus" else ([], [])

    def align_and_fuse() -> None:
        run_command("align_image_stack", *align_flags, "-a", directory / "aligned", *paths)
        run_command(
            "enfuse",
            *fuse_flags,
            "-o",
            directory / "enfuse.jpg",
            *sorted(directory.glob("aligned*.tif")),
        )

    return {"yardstick": ENFUSE_BASELINE, "yardstick_seconds": measure_min_time(align_and_fuse, 3)}


def measure_public_scene(task: str, split: str, scene: str, copies: int = 1) -> Row:
    """Time `fuse` with all defaults or, per scene, `batch` on `copies` copies of the scene."""
    paths = list(scenes(task, split)[scene].values())
    with TemporaryDirectory() as temporary_directory:
        directory, flags = Path(temporary_directory), ("--task", task, "--overwrite", "-o")
        if copies == 1:
            row = measure_transfuse("fuse", *paths, *flags, directory / "transfuse.jpg")
        else:
            for index in range(copies):
                shutil.copytree(paths[0].parent, directory / "in" / str(index))
            row = measure_transfuse(
                "batch", directory / "in", "--format=jpg", *flags, directory / "out"
            )
            row["seconds"] /= copies
        return row | {"count": len(paths)} | measure_enfuse(paths, task, directory)


def measure_command(task: str, method: str, size: Size, count: int = 2) -> Row:
    """Time `fuse` on `count` simulated JPEG frames. The baseline is importing PyTorch."""
    with TemporaryDirectory() as temporary_directory:
        paths = [Path(temporary_directory, f"{index}.jpg") for index in range(count)]
        for path, image in zip(paths, generate_frames(task, size, count), strict=True):
            cv2.imencode(".jpg", image[..., ::-1])[1].tofile(path)
        flags = (
            "--task",
            task,
            "--method",
            method,
            "--overwrite",
            "-o",
            Path(temporary_directory, "out.jpg"),
        )
        row = measure_transfuse("fuse", *paths, *flags)
    seconds = measure_min_time(lambda: run_command(sys.executable, "-c", IMPORT_SCRIPT), 2)
    return row | {"yardstick": "import torch", "yardstick_seconds": seconds}


def measure_feature(job: str, size: Size | None = None) -> Row:
    """Time a job that has no baseline. `size` is for the two jobs on simulated input."""
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        output_flags = "--overwrite", "-o", directory / "out.jpg"
        if job == "RAW bracket":
            (raw,) = scenes("exposure", "camera")["colour_chart"].values()
            return measure_transfuse("fuse", raw, raw, raw, "--task=exposure", *output_flags)
        if job == "FLIR file":
            (file,) = scenes("infrared", "camera")["flir_breakers"].values()
            return measure_transfuse("fuse", file, "--task=infrared", *output_flags)
        if job == "ghost removal":
            paths = scenes("exposure", "moving")["passers_by"].values()
            return measure_transfuse("fuse", *paths, "--task=exposure", *output_flags)
        if job == "compare":
            run_command(*PROGRAM, "export", directory / "pairs", "--task=infrared")
            return measure_transfuse("compare", directory / "pairs" / "b", "--task=infrared")
        assert size
        if job == "registering two sensors":
            paths = [directory / "thermal.png", directory / "visible.png"]
            files = next(iter(scenes("infrared", "tune").values())).values()
            for index, file in enumerate(files):
                image = cv2.resize(cv2.imdecode(np.fromfile(file, np.uint8), 1), size)
                image = transform_image(image, (size[0] / 40, 0), 2, 1.05) if index else image
                cv2.imencode(".png", image)[1].tofile(paths[index])
            return measure_transfuse("fuse", *paths, "--task=infrared", "--align", *output_flags)
        import nibabel

        paths = [directory / "a.nii", directory / "b.nii"]
        for path, image in zip(paths, generate_frames("medical", size), strict=True):
            voxels = np.repeat(image[:, :, 1:2].astype(np.int16), size[0] // 2, axis=2)
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), path)
        return measure_transfuse(
            "fuse", *paths, "--task=medical", *output_flags[:2], directory / "out.nii"
        )


def measure_help() -> Row:
    """Time `transfuse --help`."""
    return {"seconds": measure_min_time(lambda: run_command(*PROGRAM, "--help"), 1)}
