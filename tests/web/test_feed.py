"""The change feed over HTTP, and reads of an earlier version."""

import time

import pyarrow.parquet as pq

import texstore
from texstore.store.cleanup import DAY, clean_up


def test_the_pages_hold_what_an_export_does_whatever_is_committed_meanwhile(copy, serve, seaside, tmp_path):
    client, before = serve(copy), texstore.open(copy)
    before.label([0, 1], "fog")
    texstore.prune(copy, forget=seaside.parent / "photos" / "beach-1.jpg")
    texstore.export(copy, format="parquet", out=tmp_path / "t", sets=["texture"], since=before.version)
    asked, rows = {"since": before.version, "set": "texture", "limit": 2}, []
    for _ in range(3):
        page = client.get("/api/changes", params=asked).raise_for_status().json()
        rows += page["rows"]
        asked |= {"version": page["version"], "after": page["next"]}
        before.label(2, "haze")
    assert (page["next"], page["total"], page["expired"]) == (None, 5, False)
    assert [row["change"] for row in rows] == ["upsert"] * 2 + ["delete"] * 3
    assert rows == pq.read_table(tmp_path / "t").to_pylist()
    (row,) = client.get("/api/changes", params={"since": page["version"]}).json()["rows"]
    assert (row["region"], row["label"], "texture" in row) == (2, "haze", False)


def test_other_tables_no_changes_and_mistakes(client):
    page = client.get("/api/changes?since=0&table=images").json()
    assert len(page["rows"]) == 8 and page["rows"][0]["taken"] is None
    assert client.get(f"/api/changes?since={page['version']}&table=patches&set=wsd").json()["rows"] == []
    for query, status, words in [
        ("since=0&after=3", 422, "version"),
        ("since=999", 404, "no version 999"),
        ("since=0&table=photos", 422, "no table 'photos'"),
        ("since=0&set=wsd", 422, "patches"),
    ]:
        reply = client.get(f"/api/changes?{query}")
        assert reply.status_code == status and words in reply.json()["detail"]


def test_reads_take_a_version_until_it_expires(copy, serve):
    client, old = serve(copy), texstore.open(copy).version
    texstore.open(copy).label(0, "fog")

    def read(**version):
        return [
            *(client.get(f"/api/{route}", params=version) for route in ("regions/0", "images/0", "concepts")),
            client.get("/api/labels", params=version),
            client.post("/api/features", json={"regions": [0], "fields": ["label"]} | version),
            client.post("/api/search", json={"region": 0, "k": 1} | version),
        ]

    assert [reply.url.path for reply in read() if "fog" not in reply.text] == []
    assert [reply.url.path for reply in read(version=old) if reply.is_error or "fog" in reply.text] == []
    assert client.get(f"/api/status?version={old}").json()["version"] == old
    clean_up(texstore.open(copy).snapshot, now=time.time() + 9 * DAY)
    assert all(reply.status_code == 404 and "expired" in reply.text for reply in read(version=old))
    assert client.get(f"/api/changes?since={old}").json()["expired"]
