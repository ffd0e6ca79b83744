import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from texstore.search.exact import Block, Marks


@given(st.integers(1, 3000), st.integers(1, 60), st.sampled_from([0, 0.01, 0.5, 1]), st.integers(0, 99))
def test_the_nearest_marked_points_are_among_those_found(count, k, share, seed):
    random = np.random.default_rng(seed)
    points, queries = random.normal(size=(count, 4)).astype(np.float32), random.normal(size=(3, 4))
    marked = random.random(count) < share
    found = Block.of(np.arange(count), points).keeping(marked).find(queries.astype(np.float32), k)
    for query, (regions, squares) in zip(queries, found, strict=True):
        every = np.square(points - query).sum(axis=1)
        assert marked[regions].all()
        np.testing.assert_allclose(squares, every[regions], atol=1e-4)
        np.testing.assert_allclose(np.sort(squares)[:k], np.sort(every[marked])[:k], atol=1e-4)


@given(st.lists(st.tuples(st.integers(0, 130), st.integers(0, 130)), max_size=8), st.integers(0, 70))
def test_marks_agree_with_an_array_of_booleans(runs, more):
    edges = np.cumsum(np.array(runs, np.int64).ravel())
    plain = np.r_[np.repeat([False, True] * len(runs), np.array(runs, int).ravel()), np.zeros(more)] > 0
    marks, ids = Marks.of_runs(edges[::2], edges[1::2] - edges[::2], len(plain)), np.arange(len(plain))
    assert marks[ids].tolist() == plain.tolist() and marks.count() == plain.sum()
    assert marks.list_ids(more, len(plain)).tolist() == ids[more:][plain[more:]].tolist()
    assert marks.count_below(np.r_[ids, len(plain)]).tolist() == np.cumsum(np.r_[0, plain]).tolist()
