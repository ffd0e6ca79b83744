import csv
import json
import os
import shutil
import warnings
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import texstore
from tests.archives import make_archive, make_beach, run_command, save
from tests.exports.stores import make_classified
from texstore.descriptors.picture import resize_map
from texstore.errors import DamagedError, NotReadyError, UsageError
from texstore.exports import tables as rows
from texstore.exports.photos import count_runs
from texstore.exports.target import Tree
from texstore.photos.names import unescape
from texstore.store.snapshot import Snapshot

FORMATS = ("parquet", "zarr", "csv", "coco", "xmp", "masks")
LATIN = os.fsdecode(b"caf\xe9.jpg")
ODD = '=1+1;@a, "b"\n.jpg'


@pytest.fixture(scope="module")
def source(tmp_path_factory, scheduler):
    """Also has a copy, odd names, a dated photo, a deleted one, and a label that corrects a prediction."""
    folder = tmp_path_factory.mktemp("source")
    store, photos = make_classified(folder, scheduler), folder / "photos"
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2019:07:14 10:20:30"
    save(make_beach(6)[0], photos / LATIN, exif=exif)
    save(make_beach(7)[0], photos / ODD)
    (photos / "deep").mkdir()
    shutil.copy(photos / "beach-4.jpg", photos / "deep" / "copy.jpg")
    (photos / "beach-1.jpg").unlink()
    texstore.ingest(photos, store, scheduler=scheduler)
    texstore.classify(store)
    opened = texstore.open(store)
    opened.label(opened.regions_of(opened.image_of("beach-0.jpg")).region.values[0], "-fog & <mist>/haze")
    return store


@pytest.fixture(autouse=True)
def several_batches(monkeypatch):
    monkeypatch.setattr(rows, "BATCH_BYTES", 40_000)
    monkeypatch.setattr("texstore.exports.photos.BATCH", 3)


def listing(folder):
    paths = [folder] if folder.is_file() else folder.rglob("*")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def expected(source, table):
    opened = texstore.open(source)
    view = getattr(opened, table)
    places = {name: opened.images[name].sel(image=view.image.values).values for name in ("root", "path")}
    return {name: view[name].values for name in view.variables} | places


@pytest.mark.parametrize("table", ["regions", "patches", "images"])
def test_parquet_holds_what_readers_get(source, tmp_path, table):
    texstore.export(source, format="parquet", out=tmp_path / "t.parquet", table=table)
    found, wanted = pq.read_table(tmp_path / "t.parquet"), expected(source, table)
    assert set(found.column_names) == set(wanted)
    for name, values in wanted.items():
        assert found[name].to_pylist() == values.tolist(), name


def test_the_row_groups_of_a_parquet_export_lie_where_its_footer_says(source, tmp_path):
    texstore.export(source, format="parquet", out=(out := tmp_path / "t.parquet"))
    footer, end = pq.read_metadata(out).to_dict(), 4
    assert footer["num_row_groups"] > 2
    for column in (column for group in footer["row_groups"] for column in group["columns"]):
        assert (column["dictionary_page_offset"] or column["data_page_offset"]) == end
        end += column["total_compressed_size"]
    assert end + footer["serialized_size"] + 8 == out.stat().st_size
    last = expected(source, "regions")["region"][-1]
    assert pq.read_table(out, filters=[("region", "==", last)])["region"].to_pylist() == [last]


