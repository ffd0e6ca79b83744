"""Check that a worker can do a run's work: same texstore, same store, same photos."""

from __future__ import annotations

import asyncio
import importlib.metadata
import itertools
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from texstore.backends import open_storage
from texstore.errors import StoreError, TexstoreError
from texstore.sources import Found, scan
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
    if fault := _compare_version(importlib.metadata.version("texstore"), needs):
        return fault
    try:
        needs.store.open()
    except TexstoreError as error:
        reason = f": {error.reason}" if isinstance(error, StoreError) else "."
        return f"cannot open the store {needs.store.url}{reason}"
    for root, path in needs.photos:
        try:
            # The photo may have gone since the scan; any other shows that the drive is there.
            entries = itertools.chain.from_iterable(scan(root, under=under) for under in (path, ""))
            if not any(isinstance(entry, Found) for entry in entries):
                return f"sees no photos in {root}."
        except TexstoreError as error:
            return f"cannot reach the photos: {error}"
    _met.add(needs)
    return None


def _compare_version(version: object, needs: Needs) -> str | None:
    if version == needs.version:
        return None
    return f"has texstore {version}, not {needs.version}." if isinstance(version, str) else "has no texstore."


async def _examine(needs: Needs, mark: str) -> str | None:
    """Look afresh, in a thread: Dask runs this where it also sends the worker's heartbeats."""
    _met.discard(needs)
    return await asyncio.to_thread(lambda: find_fault(needs) or (mark and _try_store(needs.store.url, mark)))


def _try_store(url: str, mark: str) -> str | None:
    """A copy of the store opens as well as the store itself, but lacks what the driver has just written."""
    storage = open_storage(url)
    try:
        storage.replace(mark, storage.read(mark))
    except FileNotFoundError:
        return f"does not see what is written to the store {url}. Is it a copy, or no longer mounted?"
    except StoreError as error:
        return f"cannot write to the store: {error}"
    return None


def check_workers(client: Client, needs: Needs) -> None:
    """Refuse to start with a worker that cannot do the work, naming each one."""
    # This first question is one that a worker without texstore can answer too.
    versions = _ask(client, importlib.metadata.version, "texstore")
    faults = {worker: _compare_version(version, needs) for worker, version in versions.items()}
    if not any(faults.values()):
        storage, mark = open_storage(needs.store.url), f"drafts/{uuid.uuid4().hex}"
        try:
            storage.write({mark: b"mark"})
        except StoreError:
            mark = ""  # a run that may not write to the store needs no worker that may
        try:
            faults = _ask(client, _examine, needs, mark)
        finally:
            if mark:
                storage.delete(mark)
    lines = sorted(
        f"Worker {worker} {fault if isinstance(fault, str) else f'cannot run texstore ({fault!r}).'}"
        for worker, fault in faults.items()
        if fault
    )
    if lines:
        more = [f"{len(lines) - 5} more workers cannot do the work either."] if len(lines) > 5 else []
        raise TexstoreError("\n".join([*lines[:5], *more, REMEDY]))


def _ask(client: Client, question: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """Give each worker's answer or error, but for those that have just left."""
    answers = client.run(question, *arguments, on_error="return")
    return {worker: answer for worker, answer in answers.items() if not isinstance(answer, OSError)}
