"""Find the rows that hold some values, without reading the whole column.

A *lookup* is an object that lists one run of a table's rows, sorted by one *term* of theirs, such as the hash
of a path. Runs have a few fixed lengths, so a table has few of them and two writers want the same ones. Rows
that no sound lookup covers are simply read: a lost lookup costs time, never a result.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import xxhash

from texstore.backends import Storage, is_url
from texstore.errors import DamagedError
from texstore.regions.maps import expand_runs
from texstore.sources.base import lineage
from texstore.store.schema import file_key
from texstore.store.tables import Ids, Tables, cut_ids, find_hashes

FOLDER, SIZE_AND_TIME = "folder", "size-and-time"  # the terms that are not columns
TERMS = {
    "files": ("key", FOLDER, "content", "size", SIZE_AND_TIME, "image", "replaces"),
    "images": ("digest",),
    "fingerprints": ("image",),
    "switches": ("image",),
}
PREFIX = "lookup/"
RUNS = (2**22, 2**19, 2**16, 2**13)  # their lengths
FOLDER_ROWS = 1024  # a lookup of folders tells only which blocks of this many rows have any in each

# An entry is a term's low 42 bits, then the row's position in its run.
_SHIFT, _ROW = np.uint64(22), np.uint64(2**22 - 1)
PAGE = 512  # entries that share a checksum
WINDOW = 256  # pages that one read may span

Values = Sequence[int] | np.ndarray


def combine(*columns: np.ndarray) -> np.ndarray:
    """Hash each row's integers into one."""
    return functools.reduce(
        lambda hashed, column: hashed * np.uint64(0x9E3779B97F4A7C15) + column,
        (column.astype(np.uint64) for column in columns),
    )


def find_rows(
    tables: Tables, table: str, term: str, values: Values, *, most: int | None = None
) -> np.ndarray:
    """Give the ascending ids of the rows that have any of the values: the newest `most` of each, if given.

    A 128-bit hash is sought by its first word.
    """
    if not len(values) or not tables.rows(table):
        return np.zeros(0, np.int64)
    wanted = values.astype(np.uint64) if isinstance(values, np.ndarray) else np.array(values, np.uint64)
    found = []
    for run, ids in _search(tables, table, term, wanted, most):
        if ids is not None:
            found.append(ids[find_hashes(read_terms(tables, table, term, ids), wanted)])
        elif len(run) <= RUNS[-1]:
            found.append(run.start + find_hashes(tables.derive(_read_run, table, term, run), wanted))
        else:
            found += [ids[find_hashes(read_terms(tables, table, term, ids), wanted)] for ids in cut_ids(run)]
    ids = np.concatenate(found)
    if most is None or len(ids) <= most:
        return ids
    terms = read_terms(tables, table, term, ids)
    order = np.argsort(terms, kind="stable")
    return np.delete(ids, order[:-most][terms[order[:-most]] == terms[order[most:]]])


def find_near_folders(tables: Tables, folders: Iterable[tuple[int, str]]) -> Iterator[np.ndarray]:
    """Yield ascending rows of files, among which are all that lie under some folders of some roots."""
    wanted = np.array([file_key(*folder) for folder in folders], np.uint64)
    for run, firsts in _search(tables, "files", FOLDER, wanted, None) if len(wanted) else ():
        if firsts is None:
            yield from cut_ids(run)
        else:
            for some in cut_ids(range(len(firsts)), 64):
                yield expand_runs(firsts[some], np.minimum(FOLDER_ROWS, run.stop - firsts[some]))


def read_terms(tables: Tables, table: str, term: str, ids: Ids) -> np.ndarray:
    if term == SIZE_AND_TIME:
        return combine(tables.pick(table, "size", ids), tables.pick(table, "mtime", ids))
    values = tables.pick(table, term, ids)
    return (values[:, 0] if values.ndim > 1 else values).astype(np.uint64)


def _read_run(tables: Tables, table: str, term: str, run: range) -> np.ndarray:
    return read_terms(tables, table, term, slice(run.start, run.stop))


def name_role(table: str, term: str, run: range) -> str:
    return f"{PREFIX}{table}/{term}/{run.start}-{run.stop}"


def plan_lookups(tables: Tables) -> dict[str, tuple[str, str, range]]:
    """Give the table, the term and the run of each lookup that a version should have, by its role."""
    planned = {}
    for table, terms in TERMS.items():
        edges = sorted({0, *(edge for step in RUNS for edge in _find_edges(tables.rows(table), step))})
        for term, run in itertools.product(terms, itertools.starmap(range, itertools.pairwise(edges))):
            planned[name_role(table, term, run)] = table, term, run
    return planned


