"""A check that georeferenced images cover the same ground, since they are fused by pixel index."""

from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError
from transfuse.io.readers.tiff_page import open_tiff


def validate_same_extent(paths: list[Path]) -> None:
    """Raise InputError if the corners of any two GeoTIFFs differ by more than a pixel."""
    extents = [(path, *extent) for path in paths if (extent := _read_extent(path))]
    for path, corners, pixel_width in extents[1:]:
        first_path, first_corners, first_pixel_width = extents[0]
        if np.abs(corners - first_corners).max() > max(pixel_width, first_pixel_width):
            raise InputError(
                f"{first_path} and {path} are GeoTIFFs with different extents; resample them "
                "onto one grid with gdalwarp, or register them with --align (align=True)"
            )


def _read_extent(path: Path) -> tuple[Array, float] | None:
    """Return the (2, 3) map coordinates of three corners, and the pixel width in map units."""
    with open_tiff(path) as tiff:
        page = tiff.pages.first
        scale, tie_point, matrix = (
            page.tags.valueof(f"Model{name}Tag")
            for name in ("PixelScale", "Tiepoint", "Transformation")
        )
        if matrix is not None:
            affine = np.reshape(matrix, (4, 4))[:2, [0, 1, 3]]
        elif scale is not None and tie_point is not None:
            linear = np.diag([scale[0], -scale[1]])
            affine = np.column_stack([linear, tie_point[3:5] - linear @ tie_point[:2]])
        else:
            return None
        corners = affine @ np.array([[0, page.imagewidth, 0], [0, 0, page.imagelength], [1, 1, 1]])
        return corners, float(np.linalg.norm(affine[:, 0]))
