"""What is said of a best subset search: which model, how good, and is it proved."""

from collections.abc import Sequence
from itertools import groupby

from bestsubset.report import models
from bestsubset.report.candidate_set import headline
from bestsubset.report.document import Column, Document, Paragraph, Record, Section, Table, table_of
from bestsubset.report.models import LABELS
from bestsubset.report.plain import aligned, number
from bestsubset.report.validation import validation_sections

_WHY_UNPROVED = {
    "gap_limit": "The search stopped at the gap that was asked for",
    "time_limit": "The time limit was reached",
    "interrupted": "The search was interrupted",
    "box_optimal": "It is the best only within a guessed box on the coefficients",
    "heuristic": "It comes from a heuristic",
}


def describe_selection(record: Record) -> Document:
    evidence = []
    if len(record["path"]) > 1:
        evidence.append(Section("The best model of each size", [_path_table(record)]))
    if len(top := record.get("top", ())) > 1:
        evidence.append(Section("The runners-up", [_top_table(record, top)]))
    return choice_document(record, "Best subset", evidence, _proof(record))


def choice_document(
    record: Record, method: str, evidence: Sequence[Section], remarks: Sequence[Paragraph]
) -> Document:
    """For any method that ends by choosing one model."""
    best, criterion = record["best"], record["criterion"]
    word = "Best" if record["kind"] == "selection" else "Chosen"
    how = f"by {LABELS[criterion]}" if criterion else f"model of size {best['size']}"
    forced = record["candidates"]["include"]
    terms = f"{models.terms_of(best, forced)} ({models.size_of(best)})"
    parts = [
        Paragraph(terms, lead=f"{word} {how}:", breaks=rf"{models.AFTER_COMMAS}| (?=\(\d)"),
        *models.equation(best),
        models.figures(best, ("r2", "adj_r2", "rss", "cp", criterion or "bic")),
        *remarks,
    ]
    return Document(
        f"{method} for {headline(record['candidates'])}",
        evidence=[
            *evidence,
            *validation_sections(record),
            *models.beyond_the_equation(best, record["candidates"]["forced_columns"]),
        ],
        answer=[Section("The chosen model", parts)],
        notes=list(dict.fromkeys([*record["candidates"]["notes"], *record["notes"]])),
    )


def _path_table(record: Record) -> Table:
    """A size's best model is followed by its runners-up, and by the chosen model if it differs."""
    best, forced = record["best"], record["candidates"]["include"]
    listed: list[Record] = []
    earlier: list[Record | None] = []
    sizes: list[str] = []
    for previous, first in zip([None, *record["path"]], record["path"], strict=False):
        others = first.get("top", ())[1:]
        if first["size"] == best["size"] and first["terms"] != best["terms"]:
            # Its gap is to be a share of the objective, as those of the others are.
            own = (m for m in record.get("contenders", ()) if m["terms"] == best["terms"])
            if all(model["terms"] != best["terms"] for model in others):
                others = [*others, next(own, {**best, "bound": None, "gap": None})]
        listed += [first, *others]
        earlier += [previous, *[first] * len(others)]
        sizes += [str(first["size"]), *[""] * len(others)]
    chosen = (row for row, model in enumerate(listed) if model["terms"] == best["terms"])
    return table_of(
        Column("size", sizes),
        *_figure_columns(record, listed, in_criterion_units=False),
        *models.term_columns(listed, earlier, forced),
        chosen=next(chosen, None),
    )


def _top_table(record: Record, top: Sequence[Record]) -> Table:
    return table_of(
        Column("place", [str(place + 1) for place in range(len(top))]),
        Column("size", [str(model["size"]) for model in top]),
        *_figure_columns(record, top, _by_criterion(record)),
        *models.term_columns(
            top, [None, *[top[0]] * (len(top) - 1)], record["candidates"]["include"]
        ),
        chosen=0,
    )


