"""Run each page's `python` and `sh` examples in order, and follow its links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import texstore
from tests.archives import make_archive

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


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
