"""Each term's columns: which cells of its factors are coded, and the matrix that results."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bestsubset.design.coding.coding import Coding
from bestsubset.design.coding.recipes import (
    Cell,
    Expression,
    Factors,
    Input,
    Recipe,
    Variables,
    has_level,
    is_comparison,
    outside_breaks,
    width_of,
)
from bestsubset.design.coding.splines import Intervals, Logical, basis_of, restated
from bestsubset.design.filling.filler import Rows
from bestsubset.design.filling.gaps import Gaps, filling_note, in_any, mostly_empty, without_gaps
from bestsubset.design.formula.terms import Part, is_column, loose_name
from bestsubset.design.frame.columns import Factor, as_factor, distinct, label
from bestsubset.design.frame.sample import check_levels, check_range, varies_within_range
from bestsubset.design.frame.table import check_cells
from bestsubset.design.model_frame import ModelFrame
from bestsubset.design.response_columns import check_level
from bestsubset.errors import InputError, joined, quoted
from bestsubset.keywords import unknown, unused
from bestsubset.linalg.observations import Flags, Floats, Ints

INTERCEPT = "(Intercept)"
MOST_DUMMIES = 100  # a factor with more levels is absorbed
MOST_SPARE_COLUMNS = 1000  # a term with more columns than this must have as many rows


class ModelMatrix:
    """As R's model.matrix: `x`, with the `coding` that makes it again from new rows.

    In `x`, the `absorbed` term has a single column of zeros.
    """

    def __init__(self, model: ModelFrame) -> None:
        self._model = model
        self._factors: dict[str, Factor] = {}
        self._factor_gaps: dict[str, Flags] = {}
        self._known: dict[Factors, tuple[Cell, ...]] = {}
        self._numbers: dict[Input, Floats] = {}
        self._cells: dict[Factors, Ints] = {}
        self._recipes: dict[str, Recipe] = {}
        self._columns = len(model.terms.names)
        self.variables = Variables(self._numbers, self._cells, model.response.weights.frequencies)
        self.whole: dict[str, Recipe] = {}  # interactions coded by contrasts, with all their cells
        self.labels: dict[str, list[str]] = {}  # of the `numbers` in each recipe
        self.pieces: dict[str, dict[frozenset[tuple[str, str]], str]] = {}  # of split terms
        self._absorbable: dict[str, tuple[bool, int]] = {}  # whether forced in, and its levels

        terms, in_block = model.terms, model.sample.in_block
        special = [name for name in terms.names if name not in in_block or name == INTERCEPT]
        if terms.parts:
            special += [name for name in terms.names if not self._is_plain(terms.parts[name])]
        self._taken = {INTERCEPT, *terms.names} if special else set()
        for name in dict.fromkeys(special):
            self._add(name)
        names = terms.names
        if self.pieces:
            names = [n for name in names for n in self.pieces.get(name, {0: name}).values()]
        for name in model.unmatched:
            if name not in names and name not in model.absent:
                raise unknown(name, [*model.frame.places, *names], "column or term")
        if excluded := set(model.unmatched).intersection(names):
            model.absent |= dict.fromkeys(excluded, "it is excluded")
            names = [name for name in names if name not in excluded]
        self.coding = self._coding(names)
        self.absorbed = max(self._absorbable, key=self._absorbable.__getitem__, default=None)
        for name, (is_forced, _) in self._absorbable.items():
            if name != self.absorbed or not is_forced:
                self._check_levels(self._recipes[name].factors)
        layout = narrowed(self.coding, self.absorbed)
        self.gaps: Gaps | None = None  # None unless gaps are filled, here and in new rows
        self.filled: dict[str, int] = {}  # each column's number of gaps
        self.notes: list[str] = []
        block = model.sample.block
        if model.fills:
            block, in_block = self._fill()
        self.x = assemble(layout, self.variables, block, in_block, model.rows.used)
        self._check_computed()

    def _fill(self) -> tuple[Floats, dict[str, int]]:
        """Return the plain terms' columns with their gaps filled, and the place of each."""
        sample, coding, cases = self._model.sample, self.coding, self._cases
        names = [term for term in coding.terms if term not in coding.recipes]
        plain = replace(coding, terms=tuple(names), recipes={})
        block = assemble(
            plain, self.variables, sample.block, sample.in_block, self._model.rows.used
        )
        rows = Rows(block, names, self.variables)
        lacking = sample.missing({*names, *(n for n in self._numbers if isinstance(n, str))})
        factors = {n: gaps for n, gaps in self._factor_gaps.items() if n in coding.levels}
        blank = mostly_empty(factors, cases)
        unknown_levels = {name: gaps for name, gaps in factors.items() if name not in blank}
        self.gaps = Gaps(lacking, unknown_levels).learned(rows, coding, self.whole.values())
        block, _, self.variables = self.gaps.filled(rows)
        if every := lacking | factors:
            counts = {name: int(gaps.sum()) for name, gaps in every.items()}
            self.filled = dict(sorted(counts.items(), key=lambda entry: -entry[1]))
            levels = {name: self._factors[name] for name in factors if name not in lacking}
            self.notes.append(filling_note(self.filled, levels, in_any(every, len(cases))))
        return block, {name: place for place, name in enumerate(names)}

    @property
    def _cases(self) -> Floats:
        frequencies = self.variables.frequencies
        return np.ones(len(self._model.rows.used)) if frequencies is None else frequencies

    def margins(self) -> dict[str, list[str]]:
        """Return the terms that each interaction rests on; for a split one, those of its levels."""
        terms, found = self._model.terms, {}
        if not terms.parts:
            return {}
        for name in terms.names:
            if not (margins := terms.margins(name)):
                continue
            for cell, piece in self.pieces.get(name, {frozenset(): name}).items():
                own = [self._piece_within(margin, cell) for margin in margins]
                if piece in self.coding.index and any(own):
                    found[piece] = [margin for margin in own if margin]
        return found

    def _piece_within(self, name: str, cell: frozenset[tuple[str, str]]) -> str | None:
        if name not in self.pieces:
            return name
        factors = {part.expression for part in self._model.terms.parts_of(name)}
        return self.pieces[name].get(frozenset(pair for pair in cell if pair[0] in factors))

    def _is_factor(self, part: Part) -> bool:
        others = self._model.sample.others
        return part.categorical or isinstance(others.get(part.expression), Factor)  # type: ignore[arg-type]

    def _is_plain(self, parts: tuple[Part, ...]) -> bool:
        return is_column(parts) and not self._needs_both_values(parts[0], parts)

    def _needs_both_values(self, part: Part, parts: tuple[Part, ...]) -> bool:
        """Whether a part is a logical that, as a factor, would keep its reference level."""
        expression, model = part.expression, self._model
        if isinstance(expression, str):
            is_logical = model.frame.is_logical(expression) and not self._is_factor(part)
        else:
            is_logical = is_comparison(expression)
        return is_logical and bool(model.terms.parts) and not self._is_spanned(part, parts)

    def _expression(self, part: Part, parts: tuple[Part, ...]) -> Expression:
        if self._needs_both_values(part, parts):
            return Logical.expression(part.expression)
        return part.expression

    def _add(self, name: str) -> None:
        model = self._model
        parts = model.terms.parts_of(name)
        factors = tuple(str(part.expression) for part in parts if self._is_factor(part))
        numbers = tuple(
            self._expression(p, parts) for p in parts if not (factors and self._is_factor(p))
        )
        recipe = Recipe((name,), numbers, factors)
        for read in recipe.inputs:
            if read not in self._numbers:
                self._numbers[read] = self._read(read)
        if not factors and name != INTERCEPT and all(isinstance(each, str) for each in numbers):
            # A product of columns, of which a formula can have thousands, has nothing to code.
            check_cells(len(model.rows.used), self._columns)
            self._recipes[name], self.labels[name] = recipe, [part.label for part in parts]
            return
        known = self._cross(factors) if factors else ((),)
        coded = self._coded_cells(parts, known) if factors else [0]
        width = math.prod(map(width_of, numbers))
        if (
            not numbers
            and len(coded) + model.intercept == len(known)
            and self._absorbs(name, known)
        ):
            self._absorbable[name] = self._is_forced(name), len(known)
        else:
            self._check_levels(factors)
            self._columns += width * len(coded) - 1
        self._check_width(name, width * len(coded))

        contrasted = tuple(self._contrasted(p, parts) for p in parts if not self._is_factor(p))
        keep_all = len(parts) > 1 and (bool(factors) or contrasted != numbers)
        titled = range(len(known)) if keep_all else coded
        titles = {place: self._titles(name, parts, known[place]) for place in titled}
        # Which of a cell's columns are left, once reference intervals are taken out.
        spare = [width_of(a) - width_of(b) for a, b in zip(numbers, contrasted, strict=True)]
        left = [
            all(column >= first for column, first in zip(choice, spare, strict=True))
            for choice in itertools.product(*(range(width_of(each)) for each in numbers))
        ]
        whole = recipe.learned(self.variables)
        labels = [part.label for part in parts if not self._is_factor(part)]
        for written, expression in zip(labels, whole.numbers, strict=True):
            self._check_breaks(written, expression)
        recipe = replace(whole, numbers=contrasted).learned(self.variables) if any(spare) else whole

        def over(indices: list[int], every_interval: bool = False) -> Recipe:
            kept = [every_interval or stays for stays in left]
            columns = tuple(t for place in indices for t in itertools.compress(titles[place], kept))
            chosen = whole if every_interval else recipe
            return replace(chosen, columns=columns, coded=tuple(indices) if factors else ())

        if not (factors and model.options.split_factors):
            self.labels[name] = labels
            self._recipes[name] = over(coded)
            lacks_cells = len(coded) < len(known) - (model.intercept and not numbers)
            if keep_all and (lacks_cells or any(spare)):
                self.whole[name] = over(list(titles), every_interval=True)
            return
        self.pieces[name] = {}
        for place in coded:
            piece = over([place])
            title = piece.columns[0]
            self._recipes[title], self.labels[title] = piece, labels
            self.pieces[name][frozenset(zip(factors, known[place], strict=True))] = title

    def _check_width(self, name: str, columns: int) -> None:
        rows = len(self._model.rows.used)
        advice = f". {quoted(name)} has {columns:,} of them"
        check_cells(rows, self._columns, advice if columns > 1 else "")
        if columns > max(rows, MOST_SPARE_COLUMNS):
            raise InputError(
                f"{quoted(name)} has {columns:,} columns, and there are only {rows:,} rows to "
                "estimate them from; give its splines, polynomials or factors fewer columns."
            )

    def _absorbs(self, name: str, known: tuple[Cell, ...]) -> bool:
        options = self._model.options
        if options.split_factors or any(rule.kind == "max_correlation" for rule in options.rules):
            return False  # both need the dummies
        return len(known) > MOST_DUMMIES and self._model.response.loss.has_intercept

    def _is_forced(self, name: str) -> bool:
        include = self._model.options.include
        if name in self._model.sample.others:
            return name in include
        return loose_name(name) in map(loose_name, include)

    def _check_levels(self, factors: Factors) -> None:
        for name in factors:
            check_levels(len(self._factor(name).levels), name)

    def _contrasted(self, part: Part, parts: tuple[Part, ...]) -> Expression:
        """Return a part's expression. A cut() drops its first interval where a factor would."""
        if isinstance(basis := basis_of(part.expression), Intervals):
            spanned = self._is_spanned(part, parts)
            return restated(part.expression, replace(basis, has_reference=spanned))
        return self._expression(part, parts)

    def _is_spanned(self, part: Part, parts: tuple[Part, ...]) -> bool:
        """Whether every model with this term already spans the part's reference level."""
        return self._model.intercept if len(parts) == 1 else self._rests_on(part, parts)

    def _rests_on(self, part: Part, parts: tuple[Part, ...]) -> bool:
        """Whether the term without this part is in every model that has the term."""
        options = self._model.options
        rest = self._model.terms.made_of(other for other in parts if other != part)
        sure = options.hierarchy == "strong" or (options.split_factors and self._is_factor(part))
        return rest is not None and (sure or rest in options.include)

    def _check_breaks(self, written: str, expression: Expression) -> None:
        if len(rows := np.flatnonzero(outside_breaks(expression, self._numbers))):
            raise InputError(
                f"{quoted(written)} has no interval for {len(rows):,} of the rows (the first is "
                f"row {self._model.rows.used[rows[0]] + 1:,}). Widen its breaks, which may be "
                "-Inf and Inf; include.lowest=TRUE takes in a value at the open end."
            )

    def _read(self, read: Input) -> Floats:
        if isinstance(read, str):
            return np.ascontiguousarray(self._model.sample.numbers(read))
        _, name, level = read
        known = self._cross((name,))
        return has_level(self._cells[name,], known, check_level(level, self._factor(name), name))

    def _titles(self, name: str, parts: tuple[Part, ...], cell: Cell) -> list[str]:
        if len(parts) == len(cell) == 1:  # a factor alone, which may have very many levels
            return [unused(f"{parts[0].label}[{cell[0]}]", self._taken)]
        levels, choices = iter(cell), []
        for part in parts:
            if self._is_factor(part):
                choices.append([f"{part.label}[{next(levels)}]"])
            elif (basis := basis_of(self._expression(part, parts))) and basis.width > 1:
                names = part.interval_labels or basis.names
                choices.append([f"{part.label}[{column}]" for column in names])
            elif (width := width_of(part.expression)) > 1:
                choices.append([f"{part.label}[{degree + 1}]" for degree in range(width)])
            else:
                choices.append([part.label])
        titles = [":".join(choice) for choice in itertools.product(*choices)]
        if len(titles) == 1 and not cell and name != INTERCEPT:
            return [name]
        return [unused(title, self._taken) for title in titles]

    def _coded_cells(self, parts: tuple[Part, ...], known: tuple[Cell, ...]) -> list[int]:
        """Return the cells that get a column: all but reference levels that the model spans."""
        model = self._model
        factors = [part for part in parts if self._is_factor(part)]
        references = {}
        for order, part in enumerate(factors):
            if self._rests_on(part, parts):
                references[order] = self._factor(str(part.expression)).levels[0]
        coded = [
            place
            for place, cell in enumerate(known if references else ())
            if not any(cell[order] == level for order, level in references.items())
        ]
        return coded or list(range(model.intercept and len(factors) == len(parts), len(known)))

    def _factor(self, name: str) -> Factor:
        """Return a factor, with its reference level first."""
        if name not in self._factors:
            sample = self._model.sample
            factor = sample.others.get(name)
            if not isinstance(factor, Factor):
                column = self._model.frame.column(name).iloc[self._model.rows.used]
                factor = as_factor(*distinct(column, name))
            if (lacking := factor.codes < 0).any():
                self._factor_gaps[name], factor = lacking, without_gaps(factor, self._cases)
            references = {str(key): level for key, level in self._model.options.reference.items()}
            if name in references:
                first = check_level(label(references[name]), factor, name)
                order = list(dict.fromkeys([first, *factor.levels]))
                factor = factor.relabelled(list(factor.levels), order)
            self._factors[name] = factor
        return self._factors[name]

    def _cross(self, names: Factors) -> tuple[Cell, ...]:
        """Return the combinations of levels that the rows have."""
        if names not in self._known:
            first, *others = map(self._factor, names)
            indices = first.codes
            known: list[Cell] = [(level,) for level in first.levels]
            for codes, levels in others:
                pairs, indices = np.unique(indices * len(levels) + codes, return_inverse=True)
                known = [
                    (*known[p // len(levels)], levels[p % len(levels)]) for p in pairs.tolist()
                ]
            self._cells[names], self._known[names] = indices, tuple(known)
        return self._known[names]

    def _coding(self, names: list[str]) -> Coding:
        model = self._model
        if not names:
            reasons = [f"{quoted(name)}: " + why for name, why in list(model.absent.items())[:6]]
            raise InputError(
                "There is no candidate term ({}).", joined("; ", reasons) or "no column"
            )
        recipes = {name: self._recipes[name] for name in names if name in self._recipes}
        return Coding(
            tuple(names),
            recipes,
            {key: self._known[key] for r in recipes.values() for key in r.crossings},
            model.response.name,
            model.response.is_transformed,
            {} if model.roles else model.frame.places,
            0 if model.roles else model.frame.width,
            loss=model.response.loss,
            classes=model.response.classes,
            offset_name=model.offset_name,
            offset=model.offset_recipe,
        )

    def _check_computed(self) -> None:
        """Check the range of transformations and products, and set aside the constant ones."""
        model, constant, layout = self._model, {}, narrowed(self.coding, self.absorbed)
        computed = [name for name, recipe in self.coding.recipes.items() if recipe.numbers]
        sound = varies_within_range(self.x).tolist() if computed else []
        for name in computed:
            if not all(sound[layout.span(name)]):
                block = self.x[:, layout.span(name)]
                check_range(np.abs(block).max(axis=1), quoted(name), model.rows.used)
                if (block == (block[0] if model.intercept else 0)).all():
                    constant[name] = "it is constant"
        if constant:
            model.absent |= constant
            model.sample.set_aside |= constant
            model.terms.remove(constant)
            kept = [name not in constant for name in self.coding.terms]
            self.x = self.x[:, np.repeat(kept, np.diff(layout.starts))]
            self.coding = self._coding([n for n in self.coding.terms if n not in constant])


def narrowed(coding: Coding, absorbed: str | None) -> Coding:
    """Return the coding of `x`, in which an absorbed factor has one column and no level."""
    if absorbed is None:
        return coding
    recipe = replace(coding.recipes[absorbed], columns=(absorbed,), coded=())
    return replace(coding, recipes={**coding.recipes, absorbed: recipe})


def assemble(
    coding: Coding, variables: Variables, block: Floats, in_block: Mapping[str, int], rows: Ints
) -> Floats:
    """Build the design. Terms without a recipe come from `block`, which may be all of it."""
    plain = [term for term in coding.terms if term not in coding.recipes]
    sources = np.array([in_block[term] for term in plain], np.intp)
    if not coding.recipes:
        return block if np.array_equal(sources, np.arange(block.shape[1])) else block[:, sources]
    check_cells(len(rows), len(coding.column_names))
    x = np.zeros((len(rows), len(coding.column_names)), order="F")
    for term, source in zip(plain, sources, strict=True):
        x[:, coding.starts[coding.index[term]]] = block[:, source]
    for term, recipe in coding.recipes.items():
        recipe.fill(x[:, coding.span(term)], variables, rows)
    return x
