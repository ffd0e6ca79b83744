"""The FAISS index, on a store of a few thousand regions with its thresholds scaled down to match."""

import functools
import itertools
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import texstore
from benchmarks.synthetic import build_store
from tests.archives import make_archive, passes_in_a_fork, run_command
from texstore.backends import open_storage
from texstore.errors import NotFoundError
from texstore.pipeline import index as indexing
from texstore.pipeline.index import index_store, update_index
from texstore.pipeline.runner import Runner, running
from texstore.search import cells, columns, index, mapped, searcher, selection
from texstore.search.exact import Marks
from texstore.search.index import find_build
from texstore.search.queries import MAX_K, Query
from texstore.search.spaces import Space, name_space
from texstore.store.cleanup import DAY, clean_up
from texstore.store.commit import commit, write_object
from texstore.store.schema import predictions_table
from texstore.store.snapshot import Snapshot


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(indexing, "LARGE", 2048)
    monkeypatch.setattr(indexing, "LARGE_FOR_MODEL", 2048)
    monkeypatch.setattr(indexing, "SHORT", 128)
    monkeypatch.setattr(indexing, "LONG", 1024)
    monkeypatch.setattr(index, "FEW", 100)
    monkeypatch.setattr(cells, "LEAST_POINTS", 1)
    monkeypatch.setattr(cells, "POINTS_PER_HIT", 25)
    monkeypatch.setattr(columns, "BLOCK_ROWS", {"regions": 100, "predictions": 200, "files": 50})
    monkeypatch.setattr(mapped, "BLOCK", 512)
    monkeypatch.setattr(searcher, "LAYOUTS_AT_ONCE", 16)
    monkeypatch.setattr(selection, "ROWS_AT_ONCE", 88)


