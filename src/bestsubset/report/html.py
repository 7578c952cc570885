"""A result as HTML: tables for a notebook, or one self-contained page."""

import base64
import json
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bestsubset.errors import Message, in_flags
from bestsubset.report.candidate_set import statement, term_section
from bestsubset.report.describe import describe
from bestsubset.report.document import Record, abridged
from bestsubset.report.models import coefficient_section
from bestsubset.report.plain import visible

_ROWS_IN_NOTEBOOK = 100
_ROWS_ON_PAGE = 2000
_PROOF = (
    "A proof covers the search: these rows, this candidate set and this objective. It does not "
    "show that the model is true, or that its terms cause the response."
)
_CAVEATS = [
    "The terms were chosen because they fit these rows. So R² and the RSS flatter the model, and "
    "its coefficients tend to lie too far from 0. Validation estimates the error on new rows.",
    Message(
        "Ordinary p-values and intervals are not valid after selection, so none is shown. "
        "`bestsubset.infer|bestsubset infer` selects on some rows and tests on the others."
    ),
    Message(
        "Other subsets may fit nearly as well, above all where terms are correlated. `nbest` "
        "lists the runners-up, and `bestsubset.stability|bestsubset stability` shows how often "
        "each term is selected."
    ),
]


def as_table(record: Record) -> str:
    template = _templates(False).get_template("notebook.html")
    return template.render(document=describe(record), most_rows=_ROWS_IN_NOTEBOOK)


def as_page(record: Record, diagnostics: Record | None = None, command: str | None = None) -> str:
    """`diagnostics` are the chosen model's, and `command` is the line that gave the result."""
    from bestsubset.report.plots import as_svg, pictures_of

    document = describe(record)
    coefficients = (
        [coefficient_section(record["best"], record["candidates"]["forced_columns"])]
        if "best" in record
        else []
    )
    stated = record.get("candidates")
    options = record.get("options", {})
    template = _templates(command is not None).get_template("page.html")
    return template.render(
        document=document,
        evidence=coefficients + [s for s in document.evidence if s not in coefficients],
        candidate_set=[statement(stated), term_section(stated)] if stated else [],
        pictures={
            picture.name: base64.b64encode(as_svg(picture)).decode()
            for picture in pictures_of(record, diagnostics)
        },
        caveats=[_PROOF] * (record["kind"] == "selection") + _CAVEATS * ("best" in record),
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
    """Everything that a template prints, but for the output of its own macros."""
    return value if isinstance(value, Markup) else escape(visible(value))
