"""Cheap copies of a starting store, and checks that read each of their objects once."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

from texstore.backends import open_storage
from texstore.backends.bucket import open_bucket
from texstore.pipeline.runner import Runner
from texstore.pipeline.verify import Damage, inspect_store
from texstore.store.manifest import NEWEST, manifest_key, new_name, walk_back
from texstore.store.snapshot import Snapshot

REUSES = 10  # of a prefix in a bucket, where deleted objects leave empty folders for a while


def link_store(source: str | Path, home: Path) -> str:
    """Copy a store by hard links. None of its files is ever written in place."""
    return str(shutil.copytree(source, home / uuid.uuid4().hex, copy_function=os.link))


class TrialStore:
    """The store that trials work on, at `url`. Checks read `local`: for a bucket, a mirror on disk."""

    def __init__(self, start: Path, scratch: Path, bucket: str | None) -> None:
        self.start, self.scratch, self.bucket = start, scratch, bucket
        self.local, self.uses = "", 0
        inspection = inspect_store(Snapshot.open(start), Runner())
        assert inspection.report().ok
        self._sound_at_start = inspection.sound

    def reset(self) -> None:
        """Make it a copy of the starting store again."""
        shutil.rmtree(self.local, ignore_errors=True)
        self.local = link_store(self.start, self.scratch)
        if self.bucket is None:
            self.url = self.local
        else:
            self._upload()
        self._listed, self._sound = set(open_storage(self.url).walk("")), set(self._sound_at_start)
        self._pristine = self._listed

    def _upload(self) -> None:
        if self.uses % REUSES == 0:
            self.url, self._pristine = f"{self.bucket}/{uuid.uuid4().hex}", set()
        self.uses += 1
        source, storage = open_storage(self.start), open_storage(self.url)
        present, wanted = set(storage.walk("")), {entry.key for entry in source.walk("")}
        if extra := {entry.key for entry in present} - wanted:
            open_bucket(self.url).delete(list(extra))
        objects = {
            key: source.read(key) for key in wanted - {entry.key for entry in present & self._pristine}
        }
        identity = new_name()  # or the workers would take it for the last trial's store, which they have open
        for manifest in reversed(list(walk_back(source))):
            manifest.identity = identity
            objects[manifest_key(manifest.version)] = objects[NEWEST] = manifest.encode()
        storage.write(objects)

    def verify(self) -> list[Damage]:
        """Bring `local` up to date, and verify it. A part is not read again if a listing shows no change."""
        storage = open_storage(self.url)
        listed = set(storage.walk(""))
        changed = {entry.key for entry in listed ^ self._listed}
        if self.bucket:
            # Only manifests are ever replaced, and a bucket's times are too coarse to show that.
            for key in changed | {entry.key for entry in listed if entry.key.startswith("manifests/")}:
                path = Path(self.local, key)
                path.unlink(missing_ok=True)
                with contextlib.suppress(FileNotFoundError):
                    data = storage.read(key)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(data)
        self._sound -= {key.split("/")[1].removesuffix(".zip") for key in changed if key.startswith("parts/")}
        inspection = inspect_store(Snapshot.open(self.local), Runner(), sound=self._sound)
        self._listed, self._sound = listed, inspection.sound
        return inspection.report().damage
