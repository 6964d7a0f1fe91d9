"""The fusion methods. Each is a function from a Stack to a Fused, with keyword options.

To add one, write the function and give it a row in METHODS.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from inspect import signature
from numbers import Real
from typing import TYPE_CHECKING, Any

from transfuse.base.errors import InputError, require_known
from transfuse.base.tasks import TASKS

if TYPE_CHECKING:
    from numpy import ndarray

    from transfuse.image.legend import Legend


@dataclass
class Fused:
    """A method's output. With `weight_map` alone, the frames' pixels are blended directly."""

    luma: "ndarray | None" = None  # (H, W) on 0..1; colour is added afterwards
    weight_map: "Callable[[int], ndarray] | None" = None  # frame index -> (H, W), non-negative
    colour: "ndarray | None" = None  # (H, W, 3) on 0..1, from a method that fuses colour itself
    stages: "dict[str, ndarray]" = field(default_factory=dict)  # intermediate (H, W) maps
    pixels: "ndarray | None" = None  # the finished image, in the dtype and units of the result
    legend: "Legend | None" = None  # what the colours mean, if the method chose them


@dataclass(frozen=True)
class Method:
    """An entry of METHODS."""

    function: str  # module and name within this package, imported on first use
    weights: str = ""  # the shipped network that it uses
    tasks: tuple[str, ...] = tuple(TASKS)


METHODS = {
    "learned-pyramid": Method("learned_pyramid.fuse_learned_pyramid", "learned-pyramid"),
    "transfuse": Method("autoencoder.fuse_transfuse", "transfuse"),
    "edge": Method("multi_focus.fuse_edge", "edge", tasks=("focus",)),
    "sesf": Method("multi_focus.fuse_sesf", "sesf", tasks=("focus",)),
    "densefuse": Method("autoencoder.fuse_densefuse", "densefuse"),
    "overlay": Method("overlay.fuse_overlay", tasks=("infrared", "medical")),
    "mean": Method("baselines.fuse_mean"),
    "max": Method("baselines.fuse_max"),
    "l1": Method("baselines.fuse_l1"),
    "laplacian": Method("baselines.fuse_laplacian"),
    "dwt": Method("baselines.fuse_dwt"),
    "gff": Method("baselines.fuse_gff"),
    "mgff": Method("baselines.fuse_mgff"),
    "mertens": Method("mertens.fuse_mertens"),
}


def validate_method(task: str, name: str | None) -> str:
    """Return `name`, or the task's default for None. Raise InputError if it does not fit `task`."""
    require_known("task", task, TASKS)
    name = TASKS[task].method if name is None else name
    require_known("method", name, METHODS)
    if task not in METHODS[name].tasks:
        raise InputError(f"method {name!r} is for {', '.join(METHODS[name].tasks)}, not for {task}")
    return name


def resolve_method(task: str, name: str | None, options: dict[str, Any]) -> str:
    """As `validate_method`, but with a `weights` option None means the method of that file."""
    if name is None and options.get("weights"):
        from transfuse import store

        recipe = store.read_record(options["weights"])["recipe"]
        name = recipe["model"]
        if name == "edge":  # three methods share that network, and differ in its attention
            name = {"none": "densefuse", "se": "sesf"}.get(recipe["network"].get("attention"), name)
    return validate_method(task, name)


def load_method(name: str, options: dict[str, Any]) -> Callable[..., Fused]:
    """Import and return a method's function. Raise InputError for an option that it lacks."""
    module, attribute = METHODS[name].function.split(".")
    function: Callable[..., Fused] = getattr(import_module(f"{__name__}.{module}"), attribute)
    parameter_names = list(signature(function).parameters)[1:]
    for option in options:
        if option not in parameter_names:
            names = ", ".join(parameter_names)
            hint = f"its options are {names}" if names else "it has none"
            raise InputError(f"method {name!r} has no option {option!r}: {hint}")
    return function


def require_between(option: str, value: object, minimum: float, maximum: float) -> None:
    """Raise InputError unless the `value` of `option` is a number in the closed range."""
    if not (isinstance(value, Real) and minimum <= float(value) <= maximum):
        raise InputError(f"{option} must be a number from {minimum} to {maximum}, got {value!r}")
