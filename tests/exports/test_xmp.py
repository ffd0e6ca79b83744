"""Sidecars: merging into other programs', as ExifTool reads the result, and removing orphans."""

import json
import shutil
import subprocess

import pytest

import texstore
from tests.archives import make_archive, run_command
from tests.exports import sidecars
from tests.exports.stores import make_classified
from texstore.errors import PassingError, UsageError
from texstore.exports.target import Tree
from texstore.exports.xmp import LIGHTROOM, SUBJECT, Sidecar, merge_keywords

NESTED = {"XMP-lr:HierarchicalSubject": "|", "XMP-digiKam:TagsList": "/"}
COPIES = {"XMP-microsoft:LastKeywordXMP": "/", "XMP-mediapro:CatalogSets": "|"}
needs_exiftool = pytest.mark.skipif(not shutil.which("exiftool"), reason="ExifTool is not installed")


def read_tags(path):
    arguments = ["exiftool", "-json", "-struct", "-G1", "-XMP:all", "-warning", "-error", path]
    (tags,) = json.loads(subprocess.check_output(arguments))
    tags.pop("XMP-texstore:AddedKeywords", None)
    return {name: value for name, value in tags.items() if value not in ([], "")}


def is_within(data, longer):
    remaining = iter(longer)
    return all(byte in remaining for byte in data)


@needs_exiftool
@pytest.mark.parametrize(
    ("program", "lists"),
    [
        ("LIGHTROOM", {"XMP-lr:HierarchicalSubject": "|"}),
        ("DIGIKAM", NESTED | COPIES),
        ("DARKTABLE", NESTED),
        ("EXIFTOOL", {}),  # a new nested list would hide its flat keywords from darktable
        ("BARE", NESTED),
    ],
)
def test_a_merge_changes_only_our_keywords(tmp_path, program, lists):
    path = tmp_path / "a.xmp"
    path.write_bytes(original := getattr(sidecars, program).encode())
    before = read_tags(path)
    assert len(before) > 1 and "ExifTool:Error" not in before
    for keywords in (["sea", "sky"], ["sky", "fog & <café>"], []):
        path.write_bytes(data := merge_keywords(path.read_bytes(), keywords))
        expected = before | {
            "XMP-dc:Subject": list(dict.fromkeys(before.get("XMP-dc:Subject", []) + keywords))
        }
        for name, separator in lists.items():
            expected[name] = before.get(name, []) + [f"texstore{separator}{word}" for word in keywords]
        assert read_tags(path) == {name: value for name, value in expected.items() if value != []}
        assert is_within(original.replace(b"/>", b">"), data) and merge_keywords(data, keywords) == data


@needs_exiftool
def test_a_word_that_a_person_adopts_stays_after_another_program_rewrites_the_file(tmp_path):
    path = tmp_path / "a.xmp"
    path.write_bytes(merge_keywords(sidecars.LIGHTROOM.encode(), ["sky", "sand"]))
    subprocess.run(
        ["exiftool", "-q", "-overwrite_original", "-HierarchicalSubject+=Nature|sky", path], check=True
    )
    path.write_bytes(merge_keywords(path.read_bytes(), ["snow"]))
    tags = read_tags(path)
    assert tags["XMP-dc:Subject"] == ["Anna", "sea", "sky", "snow"]
    assert tags["XMP-lr:HierarchicalSubject"] == ["People|Anna", "Nature|sky", "texstore|snow"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"my notes", "not well-formed"),
        (b"", "not well-formed"),
        (b"<html/>", "no XMP description"),
        (sidecars.LIGHTROOM.encode()[:-40], "not well-formed"),
        (sidecars.LIGHTROOM.encode("utf-16"), "not UTF-8"),
        (sidecars.DARKTABLE.replace("UTF-8", "ISO-8859-1").encode(), "not UTF-8"),
        (b"<!DOCTYPE x>" + sidecars.LIGHTROOM.encode(), "DOCTYPE"),
        (sidecars.LIGHTROOM.replace("xmp:Label", "dc:subject").encode(), "not one plain list"),
    ],
    ids=range(8),
)
def test_what_is_not_understood_is_not_edited(data, reason):
    with pytest.raises(ValueError, match=reason):
        merge_keywords(data, ["sky"])


@pytest.fixture
def photos(tmp_path, scheduler):
    make_classified(tmp_path, scheduler)
    return tmp_path / "photos"


