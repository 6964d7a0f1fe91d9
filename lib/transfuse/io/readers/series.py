"""Assembly of DICOM files by their positions in the patient, never by their file names."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, warn_input
from transfuse.image.source import Decoded, Source, ValueRange
from transfuse.io.readers.dicom import DicomFile, invert_values
from transfuse.io.readers.volume import (
    Volume,
    resample_volume,
    select_finest_grid,
    validate_slice_count,
    warn_of_data_loss,
)

POSITION_TOLERANCE = 0.01  # in pixel widths
MAX_GAP_RATIO = 1.5  # slice gaps that differ by more than this factor are uneven
MAX_PLANE_ANGLE = np.radians(15)  # between single slices
NON_SPATIAL_FRAME_AXES = {  # tags that index the frames of a multi-frame file
    "FrameTimeVector": "time",
    "TimeSliceVector": "time",
    "TimeSlotVector": "time",
    "AngularViewVector": "projection angle",
    "EnergyWindowVector": "energy window",
    "DetectorVector": "detector",
}


def assemble_volumes(paths: list[Path]) -> list[Volume]:
    """Return one volume per series among the DICOM files at `paths`, from the headers alone.

    Reports, lone slices and duplicate files belong to no volume; see `Volume.paths`.
    """
    groups_by_key = defaultdict[object, list[list[DicomFile]]](list)
    seen_instances = set()
    for file in map(DicomFile, paths):
        if not file.is_image or not (file.has_position or file.frame_count > 1):
            continue
        instance = file.path.parent, str(file.header.get("SOPInstanceUID") or file.path)
        instance_key = *instance, file.series_uid, file.affines[0].tobytes()
        if file.frame_count == 1 and instance_key in seen_instances:
            continue
        seen_instances.add(instance_key)
        groups = groups_by_key[file.path.parent, file.series_uid, file.size]
        if not (group := next((g for g in groups if _are_parallel_slices(g[0], file)), [])):
            groups.append(group)
        group.append(file)
        validate_slice_count(len(group), f"the series of {group[0].path}")
    return [
        _stack_slices(group)
        for groups in groups_by_key.values()
        for group in groups
        if group[0].frame_count > 1 or np.ptp(_compute_positions(group)) > POSITION_TOLERANCE
    ]


def _are_parallel_slices(first: DicomFile, second: DicomFile) -> bool:
    """A series can also hold other orientations, such as its localizer."""
    return first.frame_count == second.frame_count == 1 and np.allclose(
        first.affines[0][:, :2], second.affines[0][:, :2], rtol=1e-3, atol=1e-3
    )


def _compute_normal(affine: Array) -> Array:
    return affine[:3, 2] / (np.linalg.norm(affine[:3, 2]) or 1)


def _compute_positions(files: list[DicomFile]) -> Array:
    """Return each slice's position along the first slice's normal, in pixel widths."""
    first_affine = files[0].affines[0]
    origins = np.array([affine[:3, 3] for file in files for affine in file.affines])
    return origins @ _compute_normal(first_affine) / (np.linalg.norm(first_affine[:3, 1]) or 1)


def _validate_frames_are_slices(file: DicomFile) -> None:
    """Single-frame PET slices also carry FrameTime, so this applies to multi-frame files only."""
    axes = ["time"] if file.header.get("FrameTime") else []
    axes += [
        axis
        for keyword, axis in NON_SPATIAL_FRAME_AXES.items()
        if np.unique(np.array(file.header.get(keyword) or 0)).size > 1
    ]
    if axes:
        raise InputError(f"{file.path}: its frames lie along the {axes[0]} axis, not in space")


def _merge_windows(files: list[DicomFile]) -> ValueRange | None:
    """Return the range that contains every slice's window; MR and PET set one per slice."""
    windows = [window for file in files for window in file.windows if window]
    return (min(low for low, _ in windows), max(high for _, high in windows)) if windows else None


