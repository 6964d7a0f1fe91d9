"""NIfTI volumes, read and written with nibabel: voxels and geometry, but no free text."""

from functools import partial
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import write_atomically
from transfuse.image.source import import_optional
from transfuse.io.readers.volume import Volume
from transfuse.io.signature import SIGNATURE

MILLIMETRES_PER_UNIT = {"meter": 1000, "micron": 0.001}
RGB_DTYPE = np.dtype([("R", "u1"), ("G", "u1"), ("B", "u1")])


def read_nifti(path: Path) -> Volume:
    """Return the greyscale volume in the file, from its header alone, with positions in mm."""
    nibabel = import_optional("nibabel", "medical", path)
    reraise = partial(reraise_as_input_error, f"{path}: cannot be read as NIfTI", Exception)
    with reraise():
        file = nibabel.load(path, mmap=False)
        scale = MILLIMETRES_PER_UNIT.get(file.header.get_xyzt_units()[0], 1)
    shape, dtype = (*file.shape, 1, 1), file.get_data_dtype()
    if shape[3] > 1:
        raise InputError(f"{path}: has a time axis of {shape[3]} steps; export one at a time")
    if np.prod(shape[3:]) > 1 or dtype.kind not in "uif":
        raise InputError(
            f"{path}: has shape {file.shape} and type {dtype}; expected one scalar volume"
        )

    def load() -> Array:
        with reraise():
            return file.get_fdata("unchanged", np.float32).reshape(shape[:3])

    affine = np.diag([scale, scale, scale, 1]) @ file.affine
    return Volume(str(path), path, shape[:3], affine, load, header=file.header)


def write_nifti(
    path: Path, voxels: Array, grid: Volume, *, overwrite: bool = True, signature: bytes = SIGNATURE
) -> None:
    """Write float32 `voxels` of `grid.shape`, or (*grid.shape, 3) RGB on 0..1, on `grid`."""
    nibabel = import_optional("nibabel", "medical", path)
    if voxels.shape == (*grid.shape, 3):
        voxels = np.ascontiguousarray(np.rint(voxels * 255), np.uint8).view(RGB_DTYPE)[..., 0]
    image_class = nibabel.Nifti1Image if max(voxels.shape) < 2**15 else nibabel.Nifti2Image
    file = image_class(voxels, grid.affine)
    if (source_header := grid.header) is None:
        file.set_sform(grid.affine, "scanner")
        file.set_qform(grid.affine, "scanner")
        # A qform cannot express the shear of a tilted gantry, and must not contradict the sform.
        error = np.abs(file.get_qform() - grid.affine) @ (*grid.shape, 1)
        if error.max() > 0.25 * min(file.header.get_zooms()):
            file.set_qform(None)
        file.header.set_xyzt_units("mm")
    else:
        file.header.set_zooms((*source_header.get_zooms(), 1)[: voxels.ndim])
        file.set_sform(*source_header.get_sform(coded=True))
        file.set_qform(*source_header.get_qform(coded=True))
        file.header.set_xyzt_units(source_header.get_xyzt_units()[0])
    file.header["descrip"] = signature
    with write_atomically(path, overwrite=overwrite) as partial_path:
        file.to_filename(partial_path)
