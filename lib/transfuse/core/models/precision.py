"""Keeping a sensitive step in full precision while the rest of a network runs under autocast."""

from contextlib import AbstractContextManager, nullcontext

import torch


def disable_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which autocast is off on `device`. The meta device has no autocast."""
    if device.type == "meta":
        return nullcontext()
    return torch.autocast(device.type, enabled=False)
