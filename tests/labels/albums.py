"""Photos of tiles, which keep their regions however they are edited, and ways to label those."""

import itertools

import numpy as np
from PIL import Image

import texstore

PLACES = range(3)
_COLOURS = np.array(list(itertools.product((30, 115, 200), (20, 80, 140, 200), (30, 115, 200))))


def make_photo(seed, *, turns=0, gain=1.0, scale=1):
    """Seven by four tiles, as many as a photo can have regions. `turns` are quarters, anticlockwise."""
    tiles = np.random.default_rng(seed).permutation(_COLOURS)[:28].reshape(4, 7, 3) * gain
    pixels = tiles.astype(np.uint8).repeat(28 * scale, 0).repeat(28 * scale, 1)
    return Image.fromarray(np.rot90(pixels, turns))


def make_mask(classes):
    """Three stripes, with a place in each."""
    return Image.fromarray(np.tile(np.repeat(np.array(classes, np.uint8), [56, 84, 56]), (112, 1)))


def find_regions(opened, photo, turns=0):
    """The regions at three places along the second row of tiles."""
    regions = np.rot90(opened.region_map(opened.image_of(photo)), -turns)
    height, width = regions.shape
    return [int(regions[height * 3 // 8, width * (4 * place + 3) // 14]) for place in PLACES]


def read_labels(store, photo, turns=0):
    opened = texstore.open(store)
    return opened.features(regions=find_regions(opened, photo, turns), fields=["label"])["label"].tolist()


def give_label(store, photo, place, concept, turns=0):
    opened = texstore.open(store)
    return opened.label(find_regions(opened, photo, turns)[place], concept)
