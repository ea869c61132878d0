"""Exceptions for problems that the user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """An error in the user's data, configuration or environment.

    The Python API raises it to the caller. A command prints its message without a traceback and exits with status 2.

    Args:
        message: A description of the invalid setting, file or value and, where possible, of the remedy.
    """


class DivergedError(InputError):
    """An error raised when the loss or the scores of a training run are NaN or infinite."""


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: the closest of `valid_names`, or all of them if none is close."""
    choices = list(valid_names)
    if close_matches := get_close_matches(name, choices, n=1):
        return f"did you mean '{close_matches[0]}'?"
    return f"the choices are: {', '.join(choices) or 'none'}"
