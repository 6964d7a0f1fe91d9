"""`transfuse evaluate`, `ablate` and `retest`. Imports are local, so that --help is fast."""

from pathlib import Path
from typing import Any

import click

from transfuse.base.process import tune_for_training
from transfuse.base.tasks import TASKS
from transfuse.cli.options import PATH, changes_option, photos_option

scale_option = click.option(
    "--scale", default="quick", show_default=True, help="quick, cpu or paper."
)
device_option = click.option("--device", default="auto", show_default=True)


@click.command()
@click.argument("table", type=PATH, default="data/results/scores.csv")
@click.option("--task", "tasks", multiple=True, help="Only this task; may be repeated.")
@click.option("--method", "names", multiple=True, help="Only this method; may be repeated.")
def evaluate(table: Path, tasks: tuple[str, ...], names: tuple[str, ...]) -> None:
    """Bring the TABLE of per-scene scores on the public test sets up to date."""
    from study.scores.evaluate import update_scores

    update_scores(table, tasks or TASKS, names)


@click.command()
@scale_option
@click.option("--out", "-o", type=PATH, help="Output directory. Default: runs/ablations-SCALE.")
@click.option("--tables", type=PATH, help="Directory for ablation_*.csv. Default: --out.")
@click.option("--only", multiple=True, help="Only this model or variant; may be repeated.")
@click.option("--part", default=0, show_default=True, help="Index of the part to run, from 0.")
@click.option("--parts", default=1, show_default=True, help="Split the jobs into this many parts.")
@photos_option
@device_option
def ablate(
    scale: str, out: Path | None, tables: Path | None, only: tuple[str, ...], **options: Any
) -> None:
    """Run the ablations. Run the same command again to resume."""
    tune_for_training()
    from study.ablations import jobs, result_tables, runner

    out = out or Path("runs", f"ablations-{scale}")
    runner.run_jobs(jobs.list_sweep_jobs(scale, only), out, **options)
    finished_count, job_count = result_tables.collect_sweep(scale, out, tables or out)
    click.echo(f"{finished_count} of {job_count} jobs finished; tables are in {tables or out}")


@click.command()
@scale_option
@click.option("--out", "-o", type=PATH, help="Output directory. Default: runs/retest-SCALE.")
@click.option("--tables", type=PATH, help="Directory for retest.csv. Default: --out.")
@click.option("--only", multiple=True, help="Only this variant; may be repeated.")
@click.option("--seeds", default=2, show_default=True, help="Number of runs per variant.")
@changes_option
@photos_option
@device_option
def retest(
    scale: str,
    out: Path | None,
    tables: Path | None,
    only: tuple[str, ...],
    seeds: int,
    changes: dict[str, Any],
    **options: Any,
) -> None:
    """Train TransFuse's four main variants from scratch, scoring them during training. Resumes."""
    tune_for_training()
    from study.ablations import jobs, result_tables, runner

    out = out or Path("runs", f"retest-{scale}")
    retest_jobs = jobs.list_retest_jobs(scale, seeds, changes, only)
    jobs.validate_same_retest(retest_jobs[0].base_recipe, out)
    runner.run_jobs(retest_jobs, out, **options)
    click.echo(result_tables.collect_retest(out, tables or out))
