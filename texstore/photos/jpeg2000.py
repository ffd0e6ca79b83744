"""Read JPEG 2000, as a JP2 file or as a bare codestream."""

from __future__ import annotations

from PIL import Image

from texstore.photos.boxes import find_box, walk_boxes
from texstore.photos.formats import open_picture
from texstore.photos.samples import convert_samples

_XMP_BOX = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_EXIF_BOX = b"JpgTiffExif->JP2"


def read_jpeg2000(data: bytes, name: str) -> Image.Image:
    """Pillow knows more of the colour spaces, but cuts deep samples short. Call inside `explain_damage`."""
    boxes = memoryview(b"" if data.startswith(b"\xff") else data)
    stream = find_box(boxes, b"jp2c") if boxes else memoryview(data)
    if len(stream) < 43:
        raise EOFError("its header is not whole")
    bands, (is_signed, depth) = int.from_bytes(stream[40:42]), divmod(stream[42], 128)
    if bands > 4:
        raise NotImplementedError(f"a JPEG 2000 of {bands} bands, among which it cannot yet choose")
    image: Image.Image = open_picture(data, name)
    if (is_signed or depth + 1 > 8) and image.mode not in ("CMYK", "P", "PA"):
        import imagecodecs

        image = convert_samples(imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1), bits=depth + 1)
    colour = find_box(find_box(boxes, b"jp2h"), b"colr")
    if colour[:1] in (b"\2", b"\3"):
        image.info["icc_profile"] = bytes(colour[3:])
    for kind, content in walk_boxes(boxes):
        if kind == b"uuid" and content[:16] in (_XMP_BOX, _EXIF_BOX):
            image.info["xmp" if content[:16] == _XMP_BOX else "exif"] = bytes(content[16:])
    return image
