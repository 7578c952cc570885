"""What is said of one fitted model, and of a list of them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bestsubset.criteria.definitions import LIKELIHOOD_CRITERIA, figure_of
from bestsubset.design.coding.model_matrix import INTERCEPT
from bestsubset.design.coding.recipes import Expression, Recipe
from bestsubset.errors import Message, capital
from bestsubset.losses.likelihood import Likelihood
from bestsubset.report.document import Column, Document, Paragraph, Record, Section, table_of
from bestsubset.report.plain import aligned, counted, fixed, is_finite, listed, number, percent

if TYPE_CHECKING:
    from bestsubset.design.candidate_set import CandidateSet
    from bestsubset.losses.objective import Loss
    from bestsubset.results.fit import Fit
    from bestsubset.results.records import JointTest, Tests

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
    "deviance": "deviance",
    "concordance": "concordance",
    "ridge_deviance": "penalised deviance",
    "bounded_deviance": "bounded deviance",
    "deviance_explained": "deviance explained",
    "theta": "θ",
    "group_variance": "group variance",
}
LABELS |= {f"q{name}": f"Q{LABELS[name]}" for name in LIKELIHOOD_CRITERIA}
_HEADINGS = {"adj_r2": "adj R²", "deviance_explained": "explained", "group_variance": "group var"}
_PARAMETERS = ("theta", "group_variance")
NO_TERMS = "(none)"
AFTER_COMMAS = "(?<=,) "
_LONGEST_EQUATION = 12  # coefficients
_MOST_TERMS = 60
_MOST_FORCED = 12
_LONGEST_LIST = 44  # characters of terms in a table's row


def fit_figures(candidates: CandidateSet) -> tuple[str, str]:
    """Return the names of a model's deviance, and of the share that it explains."""
    in_family = isinstance(candidates.loss, Likelihood)
    return ("deviance", "deviance_explained") if in_family else ("rss", "r2")


def figure(name: str, value: float | None) -> str:
    if name in ("r2", "adj_r2", "deviance_explained", "concordance"):
        return fixed(value, 4)
    if name in _PARAMETERS:
        return "infinite" if value == math.inf else number(value, 4)
    return number(value, 7) if name == "rss" else fixed(value, 2)


def p_value(value: float | None) -> str:
    return "<1e-16" if value is not None and value < 1e-16 else number(value, 3)


def ratio(value: float | None) -> str:
    """Give four digits, or as many more as show how a ratio differs from 1."""
    if not is_finite(value) or value == 1:
        return number(value)
    return number(value, min(max(4, 2 - math.floor(math.log10(abs(value - 1)))), 15))


def figure_column(name: str, values: Sequence[float | None]) -> Column:
    cells = aligned(values, 7) if name == "rss" else [figure(name, value) for value in values]
    return Column(_HEADINGS.get(name, LABELS[name]), cells)


def count_column(fits: Sequence[Fit]) -> Column | None:
    """Give each model's number of coefficients, unless its size tells that."""
    counts = [len(fit.coefficients) for fit in fits]
    if len({count - fit.size for count, fit in zip(counts, fits, strict=True)}) < 2:
        return None
    return Column("coefs", list(map(str, counts)))


def figures(model: Fit, criteria: Sequence[str]) -> Paragraph:
    """State the measures of fit that apply to a model's family, and then these criteria."""
    deviance, explained = fit_figures(model.candidates)
    names = (
        explained,
        "concordance",
        "adj_r2",
        deviance,
        "cp",
        *model.candidates.parameters,
        *criteria,
    )
    known = {name: value for name in names if (value := getattr(model, name, None)) is not None}
    text = ", ".join(f"{LABELS[name]} {figure(name, value)}" for name, value in known.items())
    refit = ""
    if model.refit is not None:
        which = "" if model.r2 is None else "R² and RSS are "
        refit = f" ({which}of the {model.candidates.loss.fitting} refit)"
    return Paragraph(text, f"Fit{refit}:", breaks=AFTER_COMMAS)


