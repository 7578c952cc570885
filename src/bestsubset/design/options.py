"""The keywords that state a candidate set."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Literal

from bestsubset.errors import InputError, Message
from bestsubset.keywords import check_choice, check_count, check_switch, unknown
from bestsubset.losses import FAMILIES
from bestsubset.losses.family import Family
from bestsubset.losses.objective import Loss
from bestsubset.rules.stated import Rule, names_of, read_rules

HIERARCHIES = ("strong", "weak", "none")
MISSING = ("auto", "drop", "fill")
_NEAREST_MODEL = {
    **dict.fromkeys(
        ["negbin", "negativebinomial", "negbinom", "nbinom", "nbinom2", "nb"],
        Message("`family='negbin'` is negative binomial regression."),
    ),
    "quasipoisson": Message(
        "`family='poisson'` estimates the overdispersion of counts, and allows for it."
    ),
    **dict.fromkeys(
        ["multinomial", "ordinal"],
        "Set one class against the rest, with a formula such as I(y == 'a') ~ x.",
    ),
    **dict.fromkeys(
        ["logistic", "logit", "probit", "quasibinomial"],
        Message("`family='binomial'` is logistic regression."),
    ),
    **dict.fromkeys(
        ["coxph", "survival", "weibull"], Message("`family='cox'` with `event` is Cox's model.")
    ),
    "clogit": Message("`strata` with a yes/no response is conditional logistic regression."),
    "gamma": "For a positive, skewed response, write its log in a formula: log(y) ~ x.",
}
# Each takes a column's name, or a vector with a value for each row.
ROW_KEYWORDS = (
    "weights",
    "frequencies",
    "survey_weights",
    "offset",
    "groups",
    "random",
    "order_by",
    "event",
    "strata",
)


@dataclass(frozen=True, eq=False)
class CandidateOptions:
    formula: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    split_factors: bool = False
    reference: Mapping[str, Any] = field(default_factory=dict)  # column -> level
    hierarchy: Literal["strong", "weak", "none"] = "strong"
    rules: tuple[Rule, ...] = ()
    min_size: int = 0
    weights: Any = None  # a column's name, or a vector: precisions, or a proportion's trials
    frequencies: Any = None  # likewise: how many cases each row stands for
    survey_weights: Any = None  # likewise: sampling weights
    family: str | Family | None = None  # unset: it follows from the response
    offset: Any = None  # a column's name, an expression such as 'log(years)', or a vector
    groups: Any = None  # a column's name or a vector: rows of one group may depend on one another
    random: Any = None  # likewise: the groups of a random intercept
    order_by: Any = None  # likewise: each row's time
    event: Any = None  # a column's name, a test such as 'status == 2', or a vector: Cox's model
    strata: Any = None  # columns' names or a vector; '' keeps forced levels from becoming strata
    intercept: bool = True
    missing: Literal["auto", "drop", "fill"] = "auto"  # what is done about missing predictors
    max_dropped: float = 0.5  # the share of rows that missing predictors may cost
    keep_codes: bool = False  # fit far-off values such as -999 as data

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "CandidateOptions":
        """Check a user's keywords, and read the rules files among them. None means the default."""
        known = [option.name for option in fields(cls)]
        for name in keywords.keys() - known:
            raise unknown(name, known, "keyword")
        given = {name: value for name, value in keywords.items() if value is not None}
        for name in ("include", "exclude", "factors"):
            given[name] = names_of(given.get(name), name)
        given["min_size"] = check_count("min_size", given.get("min_size", 0))
        if "max_dropped" in given:
            given.setdefault("missing", "drop")
        _gather_rules(given)
        return cls(**given)

    @property
    def loss(self) -> Loss | None:
        """That of the family, if one was named."""
        return FAMILIES[self.family] if isinstance(self.family, str) else self.family

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str | None):
            raise InputError.of("`formula` must be text, such as 'y ~ a + b'.")
        if isinstance(self.family, Family):
            self.family.check_definition()
        elif self.family is not None and self.family not in tuple(FAMILIES):
            raise _unknown_family(str(self.family))
        if self.hierarchy not in HIERARCHIES:
            raise unknown(str(self.hierarchy), HIERARCHIES, "hierarchy")
        check_choice("missing", self.missing, MISSING)
        for name in ("split_factors", "intercept", "keep_codes"):
            check_switch(name, getattr(self, name))
        if not isinstance(self.reference, Mapping):
            raise InputError.of("`reference` must map each factor to its reference level.")
        if not isinstance(self.max_dropped, Real) or not 0 <= self.max_dropped <= 1:
            raise InputError("`max_dropped` must be between 0 and 1, not {!r}.", self.max_dropped)
        for name in set(self.include) & set(self.exclude):
            raise InputError(f"{name!r} is both included and excluded.")


def _unknown_family(name: str) -> InputError:
    advice = _NEAREST_MODEL.get(re.sub(r"[\W_]", "", name).lower())
    if advice is None:
        return unknown(name, FAMILIES, "family")
    return InputError("The family {!r} is not offered. {}", name, advice)


def _gather_rules(given: dict[str, Any]) -> None:
    entries = given.get("rules", ())
    if isinstance(entries, str) or not isinstance(entries, Iterable):
        entries = [entries]
    rules: list[Rule] = []
    for entry in entries:
        if isinstance(entry, Rule):
            rules.append(entry)
        elif isinstance(entry, str | os.PathLike):
            stated = read_rules(entry)
            rules += stated["rules"]
            for name in ("include", "exclude"):
                given[name] = names_of(given[name] + stated[name], name)
            given["min_size"] = max(given["min_size"], stated["min_size"])
        else:
            raise InputError(
                f"Give rules such as at_most(1, [...]), or a TOML path, not {entry!r}."
            )
    given["rules"] = tuple(rules)
