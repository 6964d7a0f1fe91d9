"""The options of one fusion, validated once for images, channels and volumes alike."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from transfuse import methods
from transfuse.base.errors import InputError
from transfuse.base.tasks import TASKS
from transfuse.image.source import ValueRange

MAX_BOUND = 1e38  # of a value range; float32 cannot hold more


@dataclass(frozen=True)
class FusionOptions:
    """The arguments of `transfuse.fuse`, which documents them. `validate_options` builds one."""

    task: str
    method: str
    method_options: dict[str, Any] = field(default_factory=dict)
    align: bool | None = None
    resize: bool = False
    deghost: bool | None = None
    flow: bool | None = None
    crop: bool = False
    reference: int | str | Path | None = None
    points: Any = None
    value_ranges: tuple[ValueRange | None, ...] | None = None
    progress: bool = True

    @property
    def single_modality(self) -> bool:
        """Whether the frames come from one camera."""
        return TASKS[self.task].single_modality

    @property
    def should_align(self) -> bool:
        """`align`, or its default for the task."""
        default = self.single_modality or self.points is not None
        return default if self.align is None else self.align

    @property
    def should_deghost(self) -> bool:
        """`deghost`, or its default for the task."""
        default = self.should_align and self.single_modality
        return default if self.deghost is None else self.deghost


def validate_options(task: str, method: str | None = None, **keywords: Any) -> FusionOptions:
    """Check the keywords of `transfuse.fuse` against the task and each other. Reads no image.

    Keywords that are not fields of FusionOptions belong to the method. `methods.load_method`
    checks those, because that may import PyTorch.
    """
    names = {item.name for item in fields(FusionOptions)} - {"method_options"}
    shared = {name: keywords.pop(name) for name in names & keywords.keys()}
    shared["value_ranges"] = validate_value_ranges(shared.get("value_ranges"))
    method = methods.resolve_method(task, method, keywords)
    options = FusionOptions(task, method, keywords, **shared)

    for name in ("align", "resize", "deghost", "flow", "crop"):
        if (value := getattr(options, name)) not in (None, True, False):
            raise InputError(f"{name} must be True or False, got {value!r}")
    reference = options.reference
    if isinstance(reference, bool) or not isinstance(
        reference, Integral | str | os.PathLike | None
    ):
        raise InputError(f"reference must be a frame's index or file name, got {reference!r}")
    if options.single_modality and options.resize:
        raise InputError(f"resize is for infrared and medical images, not for {task} frames")
    if options.single_modality and options.points is not None:
        raise InputError(f"points are for infrared and medical images, not for {task} frames")
    if options.deghost and not options.single_modality:
        raise InputError(f"deghost is for exposure and focus frames, not for {task} images")
    if options.flow and task != "focus":
        raise InputError(f"flow is for focus stacks, not for {task} frames")
    if not options.should_align and (options.flow or options.points is not None):
        name = "flow" if options.flow else "points"
        raise InputError(f"{name} needs alignment, which --no-align (align=False) turned off")
    return options


def validate_volume_options(options: FusionOptions) -> None:
    """Refuse the options that have no meaning for volumes."""
    if options.align or options.points is not None:
        raise InputError("volumes are positioned by their headers, and cannot be aligned")
    for name in ("deghost", "flow", "crop"):
        if getattr(options, name):
            raise InputError(f"{name} is for images, not for volumes")
    if options.method_options.get("stretch"):
        raise InputError("stretch would give every slice of a volume its own intensity range")


def validate_value_ranges(value_ranges: Any) -> tuple[ValueRange | None, ...] | None:
    """Return `value_ranges` as a tuple of (low, high) floats and Nones, or None if it is None."""
    if value_ranges is None:
        return None
    expected = "value_ranges must list a (low, high) pair or None for each source"
    try:
        pairs = [None if pair is None else tuple(pair) for pair in value_ranges]
    except TypeError:
        raise InputError(f"{expected}, got {value_ranges!r}") from None
    for pair in filter(lambda pair: pair is not None, pairs):
        if not (pair and len(pair) == 2 and all(isinstance(bound, Real) for bound in pair)):
            raise InputError(f"{expected}, got {value_ranges!r}")
        if not -MAX_BOUND < float(pair[0]) < float(pair[1]) < MAX_BOUND:
            raise InputError(f"value_ranges: low must be below high, and both finite, got {pair}")
    return tuple(pair and (float(pair[0]), float(pair[1])) or None for pair in pairs)


def select_fixed_ranges(
    options: FusionOptions, windows: Sequence[ValueRange | None]
) -> dict[int, ValueRange]:
    """Return, by source index, the intensity ranges that are not estimated from the data.

    `windows` holds each source's own display range, if its file has one. An overlay uses it
    where `options.value_ranges` gives none.
    """
    count = len(windows)
    requested = (None,) * count if options.value_ranges is None else options.value_ranges
    if len(requested) == 1 and options.single_modality:
        requested *= count
    if len(requested) != count:
        raise InputError(
            f"value_ranges needs one entry for each of the {count} sources, got {len(requested)}; "
            "None (auto, in the command) keeps a source's default"
        )
    defaults = windows if options.method == "overlay" else (None,) * count
    selected = (given or default for given, default in zip(requested, defaults, strict=True))
    return {index: bounds for index, bounds in enumerate(selected) if bounds}


def find_reference_index(
    reference: int | str | Path | None, aliases: Sequence[Iterable[str | Path | None]]
) -> int | None:
    """Return the index of the frame or volume that `reference` names, or None if it is None.

    `aliases` lists each candidate's names and paths. An integer counts from 0, as Python does.
    A number in a string counts from 1, as the command does.
    """
    count = len(aliases)
    if reference is None:
        return None
    if isinstance(reference, Integral):
        if not -count <= int(reference) < count:
            raise InputError(f"reference must be an index from 0 to {count - 1}, got {reference}")
        return int(reference) % count
    text = str(reference)

    def matches(alias: str | Path | None) -> bool:
        if isinstance(alias, Path):
            return text == alias.name or os.path.realpath(text) == os.path.realpath(alias)
        return text == alias

    indices = [index for index, names in enumerate(aliases) if any(map(matches, names))]
    if not indices and text.isdecimal() and 1 <= int(text) <= count:
        return int(text) - 1
    if len(indices) != 1:
        problem = "names several frames" if indices else "is not among the frames"
        raise InputError(f"reference {text!r} {problem}: give a file's name, or 1 to {count}")
    return indices[0]
