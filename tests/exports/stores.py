"""Stores with predictions, for the tests of exports and of repair."""

import texstore
from tests.archives import make_archive


def make_classified(folder, scheduler):
    """Beaches 0 to 3 have masks with classes, and 4 and 5 have automatic regions."""
    photos, store = folder / "photos", folder / "store.zarr"
    make_archive(photos, range(4), masks=folder / "masks")
    make_archive(photos, [4, 5], width=333, height=217)
    drawn = {"masks": folder / "masks", "classes": folder / "classes.txt"}
    texstore.ingest(photos, store, size=160, scheduler=scheduler, **drawn)
    texstore.train(store, method="gaussian")
    texstore.classify(store, min_confidence=0)
    return store
