"""The example package's sets, once installed, work through every front."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest

import texstore
from tests.archives import make_archive, run_command
from tests.cluster.processes import Processes, read_log, wait_for
from texstore.errors import NotReadyError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="schedules need Linux or macOS")

ARCHIVE = """
store = "store.zarr"
sources = [{ photos = "photos", masks = "masks", classes = "classes.txt" }]
recipe.sets = ["colours", "palette"]
cluster.workers = 1
schedules.retrain.enabled = false
"""


@pytest.fixture
def installed(tmp_path):
    """The environment of processes that have the package. This one does not."""
    source = shutil.copytree(Path(__file__).parents[2] / "examples/texstore-colours", tmp_path / "source")
    installer = (
        ["uv", "pip", "install", "-p", sys.executable]
        if shutil.which("uv")
        else [sys.executable, "-m", "pip", "install"]
    )
    subprocess.run(
        [*installer, "-q", "--no-build-isolation", "--target", tmp_path / "site", source], check=True
    )
    return {"PYTHONPATH": str(tmp_path / "site"), "XDG_STATE_HOME": str(tmp_path / "state")}


def test_its_sets_are_scheduled_trained_on_searched_and_exported(installed, store, tmp_path):
    make_archive(tmp_path / "photos", range(4), masks=tmp_path / "masks")
    (tmp_path / "archive.toml").write_text(ARCHIVE)
    with Processes(tmp_path, installed) as processes:
        serve = processes.start("texstore", "serve", tmp_path / "archive.toml", "--port", 0, "--no-token")
        url = read_log(serve, r"Serving .* at (http://[\d.:]+)")[1]
        read_log(serve, r"Classified \d+ regions")
        client = httpx.Client(base_url=url, trust_env=False, timeout=60)
        wait_for(lambda: client.get("/api/status").json().get("images") == 4)
        upload = (tmp_path / "photos/beach-2.jpg").read_bytes()
        asked = {"by": "colours", "box": "0,0,40,10"}
        hit = client.post("/api/search/photo", params=asked, content=upload).json()[0]
        assert hit["label"] == "sky" and hit["distance"] < 0.5
        hits = client.post("/api/search", json={"image": 1, "by": "palette"}).json()
        assert hits[0]["image"] == 1 and len(hits) == 4

    def run(*arguments):
        return run_command(*arguments, "--store", store, env=os.environ | installed)

    run("train", "--method", "lda", "--features", "colours", "--features", "palette")
    run("classify")
    run("export", "--format", "parquet", "--set", "colours", "--out", tmp_path / "regions.parquet")
    table = pq.read_table(tmp_path / "regions.parquet").to_pydict()
    assert table["concept"] == table["label"]
    assert [sum(row) for row in table["colours"]] == pytest.approx([1] * 12, abs=0.01)
    with pytest.raises(NotReadyError, match="Install its package"):
        texstore.open(store).search(region=0, by="colours")
