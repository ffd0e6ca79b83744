"""Tell a picture's format from its content, open it within texstore's own limits, and walk its container.

`PIL.Image.open` refuses a 200-megapixel phone photo unless its limit is lifted for the whole process. Calling
each format's class leaves that limit in place for everyone else, and exposes no other parser to the files.
"""

import contextlib
import errno
import io
import pkgutil
import re
import threading
import zlib
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image, ImageFile
from PIL.PngImagePlugin import PngImageFile

from texstore.errors import InputError, PassingError, TexstoreError
from texstore.photos.colour import convert_samples
from texstore.photos.exif import TIFF_STARTS

DECODER = 1  # raised when some files decode differently, so that stored photos are read again
MAX_PIXELS = 260_000_000  # decoded whole, at up to four bytes each
MAX_BASELINE_JPEG_PIXELS = 600_000_000  # decoded at an eighth of each side
_STRIP_PIXELS = 2_000_000

# What undoes each EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_STARTS: dict[str, bytes | tuple[bytes, ...]] = {
    "JPEG": b"\xff\xd8\xff",  # an MPO's first picture is an ordinary JPEG
    "PNG": b"\x89PNG",
    "TIFF": TIFF_STARTS,
    "GIF": b"GIF8",
    "BMP": b"BM",
    "JPEG XL": (b"\xff\x0a", b"\0\0\0\x0cJXL "),
    "JPEG 2000": (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "),
}
_PLUGINS = {"GIF": "Gif", "BMP": "Bmp", "TIFF": "Tiff", "WEBP": "WebP", "JPEG 2000": "Jpeg2K"}
_XMP_BOX, _EXIF_BOX = bytes.fromhex("be7acfcb97a942e89c71999491e3afac"), b"JpgTiffExif->JP2"
# MP4 and QuickTime, AVI, Matroska and WebM, MPEG program and transport streams, Flash, Windows Media.
_VIDEO = re.compile(
    rb".{4}(ftyp|moov|mdat|wide)|RIFF.{4}AVI |\x1aE\xdf\xa3|\0\0\x01[\xba\xb3]|G(.{187}G){3}"
    rb"|.{4}G(.{191}G){3}|FLV\x01|0&\xb2u",
    re.DOTALL,
)
# How the decoders word failures that are no fault of the file's bytes.
_NO_MEMORY = re.compile(r"(out of|insufficient|not enough) memory|memory allocation|bad_alloc", re.IGNORECASE)
_MAYBE_NO_MEMORY = re.compile(
    r"JXL_DEC_ERROR|broken data stream|create decoder|planes failed|C\+\+ exception"
)
_NOT_SUPPORTED = re.compile(r"unsupported (BMP|feature|codec)|no decoding plugin|no codec", re.IGNORECASE)

_settings_lock = threading.RLock()

_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP", b"eXIf")
_MAX_METADATA_BYTES = 2**25  # of one chunk, once inflated
# The keywords of a PNG's texts that matter. ImageMagick writes the "raw profiles", in hexadecimal.
_KEYWORDS = {
    b"XML:com.adobe.xmp": "xmp",
    b"Raw profile type xmp": "xmp",
    b"Raw profile type exif": "exif",
    b"exif": "exif",
}

# A run of zeros that no sound picture of each codec holds. HEVC escapes all but the shortest.
_IMPOSSIBLE_ZEROS = {b"hvc1": bytes(32), b"av01": bytes(64)}


def find_format(data: bytes, name: str) -> str:
    """Name the format of a file's content, or say why it is no picture that texstore reads."""
    if data[4:8] == b"ftyp":
        brands = data[8 : min(int.from_bytes(data[:4]), 256)]
        if re.search(rb"avi[fs]", brands):
            return "AVIF"
        if re.search(rb"mif[12]|msf1|hei[cxms]|hev[cxms]", brands):
            return "HEIF"
    elif data[8:12] == b"WEBP":
        return "WEBP"
    for kind, starts in _STARTS.items():
        if data.startswith(starts):
            return kind
    if data.count(0) == len(data):
        raise InputError(
            name, f"the file {'holds only zeros' if data else 'is empty'}. Restore it from a copy."
        )
    if _VIDEO.match(data):
        raise InputError(
            name, "the content is a video, which texstore does not read. Give it a video's suffix."
        )
    raise InputError(
        name,
        "the content is not JPEG, PNG, TIFF, WebP, AVIF, HEIC, JPEG XL, JPEG 2000, GIF or BMP. "
        "Convert it to one of them.",
    )


def open_picture(data: bytes, name: str) -> ImageFile.ImageFile:
    """Read a picture's header with Pillow. Call it, and load the pixels, inside `explain_damage`."""
    kind = find_format(data, name)
    if kind in ("AVIF", "HEIF"):
        check_coded_items(data)
    if kind == "PNG":
        image: ImageFile.ImageFile = open_png(data)
    else:
        with _setting(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS):
            image = _open_with_plugin(io.BytesIO(data), kind, name)
    check_pixels(image.size, name)
    return image