def test_zarr_opens_in_xarray_without_warnings(source, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        texstore.export(source, format="zarr", out=tmp_path / "out")
        for table, group in {"regions": None, "patches": "patches", "images": "images"}.items():
            found = xr.open_zarr(tmp_path / "out", group=group).load()
            for name, values in expected(source, table).items():
                assert found[name].values.astype(values.dtype).tolist() == values.tolist(), name
    assert np.datetime64("2019-07-14T10:20:30") in found.taken.values
    texstore.export(source, format="zarr", out=tmp_path / "out", table="patches", sets=["wsd"])
    assert {"wsd", "wlc", "box"} & set(xr.open_zarr(tmp_path / "out")) == {"wsd"}


def test_csv_holds_no_formula(source, tmp_path):
    out, wanted = tmp_path / "t.csv", expected(source, "regions")
    run_command("export", "--format", "CSV", "--out", out, "--store", source, "--set", "texture")
    with out.open(encoding="utf-8-sig", newline="") as file:
        found = list(csv.DictReader(file))
    assert [[int(row[name]) for name in ("x", "y", "width", "height")] for row in found] == wanted[
        "box"
    ].tolist()
    assert [np.float32(row["texture_128"]) for row in found] == list(wanted["texture"][:, 128])
    assert "'=1+1;'@a, \"b\"\n.jpg" in {row["path"] for row in found}
    assert "'-fog & <mist>/haze" in {row["label"] for row in found}
    assert "scene_0" not in found[0]
    texstore.export(source, format="csv", out=out, table="images")
    assert '"2019-07-14 10:20:30"' in out.read_text("utf-8")


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_coco_has_each_region_at_the_original_size(source, tmp_path):
    report = texstore.export(source, format="coco", out=tmp_path / "coco.json")
    coco, opened = COCO(tmp_path / "coco.json"), texstore.open(source)
    assert report.written == len(coco.anns) == opened.status().regions
    for annotation in coco.anns.values():
        image, region = coco.imgs[annotation["image_id"]], opened.regions.sel(region=annotation["region"])
        assert image["id"] == opened.image_of(unescape(image["file_name"]))
        inside = (
            resize_map(opened.region_map(image["id"]), (image["height"], image["width"]))
            == annotation["region"]
        )
        assert np.array_equal(coco.annToMask(annotation), inside) and annotation["area"] == inside.sum()
        assert coco.cats[annotation["category_id"]]["name"] == (region.label.item() or region.concept.item())
    assert [one["id"] for one in coco.dataset["categories"]] == list(range(1, len(coco.cats) + 1))
    assert (333, 217) in {(image["width"], image["height"]) for image in coco.imgs.values()}


@given(st.integers(0, 999), st.tuples(*[st.integers(1, 6)] * 2), st.tuples(*[st.integers(0, 9)] * 2))
def test_runs_are_those_of_the_enlarged_map(seed, shape, growth):
    numbers = np.random.default_rng(seed).integers(0, 3, shape)
    numbers = np.unique(np.r_[0, numbers.ravel()], return_inverse=True)[1][1:].reshape(shape)
    large = resize_map(numbers, tuple(np.add(shape, growth)))
    runs = list(count_runs(numbers, *large.shape))
    assert len(runs) == numbers.max()
    for number, counts in enumerate(runs, 1):
        assert np.array_equal(np.repeat(np.arange(len(counts)) % 2, counts), large.ravel("F") == number)


def test_masks(source, tmp_path):
    out, opened = tmp_path / "out", texstore.open(source)
    report = run_command("export", "--format", "masks", "--out", out, "--store", source, "--json")
    photos = listing(source.parent / "photos")
    assert set(listing(out)) == {f"{name}.png" for name in photos} | {"classes.txt", ".texstore-export"}
    assert report["written"] == len(photos) == 8
    classes = np.array((out / "classes.txt").read_text().splitlines())
    assert classes[0] == "unknown"
    for name in photos:
        mask = np.asarray(Image.open(out / f"{name}.png"))
        assert mask.shape[::-1] == Image.open(source.parent / "photos" / name).size
        regions = resize_map(opened.region_map(opened.image_of(name)), mask.shape)
        concepts = opened.regions.concept.sel(region=np.unique(regions)).values
        assert np.array_equal(classes[mask], concepts[np.searchsorted(np.unique(regions), regions)])


def keywords(sidecar, tag):
    (element,) = (one for one in ElementTree.parse(sidecar).iter() if one.tag.endswith("}" + tag))
    return {item.text for item in element[0]}


def test_sidecars_never_replace_another_programs(source, tmp_path):
    (tmp_path / "beach-2.jpg.xmp").write_text("my edits")
    report = texstore.export(source, format="xmp", out=tmp_path)
    assert [problem.path for problem in report.problems] == ["beach-2.jpg"] and report.written == 7
    first = tmp_path / "beach-0.jpg.xmp"
    assert keywords(first, "subject") == {"-fog & <mist>/haze", "sea", "sand"}
    assert "texstore|sea" in keywords(first, "hierarchicalSubject")
    assert "texstore/-fog & <mist>-haze" in keywords(first, "TagsList")
    first.write_bytes(edited := first.read_bytes().replace(b">sea<", b">lake<"))
    assert texstore.export(source, format="xmp", out=tmp_path).written == 6
    assert first.read_bytes() == edited and (tmp_path / "beach-2.jpg.xmp").read_text() == "my edits"


def test_raw_photos_also_get_lightrooms_name():
    from texstore.exports.xmp import name_sidecars

    assert name_sidecars("a/b.NEF") == ["a/b.NEF.xmp", "a/b.xmp"]


def test_a_second_root_and_exports_inside_a_root(source, store, ingest, tmp_path):
    shutil.copytree(source, store)
    other = make_archive(tmp_path / "photos", [8])
    (other / "beach-8.jpg").rename(other / "beach-0.jpg")
    ingest(other)
    out, before = other / "predicted", texstore.open(source).version
    texstore.export(store, format="masks", out=out, version=before)
    assert (out / "beach-0.jpg.png").exists()
    (problem,) = texstore.export(store, format="masks", out=out).problems
    assert problem.root == "photos-2" and "texstore classify" in problem.reason
    texstore.classify(store, min_confidence=1)
    texstore.export(store, format="masks", out=out)
    assert {name for name in listing(out) if "beach-0" in name} == {
        "photos/beach-0.jpg.png",
        "photos-2/beach-0.jpg.png",
    }
    assert ingest(other).added == 0
    texstore.export(store, format="coco", out=tmp_path / "coco.json")
    assert (
        len({image["file_name"] for image in json.loads((tmp_path / "coco.json").read_text())["images"]}) == 8
    )
    save(np.zeros((4, 4), np.uint8), out / "photos/beach-0.jpg.png")
    with pytest.raises(UsageError, match=r"beach-0\.jpg\.png"):
        texstore.export(store, format="masks", out=out)


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_of_the_users_is_overwritten(source, tmp_path, format):
    folder = source.parent
    (tmp_path / "link").symlink_to(folder / "photos" / "beach-0.jpg")
    before = listing(folder)
    places = [
        source,
        source / "parts" / "new",
        folder / "photos/beach-0.jpg",
        folder / "classes.txt",
        tmp_path / "link",
        "s3://bucket/out",
    ]
    for out in places + [folder / "masks", folder / "photos", folder] * (format != "xmp"):
        with pytest.raises(UsageError):
            texstore.export(source, format=format, out=out)
    assert listing(folder) == before


@pytest.mark.parametrize("format", FORMATS)
def test_a_failed_export_leaves_the_last_one(source, store, tmp_path, format):
    shutil.copytree(source, store)
    out = tmp_path / "exports" / "out"
    for _ in range(2):
        texstore.export(store, format=format, out=out)
    before, snapshot = listing(out.parent), Snapshot.open(store)
    shutil.rmtree(store / snapshot.parts(f"predictions/{snapshot.manifest.model}")[-1].key)
    with pytest.raises(DamagedError):
        texstore.export(store, format=format, out=out)
    assert listing(out.parent) == before


def test_no_name_leads_out_of_the_folder(tmp_path):
    tree = Tree(tmp_path / "out", ".record")
    (tmp_path / "elsewhere").mkdir()
    with tree.writing(alone=False):
        (tree.out / "link").symlink_to(tmp_path / "elsewhere")
        for name in ("../a", f"{tmp_path}/a", "b/../../a", "link/a", "x" * 300):
            assert tree.write(name, b"data")
        assert tree.write("a", b"data") is None and "taken" in tree.write("a", b"other")
    assert set(listing(tmp_path)) == {"out/a", "out/.record"}


def test_before_classify_and_with_nothing_left(tmp_path, store, ingest):
    ingest(make_archive(tmp_path / "photos", [0]))
    for format in ("masks", "xmp", "coco"):
        with pytest.raises(NotReadyError, match="texstore classify"):
            texstore.export(store, format=format, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(UsageError, match="--table patches"):
        texstore.export(store, format="csv", out=tmp_path / "out", sets=["wsd"])
    texstore.prune(store, forget="photos")
    for format in ("parquet", "zarr", "csv"):
        assert texstore.export(store, format=format, out=tmp_path / format).written == 0
    assert xr.open_zarr(tmp_path / "zarr").sizes["region"] == 0
