"""Routes: thumbnails and overlays. Only photos that are in the store are served, and only by id."""

import contextlib
import functools
import io
import math
from collections.abc import Callable
from typing import Annotated, Any

import anyio
import numpy as np
import xxhash
from fastapi import APIRouter, Query, Request, Response
from PIL import Image, ImageFilter

from texstore.concepts.overlay import draw_overlay
from texstore.descriptors.picture import resize_map
from texstore.errors import NotReadyError
from texstore.originals import list_copies, read_picture
from texstore.photos.decode import decode
from texstore.store.label_edits import draw_box
from texstore.store.snapshot import Snapshot
from texstore.store.thumbnails import read_thumbnail
from texstore.texture_maps import read_map
from texstore.web.service import PHOTO_BODY, PICTURE_SIDE, PathId, Served, Service, Version, read_upload
from texstore.web.teaching import find_catalog

ASPECT = 4 / 3  # of a region's picture, where the photo allows
MARGIN = 1.2
DIMMED = 0.55

Size = Annotated[int, Query(ge=16, le=PICTURE_SIDE, description="The long side, in pixels")]
Box = Annotated[
    str | None,
    Query(
        pattern="^[0-9]{1,9}(,[0-9]{1,9}){3}$", description="Show this box as a region's thumbnail shows it"
    ),
]
Read = Callable[[int], np.ndarray]  # gives a photo's pixels, with at most this long side
Draw = Callable[[Read], Image.Image]
# Which image to read, what besides its file decides the picture, and how to draw it.
Plan = tuple[Snapshot, int, tuple[Any, ...], Draw]

router = APIRouter(
    prefix="/api",
    tags=["Pictures"],
    default_response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)


