"""Stores on file systems other than a local Linux disk."""

import errno
import fcntl
import os
import sys

import pytest

import texstore
from tests.archives import make_archive
from texstore.backends import folder, open_storage
from texstore.errors import StoreError


def test_a_link_that_nfs_made_but_reports_as_existing_loses_nothing(tmp_path, store, ingest, monkeypatch):
    link = os.link

    def link_twice(source, target):
        link(source, target)
        link(source, target)

    monkeypatch.setattr(os, "link", link_twice)
    assert ingest(make_archive(tmp_path / "photos", range(2))).added == 2
    assert texstore.open(store).status().files == 2
    assert texstore.verify(store).ok
    storage = open_storage(tmp_path / "other")
    assert storage.create("key", b"ours") and not storage.create("key", b"theirs")


@pytest.mark.parametrize("answer", [None, errno.ENOTSUP, errno.EIO])
def test_macos_empties_the_drives_cache_before_and_after_a_commit(tmp_path, monkeypatch, answer):
    storage, committed = open_storage(tmp_path), []

    def control(descriptor, command):
        assert command == 51
        committed.append((tmp_path / "key").exists())
        if answer:
            raise OSError(answer, os.strerror(answer))

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    if answer == errno.EIO:
        with pytest.raises(StoreError, match="cannot write"):
            storage.create("key", b"data")
        assert not (tmp_path / "key").exists()
    else:
        storage.write({f"parts/{number}": b"data" for number in range(5)})
        assert storage.create("key", b"data")
        assert committed == [False, False, True]


def test_a_part_may_be_deleted_while_it_is_written(tmp_path, monkeypatch):
    """A prune deletes the unlisted parts that may hold what it erased, and their writers start again."""
    storage, flush = open_storage(tmp_path), folder.flush

    def delete_first(*paths):
        monkeypatch.undo()
        storage.delete("parts/a")
        flush(*paths)

    monkeypatch.setattr(folder, "flush", delete_first)
    storage.write({"parts/a/path/c.0": b"one", "parts/a.zip": b"two"})
    assert storage.read("parts/a.zip") == b"two"


@pytest.mark.parametrize("rival", ["writes", "deletes"])
def test_a_folder_is_deleted_whole_beside_another_process(tmp_path, monkeypatch, rival):
    storage, unlink = open_storage(tmp_path), os.unlink
    storage.write({"parts/a/one": b"", "parts/a/two": b""})

    def interfere(name, **options):
        monkeypatch.undo()
        if rival == "writes":
            storage.write({"parts/a/three": b""})
        else:
            unlink(name, **options)
        unlink(name, **options)

    monkeypatch.setattr(os, "unlink", interfere)
    storage.delete("parts/a")
    assert storage.names("parts") == []
