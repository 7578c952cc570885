"""What every MIP solver is asked, what it answers, and which formulations it takes."""

import importlib
import math
import queue
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pyomo.core import ConcreteModel

from bestsubset.errors import InputError, Message, how_to_install
from bestsubset.formulations import catalogue
from bestsubset.linalg.observations import Floats
from bestsubset.search.deadline import Deadline
from bestsubset.search.interface import SolverOptions
from bestsubset.search.problem import Problem

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.6

Report = Callable[[float], None]  # is given a bound as it rises
Found = Callable[[Floats], object]  # is given the indicators of each new incumbent
End = Literal["closed", "stopped", "failed"]
_LIBRARIES = {"highs": "highspy", "scip": "pyscipopt", "gurobi": "gurobipy"}


class Refused(Exception):
    """The solver could not be given a model. That ends a proof, but not what has been found."""


class Answer(NamedTuple):
    """What a solver says of a model, and how it ended.

    `closed`: it ended of its own accord. `failed`: numerical trouble, so nothing is proved.
    """

    end: End
    bound: float = -math.inf  # on the excess
    solutions: Sequence[Floats] = ()  # values of the indicators
    nodes: int = 0


class AsWritten(NamedTuple):
    """The settings for a model that is solved once, with the solver's heuristics and cuts."""

    tolerance: float  # on rows and on integrality
    start: Floats | None = None  # the indicators of a first solution, which the solver completes


class Adapter(ABC):
    """One solve of one model, for solutions with an objective below `cutoff`."""

    # Options that would make the solver's answer mean something else.
    reserved: tuple[str, ...] = ()
    linear_only = True
    by_name: ClassVar[dict[str, type["Adapter"]]] = {}

    def __init_subclass__(cls) -> None:
        cls.by_name[cls.__name__.lower()] = cls

    def __init__(self, options: SolverOptions, as_written: AsWritten | None = None) -> None:
        self.options, self.as_written = options, as_written
        self.bound = -math.inf  # so far
        self._news: queue.SimpleQueue[float | Floats | None] = queue.SimpleQueue()
        self.cancelled = threading.Event()
        self._process: subprocess.Popen[Any] | None = None

    def check(self) -> None:
        """Refuse an option that the solver does not take."""
        for name, value in self.options.solver_options.items():
            if str(name).lower().replace("_", "") in self.reserved:
                raise InputError(f"The solver option {name!r} cannot be set: proofs depend on it.")
            if not self.accepts(name, value):
                raise InputError(
                    f"Unknown solver option or bad value for {self.options.solver}: "
                    f"{name}={value!r}."
                )

    @abstractmethod
    def accepts(self, name: str, value: Any) -> bool: ...

    @abstractmethod
    def optimize(self, model: ConcreteModel, cutoff: float, deadline: Deadline) -> Answer:
        """Runs in a thread of its own, and should end soon after `cancelled` is set."""

    def tell_bound(self, bound: float) -> None:
        """Pass on a new bound. The solver's thread calls this, and `tell_solution`."""
        if bound > self.bound:
            self.bound = bound
            self._news.put(float(bound))

    def tell_solution(self, indicators: Floats) -> None:
        self._news.put(indicators)

    def run(
        self,
        model: ConcreteModel,
        cutoff: float,
        deadline: Deadline,
        report: Report,
        found: Found = lambda indicators: None,
    ) -> Answer:
        """Solve the model.

        `report` and `found` are called in this thread, as soon as the solver has news.
        """
        solve = partial(self.optimize, model, cutoff, deadline)
        return self.watched(solve, deadline, report, found)

    def watched(
        self, solve: Callable[[], Answer], deadline: Deadline, report: Report, found: Found
    ) -> Answer:
        """Run the solver in another thread, so that this one is free for Ctrl-C and progress."""
        future: Future[Answer] = Future()

        def work() -> None:
            try:
                future.set_result(solve())
            except Exception as error:
                future.set_exception(error)
            self._news.put(None)

        def pass_on(seconds: float) -> None:
            """Report the waiting news in order. Of several bounds in a row, only the last."""
            waiting = []
            with suppress(queue.Empty):
                waiting.append(self._news.get(timeout=seconds))
            waiting += [self._news.get() for _ in range(self._news.qsize())]
            for news, following in pairwise([*(waiting or [self.bound]), None]):
                if isinstance(news, np.ndarray):
                    found(news)
                elif news is not None and not isinstance(following, float):
                    report(news)

        (thread := threading.Thread(target=work, daemon=True)).start()
        try:
            while not deadline.stop and not future.done():
                pass_on(_POLL_SECONDS)
        finally:
            self.cancelled.set()
            thread.join(_GRACE_SECONDS)
            if self._process is not None:
                self._process.kill()
                thread.join(_GRACE_SECONDS)
        if not self._news.empty():
            pass_on(0.0)
        return future.result() if future.done() else Answer("stopped", self.bound)

    @contextmanager
    def started(self, command: Sequence[str], **keywords: Any) -> Iterator[Any]:
        """A process on two pipes, which is killed if it does not end soon after `cancelled`."""
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, **keywords) as process:
            self._process = process
            try:
                if self.cancelled.is_set():
                    process.kill()
                yield process
            finally:
                process.kill()


