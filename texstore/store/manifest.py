"""Manifests: the numbered, create-only lists of a store's parts, and the spare copy of the newest."""

import contextlib
import copy
import json
import operator
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import xxhash

from texstore.backends import Storage
from texstore.errors import DamagedError, NotFoundError, NotReadyError, StoreError
from texstore.store.schema import FORMAT, LEDGER

MARKER = "texstore.json"
# A copy of the newest manifest. It lies among the others, so that a backup takes them together.
NEWEST = "manifests/.newest"
EXPIRED = b"{}"  # what is left of an expired manifest: its number is never free again
MOST_MENDED = 2**18  # bytes; the time to mend a manifest grows with the square of its size


class Part(NamedTuple):
    """An immutable Zarr group that holds a table's rows from `start` on, or a bundle of such groups."""

    name: str
    start: int
    rows: int
    size: int
    format: int = 1  # decides which columns it has
    members: int = 1  # the parts that a bundle stands for; see `bundles`

    @property
    def is_bundle(self) -> bool:
        return self.members > 1

    @property
    def stop(self) -> int:
        return self.start + self.rows

    @property
    def key(self) -> str:
        return f"parts/{self.name}"

    @property
    def spare(self) -> str:
        """The key of its second copy, which only bundles and the parts of `LEDGER` tables have."""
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
    keep_days: float = 7  # how long a version is kept after it was replaced
    revision: int = 0  # rises when rows are erased or taken back, so that what was read before is dropped
    undone: list[list[int]] = field(default_factory=list)  # first and last versions that repairs took back
    pins: dict[str, int] = field(default_factory=dict)
    objects: dict[str, str] = field(default_factory=dict)  # what each file under objects/ is for
    tables: dict[str, list[Part]] = field(default_factory=dict)
    # By computed table, the version in which it began or last lost rows. Since then it has only gained some.
    generations: dict[str, int] = field(default_factory=dict)
    # What a recent version held, so that only the later rows need counting. See `status.take_totals`.
    totals: dict[str, int] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The bytes in its parts."""
        return sum(part.size for parts in self.tables.values() for part in parts)

    def copy(self) -> Manifest:
        tables = {table: list(parts) for table, parts in self.tables.items()}
        return replace(copy.deepcopy(replace(self, tables={})), tables=tables)

    def keys(self) -> Iterator[str]:
        """Everything in storage that this manifest names itself. Its bundles name further parts."""
        yield from self.objects.values()
        for table, parts in self.tables.items():
            yield from (part.key for part in parts)
            yield from (part.spare for part in parts if table in LEDGER or part.is_bundle)

    def encode(self) -> bytes:
        fields = {"identity": self.identity, "version": self.version} | vars(self)
        return seal(json.dumps(fields, separators=(",", ":")).encode()[:-1])


def seal(opening: bytes) -> bytes:
    """Close a JSON object with the checksum of all that comes before."""
    return b'%s,"checksum":"%s"}' % (opening, xxhash.xxh3_64_hexdigest(opening).encode())


def is_sealed(data: bytes) -> bool:
    """Tell whether an encoded manifest passes its checksum."""
    return seal(data.rpartition(b',"checksum":')[0]) == data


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


def _decode(storage: Storage, key: str) -> Manifest | None:
    data = storage.read(key)
    if data == EXPIRED:
        return None
    try:
        fields = json.loads(data)
        if fields["format"] > FORMAT and not _has_damaged_format(data, fields["format"]):
            raise StoreError(
                storage.url,
                f"the store has format {fields['format']}, and this texstore reads up to format {FORMAT}. "
                "Upgrade texstore.",
            )
        if not is_sealed(data):
            raise ValueError("it fails its checksum")
        del fields["checksum"]
        for name, entry in fields["sets"].items():
            entry.setdefault("indexed", name == "texture")  # format 1 indexed no other
        tables = {table: [Part(*part) for part in parts] for table, parts in fields.pop("tables").items()}
        return Manifest(**fields, tables=tables)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(
            f"{storage.url}/{key}", f"this manifest is damaged ({error}). Run `texstore verify --repair`."
        ) from error


def _has_damaged_format(data: bytes, claimed: int) -> bool:
    """Tell whether the format number itself is damaged: the checksum passes with a known one instead."""
    field = b'"format":%d'
    return any(is_sealed(data.replace(field % claimed, field % known, 1)) for known in range(1, FORMAT + 1))


def read_manifest(storage: Storage, version: int) -> Manifest | None:
    """Read a manifest; None if it has expired. `FileNotFoundError` if there is none."""
    return _decode(storage, manifest_key(version))


def read_if_sound(storage: Storage, key: str) -> Manifest | None:
    """Read a manifest; None if it has expired, is missing or is damaged."""
    with contextlib.suppress(FileNotFoundError, DamagedError):
        return _decode(storage, key)
    return None


def mend_manifest(storage: Storage, version: int) -> bool:
    """Put right a manifest of which one byte is wrong, by trying each until the checksum agrees."""
    key = manifest_key(version)
    data = storage.read(key)
    if len(data) > MOST_MENDED:
        return False
    opening = bytearray(data[: -len(seal(b""))])
    resealed = seal(bytes(opening))
    if len(resealed) == len(data) and sum(map(operator.ne, resealed, data, strict=True)) <= 1:
        storage.replace(key, resealed)
        return True
    checksum = data[-18:-2].decode("latin-1")
    for at, byte in enumerate(opening):
        for guess in range(32, 128):  # a manifest is ASCII
            opening[at] = guess
            if xxhash.xxh3_64_hexdigest(opening) == checksum:
                storage.replace(key, seal(bytes(opening)))
                return True
        opening[at] = byte
    return False


def walk_back(storage: Storage) -> Iterator[Manifest]:
    """Give every manifest that is sound and has not expired, newest first."""
    keys = [entry.key for entry in storage.walk("manifests") if entry.size > len(EXPIRED)]
    for key in sorted(keys, reverse=True):
        if key != NEWEST and (manifest := read_if_sound(storage, key)):
            yield manifest


def _begins_with(storage: Storage, key: str, opening: str) -> bool | None:
    """Compare the start of an object with some text. None if there is no such object."""
    try:
        return storage.read(key, 0, max(1, len(opening))).startswith(opening.encode())
    except FileNotFoundError:
        return None


def has_version(storage: Storage, version: int) -> bool:
    return _begins_with(storage, manifest_key(version), "") is not None


def is_newest(storage: Storage, manifest: Manifest) -> bool:
    """Tell in two small reads that this is still the store, and that nothing was committed since."""
    identity = f'{{"identity":"{manifest.identity}",'
    same = _begins_with(storage, NEWEST, f'{identity}"version":{manifest.version},')
    if same is None:
        same = _begins_with(storage, manifest_key(manifest.version), identity)
    return bool(same) and not has_version(storage, manifest.version + 1)


def keep_spare(storage: Storage, manifest: Manifest | None) -> None:
    """Write the spare copy, and again for each later version, whose spare this may have overwritten."""
    while manifest is not None:
        storage.replace(NEWEST, manifest.encode())
        manifest = read_if_sound(storage, manifest_key(manifest.version + 1))


def _find_newest(storage: Storage) -> Manifest:
    manifest = read_if_sound(storage, NEWEST)
    if manifest is not None and not has_version(storage, manifest.version + 1):
        with contextlib.suppress(FileNotFoundError, DamagedError):
            if not is_sealed(storage.read(manifest_key(manifest.version))):
                read_manifest(storage, manifest.version)  # the spare must not hide a newer format
        return manifest
    versions = list_versions(storage)
    if not versions:
        if storage.names("parts") and MARKER in storage.names(""):
            raise DamagedError(storage.url, "manifests/ is missing or empty. Restore it from a backup.")
        raise NotReadyError(f"{storage.url}: there is no store here. Run `texstore ingest PHOTOS` first.")
    manifest = read_manifest(storage, versions[-1])
    if manifest is None:  # the newest never expires, so a later one is gone
        raise DamagedError(
            f"{storage.url}/{manifest_key(versions[-1] + 1)}",
            "this manifest is missing. Restore it from a backup.",
        )
    return manifest


def find_manifest(storage: Storage, version: int | None = None) -> Manifest:
    """Read the given version's manifest, or the newest. The spare copy stands in for a lost newest one."""
    if version is not None and (manifest := read_if_sound(storage, manifest_key(version))):
        return manifest
    newest = _find_newest(storage)
    if version in (None, newest.version):
        return newest
    try:
        manifest = read_manifest(storage, version)
    except FileNotFoundError:
        raise NotFoundError(
            f"{storage.url}: there is no version {version}; the newest is {newest.version}."
        ) from None
    if manifest is None:
        raise NotFoundError(
            f"{storage.url}: version {version} has expired; the newest is {newest.version}. "
            "Open the store again or call `refresh`. `texstore pin` keeps a version for good."
        )
    return manifest


def follow_manifest(storage: Storage, known: Manifest) -> Manifest:
    """Give the newest manifest of the store that `known` belongs to: itself if nothing was committed."""
    if is_newest(storage, known):
        return known
    with contextlib.suppress(NotReadyError):
        newest = _find_newest(storage)
        if newest.identity == known.identity and newest.version >= known.version:
            return known if newest == known else newest
    raise StoreError(
        storage.url, "the store that was opened here has been deleted or replaced. Open it again."
    )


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
    if storage.create(manifest_key(1), first.encode()):
        keep_spare(storage, first)
