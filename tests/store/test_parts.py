import zipfile
from pathlib import Path

import numpy as np
import pytest
import zarr

from texstore.backends import open_storage
from texstore.errors import DamagedError
from texstore.store import parts
from texstore.store.schema import describe_table
from texstore.store.snapshot import Snapshot


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Parts of vectors, texts and numbers, with several shards, and with a last one that is not full."""
    monkeypatch.setattr(parts, "CHUNK_BYTES", 256)
    monkeypatch.setattr(parts, "TEXT_ROWS", 16)
    monkeypatch.setattr(parts, "CHUNKS_PER_SHARD", 3)
    storage, random = open_storage(tmp_path), np.random.default_rng(0)
    tables = {
        "features/one": {"values": random.normal(size=(203, 5))},
        "regions": {"box": random.integers(99, size=(203, 4)), "area": random.random(203)},
        "renames": {"old": ["é" * (row % 5) for row in range(203)], "new": [""] * 203},
    }
    return storage, {table: parts.write_part(storage, table, columns) for table, columns in tables.items()}


def check_against_zarr(storage, table, part):
    random = np.random.default_rng(0)
    for name, column in describe_table(table).columns.items():
        if part.format >= column.since:
            whole = zarr.open_array(f"{storage.url}/{part.key}/{name}", mode="r")[:]
            choices = [np.unique(random.integers(part.rows, size=count)) for count in (1, 3, 30, 300)]
            for rows in [slice(0, part.rows), *choices, *(slice(one[0], one[-1] + 1) for one in choices)]:
                found = parts.read_rows(storage, part, name, rows)
                assert found.dtype == parts.as_column([], column).dtype and found.flags.writeable
                np.testing.assert_array_equal(found.tolist(), whole[rows].tolist())


def test_rows_are_those_that_zarr_reads(written):
    storage, tables = written
    for table, part in tables.items():
        check_against_zarr(storage, table, part)


def test_rows_of_format_1_are_those_that_zarr_reads(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("format-1.zip")).extractall(tmp_path)
    snapshot = Snapshot.open(next(tmp_path.rglob("manifests")).parent)
    for table, own in snapshot.manifest.tables.items():
        check_against_zarr(snapshot.storage, table, own[0])


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: path.write_bytes(b"\xff" + path.read_bytes()[1:]),
    ],
)
def test_a_damaged_shard_is_an_error_and_spares_the_others(written, damage):
    storage, tables = written
    part = tables["features/one"]
    shard = Path(storage.url, part.key, "values", "c.1.0")
    damage(shard)
    with pytest.raises(DamagedError, match="texstore verify"):
        parts.read_rows(storage, part, "values", slice(0, 203))
    assert parts.read_rows(storage, part, "values", np.array([23, 48])).shape == (2, 5)
