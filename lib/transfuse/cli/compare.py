"""`transfuse export` writes a data set's pairs, and `compare` ranks the results fused from them."""

from pathlib import Path

import click

from transfuse.base.tasks import TASKS
from transfuse.cli.options import PATH

task_option = click.option("--task", required=True, type=click.Choice(list(TASKS)))
dataset_option = click.option(
    "--dataset",
    default="test",
    show_default=True,
    help="test, msrs, tune, or a directory of pairs, such as one that holds ir/ and vi/.",
)


@click.command("export")
@click.argument("directory", type=PATH)
@task_option
@dataset_option
def export_pairs(directory: Path, task: str, dataset: str) -> None:
    """Write a task's test pairs to DIRECTORY/a and DIRECTORY/b, for your own method to fuse."""
    from transfuse.evaluation.compare import export_pairs

    pair_count = export_pairs(directory, task, dataset)
    click.echo(f"{pair_count} pairs are in {directory / 'a'} and {directory / 'b'}")


@click.command()
@click.argument("results", nargs=-1, required=True, type=PATH)
@task_option
@dataset_option
@click.option(
    "--name",
    "names",
    multiple=True,
    help="Your row's label; one per directory. Default: yours, or the directories' names.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    help="A built-in method to run; may be repeated. Default: ours, on a new data set.",
)
@click.option("--metric", default="q_abf", show_default=True, help="For the paired intervals.")
@click.option(
    "--format", "output_format", type=click.Choice(["text", "csv", "latex"]), default="text"
)
def compare(
    results: tuple[Path, ...],
    task: str,
    dataset: str,
    names: tuple[str, ...],
    methods: tuple[str, ...],
    metric: str,
    output_format: str,
) -> None:
    """Rank directories of RESULTS, one image per pair, among other methods and the controls.

    Run the same command again to resume.
    """
    from transfuse.evaluation import tables
    from transfuse.evaluation.compare import PAIRED, compare, label_results

    labelled = label_results(results, names or None)
    table = compare(labelled, task, metric=metric, dataset=dataset, methods=methods or None)
    if output_format == "csv":
        return click.echo(table.to_csv(float_format=tables.DIGITS, lineterminator="\n"), nl=False)
    if output_format == "latex":
        return click.echo(tables.format_latex(table), nl=False)
    reference = next(iter(labelled))
    scores_title = "Mean rank and mean scores. Lower is better for rank and q_cv"
    ranked_metrics = tables.list_ranked_metrics(table)
    if unranked := [name for name in tables.RANKED if name not in ranked_metrics]:
        scores_title += f".\nThe rank excludes {', '.join(unranked)}, which some rows lack"
    sections = {
        scores_title: ["rank", *tables.RANKED],
        f"The gain in {metric} of {reference} over each row, with its 95% interval": PAIRED,
        "Task metrics. Higher is better only for the gains and ghost_db": tables.PURPOSE[task],
    }
    table = table.rename(lambda row: f"{'>' if row in labelled else ' '} {row}").rename_axis(None)
    for title, columns in sections.items():
        section = table.filter(items=columns).dropna(how="all")
        text = section.to_string(na_rep="", float_format=tables.format_number)
        click.echo(f"{title}:\n\n{text}\n")
