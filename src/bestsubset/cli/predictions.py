"""What `predict` prints and writes, and its notes."""

from typing import Any

import pandas as pd

from bestsubset.cli.outputs import Outputs, attempt_all, print_json
from bestsubset.cli.terminal import emit
from bestsubset.report.plain import as_csv, counted
from bestsubset.results import Predictor
from bestsubset.results.records import Record, plain


def deliver_predictions(
    model: Predictor, predicted: Any, scale: str | None, outputs: Outputs
) -> list[str]:
    """Write a vector of predictions, or a table with their intervals. Returns the notes."""
    frame = predicted
    if not isinstance(predicted, pd.DataFrame):
        frame = pd.DataFrame({"prediction": predicted})
    undone = model.logarithm if scale in ("original", "median") else None
    heading = "linear predictor" if scale == "link" else f"predicted {model.mean_name}"
    if undone:
        what = f"median {undone.column}" if scale == "median" else undone.column
        heading = f"predicted {what}"
    response = undone.column if undone else model.response
    figures: Record = {"predictions": frame["prediction"].to_numpy()}
    notes = []
    if interval := frame.attrs.get("interval"):
        figures |= {end: frame[end].to_numpy() for end in ("low", "high")}
        figures["interval"] = interval
        notes.append(f"The columns low and high are a {interval}.")
    _deliver(frame.rename(columns={"prediction": heading}), response, figures, outputs)
    if model.coding.transformed_response and not undone:
        how = " For that, give --scale original." if model.logarithm else ""
        notes.append(f"The predictions are of {model.response}, and are not transformed back.{how}")
    if missing := int(frame["prediction"].isna().sum()):
        cut = ", or one outside a cut's breaks" if model.coding.has_breaks else ""
        how = "" if model.coding.filler else " A model selected with --missing fill fills gaps."
        notes.append(f"No prediction for {counted(missing, 'row')} with a missing value{cut}.{how}")
    return notes


def deliver_survival(model: Predictor, survival: pd.DataFrame, outputs: Outputs) -> list[str]:
    """Write a column of survival for each time. Returns the notes."""
    table = survival.rename(columns=lambda time: f"survival past {time:.15g}")
    figures = {"times": survival.columns.tolist(), "survival": survival.to_numpy()}
    _deliver(table, model.response, figures, outputs)
    if not (unknown := int(survival.isna().any(axis=1).sum())):
        return []
    return [
        f"Some survival is NA in {counted(unknown, 'row')}: a value is missing, or the time is "
        "past the end of the follow-up."
    ]


def _deliver(table: pd.DataFrame, response: str, figures: Record, outputs: Outputs) -> None:
    def show() -> None:
        if outputs.json:
            print_json(plain({"format": 1, "kind": "predictions", "response": response} | figures))
        elif outputs.output is None:
            emit(as_csv(table))

    attempt_all([lambda: outputs.write_table(table), show])
