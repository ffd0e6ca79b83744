import io
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from skimage.measure import points_in_poly

import texstore
from tests.archives import make_archive, make_beach, save
from tests.web.conftest import serving_client
from texstore.photos.decode import decode
from texstore.store import thumbnails
from texstore.web import pictures
from texstore.web.outlines import trace_areas, trace_outlines
from texstore.web.pictures import draw_region


def pixels_of(reply):
    assert reply.headers["content-type"] == "image/jpeg", reply.text
    return np.asarray(Image.open(io.BytesIO(reply.content)), float)


def test_a_thumbnail_is_the_photo_reduced_and_never_enlarged(client, seaside):
    opened = texstore.open(seaside)
    small = pixels_of(client.get(f"/api/images/{opened.image_of('plain/large.jpg')}/thumbnail?size=200"))
    assert (
        np.abs(small - np.asarray(Image.fromarray(make_beach(7, 1600, 1200)[0]).resize((200, 150)))).mean()
        < 4
    )
    assert pixels_of(client.get(f"/api/images/{opened.image_of('beach-0.jpg')}/thumbnail")).shape == (
        128,
        160,
        3,
    )


def test_a_region_stays_bright_in_dim_surroundings(client, seaside):
    opened = texstore.open(seaside)
    sky, _, sand = opened.features(images=opened.image_of("beach-0.jpg"))["region"]
    top, bottom = (
        pixels_of(client.get(f"/api/regions/{region}/thumbnail?size=160")) for region in (sky, sand)
    )
    photo = make_beach(0)[0]
    assert top[:20].mean() == pytest.approx(photo[:20].mean(), abs=3)
    assert bottom[-20:].mean() == pytest.approx(photo[-20:].mean(), abs=3)
    assert bottom[:20].mean() < 0.6 * photo[:20].mean()


@given(st.integers(1, 90), st.integers(1, 90), st.data())
def test_any_region_of_any_photo_can_be_drawn(width, height, data):
    file = io.BytesIO()
    Image.new("RGB", (3 * width, 3 * height), "#c8c8c8").save(file, "PNG")
    x, y = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
    inside = np.zeros((height, width), bool)
    inside[y : y + data.draw(st.integers(1, 90)), x : x + data.draw(st.integers(1, 90))] = True
    picture = draw_region(
        lambda size: decode(file.getvalue(), "grey.png", size=size).pixels, 96, inside, 3 * max(width, height)
    )
    assert max(picture.size) == 96
    assert np.max(picture) > 150


def test_an_overlay_tints_the_photo_and_adds_a_legend(client):
    photo, overlay = (pixels_of(client.get(f"/api/images/0/{kind}")) for kind in ("thumbnail", "overlay"))
    assert overlay.shape[0] > photo.shape[0]
    assert 3 < np.abs(overlay[: photo.shape[0], : photo.shape[1]] - photo).mean() < 60


def test_a_preview_is_upright_and_states_its_size(client):
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(make_beach(0)[0]).save(file, "JPEG", exif=exif)
    reply = client.post("/api/preview?size=80", content=file.getvalue())
    assert (reply.headers["photo-size"], pixels_of(reply).shape) == ("128,160", (80, 64, 3))


def test_outlines_are_in_the_originals_pixels(client, seaside):
    image = texstore.open(seaside).image_of("plain/large.jpg")
    regions = client.get(f"/api/images/{image}").json()["regions"]
    for region, outline in zip(regions, client.get(f"/api/images/{image}/outlines").json(), strict=True):
        points = np.concatenate(outline["rings"]).reshape(-1, 2)
        assert outline["region"] == region["region"]
        assert [*points.min(axis=0), *np.ptp(points, axis=0)] == pytest.approx(region["box"], abs=4)


@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=5), elements=st.integers(0, 3)))
def test_outlines_enclose_their_regions_and_no_holes(blocks):
    numbers = np.kron(blocks, np.ones((8, 8), np.uint16))
    centres = np.argwhere(blocks >= 0)[:, ::-1] * 16 + 8
    for number, traced in enumerate(
        trace_outlines(numbers, [1, 2, 3], *np.multiply(numbers.shape[::-1], 2)), 1
    ):
        crossings = sum(points_in_poly(centres, np.reshape(ring, (-1, 2))) for ring in traced.rings)
        assert (crossings % 2 == (blocks.ravel() == number)).all()
        assert not traced.rings or numbers[int(traced.middle[1] / 2), int(traced.middle[0] / 2)] == number


