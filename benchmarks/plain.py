"""The peers of an ingest: ``python -m benchmarks.plain decode|describe PROCESSES PHOTOS [OUT]``."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from PIL import Image


def decode(path: Path) -> Image.Image:
    with Image.open(path) as image:
        scale = 800 / max(image.size)
        size = (round(image.width * scale), round(image.height * scale))
        image.draft("RGB", size)
        return image.resize(size, Image.Resampling.BILINEAR)


def only_decode(path: Path) -> None:
    decode(path)


def describe(path: Path) -> None:
    """Regions, patch WSD and WLC, and their means by region, with PyWavelets, scikit-image and Zarr."""
    import numpy as np
    import zarr
    from skimage.segmentation import felzenszwalb

    from tests.descriptors import oracle

    image = decode(path)
    numbers = felzenszwalb(np.asarray(image.reduce(4)), scale=200, min_size=200).repeat(4, 0).repeat(4, 1)
    planes = np.moveaxis(np.asarray(image.convert("YCbCr")), 2, 0)
    wsd = [oracle.wsd(plane, dtype=np.float32) for plane in planes]
    patches = np.concatenate([*wsd, oracle.wlc(planes[0], dtype=np.float32)], axis=2, dtype=np.float32)
    tiles = oracle.cut(numbers[: image.height, : image.width], 32)
    holders = np.where(tiles.min(axis=(2, 3)) == tiles.max(axis=(2, 3)), tiles[..., 0, 0], -1)
    regions = np.array([patches[holders == number].mean(axis=0) for number in np.unique(holders)])
    zarr.save_group(Path(sys.argv[4]) / path.stem, numbers=numbers, patches=patches, regions=regions)


if __name__ == "__main__":
    with ProcessPoolExecutor(int(sys.argv[2]), get_context("fork")) as pool:
        work = {"decode": only_decode, "describe": describe}[sys.argv[1]]
        list(pool.map(work, sorted(Path(sys.argv[3]).rglob("*.jpg"))))
