"""The network methods as PyTorch modules: batched tensors in and out, on the module's device."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from transfuse.base.errors import InputError
from transfuse.base.files import PathLike
from transfuse.core.colour import compute_luma, restore_colour
from transfuse.core.fusion import fuse_features, fuse_focus_stack
from transfuse.core.rules import RULES
from transfuse.learned_pyramid.fusion import fuse_images
from transfuse.methods import validate_method
from transfuse.methods.autoencoder import get_default_rule
from transfuse.methods.networks import load_network


def _fuse_with_autoencoder(network: Any, images: Sequence[Tensor], task: str) -> Tensor:
    luma = fuse_features(network, map(compute_luma, images), RULES[get_default_rule(task)])
    return restore_colour(luma, images)


def _fuse_with_decision_map(network: Any, images: Sequence[Tensor], task: str) -> Tensor:
    return fuse_focus_stack(images, network)


TENSOR_METHODS: dict[str, Callable[[Any, Sequence[Tensor], str], Tensor]] = {
    "learned-pyramid": fuse_images,
    "transfuse": _fuse_with_autoencoder,
    "densefuse": _fuse_with_autoencoder,
    "edge": _fuse_with_decision_map,
}


class FusionModel(nn.Module):
    """A fusion method with its network. `create_model` builds one."""

    def __init__(self, method: str, task: str, network: nn.Module) -> None:
        super().__init__()
        self.method, self.task, self.network = method, task, network

    def forward(self, *images: Tensor) -> Tensor:
        """Fuse two or more registered images, each (B, 1 or 3, H, W), floating point on 0..1.

        For infrared, the thermal image comes first. The result is (B, 1 or 3, H, W) on 0..1, with
        three channels if any image has three.
        """
        validate_images(images)
        return TENSOR_METHODS[self.method](self.network, images, self.task)

    def extra_repr(self) -> str:
        return f"method={self.method!r}, task={self.task!r}"


def validate_images(images: Sequence[Tensor]) -> None:
    """Raise InputError unless `images` are two or more float (B, 1 or 3, H, W) tensors.

    Values are not checked, because reading them would make the host wait for the device.
    """
    if len(images) < 2:
        raise InputError(
            f"the model takes two or more images as separate arguments, got {len(images)}"
        )
    for index, image in enumerate(images):
        if not isinstance(image, Tensor):
            raise InputError(f"image {index} must be a tensor, got {type(image).__name__}")
        shape, first_shape = tuple(image.shape), tuple(images[0].shape)
        if image.ndim != 4 or shape[1] not in (1, 3):
            raise InputError(f"image {index} must have shape (B, 1 or 3, H, W), got {shape}")
        if not image.is_floating_point():
            raise InputError(f"image {index} must be floating point on 0..1, got {image.dtype}")
        if shape[0] != first_shape[0] or shape[2:] != first_shape[2:]:
            raise InputError(
                f"images must have equal B, H and W: image 0 is {first_shape}, "
                f"and image {index} is {shape}"
            )


def create_model(method: str, task: str, weights: PathLike | None = None) -> FusionModel:
    """Return `method` for `task` as a `torch.nn.Module`, on the CPU and in evaluation mode.

    `method` is learned-pyramid, transfuse, densefuse or edge. `weights` names a trained file, and
    defaults to the shipped one. The module owns a trainable copy of the network. See
    `FusionModel.forward` for shapes, and docs/pytorch.md for examples.
    """
    method = validate_method(task, method)
    if method not in TENSOR_METHODS:
        raise InputError(
            f"method {method!r} has no PyTorch module: choose from {', '.join(TENSOR_METHODS)}"
        )
    with torch.inference_mode(False):  # parameters created in inference mode cannot be trained
        network = deepcopy(load_network(method, weights, "cpu")).requires_grad_()
    return FusionModel(method, task, network).eval()
