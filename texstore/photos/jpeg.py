"""Decode a JPEG at reduced size, and tell a damaged one from one that is merely untidy.

libjpeg paints what is missing grey and only warns, and Pillow drops the warning. simplejpeg wraps the same
library, gives the same pixels as fast, and stops at the first warning. So a sound file is decoded once, and
only one that draws a complaint is looked at again.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from texstore.photos.colour import convert_samples
from texstore.photos.formats import MAX_BASELINE_JPEG_PIXELS, MAX_PIXELS, check_pixels
from texstore.photos.shrink import as_pixels

_BASELINE, _EXTENDED, _PROGRESSIVE, _LOSSLESS, _JPEG_LS = 0xC0, 0xC1, 0xC2, 0xC3, 0xF7
_ARITHMETIC, _ARITHMETIC_PROGRESSIVE = 0xC9, 0xCA
_HUFFMAN, _END, _SCAN, _JFIF, _APP1, _APP2, _ADOBE = 0xC4, 0xD9, 0xDA, 0xE0, 0xE1, 0xE2, 0xEE
_FRAMES = {*range(0xC0, 0xD0), _JPEG_LS} - {_HUFFMAN, 0xC8, 0xCC}
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # not the restart markers, which lie within a scan
_END_MARKER = b"\xff\xd9"
_ZEROS = bytes(64)
_RUNS_OF_BLOCKS = range(0x10, 0xF0, 0x10)  # the symbols that skip several blocks in a progressive scan
_DAMAGE = re.compile(r"premature end of data|bad \w+ code|instead of RST")
# By the number of components: Pillow's mode and layout, and simplejpeg's colour space.
_MODES = {1: ("L", "L", "GRAY"), 3: ("RGB", "RGB", "RGB"), 4: ("CMYK", "CMYK;I", "CMYK")}


@dataclass(frozen=True)
class Header:
    """What precedes the first scan's data."""

    segments: list[tuple[int, bytes]]  # markers and their contents; the last is the scan's
    end: int
    process: int  # the frame's marker
    bits: int
    size: tuple[int, int]
    components: bytes  # their ids

    @property
    def is_progressive(self) -> bool:
        return self.process in (_PROGRESSIVE, _ARITHMETIC_PROGRESSIVE)

    def find(self, marker: int, prefix: bytes = b"") -> list[bytes]:
        """What follows `prefix` in each segment of a kind that starts with it."""
        return [
            body[len(prefix) :] for kind, body in self.segments if kind == marker and body.startswith(prefix)
        ]


def read_header(data: bytes) -> Header:
    segments = []
    for marker, body, end in _walk_segments(data, 2):
        segments.append((marker, body))
        if marker == _SCAN:
            for process, frame in segments:
                if process in _FRAMES:
                    size = int.from_bytes(frame[3:5]), int.from_bytes(frame[1:3])
                    if not size[1] and size[0]:
                        raise NotImplementedError("a JPEG that states its height after its pixels")
                    return Header(segments, end, process, frame[0], size, frame[6::3])
    raise EOFError("its header is not whole")


