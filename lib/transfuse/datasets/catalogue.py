"""The public data sets: downloaded on first use, or read from the directory TRANSFUSE_DATA."""

import csv
import os
import sys
from collections.abc import Collection
from hashlib import sha256
from pathlib import Path

import cv2
import numpy as np
from platformdirs import user_cache_path
from tqdm import tqdm

from transfuse.base.errors import InputError, require_known, reraise_as_input_error
from transfuse.base.files import write_atomically
from transfuse.base.locks import lock_directory
from transfuse.base.tasks import TASKS
from transfuse.datasets.download import RemoteFile, download_concurrently
from transfuse.datasets.image_directory import resize_image

MANIFESTS = Path(__file__).parent / "manifests"
PHOTOS_SPLIT = "photos"  # the name under which `transfuse fetch` selects the training images
LARGE_SPLITS = (
    "train", "roads", "msrs", "msrs_published", "detection", "detection_boxes", "lesions",
    "registration", "skylines",
)  # fmt: skip
Row = dict[str, str]


def read_manifest(name: str) -> list[Row]:
    """Return the rows of the manifest "scenes" or "photographs", one per file."""
    with (MANIFESTS / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def get_split(row: Row) -> str:
    """Return the split of a row of either manifest."""
    return row.get("split", PHOTOS_SPLIT)


def select_rows(splits: Collection[str] = ()) -> list[Row]:
    """Return both manifests' rows in `splits`, or "all". By default, all but LARGE_SPLITS."""
    rows = read_manifest("scenes") + read_manifest("photographs")
    for split in splits:
        require_known("split", split, ["all", *sorted(set(map(get_split, rows)))])
    if not splits:
        return [row for row in rows if get_split(row) not in LARGE_SPLITS]
    return [row for row in rows if "all" in splits or get_split(row) in splits]


def is_cached(row: Row, root: Path) -> bool:
    """Return whether the row's file is under `root`. Resized training images have no known hash."""
    path = root / row["file"]
    if not path.is_file():
        return False
    return "sha256" not in row or sha256(path.read_bytes()).hexdigest() == row["sha256"]


def shrink_training_image(original: bytes, split: str) -> bytes:
    """Re-encode an image as JPEG: at 256x256 for the split "val", else with a short side of 256."""
    image = cv2.imdecode(np.frombuffer(original, np.uint8), cv2.IMREAD_COLOR)
    assert image is not None  # its hash has been verified
    height, width = (round(length * 256 / min(image.shape[:2])) for length in image.shape[:2])
    resized = resize_image(image, *((256, 256) if split == "val" else (width, height)))
    return cv2.imencode(".jpg", resized, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()


def download_rows(rows: list[Row], root: Path) -> None:
    """Download the rows' files into `root`. Each is written atomically as soon as it arrives."""
    print(f"downloading {len(rows)} files to {root}", file=sys.stderr, flush=True)
    files = [RemoteFile(r["file"], r["url"], r.get("sha256") or r["sha256_at_url"]) for r in rows]
    with download_concurrently(files) as downloads:
        for index, content in tqdm(
            downloads, total=len(rows), unit="file", delay=1, leave=False, disable=None
        ):
            path = root / rows[index]["file"]
            if "sha256" not in rows[index]:
                content = shrink_training_image(content, path.parent.name)
            with reraise_as_input_error(path):
                path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)


def fetch_files(rows: list[Row], root: Path | None = None) -> Path:
    """Ensure that the rows' files exist, and return the directory that their names are relative to.

    Without `root`, that is TRANSFUSE_DATA, into which nothing is downloaded, or else the cache.
    """
    if root is None and (data_directory := os.environ.get("TRANSFUSE_DATA")):
        root = Path(data_directory).expanduser()
        if missing := [row for row in rows if not (root / row["file"]).is_file()]:
            raise InputError(
                f"TRANSFUSE_DATA ({root}) lacks {missing[0]['file']}, {len(missing)} in all; "
                f"run `transfuse fetch --split {get_split(missing[0])}`"
            )
        return root
    root = root or user_cache_path("transfuse")
    if missing := [row for row in rows if not is_cached(row, root)]:
        with lock_directory(root, wait=True):  # another process may be downloading the same files
            if missing := [row for row in missing if not is_cached(row, root)]:
                download_rows(missing, root)
    return root


def scenes(task: str, split: str = "test") -> dict[str, dict[str, Path]]:
    """Return {scene: {role: path}} for a split, with the roles in the metrics' order A, B."""
    require_known("task", task, TASKS)
    rows = [row for row in read_manifest("scenes") if row["task"] == task]
    require_known(f"{task} split", split, sorted({row["split"] for row in rows}))
    rows = [row for row in rows if row["split"] == split]
    root, paths = fetch_files(rows), dict[str, dict[str, Path]]()
    for row in rows:
        paths.setdefault(row["scene"], {})[row["role"]] = root / row["file"]
    return paths


def fetch_training_images(split: str) -> Path:
    """Return the directory of the public "train" or "val" images, downloading them if needed."""
    require_known("split", split, ("train", "val"))
    rows = [row for row in read_manifest("photographs") if row["file"].split("/")[1] == split]
    return fetch_files(rows) / "natural" / split
