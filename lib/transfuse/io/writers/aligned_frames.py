"""Writing registered frames with alpha, for retouching or for other programs."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.image.stack import Stack
from transfuse.io import profiles
from transfuse.io.discovery import list_images
from transfuse.io.signature import has_output_signature
from transfuse.io.writers import output
from transfuse.io.writers.encoders import write_image
from transfuse.io.writers.output import SaveOptions


def save_aligned_frames(directory: Path, stacks: list[Stack], options: SaveOptions) -> list[Path]:
    """Write each frame as the method saw it, and return the paths.

    `stacks` has one entry for each channel; several get a subdirectory each. The files carry no
    signature, since they are frames and not results. Nothing is written unless every path is valid.
    """
    directories = [directory / f"channel_{index + 1}" for index in range(len(stacks))]
    directories = directories if len(stacks) > 1 else [directory]
    frames: dict[Path, tuple[Stack, int]] = {}
    for stack, stack_directory in zip(stacks, directories, strict=True):
        paths = [stack_directory / build_file_name(stack, index) for index in range(len(stack))]
        prepare_directory(stack_directory, paths, options)
        frames |= {path: (stack, index) for index, path in enumerate(paths)}
    for path, (stack, index) in frames.items():
        write_frame(path, stack, index, replace(options, signature=b""))
    return list(frames)


def build_file_name(stack: Stack, index: int) -> str:
    """Return a name that keeps the frames in order, such as "03_IMG_0103.tif"."""
    path = stack.sources[index].path
    stem = re.sub(r"[^\w-]", "_", path.stem)[:60] if path else "frame"
    return f"{index + 1:0{max(2, len(str(len(stack))))}}_{stem}.tif"


def validate_frame_directory(directory: Path, replaceable_paths: Collection[Path] = ()) -> None:
    """Refuse a directory with frames other than `replaceable_paths`: they would join the stack."""
    for path in list_images(directory) if directory.exists() else []:
        if path not in replaceable_paths and not has_output_signature(path):
            raise InputError(
                f"{directory}: {path.name} already exists there, and would be replaced by or mixed "
                "with the aligned frames; choose an empty directory"
            )


def prepare_directory(directory: Path, paths: list[Path], options: SaveOptions) -> None:
    """Create `directory`, and check that each of `paths` can be written."""
    with reraise_as_input_error(f"{directory}: cannot be written"):
        directory.mkdir(parents=True, exist_ok=True)
    validate_frame_directory(directory, set(paths))
    for path in paths:
        output.validate_output_path(path, options)


def write_frame(path: Path, stack: Stack, index: int, options: SaveOptions) -> None:
    """Write the frame at `index` as a TIFF file that is transparent where it has no pixels."""
    source, pixels = stack.sources[index], stack.pixels(index)
    if pixels.dtype != stack.scales[index].dtype:  # resampling returns some dtypes as floats
        pixels = stack.scales[index].cast(pixels)
    pixels = output.convert_for_tiff(pixels)
    opaque_value = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    alpha = np.full(stack.size, opaque_value, pixels.dtype)
    if (valid_mask := stack.present(index)) is not None:
        alpha *= valid_mask
    header = output.build_header(source, stack, options)
    if source.linear:
        header.profile = profiles.build_linear_profile(source.colour)
    write_image(path, np.dstack([pixels, alpha]), header, overwrite=options.overwrite)
