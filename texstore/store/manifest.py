"""Manifests: the numbered, create-only lists of a store's parts."""

from __future__ import annotations

import copy
import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import xxhash

from texstore.errors import DamagedError, NotFoundError, NotReadyError, StoreError
from texstore.storage import Storage
from texstore.store.schema import FORMAT, LEDGER

MARKER = "texstore.json"
EXPIRED = b"{}"  # what is left of an expired manifest: its number is never free again


class Part(NamedTuple):
    """An immutable Zarr group that holds a table's rows from `start` on."""

    name: str
    start: int
    rows: int
    size: int
    format: int = 1  # decides which columns it has

    @property
    def stop(self) -> int:
        return self.start + self.rows

    @property
    def key(self) -> str:
        return f"parts/{self.name}"

    @property
    def spare(self) -> str:
        """The key of its second copy, which only the parts of `LEDGER` tables have."""
        return f"{self.key}.zip"


@dataclass
class Manifest:
    identity: str  # tells this store from another that was made at the same place
    recipe: dict[str, Any]
    format: int = FORMAT
    version: int = 0
    time: float = 0.0
    note: str = ""
    roots: list[dict[str, str]] = field(default_factory=list)  # name and location
    sets: dict[str, dict[str, Any]] = field(default_factory=dict)  # version, width, grid and meaning
    catalog: dict[str, Any] | None = None
    model: str | None = None  # the current model
    models: dict[str, dict[str, Any]] = field(default_factory=dict)  # by id; each has its `concepts`
    predicted_by: str | None = None  # the model whose predictions readers get
    min_confidence: float | None = None  # None for that model's own `threshold`
    pins: dict[str, int] = field(default_factory=dict)
    objects: dict[str, str] = field(default_factory=dict)  # what each file under objects/ is for
    tables: dict[str, list[Part]] = field(default_factory=dict)

    def copy(self) -> Manifest:
        tables = {table: list(parts) for table, parts in self.tables.items()}
        return replace(copy.deepcopy(replace(self, tables={})), tables=tables)

    def keys(self) -> Iterator[str]:
        """Everything in storage that this manifest refers to."""
        yield from self.objects.values()
        for table, parts in self.tables.items():
            yield from (part.key for part in parts)
            yield from (part.spare for part in parts if table in LEDGER)

    def encode(self) -> bytes:
        return _seal(json.dumps(vars(self), separators=(",", ":")).encode()[:-1])


def _seal(opening: bytes) -> bytes:
    """Close a JSON object with the checksum of all that comes before."""
    return b'%s,"checksum":"%s"}' % (opening, xxhash.xxh3_64_hexdigest(opening).encode())


def new_name() -> str:
    """Name a part or an object. The name tells its age, so clean-up can spare a live writer's."""
    return f"{int(time.time()):09x}{secrets.token_hex(6)}"


def written_at(key: str) -> float:
    return int(key.rpartition("/")[2][:9], 16)


def manifest_key(version: int) -> str:
    return f"manifests/{version:010d}.json"


def list_versions(storage: Storage) -> list[int]:
    stems = (name.removesuffix(".json") for name in storage.names("manifests"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def read_manifest(storage: Storage, version: int) -> Manifest | None:
    """Read a manifest; None if it has expired. `FileNotFoundError` if there never was one."""
    key = manifest_key(version)
    data = storage.read(key)
    if data == EXPIRED:
        return None
    try:
        fields = json.loads(data)
        if fields["format"] > FORMAT:
            raise StoreError(
                storage.url,
                f"the store has format {fields['format']}, and this texstore reads up to format {FORMAT}. "
                "Upgrade texstore.",
            )
        if _seal(data.rpartition(b',"checksum":')[0]) != data:
            raise ValueError("it fails its checksum")
        del fields["checksum"]
        tables = {table: [Part(*part) for part in parts] for table, parts in fields.pop("tables").items()}
        return Manifest(**fields, tables=tables)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(
            f"{storage.url}/{key}",
            f"this manifest is damaged ({error}). Restore it from a backup, "
            "or delete it to go back to the version before.",
        ) from error


def find_manifest(storage: Storage, version: int | None = None) -> Manifest:
    """Read the given version's manifest, or the newest."""
    versions = list_versions(storage)
    if not versions:
        raise NotReadyError(f"{storage.url}: there is no store here. Run `texstore ingest PHOTOS` first.")
    if version is not None and version not in versions:
        raise NotFoundError(f"{storage.url}: there is no version {version}; the newest is {versions[-1]}.")
    manifest = read_manifest(storage, versions[-1] if version is None else version)
    if manifest is None:
        raise NotFoundError(
            f"{storage.url}: version {version or versions[-1]} has expired. "
            "`texstore pin` keeps a version for good."
        )
    return manifest


def create_store(storage: Storage, recipe: dict[str, Any]) -> None:
    """Make an empty store, unless another writer just has."""
    names = storage.names("")
    strangers = [name for name in names if name != "drafts" and not name.startswith((".", "lost+found"))]
    if strangers and MARKER not in names:
        raise StoreError(
            storage.url, f"it holds other files ({min(strangers)}, …). Give the store a folder of its own."
        )
    storage.create(MARKER, b'{"what": "a texstore store; its state is in the newest file of manifests/"}\n')
    first = Manifest(new_name(), recipe, version=1, time=time.time(), note="create")
    storage.create(manifest_key(1), first.encode())
