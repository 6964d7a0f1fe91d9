"""From inputs and validated options to a Fusion."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray as Array

from transfuse import methods
from transfuse.base.cache import get_frame_capacity
from transfuse.image.stack import Stack
from transfuse.io.sources import open_scene
from transfuse.pipeline.channels import build_channel_stacks
from transfuse.pipeline.options import FusionOptions
from transfuse.pipeline.prepare import build_stack
from transfuse.pipeline.result import Fusion, list_source_paths


def fuse_images(inputs: list[Path | Array], options: FusionOptions) -> Fusion:
    """Open, register and fuse images. With channels, the image is (H, W, channels)."""
    sources = open_scene(inputs, options.task, place=not options.should_align)
    with load_method_concurrently(options):
        if any(source.channel is not None for source in sources):
            stacks = build_channel_stacks(sources, options)
        else:
            stacks = [build_stack(sources, options)]
        for index in range(min(len(stacks[0]), get_frame_capacity(stacks[0].size))):
            stacks[0].pixels(index)  # warp the cached frames while the import runs
    fusion = run_method(stacks[0], options.method, options.method_options)
    if len(stacks) > 1:
        images = [run_method(s, options.method, options.method_options).image for s in stacks[1:]]
        fusion.image, fusion.other_channels = np.dstack([fusion.image, *images]), stacks[1:]
        fusion.source_paths = list_source_paths(sources)
    return fusion


@contextmanager
def load_method_concurrently(options: FusionOptions) -> Iterator[None]:
    """Import the method and check its options: in a thread, if that first imports PyTorch.

    The import takes longer than decoding and registering a typical stack, so they overlap.
    """
    with ThreadPoolExecutor(1) as pool:
        if "torch" not in sys.modules and methods.METHODS[options.method].weights:
            pool.submit(methods.load_method, options.method, options.method_options)
        else:
            methods.load_method(options.method, options.method_options)
        yield


def run_method(stack: Stack, method: str, method_options: dict[str, Any]) -> Fusion:
    """Fuse a prepared stack. Methods choose their precision, so `torch.autocast` is suspended."""
    function = methods.load_method(method, method_options)
    with ExitStack() as contexts:
        if torch := sys.modules.get("torch"):
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                contexts.enter_context(torch.autocast(device, enabled=False))
        return Fusion(stack, function(stack, **method_options))
