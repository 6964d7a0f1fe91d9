"""A voxel grid in patient coordinates, and resampling from one grid onto another."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, warn_input
from transfuse.image.source import ValueRange

MAX_SLICES, MAX_VOXELS = 2000, 10**9
MAX_SILENT_DOWNSAMPLING = 1.25  # a coarser grid than this factor causes a warning


@dataclass
class Volume:
    """A 3D image that is described by its headers and decoded on demand."""

    name: str
    path: Path  # its first file
    shape: tuple[int, ...]  # (H, W, slices)
    affine: Array  # (4, 4), from voxel indices to mm: right, anterior, superior
    load: Callable[[], Array]  # float32, with NaN where there is no data
    frame_of_reference: str | None = None  # DICOM positions are comparable within one
    header: Any = None  # the NIfTI header, if it was read from a NIfTI file
    unit: str = ""  # as in Source
    window: ValueRange | None = None  # as in Source
    paths: tuple[Path, ...] = ()  # all of its files; by default only `path`

    def __post_init__(self) -> None:
        self.paths = self.paths or (self.path,)
        validate_slice_count(self.shape[2], self.name)
        if not 0 < np.prod(self.shape, dtype=float) <= MAX_VOXELS:
            raise InputError(
                f"{self.name}: has shape {self.shape}; a volume may have 1 to {MAX_VOXELS:,} voxels"
            )
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
            raise InputError(f"{self.name}: its header gives no valid position and voxel size")

    @property
    def centre(self) -> Array:
        """(3,) position of the grid's centre, in mm."""
        return (self.affine @ (*((np.array(self.shape) - 1) / 2), 1))[:3]

    @property
    def pixel_area(self) -> float:
        """The product of the two smallest voxel spacings, in mm², whatever the axis order."""
        spacings = np.linalg.norm(self.affine[:3, :3], axis=0)
        return float(np.sort(np.where(np.array(self.shape) > 1, spacings, np.inf))[:2].prod())


def validate_slice_count(slice_count: int, subject: object) -> None:
    """Raise an InputError that names `subject` if `slice_count` exceeds MAX_SLICES."""
    if slice_count > MAX_SLICES:
        raise InputError(f"{subject}: a volume may have at most {MAX_SLICES} slices")


def create_volume_error(path: Path) -> InputError:
    """Return the error for a volume that was passed where a 2D image is expected."""
    return InputError(f"{path}: is a volume; `fuse` takes it together with other volumes only")


def select_finest_grid(volumes: list[Volume]) -> Volume:
    """Return the first volume whose `pixel_area` is within 1% of the smallest."""
    min_area = min(volume.pixel_area for volume in volumes)
    return next(volume for volume in volumes if volume.pixel_area <= 1.01 * min_area)


def resample_volume(voxels: Array, volume: Volume, grid: Volume) -> Array:
    """Interpolate `voxels`, of `volume.shape`, trilinearly at the positions of `grid`.

    Returns an array of `grid.shape`, with NaN where `volume` has no data. Raises InputError if
    the two do not overlap.
    """
    from scipy import ndimage

    if len({volume.frame_of_reference, grid.frame_of_reference} - {None, ""}) > 1:
        warn_input(
            f"{volume.name} and {grid.name} have different frames of reference; "
            "check that they are registered"
        )
    index_map = _compute_index_map(grid, volume)
    if volume.shape == grid.shape and (index_map == np.eye(4)).all():
        return voxels
    valid = np.isfinite(voxels)
    covered = ndimage.affine_transform(
        valid, index_map, 0, grid.shape, order=0, mode="grid-constant"
    )
    if not covered.any():
        raise InputError(
            f"{volume.name} and {grid.name} do not overlap in the patient: their centres are "
            f"{np.linalg.norm(volume.centre - grid.centre):.0f} mm apart"
        )
    voxels = np.where(valid, voxels, voxels[valid].min())
    # Anti-aliasing: without it, a small lesion could fall between the samples of a coarser grid.
    sigmas = np.clip((_compute_downsampling_factors(volume, grid) - 1) / 2, 0, volume.shape)
    voxels = ndimage.gaussian_filter(voxels, sigmas, mode="nearest")
    resampled = ndimage.affine_transform(voxels, index_map, 0, grid.shape, order=1, mode="nearest")
    resampled[~covered] = np.nan
    return resampled


def warn_of_data_loss(voxels: Array, volume: Volume, grid: Volume) -> None:
    """Warn if `grid` is coarser than `volume`, or crops any of `voxels` above their minimum."""
    if volume is grid:
        return
    factors = _compute_downsampling_factors(volume, grid)[np.array(volume.shape) > 1]
    if (factor := factors.max(initial=1)) > MAX_SILENT_DOWNSAMPLING:
        warn_input(
            f"{volume.name}: loses resolution on the grid of {grid.name}, "
            f"which is up to {factor:.1f} times coarser"
        )
    cropped = voxels[_compute_outside_mask(volume, grid) & np.isfinite(voxels)]
    if cropped.size and cropped.max() > np.nanmin(voxels):
        maximum = f"{cropped.max():.4g} {volume.unit}".strip()
        warn_input(
            f"{volume.name}: {cropped.size:,} of {voxels.size:,} voxels, with values up to "
            f"{maximum}, lie outside the grid of {grid.name} and are cropped; "
            "--reference selects another grid"
        )


def _compute_index_map(source: Volume, target: Volume) -> Array:
    """Return the (4, 4) map from voxel indices of `source` to those of `target`."""
    index_map = np.linalg.solve(target.affine, source.affine)
    max_error = (np.abs(index_map - index_map.round()) @ (*source.shape, 1)).max()
    return index_map.round() if max_error < 0.02 else index_map  # the same voxels, reordered


def _compute_downsampling_factors(volume: Volume, grid: Volume) -> Array:
    """Return the spacing of `grid` along each axis of `volume`, in voxels of `volume`."""
    index_map = _compute_index_map(grid, volume)
    return np.linalg.norm(index_map[:3, :3] * (np.array(grid.shape) > 1), axis=1)


def _compute_outside_mask(volume: Volume, grid: Volume) -> Array:
    """Return a mask of `volume.shape` that is true for voxels entirely outside `grid`."""
    rows, columns = np.ogrid[: volume.shape[0], : volume.shape[1]]
    outside = np.zeros(volume.shape, bool, order="F")
    for coefficients, length in zip(_compute_index_map(volume, grid)[:3], grid.shape, strict=True):
        row_step, column_step, slice_step, offset = coefficients
        first_slice = rows * row_step + columns * column_step + offset - (length - 1) / 2
        max_distance = (length + np.abs(coefficients[:3]).sum()) / 2 - 1e-3
        for index in range(volume.shape[2]):
            outside[..., index] |= np.abs(first_slice + index * slice_step) > max_distance
    return outside
