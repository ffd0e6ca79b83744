"""The pictures that a server has drawn of a store's photos, kept in a folder that only its user can enter.

A picture's file is named after its image, so that it can be erased when the image leaves the store.
"""

import contextlib
import os
import secrets
from pathlib import Path

import numpy as np

from texstore.settings import find_state_folder, sweep_files
from texstore.store.snapshot import Snapshot

CAPACITY = 2 * 2**30  # bytes, for all of a user's stores together
SWEEP_AFTER = CAPACITY // 20  # bytes written


def find_thumbnail_folder() -> Path:
    return find_state_folder() / "thumbnails"


def _locate(snapshot: Snapshot, image: int, tag: str) -> Path:
    # The identity comes from the store, and so must not be trusted as a file's name.
    store = snapshot.manifest.identity.encode().hex()[:80]
    return find_thumbnail_folder() / store / f"{image}-{tag}.jpg"


def read_thumbnail(snapshot: Snapshot, image: int, tag: str) -> bytes | None:
    file = _locate(snapshot, image, tag)
    with contextlib.suppress(OSError):
        os.utime(file)  # the sweep goes by the last use
        picture = file.read_bytes()
        if picture.endswith(b"\xff\xd9"):  # or a power cut has left it short
            return picture
    return None


def keep_thumbnail(snapshot: Snapshot, image: int, tag: str, picture: bytes) -> None:
    """Keep a JPEG if the disk allows it. One that is not kept is drawn again."""
    file = _locate(snapshot, image, tag)
    with contextlib.suppress(OSError):
        for folder in reversed(file.parents[:3]):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        draft = file.with_suffix(f".{secrets.token_hex(4)}")
        draft.touch(0o600)
        draft.write_bytes(picture)
        draft.replace(file)


def erase_thumbnails(snapshot: Snapshot, *, everything: bool = False) -> None:
    """Erase the pictures of the images that are not in the results, or else of all."""
    files = list(_locate(snapshot, 0, "").parent.glob("[0-9]*-*"))
    if files:
        images = [int(file.name.partition("-")[0]) for file in files]
        shown = np.isin(images, [] if everything else np.flatnonzero(snapshot.image_states()[1]))
        for file, stays in zip(files, shown, strict=True):
            if not stays:
                file.unlink(missing_ok=True)


def sweep_thumbnails(capacity: int = CAPACITY) -> None:
    """Erase the pictures that were used longest ago, until the rest fit."""
    sweep_files(find_thumbnail_folder().glob("*/*"), capacity)
