"""The frames of a TIFF file or a multi-file OME dataset, by its axes and other metadata."""

import os
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import PHOTOMETRIC, TIFF, TiffFile, xml2dict

from transfuse.base.errors import InputError, reraise_as_input_error, warn_input
from transfuse.image.source import MAX_FRAMES, PixelSize, Source
from transfuse.io import exif
from transfuse.io.readers import tiff_page
from transfuse.io.readers.tiff_page import open_tiff

DEPTH_AXES = "ZIQ"  # tifffile's codes for depth, and for sequences of unspecified meaning
UNDESCRIBED_KINDS = ("generic", "uniform")  # tifffile's series without metadata
MICROMETRE_SPELLINGS = ("um", "micron", "microns", "μm")  # the last has a Greek mu
METRES_PER_UNIT = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}


class Plane(NamedTuple):
    """The location of one frame. The last three fields are as in `tiff_page.create_source`."""

    page: Any
    channel: int | None = None
    sample: int | None = None
    plane: int = 0


def is_camera_raw(path: Path) -> bool:
    """Return whether the TIFF holds a sensor's mosaic, perhaps behind a thumbnail as in DNG."""
    with open_tiff(path, is_ome=False) as tiff:
        if not tiff.pages:
            raise InputError(f"{path}: is truncated before its first page")
        pages = tiff.pages.first, *(tiff.pages.first.pages or ())
        return any(p.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for p in pages)


def read_frames(path: Path, input_paths: list[Path]) -> list[Source]:
    """Return one frame per page, or per channel and depth, from the headers alone.

    If `path` belongs to a multi-file OME dataset, the frames are the dataset's planes in any of
    `input_paths`, in the order of its metadata.
    """
    metadata_path, options = _find_ome_metadata(path)
    # Micro-Manager's own index is disabled in favour of the OME metadata that it also writes.
    with open_tiff(metadata_path, is_mmstack=False, **options) as tiff:
        _validate_page_chain(tiff, metadata_path)
        path_by_location = {os.path.realpath(path): path}
        if any(series.is_multifile for series in tiff.series):
            path_by_location = {os.path.realpath(other): other for other in input_paths}
        planes = list(islice(_iterate_planes(tiff, path, path_by_location), MAX_FRAMES + 1))
        if not planes:
            raise InputError(f"{path}: holds no image that its metadata describes")
        # tifffile ignores ImageJ metadata that promises more images than the file holds.
        image_count = min((tiff.imagej_metadata or {}).get("images", 0), MAX_FRAMES)
        if tiff.series[0].kind in UNDESCRIBED_KINDS and len(planes) < image_count:
            raise InputError(f"{path}: is truncated after image {len(planes)}")
        pixel_size, tags, sources = _get_pixel_size(tiff), exif.parse_exif(path), []
        for page, channel, sample, plane in planes:
            page_path = path_by_location[page.parent.filehandle.path]
            number = (page.index + plane if isinstance(page.index, int) else 0) + 1
            name = f"{page_path}, page {number}" if number > 1 else str(page_path)
            sources.append(
                tiff_page.create_source(
                    page,
                    page_path,
                    name if channel is None else f"{name}, channel {channel + 1}",
                    tags=tags,
                    pixel_size=pixel_size,
                    channel=channel,
                    sample=sample,
                    plane=plane,
                )
            )
        return sources


def _find_ome_metadata(path: Path) -> tuple[Path, dict[str, Any]]:
    """Return the TIFF to open for the metadata of `path`, and the options to open it with."""
    with open_tiff(path) as tiff:
        xml = tiff.ome_metadata or ""
        if "BinaryOnly" not in xml:
            return path, {}
        metadata_path = path.with_name(
            Path(xml2dict(xml)["OME"]["BinaryOnly"]["MetadataFile"]).name
        )
    if not metadata_path.is_file():
        raise InputError(f"{path}: its channels and depth are in {metadata_path}, which is missing")
    if metadata_path.suffix.lower() not in (".ome", ".xml"):
        return metadata_path, {}
    with reraise_as_input_error(metadata_path, UnicodeError):
        return path, {"omexml": metadata_path.read_text("utf-8")}


def _validate_page_chain(tiff: TiffFile, path: Path) -> None:
    """tifffile takes a broken link for the end of the file, which would shorten a stack."""
    page_count = len(tiff.pages)
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
        raise InputError(f"{path}: truncated or damaged after page {page_count}")


def _iterate_planes(tiff: TiffFile, path: Path, locations: dict[str, Path]) -> Iterator[Plane]:
    """Yield the planes that are stored at one of `locations`, without previews and masks."""
    if tiff.series[0].kind in UNDESCRIBED_KINDS:  # a series would regroup the pages by size
        for page in (page.aspage() for page in tiff.pages):
            if page.index == 0 or not (page.is_reduced or page.is_mask):
                samples = _list_band_samples(page)
                yield from [Plane(page, *band) for band in enumerate(samples)] or [Plane(page)]
        return
    all_series = [
        series
        for index, series in enumerate(tiff.series)
        if (index == 0 or not (series.keyframe.is_reduced or series.keyframe.is_mask))
        and any(page and page.parent.filehandle.path in locations for page in series)
    ]
    if tiff.is_ome and len(all_series) > 1:
        raise InputError(f"{path}: holds {len(all_series)} separate images; export one")
    for series in all_series:
        yield from _iterate_series_planes(series, path, locations)


