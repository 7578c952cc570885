"""A result as HTML: tables for a notebook, or one self-contained page."""

from __future__ import annotations

import base64
import json
from functools import cache
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bestsubset.errors import in_flags
from bestsubset.report.candidate_set import statement, term_section
from bestsubset.report.canvas import as_svg
from bestsubset.report.document import Document, abridged
from bestsubset.report.plain import visible

if TYPE_CHECKING:
    from bestsubset.results.records import Reported

_ROWS_IN_NOTEBOOK = 100
_ROWS_ON_PAGE = 2000


def as_table(document: Document) -> str:
    template = _templates(False).get_template("notebook.html")
    return template.render(document=document, most_rows=_ROWS_IN_NOTEBOOK)


def as_page(result: Reported, command: str | None = None) -> str:
    """Render a self-contained page. `command` is the line that gave the result."""
    document, record = result.document(), result.to_dict()
    stated = record.get("candidates")
    options = record.get("options", {})
    images = {name: as_svg(panels) for name, panels in result.pictures().items()}
    template = _templates(command is not None).get_template("page.html")
    return template.render(
        document=document,
        candidate_set=[statement(stated), term_section(stated)] if stated else [],
        pictures={name: base64.b64encode(image).decode() for name, image in images.items()},
        command=command,
        options={name: json.dumps(value, ensure_ascii=False) for name, value in options.items()},
        versions=record["versions"],
        most_rows=_ROWS_ON_PAGE,
    )


@cache
def _templates(flagged: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: _as_text(in_flags(value) if flagged else value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["abridged"] = abridged
    return environment


def _as_text(value: object) -> Markup:
    """Escape everything that a template prints, but for the output of its own macros."""
    return value if isinstance(value, Markup) else escape(visible(value))
