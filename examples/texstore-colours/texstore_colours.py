"""Two feature sets for texstore: the colour histogram of each region, and that of the whole image."""

import numpy as np

import texstore

STEPS = 4  # of each of red, green and blue
BINS = STEPS**3


def make_table():
    """Stands for anything that is too slow to do for each photo, such as loading a model."""
    return np.arange(256) * STEPS // 256


def sort_pixels(table, picture):
    return table[picture.pixels] @ [STEPS**2, STEPS, 1]


def describe_regions(table, picture, regions):
    codes = regions.numbers.astype(int) * BINS + sort_pixels(table, picture)
    counts = np.bincount(codes.ravel(), minlength=(regions.count + 1) * BINS).reshape(-1, BINS)[1:]
    return counts / counts.sum(axis=1, keepdims=True)


def describe_images(table, pictures):
    return [np.bincount(sort_pixels(table, picture).ravel(), minlength=BINS) for picture in pictures]


COLOURS = texstore.FeatureSet(
    "colours",
    version=1,
    width=BINS,
    meaning="the share of the region's pixels in each colour bin",
    compute=describe_regions,
    setup=make_table,
    prepare=np.sqrt,
)

PALETTE = texstore.FeatureSet(
    "palette",
    version=1,
    width=BINS,
    level="image",
    meaning="the image's pixels in each colour bin",
    compute=describe_images,
    setup=make_table,
    batch=8,
    metric="cosine",
)
