"""Run each page's `python` and `sh` examples in order, and follow its links."""

import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import texstore
from tests.archives import make_archive
from texstore.catalogs import load_catalog
from texstore.cli import app
from texstore.flows.archive import load_archive
from texstore.options import read_options, read_sections
from texstore.web.server import serving_http

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]

REFERENCE = runpy.run_path(str(PROJECT / "docs" / "make_reference.py"))


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, scheduler):
    """The folder that examples run in, and a copy to restore it from, since a store records its roots."""
    folder = tmp_path_factory.mktemp("docs") / "user"
    photos = make_archive(folder / "photos", range(12), masks=folder / "masks")
    shutil.copy(photos / "beach-0.jpg", folder / "beach.jpg")
    store = folder / "texstore.zarr"
    texstore.ingest(
        photos, store, masks=folder / "masks", classes=folder / "classes.txt", scheduler=scheduler
    )
    texstore.train(store)
    texstore.classify(store)
    return folder, shutil.copytree(folder, folder.with_name("fresh"))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, prepared):
    folder, fresh = prepared
    shutil.rmtree(folder)
    shutil.copytree(fresh, folder)
    script = ["import subprocess"]
    for language, code in examples(page):
        script.append(
            code if language == "python" else f"subprocess.run(['bash', '-eu', '-c', {code!r}], check=True)"
        )
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(script)], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_is_current():
    page = (PROJECT / "docs" / "reference.md").read_text("utf-8")
    assert page == REFERENCE["write_page"](), "Run `python docs/make_reference.py`."


@pytest.mark.parametrize("name", REFERENCE["list_public"]())
def test_every_public_parameter_is_documented(name):
    public = REFERENCE["list_public"]()[name]
    assert read_sections(public)[""]
    if callable(public) and public is not texstore.Store:
        assert [one.name for one in read_options(public) if not one.meaning and one.name != "self"] == []
        kinds = {one.kind for one in inspect.signature(public).parameters.values()}
        assert inspect.Parameter.VAR_KEYWORD not in kinds


def prompts(page, program):
    lines = re.findall(rf"^\$ (?:uv run )?({program} .*)", page.read_text("utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "words", [words for page in PAGES for words in prompts(page, "texstore")], ids=" ".join
)
def test_the_other_commands_parse(words):
    command, words = app, words[1:]
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert command.make_context("texstore", words).params


def test_the_requests_are_answered(prepared, tmp_path):
    page = (PROJECT / "docs" / "http.md").read_text("utf-8")
    lines = re.findall(r"^\$ (auth\(\).*|curl .*localhost.*)", page, re.MULTILINE)
    assert len(lines) == 5
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    shutil.copy(prepared[1] / "beach.jpg", tmp_path)
    with serving_http(prepared[1] / "texstore.zarr", port=0) as url:
        script = "\n".join(lines).replace("localhost:8000", url).replace("~/.local/state", "$XDG_STATE_HOME")
        script = script.replace("curl", "curl --fail-with-body --noproxy '*'")
        done = subprocess.run(["bash", "-eu", "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_toml_examples_load(tmp_path):
    def save(page):
        (text,) = re.findall(
            r"^```toml\n(.*?)^```", (PROJECT / "docs" / page).read_text("utf-8"), re.S | re.M
        )
        (tmp_path / "example.toml").write_text(text, "utf-8")
        return tmp_path / "example.toml"

    assert load_catalog(save("annotations.md")).concept_of("ocean") == "sea"
    assert load_archive(save("flows.md")).sources[0].photos == str(tmp_path / "photos")
