import errno
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from texstore.backends import open_storage
from texstore.errors import ChangingError, InputError, PassingError
from texstore.photos.names import escape, shown, unescape
from texstore.sources import Found, Unreadable, read_file, read_photo, scan
from texstore.sources.base import MAX_BYTES, is_excluded


def fill(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(os.fsencode(name))
    return str(root)


def paths(root, **options):
    return [item.path if isinstance(item, Found) else f"?{item.path}" for item in scan(str(root), **options)]


@given(st.lists(st.sampled_from([b"\xe9", b"\xff", "\ufffd".encode(), b"dce9", b"fffd", b"%", "é".encode()])))
def test_escapes_are_reversible_text(pieces):
    name = os.fsdecode(b"".join(pieces))
    assert unescape(escape(name).encode().decode()) == name


def test_odd_names_are_kept_and_shown_safely(tmp_path):
    ordinary = ["100%25 a.jpg", "a\\b.jpg", "cafe\u0301.jpg", "café.jpg", "new\nline.jpg"]
    root = fill(tmp_path, *ordinary, os.fsdecode(b"\xe9/caf\xe9.jpg"))
    found = list(scan(root))
    assert [one.path for one in found] == [*ordinary, "\ufffddce9/caf\ufffddce9.jpg"]
    assert read_photo(root, found[-1]) == b"\xe9/caf\xe9.jpg"
    assert paths(root, under="\ufffddce9") == [found[-1].path]
    assert shown("é\x1b[2J\n\u202egpj") == "é\\x1b[2J\\n\\u202egpj"


PHOTOS = ["a b#1%20+é.jpg", "a.JPG", "a/b.HIF", "a/c.CR2", "a0.webp", "z.jpg/in.png"]
CLUTTER = ["._a.JPG", ".hid/a.jpg", "a/@eaDir/b.jpg", "$RECYCLE.BIN/a.jpg", "#recycle/a.jpg", "a.txt", "jpg"]


def test_only_photos_are_found_in_order(tmp_path):
    root = fill(tmp_path, *PHOTOS, *CLUTTER, "store/a.png", "store/texstore.json", "masks/a.png")
    os.mkfifo(tmp_path / "pipe.jpg")
    assert paths(root, skip=[f"{root}/masks", root]) == PHOTOS == sorted(PHOTOS)
    assert paths(root, under="a") == ["a/b.HIF", "a/c.CR2"]
    assert paths(root, under="a.JPG") == ["a.JPG"]
    assert paths(root, under="gone") == paths(root, under="gone/a.jpg") == []


def test_a_bucket_is_scanned_like_a_folder(s3):
    root = f"{s3}/my photos"
    open_storage(root).write(
        {name: name.encode() for name in [*PHOTOS, *CLUTTER, "masks/a.png", "tmp/a.png"]}
    )
    found = sorted(scan(root, skip=[f"{root}/masks"], exclude=["tmp"]))
    assert [read_photo(root, one).decode() for one in found] == PHOTOS
    assert paths(root, under="a") == ["a/b.HIF", "a/c.CR2"]
    assert list(scan(root, under="a.JPG")) == [found[1]]
    open_storage(root).replace("a.JPG", b"longer now")
    for stale in (found[1], Found("gone.jpg", 1, 1)):
        with pytest.raises(ChangingError):
            read_photo(root, stale)
    with pytest.raises(PassingError, match="cannot list the bucket"):
        paths(f"{s3}-absent")


@pytest.mark.parametrize(
    ("pattern", "gone"),
    [
        ("*.png", "b.PNG"),
        ("raw", "raw/c.jpg x/raw/d.jpg"),
        ("raw/", "raw/c.jpg x/raw/d.jpg"),
        ("/raw", "raw/c.jpg"),
        ("./raw", "raw/c.jpg"),
        ("x/raw", "x/raw/d.jpg"),
        ("x\\raw\\*", "x/raw/d.jpg"),
        ("**/raw/**", "raw/c.jpg x/raw/d.jpg"),
        ("x/**/*.jpg", "x/e.jpg x/raw/d.jpg"),
        ("[2019]", "[2019]/f.jpg"),
        ("x*.jpg", ""),
    ],
)
def test_exclude(tmp_path, pattern, gone):
    names = ["[2019]/f.jpg", "a.jpg", "b.PNG", "raw/c.jpg", "x/e.jpg", "x/raw/d.jpg"]
    assert paths(fill(tmp_path, *names), exclude=[pattern]) == [
        name for name in names if name not in gone.split()
    ]
    assert [name for name in names if is_excluded(name, [pattern])] == gone.split()


def test_links_are_followed_once_and_real_paths_win(tmp_path):
    fill(tmp_path, "root/real/a.jpg", "root/.hidden/h.jpg", "outside/deep/b.jpg", "neighbour.jpg")
    (tmp_path / "mount point").mkdir()
    links = {
        "alias": "real",
        "real/loop": "..",
        "up": "..",
        "self": "self",
        "out1": "../outside/deep",
        "out2": "../outside",
        "out3": "../outside",
        "shown": ".hidden",
        "file.jpg": "real/a.jpg",
        "deleted.jpg": "real/gone.jpg",
        "drive": "../unplugged/photos",
        "empty": "../mount point",
    }
    for name, target in links.items():
        (tmp_path / "root" / name).symlink_to(target)
    assert paths(tmp_path / "root") == [
        "?drive",
        "?empty",
        "file.jpg",
        "out1/b.jpg",
        "real/a.jpg",
        "shown/h.jpg",
    ]
    assert paths(tmp_path / "root", under="drive/2019") == ["?drive/2019"]


def test_an_unreadable_folder_is_reported_and_the_scan_streams_on(tmp_path, monkeypatch):
    root = fill(tmp_path, "a.jpg", "locked/b.jpg", "z.jpg")
    scandir, listed = os.scandir, []

    def refuse(path):  # file modes do not stop root
        listed.append(os.path.basename(path))
        if listed[-1] == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    items = scan(root)
    assert next(items).path == "a.jpg" and "locked" not in listed
    assert next(items) == Unreadable("locked", "cannot list the folder (Permission denied).")
    assert next(items).path == "z.jpg"
    with pytest.raises(PassingError, match="permissions"):
        paths(tmp_path / "locked")
    with pytest.raises(PassingError, match="mounted"):
        paths(tmp_path / "absent")


def test_a_file_that_changes_or_vanishes_waits(tmp_path, monkeypatch):
    root = fill(tmp_path, "a.jpg", "b.jpg", "c.jpg")
    a, b, c = scan(root)
    (tmp_path / "a.jpg").write_bytes(b"another length")
    (tmp_path / "b.jpg").unlink()
    for found in (a, b):
        with pytest.raises(ChangingError):
            read_photo(root, found)
    assert read_file(root, "a.jpg") == b"another length"
    fstat = os.fstat

    def grow(descriptor):
        before = fstat(descriptor)
        (tmp_path / "c.jpg").write_bytes(b"c.jpg and more")
        return before

    with monkeypatch.context() as patch, pytest.raises(ChangingError):
        patch.setattr(os, "fstat", grow)
        read_photo(root, c)


def test_pipes_huge_files_and_io_errors(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    with pytest.raises(InputError, match="pipe"):
        read_photo(str(tmp_path), Found("pipe.jpg", 0, 0))
    with pytest.raises(InputError, match="limit"):
        read_photo(str(tmp_path), Found("unopened.jpg", MAX_BYTES + 1, 0))
    with pytest.raises(PassingError, match="cannot read"):
        read_photo(str(tmp_path), Found("loop.jpg", 0, 0))