def _figure_columns(
    record: Record, listed: Sequence[Record], in_criterion_units: bool
) -> list[Column]:
    columns = []
    counts = [len(model["coefficients"]) for model in listed]
    if len({count - model["size"] for count, model in zip(counts, listed, strict=True)}) > 1:
        columns.append(Column("coefs", list(map(str, counts))))
    if record["objective"] != "rss":
        values = aligned((model["objective"] for model in listed), 7)
        columns.append(Column(LABELS[record["objective"]], values))
    unproved = any(m["status"] != "optimal" and m["bound"] is not None for m in listed)
    criterion = record["criterion"] if record["criterion"] in listed[0] else "bic"
    roomy = not unproved and record["objective"] == "rss"
    names = ["rss", "r2", *["adj_r2", "cp"] * roomy, criterion]
    columns += [models.figure_column(name, listed) for name in dict.fromkeys(names)]
    if unproved:
        columns.append(Column("gap", [models.gap_of(m, in_criterion_units) for m in listed]))
        columns.append(Column("status", [model["status"] for model in listed]))
    return columns


def _by_criterion(record: Record) -> bool:
    return record["chosen_by"] in ("criterion", "path")


def _proof(record: Record) -> list[Paragraph]:
    best, path = record["best"], record["path"]
    if best["status"] == "optimal":
        claim = Paragraph(_claim(record), lead="Proved optimal:", tone="good")
    else:
        text = f"{_WHY_UNPROVED[best['status']]} ({best['status']}).{_what_is_known(record)}"
        claim = Paragraph(text, lead="Not proved.", tone="warning")
    solver = record["solver"]
    if solver != "bnb":
        solver += f" ({record['formulation'] or 'presolve only'})"
    run = f"Solver {solver}, {record['seconds']:.2f} s."
    if len(path) < 2:
        sizes = Paragraph(run)
    elif unproved := [model["size"] for model in path if model["status"] != "optimal"]:
        sizes = Paragraph(f"{_ranges(unproved)}. {run}", lead="Unproved sizes:", tone="warning")
    else:
        sizes = Paragraph(f"The best model of each size shown is proved. {run}")
    return [claim, sizes, *([Paragraph(record["advice"])] if record["advice"] else [])]


def _claim(record: Record) -> str:
    objective, criterion = LABELS[record["objective"]], record["criterion"]
    if record["chosen_by"] == "criterion":
        models_searched = "permitted model"
        if record["cap"] is not None:
            models_searched += f" up to size {record['cap']}"
        if record["most_coefficients"] is not None:
            models_searched += f" with up to {record['most_coefficients']:,} coefficients"
        better = "higher" if criterion == "adj_r2" else "lower"
        return f"no {models_searched} has a {better} {LABELS[criterion]}."
    narrow = " and no more coefficients" * ("contenders" in record)
    claim = f"no permitted model of this size{narrow} has a lower {objective}"
    if record["objective"] != "rss":
        claim += f" than {number(record['best']['objective'], 7)}"
    return f"{claim}. The size was chosen by {LABELS[criterion]}." if criterion else f"{claim}."


def _what_is_known(record: Record) -> str:
    best, by_criterion = record["best"], _by_criterion(record)
    if best["bound"] is None:
        return ""
    name = record["criterion"] if by_criterion else record["objective"]
    side = "above" if name == "adj_r2" else "below"
    scope = {"criterion": "", "path": " on the path"}.get(record["chosen_by"], " of this size")
    if "contenders" in record and not by_criterion:
        scope += " and no more coefficients"
    return (
        f" No model{scope} has {LABELS[name]} {side} {number(best['bound'], 7)}:"
        f" the gap is {models.gap_of(best, by_criterion)}."
    )


def _ranges(sizes: Sequence[int]) -> str:
    """3, 5 to 9"""
    runs = [
        [size for _, size in run]
        for _, run in groupby(enumerate(sizes), key=lambda pair: pair[1] - pair[0])
    ]
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
