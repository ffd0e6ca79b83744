import functools
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from texstore.errors import PassingError
from texstore.pipeline.ingest import guard as module
from texstore.pipeline.ingest.guard import AHEAD, AHEAD_BYTES, finish_reading, read_ahead


def test_the_next_reads_run_while_one_waits():
    together = threading.Barrier(AHEAD + 1)

    def read(data):
        together.wait(60)
        return data

    files = [bytes([number]) for number in range(AHEAD + 1)]
    readings = read_ahead((1, functools.partial(read, data)) for data in files)
    assert [finish_reading(one, "a.jpg", 60) for one in readings] == files


@given(st.lists(st.sampled_from([0, 5 * 10**6, 40 * 10**6, 10**9]), max_size=12))
def test_what_is_held_is_bounded_but_for_one_large_file_alone(sizes):
    started = []

    def start(read):
        started.append(read)
        return read

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "start_step", start)
        for turn, read in enumerate(read_ahead(zip(sizes, range(len(sizes)), strict=True))):
            held = sizes[turn : len(started)]
            assert read == turn and len(held) <= AHEAD + 1
            assert len(held) == 1 or sum(held) <= AHEAD_BYTES
    assert started == list(range(len(sizes)))


def test_a_read_that_stalls_or_fails_spares_the_others():
    mounted = threading.Event()

    def fail():
        raise PassingError("b.jpg", "cannot read the file.")

    stalled, failed, sound = read_ahead([(1, mounted.wait), (1, fail), (1, lambda: b"c")])
    with pytest.raises(PassingError, match=r"a\.jpg: reading it took over"):
        finish_reading(stalled, "a.jpg", 0.05)
    with pytest.raises(PassingError, match=r"b\.jpg: cannot read"):
        finish_reading(failed, "b.jpg", 60)
    assert finish_reading(sound, "c.jpg", 60) == b"c"
    mounted.set()
