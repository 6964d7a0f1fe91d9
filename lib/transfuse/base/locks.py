"""An exclusive lock on a directory, which also holds between the nodes of a cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import SoftFileLease, Timeout

from transfuse.base.errors import InputError, reraise_as_input_error

# Cluster file systems often lack `flock`, and one node cannot tell whether a process on another is
# alive. So the lock is a lease: its holder renews a file, and loses it after this long without.
LEASE_SECONDS = 15.0


@contextmanager
def lock_directory(directory: Path, *, wait: bool = False) -> Iterator[Callable[[], None]]:
    """Create and lock `directory`. If a live process holds it, `wait`, or raise InputError.

    Yields a function that raises InputError if the lease has been lost. That happens when the
    holder is suspended for more than LEASE_SECONDS and another process takes over.
    """
    with reraise_as_input_error(directory):
        directory.mkdir(parents=True, exist_ok=True)
        lease = SoftFileLease(directory / ".lease", lease_duration=LEASE_SECONDS)
        try:
            acquired = lease.acquire(timeout=-1 if wait else LEASE_SECONDS + 3, poll_interval=0.2)
        except Timeout:
            raise InputError(f"{directory}: another run is training in this directory") from None

    def validate_lease() -> None:
        # `lease.compromise` lags by up to two heartbeats, so the file itself is read.
        if (owner := lease.owner) is None or owner.token != lease.token:
            raise InputError(
                f"{directory}: this run lost its lease, because another run took over or the "
                "file .lease was deleted; stopping without writing"
            )

    with acquired:
        yield validate_lease
