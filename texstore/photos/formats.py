"""Open picture files by their content, under texstore's own limits on pixels.

`PIL.Image.open` refuses a 200-megapixel phone photo unless its limit is lifted for the whole process. Calling
each format's class leaves that limit in place for everyone else, and exposes no other parser to the files.
"""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Iterator

from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, TiffImagePlugin

from texstore.errors import InputError, TexstoreError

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
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Damaged EXIF is common and harmless, and Pillow's warning about it does not even name the file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class _Tiff(TiffImagePlugin.TiffImageFile):
    def load_prepare(self) -> None:
        # Pillow applies its own limit again when it has to allocate the pixels.
        if self._im is None:
            self.im = Image.new(self.mode, self._tile_size, None).im
        super().load_prepare()


def open_picture(data: bytes, name: str) -> ImageFile.ImageFile:
    """Read a picture's header. Call it, and load the pixels, inside `explain_damage`."""
    file = io.BytesIO(data)
    image = _choose_format(data, name)(file)
    # A download that stopped in a file of full length leaves zeros, which decode as a grey lower half.
    if image.format == "JPEG" and data.endswith(bytes(64)) and data.rfind(b"\xff\xd9", file.tell()) < 0:
        raise EOFError("it ends in zeros")
    reducible = image.format == "JPEG" and not image.info.get("progressive")
    check_pixels(image.size, name, MAX_BASELINE_JPEG_PIXELS if reducible else MAX_PIXELS)
    return image


def check_pixels(size: tuple[int, int], name: str, limit: int = MAX_PIXELS) -> None:
    if size[0] * size[1] > limit:
        raise InputError(
            name,
            f"the picture is {size[0]}×{size[1]}, past the limit of {limit // 10**6} megapixels "
            "for its format. Save a smaller copy.",
        )


def cut_strips(image: Image.Image, multiple: int = 1) -> Iterator[Image.Image]:
    """Cut a picture into strips of whole rows, so that converting it needs no second copy at full size."""
    width, height = image.size
    step = multiple * max(1, _STRIP_PIXELS // (width * multiple))
    for top in range(0, height, step):
        yield image.crop((0, top, width, min(height, top + step)))


@contextlib.contextmanager
def explain_damage(name: str) -> Iterator[None]:
    """Decoders raise errors of every type for bad bytes; make each an `InputError`."""
    try:
        yield
    except TexstoreError:
        raise
    except (MemoryError, Image.DecompressionBombError) as error:
        raise InputError(name, "the picture is too large to decode. Save a smaller copy.") from error
    except Exception as error:
        detail = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InputError(
            name, f"the file is cut off or damaged ({detail}). Restore it from a copy."
        ) from error


def _choose_format(data: bytes, name: str) -> type[ImageFile.ImageFile]:
    if data.startswith(b"\xff\xd8\xff"):
        return JpegImagePlugin.JpegImageFile  # an MPO's first picture is an ordinary JPEG
    if data.startswith(b"\x89PNG"):
        return PngImagePlugin.PngImageFile
    if data.startswith(TIFF_STARTS):
        return _Tiff
    if data.startswith(b"GIF8"):
        from PIL.GifImagePlugin import GifImageFile

        return GifImageFile
    if data.startswith(b"BM"):
        from PIL.BmpImagePlugin import BmpImageFile

        return BmpImageFile
    if data[8:12] == b"WEBP":
        from PIL.WebPImagePlugin import WebPImageFile

        return WebPImageFile
    if data[4:8] == b"ftyp":
        # Workers fill the cores already, so these decoders get one thread.
        brands = data[8 : min(int.from_bytes(data[:4]), 256)]
        if b"avif" in brands or b"avis" in brands:
            from PIL import AvifImagePlugin

            AvifImagePlugin.DEFAULT_MAX_THREADS = 1
            return AvifImagePlugin.AvifImageFile
        import pillow_heif

        pillow_heif.options.DECODE_THREADS = 1
        return pillow_heif.HeifImageFile
    if not data:
        raise InputError(name, "the file is empty. Restore it from a copy.")
    raise InputError(
        name, "the content is not JPEG, PNG, TIFF, WebP, AVIF, HEIC, GIF or BMP. Convert it to one of them."
    )
