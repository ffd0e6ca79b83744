"""What every request must pass before it is read, and the replies that errors become."""

import hmac
import ipaddress
import json
import re
from collections.abc import Collection, Mapping

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from texstore.errors import ConflictError, InputError, NotFoundError, NotReadyError, TexstoreError, UsageError
from texstore.web.service import BODY_BYTES, UPLOAD_BYTES

_STATUSES = {
    UsageError: 422,
    InputError: 422,
    NotFoundError: 404,
    NotReadyError: 409,
    ConflictError: 409,
    TexstoreError: 424,
}
_FAULTS_SHOWN = 3

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cross-origin-opener-policy", b"same-origin"),
    # Another store may be served at this address tomorrow, with other photos under the same ids.
    (b"cache-control", b"private, no-cache"),
]
_PORT = re.compile(r":\d*$")


class Problem(BaseModel):
    detail: str = Field(description="What went wrong, where, and what to do")


def refuse(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    # ASCII JSON, since a message may quote text that is not valid Unicode.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


async def explain_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refuse(error.status_code, error.detail, error.headers)
    if isinstance(error, ClientDisconnect):
        return refuse(400, "The request was cut off.")
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes):
            return refuse(415, "Send the body with `Content-Type: application/json`, as curl --json does.")
        faults = (
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg'].removeprefix('Value error, ')}"
            + (f" (it is {fault['input']!r:.60})" if isinstance(fault["input"], str | int | float) else "")
            for fault in error.errors()[:_FAULTS_SHOWN]
        )
        return refuse(422, "; ".join(faults) + ".")
    return refuse(next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), str(error))


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Guards:
    """Checks each request's host, origin, token and length, and adds the security headers to its reply.

    `public` paths hold nothing of the store and need no token. `uploads` take a photo as their body.
    """

    def __init__(
        self, app: ASGIApp, *, token: str | None, public: Collection[str], uploads: Collection[str]
    ) -> None:
        self._app = app
        self._token = token.encode() if token else None
        self._public = public
        self._uploads = uploads

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        limit = UPLOAD_BYTES if scope["path"] in self._uploads else BODY_BYTES
        too_big = f"The request is over the limit of {limit >> 20} MiB. Send less at a time."
        received = 0

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:  # a chunked body states no length
                raise HTTPException(413, too_big)
            return message

        async def send_secured(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        refusal = self._check_sender(headers, scope["path"] in self._public)
        if refusal is None and int(headers.get("content-length", 0)) > limit:
            refusal = refuse(413, too_big)
        return await (refusal or self._app)(scope, receive_counted, send_secured)

    def _check_sender(self, headers: Headers, public: bool) -> Response | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # A site can point its own name at 127.0.0.1. With a token that gains it nothing, so any name will do.
        if self._token is None and not is_loopback(_PORT.sub("", host)):
            return refuse(
                403, f"Host {host!r} is not this machine. Use 127.0.0.1, or start the server with a token."
            )
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return refuse(403, f"Origin {origin!r} is another site. Only the server's own page may call it.")
        if public:
            return None
        # Browsers send no Origin when a site merely embeds an address.
        if headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return refuse(
                403, "This request comes from another site. Only the server's own page may call it."
            )
        if self._token is not None:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token):
                return refuse(
                    401,
                    "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`; "
                    "`texstore serve` says where the token is when it starts.",
                    {"WWW-Authenticate": "Bearer"},
                )
        return None
