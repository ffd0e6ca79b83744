import base64
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from tests.photos.drawing import areas, blank, draw, put
from texstore.annotations.source import open_annotations
from texstore.backends import open_storage
from texstore.errors import InputError, PassingError
from texstore.photos.decode import decode
from texstore.sources import read_photo, scan

BIG = 2**70


def coco(*annotations, names=("a.jpg",), size=(40, 30)):
    return {
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(names)
        ],
        "categories": [{"id": 0, "name": "sky"}, {"id": BIG, "name": "sea"}, {"id": 5, "name": "background"}],
        "annotations": [{"image_id": 0, "category_id": 0} | one for one in annotations],
    }


def labelme(*shapes, path="a.jpg"):
    shapes = [{"label": "sky", "group_id": None} | shape for shape in shapes]
    return {"shapes": shapes, "imagePath": path, "imageWidth": 40, "imageHeight": 30}


BOX = {"bbox": [0, 0, 10, 10]}
RECTANGLE = {"shape_type": "rectangle", "points": [[10, 10], [0, 0]]}


@pytest.fixture(scope="module")
def draw_json(tmp_path_factory):
    root = put(tmp_path_factory.mktemp("json") / "a.jpg").parent
    return lambda document, decoded=None: draw(
        root, "a.jpg", decoded, annotations=put(root / "a.json", document)
    )


def test_coco_polygons_runs_and_boxes(draw_json):
    document = coco(
        {"segmentation": [[0, 0, 5, 0, 5, 4, 0, 4], [10, 0, 12, 0, 12, 2, 10, 2]]},
        {"segmentation": {"size": [30, 40], "counts": [1140, 60]}, "category_id": BIG, "iscrowd": 1},
        {"segmentation": [], "bbox": [20, 20, 3, 5], "category_id": str(BIG), "image_id": "0"},
        {"bbox": [10, 20, 8, 2], "attributes": {"rotation": 90}},
        {"bbox": [100, 100, 5, 5]},
    )
    drawing = draw_json(document)
    assert areas(drawing) == [("sky", 24), ("sea", 60), ("sea", 15), ("sky", 16)]
    assert (drawing.regions.numbers[17:25, 13:15] == 4).all()
    assert draw_json(coco()).regions.count == 0


@given(arrays(bool, (6, 8)))
def test_packed_runs_agree_with_pycocotools(draw_json, blocks):
    plane = blocks.repeat(5, 0).repeat(5, 1)
    counts = coco_mask.encode(np.asfortranarray(plane, np.uint8))["counts"].decode()
    document = coco({"segmentation": {"size": [30, 40], "counts": counts}})
    assert np.array_equal(draw_json(document).regions.numbers, plane)
    assert np.array_equal(draw_json(document, blank(size=8)).regions.numbers, blocks)


def test_the_smaller_shape_lies_on_top_in_any_order(draw_json):
    shapes = [
        {"bbox": [0, 0, 20, 20]},
        BOX | {"category_id": BIG},
        {"bbox": [15, 15, 2, 2], "category_id": 5},
    ]
    for order in (shapes, shapes[::-1]):
        assert sorted(areas(draw_json(coco(*order)))) == [("sea", 100), ("sky", 296)]
    assert areas(draw_json(coco(BOX, BOX | {"category_id": BIG}))) == [("sky", 1), ("sea", 99)]


@given(st.lists(st.lists(st.tuples(st.floats(0, 40), st.floats(0, 30)), min_size=1, max_size=5), max_size=8))
def test_every_shape_keeps_a_region(draw_json, outlines):
    document = labelme(*({"points": points} for points in outlines))
    assert draw_json(document, blank(size=8)).regions.count == len(outlines)


def test_a_hairline_stays_a_line_and_a_speck_a_pixel(draw_json):
    speck = {"segmentation": {"size": [30, 40], "counts": [1199, 1]}}
    assert areas(draw_json(coco({"bbox": [0, 1, 40, 0.1]}, speck), blank(size=8))) == [("sky", 8), ("sky", 1)]


