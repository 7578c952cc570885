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
BLOCK = re.compile(r"^```(python|sh|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def steps_of(page):
    """Each Python block, each `bestsubset` line of an sh block, and the output shown after one."""
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        language, code = block.groups()
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                if line.startswith("bestsubset "):
                    yield "command", shlex.split(line, comments=True)[1:]
        elif language == "python":
            yield "python", code
        elif text[: block.start()].endswith("```\n\n"):
            yield "output", code


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def named(path):
    return str(path.relative_to(ROOT))


@pytest.fixture(autouse=True)
def beside_the_examples(tmp_path, monkeypatch):
    matplotlib.use("agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(steps_of(page))], ids=named)
def test_a_page_runs_in_order_and_prints_what_it_shows(page, capsys):
    names = {"__name__": "__main__"}
    for kind, step in steps_of(page):
        if kind == "python":
            exec(compile(step, named(page), "exec"), names)
        elif kind == "command":
            capsys.readouterr()
            assert commands.run(step) == 0, step
        else:
            assert step in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=named)
def test_an_example_runs(script, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [named(script), "--quick"])
    runpy.run_path(named(script), run_name="__main__")
    assert "optimal" in capsys.readouterr().out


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


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=named)
def test_links_lead_somewhere(page):
    prose, broken = re.sub(r"`.*?`", "", prose_of(page)), []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{name}#{anchor}")
    assert not broken
