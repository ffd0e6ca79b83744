"""Bundles keep a manifest short: one entry stands for many adjacent parts, which a file of its own lists.

To all that only asks which rows a table has, a bundle is one long part. Bundles are bundled in turn. One
whose list is lost, with its spare copy, stays shut, and so counts as a part whose data is missing.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Iterator

from texstore.backends import Storage
from texstore.store.manifest import Manifest, Part, is_sealed, new_name, seal
from texstore.store.parts import is_spare_whole, pack_spare, read_spare
from texstore.store.schema import FORMAT

FAN = 64  # entries in a bundle
_LIST = "parts.json"


def bundle_parts(storage: Storage, parts: list[Part], written: list[str]) -> list[Part]:
    """Bundle each `FAN` adjacent entries of one depth, and note the new keys in `written`.

    The last entries stay loose, since the next runs may merge them.
    """
    kept: list[Part] = []
    alike: list[int] = []  # for each kept entry, how many adjacent ones of its depth end with it
    for part in parts[:-FAN]:
        while True:
            follows = kept and (kept[-1].stop, kept[-1].members) == (part.start, part.members)
            alike.append(alike[-1] + 1 if follows else 1)
            kept.append(part)
            if alike[-1] < FAN:
                break
            members = kept[-FAN:]
            del kept[-FAN:], alike[-FAN:]
            start, size = members[0].start, sum(member.size for member in members)
            part = Part(new_name(), start, part.stop - start, size, FORMAT, FAN * part.members)
            storage.write(_encode(part, members))
            written += [part.key, part.spare]
    return kept + parts[-FAN:]


def _encode(bundle: Part, members: Iterable[Part]) -> dict[str, bytes]:
    data = seal(json.dumps({"parts": list(members)}, separators=(",", ":")).encode()[:-1])
    return {f"{bundle.key}/{_LIST}": data, bundle.spare: pack_spare({_LIST: data})}


def _read_list(storage: Storage, bundle: Part) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):
        if is_sealed(data := storage.read(f"{bundle.key}/{_LIST}")):
            return data
    return None


@functools.lru_cache(maxsize=1024)
def _read_members(storage: Storage, bundle: Part) -> list[Part]:
    data = _read_list(storage, bundle) or read_spare(storage, bundle.key)[_LIST]
    return [Part(*member) for member in json.loads(data)["parts"]]


def read_members(storage: Storage, bundle: Part) -> list[Part]:
    """Give the entries that a bundle stands for, or none if it is lost."""
    try:
        return _read_members(storage, bundle)
    except KeyError:
        return []


def open_bundles(
    storage: Storage, parts: Iterable[Part], is_wanted: Callable[[Part], bool] = lambda bundle: True
) -> Iterator[Part]:
    """Give the entries in order, each wanted bundle as its members."""
    for part in parts:
        if part.is_bundle and is_wanted(part) and (members := read_members(storage, part)):
            yield from open_bundles(storage, members, is_wanted)
        else:
            yield part


def find_bundles(
    storage: Storage, manifest: Manifest, known: Callable[[Part], bool] | None = None
) -> Iterator[Part]:
    """Give a version's bundles at every depth, except the `known` ones and those within them."""
    waiting = [part for parts in manifest.tables.values() for part in parts]
    while waiting:
        if (part := waiting.pop()).is_bundle and not (known and known(part)):
            waiting += read_members(storage, part)
            yield part


def check_bundles(storage: Storage, manifest: Manifest, *, repair: bool = False) -> list[str]:
    """Give the keys of the lists and spare copies that are missing or damaged, while the other is whole."""
    _read_members.cache_clear()
    faults = []
    for bundle in find_bundles(storage, manifest):
        if members := read_members(storage, bundle):
            are_sound = _read_list(storage, bundle), is_spare_whole(storage, bundle)
            for (key, data), is_sound in zip(_encode(bundle, members).items(), are_sound, strict=True):
                if not is_sound:
                    faults.append(key)
                    if repair:
                        storage.replace(key, data)
    return faults
