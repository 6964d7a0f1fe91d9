"""Conversion of files, directories and arrays into `Source` frames that are decoded on demand."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from transfuse.base.errors import InputError
from transfuse.base.files import PathLike, has_suffix
from transfuse.base.tasks import TASKS
from transfuse.image.source import MAX_FRAMES, Source, create_array_source
from transfuse.io import profiles
from transfuse.io.discovery import (
    NIFTI_SUFFIXES,
    RAW_SUFFIXES,
    VIDEO_SUFFIXES,
    is_dicom,
    list_input_files,
    read_file_header,
)
from transfuse.io.readers import dicom, heif, raw, series, thermal
from transfuse.io.readers.volume import create_volume_error

Input = PathLike | np.ndarray
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # classic and BigTIFF


def normalize_inputs(inputs: Input | Iterable[Input]) -> list[Path | np.ndarray]:
    """Return `inputs` as a list. One path or image is a list of one; (N, H, W) is N frames."""
    if isinstance(inputs, np.ndarray):
        is_one_image = inputs.ndim < 3 or (inputs.ndim == 3 and inputs.shape[2] in (1, 3, 4))
        return [inputs] if is_one_image else list(inputs)
    items = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    for number, item in enumerate(items, 1):
        if not isinstance(item, str | os.PathLike | np.ndarray):
            raise InputError(
                f"image {number} is a {type(item).__name__}, not a path or NumPy array"
            )
    return [item if isinstance(item, np.ndarray) else Path(item).expanduser() for item in items]


class _FileOpener:
    """Chooses each file's reader, and holds the state that the files of one stack share."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = list(paths)
        self.white_balances: list[Any] = []
        self.opened_dataset_paths: set[Path] = set()  # files of multi-file OME datasets

    def open_frames(self, path: Path) -> Iterable[Source]:
        """The first bytes select the reader, since phones also give HEIC files the suffix .jpg."""
        if not (header := read_file_header(path)):
            raise InputError(f"{path}: the file is empty")
        if has_suffix(path, NIFTI_SUFFIXES):
            raise create_volume_error(path)
        if is_dicom(path):
            return [dicom.DicomFile(path).create_source()]
        if has_suffix(path, RAW_SUFFIXES):
            return [raw.read_raw(path, self.white_balances)]
        if header.startswith(TIFF_SIGNATURES):
            return self._open_tiff(path)
        if brand := heif.get_image_brand(header):
            return [heif.read_avif(path) if brand == "avif" else heif.read_heic(path)]
        if has_suffix(path, VIDEO_SUFFIXES) or header[4:8] == b"ftyp" or header[8:12] == b"AVI ":
            raise InputError(
                f"{path}: is a video; export its frames as images, "
                "as in `ffmpeg -i VIDEO frames/%04d.png`"
            )
        if header.startswith(b"SIMPLE  ="):
            raise InputError(
                f"{path}: FITS is not supported; convert it to TIFF, or pass an array from astropy"
            )
        if thermogram := thermal.open_thermogram(path):
            return [thermogram.create_thermal_source()]
        from transfuse.io.readers import raster  # arrays need no OpenImageIO

        return raster.read_frames(path)

    def _open_tiff(self, path: Path) -> Iterable[Source]:
        from transfuse.io.readers import tiff_stack  # other formats need not import tifffile

        if path in self.opened_dataset_paths:
            return []
        if tiff_stack.is_camera_raw(path):
            return [raw.read_raw(path, self.white_balances)]
        frames = tiff_stack.read_frames(path, self.paths)
        if len(dataset_paths := {frame.path for frame in frames if frame.path}) > 1:
            self.opened_dataset_paths |= dataset_paths
        return frames


def open_sources(inputs: Input | Iterable[Input], *, merge_stacks: bool = True) -> list[Source]:
    """Return the frames of all `inputs`, in order. Only headers are read.

    Unless `merge_stacks` is true, an input with several frames must be the only input.
    """
    items, sources = normalize_inputs(inputs), list[Source]()
    paths_by_item = {item: list_input_files(item) for item in items if isinstance(item, Path)}
    opener = _FileOpener(path for paths in paths_by_item.values() for path in paths)
    for number, item in enumerate(items, 1):
        if isinstance(item, np.ndarray):
            frames: Iterable[Source] = [create_array_source(item, f"image {number}")]
        else:
            frames = (frame for path in paths_by_item[item] for frame in opener.open_frames(path))
        for index, frame in enumerate(frames):
            if index and len(items) > 1 and not merge_stacks:
                raise InputError(
                    f"{item} holds several images, and it is unclear what they pair with. "
                    "To fuse two directories file by file, use `transfuse batch`"
                )
            sources.append(frame)
            if len(sources) > MAX_FRAMES:
                raise InputError(f"{frame.name}: a stack may have at most {MAX_FRAMES} frames")
    return sources


def open_scene(inputs: Input | Iterable[Input], task: str, *, place: bool = True) -> list[Source]:
    """Return the frames to fuse for `task`, converted to one colour profile.

    If `place` is true, multimodal images are positioned by the geometry in their files. A single
    FLIR file gives its thermal and its visible image.
    """
    items, single_modality = normalize_inputs(inputs), TASKS[task].single_modality
    directory_count = sum(isinstance(item, Path) and item.is_dir() for item in items)
    sources = open_sources(items, merge_stacks=single_modality and directory_count < 2)
    paths = [source.path for source in sources if source.path]
    if task == "infrared" and len(sources) == len(paths) == 1:
        if thermogram := thermal.open_thermogram(paths[0]):
            return thermogram.create_source_pair()
    if place and not single_modality:
        sources = _position_sources(sources, paths)
    return profiles.convert_to_common_profile(sources, single_modality)


def _position_sources(sources: list[Source], paths: list[Path]) -> list[Source]:
    if len(paths) == len(sources) and all(map(is_dicom, paths)):
        return series.resample_to_common_plane([dicom.DicomFile(path) for path in paths])
    tiff_paths = [p for p in dict.fromkeys(paths) if read_file_header(p, 4) in TIFF_SIGNATURES]
    if len(tiff_paths) > 1:
        from transfuse.io.readers import geotiff

        geotiff.validate_same_extent(tiff_paths)
    return thermal.match_visible_size(sources)


def validate_same_size(sources: list[Source], advice: str = "") -> None:
    """Raise an InputError, which ends in `advice`, unless all `sources` have one size."""
    for source in sources:
        if source.size != sources[0].size:
            raise InputError(f"sizes differ: {sources[0]}, but {source}{advice}")