def check_pixels(
    size: tuple[int, int], name: str, limit: int = MAX_PIXELS, *, remedy: str = "Save a smaller copy."
) -> None:
    if size[0] * size[1] > limit:
        raise InputError(
            name,
            f"the picture is {size[0]}×{size[1]}, past the limit of {limit // 10**6} megapixels "
            f"for its format. {remedy}",
        )


def cut_strips(image: Image.Image, multiple: int = 1) -> Iterator[Image.Image]:
    """Cut a picture into strips of whole rows, so that converting it needs no second copy at full size."""
    width, height = image.size
    step = multiple * max(1, _STRIP_PIXELS // (width * multiple))
    for top in range(0, height, step):
        yield image.crop((0, top, width, min(height, top + step)))


@contextlib.contextmanager
def explain_damage(name: str) -> Iterator[None]:
    """Decoders raise errors of every type. Tell bad bytes from the other causes, and name the file."""
    try:
        yield
    except TexstoreError:
        raise
    except Exception as error:
        detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        if isinstance(error, Image.DecompressionBombError) or "Security limit" in detail:
            raise InputError(name, "the picture is too large to decode. Save a smaller copy.") from error
        if isinstance(error, MemoryError) or _tells_of_no_memory(detail):
            raise PassingError(name, "memory ran out while decoding it. Try again with more free.") from error
        if isinstance(error, OSError) and error.errno in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT):
            raise PassingError(name, f"cannot read the file ({error.strerror}). Try again.") from error
        if isinstance(error, ImportError):
            raise PassingError(name, f"its decoder did not load ({detail}). Install it again.") from error
        if isinstance(error, NotImplementedError) or _NOT_SUPPORTED.search(detail):
            reason = f"texstore does not read this kind of file ({detail}). Save it as a standard PNG."
            raise InputError(name, reason) from error
        raise InputError(
            name, f"the file is cut off or damaged ({detail}). Restore it from a copy."
        ) from error


def _tells_of_no_memory(detail: str) -> bool:
    """Some decoders use the same words for bad bytes and for a refused allocation, so ask for memory too."""
    if _MAYBE_NO_MEMORY.search(detail):
        try:
            np.empty(2**30, np.uint8)  # never touched, so it costs nothing
        except MemoryError:
            return True
    return _NO_MEMORY.search(detail) is not None


def _open_with_plugin(file: io.BytesIO, kind: str, name: str) -> ImageFile.ImageFile:
    """Some decoders take a global setting as they read a header. Workers need no further threads."""
    if kind == "AVIF":
        from PIL import AvifImagePlugin

        with _setting(AvifImagePlugin, "DEFAULT_MAX_THREADS", 1):
            image: Any = AvifImagePlugin.AvifImageFile(file)
        # As it loads, Pillow would pass its own limit, and a photo of 45 megapixels would seem damaged.
        get_frame = image._decoder.get_frame
        image._decoder = SimpleNamespace(get_frame=lambda frame, _: get_frame(frame, MAX_PIXELS))
        return image
    if kind == "HEIF":
        import pillow_heif

        with _setting(pillow_heif.options, "DECODE_THREADS", 1):
            return pillow_heif.HeifImageFile(file)
    if plugin := _PLUGINS.get(kind):
        return pkgutil.resolve_name(f"PIL.{plugin}ImagePlugin:{plugin}ImageFile")(file)
    raise InputError(name, f"the content is {kind}, which cannot serve here. Export it as PNG.")


@contextlib.contextmanager
def _setting(module: ModuleType, setting: str, value: int) -> Iterator[None]:
    with _settings_lock:
        before = getattr(module, setting)
        setattr(module, setting, value)
        try:
            yield
        finally:
            setattr(module, setting, before)


def read_jpeg2000(data: bytes, name: str, limits: tuple[float, float] | None) -> Image.Image:
    """Pillow knows more of the colour spaces, but cuts deep samples short. Call inside `explain_damage`."""
    boxes = memoryview(b"" if data.startswith(b"\xff") else data)
    stream = find_box(boxes, b"jp2c") if boxes else memoryview(data)
    if len(stream) < 43:
        raise EOFError("its header is not whole")
    bands, (is_signed, depth) = int.from_bytes(stream[40:42]), divmod(stream[42], 128)
    if bands > 4:
        raise NotImplementedError(f"a JPEG 2000 of {bands} bands, where --bands needs a TIFF")
    image: Image.Image = open_picture(data, name)
    if (is_signed or depth + 1 > 8) and image.mode not in ("CMYK", "P", "PA"):
        import imagecodecs

        image = convert_samples(
            imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1), bits=depth + 1, limits=limits
        )
    colour = find_box(find_box(boxes, b"jp2h"), b"colr")
    if colour[:1] in (b"\2", b"\3"):
        image.info["icc_profile"] = bytes(colour[3:])
    for kind, content in walk_boxes(boxes):
        if kind == b"uuid" and content[:16] in (_XMP_BOX, _EXIF_BOX):
            image.info["xmp" if content[:16] == _XMP_BOX else "exif"] = bytes(content[16:])
    return image


