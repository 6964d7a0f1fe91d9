"""PyTorch tensors and PIL images to NumPy arrays, and a result back to a tensor.

PyTorch is never imported here: if a caller passes a tensor, it is loaded already.
"""

import io
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray as Array
from PIL import Image, ImageOps

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.image.source import compute_opaque_mask

CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA


def is_tensor(value: object) -> bool:
    """Return whether `value` is a torch.Tensor."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def convert_inputs(images: Any) -> Any:
    """Replace the tensors and PIL images in one input, or in an iterable of inputs, by arrays.

    Paths and arrays are returned unchanged. An (N, C, H, W) or (N, H, W) tensor is N frames.
    """
    images = collect_inputs(images)
    if not isinstance(images, list):
        return images
    colour_images = (x for x in images if isinstance(x, Image.Image) and is_rgb(x))
    profile = next((image.info.get("icc_profile") for image in colour_images), None)
    arrays = []
    for number, image in enumerate(images, 1):
        if is_tensor(image):
            image = convert_tensor(image, f"image {number}")
        elif isinstance(image, Image.Image):
            with reraise_as_input_error(f"image {number}", ValueError):
                image = convert_pil_image(image, profile)
        arrays.append(image)
    return arrays


def collect_inputs(images: Any) -> Any:
    """Return the inputs as a list, which can be iterated twice. A path or array is unchanged."""
    if isinstance(images, str | os.PathLike | np.ndarray):
        return images
    if is_tensor(images):
        is_one_image = images.ndim < 3 or (images.ndim == 3 and len(images) in CHANNEL_COUNTS)
        return [images] if is_one_image else list(images)
    return list(images) if isinstance(images, Iterable) else [images]


def convert_tensor(tensor: Any, name: str) -> Array:
    """Return a (C, H, W) or (H, W) tensor as an (H, W, C) or (H, W) array, without its gradient."""
    import torch

    if not (tensor.ndim == 2 or (tensor.ndim == 3 and len(tensor) in CHANNEL_COUNTS)):
        shape = tuple(tensor.shape)
        raise InputError(f"{name} is a tensor of shape {shape}; expected (1, H, W) or (3, H, W)")
    with reraise_as_input_error(name, TypeError, NotImplementedError):
        tensor = tensor.detach().cpu()
        if tensor.dtype in (torch.float16, torch.bfloat16):
            # Undo the rounding of an 8-bit image on 0..1, so that it keeps its intensity range.
            levels = (tensor.float() * 255).round().clamp(0, 255) / 255
            tensor = levels if torch.equal(levels.to(tensor.dtype), tensor) else tensor.float()
        array: Array = tensor.numpy()
    return np.moveaxis(array, 0, 2) if array.ndim == 3 else array


def convert_like_inputs(image: Array, inputs: Sequence[Any]) -> Any:
    """Return `image` as a (C, H, W) tensor on the device of the first tensor among `inputs`.

    It is (H, W) if it is grey and those tensors are. Without tensors, it is returned unchanged.
    """
    tensors = list(filter(is_tensor, inputs))
    if not tensors:
        return image
    import torch

    if image.ndim == 3 or any(tensor.ndim == 3 for tensor in tensors):
        image = np.moveaxis(np.atleast_3d(image), 2, 0)
    result = torch.from_numpy(np.ascontiguousarray(image))
    dtypes = {tensor.dtype for tensor in tensors if tensor.is_floating_point()}
    dtype = dtypes.pop() if len(dtypes) == 1 and result.is_floating_point() else result.dtype
    return result.to(tensors[0].device, dtype)


def is_rgb(image: Image.Image) -> bool:
    """Return whether a PIL image's values, or those of its palette, are RGB."""
    return image.mode.startswith(("RGB", "P"))


def convert_pil_image(image: Image.Image, profile: bytes | None) -> Array:
    """Return a PIL image upright, as (H, W) or (H, W, 3), with its transparent pixels masked.

    Colours are converted to the ICC `profile`, or to sRGB if that is None.
    """
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # converting would clip these to 8 bits
        pixels, transparent_value = np.asarray(image), image.info.get("transparency")
        return (
            pixels if transparent_value is None else np.ma.masked_equal(pixels, transparent_value)
        )
    is_grey = image.mode in ("1", "L", "LA", "La")
    own_profile = image.info.get("icc_profile") if is_rgb(image) or image.mode == "CMYK" else None
    valid_mask = None
    if image.has_transparency_data:
        image = image.convert("LA" if is_grey else "RGBA")
        valid_mask = compute_opaque_mask(np.asarray(image.getchannel("A")))
    if not (image.mode == "CMYK" and own_profile):
        image = image.convert("L" if is_grey else "RGB")
    if not is_grey and own_profile != profile:
        image = convert_pil_profile(image, own_profile, profile)
    pixels = np.asarray(image)
    if valid_mask is None:
        return pixels
    missing = np.broadcast_to(~valid_mask if is_grey else ~valid_mask[..., None], pixels.shape)
    return np.ma.masked_array(pixels, missing)


def convert_pil_profile(
    image: Image.Image, source_profile: bytes | None, target_profile: bytes | None
) -> Image.Image:
    """Convert an RGB or CMYK image between ICC profiles, to RGB. None stands for sRGB."""
    from PIL import ImageCms

    with reraise_as_input_error("its ICC profile is invalid", ImageCms.PyCMSError):
        source, target = (
            ImageCms.getOpenProfile(io.BytesIO(profile))
            if profile
            else ImageCms.createProfile("sRGB")
            for profile in (source_profile, target_profile)
        )
        return ImageCms.profileToProfile(image, source, target, outputMode="RGB") or image
