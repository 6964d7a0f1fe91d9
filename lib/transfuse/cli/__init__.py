"""The `transfuse` command. Each subcommand defers its heavy imports, so usage errors are fast."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from transfuse.base.errors import InputError, InputWarning
from transfuse.base.process import exit_without_teardown, tune_for_command
from transfuse.cli import batch, compare, fuse, score, study, train
from transfuse.cli.failures import describe_error, is_out_of_memory
from transfuse.cli.options import print_error


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="transfuse")
def commands() -> None:
    """Fuse infrared, medical, exposure and focus images, and score the results."""


for command in (
    fuse.fuse,
    batch.batch,
    score.score,
    compare.export_pairs,
    compare.compare,
    train.train,
    train.fetch_files,
    train.gpu_check,
    study.evaluate,
    study.ablate,
    study.retest,
):
    commands.add_command(command)


@contextmanager
def print_warnings_as_lines() -> Iterator[None]:
    """Print each InputWarning once, as one line.

    The file libraries' warnings are hidden: they quote the files' own text, and any problem that
    affects the result ends in an InputError.
    """
    printed_messages, default_show = set(), warnings.showwarning

    def show_warning(
        message: Warning | str, category: type[Warning], *arguments: Any, **keywords: Any
    ) -> None:
        if category is not InputWarning:
            default_show(message, category, *arguments, **keywords)
        elif str(message) not in printed_messages:
            printed_messages.add(str(message))
            print_error(message)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=InputWarning)
        warnings.filterwarnings("ignore", module="pydicom|nibabel|PIL|flyr|tifffile")
        warnings.showwarning = show_warning
        yield


def main() -> None:
    """Run the command in `sys.argv`. Bad input exits with status 2, and other failures with 1."""
    try:
        with print_warnings_as_lines():
            commands(standalone_mode=False, prog_name="transfuse")
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except (click.ClickException, InputError) as error:
        print_error(error if isinstance(error, InputError) else error.format_message())
        sys.exit(2)
    except click.Abort:
        print_error("interrupted")
        sys.exit(130)
    except Exception as error:
        if not (isinstance(error, OSError) or is_out_of_memory(error)):
            raise
        print_error(describe_error(error))  # an OSError may be a full disk under stdout
        sys.exit(1)


def script() -> None:
    """Run `main` as a process of its own, whose global settings it may change."""
    tune_for_command()
    for logger_name in ("tifffile", "nibabel.global", "imagecodecs"):
        logging.getLogger(logger_name).disabled = True
    try:
        main()
    finally:
        with suppress(OSError):  # otherwise Python reports a failed write again, with a traceback
            sys.stdout.close()
    if sys.argv[1:2] == ["fuse"]:  # its files are closed and synced, and stderr is not buffered
        exit_without_teardown()