def encode_jpeg(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.convert("RGB").save(file, "JPEG", quality=86)
    return file.getvalue()


def draw_region(read: Read, size: int, inside: np.ndarray, long_side: int) -> Image.Image:
    """Crop a photo around the true pixels of `inside`, outline them, and dim their surroundings."""
    mask = Image.fromarray(inside).convert("L")
    frame = _frame(mask.getbbox() or (0, 0, *mask.size), mask.size)
    extent = frame[2:] - frame[:2]
    # A JPEG decodes straight to a half, a quarter or an eighth of its `long_side`, with no resizing.
    wanted = min(PICTURE_SIDE, size * max(mask.size) / max(extent))
    photo = Image.fromarray(read(long_side >> max(0, round(math.log2(long_side / wanted)))))
    width, height = np.maximum(1, np.round(extent * size / max(extent))).astype(int).tolist()
    in_photo = np.minimum(frame * np.tile(np.divide(photo.size, mask.size), 2), photo.size * 2)
    photo = photo.resize((width, height), Image.Resampling.BICUBIC, tuple(in_photo))
    mask = mask.resize((width, height), Image.Resampling.BILINEAR, tuple(frame))
    border = mask.filter(ImageFilter.MaxFilter(3))
    surroundings = photo.point(lambda value: round(value * DIMMED))
    surroundings.paste("white", mask=border)
    return Image.composite(photo, surroundings, mask)


def _frame(box: tuple[int, int, int, int], within: tuple[int, int]) -> np.ndarray:
    """Widen a box to show some context, and slide it back inside the photo."""
    low, high = np.reshape(box, (2, 2))
    width = max(*((high - low) * (1, ASPECT) * MARGIN), max(within) / 8)
    width = min(width, within[0], within[1] * ASPECT)
    extent = np.minimum(np.maximum((width, width / ASPECT), high - low), within)
    corner = np.clip((low + high - extent) / 2, 0, within - extent)
    return np.r_[corner, np.minimum(corner + extent, within)]


@router.get("/images/{image}/thumbnail")
async def get_thumbnail(
    image: PathId,
    request: Request,
    service: Served,
    size: Size = 320,
    box: Box = None,
    version: Version = None,
) -> Response:
    """The photo, upright and in sRGB. It is never enlarged. 404 if its file has changed or vanished."""

    def plan() -> Plan:
        snapshot = service.live.at(version).snapshot
        if box is None:
            return snapshot, image, ("photo", size), lambda read: Image.fromarray(read(size))

        def draw(read: Read) -> Image.Image:
            inside = draw_box(snapshot, image, [int(number) for number in box.split(",")]) == 1
            return draw_region(read, size, inside, _measure_side(snapshot, image))

        return snapshot, image, ("box", box, size), draw

    return await _serve(request, service, plan)


def _measure_side(snapshot: Snapshot, image: int) -> int:
    (original,) = snapshot.records("images", [image], ("width", "height"))
    return max(original["width"], original["height"])


@router.get("/regions/{region}/thumbnail")
async def get_region_thumbnail(
    region: PathId, request: Request, service: Served, size: Size = 320, version: Version = None
) -> Response:
    """The region, outlined in its dimmed surroundings."""

    def plan() -> Plan:
        snapshot = service.live.at(version).snapshot
        (layout,) = snapshot.records(
            "layouts", snapshot.layouts_of_regions([region]), ("image", "first_region")
        )

        def draw(read: Read) -> Image.Image:
            inside = snapshot.region_map(layout["id"]) == region - layout["first_region"] + 1
            return draw_region(read, size, inside, _measure_side(snapshot, layout["image"]))

        return snapshot, layout["image"], ("region", region, size), draw

    return await _serve(request, service, plan)


@router.get("/images/{image}/overlay")
async def get_overlay(
    image: PathId, request: Request, service: Served, size: Size = 800, version: Version = None
) -> Response:
    """The photo with its regions, or its texture map, in the colours of the predictions, and a legend."""

    def plan() -> Plan:
        store = service.live.at(version)
        (layout,) = store.snapshot.layouts_of_images([image])
        concepts = tuple(store.features(images=image, fields=["concept"])["concept"])
        catalog = store.snapshot.derive(find_catalog)

        def draw(read: Read) -> Image.Image:
            pixels = read(size)
            if (found := read_map(store.snapshot, layout)) is not None:
                return draw_overlay(pixels, found.draw(pixels.shape[:2]), found.concepts, catalog=catalog)
            numbers = resize_map(store.snapshot.region_map(layout), pixels.shape[:2])
            return draw_overlay(pixels, numbers, concepts, catalog=catalog)

        model = store.snapshot.manifest.predicted_by, store.snapshot.manifest.min_confidence
        return store.snapshot, image, ("overlay", int(layout), size, concepts, model, repr(catalog)), draw

    return await _serve(request, service, plan)


@router.post("/preview", openapi_extra=PHOTO_BODY)
async def preview_photo(request: Request, service: Served, size: Size = 1024) -> Response:
    """Show an uploaded photo as texstore sees it, whatever its format. Nothing is stored.

    The header `Photo-Size` has the upright original's width and height, in which boxes are given.
    """

    def preview(data: bytes) -> Response:
        recipe = {}
        with contextlib.suppress(NotReadyError):
            recipe = service.live.newest().snapshot.manifest.recipe
        decoded = decode(data, "the upload", recipe, size=size)
        picture = encode_jpeg(Image.fromarray(decoded.pixels))
        return Response(picture, 200, {"Photo-Size": f"{decoded.width},{decoded.height}"}, "image/jpeg")

    return await read_upload(request, service, preview)


async def _serve(request: Request, service: Service, plan: Callable[[], Plan]) -> Response:
    def answer() -> Response:
        snapshot, image, look, draw = plan()
        copies = list_copies(snapshot, image)
        tag = xxhash.xxh3_128_hexdigest(ascii((snapshot.manifest.identity, look, copies)).encode())
        headers = {"ETag": f'"{tag}"'}
        if request.headers.get("if-none-match", "").removeprefix("W/") == headers["ETag"]:
            return Response(None, 304, headers)
        picture = read_thumbnail(snapshot, image, tag)
        if picture is None:
            picture = encode_jpeg(draw(functools.partial(read_picture, snapshot, image, copies=copies)))
            service.live.keep_thumbnail(snapshot, image, tag, picture)
        return Response(picture, 200, headers, "image/jpeg")

    return await anyio.to_thread.run_sync(answer, limiter=service.decoders)
