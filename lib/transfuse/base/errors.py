"""The exception and the warning that report invalid input."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """An error that the user can correct. Its message is one line that names the cause."""


class InputWarning(UserWarning):
    """A non-fatal problem with the input, such as a skipped file."""


def require_known(kind: str, name: object, known: Collection[str]) -> None:
    """Raise InputError unless `name` is in `known`. `kind` names the parameter in the message."""
    if not isinstance(name, str) or name not in known:
        raise InputError(f"unknown {kind} {name!r}: choose from {', '.join(known)}")


@contextmanager
def reraise_as_input_error(subject: object, *error_types: type[Exception]) -> Iterator[None]:
    """Convert OSError and `error_types` into an InputError whose message starts with `subject`."""
    caught_types: tuple[type[Exception], ...] = (OSError, *error_types)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except caught_types as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"{subject}: {' '.join(cause.split())}") from error


def warn_input(message: str) -> None:
    """Issue an InputWarning, which the command prints once, as one line."""
    warnings.warn(message, InputWarning, stacklevel=2)
