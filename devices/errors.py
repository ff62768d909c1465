"""Device and dependency errors. Invalid arguments and files raise ValueError."""

from difflib import get_close_matches


class DeviceError(Exception):
    """A device is absent, timed out, was reset, or returned an invalid reply."""


class MissingExtra(ImportError):
    """A feature needs an optional library that is not installed."""


def suggest_choice(value: object, choices: list[str]) -> str:
    """Return an error message suffix: the closest match to `value` among `choices`, or else all of them."""
    matches = get_close_matches(str(value).lower(), choices, n=1)
    return f'did you mean "{matches[0]}"?' if matches else f"choose from {', '.join(choices)}"
