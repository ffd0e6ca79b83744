"""Damage to what only large stores have: the lists of bundled parts, and lookups."""

import shutil

import pytest

import texstore
from tests.archives import contents, make_archive
from tests.repair.test_recovery import assert_repairs, flip
from tests.store.miniature import shrink_limits
from texstore.store.snapshot import Snapshot


@pytest.fixture(scope="module")
def bundled(tmp_path_factory, scheduler):
    folder = tmp_path_factory.mktemp("bundled")
    with pytest.MonkeyPatch.context() as patch:
        shrink_limits(patch)
        for seeds in (range(4), range(4, 8), range(8, 10)):
            photos = make_archive(folder / "photos", seeds, width=96, height=64)
            texstore.ingest(photos, folder / "store", scheduler=scheduler)
        yield folder / "store"


def test_a_list_of_parts_and_a_lookup_are_written_again(bundled, store):
    manifest = Snapshot.open(shutil.copytree(bundled, store)).manifest
    role = next(role for role in manifest.objects if role.startswith("lookup/"))
    keys = {f"{manifest.tables['regions'][0].key}/parts.json", manifest.objects[role]}
    for key in keys:
        flip(store / key, 5)
    assert {one.key for one in assert_repairs(store).repaired} == keys
    assert role in Snapshot.open(store).manifest.objects and contents(store) == contents(bundled)


def test_the_rows_of_bundles_that_lost_both_lists_are_computed_again(bundled, store, scheduler):
    manifest = Snapshot.open(shutil.copytree(bundled, store)).manifest
    for table in ("maps", "patches", "features/wlc"):
        bundle = manifest.tables[table][0]
        assert bundle.is_bundle
        shutil.rmtree(store / bundle.key)
        (store / bundle.spare).unlink()
    assert not texstore.verify(store).ok
    assert texstore.verify(store, repair=True, scheduler=scheduler).ok and texstore.verify(store).ok
    assert contents(store) == contents(bundled)
