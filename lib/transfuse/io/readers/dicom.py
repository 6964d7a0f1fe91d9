"""One DICOM file, read with pydicom: values, unit, window and geometry, but no free text."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.image.source import Decoded, Source, ValueRange, import_optional
from transfuse.io.readers.volume import create_volume_error, validate_slice_count

LPS_TO_RAS = np.diag([-1.0, -1, 1, 1])  # DICOM's x and y axes point left and posterior
AXIAL_ORIENTATION = (1, 0, 0, 0, 1, 0)
IMPLICIT_VR_LITTLE_ENDIAN = "1.2.840.10008.1.2"  # the default transfer syntax
JPEG_SYNTAX_PREFIX = "1.2.840.10008.1.2.4."
UNIT_BY_CODE = {  # defined terms of Units, DoseUnits and RescaleType
    "HU": "HU", "BQML": "Bq/mL", "GML": "SUV", "CNTS": "counts", "CPS": "counts/s", "GY": "Gy",
}  # fmt: skip
PADDING_PREFIXES = ("", "Float", "DoubleFloat")  # one pair of padding tags per pixel data type


class DicomFile:
    """The header of a file with one frame or several. `load_frames` decodes the pixels.

    If `is_image` is false, as for a report or a structure set, no further attribute is set.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pydicom = import_optional("pydicom", "medical", path)
        self._reraise = partial(
            reraise_as_input_error, f"{path}: cannot be read as DICOM", Exception
        )
        with self._reraise():
            header = self.header = self._pydicom.dcmread(path, stop_before_pixels=True, force=True)
            # A truncated file has no SOP class; it must fail below instead of being skipped.
            sop_class_name = getattr(header.get("SOPClassUID"), "name", "Image")
            self.is_image = "Image" in sop_class_name or "Rows" in header
            if not self.is_image:
                return
            if "MOSAIC" in (header.get("ImageType") or ()):
                raise InputError(f"{path}: is a Siemens mosaic; convert it to NIfTI with dcm2niix")
            self.size = int(header.Rows), int(header.Columns)
            self.is_colour = not header.PhotometricInterpretation.startswith("MONOCHROME")
            self.frame_count = int(header.get("NumberOfFrames") or 1)
            validate_slice_count(self.frame_count, path)
            self.series_uid = str(header.get("SeriesInstanceUID"))
            self.frame_of_reference = header.get("FrameOfReferenceUID")
            self.pixel_spacing = self._get_numbers("PixelSpacing", "PixelMeasures")
            self.has_position = self._find("ImagePositionPatient", "PlanePosition") is not None
            self.affines = [self._compute_affine(index) for index in range(self.frame_count)]
            if not np.isfinite(self.affines).all():
                raise ValueError("its position or orientation is not finite")
            self.unit = self._get_unit()
            self.windows = [self._get_window(index) for index in range(self.frame_count)]
            # MONOCHROME1 displays the minimum as white. Calibrated values are never inverted.
            self.is_inverted = header.PhotometricInterpretation == "MONOCHROME1" and not self.unit

    def _find(self, keyword: str, group: str = "", frame_index: int = 0) -> Any:
        """Return a tag's value from the functional group `group` or the top level, or None."""
        per_frame_groups = self.header.get("PerFrameFunctionalGroupsSequence")
        groups = [
            *([per_frame_groups[frame_index]] if per_frame_groups else []),
            *self.header.get("SharedFunctionalGroupsSequence", []),
        ]
        datasets = [
            *(item for parent in groups if group for item in parent.get(f"{group}Sequence", [])),
            self.header,
            *self.header.get("DetectorInformationSequence", []),
        ]
        values = (dataset.get(keyword) for dataset in datasets)
        return next((value for value in values if value not in (None, "")), None)

    def _get_numbers(self, keyword: str, group: str = "", frame_index: int = 0) -> Array | None:
        value = self._find(keyword, group, frame_index)
        return None if value is None else np.array(value, float, ndmin=1)

    def _get_unit(self) -> str:
        header = self.header
        code = (
            header.get("Units")
            or header.get("DoseUnits")
            or self._find("RescaleType", "PixelValueTransformation")
        )
        if not code and header.get("Modality") == "CT" and "RescaleIntercept" in header:
            code = "HU"  # a CT image needs RescaleType only for other units
        return "" if self.is_colour else UNIT_BY_CODE.get(str(code).upper(), "")

    def _get_window(self, frame_index: int) -> ValueRange | None:
        """Return the first of the frame's display windows, in rescaled values."""
        centre = self._get_numbers("WindowCenter", "FrameVOILUT", frame_index)
        width = self._get_numbers("WindowWidth", "FrameVOILUT", frame_index)
        if self.is_colour or centre is None or width is None:
            return None
        # A window precedes the calibration in the display pipeline.
        slope, intercept = self._get_calibration(frame_index)
        low, high = (centre[0] + np.array([-0.5, 0.5]) * width[0]) * slope + intercept
        return (float(low), float(high)) if -np.inf < low < high < np.inf else None

    def _get_rescale(self, frame_index: int) -> tuple[float, float]:
        slope = self._find("RescaleSlope", "PixelValueTransformation", frame_index)
        intercept = self._find("RescaleIntercept", "PixelValueTransformation", frame_index)
        return float(1 if slope is None else slope), float(intercept or 0)

    def _get_calibration(self, frame_index: int) -> tuple[float, float]:
        """Return the slope and intercept that dose grids and parametric maps use for rescaling."""
        if self._get_rescale(frame_index) != (1, 0):
            return 1, 0
        slope = self._find("RealWorldValueSlope", "RealWorldValueMapping", frame_index)
        intercept = self._find("RealWorldValueIntercept", "RealWorldValueMapping", frame_index)
        return float(slope or self.header.get("DoseGridScaling") or 1), float(intercept or 0)

    def _compute_affine(self, frame_index: int) -> Array:
        """Return the (4, 4) map from (row, column, 0) to RAS mm. Axis 2 spans the thickness."""

        def get_vector(keyword: str, group: str, default: Any) -> Array:
            numbers = self._get_numbers(keyword, group, frame_index)
            return np.array(default, float, ndmin=1) if numbers is None else numbers

        orientation = get_vector("ImageOrientationPatient", "PlaneOrientation", AXIAL_ORIENTATION)
        x_direction, y_direction = orientation.reshape(2, 3)
        y_spacing, x_spacing = get_vector("PixelSpacing", "PixelMeasures", (1, 1))
        thickness = get_vector("SliceThickness", "PixelMeasures", 1)[0] or 1
        normal = np.cross(x_direction, y_direction)
        origin = get_vector("ImagePositionPatient", "PlanePosition", (0, 0, 0))
        if "PerFrameFunctionalGroupsSequence" not in self.header:  # SPECT and dose grids
            if offsets := self.frame_count > 1 and self.header.get("GridFrameOffsetVector"):
                offset = offsets[frame_index] - offsets[0]
            else:
                offset = frame_index * get_vector("SpacingBetweenSlices", "", thickness)
            origin = origin + normal * offset
        axes = [y_direction * y_spacing, x_direction * x_spacing, normal * thickness]
        return LPS_TO_RAS @ np.vstack([np.column_stack([*axes, origin]), (0, 0, 0, 1)])

    def load_frames(self) -> tuple[Array, Array]:
        """Return (N, H, W) values in `unit`, or (N, H, W, 3) RGB, and an (N, H, W) validity mask.

        The mask is false at padding and NaN.
        """
        with self._reraise():
            dataset = self._pydicom.dcmread(self.path, force=True)
            stored = self._create_decoder(dataset).as_array(dataset)[0]
            stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
            stored = stored[None] if self.frame_count == 1 else stored
            if dataset.PhotometricInterpretation == "PALETTE COLOR":
                stored = self._pydicom.pixels.apply_color_lut(stored, dataset)[..., :3]
            if self.is_colour:
                return stored, np.ones(stored.shape[:3], bool)
            valid = np.isfinite(stored)
            for prefix in PADDING_PREFIXES:
                if (padding := dataset.get(f"{prefix}PixelPaddingValue")) is not None:
                    limit = dataset.get(f"{prefix}PixelPaddingRangeLimit")
                    limits = np.array([padding, padding if limit is None else limit])
                    low, high = np.sort(limits.astype(stored.dtype))
                    valid &= ~((stored >= low) & (stored <= high))
            return np.stack([self._rescale(frame, i) for i, frame in enumerate(stored)]), valid

    def _create_decoder(self, dataset: Any) -> Any:
        syntax = dataset.file_meta.setdefault("TransferSyntaxUID", IMPLICIT_VR_LITTLE_ENDIAN).value
        if not syntax.startswith(JPEG_SYNTAX_PREFIX):
            return self._pydicom.pixels.get_decoder(syntax)
        # A new Decoder leaves pydicom's global ones unchanged.
        decoder = self._pydicom.pixels.decoders.base.Decoder(syntax)
        decoder.add_plugin("imagecodecs", (f"{__package__}.dicom_codecs", "decode_frame"))
        return decoder

    def _rescale(self, stored: Array, frame_index: int) -> Array:
        if self.header.get("ModalityLUTSequence"):
            return self._pydicom.pixels.apply_modality_lut(stored, self.header)
        slope, intercept = self._get_calibration(frame_index)
        if (slope, intercept) == (1, 0):
            if self._find("RescaleSlope", "PixelValueTransformation", frame_index) is None:
                return stored
            slope, intercept = self._get_rescale(frame_index)
        return (stored * slope + intercept).astype(np.float32)

    def create_source(self) -> Source:
        """Return the file's only frame. Raise InputError if it has none or several."""
        if not self.is_image:
            raise InputError(f"{self.path}: this DICOM file holds no image")
        if self.frame_count > 1:
            raise create_volume_error(self.path)
        (window,) = self.windows

        def decode() -> Decoded:
            (pixels,), (valid,) = self.load_frames()
            if self.is_inverted and valid.any():
                pixels = invert_values(pixels, pixels[valid], window)
            return pixels, valid

        height, width = (0, 0) if self.pixel_spacing is None else self.pixel_spacing.tolist()
        return Source(
            str(self.path),
            self.size,
            decode,
            self.is_colour,
            self.path,
            pixel_size=(width, height, "mm") if min(width, height) > 0 else None,
            unit=self.unit,
            window=window,
        )


def invert_values(values: Array, valid_values: Array, window: ValueRange | None) -> Array:
    """Mirror MONOCHROME1 `values` so that `window`, or else their own range, maps onto itself."""
    if window is not None:
        return np.float32(sum(window)) - values.astype(np.float32)
    return valid_values.max() - values + valid_values.min()
