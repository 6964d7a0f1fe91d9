"""The roofline model's inputs: the work in a training step, and a machine's peak rates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from transfuse.base.devices import has_bfloat16
from transfuse.datasets.image_directory import ImageDirectory
from transfuse.training.batches import Batches, get_objective
from transfuse.training.recipes import get_recipe
from transfuse.training.trainer import Trainer

# Per second, from NVIDIA's specification of the SXM card, in dense bfloat16.
H100_PEAK_RATES = {"flops": 989e12, "bytes": 3.35e12}


def create_matrix_product(device: torch.device) -> tuple[Callable[[], float], float]:
    """Return a function that multiplies large matrices in training precision, and its FLOPs."""
    side = 8192 if device.type == "cuda" else 2048
    dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
    x = torch.randn(side, side, device=device).to(dtype)
    return lambda: float((x @ x)[0, 0]), 2.0 * side**3


class MemoryTrafficCounter(TorchDispatchMode):
    """Counts the bytes that tensor operations read and write, assuming no cache."""

    byte_count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if not func.is_view and func is not torch.ops.aten._unsafe_view.default:
            self.byte_count += sum(
                t.nbytes for t in tree_leaves((args, result)) if torch.is_tensor(t)
            )
        return result


def count_work_per_image() -> dict[str, float]:
    """Count `flops` and `bytes` per image in a bfloat16 step of TransFuse's `paper` recipe.

    Steps with batch sizes 1 and 2 separate the cost per image from the fixed cost per step, which
    is then divided among the recipe's 64 images.
    """
    counts = []
    for batch_size in (1, 2):
        recipe = get_recipe("transfuse", "paper", batch=batch_size)
        trainer = Trainer(recipe, torch.device("cpu"))
        objective = get_objective(recipe)
        batch = objective.prepare_batch(Batches(ImageDirectory.bundled(), recipe)[0], recipe)
        with FlopCounterMode(display=False) as flops, MemoryTrafficCounter() as traffic:
            with torch.autocast("cpu", torch.bfloat16):
                loss = objective.compute_loss(trainer.network, batch, recipe)
            loss.backward()
        counts.append(np.array([flops.get_total_flops(), traffic.byte_count]))
    per_image, per_step = counts[1] - counts[0], 2 * counts[0] - counts[1]
    return dict(zip(H100_PEAK_RATES, (per_image + per_step / 64).tolist(), strict=True))
