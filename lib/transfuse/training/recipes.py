"""Recipes: the hyperparameters of a run, which are stored in its weights file."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from transfuse.base.errors import InputError, require_known
from transfuse.base.tasks import TASKS


@dataclass(frozen=True)
class Recipe:
    """The defaults are TransFuse's published settings (its Sections 3.2.3, 4.1 and 4.2)."""

    model: str = "transfuse"
    name: str = "paper"
    network: dict[str, Any] = field(default_factory=dict)  # keyword arguments of the network
    identity_start: bool = False  # see TransFuse.start_as_identity
    seed: int = 0
    task: str = ""  # when training on a directory of pairs, their task
    # Schedule: linear warm-up, then cosine decay to zero.
    epochs: int = 70
    steps: int = 0  # if not 0, replaces `epochs`
    batch: int = 64  # over all devices together
    optimiser: str = "adam"
    lr: float = 1e-4
    weight_decay: float = 5e-4
    warmup: float = 0.0  # fraction of the steps
    clip: float = 0.0  # largest gradient norm; 0 for no limit
    # Augmentation.
    size: int = 256  # side of a training example, in pixels
    view: str = "resize"  # "resize" the image, "crop" it, or crop, rotate and colour-"jitter" it
    # Destruction.
    regions: int = 4  # destroyed subregions per example
    region_size: int = 16  # their side, in pixels
    probabilities: tuple[float, float, float] = (0.6, 0.6, 0.6)  # Bézier, gamma, blur
    # Not in the paper: the final fraction of the steps, which trains on hard negatives (signs,
    # frames, straight high-contrast edges). See reconstruction.add_hard_negatives.
    settle: float = 0.0
    # Loss.
    loss_weights: tuple[float, float, float] = (1.0, 20.0, 20.0)  # MSE, SSIM, TV
    ssim_constants: tuple[float, float] = (0.02, 0.06)
    terms: tuple[float, float, float] = (1.0, 1.0, 1.0)  # learned-pyramid: edge, halo, reference
    real_pairs: float = 0.0  # learned-pyramid: how often examples come from real pairs

    def __post_init__(self) -> None:
        require_known("optimiser", self.optimiser, ("adam", "adamw"))
        if self.task:
            require_known("task", self.task, TASKS)
        require_known("view", self.view, ("resize", "crop", "jitter"))
        for name, value in asdict(self).items():
            numbers = value if isinstance(value, tuple) else (value,)
            if any(isinstance(n, int | float) and not 0 <= n < math.inf for n in numbers):
                raise InputError(f"{name} must be finite and not negative, got {value}")
        for name in ("batch", "lr"):
            if not getattr(self, name):
                raise InputError(f"{name} must be positive, got {getattr(self, name)}")
        if not (self.steps or self.epochs):
            raise InputError("steps or epochs must be positive, got 0 for both")
        if self.size < 16 or self.size % 16:
            raise InputError(f"size must be a multiple of 16, got {self.size}")
        if not 1 <= self.region_size <= self.size:
            raise InputError(f"region_size must lie between 1 and size, got {self.region_size}")
        if max(self.probabilities) > 1:
            raise InputError(f"probabilities must not exceed 1, got {self.probabilities}")
        for name in ("warmup", "settle", "real_pairs"):
            if getattr(self, name) > 1:
                raise InputError(f"{name} must not exceed 1, got {getattr(self, name)}")

    def count_steps(self, image_count: int) -> int:
        """Return the number of optimiser steps for a training set of `image_count` images."""
        return self.steps or math.ceil(self.epochs * image_count / self.batch)

    def get_settle_start(self, step_count: int) -> int:
        """Return the index of the first step with hard negatives."""
        return round(step_count * (1 - self.settle))

    def get_learning_rate(self, step: int, step_count: int) -> float:
        """Return the learning rate at the zero-based index `step`."""
        if (start := self.get_settle_start(step_count)) <= step:  # a second, lower cosine
            return self.lr / 4 * (1 + math.cos(math.pi * (step - start) / (step_count - start))) / 2
        warmup_factor = min(1.0, (step + 1) / max(1.0, self.warmup * step_count))
        return self.lr * warmup_factor * (1 + math.cos(math.pi * step / step_count)) / 2

    def record(self) -> dict[str, Any]:
        """Return the fields as JSON values, as a weights file stores them."""
        return dict(json.loads(json.dumps(asdict(self))))

    @classmethod
    def from_record(cls, fields: dict[str, Any]) -> "Recipe":
        """Build a recipe from stored fields. Missing fields take their defaults."""
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in fields.items()}
        return cls(**values)


