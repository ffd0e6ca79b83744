"""Are edited photos recognised, and other pictures told apart? The settings were chosen on other photos."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from benchmarks.report import Row, main
from texstore.photos.decode import decode
from texstore.pipeline.ingest.extract import take_reductions
from texstore.store.likeness import Look, find_candidates, find_turn

# Each edit, with the quarter turns that it makes. The result is saved as a JPEG of quality 90.
EDITS: dict[str, tuple[Callable[[Image.Image], Image.Image], int]] = {
    "re-saved": (lambda image: image, 0),
    "brightened by 15%": (lambda image: ImageEnhance.Brightness(image).enhance(1.15), 0),
    "brightened by 40%": (lambda image: ImageEnhance.Brightness(image).enhance(1.4), 0),
    "halved": (lambda image: image.resize((image.width // 2, image.height // 2)), 0),
    "turned": (lambda image: image.transpose(Image.Transpose.ROTATE_90), 1),
}


def look_at(data: bytes) -> Look:
    decoded = decode(data, "photo.jpg")
    return Look(decoded.width, decoded.height, *take_reductions(decoded.pixels))


def edit_photo(path: Path, edit: Callable[[Image.Image], Image.Image]) -> bytes:
    with Image.open(path) as image:
        edit(image.convert("RGB")).save(data := io.BytesIO(), "jpeg", quality=90)
    return data.getvalue()


def is_found(original: Look, edited: Look, turns: int) -> bool:
    """Whether a search among all photos finds it, which is the stricter of the two ways."""
    thumbnails = (np.frombuffer(look.thumbnail, np.uint8)[None] for look in (original, edited))
    return bool(list(find_candidates(*thumbnails))) and find_turn(original, edited, elsewhere=True) == turns


def measure(data: Path, scratch: Path, quick: bool) -> Iterator[Row]:
    for folder in ("scenes/val", "everyday/labelled"):
        paths = sorted((data / folder / "images").glob("*.jpg"))[:: 5 if quick else 1]
        looks = [look_at(path.read_bytes()) for path in paths]
        pairs = [find_turn(old, new) is not None for at, new in enumerate(looks) for old in looks[:at]]
        yield Row(f"Pairs of {folder} that count as one photo", f"{sum(pairs)} of {len(pairs):,}")
        for name, (edit, turns) in EDITS.items():
            edited = (look_at(edit_photo(path, edit)) for path in paths)
            found = sum(is_found(*pair, turns) for pair in zip(looks, edited, strict=True))
            yield Row(f"Recognised when {name}: {folder}", f"{found} of {len(paths)}")


if __name__ == "__main__":
    main(measure)
