import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def names(requirements):
    return {re.match(r"[\w.-]+", text)[0].lower().replace("_", "-") for text in requirements}


def imported_distributions():
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    tops = {module.partition(".")[0] for module in modules} - {*sys.stdlib_module_names}
    providers = packages_distributions()
    return names(providers.get(top, [top])[0] for top in tops - {"bestsubset"})


@pytest.mark.slow
def test_the_source_imports_what_is_declared_and_nothing_else():
    required = names(PROJECT["dependencies"])
    extras = PROJECT["optional-dependencies"]
    optional = names(text for extra in extras.keys() - {"dev"} for text in extras[extra])
    assert imported_distributions() == required | optional


def test_every_dependency_that_users_install_has_a_lower_bound():
    extras = PROJECT["optional-dependencies"]
    optional = [text for extra in extras.keys() - {"dev"} for text in extras[extra]]
    assert [text for text in PROJECT["dependencies"] + optional if ">=" not in text] == []
