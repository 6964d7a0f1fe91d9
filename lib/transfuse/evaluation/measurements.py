"""The task metrics that each task gets, as one table of functions.

To add a task metric, give it a row in `MEASUREMENTS`, name it in `DIRECT` or `PLANTED`, and add
its column to `tables.PURPOSE`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from numpy import ndarray as Array

from transfuse.metrics import artifacts, planted, purpose

Observation = tuple[str, float]  # the measure's name, and one value


@dataclass(frozen=True)
class Trial:
    """One method on one scene. Only the `PLANTED` measurements need more than the images."""

    task: str
    frames: list[Array]
    fused: Array
    fuse: planted.Fuse | None = None
    roles: Sequence[str] = "ab"
    seed: int = 0

    def fuse_again(self, frames: list[Array]) -> Array:
        """Fuse perturbed `frames` by the same method."""
        assert self.fuse is not None
        return self.fuse(frames)


# A measurement returns one value per scene, or one per spot or hot object. Values of spots are
# keyed by the suffix of their source, since each source is pooled separately.
Measurement = Callable[[Trial], dict[str, list[float]] | list[float] | float]


def measure_spots(trial: Trial, radii: tuple[int, int]) -> dict[str, list[float]]:
    """Return the gains of spots with these `radii`, by kind of source: "_b" is visible or MR."""
    gains = planted.measure_spot_gains(
        trial.fuse_again, trial.frames, radii, trial.seed, trial.fused
    )
    suffixes = ("_b" if role in ("visible", "mri", "b") else "_a" for role in trial.roles)
    return dict(zip(suffixes, gains, strict=True))


def measure_flicker(trial: Trial) -> float:
    """Return the false edges, per 10,000 pixels, when every other frame is 5% brighter."""
    frames = planted.add_flicker(trial.frames)
    return purpose.false_edges(frames, trial.fuse_again(frames))


MEASUREMENTS: dict[str, Measurement] = {
    "heat_lost": lambda t: [100.0 * lost for lost in purpose.heat_lost(t.frames[0], t.fused)],
    "dimming": lambda t: artifacts.compute_dimming(t.frames[0], t.frames[1], t.fused),
    "halo": lambda t: artifacts.compute_halo(t.frames, t.fused),
    "noise": lambda t: artifacts.compute_noise(t.frames, t.fused),
    "burnt": lambda t: purpose.burnt(t.frames, t.fused),
    "colour_lost": lambda t: purpose.colour_lost(t.frames, t.fused),
    "detail_lost": lambda t: purpose.detail_lost(t.frames, t.fused),
    "false_edges": lambda t: purpose.false_edges(t.frames, t.fused),
    "spot_gain": lambda t: measure_spots(t, planted.SPOT_RADII[t.task]),
    "small_spot_gain": lambda t: measure_spots(t, planted.SMALL_SPOT_RADII),
    "ghost_db": lambda t: planted.ghost_db(t.fuse_again, t.frames, t.seed),
    "in_flicker": measure_flicker,
}
# The same two metrics on the exposure split `artifacts`, whose values are pooled separately.
MEASUREMENTS |= {f"artifacts_{name}": MEASUREMENTS[name] for name in ("halo", "noise")}
DIRECT = {  # these need only the sources and the result
    "infrared": ("heat_lost", "halo", "dimming"),
    "medical": (),
    "exposure": ("burnt", "colour_lost", "detail_lost", "false_edges", "halo", "noise"),
    "focus": ("detail_lost", "false_edges"),
}
PLANTED = {  # these perturb the sources and fuse again
    "infrared": ("spot_gain",),
    "medical": ("spot_gain", "small_spot_gain"),
    "exposure": ("ghost_db",),
    "focus": ("in_flicker",),
}


def run_measurements(trial: Trial, names: Iterable[str]) -> Iterator[Observation]:
    """Yield the observations of each named measurement.

    One that finds nothing to measure yields a NaN, which records that it has been run.
    """
    for name in names:
        try:
            values = MEASUREMENTS[name](trial)
        except planted.FramesTooSmallError:
            values = []
        if not isinstance(values, dict):
            values = {"": values if isinstance(values, list) else [values]}
        observations = [(name + suffix, x) for suffix, group in values.items() for x in group]
        yield from observations or [(name, math.nan)]


def get_measurement_name(measure: str) -> str:
    """Return the key in `MEASUREMENTS` that yields observations named `measure`."""
    return measure.removesuffix("_a").removesuffix("_b")