def test_annotations_are_turned_or_refused_like_masks(draw_json):
    assert draw_json(coco(BOX), blank(30, 40, orientation=6)).regions.numbers[:10, 20:].all()
    with pytest.raises(InputError, match="the annotation is 40×30 but its photo is 80×60"):
        draw_json(coco(BOX), blank(80, 60))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (BOX | {"category_id": 9}, "category 9"),
        ({"segmentation": [[1, 2, 3]]}, "3 coordinates"),
        ({"bbox": [0, 0, float("nan"), 1]}, "finite"),
        ({"segmentation": {"size": [30, 40], "counts": [5, 5]}}, "add up to 10"),
        ({"segmentation": {"size": [30, 40], "counts": "é~"}}, "damaged"),
        ({"segmentation": {"size": [3, 4], "counts": [12]}}, r"\(4, 3\), not \(40, 30\)"),
    ],
)
def test_a_bad_annotation_fails_its_own_photo_only(tmp_path, fault, reason):
    put(tmp_path / "a.jpg"), put(tmp_path / "b.jpg")
    file = put(tmp_path / "c.json", coco(fault, BOX | {"image_id": 1}, names=["a.jpg", "b.jpg"]))
    assert areas(draw(tmp_path, "b.jpg", annotations=file)) == [("sky", 100)]
    with pytest.raises(InputError, match=reason):
        draw(tmp_path, annotations=file)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.json", '{"images": [', "not valid JSON"),
        ("a.json", [1], "annotates no photo"),
        ("a.json", coco() | {"images": [{"id": 1}]}, "'file_name' is missing"),
        ("a.json", labelme({"points": [[1, 1]], "shape_type": "blob"}), "'blob' is unknown"),
        ("a.xml", "<a/>", "no annotation file"),
        ("a.yaml", "train: x", "names no classes"),
        ("x/y/z/a.txt", "0 .5 .5 .1 .1", "no class names"),
    ],
)
def test_wrong_files_are_refused_at_once(tmp_path, name, content, reason):
    with pytest.raises(PassingError):
        open_annotations(annotations=tmp_path / name)
    with pytest.raises(InputError, match=reason):
        open_annotations(annotations=put(tmp_path / name, content))


def test_coco_files_in_a_folder_add_up_and_stamps_are_per_photo(tmp_path):
    def stamps():
        source = open_annotations(annotations=tmp_path / "annotations")
        return [source.find(str(tmp_path), f"train2017/{name}").stamp for name in names]

    names = ["a.jpg", "b.jpg"]
    for name in ("train2017/a.jpg", "train2017/b.jpg", "val2017/a.jpg"):
        put(tmp_path / name)
    for kind in ("instances", "person_keypoints"):
        put(tmp_path / f"annotations/{kind}_train2017.json", coco(BOX, names=names))
    put(tmp_path / "annotations/captions_train2017.json", {"images": [], "annotations": []})
    put(tmp_path / "annotations/instances_val2017.json", coco({"bbox": [0, 0, 2, 2]}))
    before = stamps()
    put(tmp_path / "annotations/stuff_train2017.json", coco({"bbox": [0, 0, 40, 30], "category_id": BIG}))
    assert [old == new for old, new in zip(before, stamps(), strict=True)] == [False, True]
    folder = tmp_path / "annotations"
    assert areas(draw(tmp_path, "train2017/a.jpg", annotations=folder)) == [("sky", 100), ("sea", 1100)]
    assert areas(draw(tmp_path / "val2017", annotations=folder)) == [("sky", 4)]


@pytest.mark.parametrize(
    "written", ["x/a.jpg", "a.jpg", "photos/x/a.JPG", "C:\\data\\x\\a.jpg", "../x/a.jpg", "x/a.png"]
)
def test_the_ways_that_coco_names_a_photo(tmp_path, written):
    put(tmp_path / "photos/x/a.jpg")
    file = put(tmp_path / "elsewhere/c.json", coco(BOX, names=[written]))
    assert areas(draw(tmp_path / "photos", "x/a.jpg", annotations=file)) == [("sky", 100)]


def test_a_name_that_fits_two_photos_is_not_guessed(tmp_path):
    put(tmp_path / "x/a.jpg"), put(tmp_path / "y/a.jpg")
    file = put(tmp_path / "c.json", coco(BOX))
    with pytest.raises(InputError, match=r"fits both x/a\.jpg and y/a\.jpg"):
        draw(tmp_path, "y/a.jpg", annotations=file)
    assert draw(tmp_path, "y/a.jpg", annotations=file, exclude=["x"]).regions.count == 1


