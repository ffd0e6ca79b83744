"""Turn errors into replies: a 4xx status, and JSON that says what to do."""

from __future__ import annotations

import json
from collections.abc import Mapping

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from texstore.errors import ConflictError, InputError, NotFoundError, NotReadyError, TexstoreError, UsageError

_STATUSES = {
    UsageError: 422,
    InputError: 422,
    NotFoundError: 404,
    NotReadyError: 409,
    ConflictError: 409,
    TexstoreError: 424,
}
_FAULTS_SHOWN = 3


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