def what_is_held(candidates: CandidateSet) -> str:
    """Say, as the end of a claim, which parameters its search held fixed."""
    values = {name: figure(name, value) for name, value in candidates.parameters.items()}
    held = [f"{LABELS[name]} ({value})" for name, value in values.items()]
    if candidates.data.random is None:
        return f", with {' and '.join(held)} held fixed" if held else ""
    if not isinstance(candidates.loss, Likelihood):
        return f", with the ratio of the two variances ({values['group_variance']}) held fixed"
    held[-1] = f"the {held[-1]}"
    return f", with {', '.join(held)} and Laplace's correction held fixed"


def terms_of(terms: Sequence[str], forced: Sequence[str] = ()) -> str:
    """List the terms. Many forced ones are counted, to leave room for those selected."""
    if len(forced) <= _MOST_FORCED:
        return listed(terms, _MOST_TERMS) or NO_TERMS
    selected, others = _beyond(terms, forced), f"{len(forced):,} forced terms"
    return f"{selected}, and {others}" if selected else others


def term_column(
    models: Sequence[Fit], earlier: Sequence[Fit | None], forced: Sequence[str]
) -> Column:
    """List each model's terms if they fit on a line, or else its changes from an earlier one."""
    named = [terms_of(model.terms, forced) for model in models]
    if all(len(terms) <= _LONGEST_LIST for terms in named):
        return Column("terms", named, words=True)
    cells = []
    for model, base, whole in zip(models, earlier, named, strict=True):
        if base:
            cells.append(listed(changes(model.terms, base.terms), _MOST_TERMS))
        else:
            cells.append(whole if model.terms else "")
    return Column("terms added (+), dropped (-)", cells, words=True)


def changes(terms: Sequence[str], before: Sequence[str]) -> list[str]:
    """The terms that are added (+), and then those that are dropped (-)."""
    now, then = set(terms), set(before)
    added = [f"+{term}" for term in terms if term not in then]
    return [*added, *(f"-{term}" for term in before if term not in now)]


def _beyond(terms: Sequence[str], others: Sequence[str]) -> str:
    known = set(others)
    return listed((term for term in terms if term not in known), _MOST_TERMS)


def equation(model: Fit) -> list[Paragraph]:
    """Give the equation and its notes. A long model gets only the notes, and a table."""
    notes = [Paragraph(note) for note in model.equation_notes]
    if len(model.coefficients) > _LONGEST_EQUATION:
        return notes
    return [Paragraph(model.equation, breaks=r" (?=[+-] \d)"), *notes]


def what_is_modelled(model: Fit) -> list[Paragraph]:
    """Say what the equation would: the link, the event and the offset, if there are any."""
    coding, link = model.candidates.coding, model.candidates.loss.link_name
    modelled = coding.mean_name if link == "identity" else f"the {link} of {coding.mean_name}"
    if link == "log" and model.candidates.loss.has_intercept:
        modelled = f"the log of the mean of {coding.mean_name}"
    if coding.offset_name:
        modelled += f", with the offset {coding.offset_name}"
    return [] if modelled == coding.response else [Paragraph(f"{modelled}:", "Coefficients for")]


def equation_notes(model: Fit) -> list[str]:
    """Give the constants that columns learned from the rows, or say that they are too many."""
    coding, notes, opaque = model.candidates.coding, [], []
    recipes = {term: coding.recipes[term] for term in model.terms if term in coding.recipes}
    if coding.offset is not None:
        recipes["the offset"] = coding.offset
    recipes[coding.response] = Recipe((), (model.candidates.outcome.expression,))
    for term, recipe in recipes.items():
        for function, inner, *learned in (c for each in recipe.numbers for c in _calls(each)):
            if function in ("center", "scale"):
                name = inner if isinstance(inner, str) else "u"
                shifted = f"{name} {'-' if learned[0] >= 0 else '+'} {abs(learned[0]):.14g}"
                value = f"({shifted}) / {learned[1]:.14g}" if function == "scale" else shifted
                where = "" if name == inner else f"In {term}, "
                notes.append(f"{where}{function}({name}) = {value}")
            elif function == "poly":
                opaque.append(term)
    if opaque:
        notes.append(
            f"The equation cannot be used by hand: the columns of {listed(opaque)} are "
            "orthogonal polynomials of these rows. Use predict, or poly(x, degree, raw=True)."
        )
    return list(dict.fromkeys(notes))


