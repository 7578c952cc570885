"""A frozen record of how a table became a design, used again on new rows."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bestsubset.design.coding.recipes import (
    Blend,
    Cell,
    Factors,
    Recipe,
    Variables,
    checked,
    has_level,
)
from bestsubset.design.coding.splines import Intervals, Spline, basis_of
from bestsubset.design.filling.filler import Rows
from bestsubset.design.filling.new_rows import ModelFiller
from bestsubset.design.frame.columns import (
    BLANK,
    Factor,
    as_factor,
    distinct,
    label,
    read_quantity,
    spelling,
)
from bestsubset.design.frame.table import Frame, check_cells
from bestsubset.errors import InputError, listed, quoted
from bestsubset.keywords import unknown
from bestsubset.linalg.compensated import careful_dot
from bestsubset.linalg.observations import Floats, Ints
from bestsubset.losses import FAMILIES, SQUARED
from bestsubset.losses.objective import Loss
from bestsubset.tables.table import ReadOptions

TRUTH = ("False", "True")  # the classes of a comparison
_CELLS_PER_BLOCK = 1 << 22  # of new rows that are coded at a time
_GENERALISED = ("family", "classes", "offset_name", "offset")


@dataclass(frozen=True)
class Coding:
    """How a table's rows become columns. A term with no recipe is the column of its name."""

    terms: tuple[str, ...]
    recipes: Mapping[str, Recipe]
    cells: Mapping[Factors, tuple[Cell, ...]]  # those that the fitted rows had
    response: str
    transformed_response: bool
    # Where columns stood in a table of predictors only, so that an array can stand in for it.
    places: Mapping[str, int]
    table_width: int
    # Each known cell's share of the fitted rows. With them, `combine` accepts unknown cells.
    shares: Mapping[Factors, Floats] = field(default_factory=dict, compare=False)
    loss: Loss = SQUARED  # the family's own
    classes: tuple[str, ...] = ()  # of a response that was not numbers; the event is last
    offset_name: str | None = None
    offset: Recipe | None = None  # None also for a vector, which new rows cannot supply
    filler: ModelFiller | None = None  # without one, a row with a gap is coded as NaN

    @property
    def family(self) -> str:
        return self.loss.family

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        if not self.recipes:
            return self.terms
        return tuple(name for term in self.terms for name in self.recipe(term).columns)

    @cached_property
    def starts(self) -> Ints:
        """Term t owns columns starts[t] to starts[t + 1]."""
        if not self.recipes:
            return np.arange(len(self.terms) + 1)
        widths = [len(self.recipes[t].columns) if t in self.recipes else 1 for t in self.terms]
        return np.cumsum([0, *widths], dtype=np.intp)

    @cached_property
    def index(self) -> dict[str, int]:
        return dict(zip(self.terms, range(len(self.terms)), strict=True))

    @property
    def sources(self) -> list[str]:
        """The columns that new rows must have."""
        recipes = [*map(self.recipe, self.terms), *filter(None, [self.offset])]
        return list(dict.fromkeys(n for r in recipes for n in r.sources))

    @property
    def mean_name(self) -> str:
        """What a model predicts: the response, the probability of its event, or a ratio."""
        if self.loss.outcome == "times":
            return "relative hazard"
        if self.loss.outcome == "matched":
            return f"relative odds of {self.event_name}"
        return f"P({self.event_name})" if self.loss.outcome == "classes" else self.response

    @property
    def event_name(self) -> str:
        if self.classes and self.response.startswith("cbind("):
            return self.classes[1]
        if self.classes and self.classes != TRUTH:
            return f"{self.response} = {self.classes[1]}"
        return self.response

    @cached_property
    def levels(self) -> dict[str, set[str]]:
        """Each factor's levels."""
        levels: dict[str, set[str]] = defaultdict(set)
        for factors, known in self.cells.items():
            for name, own in zip(factors, zip(*known, strict=True), strict=False):
                levels[name].update(own)
        return dict(levels)

    @cached_property
    def text_levels(self) -> dict[str, set[str]]:
        """The levels of factors that are not plain numbers, for reading a file of new rows."""
        return text_levels_of(self.levels)

    @property
    def bases(self) -> list[Spline | Intervals]:
        """The splines and intervals that its terms use."""
        expressions = (each for recipe in self.recipes.values() for each in recipe.numbers)
        return list(filter(None, map(basis_of, expressions)))

    @property
    def has_breaks(self) -> bool:
        return any(type(basis) is Intervals for basis in self.bases)

    def recipe(self, term: str) -> Recipe:
        return self.recipes.get(term) or Recipe((term,), (term,))

    def span(self, term: str) -> slice:
        return slice(*self.starts[self.index[term] : self.index[term] + 2])

    def restricted(self, terms: Iterable[str]) -> "Coding":
        """Return the coding of only these terms, in the order given."""
        terms = tuple(terms)
        for term in terms:
            if term not in self.index:
                raise unknown(term, self.terms, "term")
        recipes = {term: self.recipes[term] for term in terms if term in self.recipes}
        cells = {key: self.cells[key] for r in recipes.values() for key in r.crossings}
        part = replace(self, terms=terms, recipes=recipes, cells=cells)
        places = {name: self.places[name] for name in part.sources if name in self.places}
        return replace(part, places=places, filler=self.filler and self.filler.restricted(part))

    def combine(
        self, new_rows: Any, coefficients: Sequence[float] | Floats, offset: Any = None
    ) -> Floats:
        """Multiply the coded rows by the coefficients, and add the offset, which may be given.

        The columns of factors are not formed.
        """
        frame = self.frame_of(new_rows)
        values = np.asarray(coefficients, float)
        coding = self if offset is None else replace(self, offset=None)
        offsets = self._offsets(frame, offset)
        block, columns, recipes, variables = coding._filled(frame)
        total = careful_dot(block, values[columns]) + offsets
        for term, recipe in recipes.items():
            shares = self.shares.get(recipe.factors)
            for rows in _blocks(frame.rows, recipe.numeric_width):
                own = variables.on_rows(slice(rows.start, rows.stop))
                total[rows.start : rows.stop] += recipe.combine(
                    values[self.span(term)], own, rows, shares
                )
        return total

    def gap_variances(self, new_rows: Any, coefficients: Floats) -> Floats:
        """The variance that each row's filled gaps leave in `combine`; 0 for a row with none."""
        frame = self.frame_of(new_rows)
        if self.filler is None:
            return np.zeros(frame.rows)
        rows, _ = replace(self, offset=None)._read(frame)
        terms = [(self.recipe(term), coefficients[self.span(term)]) for term in self.terms]
        blocks = _blocks(frame.rows, self.filler.columns.width)
        parts = (rows.on_rows(slice(block.start, block.stop)) for block in blocks)
        return np.concatenate([self.filler.variances(part, terms) for part in parts])

    def frame_of(self, new_rows: Any) -> Frame:
        # A Series labelled by the columns' names is one row, as `table.iloc[0]` gives it.
        if isinstance(new_rows, pd.Series) and new_rows.index.isin(self.sources).any():
            new_rows = new_rows.to_dict()
        return Frame(new_rows, ReadOptions(levels=self.text_levels), self.levels)

    def matrix(self, new_rows: Any) -> Floats:
        """Code new rows, without the intercept; NaN where a gap is not filled."""
        return next(self.matrices(new_rows, whole=True))[1]

    def matrices(self, new_rows: Any, whole: bool = False) -> Iterator[tuple[slice, Floats]]:
        """Yield the same as `matrix`, for a block of rows at a time."""
        frame, width = self.frame_of(new_rows), len(self.column_names)
        if whole:
            check_cells(frame.rows, width, ". Predict fewer rows at a time")
        block, columns, recipes, variables = replace(self, offset=None)._filled(frame)
        blocks = [range(frame.rows)] if whole else _blocks(frame.rows, width)
        for rows in blocks:
            own = variables.on_rows(part := slice(rows.start, rows.stop))
            x = np.zeros((len(rows), width))
            x[:, columns] = block[part]
            for term, recipe in recipes.items():
                recipe.fill(x[:, self.span(term)], own, rows, predicting=True)
                if recipe.factors and not self.filler:
                    x[own.cells[recipe.factors] < 0, self.span(term)] = np.nan
            yield part, x

    def _offsets(self, frame: Frame, given: Any) -> Floats | float:
        if self.offset_name is None:
            if given is not None:
                raise InputError.of("The model was fitted with no offset, so it takes no `offset`.")
            return 0.0
        if given is not None:
            named = isinstance(given, str)
            series = (
                frame.column(frame.spelt(given)) if named else frame.vector(given, "the offset")
            )
            return read_quantity(series, "the offset", [])
        if self.offset is None:
            raise InputError.of(
                "The model's offset was given as a vector, so give the new rows' as `offset`."
            )
        absent = [name for name in self.offset.sources if frame.spelt(name) not in frame.places]
        if absent:
            raise InputError(f"The new rows lack {listed(absent)}, which the offset needs.")
        numbers = {
            name: read_quantity(frame.column(frame.spelt(name)), f"column {quoted(name)}", [])
            for name in self.offset.sources
        }
        return self.offset.product(Variables(numbers, {}), range(frame.rows))[:, 0]

    @property
    def is_linear_model(self) -> bool:
        """Whether the coded rows times the coefficients are the predictions."""
        return self.loss == SQUARED and self.offset_name is None

    def to_dict(self) -> dict[str, Any]:
        """Return plain data, with lists for tuples, as JSON gives it back."""
        record = asdict(replace(self, filler=None))
        record["cells"] = [{"factors": key, "known": known} for key, known in self.cells.items()]
        del record["shares"], record["loss"], record["filler"]
        if self.filler:
            record["filling"] = self.filler.to_dict()
        record["family"] = self.family
        for name in self.loss.estimated:  # JSON has no infinity
            value = getattr(self.loss, name)
            record[name] = value if value < np.inf else None
        if self.is_linear_model:
            record = {name: value for name, value in record.items() if name not in _GENERALISED}
        return json.loads(json.dumps(record))

    @classmethod
    def from_dict(cls, record: Any) -> "Coding":
        try:
            cells = {
                _texts(entry["factors"]): tuple(map(_texts, entry["known"]))
                for entry in record["cells"]
            }
            coding = cls(
                _texts(record["terms"]),
                {term: _recipe(entry, cells) for term, entry in record["recipes"].items()},
                cells,
                _texts([record["response"]])[0],
                bool(record["transformed_response"]),
                {name: int(place) for name, place in record["places"].items()},
                int(record["table_width"]),
                **(_generalised(record) if "family" in record else {}),
            )
            if any(len(cell) != len(key) for key, known in cells.items() for cell in known):
                raise ValueError("a cell does not fit its factors")
            if not all(0 <= place < coding.table_width for place in coding.places.values()):
                raise ValueError("a column lies outside its table")
            if len(coding.index) < len(coding.terms):
                raise ValueError("a term is repeated")
            if not set(coding.sources).issuperset(name for key in cells for name in key):
                raise ValueError("it has levels that belong to no term")
            if "filling" in record:
                coding = replace(coding, filler=ModelFiller.from_dict(record["filling"], coding))
        except KeyError as error:
            raise InputError(f"The saved coding is damaged: it lacks {error}.") from None
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"The saved coding is damaged: {error}.") from None
        return coding

    def _filled(self, frame: Frame) -> tuple[Floats, Ints, dict[str, Recipe], Variables]:
        """Read the terms that are plain numeric columns, their places, and the other terms."""
        rows, recipes = self._read(frame)
        block, plain, variables = self.filler.filled(rows) if self.filler else rows
        return block, self.starts[[self.index[term] for term in plain]], recipes, variables

    def _read(self, frame: Frame) -> tuple[Rows, dict[str, Recipe]]:
        """Return the rows with their gaps, and the recipes of the terms outside `block`."""
        indices = self._find_columns(frame)
        plain = [t for t in self.terms if t not in self.recipes and frame.numeric[indices[t]]]
        block = frame.numbers([indices[term] for term in plain])
        with np.errstate(all="ignore"):
            suspects = ~np.isfinite(block @ np.ones(len(plain)))
        if np.isinf(block[suspects]).any():
            plain, block = [], block[:, :0]  # term by term, the row is named
        taken = set(plain)
        recipes = {term: self.recipe(term) for term in self.terms if term not in taken}
        inputs = {read for recipe in recipes.values() for read in recipe.inputs}
        numeric = {read for read in inputs if isinstance(read, str)}
        columns = {name: frame.data.iloc[:, indices[name]] for name in numeric.union(*self.cells)}
        numbers: dict[Any, Floats] = {
            n: read_quantity(columns[n], f"column {quoted(n)}", []) for n in sorted(numeric)
        }
        strict = {recipe.factors for recipe in recipes.values()} - self.shares.keys()
        cells: dict[Factors, Ints] = {}
        blends: dict[Factors, Blend] = {}
        for key, known in self.cells.items():
            found = _match_each(key, known, columns, key in strict)
            cells[key] = _place_rows(key, known, found, key in strict)
            if self.filler and (cells[key] < 0).any():
                blends[key] = self.filler.blend(key, known, found)
        for read in inputs - numeric:
            numbers[read] = has_level(cells[read[1],], self.cells[read[1],], read[2])
        return Rows(block, plain, Variables(numbers, cells, blends=blends)), recipes

    def _find_columns(self, frame: Frame) -> Mapping[str, int]:
        sources = self.sources
        # A column that the model knows under its exact name cannot stand in for another.
        own = set(sources)
        spelt = {name: name if frame.spelt(name) in own else frame.spelt(name) for name in sources}
        absent = [name for name in sources if spelt[name] not in frame.places]
        numbered = not frame.named or (absent and frame.data.columns.dtype.kind == "i")
        if numbered and self.table_width and self.places.keys() >= set(sources):
            if frame.width != self.table_width:
                raise InputError(
                    f"The new rows have {frame.width:,} columns and no names, but the model "
                    f"was fitted to {self.table_width:,} columns."
                )
            return self.places
        if len(absent) > 1 or (absent and not frame.named):
            raise InputError(f"The new rows lack columns that the model needs: {listed(absent)}.")
        return {name: frame.place(spelt[name]) for name in sources}


