"""From the flags that were given to a table, a candidate set and the API's keywords."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

import bestsubset as bs
from bestsubset.cli import flags
from bestsubset.cli.interrupts import nothing_to_lose

if TYPE_CHECKING:
    from bestsubset.tables.table import Dataset

Keywords = dict[str, Any]


def given(values: Keywords) -> Keywords:
    """The flags that the user set, with their values as the API takes them."""
    keywords = {name: value for name, value in values.items() if value not in (None, (), {})}
    if "constraints" in keywords:
        keywords["constraints"] = [(terms, *limits) for terms, limits in keywords["constraints"]]
    return keywords


def take(keywords: Keywords, group: Iterable[click.Parameter]) -> Keywords:
    """Remove and return the values of these flags."""
    return {flag.name: keywords.pop(flag.name) for flag in group if flag.name in keywords}


def take_table(keywords: Keywords, **known: Any) -> "Dataset":
    with nothing_to_lose():
        options = bs.ReadOptions(**take(keywords, flags.READING), **known)
        return bs.read_table(keywords.pop("file"), options)


def take_candidates(keywords: Keywords) -> "bs.CandidateSet":
    """Remove the file and every flag that states the candidate set."""
    stated = take(keywords, (*flags.TERMS, *flags.RULES))
    if not stated.keys() & {"response", "formula"}:
        raise click.UsageError("Name the response with -y, or give --formula.")
    with nothing_to_lose():
        stated["rules"] = _take_rules(stated)
        return bs.CandidateSet(take_table(keywords), **stated)


def _take_rules(stated: Keywords) -> list[Any]:
    rules = [*stated.pop("rules", ()), *map(bs.together, stated.pop("together", ()))]
    for make in (bs.requires, bs.at_most, bs.at_least, bs.budget):
        rules += [make(*arguments) for arguments in stated.pop(make.__name__, ())]
    if "max_correlation" in stated:
        rules.append(bs.max_correlation(stated.pop("max_correlation")))
    return rules
