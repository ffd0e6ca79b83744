"""Photos, masks and the store on S3."""

import logging
import os

import texstore
from tests.archives import contents, make_archive
from tests.cluster.flaky_s3 import flaky_s3
from texstore.backends import open_storage


def test_s3_with_paged_listings_and_5xx_errors_gives_the_same_store_as_a_disk(
    s3, s3_endpoint, ingest, store, tmp_path, monkeypatch, capfd, caplog
):
    caplog.set_level(logging.INFO, "texstore")
    folder = tmp_path / "archive"
    make_archive(folder / "photos", range(12), masks=folder / "masks")
    ingest(folder / "photos", masks=folder / "masks", classes=folder / "classes.txt")
    files = [file for file in folder.rglob("*") if file.is_file()]
    open_storage(s3).write({file.relative_to(folder).as_posix(): file.read_bytes() for file in files})
    remote = f"{s3}/store.zarr"
    options = {"masks": f"{s3}/masks", "classes": f"{s3}/classes.txt", "workers": 2}

    with flaky_s3(s3_endpoint, monkeypatch) as proxy:
        first = texstore.ingest(f"{s3}/photos", remote, **options)
        again = texstore.ingest(f"{s3}/photos", remote, **options)
        texstore.train(remote, method="gaussian")
        classified = texstore.classify(remote).classified

    assert (first.added, first.annotated, again.unchanged, again.added, classified) == (12, 12, 12, 0, 36)
    assert proxy.requests["later page"] > 0
    assert all(proxy.failures[kind] for kind in ("GET", "PUT", "list", "create"))
    texstore.train(store, method="gaussian")
    texstore.classify(store)
    assert contents(remote) == contents(store)
    assert (
        texstore.open(remote).regions.concept.values.tolist()
        == texstore.open(store).regions.concept.values.tolist()
    )

    bucket = open_storage(remote)
    written = b"".join(bucket.read(entry.key) for entry in bucket.walk(""))
    printed = "".join([*capfd.readouterr(), caplog.text])
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in written
        assert os.environ[name] not in printed
