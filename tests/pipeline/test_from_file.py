import os

import pytest

import texstore
from tests.archives import make_archive, run_command
from tests.pipeline.rescans import counts
from texstore.backends import open_storage
from texstore.errors import InputError
from texstore.pipeline.ingest.roots import find_scopes
from texstore.pipeline.ingest.run import Ingestion
from texstore.sources.places import PhotoList

NAMES = ["a/café, 1.jpg", "b c/2.jpg"]


@pytest.mark.parametrize(
    ("form", "encoding"),
    [
        ("{}\n", "utf-8"),
        ("{}\r\n\r\n", "utf-8-sig"),
        ('"{}"\r\n', "utf-16"),
        ("./{}\0", "utf-8"),
        ("# a comment\n  {}  \r", "utf-8"),
        ('7,"{}",sky\n,,\n', "utf-8"),
        ("{};sky\n", "utf-8"),
        ("{}\tsky\n", "utf-16"),
        ("{windows}\n", "utf-8"),
        ("{decomposed}\n", "utf-8"),
        ('"{}",sky\0\n', "utf-8"),
        ("{url}\n", "utf-8"),
    ],
)
def test_lists_as_people_save_them(tmp_path, form, encoding):
    for name in NAMES:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    lines = (
        form.format(
            one,
            decomposed=one.replace("é", "e\u0301"),
            windows=one.replace("/", "\\"),
            url=(tmp_path / one).as_uri(),
        )
        for one in NAMES
    )
    (tmp_path / "list").write_bytes("".join(lines).encode(encoding))
    assert PhotoList.read(tmp_path / "list").find_places() == (
        {str(tmp_path / one): False for one in NAMES},
        [],
    )


def test_only_what_is_listed_goes_in_and_bad_lines_are_reported(tmp_path, store, ingest, monkeypatch):
    make_archive(tmp_path / "photos/a", [0, 1])
    make_archive(tmp_path / "photos/b", [2])
    (tmp_path / "photos/clip.mov").touch()
    (tmp_path / "list").write_text("path\na/beach-0.jpg\nb\nb/beach-2.jpg\nclip.mov\n/gone/1.jpg\n../list\n")
    monkeypatch.chdir(tmp_path / "photos")
    report = ingest((), from_file=tmp_path / "list")
    assert (counts(report), report.unsupported) == ({"added": 2}, {"mov": 1})
    assert [problem.reason[:6] for problem in report.problems] == ["line 1", "line 6"]
    assert texstore.open(store).status().roots == {"photos": str(tmp_path / "photos")}
    report = run_command("ingest", "--from-file", "-", "--store", store, "--json", input="a/beach-0.jpg\n")
    assert (report["unchanged"], report["missing"]) == (1, 0)
    assert counts(ingest(tmp_path / "photos")) == {"added": 1, "unchanged": 2}


def test_an_empty_list_is_no_error_but_a_wrong_one_is(tmp_path, ingest):
    with pytest.raises(InputError, match="cannot read the list"):
        ingest((), from_file=tmp_path / "list")
    (tmp_path / "list").touch()
    assert counts(ingest((), from_file=tmp_path / "list")) == {}
    (tmp_path / "list").write_text("\ngone.jpg")
    with pytest.raises(InputError, match=r"line 2 names no file or folder: gone\.jpg"):
        ingest((), from_file=tmp_path / "list")


def test_a_list_of_urls(tmp_path, store, s3):
    photo = (make_archive(tmp_path, [0]) / "beach-0.jpg").read_bytes()
    open_storage(s3).write(
        {"a/1.jpg": photo, "a/2.jpg": photo, "list": f'"{s3}/a/1.jpg"\nb/gone.jpg'.encode()}
    )
    report = texstore.ingest((), store, from_file=f"{s3}/list", workers=1)
    assert (counts(report), [problem.path for problem in report.problems]) == ({"added": 1}, ["gone.jpg"])


@pytest.mark.parametrize(
    ("listed", "known", "roots"),
    [
        ("/x/a/1 /x/a/2/3", "", "/x/a"),
        ("/x/a /y/b/1 /y/b/2", "", "/x/a /y/b"),
        ("/x/a/1 /x/b /x/c/1 /x/c/2", "/x/a", "/x/a /x/b /x/c"),
        (" ".join(f"/x/{number}" for number in range(200)), "/x/0", "/x"),
    ],
)
def test_the_roots_of_a_list(listed, known, roots):
    photos = {f"{folder}/p.jpg": False for folder in listed.split()}
    scopes = find_scopes({}, photos, [{"location": location} for location in known.split()])
    assert [scope.root for scope in scopes] == roots.split()


@pytest.mark.parametrize("as_list", [True, False])
def test_the_work_grows_in_step_with_the_number_of_folders(tmp_path, monkeypatch, as_list):
    class ScannedError(Exception):
        pass

    def scan_only(run):
        assert run.total == count
        raise ScannedError

    monkeypatch.setattr(Ingestion, "tidy", scan_only)
    looks, lstat, totals = [], os.lstat, []
    monkeypatch.setattr(os, "lstat", lambda path, **options: looks.append(path) or lstat(path, **options))
    for count in (100, 400):
        photos = [tmp_path / f"{count}/{number}/a.jpg" for number in range(count)]
        for photo in photos:
            photo.parent.mkdir(parents=True)
            photo.touch()
        (tmp_path / "list").write_text("\n".join(map(str, photos)))
        listed = tmp_path / "list" if as_list else None
        looks.clear()
        with pytest.raises(ScannedError):
            texstore.ingest([] if as_list else photos, tmp_path / f"{count}.zarr", from_file=listed)
        totals.append(len(looks))
    assert totals[1] <= 4.2 * totals[0]
