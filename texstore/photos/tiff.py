"""Read a TIFF, whole or piece by piece. Pillow takes the 8-bit kinds of photos, and tifffile the rest."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from texstore.errors import InputError
from texstore.photos.colour import convert_samples, convert_to_srgb
from texstore.photos.exif import parse_time
from texstore.photos.formats import TURNS, check_pixels, explain_damage, open_picture
from texstore.photos.planes import LARGE_PIXELS, Band, Selection, fill_missing
from texstore.photos.shrink import as_pixels

MAX_PIXELS_IN_PIECES = 20 * 10**9
_MAX_BYTES = 2**32  # of samples, once decoded whole
_MAX_SEGMENT_BYTES = 2**26  # of a tile or strip that counts as a piece
_PIECE_PIXELS, _PIECE_COLUMNS = 2**21, 4096
_SAMPLES, _SAMPLE_SIDE = 10, 128  # a large image's range is judged from 10 × 10 squares
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_JPEG_COMPRESSIONS = (6, 7, 33007, 34892)
_ICC_PROFILE, _NO_DATA = 34675, 42113
# Pixel scale, tie points, transformation, the keys with their numbers and texts, and a sensor's model.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)


class Tiff:
    """The page and bands of a TIFF that a recipe selects. One that `is_large` serves as a plane."""

    def __init__(self, file: IO[bytes], name: str, selection: Selection) -> None:
        self.name, self.selection = name, selection
        with explain_damage(name):
            self._file: Any = tifffile.TiffFile(file, _multifile=False)
            if not self._file.pages:
                raise EOFError("its header is not whole")
            self._pages = self._choose_pages()
            self.page = self._pages[0]
            if not (self.page.imagewidth and self.page.dataoffsets):
                raise EOFError("its header is not whole")
        self.shape: tuple[int, int] = (self.page.imagelength, self.page.imagewidth)
        self.no_data = None
        with contextlib.suppress(TypeError, ValueError):
            self.no_data = float(self.page.tags.valueof(_NO_DATA))

    def _choose_pages(self) -> list[Any]:
        """Give the selected page or, where a microscope wrote each channel as a page, one for each band."""
        file, (_, bands, number) = self._file, self.selection
        self._samples = [band - 1 for band in bands]  # to take from each page; all of them if empty
        if number == 1 and not bands:
            return [file.pages.first]
        series = file.series[0] if file.is_ome or file.is_imagej else None
        if series is None or "C" not in series.axes[:-2] or series.keyframe.samplesperpixel > 1:
            pages = self._list_pages()
            self._check_count("page", number, len(pages))
            self._check_count("band", max(bands, default=1), pages[number - 1].samplesperpixel)
            return [pages[number - 1]]
        places = np.arange(np.prod(series.shape[:-2])).reshape(series.shape[:-2])
        places = np.moveaxis(places, series.axes.index("C"), -1)
        places = places.reshape(-1, places.shape[-1])
        self._check_count("page", number, len(places))
        self._check_count("band", max(bands, default=1), places.shape[1])
        chosen, self._samples = places[number - 1, self._samples or [0]].tolist(), [0]
        if max(chosen) >= len(series) or any(series[place] is None for place in chosen):
            raise NotImplementedError("a stack whose pages are not all listed in this file")
        return [series[place].aspage() for place in chosen]

    def _list_pages(self) -> list[Any]:
        """Overviews, thumbnails and masks are no pages. Damage after a page does not concern it."""
        pages = [self._file.pages.first]
        with contextlib.suppress(Exception):
            for page in itertools.islice(self._file.pages, 1, None):
                pages += [] if page.keyframe.is_reduced or page.keyframe.is_mask else [page.aspage()]
        return pages

    def _check_count(self, what: str, wanted: int, count: int) -> None:
        if wanted > count:
            raise InputError(self.name, f"the recipe takes {what} {wanted}, but the TIFF has only {count}.")

    def count_unread_pages(self) -> int:
        stated = (self._file.imagej_metadata or {}).get("images", 0)  # a long stack lists only its first
        return max(len(self._list_pages()), self.page.imagedepth, stated) - len(set(self._pages))

    def read_geotags(self) -> list[tuple[int, int, int, Any, bool]]:
        """Give the tags that place a GeoTIFF on the map, in the form of tifffile's `extratags`."""
        if self.page.tags.valueof(Base.Orientation) in TURNS:
            return []  # they would not fit the upright pixels
        tags = (self.page.tags.get(code) or self._file.pages.first.tags.get(code) for code in _GEO_TAGS)
        return [(tag.code, int(tag.dtype), tag.count, tag.value, True) for tag in tags if tag]

    def read_whole(self, data: bytes, orientation: int) -> Image.Image:
        """Decode the file's `data` to upright pixels. Call it inside `explain_damage`."""
        remedy = "Save a smaller copy, or a tiled one for --size full."
        check_pixels(self.shape[::-1], self.name, remedy=remedy)
        self._check_bands()
        is_plain = self.selection == Selection() and self.no_data is None
        if is_plain and _suits_pillow(self.page) and (image := _try_pillow(data, self.name)):
            return image
        image = self._convert(self._read_all_samples(), self.selection.limits)
        if orientation not in TURNS:
            return image
        if (missing := image.info.get("missing")) is not None:
            image.info["missing"] = np.array(Image.fromarray(missing).transpose(TURNS[orientation]))
        return image.transpose(TURNS[orientation])

    def read_mask(self, data: bytes) -> Image.Image:
        """Decode to the values as they are stored. Call it inside `explain_damage`."""
        check_pixels(self.shape[::-1], self.name)
        return _try_pillow(data, self.name) or self._make_mask(self._read_all_samples())

    def read_mask_strips(self) -> Iterator[Image.Image]:
        """Do `read_mask` for one that `is_large`, in strips of whole rows."""
        self._check_segments()
        step = max(self._segment_shape[0], _PIECE_PIXELS // self.shape[1])
        for rows in _cut(0, self.shape[0], step // self._segment_shape[0] * self._segment_shape[0]):
            samples = self._read_samples(rows, slice(0, self.shape[1]))
            yield from map(self._make_mask, (samples[part] for part in _cut(0, len(samples), 128)))

    def _make_mask(self, values: np.ndarray) -> Image.Image:
        """The values may be NumPy's usual 64 bits."""
        if self.page.photometric == PHOTOMETRIC.MINISWHITE and values.dtype in (bool, np.uint8):
            values = ~values  # as Pillow reads a smaller mask
        if values.shape[2] < 5 and values.dtype == np.uint8:
            image = Image.fromarray(values if values.shape[2] > 1 else values[..., 0])
            if self.page.photometric == PHOTOMETRIC.PALETTE:
                image.putpalette((self.page.colormap.T >> 8).astype(np.uint8).tobytes())
            return image
        if values.shape[2] > 1:
            raise NotImplementedError(f"a mask of {values.shape[2]} channels of {values.dtype}")
        narrow = values[..., 0].astype(np.float32 if values.dtype.kind == "f" else np.int32)
        if values.dtype.kind != "f" and (narrow != values[..., 0]).any():
            raise InputError(
                self.name, "the mask has values of more than 32 bits. Number its regions from 1."
            )
        return Image.fromarray(narrow)

    @property
    def is_large(self) -> bool:
        """Whether it is worth reading piece by piece, and is stored in pieces."""
        page = self.page
        return (
            self.shape[0] * self.shape[1] > LARGE_PIXELS
            and page.dtype is not None
            and page.imagedepth == 1
            and page.tags.valueof(Base.Orientation) not in TURNS
            and page.compression != COMPRESSION.OJPEG
            and (page.compression in _JPEG_COMPRESSIONS or not page.is_subsampled)
            and (self._is_read_by_rows or math.prod(page.chunks) * page.dtype.itemsize <= _MAX_SEGMENT_BYTES)
        )

    def judge_values(self) -> dict[str, Any]:
        """Check a large image, and give the `limits` of its values and any `scaled_from`, from a sample."""
        check_pixels(self.shape[::-1], self.name, MAX_PIXELS_IN_PIECES)
        self._check_bands()
        with explain_damage(self.name):
            self._check_segments()
            count = 1 if self.selection.limits or self.page.dtype == np.uint8 else _SAMPLES
            rows, columns = (_spread(side, count) for side in self.shape)
            if self.page.is_tiled:
                strips = [np.hstack([self._read_samples(y, x) for x in columns]) for y in rows]
            else:
                strips = [self._read_samples(y, slice(0, self.shape[1]))[:, ::8].copy() for y in rows]
            info: Any = self._convert(np.vstack(strips), self.selection.limits).info
        return {name: info.get(name) for name in ("limits", "scaled_from")}

    @functools.cached_property
    def values(self) -> dict[str, Any]:
        """The result of `judge_values`. Whoever has it from an earlier opening of the file may set it."""
        return self.judge_values()

    def describe(self) -> dict[str, Any]:
        """Give those fields of a large image's `Decoded` that do not hold pixels."""
        exif = self.page.tags.valueof("ExifTag") or {}
        times = *map(exif.get, ("DateTimeOriginal", "DateTimeDigitized")), self.page.tags.valueof("DateTime")
        return {
            "width": self.shape[1],
            "height": self.shape[0],
            "taken": next(filter(None, map(parse_time, times)), None),
            "scaled_from": self.values["scaled_from"],
            "unread_pages": self.count_unread_pages(),
        }

    def read(self, top: int, bottom: int) -> Band:
        """Decode some rows to 8 bits. Only a few megapixels of the stored samples are held at a time."""
        (down, across), width, limits = self._segment_shape, self.shape[1], self.values["limits"]
        across *= max(1, _PIECE_COLUMNS // across)
        down *= max(1, _PIECE_PIXELS // (min(across, width) * down))
        pixels = missing = None
        with explain_damage(self.name):
            for rows, columns in itertools.product(_cut(top, bottom, down), _cut(0, width, across)):
                image = self._convert(self._read_samples(rows, columns), limits)
                place, profile = np.s_[rows.start - top : rows.stop - top, columns], image.info["icc_profile"]
                if "missing" in image.info:
                    missing = np.zeros((bottom - top, width), bool) if missing is None else missing
                    missing[place] = image.info["missing"]
                image = convert_to_srgb(image, profile) if profile or image.mode != "L" else image
                piece = as_pixels(image)
                if pixels is None:
                    pixels = np.empty((bottom - top, width, piece.shape[2]), np.uint8)
                pixels[place] = piece
        assert pixels is not None
        if missing is not None:
            fill_missing(pixels, missing)
        return pixels, missing

    @property
    def _is_read_by_rows(self) -> bool:
        """Uncompressed pixels often come as one strip, in which each row can be found."""
        page = self.page
        is_raw = page.compression == page.predictor == page.fillorder == 1
        return is_raw and not page.is_tiled and page.bitspersample == 8 * page.dtype.itemsize

    @property
    def _segment_shape(self) -> tuple[int, int]:
        if self.page.is_tiled:
            return self.page.tilelength, self.page.tilewidth
        return 1 if self._is_read_by_rows else self.page.rowsperstrip, self.shape[1]

    def _read_samples(self, rows: slice, columns: slice) -> np.ndarray:
        """Decode a window to rows, columns and the selected channels."""
        layers = []
        for page in self._pages:
            if page.planarconfig == PLANARCONFIG.SEPARATE:
                planes = self._samples or range(page.samplesperpixel)
                layers += [self._read_window(page, plane, [], rows, columns) for plane in planes]
            else:
                layers.append(self._read_window(page, 0, self._samples, rows, columns))
        return layers[0] if len(layers) == 1 else np.dstack(layers)

    def _read_window(
        self, page: Any, plane: int, samples: list[int], rows: slice, columns: slice
    ) -> np.ndarray:
        down, across = self._segment_shape
        window = np.empty(
            (rows.stop - rows.start, columns.stop - columns.start, len(samples) or page.shaped[4]), page.dtype
        )
        corners = [
            (y, x)
            for y in range(rows.start // down * down, rows.stop, down)
            for x in range(columns.start // across * across, columns.stop, across)
        ]
        places = [self._locate(page, plane, y, x) for y, x in corners]
        indices, offsets, counts = zip(*places, strict=True)
        for data, at in self._file.filehandle.read_segments(offsets, counts, buffersize=2**24):
            y, x = corners[at][0] - rows.start, corners[at][1] - columns.start
            out = window[max(y, 0) : y + down, max(x, 0) : x + across]
            if data is None:  # a map may leave out its empty tiles
                out[:] = page.nodata
                continue
            if self._is_read_by_rows:
                segment = np.frombuffer(data, self._file.byteorder + page.dtype.char).reshape(1, across, -1)
            else:
                segment = page.decode(data, indices[at], jpegtables=page.jpegtables)[0][0]
            segment = segment[max(-y, 0) :, max(-x, 0) :][: len(out), : out.shape[1]]
            out[:] = segment[..., samples] if samples else segment
        return window

    def _locate(self, page: Any, plane: int, y: int, x: int) -> tuple[int, int, int]:
        """Give the number, offset and length of the tile, strip or uncompressed row at a corner."""
        down, across = (
            (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, self.shape[1])
        )
        index = (plane * -(-self.shape[0] // down) + y // down) * -(-self.shape[1] // across) + x // across
        offset, count = page.dataoffsets[index], page.databytecounts[index]
        if self._is_read_by_rows and count:
            length = across * page.shaped[4] * page.dtype.itemsize
            return index, offset + y % down * length, length
        return index, offset, count

    def _read_all_samples(self) -> np.ndarray:
        self._check_segments()
        if (size := self.page.nbytes * len(self._pages)) > _MAX_BYTES:
            limit = f"its samples fill {size / 2**30:.1f} GiB, and the limit is {_MAX_BYTES >> 30}."
            raise InputError(self.name, f"{limit} Save a smaller copy.")
        layers = []
        for page in self._pages:
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # a volume gives its first slice
            samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
            layers.append(samples[..., self._samples] if self._samples else samples)
        return layers[0] if len(layers) == 1 else np.dstack(layers)

    def _check_segments(self) -> None:
        """tifffile would fill a missing strip with zeros."""
        size = self._file.filehandle.size
        for page in self._pages:
            ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
            if (end := max(ends, default=0)) > size:
                raise EOFError(f"it has {size:,} bytes, and its header promises {end:,}")
            if not all(page.databytecounts) and not (page.is_tiled or page.is_geotiff):  # maps may be sparse
                raise EOFError("some of its strips were never written")
            if page.dtype is None:
                raise NotImplementedError(f"a TIFF with samples of {page.bitspersample} bits")
            if page.compression not in tifffile.TIFF.DECOMPRESSORS:
                raise NotImplementedError(f"a TIFF with compression number {int(page.compression)}")

    def _check_bands(self) -> None:
        """Three bands of "grey" are taken for RGB, which is how GDAL writes it."""
        bands = self.page.samplesperpixel - _has_alpha(self.page)
        if self.page.photometric in _GREYS and bands not in (1, 3) and not self.selection.bands:
            raise InputError(
                self.name,
                f"the TIFF has {bands} bands. Ingest it into a new store with --bands, "
                "naming one band as grey or three as red, green and blue.",
            )

    def _convert(self, samples: np.ndarray, limits: tuple[float, float] | None) -> Image.Image:
        page, kind = self.page, self.page.photometric
        bits = page.bitspersample if isinstance(page.bitspersample, int) else None
        convert = functools.partial(
            convert_samples,
            bits=bits,
            limits=limits,
            no_data=self.no_data,
            inverted=kind == PHOTOMETRIC.MINISWHITE,
        )
        colours = samples.shape[2] - len(page.extrasamples)
        if self.selection.bands:
            image = convert(samples)
        elif kind == PHOTOMETRIC.PALETTE:
            palette = (page.colormap.T >> 8).astype(np.uint8)
            image = convert_samples(palette[samples[..., 0].astype(np.uint16)], limits=limits)
            if self.no_data is not None and (missing := samples[..., 0] == self.no_data).any():
                image.info["missing"] = missing
        elif _is_luma_and_chroma(page) and samples.dtype.kind == "u" and colours == 3:
            top_bytes = np.ascontiguousarray(samples[..., :3] >> (page.bitspersample - 8), np.uint8)
            mode = "LAB" if kind == PHOTOMETRIC.CIELAB else "YCbCr"
            image = Image.frombytes(mode, samples.shape[1::-1], top_bytes)
        else:
            mode = _choose_mode(page, colours)
            alphas = [colours + place for place, extra in enumerate(page.extrasamples) if extra in _ALPHAS]
            if samples.shape[2] > len(mode) + len(alphas[:1]):
                samples = samples[..., [*range(len(mode)), *alphas[:1]]]
            image = convert(samples, mode=mode, premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples)
        image.info["icc_profile"] = None if self.selection.bands else page.tags.valueof(_ICC_PROFILE)
        return image


def _cut(start: int, stop: int, step: int) -> list[slice]:
    """Cut a stretch at the multiples of `step`."""
    edges = [start, *range(start // step * step + step, stop, step), stop]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _spread(side: int, count: int) -> list[slice]:
    """Give short stretches that are spread evenly over a side."""
    starts = {side * (2 * at + 1) // (2 * count) // _SAMPLE_SIDE * _SAMPLE_SIDE for at in range(count)}
    return [slice(start, min(start + _SAMPLE_SIDE, side)) for start in sorted(starts)]


def _suits_pillow(page: Any) -> bool:
    """It cuts deep samples short, misreads some further channels, and prints its lack of WebP."""
    has_odd_channels = page.samplesperpixel > 1 and (
        page.photometric in _GREYS or (page.extrasamples and page.planarconfig == PLANARCONFIG.SEPARATE)
    )
    return page.dtype in (np.uint8, bool) and not has_odd_channels and page.compression != COMPRESSION.WEBP


def _try_pillow(data: bytes, name: str) -> Image.Image | None:
    """Pillow's errors do not tell a layout that it lacks from damage, so tifffile has the last word."""
    with contextlib.suppress(
        OSError, SyntaxError, ValueError, KeyError, TypeError, UserWarning, Image.DecompressionBombError
    ):
        image = open_picture(data, name)
        image.load()
        return image
    return None


def _has_alpha(page: Any) -> bool:
    return any(extra in _ALPHAS for extra in page.extrasamples)


def _is_luma_and_chroma(page: Any) -> bool:
    """JPEG's decoder turns them into RGB itself."""
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG_COMPRESSIONS
    return is_ycbcr or page.photometric == PHOTOMETRIC.CIELAB


def _choose_mode(page: Any, colours: int) -> str:
    kind = page.photometric
    if kind in _GREYS or kind == PHOTOMETRIC.CFA:
        return "RGB" if page.samplesperpixel - _has_alpha(page) == 3 else "L"
    if kind == PHOTOMETRIC.SEPARATED and colours == 4:
        return "CMYK"
    if kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.LINEAR_RAW, PHOTOMETRIC.LOGLUV) or (
        kind == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS
    ):
        return "RGB"
    raise NotImplementedError(
        f"a TIFF of {colours} channels in the colour space {getattr(kind, 'name', kind)}"
    )