def _list_band_samples(page: Any) -> list[int]:
    """Return the samples of a multi-band grey page, except alpha; [] for any other page."""
    samples = [i for i in range(page.samplesperpixel) if i != tiff_page.get_alpha_index(page)]
    return samples if page.photometric == PHOTOMETRIC.MINISBLACK and len(samples) > 1 else []


def _get_frame_axes(series: Any, path: Path) -> tuple[dict[str, int], list[Any]]:
    """Return the length of each axis that indexes frames, and the frames' samples in one page.

    The samples are [None] if each page is one frame.
    """
    header = series.keyframe
    all_axes = list(zip(series.axes, series.shape, strict=True))
    axes = [(axis, length) for axis, length in all_axes if axis not in "YX" and length > 1]
    lengths_in_page = [n for _, n in dropwhile(lambda axis: axis[0] not in "YX", all_axes)]
    pixel_count = header.imagelength * header.imagewidth
    is_consistent = np.prod(lengths_in_page) in (pixel_count, header.size)
    samples: list[Any] = [None]
    if header.samplesperpixel > 1:
        axis, length = axes.pop() if axes else ("S", 0)
        is_consistent &= length == header.samplesperpixel
        is_planar = not header.axes.endswith("S")
        if is_planar and axis not in "SQ":  # tifffile stores 3 or 4 grey planes as an RGB page
            samples = list(range(length))
        elif bands := _list_band_samples(header):
            axis, samples = "C", bands
        if len(samples) > 1:
            axes.append((axis, len(samples)))
    if not is_consistent:
        raise InputError(f"{path}: its axes ({series.axes}) do not match its pages; put YX last")
    codes = "".join(axis for axis, _ in axes)
    if sum(map(codes.count, DEPTH_AXES)) > 1 or len(set(codes)) < len(codes):
        raise InputError(f"{path}: its axes ({codes}) do not say which is depth and which channels")
    return dict(axes), samples


def _iterate_series_planes(series: Any, path: Path, locations: dict[str, Path]) -> Iterator[Plane]:
    lengths, samples = _get_frame_axes(series, path)
    codes = "".join(lengths)
    first_indices, missing_count = None, 0
    for position, indices in enumerate(np.ndindex(*lengths.values())):
        page_index, sample_index = divmod(position, len(samples))
        page = series[0 if series.is_truncated else page_index]
        missing_count += page is None
        if page is None or page.parent.filehandle.path not in locations:
            continue
        first_indices = first_indices or indices
        for axis, index, first_index in zip(codes, indices, first_indices, strict=True):
            if axis not in DEPTH_AXES + "C" and index != first_index:
                name = TIFF.AXES_NAMES.get(axis, axis)
                raise InputError(f"{path}: has a {name} axis ({codes}); export one step at a time")
        channel = indices[codes.index("C")] if "C" in codes else None
        yield Plane(page, channel, samples[sample_index], page_index if series.is_truncated else 0)
    if missing_count:
        warn_input(f"{path}: {missing_count} of the planes in its metadata are missing")


def _get_pixel_size(tiff: TiffFile) -> PixelSize | None:
    """Return the pixel size in OME or ImageJ metadata, in the unit of the x axis."""
    if tiff.is_ome:
        images = xml2dict(tiff.ome_metadata or "")["OME"].get("Image", {})
        pixels = (images[0] if isinstance(images, list) else images).get("Pixels", {})
        if not (width := pixels.get("PhysicalSizeX")):
            return None
        height_axis = "Y" if pixels.get("PhysicalSizeY") else "X"
        height = pixels[f"PhysicalSize{height_axis}"]
        units = [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in ("X", height_axis)]
    elif (metadata := tiff.imagej_metadata or {}).get("unit") and all(tiff.pages.first.resolution):
        width, height = (1 / resolution for resolution in tiff.pages.first.resolution)
        units = [  # ImageJ writes µ as \u00B5
            str(unit).encode("latin-1", "backslashreplace").decode("unicode_escape")
            for unit in (metadata["unit"], metadata.get("yunit", metadata["unit"]))
        ]
    else:
        return None
    x_unit, y_unit = ("µm" if unit in MICROMETRE_SPELLINGS else unit for unit in units)
    if x_unit == y_unit:
        return float(width), float(height), x_unit
    if {x_unit, y_unit} <= METRES_PER_UNIT.keys():
        return float(width), height * METRES_PER_UNIT[y_unit] / METRES_PER_UNIT[x_unit], x_unit
    return None