def _calls(expression: Expression) -> list[tuple[Any, ...]]:
    if not isinstance(expression, tuple):
        return []
    return [expression, *(call for argument in expression[1:] for call in _calls(argument))]


def coefficient_section(model: Fit, forced: Collection[str] = ()) -> Section:
    """Tabulate the coefficients. Many `forced` columns go last, as a long table is cut short."""
    refit, loss = model.refit or {}, model.candidates.loss
    (names, unlisted), digits = listed_columns(model.coefficients, model.candidates), model.digits
    if len(forced) > _MOST_FORCED:
        names.sort(key=set(forced).__contains__)
    ratios, per_sd = getattr(model, "ratios", {}), getattr(model, "ratios_per_sd", {})
    table = table_of(
        Column("column", names, words=True),
        Column(
            "Firth's estimate" if model.separated and not model.prior_sd else "coefficient",
            [number(model.coefficients[name], digits) for name in names],
        ),
        Column(ratio_name(loss), [ratio(ratios.get(name)) for name in names]),
        Column("per SD", [ratio(per_sd.get(name)) for name in names]),
        Column(loss.fitting.replace("-", " "), [number(refit.get(name), digits) for name in names]),
    )
    return Section("Its coefficients", [table, *unlisted])


def listed_columns(
    names: Iterable[str], candidates: CandidateSet
) -> tuple[list[str], list[Paragraph]]:
    """Return the columns that a table lists, and where to find an absorbed factor's."""
    if candidates.absorbed is None:
        return list(names), []
    dummies = set(candidates.coding.recipes[candidates.absorbed].columns)
    where = Message(
        "The {:,} coefficients of {} are not listed. `to_dict()|--json` has them.",
        len(dummies),
        candidates.absorbed,
    )
    return [name for name in names if name not in dummies], [Paragraph(where)]


def ratio_name(loss: Loss) -> str:
    return loss.ratio if isinstance(loss, Likelihood) else ""


def beyond_the_equation(model: Fit, forced: Collection[str] = ()) -> list[Section]:
    """Return the table of coefficients, if the equation does not hold all of it."""
    short = len(model.coefficients) <= _LONGEST_EQUATION
    said = short and model.refit is None and not getattr(model, "ratios", None)
    return [] if said else [coefficient_section(model, forced)]


def test_sections(tests: Tests, loss: Loss) -> list[Section]:
    """Tabulate the tests of columns, of terms, of the whole model and of a nested one."""
    rows = tests["coefficients"]
    level = f"{100 * tests['level']:.10g}%"
    estimates = table_of(
        Column("column", [row["name"] for row in rows], words=True),
        Column("estimate", [number(row["estimate"]) for row in rows]),
        Column("std error", [number(row["std_error"]) for row in rows]),
        Column(f"{level} low", [number(row["low"]) for row in rows]),
        Column(f"{level} high", [number(row["high"]) for row in rows]),
        Column("t", [fixed(row.get("t"), 2) for row in rows]),
        Column("df", [number(row.get("df")) for row in rows]),
        Column("z", [fixed(row.get("z"), 2) for row in rows]),
        Column("p", [p_value(row["p"]) for row in rows]),
    )
    # One column's F test is its t test. Its likelihood-ratio test is not its Wald test.
    is_classical = tests["std_errors"] == "classical"
    by_ratio = is_classical and (isinstance(loss, Likelihood) or "chi2" in (tests["overall"] or ()))
    kind = "likelihood-ratio test" if by_ratio else "F test" if is_classical else "Wald test"
    heading = "Coefficients" if is_classical else f"Coefficients, with {tests['std_errors']} errors"
    if "cases" in tests:
        heading += f", from the {tests['cases']:,} cases with no gap"
    least_df = 1 if by_ratio else 2
    f_tests = [(test["name"], test) for test in tests["terms"] if test["df"] >= least_df]
    if tests["overall"]:
        f_tests.append(("all terms", tests["overall"]))
    if nested := tests.get("nested"):
        f_tests.append((f"terms beyond {listed(nested['against']) or 'the intercept'}", nested))
    joint = table_of(
        Column(f"{kind} of", [name for name, _ in f_tests], words=True),
        Column("F", [number(test.get("f"), 5) for _, test in f_tests]),
        Column("χ²", [number(test.get("chi2"), 5) for _, test in f_tests]),
        Column("df", [_freedom(test) for _, test in f_tests]),
        Column("p", [p_value(test["p"]) for _, test in f_tests]),
    )
    ratios = ratio_section(rows, loss, f"{level} low", f"{level} high")
    drift = drift_sections(tests.get("proportional_hazards", []))
    return [Section(heading, [estimates]), *ratios, Section(f"{capital(kind)}s", [joint]), *drift]


