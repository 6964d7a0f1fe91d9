"""The worker processes that prepare batches ahead of the training loop."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from transfuse.training.batches import Batches
from transfuse.training.distributed import read_integer_variable
from transfuse.training.signals import STOP_SIGNALS

MAX_WORKER_COUNT = 12
# A run below both limits would finish before its workers have started.
SHORT_RUN_STEPS, SHORT_RUN_EXAMPLES = 500, 4000


def get_worker_count(device: torch.device) -> int:
    """Return the number of workers per process: the spare cores for a GPU, an eighth for a CPU."""
    # A scheduler such as SLURM restricts a job to some of the node's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = (cores or 1) // read_integer_variable("LOCAL_WORLD_SIZE", 1)
    spare_cores = min(cores, torch.get_num_threads()) // 8 if device.type == "cpu" else cores - 1
    return min(max(spare_cores, 0), MAX_WORKER_COUNT)


def initialize_worker(_worker_index: int) -> None:
    """Limit a worker to one thread, and keep it alive until the run has saved its checkpoint."""
    cv2.setNumThreads(1)
    for number in STOP_SIGNALS:  # terminals, torchrun and SLURM signal the workers too
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def open_loader(
    batches: Batches, steps: range, device: torch.device
) -> Iterator[Iterator[dict[str, Tensor]]]:
    """Yield an iterator over the batches of `steps`. Its workers exit with the block."""
    example_count = len(steps) * batches.recipe.batch
    is_short_run = len(steps) <= SHORT_RUN_STEPS and example_count <= SHORT_RUN_EXAMPLES
    worker_count = 0 if is_short_run else get_worker_count(device)
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=steps,
        num_workers=worker_count,
        worker_init_fn=initialize_worker,
        pin_memory=device.type == "cuda",
        multiprocessing_context="spawn" if worker_count else None,
        generator=torch.Generator(),  # leaves the global random state unchanged
    )
    iterator = iter(loader)
    try:
        yield iterator
    finally:
        if worker_count:  # they ignore the SIGTERM by which Python would end them at exit
            iterator._shutdown_workers()  # type: ignore[attr-defined]