def _blocks(rows: int, width: int) -> list[range]:
    step = max(_CELLS_PER_BLOCK // max(width, 1), 1)
    return [range(first, min(first + step, rows)) for first in range(0, max(rows, 1), step)]


def _texts(record: Any) -> tuple[str, ...]:
    if not isinstance(record, list) or not all(isinstance(text, str) for text in record):
        raise TypeError("names must be text")
    return tuple(record)


def _generalised(record: Any) -> dict[str, Any]:
    family, classes, name, offset = (record[key] for key in _GENERALISED)
    if family not in FAMILIES:
        raise ValueError(f"{family!r} is not a family")
    if len(_texts(classes)) not in (
        0,
        2 if FAMILIES[family].outcome in ("classes", "matched") else 0,
    ):
        raise ValueError("its classes do not fit its family")
    if offset is not None:
        offset = _recipe(offset, {})
        if name is None or offset.width != 1:
            raise ValueError("its offset is not one named column")
    name = None if name is None else _texts([name])[0]
    return {
        "loss": _with_parameters(FAMILIES[family], record),
        "classes": tuple(classes),
        "offset_name": name,
        "offset": offset,
    }


def _with_parameters(loss: Loss, record: Any) -> Loss:
    values = {name: np.inf if record[name] is None else record[name] for name in loss.estimated}
    for name, value in values.items():
        if type(value) not in (int, float) or not value > 0:
            raise ValueError(f"its {name} is not a positive number")
    return replace(loss, **values) if values else loss


def _recipe(record: Any, cells: Mapping[Factors, tuple[Cell, ...]]) -> Recipe:
    recipe = Recipe(
        _texts(record["columns"]),
        tuple(map(checked, record["numbers"])),
        _texts(record["factors"]),
        tuple(map(int, record["coded"])),
    )
    known = len(cells[recipe.factors]) if recipe.factors else 0
    inside = all(0 <= place < known for place in recipe.coded)
    inside &= all(r[2:] in cells[r[1],] for r in recipe.inputs if isinstance(r, tuple))
    if not inside or not 0 < recipe.width == len(recipe.columns):
        raise ValueError("a term's columns do not fit its recipe")
    return recipe


def _place_rows(
    factors: Factors, known: tuple[Cell, ...], found: Sequence[Factor], strict: bool
) -> Ints:
    """Return each new row's place among the known cells. If `strict`, any other is an error."""
    if len(factors) == 1:
        return found[0].codes
    codes = [factor.codes for factor in found]
    indices = pd.MultiIndex.from_tuples(known).get_indexer(
        pd.MultiIndex([factor.levels for factor in found], codes)
    )
    unseen = np.flatnonzero((indices < 0) & (np.min(codes, axis=0) >= 0))
    indices[unseen] = len(known)
    if strict and len(unseen):
        row = unseen[0]
        cell = [factor.levels[factor.codes[row]] for factor in found]
        raise InputError(
            f"Row {row + 1:,} has {listed(cell)} in {listed(factors)}, a combination that the "
            "model was not fitted to."
        )
    return indices


def cells_of(factors: Factors, known: tuple[Cell, ...], columns: Mapping[str, pd.Series]) -> Ints:
    """Return each new row's place among the known cells, or −1 where a value is missing."""
    return _place_rows(factors, known, _match_each(factors, known, columns, True), True)


def places_among(column: pd.Series, name: str, levels: list[str]) -> Ints:
    """Return each new row's place among these levels, or −1 where it has none of them."""
    codes = _match(column, name, levels, strict=False).codes
    return np.where(codes < len(levels), codes, -1)


def _match_each(
    factors: Factors, known: tuple[Cell, ...], columns: Mapping[str, pd.Series], strict: bool
) -> list[Factor]:
    return [
        _match(columns[name], name, list(dict.fromkeys(levels)), strict)
        for name, levels in zip(factors, zip(*known, strict=True), strict=True)
    ]


def _match(column: pd.Series, name: str, levels: list[str], strict: bool) -> Factor:
    """Match new values to the fitted levels, or to a further one that has no name.

    Another spelling will do where only one level has it.
    """
    new = as_factor(*distinct(column, name), in_order=True).on_rows(slice(None))
    if BLANK in levels and BLANK not in new.levels:
        new = new.with_blank_level()
    exact = set(levels)
    alike = defaultdict(list)
    for level in levels:
        alike[_loosely(level)].append(level)
    matches = [[level] if level in exact else alike[_loosely(level)] for level in new.levels]
    unseen = [place for place, match in enumerate(matches) if len(match) != 1]
    if unseen and strict:
        row = np.isin(new.codes, unseen).argmax()
        raise InputError(
            f"Column {quoted(name)} has {listed(new.levels[place] for place in unseen)} "
            f"(first in row {row + 1:,}), which the model was not fitted to; its levels are "
            f"{listed(levels)}."
        )
    return new.relabelled([match[0] if len(match) == 1 else "" for match in matches], [*levels, ""])


def text_levels_of(levels: Mapping[str, set[str]]) -> dict[str, set[str]]:
    """Keep the columns whose levels are not all plain numbers."""
    return {name: own for name, own in levels.items() if not all(map(_is_plain_number, own))}


def _is_plain_number(level: str) -> bool:
    number = _loosely(level)
    return isinstance(number, float) and label(number) == level


def _loosely(level: str) -> str | float:
    with contextlib.suppress(ValueError):
        if abs(float(level)) < 1e15:
            return float(level)
    return spelling(level)
