"""Validating an output path, and converting a result so that it looks alike in every format."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import create_exists_error, has_suffix
from transfuse.image.ranges import Scale, get_dtype_range
from transfuse.image.source import Source
from transfuse.image.stack import Stack
from transfuse.io import exif, profiles
from transfuse.io.discovery import TIFF_SUFFIXES
from transfuse.io.signature import SIGNATURE
from transfuse.io.writers.encoders import Header, write_image

# None: the format holds any dtype unchanged
MAX_DTYPE_BY_SUFFIX: dict[str, type[np.generic] | None] = {
    ".png": np.uint16, **dict.fromkeys(TIFF_SUFFIXES), ".exr": np.float32,
    ".jpg": np.uint8, ".jpeg": np.uint8, ".webp": np.uint8, ".bmp": np.uint8,
}  # fmt: skip
OUTPUT_SUFFIXES = tuple(MAX_DTYPE_BY_SUFFIX)
FileId = tuple[int, int]  # device and inode


@dataclass(frozen=True)
class SaveOptions:
    """How a job's files are written."""

    overwrite: bool = False
    metadata: bool = True  # whether to copy the camera's EXIF tags
    keep_location: bool = False  # whether those include the GPS position
    input_paths: Sequence[Path] = ()  # never replaced, even with `overwrite`
    signature: bytes = SIGNATURE

    def __post_init__(self) -> None:
        if self.keep_location and not self.metadata:
            raise InputError("--keep-location (keep_location=True) conflicts with --no-metadata")


def validate_output_path(
    path: Path, options: SaveOptions, suffixes: tuple[str, ...] = OUTPUT_SUFFIXES
) -> None:
    """Refuse an output that cannot be written, or that would replace a file without permission."""
    with reraise_as_input_error(f"{path}: cannot be written"):
        if path.is_dir():
            raise InputError(f"{path}: is a directory; the output must be a file name")
        if not has_suffix(path, suffixes) or not path.suffix:
            raise InputError(f"{path}: the output's name must end in one of {' '.join(suffixes)}")
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is not a regular file, and is never overwritten")
        if path.exists():
            validate_not_an_input(path, identify_files(options.input_paths))
        if os.path.lexists(path) and not options.overwrite:
            raise create_exists_error(path)
        tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()


def identify_files(paths: Iterable[Path]) -> set[FileId]:
    """Return the IDs of the files that exist. All names and links of a file have the same ID."""
    return {
        (status.st_dev, status.st_ino) for status in map(os.stat, filter(os.path.exists, paths))
    }


def validate_not_an_input(path: Path, input_ids: set[FileId]) -> None:
    """Refuse a `path` that is one of the inputs, under any name or link."""
    if identify_files([path]) & input_ids:
        raise InputError(f"{path}: is one of the inputs, and is never overwritten")


def build_header(source: Source, stack: Stack, options: SaveOptions) -> Header:
    """Return the profile and EXIF tags of `source`, with the pixel size of the stack's grid."""
    tags = source.tags if options.metadata else {}
    tags = exif.filter_writable_tags(tags, keep_location=options.keep_location)
    grid_size = stack.uncropped_size or stack.size
    pixel_sizes = (frame.pixel_size for frame in stack.sources if frame.size == grid_size)
    return Header(source.profile, tags, next(filter(None, pixel_sizes), None), options.signature)


def save_image(path: Path, image: Array, stack: Stack, options: SaveOptions) -> None:
    """Write the `image` fused from `stack`, with its sources' profile, EXIF and pixel size."""
    sources, scale = stack.sources, stack.scale
    has_channels, has_colour = sources[0].channel is not None, image.ndim == 3
    validate_output_path(path, options)
    if has_channels and not has_suffix(path, TIFF_SUFFIXES):
        raise InputError(f"{path}: the result has {image.shape[-1]} channels; save it as TIFF")

    # A colour result takes its metadata from a colour source, and a grey one from a grey source.
    similar = [source for source in sources if source.colour == has_colour]
    tagged_source = next((s for s in similar + sources if s.tags), sources[0])
    header = build_header(tagged_source, stack, options)
    header.profile = similar[0].profile if len({s.profile for s in similar}) == 1 else None

    suffix, is_linear = path.suffix.lower(), any(source.linear for source in sources)
    max_dtype = MAX_DTYPE_BY_SUFFIX[suffix]
    if max_dtype is None:
        header.profile = profiles.build_linear_profile(has_colour) if is_linear else header.profile
        image = convert_for_tiff(image)
    elif suffix == ".exr" and image.dtype.kind == "f" and not scale.mixed:
        image = image.astype(np.float32)  # in the sources' own units
    else:
        image = convert_for_display(image, scale, is_linear, max_dtype)
        holds_profile = suffix not in (".bmp", ".exr") and (has_colour or suffix != ".webp")
        if not holds_profile:
            image, header.profile = profiles.convert_profile(image, header.profile, None), None
        if suffix == ".exr":
            image = profiles.convert_srgb_to_linear(image.clip(0, 1))
    write_image(path, image, header, channels=has_channels, overwrite=options.overwrite)


def convert_for_tiff(image: Array) -> Array:
    """Convert the dtypes that few programs read from TIFF files to floats, keeping the values."""
    replacements = {"float16": np.float32, "int64": np.float64, "uint64": np.float64}
    return image.astype(replacements.get(image.dtype.name, image.dtype), copy=False)


def convert_for_display(
    image: Array, scale: Scale, linear: bool, max_dtype: type[np.generic]
) -> Array:
    """Return the image as a viewer should show it, in a dtype no deeper than `max_dtype`.

    `scale` gives its black and white. If it is `linear` light, the sRGB transfer curve is applied.
    """
    if image.dtype in (np.uint8, max_dtype) and max_dtype is not np.float32:
        return image
    if linear:
        image, scale = profiles.convert_linear_to_srgb(image), get_dtype_range(np.dtype(np.float32))
    elif image.dtype.kind == "f" and scale.black > -0.1 and scale.white > 0.01:
        # If nearly all values lie on 0..1, the few highlights above 1 must not darken the rest.
        sample = image.flat[:: image.size // 99_991 + 1]
        if np.sum(sample > 1) <= 0.1 * np.sum(sample > 0):
            scale = get_dtype_range(image.dtype)
    return scale.convert(image, max_dtype)
