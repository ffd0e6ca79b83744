"""An image's digest must not depend on the installed Pillow, nor on who resizes."""

import io

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image
from PIL.Image import Resampling

from texstore.descriptors import resample
from texstore.photos import shrink
from texstore.photos.decode import decode

sides = st.integers(1, 150)
shares = st.floats(0.01, 1)


def make_noise(*shape):
    return (
        (np.arange(np.prod(shape), dtype=np.uint64) ** 2 * 2654435761 >> 13).astype(np.uint8).reshape(shape)
    )


DIGESTS = {
    (150, 200, 80): 0xAC6F5A70F5FB3AEF,  # filtered only
    (151, 201, 45): 0x292F22A3A54F92E2,  # blocks of 2
    (301, 403, 64): 0x6B281D3FB3BDEB2A,  # blocks of 3
    (365, 487, 40): 0x759313BA7543520F,  # blocks of 6, which Pillow 13.1 rounds otherwise
    (200, 90, 120): 0x1A5655F30E7DF4FF,  # tall, which Pillow 11.3 takes by its width first
}


@pytest.mark.parametrize(("height", "width", "size"), DIGESTS)
@pytest.mark.parametrize("resize", [shrink.resize, resample.resize])
def test_digests_are_those_that_pillow_13_0_gave(height, width, size, resize):
    file = io.BytesIO()
    Image.fromarray(make_noise(height, width, 3)).save(file, "BMP")
    assert (
        decode(file.getvalue(), "a.bmp", size=size, resize=resize).digest[0] == DIGESTS[height, width, size]
    )


@given(sides, sides, st.sampled_from([1, 3, 4]), st.integers(1, 40))
def test_blocks_get_their_means(height, width, channels, factor):
    pixels = make_noise(height, width, channels)
    expected = shrink.as_pixels(shrink.as_image(pixels).reduce(factor))
    means = shrink.average_blocks(pixels, factor)
    assert means.shape == expected.shape
    assert np.abs(means - expected.astype(int)).max() <= (factor > 2)


@pytest.mark.parametrize("method", [Resampling.BILINEAR, Resampling.HAMMING])
@given(sides, sides, st.sampled_from([1, 3, 4]), shares, shares, st.sampled_from([0, 1 / 3, 7 / 8]))
@example(9, 40, 3, 1, 1, 0)
def test_the_kernels_give_pillows_pixels(method, height, width, channels, down, across, cut):
    pixels, extent = make_noise(height, width, channels), (width - cut, height - cut)
    size = max(1, round(width * across)), max(1, round(height * down))
    assert_array_equal(
        resample.resize(pixels, size, extent, method), shrink.resize(pixels, size, extent, method)
    )
