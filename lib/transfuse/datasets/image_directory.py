"""A directory of training images. Only the file names stay in memory; pixels are read on demand."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import PathLike, has_suffix
from transfuse.base.parallel import parallel_map
from transfuse.image.luma import compute_luma
from transfuse.image.ranges import compute_scales
from transfuse.image.source import create_array_source
from transfuse.io.discovery import RASTER_SUFFIXES
from transfuse.io.sources import open_sources

# Public-domain and CC0 images that install with scikit-image, for runs without a download.
BUNDLED_NAMES = (
    "astronaut.png", "brick.png", "camera.png", "chelsea.png", "coffee.png", "coins.png",
    "grass.png", "gravel.png", "hubble_deep_field.jpg", "retina.jpg", "rocket.jpg",
)  # fmt: skip
SCAN_CHUNK_SIZE = 256  # files decoded between two opportunities to handle Ctrl-C
T = TypeVar("T")


def decode_with_opencv(path: Path) -> np.ndarray | None:
    """Return upright (H, W, 3) RGB pixels at the file's bit depth, or None if OpenCV cannot."""
    with reraise_as_input_error(path):
        content = np.fromfile(path, np.uint8)
    try:
        return cv2.imdecode(content, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        return None


def decode_image(path: Path, *, colour: bool = False) -> np.ndarray:
    """Return upright uint8 pixels: (H, W) luma, or (H, W, 3) RGB if `colour`.

    OpenCV is the fastest reader, and training needs no other for the common formats. High bit
    depths are scaled to 0..255 from the intensity range that `fuse` would give the image.
    """
    if (pixels := decode_with_opencv(path)) is None:
        with reraise_as_input_error(path, ImportError):
            pixels = open_sources(path)[0].load()
    if pixels.dtype != np.uint8:
        (scale,) = compute_scales([(pixels, create_array_source(pixels, str(path)))], "exposure")
        pixels = scale.convert(pixels, np.uint8)
    if not colour:
        return compute_luma(pixels)
    return pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)


def get_decode_errors(decode: Callable[[T], object], items: Sequence[T]) -> list[str]:
    """Return, for each item, the message of the InputError that `decode` raises, or ""."""

    def get_error(item: T) -> str:
        try:
            decode(item)
        except InputError as error:
            return str(error)
        return ""

    errors: list[str] = []
    for start in range(0, len(items), SCAN_CHUNK_SIZE):
        errors += parallel_map(get_error, items[start : start + SCAN_CHUNK_SIZE])
    return errors


