"""Reporting `InputError` and `KeyboardInterrupt` in a notebook without a traceback."""

from typing import Any

from IPython import get_ipython

from transfuse import InputError


def suppress_tracebacks() -> None:
    """Show only the message of these exceptions. papermill still reports a failure."""

    def show_message(
        shell: Any, error_type: type, error: BaseException, *_: Any, **__: Any
    ) -> None:
        error.__suppress_context__, error.__cause__ = True, None
        shell.showtraceback((error_type, error, None), exception_only=True)

    get_ipython().set_custom_exc((InputError, KeyboardInterrupt), show_message)
