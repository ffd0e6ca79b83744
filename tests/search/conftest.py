import shutil

import pytest
from PIL import Image

import texstore
from tests.archives import make_archive, make_beach, save

# Each photo's path under the root "trips", and when it was taken.
PHOTOS = {
    "2019/coast/a.jpg": "2019:07:14 18:30:00",
    "2019/coast/b.jpg": "2019:12:31 23:59:59",
    "2019/coastal/c.jpg": "2020:01:01 00:00:00",
    "Café/d.jpg": None,
    "e.jpg": "2018:03:01 12:00:00",
}


@pytest.fixture(scope="session")
def archive(tmp_path_factory, scheduler):
    """A folder with two roots, and two stores of them that no test changes: `plain` and `named`.

    "trips" has no masks, and its photos are twice the working size. "drawn" is labelled.
    """
    home = tmp_path_factory.mktemp("search")
    for seed, (path, taken) in enumerate(PHOTOS.items()):
        exif = Image.Exif()
        if taken:
            exif.get_ifd(0x8769)[0x9003] = taken
        save(make_beach(seed, 384, 320)[0], home / "trips" / path, quality=92, exif=exif)
    options = {"scheduler": scheduler, "size": 192}
    texstore.ingest(home / "trips", home / "plain", **options)
    shutil.copytree(home / "plain", home / "named")
    make_archive(home / "drawn", range(10, 18), masks=home / "masks")
    labels = {"masks": home / "masks", "classes": home / "classes.txt", "catalog": "holiday"}
    texstore.ingest(home / "drawn", home / "named", **labels, **options)
    shutil.copytree(home / "named", home / "labelled")
    texstore.train(home / "named", method="lda", scheduler=scheduler)
    texstore.classify(home / "named", min_confidence=0, scheduler=scheduler)
    return home


@pytest.fixture(scope="session")
def named(archive):
    return texstore.open(archive / "named")


@pytest.fixture
def copy(archive, store):
    """Copy one of the archive's stores to the test's own, and open it."""
    return lambda name: texstore.open(shutil.copytree(archive / name, store))
