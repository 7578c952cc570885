"""What is said of one fitted model, and of a list of them."""

from collections.abc import Collection, Sequence

from bestsubset.report.document import Column, Document, Paragraph, Record, Section, table_of
from bestsubset.report.plain import aligned, counted, fixed, listed, number, p_value, percent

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


def figure_column(name: str, models: Sequence[Record]) -> Column:
    values = [model[name] for model in models]
    cells = aligned(values, 7) if name == "rss" else [figure(name, value) for value in values]
    return Column("adj R²" if name == "adj_r2" else LABELS[name], cells)


def figures(model: Record, names: Sequence[str]) -> Paragraph:
    known = [name for name in dict.fromkeys(names) if model.get(name) is not None]
    text = ", ".join(f"{LABELS[name]} {figure(name, model[name])}" for name in known)
    lead = (
        "Fit (R² and RSS are of the least-squares refit):" if "least_squares" in model else "Fit:"
    )
    return Paragraph(text, lead, breaks=AFTER_COMMAS)


def terms_of(model: Record, forced: Sequence[str] = ()) -> str:
    """Many forced terms are counted, so that they leave room for those that were selected."""
    if len(forced) <= _MOST_FORCED:
        return listed(model["terms"], _MOST_TERMS) or NO_TERMS
    selected = _beyond(model["terms"], forced)
    return f"{selected}{', and ' * bool(selected)}{len(forced):,} forced terms"


def term_columns(
    models: Sequence[Record], earlier: Sequence[Record | None], forced: Sequence[str]
) -> list[Column]:
    """Each model's terms if they fit on a line, or else how they differ from an earlier model's."""
    named = [terms_of(model, forced) for model in models]
    if all(len(terms) <= _LONGEST_LIST for terms in named):
        return [Column("terms", named, words=True)]
    added, dropped = [], []
    for model, base, whole in zip(models, earlier, named, strict=True):
        added.append(
            _beyond(model["terms"], base["terms"]) if base else whole * (whole != NO_TERMS)
        )
        dropped.append(_beyond(base["terms"], model["terms"]) if base else "")
    return [Column("terms added", added, words=True), Column("dropped", dropped, words=True)]


def _beyond(terms: Sequence[str], others: Sequence[str]) -> str:
    known = set(others)
    return listed((term for term in terms if term not in known), _MOST_TERMS)


def equation(model: Record) -> list[Paragraph]:
    """None for a long model, whose coefficients read better as a table."""
    short = len(model["coefficients"]) <= _LONGEST_EQUATION
    return [Paragraph(model["equation"], breaks=r" (?=[+-] \d)")] * short


def coefficient_section(model: Record, forced: Collection[str] = ()) -> Section:
    """Many `forced` columns go last, since a long table is cut short."""
    refit = model.get("least_squares", {})
    names, digits = list(model["coefficients"]), model.get("digits", 7)
    if len(forced) > _MOST_FORCED:
        names.sort(key=set(forced).__contains__)
    table = table_of(
        Column("column", names, words=True),
        Column("coefficient", [number(model["coefficients"][name], digits) for name in names]),
        Column("least squares", [number(refit.get(name), digits) for name in names]),
    )
    return Section("Its coefficients", [table])


def beyond_the_equation(model: Record, forced: Collection[str] = ()) -> list[Section]:
    """The table of coefficients, where the equation does not hold all of it."""
    return (
        []
        if equation(model) and "least_squares" not in model
        else [coefficient_section(model, forced)]
    )


def test_sections(tests: Record) -> list[Section]:
    """t tests and intervals, then F tests: of the factors, the whole model and a nested one."""
    rows = tests["coefficients"]
    level = f"{100 * tests['level']:.10g}%"
    titles = {"estimate": "estimate", "std_error": "std error"}
    titles |= {"low": f"{level} low", "high": f"{level} high"}
    estimates = table_of(
        Column("column", [row["name"] for row in rows], words=True),
        *(Column(title, [number(row[key]) for row in rows]) for key, title in titles.items()),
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


def describe_fit(model: Record) -> Document:
    parts = [
        Paragraph(terms_of(model), lead="Terms:", breaks=AFTER_COMMAS),
        *equation(model),
        figures(model, ("r2", "adj_r2", "rss", "cp", "aic", "aicc", "bic", "ebic", "ebicc")),
    ]
    if "least_squares" in model:
        parts.append(Paragraph(number(model["objective"], 7), lead="Objective:"))
    if model["bound"] is not None:
        parts.append(Paragraph(model["status"], lead="Status:"))
    if model["broken_rules"]:
        broken = "; ".join(model["broken_rules"])
        parts.append(Paragraph(broken, lead="Not permitted. It breaks:", tone="warning"))
    evidence = test_sections(model["tests"]) if "tests" in model else []
    if not evidence or "least_squares" in model:  # the tests show least squares' coefficients
        evidence += beyond_the_equation(model)
    return Document(
        f"A model with {size_of(model)}",
        evidence=evidence,
        answer=[Section("The model", parts)],
        notes=model["notes"],
    )


def size_of(model: Record) -> str:
    coefficients = counted(len(model["coefficients"]), "coefficient")
    return f"{counted(model['size'], 'term')} and {coefficients}"


def gap_of(model: Record, in_criterion_units: bool = False) -> str:
    if model["status"] == "optimal":
        return "0"
    return number(model["gap"], 3) if in_criterion_units else percent(model["gap"])
