"""Take a photo as a request's body."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TypeVar

import anyio
from fastapi import HTTPException, Request

from texstore.errors import UsageError
from texstore.web import limits
from texstore.web.service import Service

T = TypeVar("T")
PHOTO_BODY = {
    "requestBody": {
        "required": True,
        "description": f"The photo's own bytes, not a form. At most {limits.UPLOAD_BYTES >> 20} MiB.",
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


async def read_upload(request: Request, service: Service, use: Callable[[bytes], T]) -> T:
    """Call `use` on the body, in a thread. Only a few uploads are in memory at once."""
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UsageError("Send the photo itself as the body, not in a form: curl --data-binary @photo.jpg.")
    async with service.uploads:
        body = io.BytesIO()
        with anyio.move_on_after(limits.STALL_SECONDS) as patience:
            async for piece in request.stream():
                body.write(piece)
                patience.deadline = anyio.current_time() + limits.STALL_SECONDS
        if patience.cancelled_caught:
            raise HTTPException(408, f"The upload stood still for {limits.STALL_SECONDS} s. Send it again.")
        return await anyio.to_thread.run_sync(use, body.getvalue())