# On a CPU, many steps on small crops train far better than a few steps on whole images.
_TRANSFUSE = Recipe(
    name="cpu", identity_start=True, steps=30_000, batch=8, optimiser="adamw", lr=6e-4,
    weight_decay=0.0, warmup=0.02, clip=0.5, size=80, view="crop", regions=1,
    loss_weights=(20.0, 20.0, 20.0), settle=0.182,
)  # fmt: skip
_EDGE = Recipe(
    model="edge", epochs=50, batch=32, optimiser="adamw", weight_decay=0.01, warmup=0.05, size=64,
    view="jitter", regions=0, loss_weights=(1.0, 20.0, 1.0), ssim_constants=(1e-4, 9e-4),
)  # fmt: skip
_PYRAMID = Recipe(
    model="learned-pyramid", name="cpu", steps=12_000, batch=1, optimiser="adamw", lr=4e-3,
    weight_decay=0.01, warmup=0.02, clip=1.0, size=256, view="crop", regions=0, real_pairs=0.8,
)  # fmt: skip
RECIPES = {
    "transfuse": {
        "paper": Recipe(),
        "cpu": _TRANSFUSE,
        "quick": replace(_TRANSFUSE, name="quick", steps=200, size=48, settle=0.0, warmup=0.1),
        "finetune": replace(_TRANSFUSE, name="finetune", steps=1_000, lr=5e-5, settle=0.0),
    },
    "edge": {
        "paper": _EDGE,
        "cpu": replace(_EDGE, name="cpu", steps=4_000, batch=8, lr=2e-3),
        "quick": replace(_EDGE, name="quick", steps=200, batch=8, lr=2e-3),
        "finetune": replace(_EDGE, name="finetune", steps=1_000, batch=8),
    },
    "learned-pyramid": {
        "cpu": _PYRAMID,
        "quick": replace(_PYRAMID, name="quick", steps=100, size=128, real_pairs=0.0),
        "finetune": replace(_PYRAMID, name="finetune", steps=500, batch=2, lr=5e-4, real_pairs=0.0),
    },
}


def get_recipe(model: str = "transfuse", recipe: str = "quick", /, **changes: Any) -> Recipe:
    """Return the named recipe of `model`, with `changes` to its fields. Values may be JSON text."""
    require_known("model", model, RECIPES)
    require_known(f"{model} recipe", recipe, RECIPES[model])
    base = RECIPES[model][recipe]
    for name, value in changes.items():
        require_known("recipe field", name, [n for n in asdict(base) if n not in ("model", "name")])
        changes[name] = _convert_field(getattr(base, name), value, name)
    if "epochs" in changes:
        changes.setdefault("steps", 0)
    return replace(base, **changes)


def _convert_field(example: Any, value: Any, name: str) -> Any:
    """Convert `value` to the type of `example`. `name` is the field, for the error message."""
    if isinstance(value, str) and not isinstance(example, str):
        try:
            value = json.loads(value.lower() if isinstance(example, bool) else value)
        except ValueError:
            pass  # not JSON: rejected below
    if isinstance(example, tuple) and isinstance(value, list | tuple):
        if len(value) == len(example):
            return tuple(_convert_field(e, v, name) for e, v in zip(example, value, strict=True))
    elif type(value) is type(example) or (type(example), type(value)) == (float, int):
        return type(example)(value)
    raise InputError(f"{name} must look like {json.dumps(example)}, got {value!r}")