def hash_file_listing(root: Path, names: Iterable[str]) -> str:
    """Return a hash of the files' relative names and sizes, which does not depend on `root`."""
    listing = [(name, (root / name).stat().st_size) for name in names]
    return hashlib.sha256(ascii(listing).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ImageDirectory:
    """The readable images under `root`. Names are relative to it, with forward slashes."""

    root: Path
    names: Sequence[str]
    unreadable: Mapping[str, str] = field(default_factory=dict)  # name: error message
    unsupported: Sequence[str] = ()  # names of the files with other suffixes

    @classmethod
    def scan(cls, directory: PathLike) -> "ImageDirectory":
        """List `directory` recursively. Each image is decoded once, to find corrupt files now."""
        root = Path(directory).expanduser()
        if not root.is_dir():
            raise InputError(f"{directory}: no such directory")
        paths = (path.relative_to(root) for path in root.rglob("*") if not path.is_dir())
        visible = sorted(p.as_posix() for p in paths if not any(s[0] == "." for s in p.parts))
        names = [name for name in visible if has_suffix(name, RASTER_SUFFIXES)]
        errors = get_decode_errors(decode_image, [root / name for name in names])
        unreadable = {name: error for name, error in zip(names, errors, strict=True) if error}
        readable = [name for name in names if name not in unreadable]
        images = cls(root, readable, unreadable, sorted(set(visible) - set(names)))
        if not readable:
            causes = images.describe_skipped_files()[:1]
            raise InputError("; ".join([f"{directory}: no readable images", *causes]))
        return images

    @classmethod
    def bundled(cls) -> "ImageDirectory":
        """Return the eleven images that install with scikit-image."""
        return cls(Path(str(files("skimage"))) / "data", BUNDLED_NAMES)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, index: int, *, colour: bool = False) -> np.ndarray:
        """Return image `index` as uint8: (H, W) luma, or (H, W, 3) RGB if `colour`."""
        return decode_image(self.root / self.names[index], colour=colour)

    def describe_skipped_files(self) -> list[str]:
        """Return one log line per unreadable image, and one per unsupported suffix."""
        lines = [f"skipping {error}" for error in self.unreadable.values()]
        names_by_suffix: dict[str, list[str]] = {}
        for name in self.unsupported:
            names_by_suffix.setdefault(Path(name).suffix.lower(), []).append(name)
        for first, *rest in names_by_suffix.values():
            more = f" and {len(rest)} more with this suffix" if rest else ""
            lines.append(f"skipping {self.root / first}{more}: training does not read this type")
        return lines

    def split(self) -> tuple["ImageDirectory", "ImageDirectory"]:
        """Return disjoint training and validation sets, the latter every 20th image (up to 128)."""
        if len(self) < 2:
            raise InputError(f"{self.root}: training and validation need at least 2 images, got 1")
        held_out = set(self.names[:: max(20, -(-len(self) // 128))])
        remaining = [name for name in self.names if name not in held_out]
        return replace(self, names=remaining), ImageDirectory(self.root, sorted(held_out))

    def exclude(self, other: "ImageDirectory") -> "ImageDirectory":
        """Return the images that are not in `other`."""
        excluded = {(other.root / name).resolve() for name in other.names}
        names = [name for name in self.names if (self.root / name).resolve() not in excluded]
        return replace(self, names=names)

    def compute_fingerprint(self) -> str:
        """Return a hash of the names and file sizes, by which a run recognises its images."""
        return hash_file_listing(self.root, self.names)


def resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize (H, W) or (H, W, C) pixels: by area averaging to shrink, bilinearly to enlarge."""
    is_shrinking = width * height < image.shape[0] * image.shape[1]
    interpolation = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def crop_randomly(image: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random `size` x `size` crop of (H, W) or (H, W, C) pixels, as a view.

    It is flipped horizontally with probability 0.5. A side shorter than `size` is enlarged first.
    """
    if min(image.shape[:2]) < size:
        image = resize_image(image, max(size, image.shape[1]), max(size, image.shape[0]))
    top, left = (rng.integers(length - size + 1) for length in image.shape[:2])
    return image[top : top + size, left : left + size][:, :: rng.choice([1, -1])]


def apply_jitter(rgb: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the luma of a crop with random rotation, hue, contrast and brightness.

    Maps (H, W, 3) uint8 to (size, size) floats on 0..1.
    """
    outer_size = int(size * 1.42) + 2  # contains the crop's corners at any angle
    rotation = cv2.getRotationMatrix2D(((outer_size - 1) / 2,) * 2, rng.uniform(0, 360), 1)
    rotation[:, 2] = rotation[:, 2] - (outer_size - size) / 2
    outer_crop = crop_randomly(rgb, outer_size, rng).astype(np.float32) / 255
    hsv = cv2.cvtColor(cv2.warpAffine(outer_crop, rotation, (size, size)), cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + rng.uniform(-36, 36)) % 360
    luma = compute_luma(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))
    contrast, brightness = rng.uniform(0.6, 1.4, 2)
    return np.asarray((luma - luma.mean()) * contrast + luma.mean()).dot(brightness).clip(0, 1)


def sample_view(
    images: ImageDirectory, index: int, view: str, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return image `index` as (size, size) float32 luma on 0..1, augmented as in `Recipe.view`."""
    if view == "jitter":
        return apply_jitter(images.read(index, colour=True), size, rng).astype(np.float32)
    luma = images.read(index)
    square = crop_randomly(luma, size, rng) if view == "crop" else resize_image(luma, size, size)
    return square.astype(np.float32) / 255
