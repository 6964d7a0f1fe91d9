"""`transfuse train`, `fetch` and `gpu-check`: the commands for a training server."""

import sys
from pathlib import Path
from typing import Any

import click

from transfuse.base.process import tune_for_training
from transfuse.base.tasks import TASKS
from transfuse.cli.options import PATH, changes_option, photos_option


@click.command()
@click.option(
    "--model", help="transfuse, edge or learned-pyramid. Default: that of --init, or transfuse."
)
@click.option(
    "--recipe", help="quick, cpu, paper or finetune. Default: quick, or finetune with --init."
)
@click.option("--out", "-o", type=PATH, help="Output directory. Default: runs/MODEL-RECIPE.")
@photos_option
@click.option("--pairs", type=PATH, help="Directory of registered pairs to train on instead.")
@click.option("--task", help=f"The task of --pairs: {', '.join(TASKS)}.")
@click.option("--init", metavar="WEIGHTS", help="Initial weights: a file, or a shipped name.")
@click.option("--validation", type=PATH, help="Directory of validation images, or pairs.")
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@click.option("--devices", default=1, show_default=True, help="Above 1, starts torchrun.")
@click.option("--checkpoint-seconds", default=60.0, show_default=True)
@click.option("--checks", default=128, show_default=True, help="Images in the final validation.")
@changes_option
def train(
    model: str | None,
    recipe: str | None,
    task: str | None,
    out: Path | None,
    changes: dict[str, str],
    **options: Any,
) -> None:
    """Train or fine-tune a network. Run the same command again to resume."""
    tune_for_training()
    from transfuse.training import distributed, fine_tuning, run

    changes = {"task": task or ""} | changes
    resolved = fine_tuning.resolve_recipe(model, recipe, options["init"], **changes)
    weights = run.train(
        resolved, out or Path("runs", f"{resolved.model}-{resolved.name}"), **options
    )
    distributed.log_on_main_rank(str(weights))


@click.command("fetch")
@click.argument("directory", required=False, type=PATH, envvar="TRANSFUSE_DATA")
@click.option(
    "--split",
    "splits",
    multiple=True,
    help="Only this split, or all; may be repeated. Default: all but those of MSRS.",
)
def fetch_files(directory: Path | None, splits: tuple[str, ...]) -> None:
    """Download the public data, to the cache or to a DIRECTORY for TRANSFUSE_DATA to name."""
    from transfuse.datasets import catalogue

    rows = catalogue.select_rows(splits)
    click.echo(catalogue.fetch_files(rows, directory.expanduser() if directory else None))


@click.command("gpu-check")
@click.option("--minutes", default=0.0, help="Also retrain the shipped networks, within this time.")
@click.option("--out", "-o", type=PATH, default="runs/gpu-check", show_default=True)
@photos_option
@click.option("--validation", type=PATH, help="Directory of validation images.")
@click.option("--benchmark/--no-benchmark", default=True, help="Time it against plain float32.")
@click.option("--device", default="cuda", show_default=True)
def gpu_check(**options: Any) -> None:
    """Check a GPU's results against the CPU's, time it, and retrain the shipped networks on it."""
    tune_for_training()
    from transfuse.diagnostics import check_device

    sys.exit(not check_device(**options))