def _stack_slices(files: list[DicomFile]) -> Volume:
    """Order the slices by position. Unevenly spaced ones are interpolated onto an even grid."""
    first, positions = files[0], _compute_positions(files)
    name = str(first.path) if len(files) == 1 else f"the series of {first.path}"
    order, gaps = np.argsort(positions), np.diff(np.sort(positions))
    if first.frame_count > 1:
        _validate_frames_are_slices(first)
    if gaps.min() <= POSITION_TOLERANCE:
        raise InputError(
            f"{name}: has several slices at one position, as along a time axis or for several "
            "echoes; export one volume at a time"
        )
    if first.is_colour or first.pixel_spacing is None:
        raise InputError(f"{name}: a volume must be greyscale and have a PixelSpacing")
    if gaps.max() > MAX_GAP_RATIO * gaps.min():
        warn_input(f"{name}: slices are missing or unevenly spaced, and the gaps are interpolated")
    spacing = max(np.median(gaps[gaps < MAX_GAP_RATIO * gaps.min()]), np.median(gaps) / 4)
    slice_count = round(np.ptp(positions) / spacing) + 1
    slice_affines = [affine for file in files for affine in file.affines]
    affine = slice_affines[order[0]].copy()
    # From the first origin to the last. A tilted gantry makes this oblique to the slices.
    affine[:, 2] = (slice_affines[order[-1]][:, 3] - affine[:, 3]) / (slice_count - 1)
    window = _merge_windows(files)

    def load() -> Array:
        slices = [
            plane
            for values, valid in map(DicomFile.load_frames, files)
            for plane in np.where(valid, values.astype(np.float32), np.float32("nan"))
        ]
        voxels = np.empty((*first.size, slice_count), np.float32, "F")
        even_positions = np.linspace(positions.min(), positions.max(), slice_count)
        ranks = np.interp(even_positions, positions[order], np.arange(len(positions)))
        for index, rank in enumerate(ranks.round(2).tolist()):
            below, above = slices[order[int(rank)]], slices[order[int(np.ceil(rank))]]
            voxels[..., index] = below + (above - below) * (rank % 1)
        if first.is_inverted and (valid := np.isfinite(voxels)).any():
            voxels = invert_values(voxels, voxels[valid], window)
        return voxels

    volume = Volume(
        name,
        first.path,
        (*first.size, slice_count),
        affine,
        load,
        first.frame_of_reference,
        unit=first.unit,
        window=window,
        paths=tuple(file.path for file in files),
    )
    opposite_corners = np.array([(0, 0, 0, 1), (*first.size, 0, 1)]).T
    in_plane_indices = np.linalg.solve(affine, np.array(slice_affines) @ opposite_corners)[:, :2]
    if np.abs(in_plane_indices - opposite_corners[:2]).max() > 1:
        raise InputError(f"{name}: its slices are shifted or rotated against each other")
    return volume


def resample_to_common_plane(files: list[DicomFile]) -> list[Source]:
    """Return single slices on the grid of the finest. Without positions, their centres coincide.

    If any file lacks a pixel spacing, the slices are returned unchanged.
    """
    sources = [file.create_source() for file in files]
    if any(file.pixel_spacing is None for file in files):
        return sources
    thickness = max(np.linalg.norm(file.affines[0][:, 2]) for file in files)
    slabs = []
    for file, source in zip(files, sources, strict=True):
        slab = Volume(
            source.name,
            file.path,
            (*file.size, 1),
            file.affines[0].copy(),
            source.load,
            file.frame_of_reference,
            unit=file.unit,
        )
        slab.affine[:3, 2] = _compute_normal(slab.affine) * thickness
        if not all(other.has_position for other in files):
            slab.affine[:3, :3] = np.diag(np.linalg.norm(slab.affine[:3, :3], axis=0))
            slab.affine[:3, 3] -= slab.centre
        slabs.append(slab)
    grid = select_finest_grid(slabs)
    for slab in slabs:
        cosine = _compute_normal(slab.affine) @ _compute_normal(grid.affine)
        if abs(cosine) < np.cos(MAX_PLANE_ANGLE):
            raise InputError(f"{slab.name} and {grid.name} do not overlap: their planes cross")

    def resample_slice(slab: Volume, pixels: Array, valid: Array | None) -> Decoded:
        stored = np.atleast_3d(pixels).astype(np.float32)
        stored[~np.asarray(valid)] = np.nan
        planes = np.dstack(
            [resample_volume(plane, slab, grid) for plane in np.dsplit(stored, stored.shape[2])]
        )
        warn_of_data_loss(stored.max(axis=2, keepdims=True), slab, grid)
        values = np.nan_to_num(planes if pixels.ndim == 3 else planes[..., 0])
        values = values if pixels.dtype.kind == "f" else values.round()
        return values.astype(pixels.dtype), np.isfinite(planes[..., 0])

    finest = next(source for source, slab in zip(sources, slabs, strict=True) if slab is grid)
    return [
        source.add_step(
            partial(resample_slice, slab), size=finest.size, pixel_size=finest.pixel_size
        )
        for source, slab in zip(sources, slabs, strict=True)
    ]
