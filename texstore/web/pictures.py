"""Routes: thumbnails and overlays. Only photos that are in the store are served, and only by id."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Annotated, Any

import anyio
import xxhash
from fastapi import APIRouter, Query, Request, Response
from PIL import Image

from texstore.concepts.overlay import draw_overlay
from texstore.photos.decode import decode
from texstore.regions.runs import resize_map
from texstore.store.originals import list_copies, read_original
from texstore.store.snapshot import Snapshot
from texstore.web import limits
from texstore.web.arguments import PathId
from texstore.web.concepts import find_catalog
from texstore.web.service import Served, Service
from texstore.web.thumbnails import draw_photo, draw_region, encode_jpeg
from texstore.web.uploads import PHOTO_BODY, read_upload

Size = Annotated[int, Query(ge=16, le=limits.PICTURE_SIDE, description="The long side, in pixels")]
Draw = Callable[[bytes, str], Image.Image]
# Which image to read, what besides its file decides the picture, and how to draw it.
Plan = tuple[Snapshot, int, tuple[Any, ...], Draw]

router = APIRouter(
    prefix="/api",
    tags=["Pictures"],
    default_response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)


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
