import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image, ImageColor

import texstore
from tests.archives import make_archive, run_command
from texstore.catalogs import colour_of
from texstore.concepts.methods import MethodChoice
from texstore.concepts.overlay import TINT, draw_overlay
from texstore.errors import InputError, UsageError
from texstore.options import read_options


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_a_method_is_scored_by_a_split_of_the_photos_and_saves_nothing(drawn):
    version = texstore.open(drawn).version
    report = texstore.evaluate(drawn, method="lda")
    assert (report.photos, report.trained_on, report.regions, report.task_rate) == (3, 9, 9, [1, 1, 1])
    assert report.pixel_rate > 0.85 and report.confusion == [[3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 3, 0]]
    assert texstore.open(drawn).version == version
    with pytest.raises(UsageError, match="Give one"):
        texstore.evaluate(drawn, method="lda", model="m.npz")


def test_photos_that_the_model_has_seen_are_left_out_and_mistakes_are_shown(drawn, ingest, tmp_path):
    texstore.train(drawn, method="lda")
    assert texstore.evaluate(drawn).scored_on_training_photos
    photos = make_archive(tmp_path / "new", [50, 51], masks=tmp_path / "masks")
    for folder, suffix in ((photos, "jpg"), (tmp_path / "masks", "png")):
        (folder / f"beach-50.{suffix}").rename(folder / f"<script>.{suffix}")
    (tmp_path / "classes.txt").write_text("void\nSea\nsea\n<script>")  # the sky's label is wrong
    ingest(photos, store=drawn, masks=tmp_path / "masks", classes=tmp_path / "classes.txt")
    (photos / "beach-51.jpg").unlink()

    report = texstore.evaluate(drawn, report=tmp_path / "report.html")
    assert (report.photos, report.trained_on, report.scored_on_training_photos) == (2, 12, False)
    assert (report.other_regions, report.other_classes) == (2, ["<script>"])
    assert "Left out: 12 photos that it was trained on." in report.summary()
    assert report.per_concept["sea"]["task_rate"] == report.task_rate[0] < 1
    page = (tmp_path / "report.html").read_text("utf-8")
    tags = Tags(page).found
    assert "script" not in dict(tags) and "&lt;script&gt;.jpg" in page and "(out of reach)" in page
    links = [value for _, attributes in tags for name, value in attributes.items() if name in ("src", "href")]
    assert len(links) == 2 and all(link.startswith("data:image/jpeg") for link in links)


def test_show_agrees_with_classify_in_the_store_or_not(beaches, plain, tmp_path):
    texstore.classify(plain)
    opened = texstore.open(plain)
    expected = opened.regions_of(opened.image_of("beach-100.jpg"))
    stored = texstore.show("beach-100.jpg", plain)
    loose = texstore.show(beaches / "plain" / "beach-100.jpg", tmp_path / "none")
    assert (stored.stored, loose.stored) == (True, False) and not (tmp_path / "none").exists()
    assert [region["region"] for region in stored.regions] == expected.region.values.tolist()
    for shown in (stored, loose):
        assert [region["concept"] for region in shown.regions] == expected.concept.values.tolist()
        assert [region["box"] for region in shown.regions] == expected.box.values.tolist()
    with pytest.raises(InputError, match="no such file, and the store has no photo"):
        texstore.show("nothing.jpg", plain)


def test_show_replaces_its_own_picture_and_never_a_photo(beaches, tmp_path):
    photo = shutil.copy(beaches / "plain" / "beach-100.jpg", tmp_path)
    assert run_command("show", photo, "--json", cwd=tmp_path)["out"] == "beach-100-concepts.png"
    texstore.show(photo, tmp_path / "none", out=tmp_path / "beach-100-concepts.png")
    assert Image.open(tmp_path / "beach-100-concepts.png").height > 128
    with pytest.raises(UsageError, match="may be a photo"):
        texstore.show(photo, tmp_path / "none", out=photo)


def test_the_overlay_tints_named_regions_alone():
    numbers = np.repeat(np.arange(3, dtype=np.uint16), 10)[None].repeat(5, axis=0)
    pixels = np.zeros((5, 30, 3), np.uint8)
    picture = np.asarray(draw_overlay(pixels, numbers, ["unknown", "Łąka"]))
    drawn = picture[:5, 85:115]  # centred over the legend
    assert not drawn[:, [5, 15]].any() and drawn[:, [10, 20]].all()
    np.testing.assert_allclose(drawn[2, 25], TINT * np.array(ImageColor.getrgb(colour_of("Łąka"))), atol=1)


def test_the_demo_runs_twice_in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXSTORE_STORE", str(tmp_path / "mine.zarr"))
    first, second = (run_command("demo", "--json", cwd=tmp_path) for _ in range(2))
    assert first["shares"] == second["shares"] and first["shares"]["sky"] > 0.2
    assert (first["photos"], first["hits"][0]["distance"]) == (8, 0)
    assert Image.open(tmp_path / first["picture"]).width > 640
    assert [path.name for path in tmp_path.iterdir()] == ["texstore-demo"]
    assert "not the demo's" in run_command("demo", "--folder", tmp_path, status=2).stderr


def test_evaluate_takes_the_options_of_a_method_as_train_declares_them():
    train, evaluate = (
        {one.name: one for one in read_options(f)} for f in (texstore.train, texstore.evaluate)
    )
    for name in vars(MethodChoice()):
        assert evaluate[name]._replace(meaning="") == train[name]._replace(meaning="")
        assert evaluate[name].meaning.endswith(train[name].meaning)
