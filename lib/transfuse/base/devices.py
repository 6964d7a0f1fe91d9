"""Selecting the compute device and the floating-point precision."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from transfuse.base.errors import InputError, reraise_as_input_error


def select_device(name: str | torch.device = "auto") -> torch.device:
    """Return the named device. "auto" is a CUDA GPU if one works, and otherwise the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() and not get_cuda_error("cuda") else "cpu"
    with reraise_as_input_error(f"device {name!r}", RuntimeError):
        device = torch.device(name)
        if device.type != "cpu":
            count = torch.get_device_module(device).device_count()
            if (device.index or 0) >= count:
                raise InputError(f"device {name!r}: PyTorch sees {count} {device.type} devices")
    return device


def select_training_device(name: str = "auto") -> torch.device:
    """Like `select_device`, but raise InputError if an NVIDIA GPU is present and unusable.

    A silent fallback to the CPU would turn hours of training into days.
    """
    if name == "auto" and (torch.cuda.is_available() or query_nvidia_gpu()):
        name = "cuda"
    if name == "cuda" and "LOCAL_RANK" in os.environ:  # torchrun starts one process per GPU
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    if name.startswith("cuda") and (cuda_error := get_cuda_error(name)):
        if torch.cuda.is_available():
            select_device(name)  # an index out of range gets its own message
        raise InputError(
            f"PyTorch {torch.__version__} cannot use {query_nvidia_gpu() or name}: {cuda_error}. "
            "Install a build that suits the GPU and its driver: pip install --force-reinstall "
            f"torch=={torch.__version__.partition('+')[0]} "
            "--index-url https://download.pytorch.org/whl/cu126 (for drivers from 525 and GPUs up "
            "to the H100; cu130 for newer GPUs). Or choose the device cpu"
        )
    return select_device(name)


def get_cuda_error(name: str) -> str:
    """Return the error of a trial computation on the GPU `name`, or "" if it succeeds.

    `torch.cuda.is_available()` is also true for a GPU that is too old for the PyTorch build.
    """
    try:
        torch.ones(1, device=name).item()
    except (AssertionError, RuntimeError) as error:
        return str(error).splitlines()[0].partition(". ")[0]
    return ""


def query_nvidia_gpu() -> str:
    """Return the name and driver version of nvidia-smi's first GPU, or "" if none is visible."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True)
    return "" if result.returncode else result.stdout.partition("\n")[0].replace(", ", ", driver ")


def describe_device(device: torch.device, count: int = 1) -> str:
    """Return a description of `count` such devices, for example "4 x NVIDIA H100, bfloat16"."""
    name = f"CPU, {torch.get_num_threads()} thread(s)" if device.type == "cpu" else device.type
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    return f"{count} x {name}, {'bfloat16' if has_bfloat16(device) else 'float32'}"


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device has native bfloat16. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(features.get(f) for f in ("avx512_bf16", "amx_bf16"))


def enable_mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return an autocast context that uses bfloat16 if `enabled` and the device has it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and has_bfloat16(device))


@contextmanager
def enable_cudnn_benchmark(enabled: bool = True) -> Iterator[None]:
    """Let cuDNN time its algorithms for each new shape, and restore the caller's setting after."""
    previous = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = previous or enabled
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous


@contextmanager
def set_inference_precision(device: torch.device, use_bfloat16: bool) -> Iterator[None]:
    """Compute in bfloat16 or in full float32 (no TF32), overriding the caller's autocast state."""
    with enable_mixed_precision(device, use_bfloat16):
        with WithoutTF32() if device.type == "cuda" and not use_bfloat16 else nullcontext():
            yield


class WithoutTF32(TorchFunctionMode):
    """Disable TF32 for the convolutions of the current thread. PyTorch's flag is process-wide.

    TF32 rounds a convolution's float32 inputs to 11 significant bits, too few for 16-bit images.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self.conv2d if func is torch.conv2d else func)(*args, **kwargs or {})

    @staticmethod
    def conv2d(
        input: Tensor, weight: Tensor, bias: Tensor | None = None,
        stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1,
    ) -> Tensor:  # fmt: skip
        stride, padding, dilation = map(nn.modules.utils._pair, (stride, padding, dilation))
        return torch._convolution(
            input, weight, bias, stride, padding, dilation, False, (0, 0), groups,
            benchmark=False, deterministic=False, cudnn_enabled=True, allow_tf32=False,
        )  # fmt: skip
