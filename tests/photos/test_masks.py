import io
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageOps
from skimage.measure import label

from tests.photos.drawing import areas, blank, draw, put
from texstore.annotations.classes import load_classes
from texstore.annotations.source import open_annotations
from texstore.backends import open_storage
from texstore.errors import InputError, PassingError, UsageError
from texstore.regions.drawn import number_pieces, read_runs, reduce_runs
from texstore.sources import scan

MASK = np.zeros((30, 40), np.uint8)
MASK[:10], MASK[20:, :10], MASK[20:, 30:] = 1, 2, 2
COLOURS = np.array([(0, 0, 0), (70, 130, 180), (0, 0, 142)], np.uint8)
PIECES = [("sky", 400), ("sea", 100), ("sea", 100)]


@pytest.fixture
def draw_mask(tmp_path):
    def run(mask, classes=None, decoded=None, **options):
        put(tmp_path / "photos/a.jpg")
        put(tmp_path / "masks/a.png", mask)
        classes = classes and put(tmp_path / "classes.txt", classes)
        return draw(
            tmp_path / "photos", "a.jpg", decoded, masks=tmp_path / "masks", classes=classes, **options
        )

    return run


def with_palette(values, colours):
    image = Image.fromarray(values)
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


@given(
    arrays(
        np.uint8,
        array_shapes(min_dims=2, max_dims=2, max_side=14),
        elements=st.integers(0, 2),
        fill=st.nothing(),
    )
)
def test_pieces_agree_with_scikit_image(plane):
    runs = read_runs(np.array_split(plane, 2), plane.shape)
    numbers, count = number_pieces(runs)
    assert np.array_equal(
        reduce_runs(runs._replace(values=numbers), count, plane.shape), label(plane, connectivity=2)
    )


@pytest.mark.parametrize(
    ("mask", "classes"),
    [
        (MASK, "void\nsky\nsea\n"),
        (MASK, "\ufeff_background_\r\n sky \r\nsea\r\n\r\n"),
        (MASK, "__ignore__\n_background_\nsky\nsea"),
        (MASK, "My classes\n\nid;name\n2;sea\n\n1;sky\n"),
        (np.dstack([MASK] * 3), "void\nsky\nsea"),
        (MASK.astype(np.uint16) * 300, "300 sky\n600 sea"),
        (with_palette(MASK, COLOURS), "void\nsky\nsea"),
        (with_palette(MASK, COLOURS), "sea:0,0,142::\nsky:70,130,180::"),
        (
            COLOURS[MASK],
            "# label:color_rgb:parts:actions\nbackground:0,0,0::\nsea:0,0,142::\nsky:70,130,180::",
        ),
        (COLOURS[MASK], "70 130 180\tsky\n0 0 142\tsea"),
        (COLOURS[MASK], 'name,r,g,b\n"sky", 70, 130, 180\n"sea", 0, 0, 142'),
        (COLOURS[MASK], "id,name,r,g,b\n1,sky,70,130,180\n2,sea,0,0,142"),
        (COLOURS[MASK], "Title\nB;G;R;Name;Note\n180.0;130;70;sky;checked\n;;;;\n142;0;0;sea;"),
        (MASK, "sea 2\nsky 1"),
        (COLOURS[MASK], "#4682B4 sky\n#00008e sea"),
    ],
)
def test_every_kind_of_mask_and_list_gives_the_same_pieces(draw_mask, mask, classes):
    assert areas(draw_mask(mask, classes)) == PIECES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", '["void", "no", "sea"]'),
        ("c.json", '{"2": "sea", "1": "no", "0": "void"}'),
        ("c.json", '{"sea": 2, "no": 1, "void": 0}'),
        ("c.yaml", "nc: 3\nnames: [void, no, sea]"),
    ],
)
def test_class_lists_in_json_and_yaml(tmp_path, name, text):
    assert load_classes(str(put(tmp_path / name, text))).by_value == {0: "void", 1: "no", 2: "sea"}