def test_only_the_ingested_image_is_ever_served(tmp_path, store, ingest, serve):
    photos = make_archive(tmp_path / "photos", [0])
    first, second = photos / "beach-0.jpg", shutil.copy(photos / "beach-0.jpg", photos / "copy.jpg")
    ingest(photos)
    client = serve(store)
    original = client.get("/api/images/0/thumbnail")
    unchanged = {"If-None-Match": original.headers["etag"]}
    assert client.get("/api/images/0/thumbnail", headers=unchanged).status_code == 304

    first.write_bytes(first.read_bytes()[:2] + b"\xff\xfe\x00\x07rated" + first.read_bytes()[2:])
    second.rename(tmp_path / "aside.jpg")
    assert client.get("/api/images/0/thumbnail").content == original.content, "new metadata, the same pixels"

    save(make_beach(1)[0], first)
    for path in ("images/0/thumbnail", "images/0/overlay", "regions/0/thumbnail"):
        reply = client.get(f"/api/{path}", headers=unchanged)
        assert (reply.status_code, "beach-0.jpg: the file has changed" in reply.text) == (404, True)
    assert client.post("/api/search", json={"image": 0, "box": [0, 0, 40, 40]}).status_code == 404

    first.unlink()
    assert "the file is missing" in client.get("/api/images/0/thumbnail").json()["detail"]

    (tmp_path / "aside.jpg").rename(second)
    assert client.get("/api/images/0/thumbnail").content == original.content, "its copy stands in"


def test_thumbnails_outlast_the_server_and_go_with_a_forgotten_photo(tmp_path, store, ingest, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    ingest(make_archive(tmp_path / "photos", range(3)))
    opened, folder = texstore.open(store), thumbnails.find_thumbnail_folder()
    paths = [f"/api/images/{opened.image_of(f'beach-{seed}.jpg')}/thumbnail" for seed in range(3)]
    kept = lambda: {file.read_bytes() for file in folder.glob("*/*")}  # noqa: E731
    with serving_client(store) as client:
        drawn = [client.get(path).content for path in paths]
    assert kept() == set(drawn)
    assert not any(file.stat().st_mode & 0o077 for file in [folder, *folder.rglob("*")])
    monkeypatch.setattr(pictures, "encode_jpeg", None)
    with serving_client(store) as client:
        assert [client.get(path).content for path in paths] == drawn

    texstore.prune(store, forget="photos/beach-0.jpg")
    assert kept() == set(drawn[1:])
    with monkeypatch.context() as other_account:
        other_account.setenv("XDG_STATE_HOME", str(tmp_path / "other"))
        texstore.prune(store, forget="photos/beach-1.jpg")
    with serving_client(store) as client:
        assert client.get(paths[1]).status_code == 404
    assert kept() == {drawn[2]}


def test_the_thumbnails_used_longest_ago_make_room(seaside, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    snapshot, picture = texstore.open(seaside).snapshot, bytes(98) + b"\xff\xd9"
    for image in range(3):
        thumbnails.keep_thumbnail(snapshot, image, "tag", picture)
        (file,) = tmp_path.rglob(f"{image}-*")
        os.utime(file, (image, image))
    thumbnails.read_thumbnail(snapshot, 0, "tag")
    thumbnails.sweep_thumbnails(250)
    assert [thumbnails.read_thumbnail(snapshot, image, "tag") for image in range(3)] == [
        picture,
        None,
        picture,
    ]


def test_neighbours_of_one_concept_are_one_area():
    numbers = np.kron(np.array([[1, 2, 3, 4, 0]], np.uint16), np.ones((8, 8), np.uint16))
    areas = trace_areas(numbers, ["sky", "sky", "sand", "sky"], 40, 8)
    assert [(one.concept, one.box, one.area) for one in areas] == [
        ("sky", [0, 0, 16, 8], 0.4),
        ("sand", [16, 0, 8, 8], 0.2),
        ("sky", [24, 0, 8, 8], 0.2),
    ]
