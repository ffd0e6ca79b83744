"""What the tests of masks and annotations share."""

import io
import json
import pickle

import numpy as np
from PIL import Image

from texstore.annotations.draw import draw_annotation
from texstore.annotations.source import open_annotations
from texstore.photos.decode import Decoded, fit_size


def put(path, content=b"photo"):
    """Write bytes, text, JSON values, or an array or image as PNG."""
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(file := io.BytesIO(), "PNG")
        content = file.getvalue()
    elif not isinstance(content, bytes):
        content = (content if isinstance(content, str) else json.dumps(content)).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def blank(width=40, height=30, *, size=800, orientation=1):
    return Decoded(np.zeros((*fit_size(width, height, size)[::-1], 3), np.uint8), width, height, orientation)


def draw(root, path="a.jpg", decoded=None, **options):
    """Draw a photo's annotation as a worker would, and check what holds for every drawing."""
    decoded = decoded or blank()
    annotation = pickle.loads(pickle.dumps(open_annotations(**options).find(str(root), path)))
    drawing = draw_annotation(annotation, decoded)
    numbers, count = drawing.regions.numbers, drawing.regions.count
    assert 0 < annotation.stamp < 2**63
    assert (
        numbers.shape == decoded.pixels.shape[:2]
        and numbers.dtype == np.uint16
        and numbers.flags.c_contiguous
    )
    assert set(np.unique(numbers)) - {0} == set(range(1, count + 1))
    assert len(drawing.concepts) == len(drawing.classes) == count
    return drawing


def areas(drawing):
    return list(zip(drawing.classes, np.bincount(drawing.regions.numbers.ravel())[1:].tolist(), strict=True))
