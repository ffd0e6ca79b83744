"""Stores that are ingested once, and copied for each test."""

import shutil

import pytest

import texstore
from tests.archives import make_archive


@pytest.fixture(scope="session")
def beaches(tmp_path_factory, scheduler):
    """Twelve labelled photos in `drawn`, and six others without labels in `plain`."""
    home = tmp_path_factory.mktemp("beaches")
    make_archive(home / "drawn", range(12), masks=home / "masks")
    make_archive(home / "plain", range(100, 106))
    labels = {"masks": home / "masks", "classes": home / "classes.txt"}
    texstore.ingest(home / "drawn", home / "drawn.zarr", scheduler=scheduler, **labels)
    texstore.ingest(home / "plain", home / "plain.zarr", scheduler=scheduler)
    return home


@pytest.fixture
def drawn(beaches, tmp_path):
    return shutil.copytree(beaches / "drawn.zarr", tmp_path / "drawn.zarr")


@pytest.fixture
def plain(beaches, tmp_path):
    return shutil.copytree(beaches / "plain.zarr", tmp_path / "plain.zarr")
