"""Read JPEG XL. imagecodecs gives only samples, so their size and meaning are read from the header here."""

import contextlib
from dataclasses import dataclass

import imagecodecs
from PIL import Image

from texstore.photos.colour import convert_samples
from texstore.photos.formats import check_pixels, find_box, walk_boxes

_MAX_BOX_BYTES = 2**24
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_SRGB, _LINEAR = (1, 13), (1, 8)  # primaries and transfer, as ITU-T H.273 numbers them


@dataclass
class _Header:
    size: tuple[int, int]
    orientation: int = 1
    bits: int | None = None
    codes: tuple[int, int] = _SRGB


class _Bits:
    """The fields of ISO/IEC 18181-1, which are packed from the lowest bit up."""

    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data, "little")

    def take(self, count: int = 1) -> int:
        self._value, field = divmod(self._value, 1 << count)
        return field

    def choose(self, *forms: tuple[int, int]) -> int:
        """Two bits choose among four forms, each an offset and a number of bits to add to it."""
        offset, count = forms[self.take(2)]
        return offset + self.take(count)

    def take_enum(self) -> int:
        return self.choose((0, 0), (1, 0), (2, 4), (18, 6))


def restore_jpeg(data: bytes) -> bytes | None:
    """The JPEG that a file was packed from, if it was. That gives the very pixels that the JPEG gave."""
    if data.startswith(b"\0") and find_box(memoryview(data), b"jbrd"):
        with contextlib.suppress(RuntimeError, ValueError):  # edited metadata can make it impossible
            return bytes(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1))
    return None


def read_jpegxl(data: bytes, name: str, limits: tuple[float, float] | None) -> Image.Image:
    """Decode one frame to upright pixels. Call it inside `explain_damage`."""
    boxes: dict[bytes, bytes | memoryview] = {}
    for kind, content in walk_boxes(memoryview(data if data.startswith(b"\0") else b"")):
        if kind == b"brob" and content[:4] in (b"Exif", b"xml "):
            with contextlib.suppress(RuntimeError):
                unpacked = imagecodecs.brotli_decode(bytes(content[4:]), out=_MAX_BOX_BYTES)
                boxes[bytes(content[:4])] = bytes(unpacked)
        elif kind == b"jxlp":  # numbered pieces of the codestream
            boxes[b"jxlc"] = (bytes(boxes.get(b"jxlc", b"")) + content[4:260])[:256]
        else:
            boxes[kind] = content
    header = _read_header(_Bits(bytes(boxes.get(b"jxlc", data)[2:256])))
    check_pixels(header.size, name)
    samples = imagecodecs.jpegxl_decode(data, index=0, numthreads=1)
    if samples.ndim == 3 and samples.shape[1:] in (header.size, header.size[::-1]) and samples.shape[2] > 4:
        raise NotImplementedError(f"a JPEG XL of {len(samples)} bands, where --bands needs a TIFF")
    image = convert_samples(samples, bits=header.bits, limits=limits)
    image.info["original_orientation"], image.info["colour_codes"] = header.orientation, header.codes
    image.info["exif"], image.info["xmp"] = bytes(boxes.get(b"Exif", b"")), bytes(boxes.get(b"xml ", b""))
    return image


def _read_header(bits: _Bits) -> _Header:
    """Read as far as the colour encoding. A rare field on the way leaves the rest at its defaults."""
    header = _Header(_read_size(bits))
    if bits.take():  # all defaults
        return header
    if bits.take():
        header.orientation = 1 + bits.take(3)
        if bits.take():  # a size to show it at
            _read_size(bits)
        if bits.take(2):  # a preview or an animation
            return header
    if bits.take():  # floating point
        bits.choose((32, 0), (16, 0), (24, 0), (1, 6))
        bits.take(4)
    else:
        header.bits = bits.choose((8, 0), (10, 0), (12, 0), (1, 6))
    bits.take()
    for _ in range(bits.choose((0, 0), (1, 0), (2, 4), (1, 12))):
        if not bits.take():  # a further channel that is not plain 8-bit alpha
            return header
    is_lossy = bits.take()
    if bits.take():  # sRGB
        return header
    if bits.take():  # an ICC profile, in whose place libjxl gives a lossy picture linear values
        header.codes = _LINEAR if is_lossy else _SRGB
        return header
    is_grey = bits.take_enum() == 1
    if bits.take_enum() != 2:  # a named white point
        primaries = 1 if is_grey else bits.take_enum()
        if primaries != 2 and not bits.take():  # named primaries, and a named curve
            codes = (12 if primaries == 11 else primaries, bits.take_enum())
            # Writers mark any deep array as linear. Lossless ones are taken as stored, as from a TIFF.
            header.codes = codes if is_lossy or codes != _LINEAR else _SRGB
    return header


def _read_size(bits: _Bits) -> tuple[int, int]:
    is_small = bits.take()

    def take_side() -> int:
        return 8 * (1 + bits.take(5)) if is_small else bits.choose((1, 9), (1, 13), (1, 18), (1, 30))

    height = take_side()
    if ratio := bits.take(3):
        across, down = _RATIOS[ratio - 1]
        return height * across // down, height
    return take_side(), height
