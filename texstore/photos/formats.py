"""Tell a picture's format from its content, and keep texstore's own limits on pixels.

`PIL.Image.open` refuses a 200-megapixel phone photo unless its limit is lifted for the whole process. Calling
each format's class leaves that limit in place for everyone else, and exposes no other parser to the files.
"""

import contextlib
import errno
import io
import pkgutil
import re
import threading
from collections.abc import Iterator
from types import ModuleType

import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

from texstore.errors import InputError, PassingError, TexstoreError
from texstore.photos.colour import convert_samples
from texstore.photos.containers import check_coded_items, find_box, open_png, walk_boxes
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
_PLUGINS = {"GIF": "Gif", "BMP": "Bmp", "WEBP": "WebP", "JPEG 2000": "Jpeg2K"}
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

_settings_lock = threading.Lock()


class _Tiff(TiffImagePlugin.TiffImageFile):
    def load_prepare(self) -> None:
        # Pillow applies its own limit again when it has to allocate the pixels.
        if self._im is None:
            self.im = Image.new(self.mode, self._tile_size, None).im
        super().load_prepare()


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
    image = open_png(data) if kind == "PNG" else _open_with_plugin(io.BytesIO(data), kind, name)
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
    if kind == "TIFF":
        return _Tiff(file)
    if kind == "AVIF":
        from PIL import AvifImagePlugin

        with _one_thread(AvifImagePlugin, "DEFAULT_MAX_THREADS"):
            return AvifImagePlugin.AvifImageFile(file)
    if kind == "HEIF":
        import pillow_heif

        with _one_thread(pillow_heif.options, "DECODE_THREADS"):
            return pillow_heif.HeifImageFile(file)
    if plugin := _PLUGINS.get(kind):
        return pkgutil.resolve_name(f"PIL.{plugin}ImagePlugin:{plugin}ImageFile")(file)
    raise InputError(name, f"the content is {kind}, which cannot serve here. Export it as PNG.")


@contextlib.contextmanager
def _one_thread(module: ModuleType, setting: str) -> Iterator[None]:
    """Workers fill the cores already. The decoders take a global setting, as they read a header."""
    with _settings_lock:
        before = getattr(module, setting)
        setattr(module, setting, 1)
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