def test_panoptic_segments_are_one_region_each(tmp_path):
    ids = np.zeros((30, 40, 3), np.uint8)
    ids[:5], ids[25:], ids[10:12] = (1, 2, 3), (1, 2, 3), (7, 0, 0)
    segments = [{"id": 0x030201, "category_id": 0}, {"id": 7, "category_id": BIG}]
    put(tmp_path / "images/a.jpg"), put(tmp_path / "panoptic/a.png", ids)
    file = put(tmp_path / "panoptic.json", coco({"file_name": "a.png", "segments_info": segments}))
    assert areas(draw(tmp_path, "images/a.jpg", annotations=file)) == [("sky", 400), ("sea", 80)]
    assert open_annotations(annotations=tmp_path).skip == (str(tmp_path / "panoptic"),)


def test_labelme_shapes(draw_json, tmp_path):
    bitmap = base64.b64encode(put(tmp_path / "m.png", np.eye(3, dtype=bool)).read_bytes()).decode()
    document = labelme(
        RECTANGLE | {"group_id": 1},
        {"points": [[30, 0], [35, 0], [35, 2], [30, 2]], "group_id": 1},
        {"shape_type": "rectangle", "points": [[1, 1], [3, 3]], "label": "__ignore__"},
        {"shape_type": "mask", "points": [[20, 1], [22, 3]], "mask": bitmap, "label": "sand"},
        {"shape_type": "circle", "points": [[10, 20], [10, 26]], "label": "sun"},
        {"shape_type": "point", "points": [[30, 20]], "label": "boat"},
    )
    drawing = draw_json(document)
    assert dict(areas(drawing)) == {
        "sky": 106,
        "sand": 3,
        "sun": pytest.approx(113, 0.05),
        "boat": pytest.approx(90, 0.2),
    }
    assert drawing.regions.numbers[3, 22] == 2


def test_labelme_files_find_their_photos(tmp_path):
    for name in ("renamed", "old", "far", "broken"):
        put(tmp_path / f"photos/{name}.jpg")
    put(tmp_path / "photos/renamed.json", labelme(RECTANGLE, path="old.jpg"))
    put(tmp_path / "json/1.json", labelme(RECTANGLE, path="..\\photos\\far.jpg"))
    put(tmp_path / "photos/broken.json", "{")
    for name in ("renamed.jpg", "far.jpg"):
        assert areas(draw(tmp_path / "photos", name, annotations=tmp_path)) == [("sky", 100)]
    assert open_annotations(annotations=tmp_path).find(str(tmp_path), "photos/old.jpg") is None
    with pytest.raises(InputError, match="not valid JSON"):
        draw(tmp_path, "photos/broken.jpg", annotations=tmp_path)


YOLO = "\ufeff1 0 0 0.5 0 0.5 0.5 0 0.5\r\n\r\n0 0.75 0.8 0.5 0.2 0.93\r\n"


@pytest.mark.parametrize("given_as", ["", "data.yaml", "LABELS"])
@pytest.mark.parametrize("layout", ["{kind}/{split}", "{split}/{kind}"])
def test_yolo_labels_stay_in_their_split(tmp_path, layout, given_as):
    def folder(kind, split):
        return tmp_path / "set" / layout.format(kind=kind, split=split)

    put(tmp_path / "set/data.yaml", "path: ../absent\nnames:\n  0: sky\n  1: sea")
    for split, name in [("train", "a"), ("train", "b"), ("val", "a"), ("val", "b")]:
        put(folder("images", split) / f"{name}.jpg", split)
    put(folder("labels", "train") / "a.txt", "")
    put(folder("labels", "train") / "b.txt", "0 .5 .5 1 1")
    put(folder("labels", "val") / "a.txt", YOLO)
    given = folder("labels", "val") if given_as == "LABELS" else tmp_path / "set" / given_as
    for root in (folder("images", "val"), shutil.copytree(folder("images", "val"), tmp_path / "copy")):
        assert areas(draw(root, annotations=given)) == [("sea", 300), ("sky", 120)]
        assert open_annotations(annotations=given).find(str(root), "b.jpg") is None


@pytest.mark.parametrize(
    ("line", "reason"),
    [("7 .5 .5 .1 .1", "does not name 7"), ("0 20 20 5 5", "not to 20"), ("0 .5", "neither")],
)
def test_bad_yolo_lines_are_named(tmp_path, line, reason):
    put(tmp_path / "a.jpg"), put(tmp_path / "classes.txt", "sky")
    put(tmp_path / "a.txt", f"0 .5 .5 1 1\n{line}")
    with pytest.raises(InputError, match=f"line 2 of .*{reason}"):
        draw(tmp_path, annotations=tmp_path)


BOX_LINE = "0 0.3 0.4 0.4 0.2"
POSE_LINE = f"{BOX_LINE} 0.2 0.3 0.9 0.4 0.5 0.8"


