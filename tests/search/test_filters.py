import datetime
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import texstore
from tests.archives import make_archive
from texstore.errors import NotFoundError, NotReadyError, UsageError
from texstore.search.queries import MAX_K


def photos(store, **filters):
    """The initials of the photos that pass. A search and a listing must agree on them."""
    found = {hit.path for hit in store.search(region=0, k=MAX_K, **filters)}
    assert found == {photo.path for photo in store.find_photos(**filters).photos}
    return "".join(sorted(path.rpartition("/")[2][0] for path in found))


@given(
    concept=st.sampled_from([None, "sky", "sea", "sand"]),
    sure=st.sampled_from([None, 0.5, 1]),
    areas=st.lists(st.floats(0, 0.5), min_size=2, max_size=2).map(sorted),
    k=st.integers(1, 40),
)
def test_filters_apply_before_ranking(named, concept, sure, areas, k):
    everything = named.search(region=4, k=MAX_K)
    sizes = named.features(regions=[hit.region for hit in everything], fields=["area"])["area"]
    expected = [
        hit
        for hit, area in zip(everything, sizes, strict=True)
        if concept in (None, hit.concept) and hit.confidence >= (sure or 0) and areas[0] <= area <= areas[1]
    ]
    filters = {"concept": concept, "min_confidence": sure, "min_area": areas[0], "max_area": areas[1]}
    assert named.search(region=4, k=k, **filters) == expected[:k]


@pytest.mark.parametrize(
    ("under", "expected"),
    [
        ("2019", "abc"),
        ("2019/coast", "ab"),
        ("./2019//coast/", "ab"),
        ("trips/2019/coastal", "c"),
        ("trips", "abcde"),
        ("TRIPS\\2019\\Coast", "ab"),
        (unicodedata.normalize("NFD", "Café"), "d"),
    ],
)
def test_a_folder_by_its_path_in_the_store(named, under, expected):
    assert photos(named, under=under) == expected


def test_a_folder_by_its_location(archive, monkeypatch):
    store = texstore.open(archive / "plain")
    assert photos(store, under=archive / "trips" / "2019" / "coast") == "ab"
    assert photos(store, under=archive) == "abcde"
    monkeypatch.chdir(archive / "trips" / "2019")
    assert [photos(store, under=under) for under in (".", "coastal", "../Café")] == ["abc", "c", "d"]
    for under in ("2019/coa", "/nowhere", "\0"):
        with pytest.raises(NotFoundError, match=r"no photo under this folder.*trips"):
            photos(store, under=under)


def test_a_copy_is_found_under_its_own_folder(ingest, store, tmp_path):
    make_archive(tmp_path / "photos" / "a", [1])
    shutil.copytree(tmp_path / "photos" / "a", tmp_path / "photos" / "b")
    ingest(tmp_path / "photos")
    for folder in "ab":
        assert {hit.path for hit in texstore.open(store).search(region=0, under=folder)} == {
            f"{folder}/beach-1.jpg"
        }


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (2019, "2019", "ab"),
        (None, "2019-12-31", "abe"),
        ("2019/7", "2019.07.14", "a"),
        ("20190715", None, "bc"),
        ("2019:07:14 18:30:00", "2019-07-14T18:30+02:00", "a"),
        (datetime.date(2020, 1, 1), np.datetime64("2020-01"), "c"),
        (datetime.datetime(2019, 7, 14, 18, 30, 1), datetime.date(2019, 12, 31), "b"),
        ("2021", None, ""),
    ],
)
def test_dates_run_to_the_end_of_their_period(named, first, last, expected):
    assert photos(named, taken_from=first, taken_to=last) == expected


@pytest.mark.parametrize(
    ("filters", "error", "words"),
    [
        ({"taken_from": "03/04/2019"}, UsageError, "year first"),
        ({"taken_to": "2019-02-30"}, UsageError, "2019-02-30"),
        ({"taken_from": 2020, "taken_to": 2019}, UsageError, "after"),
        ({"min_area": 30}, UsageError, "30%"),
        ({"min_confidence": float("nan")}, UsageError, "nan"),
        ({"min_area": "50%", "max_area": 0.1}, UsageError, "more than"),
        ({"concept": "snad"}, NotFoundError, "Did you mean 'sand'"),
    ],
)
def test_a_bad_filter_says_what_is_wrong(named, filters, error, words):
    with pytest.raises(error, match=words):
        named.search(region=0, **filters)


