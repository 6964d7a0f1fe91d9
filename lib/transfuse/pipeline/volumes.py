"""Fusion of volumes, slice by slice on one grid, with one intensity range per volume."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy import ndarray as Array
from tqdm import tqdm

from transfuse import methods
from transfuse.base.errors import InputError, warn_input
from transfuse.base.files import has_suffix
from transfuse.image import ranges
from transfuse.image.legend import Legend
from transfuse.image.source import Source, create_array_source
from transfuse.io.discovery import (
    NIFTI_SUFFIXES,
    is_dicom,
    list_directory,
    list_input_files,
    warn_skipped,
)
from transfuse.io.readers import nifti, series
from transfuse.io.readers.volume import (
    MAX_SLICES,
    Volume,
    resample_volume,
    select_finest_grid,
    validate_slice_count,
    warn_of_data_loss,
)
from transfuse.pipeline.options import (
    FusionOptions,
    find_reference_index,
    select_fixed_ranges,
    validate_volume_options,
)
from transfuse.pipeline.prepare import build_stack
from transfuse.pipeline.run import run_method


def open_volumes(items: list[Path | Array]) -> list[Volume]:
    """Return the volumes in the inputs, in order, or [] if they are 2D images. Reads headers only.

    A directory gives one volume, unless it is the only input. A warning names any unused file.
    """
    inputs = [item for item in items if isinstance(item, Path)]
    if len(inputs) < len(items) or not all(map(_contains_medical_file, inputs)):
        return []
    paths_by_input = {item: list_input_files(item) for item in inputs}
    paths = list(dict.fromkeys(path for paths in paths_by_input.values() for path in paths))
    if len(paths) > MAX_SLICES * max(2, sum(item.is_dir() for item in inputs)):
        largest = max(inputs, key=lambda item: len(paths_by_input[item]))
        validate_slice_count(len(paths), largest)  # before thousands of headers are parsed
    niftis = [nifti.read_nifti(path) for path in paths if has_suffix(path, NIFTI_SUFFIXES)]
    volume_by_path = {
        volume.path: volume
        for volume in niftis + series.assemble_volumes(list(filter(is_dicom, paths)))
    }
    if not volume_by_path:
        return []
    volumes = []
    for item in inputs:
        contents = [volume_by_path[p] for p in paths_by_input[item] if p in volume_by_path]
        if len(contents) > 1 and len(inputs) > 1:
            raise InputError(
                f"{item}: holds {len(contents)} volumes ({contents[0].name}, {contents[1].name}), "
                "and it is unclear which to fuse; give each series its own directory"
            )
        # The functional image goes first, whatever the file names are.
        volumes += sorted(contents, key=lambda volume: volume.unit == "HU")
    used_paths = {path for volume in volumes for path in volume.paths}
    warn_skipped([p for p in paths if p not in used_paths], "a duplicate, or not part of a volume")
    if len(volumes) == 1:
        raise InputError(f"{volumes[0].name}: is one volume, and fusion needs at least two")
    if len(inputs) == 1 and len(volumes) > 2:
        warn_input(f"{inputs[0]}: fusing all of {', '.join(volume.name for volume in volumes)}")
    return volumes


def _contains_medical_file(item: Path) -> bool:
    paths = list_directory(item) if item.is_dir() else [item]
    return any(has_suffix(path, NIFTI_SUFFIXES) or is_dicom(path) for path in paths)


def select_grid(volumes: list[Volume], options: FusionOptions) -> Volume:
    """Return the volume whose grid the result takes: the reference, or else the finest."""
    aliases = [(volume.name, volume.path, volume.path.parent) for volume in volumes]
    index = find_reference_index(options.reference, aliases)
    return select_finest_grid(volumes) if index is None else volumes[index]


def fuse_volumes(
    volumes: list[Volume], options: FusionOptions
) -> tuple[Array, Volume, Legend | None]:
    """Return the fused float32 voxels, the volume whose grid they have, and an overlay's legend."""
    validate_volume_options(options)
    methods.load_method(options.method, options.method_options)
    fixed_ranges = select_fixed_ranges(options, [volume.window for volume in volumes])
    grid = select_grid(volumes, options)
    arrays = [load_on_grid(volume, grid) for volume in volumes]
    frames = map(convert_to_frame, arrays, volumes)
    scales = ranges.compute_scales(frames, options.task, fixed_ranges)
    slice_options = replace(options, align=False, reference=None, progress=False)
    fused, disable = None, None if options.progress else True
    for z in tqdm(range(grid.shape[2]), "slices", delay=1, leave=False, disable=disable):
        planes = (np.ma.masked_invalid(array[:, :, z]) for array in arrays)
        stack = build_stack(list(map(create_slice_source, planes, volumes)), slice_options, scales)
        image = (fusion := run_method(stack, options.method, options.method_options)).image
        if fused is None:
            fused = np.empty(grid.shape + image.shape[2:], np.float32)
        fused[:, :, z] = stack.scale.to_unit(image) if image.ndim == 3 else image
    assert fused is not None
    if grid.header is not None and fused.ndim == 3:  # NIfTI may have two axes, or a fourth of one
        fused = fused.reshape(grid.header.get_data_shape())
    return fused, grid, fusion.legend


def create_slice_source(plane: Array, volume: Volume) -> Source:
    """Wrap an (H, W) slice of `volume` as a frame with the volume's name, unit and window."""
    return replace(create_array_source(plane, volume.name), unit=volume.unit, window=volume.window)


def load_on_grid(volume: Volume, grid: Volume) -> Array:
    """Return the float32 voxels of `volume` on `grid`, and warn of what that discards."""
    voxels = volume.load()
    resampled = resample_volume(voxels, volume, grid)
    warn_of_data_loss(voxels, volume, grid)
    return resampled


def convert_to_frame(voxels: Array, volume: Volume) -> tuple[Array, Source]:
    """Return a whole volume as one (pixels, source) pair, from which to compute its scale."""
    if not (valid := np.isfinite(voxels)).any():
        raise InputError(f"{volume.name}: holds no data")
    if not valid.all():
        voxels = np.where(valid, voxels, voxels.min(where=valid, initial=np.inf))
    return voxels, create_slice_source(voxels[..., 0], volume)
