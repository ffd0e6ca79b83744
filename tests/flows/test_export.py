"""The exports that an archive file schedules."""

import os

import pyarrow.parquet as pq
import pytest

import texstore
from tests.archives import make_archive
from tests.cluster.processes import Processes, wait_for
from tests.exports import sidecars
from texstore.errors import TexstoreError
from texstore.flows.scheduled import export_archive

ARCHIVE = """
store = "store.zarr"
sources = ["photos"]
exports = [
    { format = "parquet", out = "regions.parquet", sets = "texture" },
    { format = "xmp", out = "photos", merge = true },
]
"""


@pytest.fixture
def photos(tmp_path, store, ingest):
    ingest(folder := make_archive(tmp_path / "photos", [0]))
    (folder / "beach-0.jpg.xmp").write_text(sidecars.LIGHTROOM, "utf-8")
    return folder


def test_an_export_that_waits_or_fails_does_not_stop_the_others(records, photos, store, tmp_path):
    (archive := tmp_path / "archive.toml").write_text(ARCHIVE)
    report = export_archive(str(archive), str(store))
    assert len(report.exported) == 1 and "texstore classify" in report.waiting[0]
    assert "scene" not in pq.read_schema(tmp_path / "regions.parquet").names

    texstore.open(store).label(0, "fog")
    (tmp_path / "regions.parquet").write_text("mine")
    with pytest.raises(TexstoreError, match=r"regions\.parquet failed"):
        export_archive(str(archive), str(store))
    assert "texstore|fog" in (photos / "beach-0.jpg.xmp").read_text("utf-8")
    [run] = records.runs(store, "FAILED")
    assert "Wrote 1 sidecar" in records.summary(run)


@pytest.mark.skipif(os.name != "posix", reason="schedules need Linux or macOS")
def test_serve_exports_on_schedule(records, photos, store, tmp_path):
    off = "".join(f"schedules.{name}.enabled = false\n" for name in ("update", "retrain", "compact"))
    (tmp_path / "archive.toml").write_text(f'{ARCHIVE}{off}schedules.export.interval = "2 s"')
    texstore.open(store).label(0, "fog")
    with Processes(tmp_path, {"XDG_STATE_HOME": str(tmp_path / "state")}) as processes:
        processes.start("texstore", "serve", tmp_path / "archive.toml", "--port", 0)
        wait_for(lambda: "texstore|fog" in (photos / "beach-0.jpg.xmp").read_text("utf-8"))
    assert (tmp_path / "regions.parquet").exists()