def read_jpeg(
    data: bytes, header: Header, name: str, target: tuple[int, int], limits: tuple[float, float] | None
) -> tuple[np.ndarray, dict[Any, Any], int]:
    """Decode at 1/8, 1/4, 1/2 or full size, the smallest that covers `target`.

    Gives the pixels, what Pillow would keep as their `info`, and the divisor.
    """
    is_sequential = header.process in (_BASELINE, _EXTENDED, _ARITHMETIC)
    is_usual = (is_sequential or header.is_progressive) and header.bits == 8
    is_reduced = is_usual and is_sequential and target != header.size
    check_pixels(header.size, name, MAX_BASELINE_JPEG_PIXELS if is_reduced else MAX_PIXELS)
    if len(header.components) not in _MODES:
        raise NotImplementedError(f"a JPEG of {len(header.components)} channels")
    info: dict[Any, bytes] = {
        "exif": b"".join(header.find(_APP1, b"Exif\0\0")),
        "xmp": b"".join(header.find(_APP1, b"http://ns.adobe.com/xap/1.0/\0")),
        "icc_profile": b"".join(piece[2:] for piece in sorted(header.find(_APP2, b"ICC_PROFILE\0"))),
    }
    if is_usual:
        room = min(header.size[0] // target[0], header.size[1] // target[1])
        divisor = next(divisor for divisor in (8, 4, 2, 1) if divisor <= room)
        return _decode_checked(data, header, divisor), info, divisor
    image = _decode_deep(data, header, limits)
    return as_pixels(image), image.info | info, 1


def _walk_segments(data: bytes, position: int) -> Iterator[tuple[int, bytes, int]]:
    """Yield each segment's marker, content and end. Scan data and stray bytes are passed over."""
    while match := _MARKER.search(data, position):
        start = match.end()
        marker = data[start - 1]
        position = start if marker == _END else start + int.from_bytes(data[start : start + 2])
        if position > len(data):
            return
        yield marker, data[start + 2 : position], position


def _decode_checked(data: bytes, header: Header, divisor: int) -> np.ndarray:
    if header.is_progressive:
        _check_scans(data, header)
    pixels, _ = _decode_strictly(data, header, divisor)
    zeros = data.find(_ZEROS, header.end)
    has_zeros = zeros >= 0 and data.rfind(_END_MARKER, header.end, zeros) < 0  # a trailer may hold anything
    if pixels is None or (has_zeros and not _can_code_zeros(header)):
        return _decode_doubtful(data, header, divisor)
    return pixels


def _decode_doubtful(data: bytes, header: Header, divisor: int) -> np.ndarray:
    """Tidy the harmless flaws away, since only the first is reported, and judge what remains."""
    end = data.find(_END_MARKER, header.end)
    head, coded = _write_tidy_header(header), data[header.end : end if end >= 0 else None]
    pixels, complaint = _decode_strictly(head + coded + _END_MARKER, header, divisor)
    if _ZEROS in coded and ("Corrupt" in complaint or not _can_code_zeros(header)):
        coded = coded.rstrip(b"\0") + b"\0"  # either padding, or a download that stopped
        if _ZEROS in coded:
            raise ValueError("part of it is zeros")
        pixels, complaint = _decode_strictly(head + coded + _END_MARKER, header, divisor)
    if _DAMAGE.search(complaint) and not header.is_progressive:
        coded += bytes(4)  # some cameras drop the last bits of the last block
        pixels, complaint = _decode_strictly(head + coded + _END_MARKER, header, divisor)
    if pixels is not None:
        return pixels
    if not _DAMAGE.search(complaint):
        if "memory" in complaint:
            raise MemoryError(complaint)
        # Spare bytes or an odd subsampling hide any later warning, but not the grey of a missing end.
        mode, layout, _ = _MODES[len(header.components)]
        size = _divide(header.size, divisor)
        image = Image.frombytes(mode, size, head + coded + _END_MARKER, "jpeg", layout, "", divisor, 0)
        if image.getpixel((size[0] - 1, size[1] - 1)) not in (128, (128,) * 3, (127,) * 4):
            return as_pixels(image)
    raise EOFError("some of its pixels are missing")


def _decode_strictly(data: bytes, header: Header, divisor: int) -> tuple[np.ndarray | None, str]:
    """Give the pixels, or else libjpeg's first complaint."""
    *_, space = _MODES[len(header.components)]
    width, height = _divide(header.size, divisor) if divisor > 1 else (0, 0)
    try:
        pixels = simplejpeg.decode_jpeg(data, space, min_width=width, min_height=height, strict=True)
    except ValueError as error:
        return None, str(error)
    return ~pixels if space == "CMYK" else pixels, ""  # Adobe stores inks inverted


def _divide(size: tuple[int, int], divisor: int) -> tuple[int, int]:
    return -(-size[0] // divisor), -(-size[1] // divisor)


def _write_tidy_header(header: Header) -> bytes:
    """The segments that decoding needs, without the slips that cameras are known to make in them."""
    pieces = [b"\xff\xd8"]
    for marker, body in header.segments:
        if marker == _JFIF and body.startswith(b"JFIF\0"):
            body = b"JFIF\0\1" + body[6:]
        elif marker == _SCAN and not header.is_progressive:
            body = body[:-3] + bytes([0, 63, 0])
        elif marker == _END or (marker >= _JFIF and marker != _ADOBE):
            continue
        pieces.append(bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body)
    return b"".join(pieces)


def _can_code_zeros(header: Header) -> bool:
    """Whether a run of zeros can stand for a flat area: it does if the all-zero code ends a block."""
    scan = header.segments[-1][1]
    if header.process not in (_BASELINE, _EXTENDED) or scan[0] < len(header.components):
        return True  # later scans have codes of their own
    return _find_zero_symbol(header.segments) == 0


def _find_zero_symbol(segments: list[tuple[int, bytes]]) -> int | None:
    """What the all-zero code means among the AC codes of the scan that ends `segments`."""
    symbols = {}
    for marker, tables in segments:
        while marker == _HUFFMAN and len(tables) > 17:
            symbols[tables[0]] = tables[17]
            tables = tables[17 + sum(tables[1:17]) :]
    return symbols.get(0x10 | segments[-1][1][2] & 15)


def _check_scans(data: bytes, header: Header) -> None:
    """Find what draws no warning in a progressive JPEG: a cut between two scans, or a hole in a late one."""
    segments, start = list(header.segments), header.end
    for marker, body, end in _walk_segments(data, header.end):
        last_marker, scan = segments[-1]
        coded = data[start : end - len(body) - 4] if last_marker == _SCAN and scan[-3] else b""
        # Among AC coefficients, only a regular pattern's runs of finished blocks can be coded as zeros.
        if _ZEROS * 4 in coded.rstrip(b"\0") and _find_zero_symbol(segments) not in _RUNS_OF_BLOCKS:
            raise ValueError("part of it is zeros")
        if marker == _END:
            break
        segments.append((marker, body))
        start = end
    scans = [body for marker, body in segments if marker == _SCAN]
    finished = {
        (component, coefficient)
        for scan in scans
        if not scan[-1] & 15
        for component in scan[1:-3:2]
        for coefficient in range(scan[-3], scan[-2] + 1)
    }
    if len(finished) < 64 * len(set(header.components)):
        raise EOFError("some of its scans are missing")


def _decode_deep(data: bytes, header: Header, limits: tuple[float, float] | None) -> Image.Image:
    """Decode the 12-bit and lossless kinds, which instruments write."""
    import imagecodecs

    if header.process not in (_EXTENDED, _PROGRESSIVE, _LOSSLESS, _JPEG_LS) or len(header.components) == 4:
        raise NotImplementedError(f"a {header.bits}-bit JPEG of the process SOF{header.process - _BASELINE}")
    if data.find(_END_MARKER, header.end) < 0:
        raise EOFError("its end is missing")
    decode = imagecodecs.jpegls_decode if header.process == _JPEG_LS else imagecodecs.jpeg8_decode
    return convert_samples(decode(data), bits=header.bits, limits=limits)
