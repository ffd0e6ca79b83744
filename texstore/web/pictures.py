"""Routes: thumbnails and overlays. Only photos that are in the store are served, and only by id."""

from __future__ import annotations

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
from texstore.originals import list_copies, read_original
from texstore.photos.decode import decode
from texstore.store.snapshot import Snapshot
from texstore.web.service import PHOTO_BODY, PICTURE_SIDE, PathId, Served, Service, read_upload
from texstore.web.teaching import find_catalog

ASPECT = 4 / 3  # of a region's picture, where the photo allows
MARGIN = 1.2
DIMMED = 0.55

Size = Annotated[int, Query(ge=16, le=PICTURE_SIDE, description="The long side, in pixels")]
Draw = Callable[[bytes, str], Image.Image]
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


def draw_photo(data: bytes, name: str, size: int) -> Image.Image:
    return Image.fromarray(decode(data, name, size=size).pixels)


def draw_region(data: bytes, name: str, size: int, inside: np.ndarray, long_side: int) -> Image.Image:
    """Crop a photo around the true pixels of `inside`, outline them, and dim their surroundings."""
    mask = Image.fromarray(inside).convert("L")
    frame = _frame(mask.getbbox() or (0, 0, *mask.size), mask.size)
    extent = frame[2:] - frame[:2]
    # A JPEG decodes straight to a half, a quarter or an eighth of its `long_side`, with no resizing.
    wanted = min(PICTURE_SIDE, size * max(mask.size) / max(extent))
    photo = draw_photo(data, name, long_side >> max(0, round(math.log2(long_side / wanted))))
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
async def get_thumbnail(image: PathId, request: Request, service: Served, size: Size = 320) -> Response:
    """The photo, upright and in sRGB. It is never enlarged. 404 if its file has changed or vanished."""

    def plan() -> Plan:
        return (
            service.live.newest().snapshot,
            image,
            ("photo", size),
            functools.partial(draw_photo, size=size),
        )

    return await _serve(request, service, plan)


@router.get("/regions/{region}/thumbnail")
async def get_region_thumbnail(
    region: PathId, request: Request, service: Served, size: Size = 320
) -> Response:
    """The region, outlined in its dimmed surroundings."""

    def plan() -> Plan:
        snapshot = service.live.newest().snapshot
        (layout,) = snapshot.records(
            "layouts", snapshot.layouts_of_regions([region]), ("image", "first_region")
        )

        def draw(data: bytes, name: str) -> Image.Image:
            inside = snapshot.region_map(layout["id"]) == region - layout["first_region"] + 1
            (original,) = snapshot.records("images", [layout["image"]], ("width", "height"))
            return draw_region(data, name, size, inside, max(original["width"], original["height"]))

        return snapshot, layout["image"], ("region", region, size), draw

    return await _serve(request, service, plan)


@router.get("/images/{image}/overlay")
async def get_overlay(image: PathId, request: Request, service: Served, size: Size = 800) -> Response:
    """The photo with its regions in the colours of their predicted concepts, and a legend."""

    def plan() -> Plan:
        store = service.live.newest()
        (layout,) = store.snapshot.layouts_of_images([image])
        concepts = tuple(store.features(images=image, fields=["concept"])["concept"])
        catalog = store.snapshot.derive(find_catalog)

        def draw(data: bytes, name: str) -> Image.Image:
            pixels = decode(data, name, size=size).pixels
            numbers = resize_map(store.snapshot.region_map(layout), pixels.shape[:2])
            return draw_overlay(pixels, numbers, concepts, catalog=catalog)

        return store.snapshot, image, ("overlay", int(layout), size, concepts, repr(catalog)), draw

    return await _serve(request, service, plan)


@router.post("/preview", openapi_extra=PHOTO_BODY)
async def preview_photo(request: Request, service: Served, size: Size = 1024) -> Response:
    """Show an uploaded photo as texstore sees it, whatever its format. Nothing is stored.

    The header `Photo-Size` has the upright original's width and height, in which boxes are given.
    """

    def preview(data: bytes) -> Response:
        decoded = decode(data, "the upload", size=size)
        picture = encode_jpeg(Image.fromarray(decoded.pixels))
        return Response(picture, 200, {"Photo-Size": f"{decoded.width},{decoded.height}"}, "image/jpeg")

    return await read_upload(request, service, preview)


async def _serve(request: Request, service: Service, plan: Callable[[], Plan]) -> Response:
    def answer() -> Response:
        snapshot, image, look, draw = plan()
        copies = list_copies(snapshot, image)
        tag = f'"{xxhash.xxh3_128_hexdigest(ascii((snapshot.manifest.identity, look, copies)).encode())}"'
        if request.headers.get("if-none-match") == tag:
            return Response(None, 304, {"ETag": tag})
        picture = service.live.thumbnails.find(tag)
        if picture is None:
            picture = encode_jpeg(draw(*read_original(snapshot, image, copies)))
            service.live.thumbnails.keep(tag, picture)
        return Response(picture, 200, {"ETag": tag}, "image/jpeg")

    return await anyio.to_thread.run_sync(answer, limiter=service.decoders)