def _find_edges(rows: int, step: int) -> range:
    """Runs of one length fill what the longer ones leave."""
    longer = min((length for length in RUNS if length > step), default=rows + 1)
    return range(rows // longer * longer, rows + 1, step)


def list_lookups(tables: Tables, table: str, term: str) -> list[tuple[range, str]]:
    """Give the run and the key of each lookup that a version has for a term, in the order of the rows."""
    prefix = f"{PREFIX}{table}/{term}/"
    listed = [
        (range(*map(int, role.removeprefix(prefix).split("-"))), key)
        for role, key in tables.manifest.objects.items()
        if role.startswith(prefix)
    ]
    return sorted(listed, key=lambda one: one[0].start)


def _search(
    tables: Tables, table: str, term: str, wanted: np.ndarray, most: int | None
) -> Iterator[tuple[range, np.ndarray | None]]:
    """Yield all the table's runs, each with the rows that may match, or None if it has no sound lookup."""
    listed, done = tables.derive(list_lookups, table, term), 0
    if listed:
        lows = np.sort(wanted << _SHIFT)
        search = functools.partial(
            _search_lookup, tables.storage, lows[np.r_[True, lows[1:] != lows[:-1]]], most
        )
        for (run, _), rows in zip(
            listed, _map(tables.storage, search, [key for _, key in listed]), strict=True
        ):
            if rows is not None:
                if done < run.start:
                    yield range(done, run.start), None
                yield run, run.start + rows
                done = run.stop
    yield range(done, tables.rows(table)), None


def _map(storage: Storage, work: Callable[..., np.ndarray | None], items: list) -> list:
    """Requests to a bucket wait together."""
    if len(items) < 2 or not is_url(storage.url):
        return list(map(work, items))
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, items))


def _search_lookup(storage: Storage, lows: np.ndarray, most: int | None, key: str) -> np.ndarray | None:
    """Give the positions in its run of the rows whose entries begin like `lows`. None if it is not sound."""
    try:
        firsts, checksums = _read_directory(storage, key)
        last = np.searchsorted(firsts, lows | _ROW, side="right") - 1
        first = (np.searchsorted(firsts, lows) - 1).clip(min=0)
        if most is not None:
            first = np.maximum(first, last - most // PAGE - 1)
        pages = np.flatnonzero(np.bincount(expand_runs(first, last + 1 - first)))
        windows = np.split(pages, np.flatnonzero(np.diff(pages // WINDOW)) + 1) if len(pages) else []
        search = functools.partial(_search_pages, storage, key, checksums, lows, most)
        return np.sort(np.concatenate([np.zeros(0, np.int64), *_map(storage, search, windows)]))
    except FileNotFoundError, DamagedError:
        return None


def _search_pages(
    storage: Storage, key: str, checksums: np.ndarray, lows: np.ndarray, most: int | None, pages: np.ndarray
) -> np.ndarray:
    size, first, offset = 8 * PAGE, int(pages[0]), 8 * (2 * len(checksums) + 1)
    data = memoryview(storage.read(key, offset + first * size, offset + (int(pages[-1]) + 1) * size))
    pieces = [data[page * size : (page + 1) * size] for page in (pages - first).tolist()]
    if list(map(xxhash.xxh3_64_intdigest, pieces)) != checksums[pages].tolist():
        raise DamagedError(key, "a page fails its checksum.")
    entries = np.frombuffer(b"".join(pieces), "<u8")
    lows = lows[np.searchsorted(lows, entries[0] & ~_ROW) : np.searchsorted(lows, entries[-1], side="right")]
    starts, stops = np.searchsorted(entries, lows), np.searchsorted(entries, lows | _ROW, side="right")
    starts = starts if most is None else np.maximum(starts, stops - most)
    return (entries[expand_runs(starts, stops - starts)] & _ROW).astype(np.int64)


@functools.lru_cache(maxsize=512)
def _read_directory(storage: Storage, key: str) -> np.ndarray:
    """Read each page's first entry and its checksum. The key ends with the number of pages."""
    data = storage.read(key, 0, 8 * (2 * int(key.rpartition(".")[2]) + 1))
    if _seal(data[:-8]) != data:
        raise DamagedError(key, "its directory fails its checksum.")
    return np.frombuffer(data[:-8], "<u8").reshape(2, -1)


def _seal(directory: bytes) -> bytes:
    return directory + xxhash.xxh3_64_digest(directory)


def encode_lookup(tables: Tables, table: str, term: str, run: range) -> tuple[bytes, str]:
    """Give a lookup's bytes, and the suffix that its key must have."""
    data = bytearray()
    for ids in cut_ids(run):
        terms, ids = (
            _list_folders(tables, ids) if term == FOLDER else (read_terms(tables, table, term, ids), ids)
        )
        entries = terms << _SHIFT | (ids - run.start).astype(np.uint64)
        data += entries[terms != np.uint64(2**64 - 1)].astype("<u8").data  # a link of -1 is never sought
    entries = np.frombuffer(data, "<u8")
    entries.sort()
    checksums = [
        xxhash.xxh3_64_intdigest(entries[at : at + PAGE].data) for at in range(0, len(entries), PAGE)
    ]
    directory = _seal(np.array([entries[::PAGE], np.array(checksums, np.uint64)], "<u8").tobytes())
    return directory + data, f".{term}.{len(checksums)}"


def _list_folders(tables: Tables, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the key of each folder above any photo of a block of rows, with that block's first row."""
    blocks = (ids - (ids - ids[0]) % FOLDER_ROWS).tolist()
    parents = (path.rpartition("/")[0] for path in tables.read("files", "path", ids))
    distinct = set(zip(blocks, tables.read("files", "root", ids).tolist(), parents, strict=True))
    entries = {
        (file_key(root, folder), block)
        for block, root, parent in distinct
        for folder in ("", *lineage(parent))
    }
    keys, firsts = zip(*entries, strict=True)
    return np.array(keys, np.uint64), np.array(firsts)
