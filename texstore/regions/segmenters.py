"""The ways to find regions in a photo that has no mask."""

import numpy as np

from texstore.descriptors.picture import Picture, RegionMap

SEGMENTERS = ("graph", "whole")


def find_regions(picture: Picture, segmenter: str) -> RegionMap:
    if segmenter == "whole":
        return RegionMap(np.ones(picture.pixels.shape[:2], np.uint16), 1)
    from texstore.regions.segment import segment  # loads Numba, which readers of a store do without

    return segment(picture)
