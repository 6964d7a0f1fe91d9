"""Weights and checkpoints on disk: safetensors files, with one JSON record in the header.

Neither safetensors nor JSON can hold code. docs/data.md describes the record.
"""

import json
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from transfuse.base.errors import InputError, reraise_as_input_error
from transfuse.base.files import PathLike, write_atomically
from transfuse.core.models.dense import DenseAutoencoder
from transfuse.core.models.transfuse import TransFuse
from transfuse.learned_pyramid.model import LearnedRule
from transfuse.store import migrate

FORMAT = 5
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
NETWORKS = {"transfuse": TransFuse, "edge": DenseAutoencoder, "learned-pyramid": LearnedRule}
_BUILD_LOCK = threading.Lock()  # two threads at once could not restore the random state


def build_network(model: str, options: dict[str, Any]) -> nn.Module:
    """Return an untrained network. `options` are its constructor's keyword arguments."""
    return NETWORKS[model](**options)


def serialize_tensors(kind: str, tensors: dict[str, Tensor], record: dict[str, Any]) -> bytes:
    """Return the content of a file of `kind` "weights" or "checkpoint"."""
    header = {"transfuse": json.dumps(record | {"format": FORMAT, "kind": kind})}
    return save({name: x.detach().cpu().contiguous() for name, x in tensors.items()}, header)


def write_tensors(
    path: Path, kind: str, tensors: dict[str, Tensor], record: dict[str, Any]
) -> None:
    """Write `serialize_tensors` of the arguments to `path`, atomically."""
    content = serialize_tensors(kind, tensors, record)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_record(path: PathLike) -> dict[str, Any]:
    """Return the recipe, data and validation metrics stored in a file, without its tensors."""
    return migrate.migrate_record(_read_stored_record(path))


def _read_stored_record(path: PathLike) -> dict[str, Any]:
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    with reraise_as_input_error(f"{path} is not a safetensors file", SafetensorError, ValueError):
        with safe_open(path, "pt") as file:
            record: dict[str, Any] = json.loads((file.metadata() or {}).get("transfuse", "{}"))
    if "format" not in record:
        raise InputError(f"{path}: this file was not written by transfuse")
    if record["format"] not in range(1, FORMAT + 1):
        raise InputError(f"{path}: format {record['format']} needs a newer release of transfuse")
    return record


def read_tensors(path: PathLike, prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, named without it."""
    with safe_open(path, "pt") as file:
        names = [name for name in list(file.keys()) if name.startswith(prefix)]
        stored = {name: file.get_tensor(name).clone() for name in names}
    tensors = migrate.migrate_tensors(stored, _read_stored_record(path)).items()
    return {name.removeprefix(prefix): x for name, x in tensors if name.startswith(prefix)}


def shipped(name: str) -> Path:
    """Return the path of one of the package's trained networks, such as "edge"."""
    return WEIGHTS_DIRECTORY / f"{name}.safetensors"


def load(path: PathLike, model: str | None = None, device: str | torch.device = "cpu") -> nn.Module:
    """Return the frozen float32 network in a weights or checkpoint file, which must hold `model`.

    Networks are cached and shared between callers: copy one before changing it.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    status = Path(path).stat()
    version = status.st_mtime_ns, status.st_ino, status.st_size
    return _load_cached(Path(path), version, model, torch.device(device))


@lru_cache(maxsize=6)
@torch.inference_mode(False)  # a later caller may need gradients
def _load_cached(
    path: Path, _version: object, model: str | None, device: torch.device
) -> nn.Module:
    recipe = read_record(path)["recipe"]
    if model not in (None, recipe["model"]):
        raise InputError(f"{path} holds weights for {recipe['model']!r}, not for {model!r}")
    tensors = {name: x.float() for name, x in read_tensors(path, "network.").items()}
    if not all(x.sum().isfinite() for x in tensors.values()):
        raise InputError(f"{path}: the weights hold NaN or infinity")
    with reraise_as_input_error(path, RuntimeError, TypeError, KeyError):
        with _BUILD_LOCK, torch.random.fork_rng(devices=[]):
            network = build_network(recipe["model"], recipe["network"])
        network.load_state_dict(tensors)
    return convert_to_channels_last(network.to(device)).eval().requires_grad_(False)


def convert_to_channels_last(network: nn.Module) -> nn.Module:
    """Give the convolutions the memory layout in which CPU and GPU kernels are fastest."""
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
