import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from texstore.regions.maps import decode_map, encode_map, encode_shapes, measure_regions

maps = arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(0, 3))


@given(maps)
def test_maps_and_shapes_come_back_as_they_were(numbers):
    np.testing.assert_array_equal(decode_map(encode_map(numbers)), numbers)
    for number, shape in enumerate(encode_shapes(numbers, [1, 2, 3]), 1):
        np.testing.assert_array_equal(decode_map(shape), numbers == number)


@given(maps, st.integers(1, 4))
def test_boxes_and_areas_are_those_of_the_enlarged_map(numbers, scale):
    numbers = np.unique(numbers, return_inverse=True)[1].reshape(numbers.shape) + 1
    large = numbers.repeat(scale, 0).repeat(scale, 1)
    boxes, areas = measure_regions(numbers, numbers.max(), *large.shape[::-1])
    for number, (box, area) in enumerate(zip(boxes, areas, strict=True), 1):
        y, x = np.nonzero(large == number)
        assert box.tolist() == [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1]
        assert np.isclose(area, len(x) / large.size)
