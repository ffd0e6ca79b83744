import io
import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from texstore.concepts.classifier import Sums
from texstore.concepts.gaussian import GaussianSettings
from texstore.concepts.model import Model
from texstore.errors import InputError

SUMS = Sums.of(np.random.default_rng(0).normal(size=(9, 4)), np.arange(9) % 2, 3)
MODEL = Model(
    classifier=GaussianSettings(("wsd",)).fit(["sky", "雪"], SUMS),
    threshold=0.25,
    recipe={"size": 800, "segmenter": "graph"},
    sets={"wsd": 1},
    trained_on=np.array([[2**63 + 1, 5]], np.uint64),
)


def rewrite(**changes):
    arrays, file = dict(np.load(io.BytesIO(MODEL.encode()), allow_pickle=False)), io.BytesIO()
    header = json.loads(arrays["header"].tobytes()) | changes.pop("header", {})
    np.savez(file, **arrays | changes | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return file.getvalue()


def test_a_model_comes_back_the_same_and_its_id_follows_its_content():
    read = Model.decode(MODEL.encode(), "m.npz")
    assert (read.id, read.concepts, read.threshold) == (MODEL.id, ("sky", "雪"), 0.25)
    assert replace(read).id == MODEL.id != replace(MODEL, threshold=0.5).id
    np.testing.assert_array_equal(read.classifier.deviation, MODEL.classifier.deviation)
    assert read.has_seen(np.array([[2**63, 5], [2**63 + 1, 5]], np.uint64)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (rewrite(header={"format": 3}), "format 3.*Upgrade"),
        (rewrite(header={"method": "os"}), "method 'os'"),
        (rewrite(header={"threshold": "high"}), "damaged"),
        (rewrite(labels=np.array([print], object)), "damaged.*allow_pickle"),
        (b"", "not a texstore model"),
        (MODEL.encode()[:-30], "not a texstore model"),
    ],
    ids=["newer", "method", "threshold", "pickle", "empty", "cut"],
)
def test_a_file_that_cannot_be_used_is_a_clear_error(data, message):
    with pytest.raises(InputError, match=f"m.npz: .*{message}"):
        Model.decode(data, "m.npz")


@given(st.lists(st.integers(0, len(MODEL.encode()) - 1), min_size=20, max_size=20))
def test_a_changed_byte_never_gives_another_model(places):
    for place in places:
        data = bytearray(MODEL.encode())
        data[place] ^= 0x21
        try:
            read = Model.decode(bytes(data), "m.npz")
        except InputError:
            continue
        assert read.id == MODEL.id
