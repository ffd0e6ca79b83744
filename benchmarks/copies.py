"""Does a copy find its original, and are copies grouped? The settings were chosen on other photos.

The photos are ingested, and the copies go as JPEG files of quality 70 through `Store.search` and
`Store.copies`. Every pair that was not planted counts as false, even if the data set holds a photo twice.
"""

import io
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import texstore
from benchmarks.report import Row, main

Edit = Callable[[Image.Image, np.random.Generator], Image.Image]
PLAIN, TURNED = "half size, JPEG quality 70, 10% brighter", "the same, mirrored or turned"


def shrink(image: Image.Image, random: np.random.Generator) -> Image.Image:
    half = image.resize((image.width // 2, image.height // 2), Image.Resampling.BICUBIC)
    return ImageEnhance.Brightness(half).enhance(1.1)


def turn(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return shrink(image, random).transpose(Image.Transpose(random.integers(7)))


def crop(image: Image.Image, share: float, place: np.ndarray) -> Image.Image:
    size = np.array(image.size)
    corner = size * (1 - share) * place
    return image.crop(tuple(np.r_[corner, corner + size * share].round()))


EDITS: dict[str, Edit] = {
    PLAIN: shrink,
    TURNED: turn,
    "the central 80% of each side": lambda image, random: crop(image, 0.8, np.full(2, 0.5)),
    "80% of each side, anywhere": lambda image, random: crop(image, 0.8, random.random(2)),
    "80% of the area, anywhere": lambda image, random: crop(image, 0.8**0.5, random.random(2)),
}


def compress(image: Image.Image) -> bytes:
    saved = io.BytesIO()
    image.save(saved, "jpeg", quality=70)
    return saved.getvalue()


def read_photo(file: Path | io.BytesIO) -> Image.Image:
    with Image.open(file) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def hash_photo(file: Path | io.BytesIO) -> np.ndarray:
    return imagehash.phash(read_photo(file)).hash.ravel()


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    paths = sorted((data / "everyday").rglob("*.jpg"))[:: 10 if quick else 1]
    texstore.ingest(paths, scratch / "store")
    store = texstore.open(scratch / "store")
    originals = [store.image_of(path) for path in paths]
    hashes = np.array([hash_photo(path) for path in paths])
    random = np.random.default_rng(0)
    (planted := scratch / "planted").mkdir()
    for kind, (name, edit) in enumerate(EDITS.items()):
        outcomes = []
        for number in range(0, len(paths), 1 if name == PLAIN else 7):
            copy = compress(edit(read_photo(paths[number]), random))
            first, second = store.search(copy, by="photo", k=2)
            is_first = first.image == originals[number] and first.distance < second.distance  # no tie
            bits = (hashes != hash_photo(io.BytesIO(copy))).sum(axis=1)
            outcomes.append(
                [is_first, (bits <= bits[number]).sum() == 1, is_first and first.copy, second.copy]
            )
            if name in (PLAIN, TURNED):
                (planted / f"{originals[number]}-{kind}.jpg").write_bytes(copy)
        ours, peer, marked, wrong = np.mean(outcomes, axis=0)
        yield Row(
            f"Original first among {len(paths):,} photos, for {len(outcomes):,} copies: {name}",
            f"{ours:.1%} (pHash: {peer:.1%}); marked as a copy: {marked:.1%}, the next hit too: {wrong:.1%}",
            *(("99%", ours >= 0.99) if name == PLAIN else ()),
        )

    count = texstore.ingest(planted, scratch / "store").added
    started = time.process_time()
    groups = store.refresh().copies().groups
    seconds = time.process_time() - started
    found, pairs = 0, []
    for group in groups:
        sources = [int(one.path.partition("-")[0]) if one.root == "planted" else one.image for one in group]
        present = {one.image for one in group if one.root != "planted"}
        found += sum(
            one.root == "planted" and source in present for one, source in zip(group, sources, strict=True)
        )
        pairs += [one != other for one, other in itertools.combinations(sources, 2)]
    share, false = found / count, np.mean(pairs)
    yield Row(
        f"`copies`: of {count:,} planted copies, found",
        f"{share:.1%} in {seconds:.1f} s of CPU",
        "98%",
        share >= 0.98,
    )
    yield Row(f"`copies`: of {len(pairs):,} reported pairs, false", f"{false:.2%}", "under 1%", false < 0.01)


if __name__ == "__main__":
    main(measure)
