import shutil

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, zoom

import texstore
from tests.archives import make_archive, save
from texstore.descriptors.texture_space import spread
from texstore.pipeline.index import update_index
from texstore.pipeline.runner import Runner
from texstore.search.index import find_build, open_built_space
from texstore.search.queries import Query
from texstore.search.whitening import load_default
from texstore.store.commit import commit

SURFACES, TILES = 9, 8


@pytest.fixture(scope="module")
def samples(tmp_path_factory, scheduler):
    """Grey tiles of surfaces that differ a little in grain, under an uneven light."""
    home, rng = tmp_path_factory.mktemp("samples"), np.random.default_rng(0)
    for surface, tile in np.ndindex(SURFACES, TILES):
        grain = gaussian_filter(rng.normal(size=(128, 128)), 0.8 * 1.15 ** np.array(divmod(surface, 3)))
        light = zoom(rng.uniform(0.6, 1.4, (3, 3)), 128 / 3, order=1)
        pixels = light * (120 + 20 * grain / grain.std())
        save(pixels.clip(0, 255).astype(np.uint8), home / "tiles" / str(surface) / f"{tile}.png")
    texstore.ingest(home / "tiles", home / "store", segmenter="whole", scheduler=scheduler)
    return home


@pytest.fixture
def learned(samples, store):
    return texstore.open(shutil.copytree(samples / "store", store))


def precision(store):
    found = store.search_many([Query(region=region) for region in range(SURFACES * TILES)], k=TILES)
    return np.mean([hit.path[0] == hits[0].path[0] for hits in found for hit in hits[1:]])


def test_ingest_learns_a_whitening_that_beats_the_default(learned):
    forgetful = commit(learned.snapshot, "forget", lambda change: change.manifest.objects.clear())[0]
    assert precision(learned) > precision(texstore.Store(forgetful)) + 0.2


def test_it_changes_only_on_a_rebuild(learned, ingest, tmp_path):
    def distances(store):
        return [hit.distance for hit in store.search(region=0, under="tiles")]

    ingest(make_archive(tmp_path / "more", range(3)))
    grown = texstore.open(tmp_path / "store.zarr")
    assert distances(grown) == pytest.approx(distances(learned), abs=1e-5)
    assert update_index(grown.snapshot, Runner()).version == grown.version
    update_index(grown.snapshot, Runner(), rebuild=True)
    assert distances(grown.refresh()) != pytest.approx(distances(learned), abs=1e-3)
    # It learned from grey photos almost alone, and still tells colour from grey.
    assert {hit.root for hit in grown.refresh().search(tmp_path / "more" / "beach-0.jpg", k=3)} == {"more"}


def test_a_lost_whitening_is_learned_again_as_it_was(learned, store, ingest, tmp_path, caplog):
    expected = learned.search(region=0, under="tiles")
    ingest(make_archive(tmp_path / "more", range(3)))
    (store / find_build(learned.snapshot.manifest, "texture-1").whitening).write_bytes(b"damaged")
    found = texstore.open(store).search(region=0, under="tiles")
    assert [hit.distance for hit in found] == pytest.approx([hit.distance for hit in expected], abs=1e-5)
    assert "texstore index" in caplog.text
    snapshot = update_index(learned.snapshot, Runner())
    open_built_space(snapshot, "texture", find_build(snapshot.manifest, "texture-1"))


def test_a_small_store_keeps_no_index_and_uses_the_default(archive):
    store = texstore.open(archive / "plain")
    assert update_index(store.snapshot, Runner(), rebuild=True).manifest.objects == {}
    first, second = load_default().apply(spread(store.features(regions=[0, 1])["texture"]))
    found = {hit.region: hit.distance for hit in store.search(region=0, k=1000)}
    assert found[1] == pytest.approx(np.linalg.norm(first - second), rel=1e-4)
