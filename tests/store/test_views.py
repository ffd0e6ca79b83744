import json
import pickle

import numpy as np
import pytest
import xarray as xr

import texstore
from tests.archives import make_archive
from texstore.backends.folder import FolderStorage
from texstore.errors import DamagedError, NotFoundError, NotReadyError, StoreError, UsageError
from texstore.store import parts, views
from texstore.store.manifest import manifest_key
from texstore.store.schema import FORMAT


@pytest.fixture(scope="module")
def path(tmp_path_factory, scheduler):
    """Image 1 is deleted, so the ids have a hole."""
    folder = tmp_path_factory.mktemp("views")
    photos = make_archive(folder / "photos", range(4))
    texstore.ingest(photos, folder / "store", scheduler=scheduler)
    (photos / "beach-1.jpg").unlink()
    texstore.ingest(photos, folder / "store")
    return folder / "store"


@pytest.fixture
def reads(monkeypatch):
    """The keys and sizes that are read from disk."""
    found, real = [], FolderStorage.read

    def read(self, key, *span):
        found.append((key, len(data := real(self, key, *span))))
        return data

    monkeypatch.setattr(FolderStorage, "read", read)
    return found


def test_the_engine_gives_the_same_views(path):
    opened, tree = texstore.open(path), xr.open_datatree(path, engine="texstore")
    assert opened.images.image.values.tolist() == [0, 2, 3]
    for name in ("images", "regions", "patches"):
        assert tree[name].to_dataset().equals(getattr(opened, name))
    chunked = xr.open_dataset(path, engine="texstore", group="patches", chunks={"patch": 7})
    assert pickle.loads(pickle.dumps(chunked)).compute().equals(opened.patches)
    assert (
        xr.open_dataset(path, engine="texstore", group="images", version=opened.version - 1).sizes["image"]
        == 4
    )


def test_views_and_bulk_reads_agree(path):
    opened = texstore.open(path)
    regions = opened.regions.region.values[[5, 0, 5, -1]]
    fetched = opened.features(regions=regions)
    for name, values in opened.regions.sel(region=regions).variables.items():
        np.testing.assert_array_equal(fetched[name], values)
    patches = opened.patches.load()
    held = opened.features(regions=regions, of="patches", fields=["region"])
    assert held["patch"].tolist() == [
        p for r in regions for p in patches.patch.values[patches.region.values == r]
    ]
    np.testing.assert_array_equal(opened.features(patches=[45, 3])["wlc"], patches.wlc.sel(patch=[45, 3]))
    assert opened.features(images=[])["texture"].shape == (0, 129)


def test_a_store_too_large_to_list_its_ids_selects_the_same(path, monkeypatch):
    listed = texstore.open(path).patches
    monkeypatch.setattr(views, "LISTED", 0)
    unlisted = texstore.open(path).patches
    for wanted in (
        45,
        [3, 79, 41],
        slice(15, 44),
        slice(25, None),
        listed.row == 1,
        xr.DataArray([1, 2], dims="x"),
    ):
        np.testing.assert_array_equal(unlisted.sel(patch=wanted).wsd, listed.sel(patch=wanted).wsd)
    assert unlisted.isel(patch=slice(10, 30)).sel(patch=41).image == 2
    assert (unlisted.wsd - unlisted.wsd).sum() == 0
    with pytest.raises(KeyError, match="25"):
        unlisted.sel(patch=25)


def test_one_regions_patches_read_only_their_chunks(tmp_path, store, ingest, reads):
    ingest(make_archive(tmp_path / "photos", range(6), width=800, height=608), segmenter="whole")
    opened = texstore.open(store)
    reads.clear()
    view = opened.patches_of(region=3)
    assert opened.patches.wlc.shape == (6 * 475, 96)
    assert not [key for key, _ in reads if "values" in key]
    assert view.wlc.values.shape == (475, 96)
    stored = sum(part.size for part in opened.snapshot.parts("features/wlc"))
    assert 0 < sum(size for key, size in reads if "values" in key) < stored / 2


def test_every_part_opens_in_plain_xarray(path):
    snapshot = texstore.open(path).snapshot
    for table, listed in snapshot.manifest.tables.items():
        for part in listed:
            for name, values in xr.open_zarr(path / part.key, consolidated=False, decode_cf=False).items():
                assert (
                    values.values.tolist()
                    == snapshot.read(table, name, slice(part.start, part.stop)).tolist()
                )


@pytest.mark.parametrize(
    "ids",
    [
        {"images": 1},
        {"images": [9]},
        {"regions": -1},
        {"regions": [0.5]},
        {"patches": 25},
        {"regions": 2**70},
    ],
)
def test_ids_that_are_not_in_the_results_are_refused(path, ids):
    with pytest.raises(NotFoundError):
        texstore.open(path).features(**ids)


def test_an_unknown_field_is_refused(path):
    with pytest.raises(UsageError, match="texture"):
        texstore.open(path).features(images=0, fields=["typo"])


@pytest.mark.parametrize(
    "harm", [lambda file: file.unlink(), lambda file: file.write_bytes(file.read_bytes()[::-1])]
)
def test_a_damaged_chunk_is_an_error_not_zeros(tmp_path, store, ingest, harm):
    ingest(make_archive(tmp_path / "photos", [0]))
    opened = texstore.open(store)
    harm(store / opened.snapshot.parts("features/wsd")[0].key / "values/c.0.0")
    parts.forget_arrays()
    with pytest.raises(DamagedError, match="texstore verify"):
        opened.patches.wsd.load()


def test_no_store_and_a_newer_format_are_clear_errors(tmp_path, store, ingest):
    with pytest.raises(NotReadyError, match="texstore ingest"):
        texstore.open(store)
    manifest = store / manifest_key(ingest(make_archive(tmp_path / "photos", [0])).version)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": FORMAT + 1, "novelty": 1}))
    with pytest.raises(StoreError, match=rf"format {FORMAT + 1}.*Upgrade"):
        texstore.open(store)
