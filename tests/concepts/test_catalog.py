import json
import pickle
import re

import pytest

from texstore.catalogs import Catalog, colour_of, load_catalog
from texstore.errors import InputError


def test_holiday_has_the_papers_concepts():
    catalog = load_catalog("holiday")
    assert " ".join(catalog.concepts) == "building foliage mountain person road boat sand sea sky snow"
    assert len(set(catalog.colours.values())) == 10
    names = [" TREE ", "Sailing Boat", "sky-other", "Sea", "car", "river"]
    assert [catalog.concept_of(name) for name in names] == ["foliage", "boat", "sky", "sea", None, None]
    assert catalog.ignores(" River") and not catalog.ignores("car")


def test_a_catalog_survives_json_and_pickling():
    catalog = load_catalog("holiday")
    assert Catalog.from_dict(json.loads(json.dumps(catalog.to_dict(), sort_keys=True))) == catalog
    assert {pickle.loads(pickle.dumps(catalog))} == {catalog}


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff[concepts.sea]\r\nColor = "#00F"\r\nclasses = [" Océan "]\r\n[concepts.sky]\r\n',
        '[[concepts]]\nname = "sea"\ncolour = "0000ff"\nclasses = ["Océan"]\n[[concepts]]\nname = "sky"',
    ],
)
def test_catalogs_as_people_write_them(tmp_path, text):
    (tmp_path / "mine.toml").write_bytes(text.encode())
    catalog = load_catalog(tmp_path / "mine.toml")
    assert catalog == Catalog("mine", ("sea", "sky"), {"sea": "#0000ff"}, {"sea": ("Océan",), "sky": ()})
    assert catalog.concept_of("OCE\u0301AN") == "sea"
    assert colour_of("Sea", catalog) == "#0000ff"
    assert colour_of("sky", catalog) == colour_of("sky") != colour_of("snow")
    assert re.fullmatch("#[0-9a-f]{6}", colour_of("sky"))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "no concepts"),
        (b"sky\nsea", "not valid TOML"),
        ("concepts = ['a']".encode("utf-16"), "Save it as UTF-8"),
        (b"[concepts]\na = ['x']\nb = ['X']", "'X' belongs to both 'a' and 'b'"),
        (b"[concepts.a]\nclases = []", "'clases'"),
        (b"[concepts.a]\nclasses = 'x'", "must be a list"),
        (b"[concepts.a]\ncolour = 'red;'", "'red;'"),
        (b"concepts = ['unknown']", "cannot name a concept"),
        (b"concepts = ['a']\nignore = ['a']", "is ignored but"),
    ],
)
def test_wrong_catalogs_say_why(tmp_path, data, reason):
    (tmp_path / "bad.toml").write_bytes(data)
    with pytest.raises(InputError, match=reason):
        load_catalog(tmp_path / "bad.toml")


def test_a_missing_catalog_names_the_shipped_ones():
    with pytest.raises(InputError, match="or the name everyday or holiday"):
        load_catalog("holidays")
