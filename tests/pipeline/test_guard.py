import threading
import weakref

import pytest

from tests.cluster.processes import wait_for
from texstore.errors import InputError
from texstore.pipeline.ingest.guard import run_in_time

HUNG = InputError("a.jpg", "it hung.")


def test_steps_share_threads_but_never_one_that_hangs():
    freed, stuck = threading.Event(), []

    def hang():
        stuck.append(threading.current_thread())
        freed.wait()

    with pytest.raises(InputError, match="it hung"):
        run_in_time(hang, 0.05, HUNG)
    wait_for(lambda: stuck)
    used = {run_in_time(threading.current_thread, 60, HUNG) for _ in range(200)}
    freed.set()
    assert len(used) < 100 and stuck[0] not in used
    assert all(thread.daemon for thread in used)


def test_an_idle_thread_keeps_no_photo_in_memory():
    class Pixels:
        pass

    result = weakref.ref(run_in_time(Pixels, 60, HUNG))
    assert wait_for(lambda: result() is None)
