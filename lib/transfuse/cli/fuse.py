"""`transfuse fuse`: one scene."""

from pathlib import Path
from typing import Any

import click

from transfuse.cli.failures import exit_on_sigterm
from transfuse.cli.options import PATH, add_fusion_options, print_error, split_options


@click.command()
@click.argument("images", nargs=-1, required=True, type=PATH)
@click.option(
    "-o", "--output", required=True, type=PATH, help="PNG, TIFF, JPEG, WebP, BMP, EXR or NIfTI."
)
@click.option("--save-decision", type=PATH, help="Map of the frame chosen: the depth of a stack.")
@click.option("--save-weights", type=PATH, help="TIFF with each frame's weight map as a page.")
@click.option("--save-legend", type=PATH, help="overlay: an image of its colour scale.")
@click.option(
    "--save-aligned",
    type=PATH,
    metavar="DIRECTORY",
    help="The registered frames, as TIFF files with alpha. Erase parts of them, and fuse the "
    "directory with --no-align, to retouch the result.",
)
@add_fusion_options
def fuse(
    images: tuple[Path, ...],
    output: Path,
    save_decision: Path | None,
    save_weights: Path | None,
    save_legend: Path | None,
    save_aligned: Path | None,
    **keywords: Any,
) -> None:
    """Fuse two or more IMAGES. A directory or a multi-page TIFF is a stack, a directory of DICOM
    slices is a volume, and a FLIR camera's JPEG holds both its images."""
    options, save_options = split_options(**keywords)
    from transfuse.pipeline.jobs import OutputPaths, fuse_files

    outputs = OutputPaths(output, save_decision, save_weights, save_legend, save_aligned)
    with exit_on_sigterm():
        for message in fuse_files(list(images), outputs, options, save_options):
            print_error(message)
