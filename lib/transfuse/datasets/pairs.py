"""Finding the image pairs in a user's directory, and loading a scene's frames."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy import ndarray as Array

from transfuse.base.errors import InputError, require_known
from transfuse.base.files import PathLike
from transfuse.base.tasks import TASKS
from transfuse.image import ranges
from transfuse.io.discovery import list_directory, list_images
from transfuse.io.sources import open_scene, open_sources, validate_same_size

Scenes = dict[str, dict[str, Path]]  # {scene: {role: file}}, the roles in the order A, B
# For each task, the words that mark a directory or a file as source A, and as source B.
ROLE_WORDS = {
    "infrared": (
        {"a", "ir", "inf", "infrared", "lwir", "nir", "thermal"},
        {"b", "vi", "vis", "visible", "rgb"},
    ),
    "medical": ({"a", "mr", "mri", "t1"}, {"b", "ct", "pet", "spect", "t2"}),
    "exposure": ({"a", "under", "ue", "low", "dark"}, {"b", "over", "oe", "high", "bright"}),
    "focus": ({"a", "near"}, {"b", "far"}),
}


def load_scene(files: Iterable[Path]) -> list[Array]:
    """Return the frames in `files`, each (H, W) or (H, W, 3) RGB, in the files' own dtype."""
    return [source.load() for source in open_sources(list(files))]


def load_pair(files: Iterable[Path], task: str) -> tuple[list[Array], list[ranges.Scale]]:
    """Return two sources of equal size as uint8, and the intensity range of each.

    A source of higher bit depth is scaled as `fuse` scales it for `task`.
    """
    files = list(files)
    sources = open_scene(files, task)
    if len(sources) != 2:
        raise InputError(f"{files[0]}: expected a pair, but its scene has {len(sources)} images")
    validate_same_size(sources)
    frames = [source.load() for source in sources]
    scales = ranges.compute_scales(zip(frames, sources, strict=True), task)
    return list(map(convert_to_uint8, frames, scales)), scales


def convert_to_uint8(pixels: Array, scale: ranges.Scale) -> Array:
    """Map the range `scale` onto 0..255. An 8-bit image is returned as it is."""
    return pixels if pixels.dtype == np.uint8 else scale.convert(pixels, np.uint8)


def index_images(directory: Path) -> dict[str, list[Path]]:
    """Return the images in `directory`, grouped by their name without its suffix."""
    images: dict[str, list[Path]] = {}
    for path in list_images(directory):
        images.setdefault(path.stem, []).append(path)
    return images


def format_names(names: list[str], separator: str = ", ", limit: int = 20) -> str:
    """Join `names` for an error message. Those beyond `limit` are only counted."""
    remainder = f" and {len(names) - limit} more" if len(names) > limit else ""
    return separator.join(names[:limit]) + remainder


def select_by_role(paths: list[Path], task: str) -> list[Path] | None:
    """Return the one path that is named as source A and the one named as B, or else None."""
    words = {path: set(re.findall(r"t[12]|[a-z]+", path.stem.casefold())) for path in paths}
    a, b = ([path for path in paths if words[path] & role] for role in ROLE_WORDS[task])
    return a + b if len(a) == len(b) == 1 and a != b else None


def is_scene_directory(directory: Path, task: str) -> bool:
    """Return whether `directory` holds just two images, which are named as sources A and B."""
    images = list_images(directory)
    return len(images) == 2 and select_by_role(images, task) is not None


def order_pair(paths: list[Path], task: str) -> list[Path]:
    """Return two paths as sources A and B. Only for infrared must their names give the order."""
    if (ordered := select_by_role(paths, task)) is None and task == "infrared":
        raise InputError(
            f"cannot tell which of {paths[0]} and {paths[1]} is thermal: name them ir and vi"
        )
    return ordered or paths


def match_by_name(directories: list[Path]) -> dict[str, list[Path]]:
    """Pair the images of two directories by name. Every image must have exactly one partner."""
    a, b = map(index_images, directories)
    pairs = {name: a.get(name, []) + b.get(name, []) for name in a | b}
    if unpaired := [
        name for name in pairs if not len(a.get(name, [])) == len(b.get(name, [])) == 1
    ]:
        raise InputError(
            f"{directories[0]} and {directories[1]} must each hold one image of every name, "
            f"which fails for {format_names(unpaired)}"
        )
    return pairs


def find_pairs(directory: PathLike, task: str) -> Scenes:
    """Return {scene: {"a": file, "b": file}} for the pairs in `directory`; A is the thermal image.

    It holds either one subdirectory per source, such as `ir` and `vi`, whose files are matched by
    name, or one subdirectory of two images per scene.
    """
    require_known("task", task, TASKS)
    root = Path(directory).expanduser()
    subdirectories = [path for path in list_directory(root) if path.is_dir()]
    pairs: dict[str, list[Path]] = {}
    source_directories = select_by_role(subdirectories, task)
    # If its own files are named as the two sources, a directory is a scene, whatever its name.
    if source_directories and not is_scene_directory(source_directories[0], task):
        pairs = match_by_name(source_directories)
    else:
        images = {path: files for path in subdirectories if (files := list_images(path))}
        if all(len(files) == 2 for files in images.values()):
            pairs = {path.name: order_pair(files, task) for path, files in images.items()}
        elif len(images) == 2:
            pairs = match_by_name(order_pair(list(images), task))
    if not pairs:
        raise InputError(
            f"{root}: found no pairs. Expected one subdirectory per source, such as ir and vi or "
            "a and b, or one subdirectory of two images per scene"
        )
    return {scene: dict(zip("ab", files, strict=True)) for scene, files in pairs.items()}