def draw_yolo(folder, line, *, others="", settings=""):
    put(folder / "a.jpg"), put(folder / "b.jpg"), put(folder / "data.yaml", f"names: [sky]\n{settings}")
    put(folder / "a.txt", line), put(folder / "b.txt", others)
    return draw(folder, decoded=blank(200, 100), annotations=folder).regions.numbers


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        (f"{BOX_LINE} 0.9 1", ""),
        (f"{BOX_LINE} 0.9 37", ""),
        (f"{BOX_LINE} 0.2 0.3 2 0 0 0", ""),
        (POSE_LINE, "kpt_shape: [2, 3]"),
        (POSE_LINE, "task: detect"),
    ],
)
def test_what_follows_a_yolo_box_is_no_outline(tmp_path, line, settings):
    numbers = draw_yolo(tmp_path, line, settings=settings)
    assert numbers[30:50, 20:100].all() and numbers.sum() == 80 * 20


@pytest.mark.parametrize("line", [POSE_LINE, f"{BOX_LINE} 0.2 0.3 0.4 0.5", f"{BOX_LINE} 0.9 0"])
def test_a_yolo_line_that_reads_both_ways_is_refused(tmp_path, line):
    with pytest.raises(InputError, match=r"line 1 of .*may be an outline, or a box.*task: segment"):
        draw_yolo(tmp_path, line, others=f"{line}\n{BOX_LINE} 0.9 1")


@pytest.mark.parametrize(
    ("line", "options", "area"),
    [
        ("0 .4 .4 .6 .4 .6 .6", {"settings": "task: segment"}, 400),
        ("0 .4 .4 .6 .4 .6 .6", {"others": POSE_LINE}, 400),  # lines of several lengths
        ("0 .8 .4 .6 .4 .6 .6", {}, 400),  # as a box, it would leave the photo
        ("0 .4 .4 .6 .4 .6 .6 .4 .6", {}, 800),  # a rectangle
        ("0 .4 .4 .6 .4 .6 .5 .5 .5 .5 .6 .4 .6", {}, 600),  # six points, and no crossing
    ],
)
def test_a_yolo_data_set_shows_that_it_holds_outlines(tmp_path, line, options, area):
    assert draw_yolo(tmp_path, line, **options).sum() == pytest.approx(area, rel=0.06)


def test_annotations_in_a_bucket(s3, tmp_path):
    document = put(tmp_path / "c.json", coco(BOX)).read_bytes()
    files = {
        "images/a.jpg": b"",
        "labels/a.txt": YOLO.encode(),
        "d.yaml": b"names: [sky, sea]",
        "c.json": document,
    }
    open_storage(s3).write(files)
    assert areas(draw(f"{s3}/images", annotations=f"{s3}/labels")) == [("sea", 300), ("sky", 120)]
    assert areas(draw(s3, "images/a.jpg", annotations=f"{s3}/c.json")) == [("sky", 100)]


def test_one_folder_per_concept(tmp_path):
    (
        put(tmp_path / "set/Grass/2019/a.jpg"),
        put(tmp_path / "set/loose.jpg"),
        put(tmp_path / "set/README.txt", "Hi"),
    )
    for root, path, options in [
        (tmp_path / "set", "Grass/2019/a.jpg", {"folders": True}),
        (tmp_path, "set/Grass/2019/a.jpg", {"annotations": tmp_path / "set"}),
    ]:
        drawing = draw(root, path, catalog="holiday", **options)
        assert areas(drawing) == [("Grass", 1200)] and drawing.concepts == ("foliage",)
    assert open_annotations(folders=True).find(str(tmp_path / "set"), "loose.jpg") is None
    assert open_annotations().find(str(tmp_path / "set"), "Grass/2019/a.jpg") is None


@pytest.mark.parametrize(
    ("name", "photos", "some_class"),
    [
        ("labelme", 3, "bus"),
        ("voc", 3, "bus"),
        ("yolo", 8, "zebra"),
        ("coco-panoptic", 2, "horse"),
        ("cvat-coco", 4, "bird"),
    ],
)
def test_what_real_tools_write(shared_data, name, photos, some_class):
    root = str(shared_data / "annotations" / name)
    found = list(scan(root, skip=open_annotations(annotations=root).skip))
    drawings = [
        draw(root, one.path, decode(read_photo(root, one), one.path, size=200), annotations=root)
        for one in found
    ]
    assert len(drawings) == photos and any(some_class in drawing.classes for drawing in drawings)
