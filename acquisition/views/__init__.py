"""Views of a run: HTML report, live view and notebook summary."""

from .run_page import report

__all__ = ["report"]