def open_png(data: bytes) -> PngImageFile:
    """Give Pillow the file without its metadata, and put the EXIF, XMP and profile into `info`."""
    if data[12:16] == b"CgBI":
        raise NotImplementedError("a PNG in Apple's own form for iOS apps")
    view = memoryview(data)
    kept = []
    info: dict[Any, bytes] = {}
    start, position = 0, 8
    while (kind := data[position + 4 : position + 8]).isalpha() and kind != b"IEND":
        end = position + 12 + int.from_bytes(data[position : position + 4])
        if kind in _PNG_METADATA:
            kept.append(view[start:position])
            start = end
            with contextlib.suppress(ValueError, IndexError, zlib.error):
                _read_chunk(kind, data[position + 8 : end - 4], info)
        position = end
    image = PngImageFile(io.BytesIO(b"".join([*kept, view[start:]]) if kept else data))
    image.info |= info
    return image


def _read_chunk(kind: bytes, body: bytes, info: dict[Any, bytes]) -> None:
    if kind == b"eXIf":
        info["exif"] = body
        return
    keyword, _, value = body.partition(b"\0")
    key = "icc_profile" if kind == b"iCCP" else _KEYWORDS.get(keyword)
    if key is None or key in info:
        return
    if kind == b"iTXt":  # a flag, a method, a language and a translated keyword come first
        is_packed, value = bool(value[0]), value[2:].split(b"\0", 2)[2]
    elif is_packed := kind != b"tEXt":
        value = value[1:]
    if is_packed:
        value = zlib.decompressobj().decompress(value, _MAX_METADATA_BYTES)
    info[key] = (
        bytes.fromhex(value.split(b"\n", 3)[3].decode()) if keyword.startswith(b"Raw profile") else value
    )


def walk_boxes(view: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the type and content of each box of a HEIC, AVIF, JPEG 2000 or JPEG XL. The last may be short."""
    while len(view) >= 8:
        size, start = int.from_bytes(view[:4]) or len(view), 8
        if size == 1:
            size, start = int.from_bytes(view[8:16]), 16
        if size < start:
            return
        yield bytes(view[4:8]), view[start:size]
        view = view[size:]


def find_box(view: memoryview, kind: bytes) -> memoryview:
    """The content of the first box of a type, which is empty if there is none."""
    return next((content for found, content in walk_boxes(view) if found == kind), view[:0])


def check_coded_items(data: bytes) -> None:
    """Refuse a HEIC or AVIF whose picture is cut off or has a hole. Its decoder would paint over that."""
    meta = find_box(memoryview(data), b"meta")[4:]
    names, places = find_box(meta, b"iinf"), find_box(meta, b"iloc")
    if not names or not places:
        return  # a sequence, or a header that the decoder will refuse
    codecs = {}
    for _, entry in walk_boxes(names[8 if names[0] else 6 :]):
        end = 8 if entry[0] == 3 else 6
        codecs[int.from_bytes(entry[4:end])] = bytes(entry[end + 2 : end + 6])
    for item, start, length in _read_extents(places):
        if zeros := _IMPOSSIBLE_ZEROS.get(codecs.get(item, b"")):
            if start + length > len(data):
                raise EOFError(
                    f"it has {len(data):,} bytes, and its header promises {start + length:,} or more"
                )
            if data.find(zeros, start, start + length) >= 0:
                raise ValueError("part of it is zeros")


def _read_extents(places: memoryview) -> Iterator[tuple[int, int, int]]:
    """Yield the item, offset and length of each stretch of the file that an ``iloc`` box lists."""
    file = io.BytesIO(places[6:])

    def take(size: int) -> int:
        if len(field := file.read(size)) < size:
            raise EOFError("its header stops short")
        return int.from_bytes(field)

    version = places[0]
    (offset_size, length_size), (base_size, index_size) = divmod(places[4], 16), divmod(places[5], 16)
    item_size = 4 if version == 2 else 2
    for _ in range(take(item_size) if length_size else 0):
        item, method, other_file, base = take(item_size), take(2 if version else 0), take(2), take(base_size)
        for _ in range(take(2)):
            take(index_size if version else 0)
            start, length = base + take(offset_size), take(length_size)
            if not method & 15 and not other_file:
                yield item, start, length
