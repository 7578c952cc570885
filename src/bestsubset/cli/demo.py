"""The demonstration: the diabetes data, solved by both routes."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import click

import bestsubset as bs
from bestsubset.cli.flags import Command
from bestsubset.cli.interrupts import nothing_to_lose
from bestsubset.cli.outputs import Outputs
from bestsubset.cli.terminal import emit, progress_line

if TYPE_CHECKING:
    import pandas as pd

_RESPONSE = "progression"
_FIRST = """\
1. The diabetes data of Efron et al. (2004): 10 terms, as a mixed-integer program in Pyomo,
   solved by HiGHS.

"""
_SECOND = """
2. The same data with squares and products, as in Bertsimas, King and Mazumder (2016): 64 terms,
   on the built-in branch and bound.

"""
_NEXT = """
On your own table:  bestsubset select FILE -y RESPONSE
"""


@click.command(cls=Command)
def demo() -> int:
    """Solve the diabetes data by both routes."""
    emit(_FIRST)
    with nothing_to_lose():
        from sklearn.datasets import load_diabetes

        table = load_diabetes(as_frame=True, scaled=False).frame
    table = table.rename(columns={"target": _RESPONSE})
    # With warm starts, presolve would prove so small a problem before HiGHS was called.
    if code := _show(table, solver="highs", warm_start=False):
        return code
    emit(_SECOND)
    code = _show(_with_squares_and_products(table), solver="bnb", max_size=8)
    emit(_NEXT)
    return code


def _show(table: "pd.DataFrame", **keywords: Any) -> int:
    with progress_line(quiet=False) as line:
        result = bs.select(table, _RESPONSE, progress=line.search, notify=line.notify, **keywords)
    return Outputs().deliver(result)


def _with_squares_and_products(table: "pd.DataFrame") -> "pd.DataFrame":
    """Of the standardised columns. A column with two values has no square of its own."""
    x = table.drop(columns=_RESPONSE)
    z = (x - x.mean()) / x.std()
    squares = {f"{name}^2": z[name] ** 2 for name in z if z[name].nunique() > 2}
    products = {f"{a}:{b}": z[a] * z[b] for a, b in combinations(z, 2)}
    return z.assign(**squares, **products, **{_RESPONSE: table[_RESPONSE]})
