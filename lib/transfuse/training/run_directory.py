"""The output directory of a run: its checkpoint, its weights, and who may write them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from transfuse import store
from transfuse.base.errors import InputError
from transfuse.base.files import write_atomically
from transfuse.base.locks import lock_directory
from transfuse.training.distributed import get_rank

CHECKPOINT, WEIGHTS = "checkpoint.safetensors", "weights.safetensors"
Record = dict[str, Any]  # the JSON header of both files; docs/data.md lists its keys


@dataclass(frozen=True)
class RunDirectory:
    """An output directory, as `open_run_directory` yields it. Only rank 0 may write to it."""

    path: Path
    validate_lease: Callable[[], None]

    def write(self, name: str, tensors: dict[str, Tensor], record: Record) -> None:
        """Write CHECKPOINT or WEIGHTS atomically. Raises InputError if the lease is lost."""
        with write_atomically(self.path / name) as temporary_path:
            temporary_path.write_bytes(store.serialize_tensors(Path(name).stem, tensors, record))
            # A successor that takes over after this check deletes the temporary file.
            self.validate_lease()

    def validate_unchanged(self, subject: str, stored: Record, current: Record) -> None:
        """Raise InputError if the stored run's settings differ, so that it is not overwritten."""
        changes = [
            f"{key} {stored.get(key)}, now {current.get(key)}"
            for key in current | stored
            if stored.get(key) != current.get(key)
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a run with different {subject} ({'; '.join(changes)}). "
                "Choose another output directory, or delete that one to train from the start"
            )


@contextmanager
def open_run_directory(path: Path) -> Iterator[RunDirectory]:
    """On rank 0, create and lock the directory for the duration of the block."""
    if get_rank() != 0:
        yield RunDirectory(path, validate_lease=lambda: None)
        return
    with lock_directory(path) as validate_lease:
        for temporary_file in path.glob(".partial-*.safetensors"):  # from a killed run
            temporary_file.unlink()
        yield RunDirectory(path, validate_lease)


def read_run_record(path: Path) -> Record:
    """Return the record of the finished or unfinished run in `path`, or {} if there is none."""
    for name in (WEIGHTS, CHECKPOINT):
        if (path / name).exists():
            return store.read_record(path / name)
    return {}
