"""What is said of a candidate set, and of the list of all its models."""

from collections.abc import Sequence

from bestsubset.design.candidate_set import CandidateSet
from bestsubset.errors import Message
from bestsubset.report.document import Column, Document, Paragraph, Record, Section, Table, table_of
from bestsubset.report.models import LABELS, figure_column, fit_figures, terms_of
from bestsubset.report.plain import counted, listed, number

_MOST_NAMES = 30
_MODELS = {"cox": "Cox's model", "conditional": "conditional logistic"}  # by family


def subject(response: str, family: str, link: str) -> str:
    if family in _MODELS:
        return f"{response} ({_MODELS[family]})"
    return response if link == "identity" else f"{response} ({family}, {link} link)"


def headline(candidates: CandidateSet) -> str:
    dropped = f" ({candidates.rows_dropped:,} dropped)" if candidates.rows_dropped else ""
    terms = counted(len(candidates.terms), "candidate term")
    response = subject(candidates.response, candidates.family, candidates.loss.link_name)
    rows = counted(candidates.data.rows, "row")
    if candidates.data.frequencies is not None:
        rows = f"{counted(candidates.data.cases, 'case')} in {rows}"
    facts = [terms, f"{rows}{dropped}"]
    if not candidates.loss.has_intercept:
        facts.append(counted(candidates.loss.sample_size(candidates.data), "event"))
    if strata := candidates.outcome.strata:
        facts.append(f"{strata.levels:,} strata" if strata.levels > 1 else "1 stratum")
    return f"{response}: {', '.join(facts)}"


def describe_candidates(candidates: CandidateSet, record: Record) -> Document:
    title = f"Candidate set for {headline(candidates)}"
    return Document(title, [term_section(record)], [statement(record)], candidates.notes)


def term_section(candidates: Record) -> Section:
    terms = candidates["terms"]
    table = table_of(
        Column("term", [term["name"] for term in terms], words=True),
        Column("kind", [term["kind"] for term in terms], words=True),
        Column("columns", [str(term["columns"]) for term in terms]),
        Column("reference", [term.get("reference") or "" for term in terms], words=True),
        Column("levels", [listed(term.get("levels", ()), 6) for term in terms], words=True),
    )
    return Section("The candidate terms", [table])


def statement(candidates: Record) -> Section:
    rows = candidates["rows"]
    causes = [f"{name} is missing in {count:,}" for name, count in rows["missing"].items()]
    if rows["zero_weight"]:
        causes.append(f"the weight is 0 in {rows['zero_weight']:,}")
    coding = [
        counted(candidates["columns"], "column"),
        "with an intercept" if candidates["intercept"] else "no intercept",
    ]
    if candidates["split_factors"]:
        coding.append("each column of a factor is a term of its own")
    elif any(term["kind"] == "factor" for term in candidates["terms"]):
        coding.append("a factor is in or out whole")
    set_aside = [f"{name} (" + why + ")" for name, why in candidates["set_aside"].items()]
    classes, groups = candidates["classes"], candidates["groups"]
    frequencies = candidates["frequencies"]
    facts = {
        "Response": subject(candidates["response"], candidates["family"], candidates["link"]),
        "Event": classes and f"{classes[1]}, against {classes[0]}",
        "Offset": candidates["offset"],
        "Formula": candidates["formula"],
        "Rows": f"{rows['used']:,} used, {rows['dropped']:,} dropped"
        + (f" ({listed(causes, _MOST_NAMES)})" if causes else ""),
        "Filled": listed(
            [f"{name} ({n:,})" for name, n in candidates["filled"].items()], _MOST_NAMES
        ),
        "Events": "events" in candidates and f"{candidates['events']:,}",
        "Strata": (strata := candidates.get("strata"))
        and f"{strata['name']} ({strata['count']:,})",
        "Weights": candidates["weights"],
        "Frequencies": frequencies and f"{frequencies} ({rows['cases']:,} cases)",
        "Survey weights": candidates["survey_weights"],
        "Groups": groups and f"{groups['name']} ({groups['count']:,})",
        "Random intercept": candidates["random"],
        "Ordered by": candidates["order_by"],
        "Coding": "; ".join(coding),
        "Hierarchy": candidates["hierarchy"],
        "Forced in": listed(candidates["include"], _MOST_NAMES),
        "Absorbed": candidates["absorbed"],
        "Excluded": listed(candidates["exclude"], _MOST_NAMES),
        "Set aside": listed(set_aside, 10),
        "Smallest size": candidates["min_size"],
    }
    parts = [
        Paragraph(Message("{}", fact), lead=f"{name}:") for name, fact in facts.items() if fact
    ]
    parts += [Paragraph(rule, lead="Rule:") for rule in candidates["rules"]]
    parts.append(Paragraph(candidates["models"]["text"], lead="Permitted models:"))
    return Section("The candidate set", parts)


def describe_regressions(
    candidates: CandidateSet, models: Sequence[Record], count: int, criterion: str | None = None
) -> Document:
    deviance, explained = fit_figures(candidates)
    names = (deviance, explained, "adj_r2", "cp", "aic", "bic", "qaic", "qbic")
    if criterion is not None:
        return _describe_ranked(candidates, models, count, criterion)
    table = table_of(
        Column("size", [str(model["size"]) for model in models]),
        *(figure_column(name, [model.get(name) for model in models]) for name in names),
        *_word_columns(models),
    )
    summary = f"{counted(count, 'model')}, by size and then by {LABELS[deviance]}."
    if len(models) < count:
        summary += " These are the best of each size: --output FILE writes them all."
    return _regressions(candidates, table, summary)


def _describe_ranked(
    candidates: CandidateSet, models: Sequence[Record], count: int, criterion: str
) -> Document:
    criterion = f"q{criterion}" if f"q{criterion}" in models[0] else criterion
    names = (*fit_figures(candidates), criterion)
    table = table_of(
        Column("place", [str(place + 1) for place in range(len(models))]),
        Column("size", [str(model["size"]) for model in models]),
        *(figure_column(name, [model[name] for model in models]) for name in names),
        *(Column(name, [number(m[name], 3) for m in models]) for name in ("delta", "weight")),
        *_word_columns(models),
    )
    summary = f"{counted(count, 'model')}, by {LABELS[criterion]}."
    if len(models) < count:
        summary += " These are the best: --output FILE writes them all."
    return _regressions(candidates, table, summary)


def _word_columns(models: Sequence[Record]) -> list[Column]:
    return [
        Column(
            "separated", ["yes" if model.get("separated") else "" for model in models], words=True
        ),
        Column("terms", [terms_of(model["terms"]) for model in models], words=True),
    ]


def _regressions(candidates: CandidateSet, table: Table, summary: str) -> Document:
    return Document(
        f"All possible regressions for {headline(candidates)}",
        evidence=[Section("The models", [table]), Section("In all", [Paragraph(summary)])],
        notes=candidates.notes,
    )
