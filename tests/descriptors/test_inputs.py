"""What WSD and WLC promise alike."""

import doctest
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from tests.descriptors.planes import PLANES
from texstore.descriptors.bands import QUANTISERS
from texstore.descriptors.wlc import wlc
from texstore.descriptors.wsd import wsd
from texstore.errors import UsageError

both = pytest.mark.parametrize("describe", [wsd, wlc])


def test_reference_values(shared_data):
    reference = json.loads((shared_data.parent / "reference-values.json").read_text())
    with Image.open(shared_data / "brodatz" / "D9.gif") as plate:
        plane = np.asarray(plate.convert("L"))[:64, :96]
    assert_allclose(wsd(plane)[1, 2], reference["wsd"], rtol=1e-6)
    for quantiser in QUANTISERS:
        assert_allclose(wlc(plane, 32, quantiser)[1, 2], reference[f"wlc_{quantiser}"], rtol=2e-6, atol=1e-6)


@both
def test_type_and_layout_make_no_difference(describe):
    plane = PLANES["photo"]
    forms = [plane.astype(dtype) for dtype in ("f2", "f4", "f8", ">f8", "i2", ">u2", "i8")]
    forms += [np.asfortranarray(plane), np.repeat(plane, 2, axis=1)[:, ::2], plane.tolist()]
    for form in [*forms, Image.fromarray(plane)]:
        assert_array_equal(describe(form), describe(plane))


def test_the_float_kernels_equal_the_whole_number_ones():
    plane = PLANES["odd random"]
    assert_array_equal(wsd(plane + 0.25)[..., :-1], wsd(plane)[..., :-1])
    for quantiser in QUANTISERS:
        assert_array_equal(wlc(plane + 0.25, 32, quantiser), wlc(plane, 32, quantiser))


@pytest.mark.parametrize("wavelet", ["haar", "db2"])
@pytest.mark.parametrize("shape", [(31, 100), (64, 3), (1, 1), (0, 40), (40, 0)])
def test_a_plane_smaller_than_a_patch_has_an_empty_grid(shape, wavelet):
    grid = (shape[0] // 32, shape[1] // 32)
    assert wsd(np.ones(shape), wavelet=wavelet).shape == (*grid, 11)
    assert wlc(np.ones(shape), wavelet=wavelet).shape == (*grid, 96)


@both
@pytest.mark.parametrize(
    ("plane", "message"),
    [
        (np.zeros((32, 32, 3)), r"\(32, 32, 3\)"),
        (np.zeros((32, 32), complex), "complex"),
        ([[1, np.nan]], "NaN"),
        ([[1.5, -np.nan]], "NaN"),
        ([[1.5, -300.5]], "-300.5"),
        ([[-np.inf, np.inf]], "infinite"),
        ([[1, 2], [3]], "2-D"),
        (np.full((32, 32), 65535, np.uint16), "65535"),
        (np.broadcast_to(np.uint8(0), (20000, 20000)), "400,000,000"),
    ],
)
def test_a_bad_plane_is_refused(describe, plane, message):
    with pytest.raises(UsageError, match=message):
        describe(plane)


@both
def test_the_docstring_example(describe):
    [example] = doctest.DocTestFinder().find(describe)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
