"""Communication between the processes of a run, of which there is one per device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

from transfuse.base.errors import InputError, reraise_as_input_error


def read_integer_variable(name: str, default: int) -> int:
    """Return an environment variable as an integer, or `default` if it is unset or empty."""
    with reraise_as_input_error(f"environment variable {name}", ValueError):
        return int(os.environ.get(name) or default)


def get_launched_process_count() -> int:
    """Return how many processes torchrun or another launcher started for this run, or 1."""
    return read_integer_variable("WORLD_SIZE", 1)


def validate_device_count(device_count: int) -> None:
    """Raise InputError if the `devices` option contradicts the launcher's environment.

    WORLD_SIZE=1 outside torchrun is no contradiction: cluster templates set it for every job.
    """
    process_count = get_launched_process_count()
    if process_count == 1 and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    if device_count not in (1, process_count, read_integer_variable("LOCAL_WORLD_SIZE", 1)):
        raise InputError(
            f"devices is {device_count}, but the launcher has set WORLD_SIZE={process_count}; "
            "leave devices out, or unset WORLD_SIZE"
        )


def get_rank() -> int:
    """Return this process's index among the launched ones. Only rank 0 writes files and logs."""
    return read_integer_variable("RANK", 0) if get_launched_process_count() > 1 else 0


def log_on_main_rank(line: str) -> None:
    """Print a line, unbuffered, if this process has rank 0."""
    if get_rank() == 0:
        print(line, flush=True)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Connect to the other launched processes, if there are any, for the duration of the block."""
    if (process_count := get_launched_process_count()) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    with reraise_as_input_error(f"WORLD_SIZE={process_count} needs torchrun", ValueError):
        # The timeout is long because another process may still be downloading images.
        distributed.init_process_group(backend, timeout=timedelta(hours=1))
    try:
        yield
    finally:
        distributed.destroy_process_group()


def get_world_size() -> int:
    """Return how many processes share each batch: 1 outside `join_process_group`."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def all_reduce_sum(tensors: list[Tensor]) -> None:
    """Replace each tensor, in place, by its sum over all processes, in one collective operation.

    DistributedDataParallel reduces gradients during the backward pass. Reducing afterwards lets
    one process retry its step after running out of memory, without desynchronising the others.
    """
    if get_world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        distributed.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))


def all_reduce_any(flags: list[bool], device: torch.device) -> list[bool]:
    """Return whether each flag is true in any process. With several, this waits for `device`."""
    if get_world_size() == 1:
        return flags
    counts = torch.tensor(flags, dtype=torch.float32, device=device)
    all_reduce_sum([counts])
    return [count > 0 for count in counts.tolist()]