@pytest.fixture(scope="module")
def unindexed(archive, tmp_path_factory, scheduler):
    home = tmp_path_factory.mktemp("large")
    real = shutil.copytree(archive / "plain", home / "real")
    (model,) = (archive / "named" / "objects").iterdir()
    texstore.classify(real, model=model, min_confidence=0, scheduler=scheduler)
    snapshot = texstore.open(real).snapshot
    build_store(real, home / "store", 3000 * snapshot.rows("images") // snapshot.rows("regions"))
    return home / "store"


@pytest.fixture
def large(unindexed, store):
    return texstore.Store(update_index(texstore.open(shutil.copytree(unindexed, store)).snapshot, Runner()))


def column_pieces(store, table="regions"):
    return columns.find_pieces(store.snapshot, table)


def spoil(file, harm):
    """Damage a file in place, where a process that has it mapped will see it."""
    size = file.stat().st_size
    with file.open("r+b") as stream:
        if harm in ("empty", "cut"):
            stream.truncate(size // 3 * (harm == "cut"))
        elif harm == "zero":
            stream.write(bytes(size * 2 // 3))
        elif harm in ("flip", "end"):
            byte = file.read_bytes()[stream.seek(size // 2 if harm == "flip" else size - 1)]
            stream.write(bytes([byte ^ 64]))
    if harm == "delete":
        file.unlink()


def build_of(store, by="texture"):
    return find_build(store.snapshot.manifest, name_space(store.snapshot, by))


def exact_distances(store, by, region):
    regions = store.regions.region.values
    points = index.open_built_space(store.snapshot, by, build_of(store, by)).place(store.snapshot, regions)
    distances = np.linalg.norm(points - points[regions == region], axis=1)
    return dict(zip(regions.tolist(), distances.tolist(), strict=True))


def rank(store, **options):
    found = store.search_many([Query(region=region) for region in range(0, 2900, 97)], **options)
    return [[hit.region for hit in hits] for hits in found]


def overlap(first, second):
    return np.mean([len(set(one) & set(other)) / len(one) for one, other in zip(first, second, strict=True)])


def without_segments(store):
    def drop(change):
        for role in [role for role in change.manifest.objects if role[-1].isdigit() and "index/" in role]:
            del change.manifest.objects[role]

    return texstore.Store(commit(store.snapshot, "drop", drop)[0])


def test_it_agrees_with_exact_search_under_any_filter(large):
    assert sum(stop - start for start, stop in build_of(large).segments) > 2900
    exact = without_segments(large)
    for filters in (
        {},
        {"concept": "sand"},
        {"taken_to": 2016},
        {"under": "2018"},
        {"min_area": 0.2, "under": "2018"},
    ):
        found, expected = rank(large, **filters), rank(exact, **filters)
        assert list(map(len, found)) == list(map(len, expected))
        assert overlap(expected, found) >= 0.95
    assert len(large.search(region=0, k=MAX_K)) == MAX_K


@pytest.mark.parametrize("by", ["texture", "concept"])
def test_distances_are_those_of_the_stored_features(large, by):
    assert build_of(large, by).segments
    expected = exact_distances(large, by, 1500)
    hits = large.search(region=1500, by=by, k=300)
    assert hits[0].region == 1500
    scale = max(expected.values())
    assert [hit.distance for hit in hits] == pytest.approx(
        [expected[hit.region] for hit in hits], abs=scale / 500
    )


def test_it_follows_additions_and_removals(large, ingest, tmp_path, monkeypatch):
    def paths(store):
        found = {hit.path for hit in store.search(tmp_path / "example.jpg", under="new", k=MAX_K)}
        assert (store.search(tmp_path / "example.jpg")[0].path == "beach-60.jpg") == ("beach-60.jpg" in found)
        return len(found)

    photos = make_archive(tmp_path / "new", range(60, 76))
    shutil.copy(photos / "beach-60.jpg", tmp_path / "example.jpg")
    large.searcher.warm()
    with monkeypatch.context() as patch:
        patch.setattr("texstore.pipeline.ingest.backfill.update_index", lambda snapshot, runner: snapshot)
        ingest(photos)
    ahead = large.refresh()
    assert build_of(ahead) == build_of(large) and paths(ahead) == 16
    update_index(ahead.snapshot, Runner())
    indexed = ahead.refresh()
    assert max(build_of(indexed).segments) > max(build_of(large).segments) and paths(indexed) == 16
    assert build_of(indexed).basis == build_of(large).basis
    gone = indexed.search(tmp_path / "example.jpg")[0].region
    assert gone < max(build_of(indexed).segments)[1]
    (photos / "beach-60.jpg").unlink()
    ingest(photos)
    assert paths(indexed.refresh()) == 15 and paths(indexed) == 16
    with pytest.raises(NotFoundError, match="not in the results"):
        indexed.refresh().search(region=gone)
    shutil.copy2(tmp_path / "example.jpg", photos / "beach-60.jpg")
    ingest(photos)
    assert paths(indexed.refresh()) == 16


def test_a_newer_version_reads_no_piece_again(large, monkeypatch):
    expected = rank(large)
    monkeypatch.setattr(index, "read_whitening", None)
    monkeypatch.setattr(mapped.Piece, "__init__", None)
    assert rank(large.label(0, "snow")) == expected


@pytest.mark.parametrize(
    ("piece", "harm"),
    [
        *itertools.product(["whitening", "cells", "segment"], ["flip", "delete", "unlist"]),
        *itertools.product(["segment", "columns"], ["empty", "cut", "zero", "end"]),
    ],
)
def test_damage_is_bypassed_and_then_repaired(large, store, piece, harm, monkeypatch):
    def answer(opened):
        return opened.search(region=500, k=50, min_area=0.01)

    def assert_right(hits):
        assert [(hit.region, hit.box) for hit in hits[:5]] == [(hit.region, hit.box) for hit in expected[:5]]
        assert [hit.distance for hit in hits] == pytest.approx([hit.distance for hit in expected], abs=2e-3)

    monkeypatch.setattr(cells, "LEAST_POINTS", 10**6)
    expected, build = answer(large), build_of(large)
    key = {"segment": build.segments[0, 1024], "columns": column_pieces(large)[0, 1024]}.get(piece)
    key = key or getattr(build, piece)
    if harm == "unlist":
        (role,) = [role for role, listed in build.roles().items() if listed == key]
        commit(large.snapshot, "repair", lambda change: change.manifest.objects.pop(role))
    else:
        spoil(store / key, harm)
    assert_right(answer(large))  # it has the file mapped already
    assert_right(answer(texstore.open(store)))
    assert index_store(store, Runner()).changed
    assert not index_store(store, Runner()).changed
    repaired = texstore.open(store)
    assert build_of(repaired).segments.keys() == build.segments.keys()
    assert key not in repaired.snapshot.manifest.objects.values()
    assert_right(answer(repaired))


def test_a_piece_under_the_key_of_another_is_not_used(large, store):
    first, second = (store / column_pieces(large)[run] for run in [(0, 1024), (1024, 2048)])
    expected = large.search(region=5, k=200)
    shutil.copy(second, first)
    assert texstore.open(store).search(region=5, k=200) == expected


def test_an_index_of_format_1_is_passed_over_and_then_replaced(large):
    def make_old(change):
        for role in build_of(large).roles():
            if not role.endswith("whitening"):
                change.add_object(role, write_object(large.snapshot, b"cells or points", ".npz"))

    old = texstore.Store(commit(large.snapshot, "format 1", make_old)[0])
    assert overlap(rank(large), rank(old)) >= 0.95
    build = build_of(texstore.Store(update_index(old.snapshot, Runner())))
    assert build.segments and all(map(mapped.is_piece, [build.cells, *build.segments.values()]))


def test_mapped_columns_give_what_the_tables_have(large, monkeypatch):
    store = large.label([3, 1500, 2990], "snow")
    regions = store.regions
    names = np.where(regions.label.values != "", regions.label.values, regions.concept.values)
    table = predictions_table(store.snapshot.manifest.predicted_by)
    assert len(column_pieces(store)) == len(column_pieces(store, table)) > 2
    counts = {name: len(set(regions.image.values[names == name])) for name in set(names)}
    assert store.searcher.count_concepts() == counts
    for name in ("sand", "snow"):
        keep = (names == name) & (regions.area.values <= 0.3)
        hits = store.search(region=0, concept=name, max_area=0.3, k=MAX_K)
        assert len(hits) == min(keep.sum(), MAX_K) and keep[[hit.region for hit in hits]].all()
        assert [hit.box for hit in hits] == regions.box.values[[hit.region for hit in hits]].tolist()
        shares = np.bincount(regions.image.values, regions.area.values * (names == name))
        photos = store.find_photos(name, limit=MAX_K).photos
        assert {one.image: one.shares[name] for one in photos} == pytest.approx(
            {image: shares[image] for image in np.flatnonzero(shares)}, abs=1e-4
        )


def test_mapped_predictions_follow_their_table(large):
    table = predictions_table(large.snapshot.manifest.predicted_by)
    parts, expected = list(large.snapshot.parts(table)), large.search(region=9)

    def list_parts(listed):
        return commit(large.snapshot, "edit", lambda change: change.manifest.tables.update({table: listed}))[
            0
        ]

    bare = list_parts([])
    for snapshot in (bare, update_index(bare, Runner())):
        assert {hit.concept for hit in texstore.Store(snapshot, large).search(region=9)} == {None}
    assert texstore.Store(list_parts(parts), large).search(region=9) == expected


def test_segments_are_merged_without_the_features(unindexed, store, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(indexing, "LONG", 128)
        short = update_index(texstore.open(shutil.copytree(unindexed, store)).snapshot, Runner())
    before = texstore.Store(short)
    with monkeypatch.context() as patch:
        patch.setattr(Space, "place", None)
        merged = indexing._write_segments(short, Runner(), "texture", build_of(before))
    assert (0, 1024) in merged.keys() - build_of(before).segments.keys()
    merge = functools.partial(
        indexing._list_build, "texture", build_of(before), replace(build_of(before), segments=merged)
    )
    assert rank(texstore.Store(commit(short, "merge", merge)[0])) == rank(before)


def test_a_run_with_little_to_index_reads_no_whole_column(large, monkeypatch):
    def drop_last(change):
        del change.manifest.objects[max(build_of(large).roles(), key=lambda role: ("-" in role[-10:], role))]

    snapshot = texstore.open(commit(large.snapshot, "drop", drop_last)[0].storage.url).snapshot
    with monkeypatch.context() as patch:
        patch.setattr(type(snapshot), "column", None)
        snapshot = update_index(snapshot, Runner())
        assert update_index(snapshot, Runner()) is snapshot
    assert build_of(texstore.Store(snapshot)).segments.keys() == build_of(large).segments.keys()


def test_a_writer_that_is_overtaken_by_a_rebuild_lists_nothing(large):
    bare = without_segments(large).snapshot
    winners = []

    def overtake(what, done, total):
        if not winners:
            winners.append(update_index(bare, Runner(), rebuild=True))

    assert update_index(bare, Runner(progress=overtake)).version == winners[0].version
    assert overlap(rank(large), rank(large.refresh())) >= 0.95


def test_an_interrupted_rebuild_leaves_the_old_index_and_only_orphans(large, store):
    def stop(what, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update_index(large.snapshot, Runner(progress=stop), rebuild=True)
    assert large.refresh() is large
    clean_up(large.snapshot, now=large.snapshot.manifest.time + 2 * DAY)
    kept = {f"objects/{file.name}" for file in (store / "objects").iterdir()}
    assert kept == set(large.snapshot.manifest.objects.values())


def test_it_is_rebuilt_when_the_store_has_outgrown_it(large, monkeypatch):
    assert update_index(large.snapshot, Runner()).version == large.version
    monkeypatch.setattr(indexing, "GROWTH", 1)
    assert build_of(texstore.Store(update_index(large.snapshot, Runner()))).version > build_of(large).version


def test_the_index_of_a_replaced_model_is_dropped(large, scheduler):
    def forget(change):
        change.manifest.predicted_by = None

    snapshot = update_index(commit(large.snapshot, "forget", forget)[0], Runner())
    assert {role.split("/")[1] for role in snapshot.manifest.objects if role.startswith("index/")} == {
        "columns",
        "texture-1",
        "photo-1",
    }


def test_threads_search_while_commits_arrive(large):
    expected = rank(texstore.Store(large.snapshot), under="2016")

    def work(turn):
        if turn % 4 == 0:
            large.label(turn, "snow")
        return rank(large.refresh(), under="2016")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [expected] * 16


def test_it_is_kept_on_s3_and_cached_for_the_user_alone(unindexed, s3, monkeypatch, tmp_path):
    monkeypatch.setattr(indexing, "SHORT", 1024)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    files = [file for file in unindexed.rglob("*") if file.is_file()]
    url, folder = f"{s3}/store", mapped.find_cache_folder()
    open_storage(url).write({str(file.relative_to(unindexed)): file.read_bytes() for file in files})
    assert index_store(url, Runner()).spaces[0].method == "faiss"
    store = texstore.open(url)
    expected = store.search(region=7, k=100)
    assert expected[0].region == 7
    assert {file.stat().st_mode & 0o077 for file in [folder, *folder.iterdir()]} == {0}
    with monkeypatch.context() as patch:
        patch.setattr(mapped.Piece, "_keep", None)  # nothing is fetched twice
        assert texstore.open(url).search(region=7, k=100) == expected
    for harm in ("flip", "zero", "cut", "empty", "delete"):
        for file in folder.iterdir():
            spoil(file, harm)
        assert store.search(region=7, k=100) == expected and not store.searcher._memory.pieces.lost

    shutil.rmtree(folder)
    monkeypatch.setenv("TEXSTORE_CACHE_GIB", "0.000046")
    assert store.search(region=7, k=100) == expected
    assert sum(min(file.stat().st_size, 512 * file.stat().st_blocks) for file in folder.iterdir()) <= 50_000

    shutil.rmtree(folder)
    folder.mkdir()
    folder.chmod(0o777)
    assert texstore.open(url).search(region=7, k=100) == expected and not any(folder.iterdir())

    key = build_of(store).segments[0, 1024]
    open_storage(url).replace(key, open_storage(url).read(key, 0, 1000))
    assert [hit.region for hit in texstore.open(url).search(region=7, k=3)] == [
        hit.region for hit in expected[:3]
    ]


def test_the_cluster_builds_it(unindexed, store, scheduler, monkeypatch):
    monkeypatch.setattr(indexing, "LOCAL_ROWS", 0)
    monkeypatch.setattr(mapped, "BLOCK", 2**14)  # as the workers have it
    with running(scheduler=scheduler) as runner:
        index_store(shutil.copytree(unindexed, store), runner)
    opened = texstore.open(store)
    assert build_of(opened).segments and overlap(rank(without_segments(opened)), rank(opened)) >= 0.95


def test_the_index_command(archive):
    report = run_command("index", "--store", archive / "plain", "--json")
    assert not report["changed"]
    assert report["spaces"] == [
        {"by": by, "method": "exact", "indexed": 0, "built_at": None} for by in ("texture", "photo")
    ]


def test_a_segment_may_hold_no_region_or_lack_some(named, tmp_path):
    snapshot = Snapshot(open_storage(tmp_path), named.snapshot.manifest)
    points = np.eye(4, dtype=np.float32)
    shared = cells.Cells.learn(points, 4)
    batch = cells.Batch.of(shared, np.array([0, 1, 3, 5, 7]), np.vstack([1e6 * points[:1], points]))
    empty, full = (
        cells.Segment(4, snapshot.storage, mapped.write_piece(snapshot, arrays))
        for arrays in (cells.encode_segment(shared, some, np.arange(8) < 3) for some in ([], [batch]))
    )
    assert (empty.lacking.tolist(), full.lacking.tolist()) == ([0, 1, 2], [0, 2])
    segments = {(0, 8): empty, (8, 16): full}
    probe = cells.Probe(shared, segments.items(), Marks.of_runs(np.array([10]), 6, 16))
    regions, squares = probe.find(segments, points[2], 3)
    assert sorted(zip(squares, regions, strict=True)) == [(0, 13), (2, 11), (2, 15)]


@pytest.mark.parametrize("width", [1, 7, 16, 100])
@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.4, 0.98, 1])
def test_a_probe_of_all_cells_is_exact_at_any_width_and_share(named, tmp_path, monkeypatch, width, share):
    monkeypatch.setattr(cells, "LEAST_POINTS", 10**6)
    snapshot, random = Snapshot(open_storage(tmp_path), named.snapshot.manifest), np.random.default_rng(width)
    points = random.uniform(1, 3, (1024, width)).astype(np.float16).astype(np.float32)
    is_held, is_marked = random.random((2, 1024)) < [[0.9], [share]]
    shared, segments = cells.Cells.learn(points, 20), {}
    for start in (0, 512):
        offsets = np.flatnonzero(is_held[start : start + 512])
        batch = cells.Batch.of(shared, offsets, points[start + offsets])
        key = mapped.write_piece(snapshot, cells.encode_segment(shared, [batch], np.ones(512, bool)))
        segments[start, start + 512] = segment = cells.Segment(width, snapshot.storage, key)
        assert np.array_equal(segment.read_points(offsets)[1], points[start + offsets])
    probe = cells.Probe(shared, segments.items(), Marks.of_runs(np.flatnonzero(is_marked), 1, 1024))
    for point in random.uniform(1, 3, (5, width)).astype(np.float32):
        regions, squares = probe.find(segments, point, 30)
        exact, passes = np.square(points - point).sum(axis=1), is_held & is_marked
        assert passes[regions].all() and len(set(regions)) == len(regions)
        assert squares == pytest.approx(exact[regions], rel=1e-4)
        assert np.sort(squares)[:30] == pytest.approx(np.sort(exact[passes])[:30], rel=1e-4)


def test_a_fork_of_a_process_that_has_indexed_and_searched_does_both(large):
    def index_and_search():
        cells.Cells.learn(np.random.default_rng(0).random((20_000, 16), np.float32), 400)
        assert rank(large, min_area=0.2, under="2018") == expected
        return large.searcher._index("texture").read_marked(selection.mark_live_regions(large.snapshot))

    def in_the_fork():
        index_and_search()
        assert pieces.get(key, mapped.Piece) is not parents  # they would share one position in its file

    expected, pieces = rank(large, min_area=0.2, under="2018"), large.searcher._memory.pieces
    parents = pieces.get(key := column_pieces(large)[0, 1024], mapped.Piece)
    assert index_and_search() and passes_in_a_fork(in_the_fork)


@pytest.mark.parametrize(
    "quota", [{"per_photo": 1}, {"per_photo": 2, "other_photos": True}, {"other_photos": True}]
)
@pytest.mark.parametrize("k", [5, 200])
def test_a_quota_gives_what_thinning_the_whole_ranking_does(large, monkeypatch, quota, k):
    monkeypatch.setattr(cells, "LEAST_POINTS", 10**6)
    regions = large.regions
    images = dict(zip(regions.region.values.tolist(), regions.image.values.tolist(), strict=True))
    distances, taken, expected = exact_distances(large, "texture", 1500), Counter(), []
    for region in sorted(distances, key=distances.get):
        taken[images[region]] += 1
        is_own = quota.get("other_photos") and images[region] == images[1500]
        if taken[images[region]] <= quota.get("per_photo", k) and not is_own:
            expected.append(distances[region])
    hits = large.search(region=1500, k=k, **quota)
    assert [hit.distance for hit in hits] == pytest.approx(expected[:k], abs=2e-3)
    assert max(Counter(hit.image for hit in hits).values()) <= quota.get("per_photo", k)