def drift_sections(tests: Sequence[JointTest]) -> list[Section]:
    """Tabulate the tests of proportional hazards, if there are any."""
    table = table_of(
        Column("test of no change over time in", [test["name"] for test in tests], words=True),
        Column("χ²", [number(test["chi2"], 5) for test in tests]),
        Column("df", [str(test["df"]) for test in tests]),
        Column("p", [p_value(test["p"]) for test in tests]),
    )
    return [Section("Proportional hazards", [table])] if tests else []


def ratio_section(rows: Sequence[Record], loss: Loss, low: str, high: str) -> list[Section]:
    """Tabulate any ratios, per unit and per standard deviation. `low` and `high` are headings."""
    slopes = [row for row in rows if "ratio" in row and row["name"] != INTERCEPT]
    if not slopes:
        return []
    columns = [
        Column(title, [ratio(row.get(key + end)) for row in slopes])
        for key, name in (("ratio", ratio_name(loss)), ("ratio_per_sd", "per SD"))
        for end, title in (("", name), ("_low", low), ("_high", high))
    ]
    table = table_of(Column("column", [row["name"] for row in slopes], words=True), *columns)
    return [Section(f"{capital(ratio_name(loss))}s", [table])]


def _freedom(test: JointTest) -> str:
    return f"{test['df']}, {test['df_residual']}" if "df_residual" in test else str(test["df"])


def describe_fit(model: Fit) -> Document:
    quasi = [figure_of(name, model.divisor) for name in ("aic", "bic")]
    terms = Paragraph(terms_of(model.terms), lead="Terms:", breaks=AFTER_COMMAS)
    parts = [figures(model, ("aic", "aicc", "bic", "ebic", "ebicc", *quasi))]
    if model.refit is not None:
        parts.append(Paragraph(number(model.objective, 7), lead="Objective:"))
    if is_finite(model.bound):
        parts.append(Paragraph(model.status, lead="Status:"))
    if model.broken_rules:
        broken = "; ".join(model.broken_rules)
        parts.append(Paragraph(broken, lead="Not permitted. It breaks:", tone="warning"))
    evidence = test_sections(model.tests, model.candidates.loss) if model.tests else []
    # The tests show the plain refit's coefficients.
    is_partly_tested = model.tests is not None and "cases" in model.tests
    if not evidence or model.refit is not None or is_partly_tested:
        evidence += beyond_the_equation(model)
    document = Document(
        f"A model with {size_of(model)}",
        evidence=evidence,
        answer=[Section("The model", [terms, *equation(model), *parts])],
        notes=model.notes,
    )
    if not evidence or is_partly_tested or not beyond_the_equation(model):
        return document
    # The tables hold the coefficients, so the equation would give them twice.
    first, *others = evidence
    brief = replace(
        document,
        evidence=[replace(first, parts=[*what_is_modelled(model), *first.parts]), *others],
        answer=[Section("The model", [terms, *map(Paragraph, model.equation_notes), *parts])],
    )
    return replace(document, brief=brief)


def size_of(model: Fit) -> str:
    coefficients = counted(len(model.coefficients), "coefficient")
    return f"{counted(model.size, 'term')} and {coefficients}"


def is_open(model: Fit) -> bool:
    """Whether a proof was sought for the model, and not reached."""
    return model.status != "optimal" and is_finite(model.bound)


def gap_of(model: Fit, in_criterion_units: bool = False) -> str:
    if model.status == "optimal":
        return "0"
    return number(model.gap, 3) if in_criterion_units else percent(model.gap)
