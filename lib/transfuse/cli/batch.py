"""`transfuse batch`: many scenes."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from transfuse import methods
from transfuse.base.errors import InputError, require_known, reraise_as_input_error
from transfuse.cli.failures import exit_on_sigterm
from transfuse.cli.options import PATH, add_fusion_options, print_error, split_options


@click.command()
@click.argument("directories", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="Directory for the results.")
@click.option("--format", "suffix", default="png", show_default=True, help="Of the results.")
@click.option(
    "--count",
    type=click.IntRange(2),
    help="Frames per scene in one directory of shots. Default: split by capture time and exposure.",
)
@add_fusion_options
def batch(
    directories: tuple[Path, ...], output: Path, suffix: str, count: int | None, **keywords: Any
) -> None:
    """Fuse many scenes: the files of each name across DIRECTORIES, or one directory's
    subdirectories, or the brackets or focus stacks among its consecutive shots. A scene is skipped
    if its result is up to date."""
    options, save_options = split_options(**keywords)
    from transfuse.cli import scenes as scene_lists
    from transfuse.io.discovery import NIFTI_SUFFIXES
    from transfuse.io.signature import has_output_signature
    from transfuse.io.writers.output import OUTPUT_SUFFIXES, identify_files, validate_not_an_input
    from transfuse.pipeline.jobs import OutputPaths, compute_job_signature, fuse_files

    suffix = "." + suffix.lower().lstrip(".")
    require_known("format", suffix, OUTPUT_SUFFIXES + NIFTI_SUFFIXES)
    if count and len(directories) > 1:
        raise InputError("--count splits one directory; several are paired by their files' names")
    scene_lists.validate_output_directory(output, list(directories))
    methods.load_method(options.method, options.method_options)  # fails once, not for each scene
    scenes, problems = scene_lists.find_scenes(list(directories), output, options.task, count)
    input_ids = identify_files(scene_lists.list_scene_files(scenes))
    with reraise_as_input_error(f"{output}: cannot be written"):
        output.mkdir(parents=True, exist_ok=True)

    def fuse_scene(name: str, inputs: list[Path]) -> bool:
        """Return False if the scene was skipped."""
        path = output / f"{name}{suffix}"
        validate_not_an_input(path, input_ids)  # it may be a link to another scene's frame
        signature = compute_job_signature(inputs, options, save_options)
        if path.is_file() and not save_options.overwrite:
            if has_output_signature(path, signature):
                return False
            raise InputError(
                f"{path}: exists, but was not made from these sources with these options; "
                "delete it, or give --overwrite"
            )
        job_options = replace(save_options, signature=signature)
        for message in fuse_files(inputs, OutputPaths(path), options, job_options):
            print_error(f"{path.name}: {message}")
        return True

    with exit_on_sigterm():
        outcomes, failed_count = scene_lists.process_scenes(scenes, problems, fuse_scene)
    fused_count = sum(outcomes.values())
    skipped_count = len(outcomes) - fused_count
    skipped = f", {skipped_count} skipped as finished" if skipped_count else ""
    click.echo(f"{fused_count} fused, {failed_count} failed{skipped}")
    sys.exit(bool(failed_count))
