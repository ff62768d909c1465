"""A builder of self-contained HTML pages. All text is escaped."""

from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence

import jinja2
from matplotlib.figure import Figure

from ..io.atomic import PathLike, write_atomically
from .style import render_png

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("acquisition.views"), autoescape=True, trim_blocks=True)


class Page:
    """Add parts from top to bottom, then `save`."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._parts: list[tuple[str, object]] = []

    def add_heading(self, text: str) -> None:
        self._parts.append(("heading", text))

    def add_text(self, text: str) -> None:
        self._parts.append(("text", text))

    def add_note(self, text: str) -> None:
        """A highlighted paragraph."""
        self._parts.append(("note", text))

    def add_link(self, text: str, file: str) -> None:
        """A link to a file in the page's directory."""
        self._parts.append(("link", {"text": text, "file": file}))

    def add_facts(self, facts: Mapping[str, object]) -> None:
        """A row of labelled key values."""
        self._parts.append(("facts", facts))

    def add_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self._parts.append(("table", {"header": header, "rows": list(rows)}))

    def add_figure(self, plot: Figure, caption: str) -> None:
        width = round(96 * plot.get_figwidth())  # CSS pixels
        self._parts.append(
            ("figure", {"png": b64encode(render_png(plot)).decode(), "width": width, "caption": caption})
        )

    def render_html(self, standalone: bool = True) -> str:
        """A complete document if `standalone`, else a fragment for a notebook."""
        return TEMPLATES.get_template("page.html").render(title=self.title, parts=self._parts, standalone=standalone)

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        with write_atomically(path, overwrite) as temporary_path:
            temporary_path.write_text(self.render_html(), encoding="utf-8")
