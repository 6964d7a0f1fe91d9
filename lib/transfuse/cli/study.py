"""`transfuse evaluate`, `ablate` and `retest`, which delegate to the study in a clone."""

import sys

import click

from transfuse.base import clone


def create_study_command(name: str, summary: str) -> click.Command:
    """Return a command that forwards its arguments, `--help` too, to `study.commands.<name>`."""

    @click.command(
        name, help=summary, add_help_option=False, context_settings={"ignore_unknown_options": True}
    )
    @click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
    @click.pass_context
    def command(context: click.Context, arguments: tuple[str, ...]) -> None:
        sys.path.insert(0, str(clone.find_clone() / "notebooks"))
        from study import commands

        getattr(commands, name)(arguments, name, parent=context.parent, standalone_mode=False)

    return command


evaluate = create_study_command("evaluate", "Bring the study's per-scene scores up to date.")
ablate = create_study_command("ablate", "Run the study's ablations.")
retest = create_study_command("retest", "Train and score TransFuse's four main variants.")
