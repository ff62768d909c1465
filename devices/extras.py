"""Lazy import of optional dependencies."""

from importlib import import_module
from types import ModuleType

from .errors import MissingExtra


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise MissingExtra with the command that installs `extra`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f'{error.name or module} is not installed. It comes with the "{extra}" extra: '
            f'in the project\'s directory, run pip install ".[{extra}]"'
        ) from error