def test_before_classify_only_labels_name_regions(archive):
    plain, labelled = texstore.open(archive / "plain"), texstore.open(archive / "labelled")
    assert {(hit.concept, hit.confidence) for hit in plain.search(region=0)} == {(None, None)}
    with pytest.raises(NotReadyError, match="texstore classify"):
        plain.search(region=0, concept="sea")
    hits = labelled.search(region=0, concept="sea", k=50)
    assert [(hit.root, hit.label) for hit in hits] == [("drawn", "sea")] * 8
    assert labelled.search(region=0, concept=" Ocean", k=50) == hits  # a class of the catalog


def test_a_label_outweighs_the_prediction_and_leaves_it_as_it_was(copy):
    store = copy("named")
    region = store.search(region=0, concept="sea", under="trips")[0].region
    taught = store.label(region, "Shingle")
    assert [(hit.region, hit.concept) for hit in taught.search(region=0, concept="shingle")] == [
        (region, "Shingle")
    ]
    assert region not in [hit.region for hit in taught.search(region=region, concept="sea")]
    assert taught.features(regions=region)["concept"] == ["sea"]
    for unlabelled in (store, taught.label(region, None)):
        assert unlabelled.search(region=region, concept="sea")[0].region == region


def test_a_searcher_follows_new_predictions_and_thresholds(copy, ingest, scheduler, tmp_path):
    store = copy("named")
    ingest(make_archive(tmp_path / "new", [40]))
    store = store.refresh()
    assert store.find_photos("sea", under="new").total == 0
    texstore.classify(tmp_path / "store.zarr", scheduler=scheduler)
    store = store.refresh()
    assert store.find_photos("sea", under="new").total == 1
    texstore.classify(tmp_path / "store.zarr", min_confidence=1, scheduler=scheduler)
    store = store.refresh()
    regions = store.regions
    unknown = regions.region.values[(regions.concept.values == "unknown") & (regions.label.values == "")]
    assert (
        sorted(hit.region for hit in store.search(region=0, concept="unknown", k=MAX_K)) == unknown.tolist()
    )


def test_photos_are_listed_by_what_they_contain(named):
    regions = named.regions
    concepts = np.where(regions.label.values != "", regions.label.values, regions.concept.values)
    sky, sea = (
        np.bincount(regions.image.values, regions.area.values * (concepts == name)) for name in ("sky", "sea")
    )
    least = float(np.median(sky))
    expected = [
        image for image in np.argsort(-sky - sea, kind="stable") if sky[image] >= least and sea[image]
    ]
    page = named.find_photos({"sky": least, "sea": 0})
    assert [photo.image for photo in page.photos] == expected
    assert page.photos[0].shares == pytest.approx(
        {"sky": sky[expected[0]], "sea": sea[expected[0]]}, abs=1e-4
    )
    second = named.find_photos([f"Sky:{100 * least}%", "sea"], offset=2, limit=3)
    assert (second.total, second.photos) == (len(expected), page.photos[2:5])
    assert named.find_photos("sky:99%").photos == named.find_photos(offset=10**30).photos == []
    counts = {name: len(set(regions.image.values[concepts == name])) for name in set(concepts)}
    assert named.searcher.count_concepts() == counts


@pytest.mark.parametrize(
    "filters", [{}, {"under": "2019"}, {"min_area": 0.3}, {"concept": "sea", "max_area": 0.34}]
)
def test_concepts_are_counted_as_photos_are_listed(named, filters):
    totals = {name: named.find_photos([name], **filters).total for name in named.searcher.count_concepts()}
    assert named.searcher.count_concepts(**filters) == {
        name: total for name, total in totals.items() if total
    }


def test_photos_are_counted_by_folder(named):
    counts = named.searcher.count_folders()
    assert counts[0, "2019/coast"] == 2 and sum(counts.values()) == named.status().files


def test_a_box_in_a_stored_photo_can_leave_that_photo_out(named, archive):
    asked = {"like": archive / "trips/e.jpg", "box": (0, 0, 100, 60), "k": 1000}
    others = [hit.region for hit in named.search(**asked) if hit.path != "e.jpg"]
    assert [hit.region for hit in named.search(**asked, other_photos=True)] == others
