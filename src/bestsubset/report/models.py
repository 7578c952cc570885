"""What is said of one fitted model, and of a list of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from bestsubset.report.document import Column, Document, Paragraph, Section, table_of
from bestsubset.report.plain import aligned, counted, fixed, is_finite, listed, number, percent

if TYPE_CHECKING:
    from bestsubset.results.fit import Fit
    from bestsubset.results.records import Tests

LABELS = {
    "rss": "RSS",
    "r2": "R²",
    "adj_r2": "adjusted R²",
    "cp": "Cp",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "ebic": "EBIC",
    "ebicc": "EBICc",
    "cv": "validation",
    "p": "p-value",
    "ridge": "penalised RSS",
    "bounded": "bounded RSS",
    "absolute": "absolute loss",
}
NO_TERMS = "(none)"
AFTER_COMMAS = "(?<=,) "
_LONGEST_EQUATION = 12  # coefficients
_MOST_TERMS = 60
_MOST_FORCED = 12
_LONGEST_LIST = 44  # characters of terms in a table's row


def figure(name: str, value: float | None) -> str:
    if name in ("r2", "adj_r2"):
        return fixed(value, 4)
    return number(value, 7) if name == "rss" else fixed(value, 2)


def p_value(value: float | None) -> str:
    return "<1e-16" if value is not None and value < 1e-16 else number(value, 3)


def figure_column(name: str, values: Sequence[float | None]) -> Column:
    cells = aligned(values, 7) if name == "rss" else [figure(name, value) for value in values]
    return Column("adj R²" if name == "adj_r2" else LABELS[name], cells)


def figures(model: Fit, names: Sequence[str]) -> Paragraph:
    known = {name: value for name in names if (value := getattr(model, name, None)) is not None}
    text = ", ".join(f"{LABELS[name]} {figure(name, value)}" for name, value in known.items())
    refit = " (R² and RSS are of the least-squares refit)" * (model.least_squares is not None)
    return Paragraph(text, f"Fit{refit}:", breaks=AFTER_COMMAS)


def terms_of(terms: Sequence[str], forced: Sequence[str] = ()) -> str:
    """Many forced terms are counted, so that they leave room for those that were selected."""
    if len(forced) <= _MOST_FORCED:
        return listed(terms, _MOST_TERMS) or NO_TERMS
    selected = _beyond(terms, forced)
    return f"{selected}{', and ' * bool(selected)}{len(forced):,} forced terms"


def term_columns(
    models: Sequence[Fit], earlier: Sequence[Fit | None], forced: Sequence[str]
) -> list[Column]:
    """Each model's terms if they fit on a line, or else how they differ from an earlier model's."""
    named = [terms_of(model.terms, forced) for model in models]
    if all(len(terms) <= _LONGEST_LIST for terms in named):
        return [Column("terms", named, words=True)]
    added, dropped = [], []
    for model, base, whole in zip(models, earlier, named, strict=True):
        added.append(_beyond(model.terms, base.terms) if base else whole * (whole != NO_TERMS))
        dropped.append(_beyond(base.terms, model.terms) if base else "")
    return [Column("terms added", added, words=True), Column("dropped", dropped, words=True)]


def _beyond(terms: Sequence[str], others: Sequence[str]) -> str:
    known = set(others)
    return listed((term for term in terms if term not in known), _MOST_TERMS)


def equation(model: Fit) -> list[Paragraph]:
    """None for a long model, whose coefficients read better as a table."""
    short = len(model.coefficients) <= _LONGEST_EQUATION
    return [Paragraph(model.equation, breaks=r" (?=[+-] \d)")] * short


def coefficient_section(model: Fit, forced: Collection[str] = ()) -> Section:
    """Many `forced` columns go last, since a long table is cut short."""
    refit = model.least_squares or {}
    names, digits = list(model.coefficients), model.digits
    if len(forced) > _MOST_FORCED:
        names.sort(key=set(forced).__contains__)
    table = table_of(
        Column("column", names, words=True),
        Column("coefficient", [number(model.coefficients[name], digits) for name in names]),
        Column("least squares", [number(refit.get(name), digits) for name in names]),
    )
    return Section("Its coefficients", [table])


def beyond_the_equation(model: Fit, forced: Collection[str] = ()) -> list[Section]:
    """The table of coefficients, where the equation does not hold all of it."""
    said = equation(model) and model.least_squares is None
    return [] if said else [coefficient_section(model, forced)]


def test_sections(tests: Tests) -> list[Section]:
    """t tests and intervals, then F tests: of the factors, the whole model and a nested one."""
    rows = tests["coefficients"]
    level = f"{100 * tests['level']:.10g}%"
    estimates = table_of(
        Column("column", [row["name"] for row in rows], words=True),
        Column("estimate", [number(row["estimate"]) for row in rows]),
        Column("std error", [number(row["std_error"]) for row in rows]),
        Column(f"{level} low", [number(row["low"]) for row in rows]),
        Column(f"{level} high", [number(row["high"]) for row in rows]),
        Column("t", [fixed(row["t"], 2) for row in rows]),
        Column("p", [p_value(row["p"]) for row in rows]),
    )
    f_tests = [(test["name"], test) for test in tests["terms"] if test["df"] > 1]
    if tests["overall"]:
        f_tests.append(("all terms", tests["overall"]))
    if nested := tests.get("nested"):
        f_tests.append((f"terms beyond {listed(nested['against']) or 'the intercept'}", nested))
    joint = table_of(
        Column("F test of", [name for name, _ in f_tests], words=True),
        Column("F", [number(test["f"], 5) for _, test in f_tests]),
        Column("df", [f"{test['df']}, {test['df_residual']}" for _, test in f_tests]),
        Column("p", [p_value(test["p"]) for _, test in f_tests]),
    )
    return [Section("Coefficients", [estimates]), Section("F tests", [joint])]


def describe_fit(model: Fit) -> Document:
    parts = [
        Paragraph(terms_of(model.terms), lead="Terms:", breaks=AFTER_COMMAS),
        *equation(model),
        figures(model, ("r2", "adj_r2", "rss", "cp", "aic", "aicc", "bic", "ebic", "ebicc")),
    ]
    if model.least_squares is not None:
        parts.append(Paragraph(number(model.objective, 7), lead="Objective:"))
    if is_finite(model.bound):
        parts.append(Paragraph(model.status, lead="Status:"))
    if model.broken_rules:
        broken = "; ".join(model.broken_rules)
        parts.append(Paragraph(broken, lead="Not permitted. It breaks:", tone="warning"))
    evidence = test_sections(model.tests) if model.tests else []
    # The tests show least squares' coefficients.
    if not evidence or model.least_squares is not None:
        evidence += beyond_the_equation(model)
    return Document(
        f"A model with {size_of(model)}",
        evidence=evidence,
        answer=[Section("The model", parts)],
        notes=model.notes,
    )


def size_of(model: Fit) -> str:
    coefficients = counted(len(model.coefficients), "coefficient")
    return f"{counted(model.size, 'term')} and {coefficients}"


def is_open(model: Fit) -> bool:
    """Searched for a proof, which was not reached."""
    return model.status != "optimal" and is_finite(model.bound)


def gap_of(model: Fit, in_criterion_units: bool = False) -> str:
    if model.status == "optimal":
        return "0"
    return number(model.gap, 3) if in_criterion_units else percent(model.gap)