def test_merging_is_asked_for_and_leaves_unchanged_files_alone(photos, store):
    theirs, locked, broken = (photos / f"beach-{seed}.jpg.xmp" for seed in range(3))
    for path, mode in ((theirs, 0o640), (locked, 0o444)):
        path.write_text(sidecars.LIGHTROOM, "utf-8")
        path.chmod(mode)
    broken.write_text("my notes")
    assert len(texstore.export(store, format="xmp", out=photos).problems) == 3
    assert theirs.read_text("utf-8") == sidecars.LIGHTROOM
    report = run_command("export", "--format", "xmp", "--out", photos, "--merge", "--store", store, "--json")
    assert report["written"] == 4 and [one["path"] for one in report["problems"]] == [
        "beach-1.jpg",
        "beach-2.jpg",
    ]
    assert set(Sidecar(theirs.read_bytes()).read(SUBJECT)) == {"Anna", "sea", "sky", "sand"}
    assert theirs.stat().st_mode & 0o777 == 0o640 and broken.read_text() == "my notes"

    inodes = {path: path.stat().st_ino for path in photos.glob("*.xmp")}
    opened = texstore.open(store)
    opened.label(opened.regions_of(opened.image_of("beach-0.jpg")).region.values, "fog")
    texstore.export(store, format="xmp", out=photos, merge=True)
    assert [path for path, inode in inodes.items() if path.stat().st_ino != inode] == [theirs]
    assert Sidecar(theirs.read_bytes()).read(SUBJECT) == ["Anna", "sea", "fog"]
    assert Sidecar(theirs.read_bytes()).read(LIGHTROOM) == ["People|Anna", "texstore|fog"]
    assert len(texstore.export(store, format="xmp", out=photos).problems) == 3  # it is still not ours
    with pytest.raises(UsageError, match="--merge applies to xmp"):
        texstore.export(store, format="csv", out=photos / "a.csv", merge=True)


def test_only_our_own_orphans_are_removed(photos, store, ingest, tmp_path):
    for out in (photos, tmp_path / "apart"):
        texstore.export(store, format="xmp", out=out)
    (photos / "beach-0.jpg").rename(photos / "moved.jpg")
    for seed in (1, 2):
        (photos / f"beach-{seed}.jpg").unlink()
    edited = photos / "beach-2.jpg.xmp"
    edited.write_bytes(edited.read_bytes().replace(b">sea<", b">lake<"))
    ingest(photos)
    texstore.prune(store, forget=photos / "beach-3.jpg")  # the photo is still there, and so its sidecar stays
    for out, removed, left in ((photos, 2, "2345"), (tmp_path / "apart", 4, "45")):
        report = texstore.export(store, format="xmp", out=out)
        assert f"Removed {removed} orphaned sidecars." in report.summary()
        assert {path.name for path in out.glob("*.xmp")} == {
            "moved.jpg.xmp",
            *(f"beach-{n}.jpg.xmp" for n in left),
        }


def test_each_root_gets_the_sidecars_of_its_own_photos(photos, store, ingest, tmp_path):
    ingest(other := make_archive(tmp_path / "other", [8, 9]))
    texstore.classify(store)
    (other / "beach-9.jpg").unlink()
    assert len(texstore.export(store, format="xmp", out=other).problems) == 1
    assert [path.name for path in other.rglob("*.xmp")] == ["beach-8.jpg.xmp"]
    other.rename(tmp_path / "unplugged")
    with pytest.raises(PassingError, match="mounted"):
        texstore.export(store, format="xmp", out=other)
    assert not other.exists()


def test_a_file_that_is_saved_during_an_export_is_kept(tmp_path):
    (tmp_path / "a").write_text("theirs")
    tree = Tree(tmp_path, ".record")
    with tree.writing(alone=False):
        for name in "ab":
            assert tree.write(name, b"ours", merge=lambda former: former + b" and ours") is None
            (tmp_path / name).write_text("saved just now")
    assert sorted(tree.overtaken) == ["a", "b"]
    assert (tmp_path / "a").read_text() == (tmp_path / "b").read_text() == "saved just now"


def test_a_file_that_the_disk_lists_in_another_case_is_no_orphan(tmp_path):
    for name in ("A", "B"), ("a", "b"):
        tree = Tree(tmp_path, ".record")
        with tree.writing(alone=True):
            assert [tree.write(one, b"ours") for one in name] == [None, None]
        if not (tmp_path / "a").exists():
            (tmp_path / "a").hardlink_to(tmp_path / "A")  # as on a disk that ignores case
    assert (tmp_path / "A").exists() and (tmp_path / "b").exists()
    assert tree.removed == (not (tmp_path / "B").exists())
