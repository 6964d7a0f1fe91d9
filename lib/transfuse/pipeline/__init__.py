"""The fusion API: inputs -> images -> registration -> method -> colour."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transfuse.base.errors import InputError
from transfuse.image.conversion import collect_inputs, convert_inputs, convert_like_inputs
from transfuse.image.source import ValueRange
from transfuse.io.sources import normalize_inputs
from transfuse.pipeline.options import validate_options
from transfuse.pipeline.result import Fusion
from transfuse.pipeline.run import fuse_images
from transfuse.pipeline.volumes import fuse_volumes, open_volumes


def fuse(
    images: Any,
    task: str,
    method: str | None = None,
    *,
    align: bool | None = None,
    resize: bool = False,
    deghost: bool | None = None,
    flow: bool | None = None,
    crop: bool = False,
    reference: int | str | Path | None = None,
    points: Any = None,
    value_ranges: Sequence[ValueRange | None] | None = None,
    progress: bool = True,
    **method_options: Any,
) -> Any:
    """Fuse two or more images of one scene into an array of the sources' size and dtype.

    images: paths, PIL images, (H, W) or (H, W, 3) RGB arrays, or (C, H, W) tensors. Tensors give a
        tensor on their device, without gradients. A directory or a multi-page TIFF is a stack.
        NIfTI files and directories of DICOM slices are volumes, and give an (H, W, slices) array.
    task: "infrared", "medical", "exposure" or "focus". A thermal or functional image goes first.
    method: a name in `transfuse.methods.METHODS`. By default, the one that `weights` were trained
        for, or else the best one for the task.
    align: whether to register the frames. By default, true for exposure and focus.
    resize: whether to scale infrared or medical images of different sizes to the largest.
    deghost: whether to take each moving object from one frame. By default, true for aligned
        exposure brackets, and for focus stacks that have parallax.
    flow: whether to correct parallax in a focus stack by dense optical flow. By default, a trial
        on a few frames decides.
    crop: whether to crop the result to the rectangle that all frames cover.
    reference: the frame that the others are aligned to, or the volume whose grid the result takes:
        an index from 0, or a file name.
    points: control points for registering two sensors' images; see docs/alignment.md.
    value_ranges: for each source, the (low, high) values to map to black and white, in its own
        units, or None to estimate them. One entry serves a whole exposure or focus stack.
    progress: whether to show progress bars in a terminal.
    method_options: such as `weights="my.safetensors"`; see docs/methods.md.

    Raises InputError, a ValueError, naming the file or option and the cause.
    """
    options = validate_options(
        task,
        method,
        align=align,
        resize=resize,
        deghost=deghost,
        flow=flow,
        crop=crop,
        reference=reference,
        points=points,
        value_ranges=value_ranges,
        progress=progress,
        **method_options,
    )
    images = collect_inputs(images)
    inputs = normalize_inputs(convert_inputs(images))
    if volumes := open_volumes(inputs):
        return fuse_volumes(volumes, options)[0]
    image = fuse_images(inputs, options).image
    return convert_like_inputs(image, images) if isinstance(images, list) else image


def fusion_of(images: Any, task: str, method: str | None = None, **keywords: Any) -> Fusion:
    """Fuse images, with the arguments of `fuse`, and return a Fusion.

    It holds the image, always as an array, with its weight and decision maps, and can save it.
    """
    options = validate_options(task, method, **keywords)
    inputs = normalize_inputs(convert_inputs(images))
    if volumes := open_volumes(inputs):
        raise InputError(f"{volumes[0].name}: is a volume, which has no maps; use `fuse`")
    return fuse_images(inputs, options)
