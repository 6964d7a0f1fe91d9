"""A directory of registered image pairs to train on. Pixels are read on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from transfuse.base.errors import InputError
from transfuse.base.files import PathLike
from transfuse.datasets.image_directory import ImageDirectory, get_decode_errors, hash_file_listing
from transfuse.datasets.pairs import find_pairs, load_pair
from transfuse.image.luma import compute_luma


def decode_pair(paths: Sequence[Path], task: str) -> np.ndarray:
    """Return a pair's lumas as (H, W, 2) uint8, under the intensity ranges that `fuse` uses."""
    return np.dstack([compute_luma(image) for image in load_pair(paths, task)[0]])


@dataclass(frozen=True)
class PairDirectory:
    """The readable pairs under `root`, sorted by name. An infrared pair's first file is thermal."""

    root: Path
    task: str
    pairs: Sequence[Sequence[Path]]
    unreadable: Sequence[str] = ()  # one error message per skipped pair

    @classmethod
    def scan(cls, directory: PathLike, task: str) -> "PairDirectory":
        """Find the pairs as `compare --dataset` does, and decode each once to find corrupt ones."""
        root = Path(directory).expanduser()
        pairs = [list(files.values()) for files in find_pairs(root, task).values()]
        errors = get_decode_errors(lambda paths: decode_pair(paths, task), pairs)
        readable = [paths for paths, error in zip(pairs, errors, strict=True) if not error]
        if not readable:
            raise InputError("; ".join([f"{directory}: no readable pairs", *errors[:1]]))
        return cls(root, task, readable, list(filter(None, errors)))

    def __len__(self) -> int:
        return len(self.pairs)

    def read(self, index: int) -> np.ndarray:
        """Return pair `index` as (H, W, 2) uint8 lumas."""
        return decode_pair(self.pairs[index], self.task)

    def describe_skipped_files(self) -> list[str]:
        """Return one log line per unreadable pair."""
        return [f"skipping a pair: {error}" for error in self.unreadable]

    def split(self) -> tuple["PairDirectory", "PairDirectory"]:
        """Return disjoint training and validation sets, the latter the last tenth (1 to 128 pairs).

        Consecutive pairs are often neighbouring video frames or slices. A contiguous block keeps
        near-duplicates of the training pairs out of the validation set, except at its start.
        """
        if len(self) < 2:
            raise InputError(f"{self.root}: training and validation need at least 2 pairs, got 1")
        count = min(max(1, len(self) // 10), 128)
        validation_set = PairDirectory(self.root, self.task, self.pairs[-count:])
        return replace(self, pairs=self.pairs[:-count]), validation_set

    def exclude(self, other: "PairDirectory") -> "PairDirectory":
        """Return the pairs that share no file with `other`."""
        excluded = {path.resolve() for paths in other.pairs for path in paths}
        pairs = [paths for paths in self.pairs if excluded.isdisjoint(map(Path.resolve, paths))]
        return replace(self, pairs=pairs)

    def list_names(self) -> list[str]:
        """Return every file's name, relative to `root`."""
        return [path.relative_to(self.root).as_posix() for paths in self.pairs for path in paths]

    def compute_fingerprint(self) -> str:
        """Return a hash of the names and file sizes, by which a run recognises its pairs."""
        return hash_file_listing(self.root, self.list_names())

    def to_images(self) -> ImageDirectory:
        """Return both images of every pair as single images, on which the autoencoders train."""
        return ImageDirectory(self.root, self.list_names())
