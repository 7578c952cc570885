"""What is said of a comparison, of inference on held-out rows, of stability and of a simulation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bestsubset.losses import LOSSES
from bestsubset.report.document import Column, Document, Paragraph, Record, Section, table_of
from bestsubset.report.models import LABELS, terms_of, test_sections
from bestsubset.report.plain import aligned, counted, fixed, is_finite, listed, number, percent

if TYPE_CHECKING:
    from bestsubset.results.studies import Comparison, Inference, MethodScore, Simulation, Stability

MEASURES = {
    "relative_test_error": "relative test error",
    "relative_risk": "relative risk",
    "variance_explained": "variance explained",
    "nonzeros": "nonzeros",
    "f_score": "F-score",
}


def method_name(method: str) -> str:
    names = {
        "both": "two-way stepwise",
        "top_down": "top-down",
        "best_subset_ridge": "subset + ridge",
    }
    return names.get(method, method.replace("_", " "))


def describe_comparison(study: Comparison) -> Document:
    rows = study.methods
    methods = Column("method", [method_name(row["method"]) for row in rows], words=True)
    measure = {"squared": "test MSE", "absolute": "test MAE"}.get(study.loss, "deviance")
    deviance = "RSS" if study.loss in LOSSES else "deviance"
    scored = [place for place, row in enumerate(rows) if is_finite(row["error"])]
    table = table_of(
        methods,
        Column(measure, aligned(row["error"] for row in rows)),
        Column("std error", aligned((row["std_error"] for row in rows), 3)),
        Column("above lowest", [_difference(row) for row in rows]),
        Column("AUC", [fixed(row.get("auc"), 3) for row in rows]),
        Column("concordance", [fixed(row.get("concordance"), 3) for row in rows]),
        Column("Brier", [number(row.get("brier"), 3) for row in rows]),
        Column("size", [number(row["size"]) for row in rows]),
        Column(
            "RSS over best" if study.loss in LOSSES else "over best", [_excess(row) for row in rows]
        ),
        Column("seconds", [fixed(row["seconds"], 2) for row in rows]),
        chosen=min(scored, key=lambda place: rows[place]["error"], default=None),
    )
    key = (
        f"Test error: {study.scheme}, with all tuning inside the training rows. Size, terms "
        f"and {deviance} are of each method's model on all rows, against the best subset of the "
        "same size."
    )
    if study.options["criterion"] is None and study.criterion in LABELS:
        key += f" Sizes are chosen by the default criterion, {LABELS[study.criterion]} on all rows."
    if any(row["optimum_status"] != "optimal" for row in rows):
        key += " ≥ marks a size whose best subset was not proved."
    terms = table_of(methods, Column("terms", [terms_of(r["terms"]) for r in rows], words=True))
    skipped = [f"Left out {method_name(name)}: " + why for name, why in study.skipped.items()]
    return Document(
        f"Methods compared for {study.response}: {counted(study.rows['used'], 'row')}",
        evidence=[Section("The terms that each method selects", [terms])],
        answer=[Section("On the same folds", [table, Paragraph(key, tone="quiet")])],
        notes=[*skipped, *study.notes],
    )


def _difference(row: MethodScore) -> str:
    value, error = number(row["difference"], 4), row["difference_std_error"]
    return f"{value} ± {number(error, 4)}" if error and is_finite(error) else value


def _excess(row: MethodScore) -> str:
    at_least = row["optimum_status"] != "optimal" and is_finite(row["excess"])
    excess = percent(round(row["excess"], 7))
    return f"≥ {excess}" if at_least else excess


def describe_inference(study: Inference) -> Document:
    lead = f"Selected on {counted(study.rows['selection'], 'row')}:"
    parts = [
        Paragraph(f"{terms_of(study.terms)} ({study.status})", lead),
        Paragraph(f"The tests and intervals use only the other {study.rows['inference']:,} rows."),
    ]
    return Document(
        f"Inference after selection for {study.response}",
        evidence=test_sections(study.tests, study.family_loss),
        answer=[Section("The split", parts)],
        notes=study.notes,
    )


def describe_stability(study: Stability) -> Document:
    seen = [term for term in study.terms if term["frequency"] or term["selected"]]
    terms = table_of(
        Column("term", [term["name"] for term in seen], words=True),
        Column("selected in", [percent(term["frequency"]) for term in seen]),
        Column("std error", [percent(term["std_error"]) for term in seen]),
        Column("on all rows", ["yes" if term["selected"] else "" for term in seen], words=True),
    )
    unseen = []
    if never := len(study.terms) - len(seen):
        unseen.append(Paragraph(f"Never selected: {counted(never, 'term')}.", tone="quiet"))
    models = table_of(
        Column("selected in", [percent(model["frequency"]) for model in study.models]),
        Column("model", [terms_of(model["terms"]) for model in study.models], words=True),
    )
    sizes = listed(f"{entry['size']} in {percent(entry['frequency'])}" for entry in study.sizes)
    parts = [
        Paragraph(terms_of(study.selected), lead="Selected on all rows:"),
        Paragraph(sizes, lead="Sizes:"),
    ]
    if study.share_proved is not None:
        parts.append(Paragraph(f"{percent(study.share_proved)} of searches", lead="Proved:"))
    resamples = counted(study.resamples, "bootstrap resample")
    return Document(
        f"Stability of {method_name(study.method)} for {study.response}: {resamples}",
        evidence=[
            Section("How often each term is selected", [terms, *unseen]),
            Section("The most frequent models", [models]),
        ],
        answer=[Section("In all", parts)],
        notes=study.notes,
    )


def scenarios(summary: Sequence[Record]) -> dict[str, list[Record]]:
    """Group the summary's rows by their setting, correlation and coefficients."""
    groups: dict[str, list[Record]] = {}
    for row in summary:
        name = f"{row['setting']}, ρ = {row['rho']:g}, beta type {row['beta_type']}"
        groups.setdefault(name, []).append(row)
    return groups


def describe_simulation(study: Simulation) -> Document:
    return Document(
        "Simulation: means over the repetitions, by signal-to-noise ratio (SNR)",
        evidence=[_scenario(name, rows) for name, rows in scenarios(study.summary).items()],
        notes=study.notes,
    )


def _scenario(name: str, rows: Sequence[Record]) -> Section:
    rows = sorted(rows, key=lambda row: row["snr"])
    ratios = [row["snr"] for row in rows]
    firsts = [number(snr, 3) if ratios.index(snr) == row else "" for row, snr in enumerate(ratios)]
    table = table_of(
        Column("SNR", firsts),
        Column("method", [method_name(row["method"]) for row in rows], words=True),
        *(
            Column(title.replace("relative", "rel."), [fixed(row[key], 3) for row in rows])
            for key, title in MEASURES.items()
        ),
        Column("proved", [percent(row["share_proved"]) for row in rows]),
    )
    repetitions = counted(min(row["repetitions"] for row in rows), "repetition")
    return Section("Results", [Paragraph(f"{name}; {repetitions}", lead="Setting:"), table])
