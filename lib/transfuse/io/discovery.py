"""The file suffixes that transfuse knows, and selection of a stack's frames from a directory."""

import re
from pathlib import Path
from typing import Any

from transfuse.base.errors import InputError, reraise_as_input_error, warn_input
from transfuse.base.files import has_suffix
from transfuse.io.signature import has_output_signature

DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
TIFF_SUFFIXES = (".tif", ".tiff")
RASTER_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", *TIFF_SUFFIXES, ".webp", ".bmp", ".gif", ".exr",
    ".hdr", ".jp2", ".jxl", ".pgm", ".ppm", ".pnm", ".pbm", ".pfm", ".tga",
    ".heic", ".heif", ".hif", ".avif",
)  # fmt: skip
RAW_SUFFIXES = (
    ".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2",
    ".rwl", ".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".mos", ".mrw", ".kdc", ".dcr", ".mef",
)  # fmt: skip
VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mts", ".m2ts", ".mpg", ".mpeg",
    ".3gp", ".flv", ".ogv", ".mxf", ".seq", ".csq",
)  # fmt: skip
IGNORED_SUFFIXES = (  # text and sidecar files, which are skipped without a warning
    ".txt", ".md", ".csv", ".json", ".xml", ".xmp", ".pp3", ".dop", ".aae", ".pto", ".log", ".ini",
    ".db", ".py", ".sh", ".ipynb", ".html", ".companion.ome",
    "dicomdir", "readme", "license", "version",
)  # fmt: skip
NON_DICOM_IMAGE_SUFFIXES = RASTER_SUFFIXES + RAW_SUFFIXES + NIFTI_SUFFIXES
MAX_LISTED_NAMES = 10  # in one warning


def read_file_header(path: Path, byte_count: int = 132) -> bytes:
    """Return the first `byte_count` bytes of the file; the default includes DICOM's signature."""
    with reraise_as_input_error(path), path.open("rb") as file:
        return file.read(byte_count)


def is_dicom(path: Path) -> bool:
    """Return whether `path` is a DICOM file, by its suffix or, if that is unknown, its content."""
    if has_suffix(path, NON_DICOM_IMAGE_SUFFIXES + IGNORED_SUFFIXES) or not path.is_file():
        return False
    header = read_file_header(path)
    starts_with_tag = (header[:2], header[3:4]) == (b"\x08\0", b"\0")  # old files lack a preamble
    return has_suffix(path, DICOM_SUFFIXES) or header[128:] == b"DICM" or starts_with_tag


def list_directory(directory: Path) -> list[Path]:
    """Return the entries that are not hidden, in natural order: 2 before 10."""

    def get_sort_key(path: Path) -> tuple[list[Any], str]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name

    with reraise_as_input_error(directory):
        return sorted((p for p in directory.iterdir() if p.name[0] != "."), key=get_sort_key)


def warn_skipped(paths: list[Path], reason: str) -> None:
    """Warn, once per directory, that `paths` are not used because of `reason`."""
    for directory in dict.fromkeys(path.parent for path in paths):
        names = [path.name for path in paths if path.parent == directory]
        listing = ", ".join(names[:MAX_LISTED_NAMES])
        if len(names) > MAX_LISTED_NAMES:
            listing += f" and {len(names) - MAX_LISTED_NAMES} more"
        warn_input(f"{directory}: left out {listing} ({reason})")


def list_images(directory: Path) -> list[Path]:
    """Return the files of supported formats. A warning names others that might be images."""
    images, videos, unsupported = [], [], []
    for path in list_directory(directory):
        if path.is_dir() or has_suffix(path, IGNORED_SUFFIXES):
            continue
        if has_suffix(path, NON_DICOM_IMAGE_SUFFIXES) or is_dicom(path):
            images.append(path)
        elif has_suffix(path, VIDEO_SUFFIXES):
            videos.append(path)
        else:
            unsupported.append(path)
    warn_skipped(videos, "video; export its frames as images")
    warn_skipped(unsupported, "not a format that transfuse reads")
    return images


def list_frames(directory: Path) -> list[Path]:
    """Return the images, except earlier results and the RAW halves of RAW+JPEG pairs.

    A directory that holds only results is a stack of them, since deep stacks are fused in slabs.
    """
    paths = list_images(directory)
    results = [path for path in paths if has_output_signature(path)]
    if len(results) < len(paths):
        warn_skipped(results, "made by transfuse")
        paths = [path for path in paths if path not in results]
    raster_stems = {path.stem for path in paths if has_suffix(path, RASTER_SUFFIXES)}
    raw_duplicates = [p for p in paths if has_suffix(p, RAW_SUFFIXES) and p.stem in raster_stems]
    warn_skipped(raw_duplicates, "RAW, beside an image of the same name")
    return [path for path in paths if path not in raw_duplicates]


def list_input_files(path: Path) -> list[Path]:
    """Return `[path]` for a file, or a directory's frames. Raise InputError if it has none."""
    if not path.is_dir():
        return [path]
    if not (frames := list_frames(path)):
        has_subdirectories = any(entry.is_dir() for entry in list_directory(path))
        hint = "; subdirectories are not searched" if has_subdirectories else ""
        raise InputError(f"{path}: no images in this directory{hint}")
    return frames
