import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from texstore.search.exact import Block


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