def test_without_classes_each_value_is_one_unlabelled_region(draw_mask):
    for mask in (MASK, COLOURS[[0, 2, 1]][MASK], MASK.astype(np.uint16) * 256):
        drawing = draw_mask(mask, catalog="holiday")
        assert areas(drawing) == [("", 400), ("", 200)] and drawing.concepts == ("", "")
    for mask in (MASK > 0, (MASK > 0) * np.uint8(255)):
        assert areas(draw_mask(mask)) == [("", 600)]
    assert draw_mask(MASK * 0).regions.count == 0


def test_the_voc_border_is_no_region_unless_it_is_named(draw_mask):
    mask = MASK.copy()
    mask[10] = 255
    assert areas(draw_mask(mask, "background\nsky\nsea")) == PIECES
    assert ("edge", 40) in areas(draw_mask(mask, "1 sky\n2 sea\n255 edge"))
    assert draw_mask(with_palette(mask, [(9, 9, 9)] * 255 + [(224, 224, 192)])).regions.count == 2


def test_a_catalog_merges_classes_before_pieces_are_cut(draw_mask):
    mask = np.repeat(np.array([0, 1, 1, 2, 3], np.uint8), 8)[None].repeat(30, 0)
    drawing = draw_mask(mask, "Tree\n GRASS\nCar \nsky", catalog="holiday")
    assert drawing.concepts == ("foliage", "", "sky")
    assert areas(drawing) == [("GRASS", 720), ("Car", 240), ("sky", 240)]
    assert draw_mask(mask, "Tree\n GRASS\nCar \nsky").concepts == ("Tree", "GRASS", "Car", "sky")


def test_specks_and_wires_survive_the_working_size(draw_mask):
    mask = np.ones((300, 400), np.uint8)
    mask[0, 0] = mask[0, 2] = mask[2, 0] = mask[101] = 2
    drawing = draw_mask(mask, "void\nsky\nwire", blank(400, 300, size=40))
    assert sorted(area for name, area in areas(drawing) if name == "wire") == [1, 1, 1, 40]
    assert drawing.classes.count("sky") == 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_masks_follow_the_upright_photo_or_are_turned_with_it(draw_mask, orientation):
    mask = MASK.copy()
    mask[25:, :5] = 3
    assert np.array_equal(draw_mask(mask, None, blank(orientation=orientation)).regions.numbers, mask)
    if orientation < 5:
        with pytest.raises(InputError, match=r"a\.jpg: .*the mask is 40×30 but its photo is 30×40"):
            draw_mask(mask, None, blank(30, 40, orientation=orientation))
    else:
        image = Image.fromarray(mask)
        image.getexif()[274] = orientation
        turned = draw_mask(mask, None, blank(30, 40, orientation=orientation))
        assert np.array_equal(turned.regions.numbers, ImageOps.exif_transpose(image))


def test_damaged_masks_say_why(draw_mask):
    Image.fromarray(MASK).save(jpeg := io.BytesIO(), "JPEG")
    speckles = np.random.default_rng(0).integers(0, 12, (300, 400), np.uint8)
    for mask, classes, size, reason in [
        (jpeg.getvalue(), None, (40, 30), "is a JPEG"),
        (b"\x89PNG cut", None, (40, 30), r"a\.png: the file is cut off"),
        (MASK, "void\nsky", (40, 30), "the value 2, which the class list does not name"),
        (COLOURS[MASK], "void\nsky\nsea", (40, 30), "the class list gives none"),
        (COLOURS[MASK], "sky:70,130,180", (40, 30), "the colour 0,0,142"),
        (speckles, "\n".join("abcdefghijkl"), (400, 300), "pieces, and the limit is 4,096"),
        (speckles, None, (400, 300), "11 values in"),
    ]:
        with pytest.raises(InputError, match=reason):
            draw_mask(mask, classes, blank(*size))


