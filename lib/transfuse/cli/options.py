"""What the commands share: their options, and how they print messages."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from transfuse import methods
from transfuse.base.tasks import TASKS

if TYPE_CHECKING:
    from transfuse.io.writers.output import SaveOptions
    from transfuse.pipeline.options import FusionOptions

PATH = click.Path(path_type=Path, readable=False)
photos_option = click.option("--photos", type=PATH, help="Directory of training images.")
changes_option = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Change the recipe.",
    callback=lambda _context, _option, texts: dict(text.partition("=")[::2] for text in texts),
)


def print_error(message: object) -> None:
    """Print one line on stderr, escaping control characters such as those in a file name."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(message))
    click.echo(f"transfuse: {text}", err=True)


def parse_value_ranges(text: str) -> list[tuple[float, ...] | None]:
    """Parse "10:40,auto" as [(10.0, 40.0), None]. Raise ValueError if it is malformed."""
    entries = [entry.strip() for entry in text.split(",")]
    if not all(entry == "auto" or entry.count(":") == 1 for entry in entries):
        raise ValueError(f"expected LOW:HIGH or auto for each source, as in 10:40,auto; got {text}")
    return [None if entry == "auto" else tuple(map(float, entry.split(":"))) for entry in entries]


def add_fusion_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `fuse` and `batch`."""
    options = [
        click.option("--task", required=True, help=f"One of: {', '.join(TASKS)}."),
        click.option("--method", help=f"Default: the task's best. {', '.join(methods.METHODS)}."),
        click.option(
            "--align/--no-align",
            default=None,
            help="Default: on for exposure and focus. Across sensors, finds where one image lies "
            "in the other.",
        ),
        click.option(
            "--resize",
            is_flag=True,
            help="Scale infrared or medical images of one view and shape to the largest.",
        ),
        click.option(
            "--deghost/--no-deghost",
            default=None,
            help="Take each moving object in a bracket or a focus stack from one frame. "
            "Default: on for an aligned bracket, and for a focus stack with parallax.",
        ),
        click.option(
            "--flow/--no-flow",
            default=None,
            help="Correct parallax in a focus stack by dense optical flow. Default: if a trial "
            "shows that it helps.",
        ),
        click.option("--crop", is_flag=True, help="Crop to the area that all frames cover."),
        click.option(
            "--reference",
            help="The frame that the others are aligned to, and that moving objects are taken "
            "from: its name, or its number from 1.",
        ),
        click.option(
            "--points",
            type=PATH,
            help="Text file of control points in two sensors' images: x1 y1 x2 y2 on each line.",
        ),
        click.option(
            "--value-ranges",
            type=parse_value_ranges,
            metavar="LOW:HIGH,...",
            help="The values shown as black and white, for each source and in its own units, as "
            "in 10:40,auto. One range serves a whole exposure or focus stack.",
        ),
        click.option(
            "--metadata/--no-metadata",
            default=True,
            help="Copy the camera's model, time, exposure and copyright tags (on).",
        ),
        click.option("--keep-location", is_flag=True, help="Copy the GPS position too."),
        click.option("--overwrite", is_flag=True, help="Replace existing outputs (never inputs)."),
        click.option("--heat", type=float, help="infrared: how strongly heat shows, 0 to 2 (1)."),
        click.option("--brightness", type=float, help="exposure: darker or lighter, -1 to 1 (0)."),
        click.option("--opacity", type=float, help="overlay: of the colours, 0 to 1 (0.5)."),
        click.option("--palette", help="overlay: inferno (the default), hot, turbo or viridis."),
        click.option("--weights", type=PATH, help="Your own trained weights for the method."),
        click.option("--device", help="For methods with a network: cpu, cuda, cuda:1, ..."),
        click.option("--rule", help="transfuse, densefuse: mean or l1. edge: edge or sf."),
        click.option(
            "--stretch", is_flag=True, default=None, help="transfuse: use the full range."
        ),
        click.option("--float32", is_flag=True, default=None, help="transfuse: never bfloat16."),
        click.option("--radius", type=int, help="edge: radius of the focus window (5)."),
        click.option("--area", type=float, help="edge: smallest region, as a fraction (0.01)."),
        click.option("--step", type=int, help="edge: measure every n-th pixel (2 above 2 MP)."),
        click.option("--refine/--no-refine", default=None, help="edge: our refinement (on)."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def split_options(
    task: str, overwrite: bool, metadata: bool, keep_location: bool, **options: Any
) -> "tuple[FusionOptions, SaveOptions]":
    """Validate the values of `add_fusion_options`. Unset ones take the library's defaults."""
    options = {name: value for name, value in options.items() if value is not None}
    # Before the imports below, so that a misspelt task or method is reported at once.
    method = methods.resolve_method(task, options.pop("method", None), options)
    from transfuse.io.writers.output import SaveOptions
    from transfuse.pipeline.options import validate_options

    return validate_options(task, method, **options), SaveOptions(
        overwrite, metadata, keep_location
    )
