"""Check that a worker can do a run's work: same texstore, same store, same photos."""

from __future__ import annotations

import importlib.metadata
from typing import TYPE_CHECKING, NamedTuple

from texstore.errors import TexstoreError
from texstore.photos.scan import scan
from texstore.store.snapshot import Handle

if TYPE_CHECKING:
    from distributed import Client

REMEDY = "Every worker needs this texstore version, and the store and the photos at the same paths or URLs."


class Needs(NamedTuple):
    version: str
    store: Handle
    photos: tuple[tuple[str, str], ...]  # a root, and the path of a photo or "" for any

    @classmethod
    def of(cls, store: Handle, photos: tuple[tuple[str, str], ...] = ()) -> Needs:
        return cls(importlib.metadata.version("texstore"), store, photos)


_met: set[Needs] = set()


def find_fault(needs: Needs) -> str | None:
    """On a worker, say what it lacks. It might otherwise write parts where no one else sees them."""
    if needs in _met:
        return None
    if (version := importlib.metadata.version("texstore")) != needs.version:
        return f"has texstore {version}, not {needs.version}."
    try:
        needs.store.open()
    except TexstoreError:
        return f"cannot open the store {needs.store.url}."
    for root, path in needs.photos:
        try:
            # The photo may have gone since the scan; any other shows that the drive is there.
            if not (any(scan(root, under=path)) or any(scan(root))):
                return f"sees no photos in {root}."
        except TexstoreError as error:
            return f"cannot reach the photos: {error}"
    _met.add(needs)
    return None


def check_workers(client: Client, needs: Needs) -> None:
    """Refuse to start with a worker that cannot do the work, naming each one."""
    # This first question is one that a worker without texstore can answer too.
    versions = client.run(importlib.metadata.version, "texstore", on_error="return")
    faults = {
        worker: f"has texstore {version}, not {needs.version}."
        if isinstance(version, str)
        else "has no texstore."
        for worker, version in versions.items()
        if version != needs.version and not isinstance(version, OSError)  # OSError: it has just left
    }
    if not faults:
        answers = client.run(find_fault, needs, on_error="return")
        faults = {
            worker: str(fault)
            for worker, fault in answers.items()
            if fault and not isinstance(fault, OSError)
        }
    if faults:
        lines = [f"Worker {worker} {fault}" for worker, fault in sorted(faults.items())[:5]]
        more = [f"So do {len(faults) - 5} more workers."] if len(faults) > 5 else []
        raise TexstoreError("\n".join([*lines, *more, REMEDY]))
