"""The code in the README, docs/ and examples/ runs as it stands."""

import inspect
import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib
import pytest

import bestsubset as bs
from bestsubset.cli import commands
from bestsubset.design.options import CandidateOptions

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("formulations/*.md")),
]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def steps_of(page):
    """Each Python block, and the arguments of each `bestsubset` line in an sh block."""
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            yield code
            continue
        for line in code.replace("\\\n", "").splitlines():
            if line.startswith("bestsubset "):
                yield shlex.split(line, comments=True)[1:]


def named(path):
    return str(path.relative_to(ROOT))


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(steps_of(page))], ids=named)
def test_a_page_runs_in_order(page):
    names = {"__name__": "__main__"}
    for step in steps_of(page):
        if isinstance(step, str):
            exec(compile(step, named(page), "exec"), names)
        else:
            assert commands.run(step) == 0, step


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=named)
def test_an_example_runs(script, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [named(script), "--quick"])
    runpy.run_path(named(script), run_name="__main__")
    assert "optimal" in capsys.readouterr().out


def test_the_readme_shows_what_the_command_prints(capsys):
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL).group(1)
    commands.run(["select", "examples/flats.csv", "-y", "rent"])
    assert shown in capsys.readouterr().out


def test_every_flag_is_in_the_commands_page():
    written = set(re.findall(r"--[a-z-]+", (ROOT / "docs/command.md").read_text("utf-8")))
    for subcommand in commands.command.commands.values():
        for flag in subcommand.params:
            if flag.param_type_name == "option":
                assert written & {*flag.opts, *flag.secondary_opts}, flag.opts


def test_every_function_and_keyword_is_in_the_api_page():
    written = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text("utf-8")))
    assert set(bs.__all__) - written <= {"__version__"}
    methods = (bs.stepwise, bs.lasso, bs.compare, bs.infer, bs.stability, bs.simulate)
    for function in (bs.select, bs.verify, bs.all_subsets, CandidateOptions, *methods):
        keywords = set(inspect.signature(function).parameters) - written
        assert keywords <= {"data", "response", "keywords", "candidate_keywords"}, function


def test_links_lead_somewhere():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{named(page)}: {target}"
