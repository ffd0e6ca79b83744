"""Find damage: read every object of a part, past every cache, and test each chunk's checksum."""

import errno
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from texstore.backends import Storage
from texstore.errors import DamagedError, StoreError
from texstore.store.commit import read_object
from texstore.store.manifest import EXPIRED, NEWEST, Part, is_sealed, manifest_key
from texstore.store.parts import create_array, describe_part, is_spare_whole, read_spare
from texstore.store.rewrite import find_set_version
from texstore.store.schema import LEDGER, describe_table
from texstore.store.tables import Tables

if TYPE_CHECKING:
    import zarr

MISSING, DAMAGED, OUTDATED = "missing", "damaged", "outdated"
_OPTIONAL = ("storage_transformers", "consolidated_metadata")


@dataclass
class Finding:
    """What is wrong with one part. Objects are named from the part's own folder."""

    table: str
    part: Part
    names: list[str] = field(default_factory=list)  # all that it should have
    spare: str | None = None  # the fault of its spare copy
    faults: dict[str, str] = field(default_factory=dict)  # MISSING or DAMAGED, by object
    lost: dict[str, list[range]] = field(default_factory=dict)  # the ids of unreadable rows, by object
    metadata: dict[str, bytes] = field(default_factory=dict)  # what each faulty zarr.json should hold

    @property
    def is_sound(self) -> bool:
        return not self.faults and self.spare is None


def check_part(tables: Tables, table: str, part: Part) -> Finding:
    """Read all of a part. A zarr.json has no checksum, so it is compared with what the schema gives."""
    import zarr  # which a run that finds nothing to do never needs
    from zarr.core.buffer import Buffer, default_buffer_prototype
    from zarr.storage import MemoryStore

    finding = Finding(table, part)
    expected: dict[str, Buffer] = {}
    claimed = find_set_version(tables, table, [part])
    version = None if claimed is None else tables.manifest.sets[table.partition("/")[2]]["version"]
    group = zarr.create_group(MemoryStore(expected), attributes=describe_part(table, part, version))
    dimension, columns = describe_table(table)
    arrays = {
        name: create_array(group, name, column, dimension, part.rows, tables.tail(table, name))
        for name, column in columns.items()
        if part.format >= column.since
    }
    if table in LEDGER and not is_spare_whole(tables.storage, part):
        finding.spare = _name_fault(tables.storage, part.spare)

    def fetch(name: str) -> bytes | None:
        try:
            return tables.storage.read(f"{part.key}/{name}")
        except FileNotFoundError:
            return None
        except StoreError as error:
            if getattr(error.__cause__, "errno", None) != errno.EIO:
                raise
            return b""  # a bad sector, or a file system that has found its own checksum wrong

    def note(name: str, data: bytes | None, sound: bool) -> None:
        finding.names.append(name)
        if not sound:
            finding.faults[name] = MISSING if data is None else DAMAGED

    for name, buffer in list(expected.items()):
        data, right = fetch(name), buffer.to_bytes()
        note(name, data, _describes_the_same(data, right))
        if name in finding.faults:
            finding.metadata[name] = right
    for column, array in arrays.items():
        step = (array.shards or array.chunks)[0]
        for index, start in enumerate(range(0, part.rows, step)):
            name = f"{column}/c.{index}{'.0' * (array.ndim - 1)}"
            data, rows = fetch(name), range(start, min(start + step, part.rows))
            lost = [rows]
            if data:
                expected[name] = default_buffer_prototype().buffer.from_bytes(data)
                lost = _find_unreadable(array, rows)
                del expected[name]
            note(name, data, not lost)
            if lost:
                finding.lost[name] = [range(part.start + run.start, part.start + run.stop) for run in lost]
    if claimed != version:  # its rows are sound, but cannot be compared with the set's others
        finding.faults["zarr.json"] = OUTDATED
        finding.lost["zarr.json"] = [range(part.start, part.stop)]
        del finding.metadata["zarr.json"]
    return finding


def is_part_lost(tables: Tables, table: str, part: Part) -> bool:
    """Tell whether some rows of a part of the ledger are neither in it nor in its spare."""
    if is_spare_whole(tables.storage, part):
        return False
    if not tables.storage.names(part.key):
        return True
    return not read_spare(tables.storage, part.key).keys() >= check_part(tables, table, part).lost.keys()


def _describes_the_same(data: bytes | None, right: bytes) -> bool:
    """Compare two zarr.json files. Versions of Zarr differ in which empty fields they write."""
    try:
        found, wanted = (
            {key: value for key, value in json.loads(text).items() if key not in _OPTIONAL or value}
            for text in (data or b"", right)
        )
    except ValueError, AttributeError:
        return False
    return found == wanted


def _find_unreadable(array: zarr.Array, rows: range) -> list[range]:
    def is_readable(run: range) -> bool:
        try:
            array[run.start : run.stop]
        except ValueError, RuntimeError, TypeError, IndexError:
            return False
        return True

    if is_readable(rows):
        return []
    size = array.chunks[0]
    chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
    return [chunk for chunk in chunks if not is_readable(chunk)] or [rows]


def check_object(storage: Storage, key: str) -> str | None:
    """Give the fault of a model's or an index's file, if it has one. Its key holds its checksum."""
    try:
        read_object(storage, key)
    except DamagedError:
        return _name_fault(storage, key)
    return None


def _name_fault(storage: Storage, key: str) -> str:
    try:
        storage.read(key)
    except FileNotFoundError:
        return MISSING
    return DAMAGED


def check_manifests(tables: Tables) -> Iterator[tuple[int, str]]:
    """Give each version up to this one whose manifest is at fault, with the fault."""
    sizes = {entry.key: entry.size for entry in tables.storage.walk("manifests")}
    for version in range(1, tables.manifest.version + 1):
        key = manifest_key(version)
        # On S3, reading each expired one would take minutes.
        if version == tables.manifest.version or sizes.get(key) != len(EXPIRED):
            try:
                data = tables.storage.read(key)
            except FileNotFoundError:
                yield version, MISSING
            else:
                if not is_sealed(data) and (data != EXPIRED or version == tables.manifest.version):
                    yield version, DAMAGED


def is_spare_manifest_damaged(storage: Storage) -> bool:
    """Check the spare manifest. It may be missing or behind, as a writer may be about to write it."""
    try:
        return not is_sealed(storage.read(NEWEST))
    except FileNotFoundError:
        return False