@pytest.mark.parametrize(
    ("classes", "reason"),
    [
        ("\n", "names no classes"),
        ("void\n\nsky", "line 2 is blank"),
        ("name\nvoid\nsky", "may be a heading"),
        ("id,name,r,g,b\n1,sky,70,n/a,180", "line 2"),
        ("sky:70,,180::\nsea:0,0,142::", "line 1"),
        ("1 sky\n1 sea", "both 'sky' and 'sea'"),
        ("1 sky\nsea\n3 sand", "line 2"),
        ("void\nsky".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_unclear_class_lists_are_refused(tmp_path, classes, reason):
    with pytest.raises(InputError, match=reason):
        load_classes(str(put(tmp_path / "classes.txt", classes)))


def test_masks_out_of_reach_differ_from_wrong_ones(tmp_path):
    for folder in (tmp_path / "absent", tmp_path):
        with pytest.raises(PassingError, match="mounted"):
            open_annotations(masks=folder)
    put(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="Save masks as PNG"):
        open_annotations(masks=tmp_path)
    with pytest.raises(UsageError):
        open_annotations(classes=tmp_path / "a.jpg")


@pytest.mark.parametrize(
    ("photos", "masks", "expected"),
    [
        ("x/a.JPG b.jpg c.png", "x/a.PNG b.jpg.png c.png", "x/a.PNG b.jpg.png c.png"),
        ("a.jpg a.tif", "a.png a.tif.png", "a.png a.tif.png"),
        ("a.jpg a.tif", "a.png", "? ?"),
        ("a.jpg a.cr2", "a.png", "a.png -"),
        ("a.jpg A.jpg B.jpg", "a.png b.png", "a.png - b.png"),
        ("a.jpg x/a.jpg x/b.jpg", "a.png b.png", "a.png - -"),
        ("images/a.jpg", "a.png", "a.png"),
        ("x/a.jpg y/a.jpg", "a.png", "? ?"),
        ("a.jpg b.tif", "x/a.png b.jpg.png", "- -"),
        ("a.png.jpg v1.2.jpg v1.3.jpg", "a.png.png v1.2.png", "a.png.png v1.2.png -"),
    ],
)
def test_which_mask_a_photo_gets(tmp_path, photos, masks, expected):
    for name in photos.split():
        put(tmp_path / "photos" / name)
    for name in masks.split():
        put(tmp_path / "masks" / name, MASK)
    source = open_annotations(masks=tmp_path / "masks")
    matches = [source.find(str(tmp_path / "photos"), name) for name in photos.split()]
    assert [getattr(found.content, "path", "?") if found else "-" for found in matches] == expected.split()


def test_masks_among_the_photos_are_not_photos(tmp_path):
    for name in ["x/a.jpg", "x/a.png", "x/b.png", "x/b.png.png", "x/c.png", "x/gone.jpg.png", "m/a.png"]:
        put(tmp_path / name, MASK)
    root = str(tmp_path)
    source = open_annotations(masks=tmp_path / "x")
    photos = [one.path for one in scan(root, skip=source.skip) if not source.is_mask(root, one.path)]
    assert photos == ["m/a.png", "x/a.jpg", "x/b.png", "x/c.png"]
    assert [(found := source.find(root, path)) and found.content.path for path in photos] == [
        None,
        "a.png",
        "b.png.png",
        None,
    ]
    assert open_annotations(masks=tmp_path / "m").skip == (str(tmp_path / "m"),)


def test_stamps_follow_content_and_not_place(tmp_path):
    def stamp(home, **options):
        source = open_annotations(masks=home / "masks", classes=home / "classes.txt", **options)
        return source.find(str(home / "photos"), "a.jpg").stamp

    put(tmp_path / "old/photos/a.jpg")
    put(tmp_path / "old/masks/a.png", MASK)
    put(tmp_path / "old/classes.txt", "void\nsky\nsea")
    stamps = [stamp(tmp_path / "old")]
    home = (tmp_path / "old").rename(tmp_path / "new")
    assert stamp(home) == stamps[0]
    stamps.append(stamp(home, catalog="holiday"))
    put(home / "classes.txt", "void\nsky\nsand")
    stamps.append(stamp(home))
    os.utime(home / "masks/a.png", ns=(1, 1))
    assert len({*stamps, stamp(home)}) == 4


def test_masks_in_a_bucket(s3, tmp_path):
    mask = put(tmp_path / "a.png", MASK).read_bytes()
    open_storage(s3).write({"photos/a.jpg": b"photo", "masks/a.png": mask, "classes.txt": b"void\nsky\nsea"})
    assert areas(draw(f"{s3}/photos", masks=f"{s3}/masks", classes=f"{s3}/classes.txt")) == PIECES
