"""How work is cut into batches and handed out, whatever the order in which workers finish or die."""

from hypothesis import given
from hypothesis import strategies as st

from texstore.pipeline.cluster.client import Backlog
from texstore.pipeline.ingest.jobs import cut_batches


@given(st.integers(1, 5000), st.integers(1, 2000), st.integers(0, 10**8))
def test_batches_hold_each_item_once_and_shrink_towards_the_end(count, threads, others):
    batches = list(cut_batches(range(count), threads, count + others))
    assert [item for batch in batches for item in batch] == list(range(count))
    sizes = [len(batch) for batch in batches]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] <= min(256, -(-count // threads))


def test_a_large_cluster_gets_no_tiny_batches():
    sizes = [len(batch) for batch in cut_batches(range(500_000), 1000, 500_000)]
    assert min(sizes[:-1]) > 50


@given(st.integers(1, 60), st.integers(1, 6), st.sets(st.integers(0, 59), max_size=4), st.randoms())
def test_results_come_in_order_and_only_a_deadly_item_fails(count, limit, deadly, random):
    backlog = Backlog(cut_batches(range(count), 2, count), lambda batch: [None] * len(batch))
    running, results = [], []
    while True:
        while slot := backlog.take(len(running), limit):
            running.append(slot)
        assert len(running) <= limit
        if slot := backlog.pop_done():
            results += slot.result
        elif not running:
            break
        elif deadly.isdisjoint((slot := running.pop(random.randrange(len(running)))).batch):
            backlog.finish(slot, slot.batch)
        else:
            # A worker that dies may take a harmless batch with it.
            for lost in [slot, *([running.pop()] if running and random.random() < 0.5 else [])]:
                backlog.requeue(lost)
    assert results == [None if item in deadly else item for item in range(count)]