def like(default: Any, value: Any) -> Any:
    """An option's value, which the command line gives as text, in the type of its default."""
    if isinstance(default, bool):
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    return type(default)(str(value))


def choose_solver(problem: Problem, formulation: str | None = None, presolve: bool = True) -> str:
    """HiGHS, unless the problem or the formulation is better off with a quadratic solver."""
    named = catalogue.FORMULATIONS.get(formulation or "")
    able = catalogue.able_formulations(problem)
    wanted = named or next((each for each in able if presolve or not each.grows), able[0])
    return "highs" if wanted.linear else next(filter(_can_run, ("scip", "gurobi")), "highs")


def _can_run(solver: str) -> bool:
    """Whether it is installed, and starts: a licence may have expired."""
    try:
        adapter_for(SolverOptions(solver)).check()
    except InputError:
        return False
    return True


def check(problem: Problem, options: SolverOptions) -> None:
    """Refuse a solver, a formulation, an option or a size of model that cannot work."""
    formulation_for(problem, options)
    catalogue.check_size(problem, options.presolve)
    adapter_for(options).check()


def adapter_for(options: SolverOptions, as_written: AsWritten | None = None) -> Adapter:
    name = options.solver if options.solver in _LIBRARIES else "external"
    if name in _LIBRARIES and not find_spec(_LIBRARIES[name]):
        raise InputError(f"The solver {name} is not installed. {how_to_install(name)}")
    importlib.import_module(f"bestsubset.solvers.mip.{name}")  # which registers its adapter
    return Adapter.by_name[name](options, as_written)


def _written_formulation(problem: Problem, options: SolverOptions, linear: bool) -> str:
    """The name of one that is complete before the solver starts."""
    chosen = catalogue.choose_formulation(problem, options.formulation, linear)
    if not chosen.grows:
        return chosen.name
    written = [each for each in catalogue.able_formulations(problem) if not each.grows]
    fitting = [each for each in written if each.linear or not linear]
    if fitting and options.formulation is None:
        return next((each for each in fitting if each.linear == linear), fitting[0]).name
    if fitting:
        advice = Message("Use `formulation={!r}`.", fitting[0].name)
    elif written:
        advice = Message("Use `formulation={!r}` with `solver='scip'`.", written[0].name)
    else:
        advice = Message("The {} family has no other.", problem.objective.loss.family)
    raise InputError(
        "`presolve=False` solves a model as it is written, but the formulation {} grows while it "
        "is solved. {}",
        chosen.name,
        advice,
    )


def formulation_for(problem: Problem, options: SolverOptions) -> catalogue.Formulation:
    linear_only = adapter_for(options).linear_only
    if not options.presolve:
        options = replace(options, formulation=_written_formulation(problem, options, linear_only))
    elif options.formulation is None and catalogue.suits_cutting_planes(problem):
        options = replace(options, formulation="cutting_planes")
    formulation = catalogue.choose_formulation(problem, options.formulation, linear_only)
    if linear_only and not formulation.linear:
        linear = catalogue.choose_formulation(problem, None, linear=True).name
        advice = "" if find_spec(_LIBRARIES["scip"]) else f" {how_to_install('scip')}"
        raise InputError(
            "The formulation {} is quadratic, and the solver {} is given only linear "
            "models. Use `formulation={!r}`, or `solver='scip'`.{}",
            formulation.name,
            options.solver,
            linear,
            advice,
        )
    return formulation
