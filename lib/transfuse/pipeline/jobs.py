"""Files in, files out: what the `fuse` and `batch` commands do with one scene."""

import hashlib
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.io.discovery import NIFTI_SUFFIXES, TIFF_SUFFIXES, list_input_files
from transfuse.io.readers import nifti
from transfuse.io.signature import build_signature
from transfuse.io.writers import encoders
from transfuse.io.writers.aligned_frames import save_aligned_frames, validate_frame_directory
from transfuse.io.writers.output import (
    OUTPUT_SUFFIXES,
    SaveOptions,
    save_image,
    validate_output_path,
)
from transfuse.pipeline.options import FusionOptions
from transfuse.pipeline.result import Fusion
from transfuse.pipeline.run import fuse_images
from transfuse.pipeline.volumes import fuse_volumes, open_volumes


@dataclass(frozen=True)
class OutputPaths:
    """Where a job writes its result, and each optional by-product."""

    image: Path
    decision: Path | None = None
    weights: Path | None = None
    legend: Path | None = None
    aligned_directory: Path | None = None


def fuse_files(
    inputs: list[Path], outputs: OutputPaths, options: FusionOptions, save_options: SaveOptions
) -> list[str]:
    """Validate the outputs, then the inputs, then fuse and write. Return messages for the user."""
    save_options = replace(save_options, input_paths=list_job_files(inputs, options))
    overwrite, volumes = save_options.overwrite, open_volumes(list(inputs))
    if volumes and (outputs.decision or outputs.weights or outputs.aligned_directory):
        raise InputError("volumes have no maps or aligned frames to save")
    if outputs.legend and options.method != "overlay":
        raise InputError("only --method overlay has a legend to save")
    validate_outputs(outputs, NIFTI_SUFFIXES if volumes else OUTPUT_SUFFIXES, save_options)

    if volumes:
        voxels, grid, legend = fuse_volumes(volumes, options)
    else:
        fusion = fuse_images(list(inputs), options)
        legend = fusion.legend
    if outputs.legend and not legend:
        raise InputError("the overlaid image is in false colour already, so its scale is unknown")
    if volumes:
        signature = save_options.signature
        nifti.write_nifti(outputs.image, voxels, grid, overwrite=overwrite, signature=signature)
    else:
        if outputs.aligned_directory:  # first, because it validates its own paths
            stacks = [fusion.stack, *fusion.other_channels]
            save_aligned_frames(outputs.aligned_directory, stacks, save_options)
        save_image(outputs.image, fusion.image, fusion.stack, save_options)
        save_maps(fusion, outputs, overwrite)
    if legend and outputs.legend:
        encoders.write_image(outputs.legend, legend.render(), overwrite=overwrite)
    messages = str(legend or ""), "" if volumes else str(fusion.report)
    return list(filter(None, messages))


def list_job_files(inputs: list[Path], options: FusionOptions) -> list[Path]:
    """Return every file that a job reads: its images, control points and weights."""
    images = [file for path in inputs for file in list_input_files(path)]
    others = options.points, options.method_options.get("weights")
    return images + [Path(path) for path in others if path]


def validate_outputs(
    outputs: OutputPaths, image_suffixes: tuple[str, ...], save_options: SaveOptions
) -> None:
    """Check that each requested file can be written, and that their paths differ."""
    candidates = [
        (outputs.image, image_suffixes),
        (outputs.decision, (".png", *TIFF_SUFFIXES)),
        (outputs.weights, TIFF_SUFFIXES),
        (outputs.legend, (".png", *TIFF_SUFFIXES)),
    ]
    requested = [(path, suffixes) for path, suffixes in candidates if path]
    for path, suffixes in requested:
        validate_output_path(path, save_options, suffixes)
    if outputs.aligned_directory and not save_options.overwrite:
        validate_frame_directory(outputs.aligned_directory)
    if len({os.path.realpath(path) for path, _ in requested}) < len(requested):
        raise InputError(f"{outputs.image}: the image and its maps need different names")


def save_maps(fusion: Fusion, outputs: OutputPaths, overwrite: bool) -> None:
    """Write the weight maps, and the decision map, from black (first frame) to white (last)."""
    frame_count, (height, width) = len(fusion.stack), fusion.stack.size
    if outputs.decision:
        dtype = np.uint8 if frame_count <= 256 else np.uint16
        levels = np.linspace(0, np.iinfo(dtype).max, frame_count).round().astype(dtype)
        encoders.write_image(outputs.decision, levels[fusion.decision()], overwrite=overwrite)
    if outputs.weights:
        pages = map(fusion.weight, fusion.stack.iterate_indices("saving"))
        byte_count = 4 * frame_count * height * width
        encoders.write_pages(outputs.weights, pages, byte_count, overwrite=overwrite)


def compute_job_signature(
    inputs: list[Path], options: FusionOptions, save_options: SaveOptions
) -> bytes:
    """Return a signature that changes with the inputs' contents, and with the options.

    It does not depend on where the files are, on their times, or on the device.
    """
    settings = asdict(options) | options.method_options
    for name in ("method_options", "progress", "device", "weights", "points"):
        settings.pop(name, None)
    settings |= {"align": options.should_align, "deghost": options.should_deghost}
    if options.task == "focus" and options.deghost:
        settings["deghost"] = "always"  # the default depends on parallax
    settings |= {"metadata": save_options.metadata, "keep_location": save_options.keep_location}
    digest = hashlib.sha256(repr(sorted(settings.items())).encode())
    for path in list_job_files(inputs, options):
        with reraise_as_input_error(path), path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return build_signature(digest.hexdigest()[:20])
