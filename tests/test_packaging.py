"""pyproject.toml tells the truth about the source."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"].values()
REQUIREMENTS = [*PYPROJECT["project"]["dependencies"], *(one for extra in EXTRAS for one in extra)]
SOURCES = [file for top in ("texstore", "flows", "catalogs") for file in (ROOT / top).rglob("*.py")]


def normalise(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_imported_package_is_declared_with_a_lower_bound():
    declared = {normalise(one) for one in REQUIREMENTS if ">=" in one}
    imported = set()
    for node in (node for file in SOURCES for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    others = imported - sys.stdlib_module_names - {"texstore"}
    assert {
        name for name in others if declared.isdisjoint(map(normalise, providers.get(name, [name])))
    } == set()


def test_each_lower_bound_is_the_locked_version_and_so_is_tested():
    locked = {one["name"]: one["version"] for one in tomllib.loads((ROOT / "uv.lock").read_text())["package"]}
    assert {normalise(one): one.partition(">=")[2] for one in REQUIREMENTS}.items() <= locked.items()


def test_every_package_of_ours_is_installed():
    folders = {".".join(file.parent.relative_to(ROOT).parts) for file in SOURCES}
    listed = PYPROJECT["tool"]["setuptools"]["packages"]
    assert {name.removeprefix("texstore.") for name in folders} == {
        name.removeprefix("texstore.") for name in listed
    }


def test_the_lock_names_no_host_but_pypi():
    hosts = set(re.findall(r"://([^/]+)", (ROOT / "uv.lock").read_text()))
    assert hosts == {"pypi.org", "files.pythonhosted.org"}
